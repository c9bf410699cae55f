"""The population's spectrum, from the sample's.

With M centred rows, K = XXᵀ and any penalty r, the degrees of freedom D = tr K(K+r)⁻¹ estimate
Σ s/(s+κ) over the population's eigenvalues s, at κ = r/(M−D). A spectrum is fitted to that curve.
Where the curve says nothing, below the reach of the sample, it goes on as a power law.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from jlc.estimation.components import Components

NODES = 96
"""The most groups of eigenvalues that are told apart."""
_TAIL_STIFFNESS = 30
"""Past half the rank of a wide sample, the rows show little but the trace. The spectrum stays near a power law."""


class Groups(NamedTuple):
    """Runs of consecutive eigenvalues."""

    starts: np.ndarray
    sizes: np.ndarray

    @staticmethod
    def covering(count: int) -> "Groups":
        """Short runs at both ends of the list, where neighbours differ most."""
        edges = np.arange(count + 1)
        if count > NODES:
            odds = np.linspace(np.log(4 / (count + 16)), np.log((count + 4) / 16), NODES + 1)
            edges = np.unique(np.rint(special.expit(odds) * (count + 20) - 4)).astype(int)
        return Groups(edges[:-1], np.diff(edges))

    @staticmethod
    def without_end(count: int) -> "Groups":
        """Runs that grow in proportion to their rank."""
        edges = np.unique(np.rint(np.geomspace(6, count + 6, NODES + 1) - 6)).astype(int)
        return Groups(edges[:-1], np.diff(edges))

    @property
    def log_rank(self) -> np.ndarray:
        return np.log(self.starts + (self.sizes + 1) / 2)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts) / self.sizes


def population_eigenvalues(sample: Components, groups: Groups) -> np.ndarray:
    """One eigenvalue for each group."""
    values, M = sample.eigenvalues, sample.samples
    # Penalties near the negative axis resolve isolated eigenvalues, which real ones blur.
    penalties = np.concatenate(
        [np.geomspace(values[-1] / 30, values[0] * 30, 80), np.geomspace(values[-1], values[0] * 1.5, 80) * (-1 + 0.3j)]
    )
    kept = values / (values + penalties[:, None])
    D = kept.sum(1)
    kappa = (penalties / (M - D))[:, None]
    # The sampling error of D, and that of κ where few of the rows' degrees of freedom are left.
    slope = np.abs(kept * (1 - kept))
    tolerance = np.sqrt(2 / M * (slope**2).sum(1)) + slope.sum(1) * (1e-3 + 1 / np.abs(M - D))

    steps = np.diff(groups.log_rank)
    slopes = np.diff(np.eye(len(groups.sizes)), axis=0) / steps[:, None]
    bends = np.diff(slopes, axis=0) / np.sqrt((steps[1:] + steps[:-1]) / 2)[:, None]

    if sample.dim >= M:
        bends *= np.where(groups.log_rank[1:-1] > np.log(M / 2), _TAIL_STIFFNESS, 1)[:, None]

    # The arcsinh lets a spectrum have a few cliffs, as real ones do.
    def residuals(logs: np.ndarray) -> np.ndarray:
        misfit = (1 / (1 + kappa * np.exp(-logs)) @ groups.sizes - D) / tolerance
        return np.concatenate([misfit.real, misfit.imag, np.arcsinh(bends @ logs)])

    def jacobian(logs: np.ndarray) -> np.ndarray:
        share = 1 / (1 + kappa * np.exp(-logs))
        misfit = share * (1 - share) * groups.sizes / tolerance[:, None]
        return np.vstack([misfit.real, misfit.imag, bends / np.hypot(1, bends @ logs)[:, None]])

    start = np.log(groups.mean(_first_guess(sample)))
    # Solving for a shift makes the first steps, and so the answer, independent of the units of X.
    fit = optimize.least_squares(
        lambda shift: residuals(start + shift),
        np.zeros_like(start),
        lambda shift: jacobian(start + shift),  # pyright: ignore[reportArgumentType]
        max_nfev=40,
        ftol=1e-4,
    )
    return np.exp(start + fit.x)


def _first_guess(sample: Components) -> np.ndarray:
    """The sample's eigenvalues, without the fall to zero that too few rows give the small ones."""
    values, M = sample.eigenvalues, sample.samples
    if sample.dim < 0.8 * M:
        return values / (M - np.arange(len(values)))
    head = values[: (len(values) + 1) // 2]
    guess = np.concatenate([head, head[-1] * len(head) / np.arange(len(head) + 1, sample.dim + 1)])
    return guess * values.sum() / (M * guess.sum())


def overlaps(sample: Components, bins: Groups, eigenvalues: np.ndarray, groups: Groups) -> np.ndarray:
    """The mean squared projection on a sample eigenvector in each bin, for unit power on each mode of each group.

    It is |κ|²/|s+κ|² with κ continued to the penalty r = −λ (Ledoit and Péché's overlap). That is rough for
    isolated eigenvalues, so it is balanced to meet two exact sums: each mode's power is all somewhere, and
    power equal to the eigenvalues s gives back the sample's λ.
    """
    values, M = bins.mean(sample.eigenvalues), sample.samples
    penalties = values * (-1 + 1j * M**-0.5)
    kappa = 1 / ((1 / (sample.eigenvalues + penalties[:, None])).sum(1) + (M - len(sample.eigenvalues)) / penalties)
    plan = groups.sizes * eigenvalues / np.abs(eigenvalues / kappa[:, None] + 1) ** 2
    supply, demand = eigenvalues * groups.sizes, values * bins.sizes
    for _ in range(200):
        plan *= (demand / plan.sum(1))[:, None]
        plan *= M * supply / plan.sum(0)
    return plan / (bins.sizes[:, None] * eigenvalues)
