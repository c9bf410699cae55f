"""The population behind some rows: its spectrum, the target's power along it, and the noise."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from jlc.estimation.components import KERNEL_DIM, Components, principal_components
from jlc.estimation.eigenvalues import NODES, Groups, population_eigenvalues
from jlc.estimation.matching import match_leave_one_out
from jlc.estimation.power import infer_powers
from jlc.estimation.rows import FEWEST_ROWS, Rows

_UNSEEN_EXCESS = 2
"""A pilot misses the rare rows that make most of the excess of `leverage_excess`. This was set on real tables.

With far more features than rows, the excess does not fall as rows are added.
"""
_MOST_TILT = 8
_INFINITE = 1e13


class Leverage(NamedTuple):
    """The pilot's fit at its best ridge, if its rows have more unequal leverages than Gaussian ones."""

    excess: float
    """The share that this adds to the error."""
    rows: int
    variance_share: float
    """The share γ of the error that comes from the draw of the samples."""
    explained: float
    """The share of the target's variance."""

    def factor(self, rows: np.ndarray, variance_share: np.ndarray | float, explained: np.ndarray) -> np.ndarray:
        """On the error of another fit. The excess goes as γ, but no faster than 1/rows.

        The estimate took the excess for signal that cannot be learned. So only a fit that learns gets it back.
        """
        fastest = np.minimum(self.rows / rows, 3) - 1
        change = np.clip(variance_share / self.variance_share - 1, np.minimum(fastest, 0), np.maximum(fastest, 0))
        change = np.where(change < 0, change * np.clip(explained / self.explained, 0, 1), change)
        return 1 + change * self.excess / (1 + self.excess)


class Modes(NamedTuple):
    """Groups of modes. The first four fields are the arguments of `Task.from_kernel`."""

    eigenvalues: np.ndarray
    target_power: np.ndarray
    noise_variance: float
    multiplicities: np.ndarray
    power_draws: np.ndarray
    """Draws from the posterior, a row each."""
    noise_draws: np.ndarray
    has_signal: bool
    """Whether the rows show a linear relation. If not, the estimate takes the target as noise."""
    leverage: Leverage | None = None
    rows_per_size: float = 1.0
    ridge_factor: float = 1.0
    """A fit to so many dependent rows or groups is one to independent rows, with these factors on size and ridge."""

    def with_draws(self) -> tuple[np.ndarray, np.ndarray]:
        """The power and the noise of the estimate, followed by those of each draw."""
        return np.vstack([self.target_power, self.power_draws]), np.append(self.noise_variance, self.noise_draws)

    def with_unknowns(self, power: np.ndarray, noise: np.ndarray) -> "Modes":
        """The inverse of `with_draws`."""
        return self._replace(
            target_power=power[0], noise_variance=noise[0], power_draws=power[1:], noise_draws=noise[1:]
        )

    def scaled(self, factors: np.ndarray | float) -> "Modes":
        """With the target's variance times one factor, or one for the estimate and for each draw."""
        power, noise = self.with_draws()
        return self.with_unknowns((power.T * factors).T, noise * factors)

    def in_rows(self) -> "Modes":
        """For fits to independent rows."""
        return self._replace(rows_per_size=1.0, ridge_factor=1.0)


def components_of(rows: Rows) -> Components:
    """Of rows that are distinct."""
    if len(rows.X) < FEWEST_ROWS:
        raise ValueError(f"an estimate needs at least {FEWEST_ROWS} distinct rows, got {len(rows.X)}")
    return principal_components(rows)


def modes_of(sample: Components) -> Modes:
    """Estimate the spectrum, and then the target's power and the noise."""
    groups = Groups.without_end(sample.dim) if sample.dim == KERNEL_DIM else Groups.covering(sample.dim)
    eigenvalues = population_eigenvalues(sample, groups)
    # Many targets pin down the modes that the rows reach, but say no more than one does of those far beyond.
    matched = match_leave_one_out(sample)._replace(targets=sample.targets ** (1 - sample.unseen()))
    estimate, draws, has_signal = infer_powers(matched, eigenvalues, groups)

    # Empty groups pad every estimate to one shape, so that what is compiled for one serves all.
    index = np.minimum(np.arange(NODES), len(eigenvalues) - 1)
    sizes = np.pad(groups.sizes, (0, NODES - len(eigenvalues)))
    modes = Modes(eigenvalues[index], estimate[index], estimate[-1], sizes, draws[:, index], draws[:, -1], has_signal)
    modes = _at_the_pilot(modes, sample)
    return _without_end(modes, last=len(eigenvalues) - 1) if sample.dim == KERNEL_DIM else modes


def _at_the_pilot(modes: Modes, sample: Components) -> Modes:
    """What the leave-one-out errors at the best ridge add. For a wide sample they set the level of every curve."""
    s = modes.eigenvalues
    M = sample.left_out.n_rows - 2
    ridge = sample.best_ridge

    def unused_samples(log_kappa: float) -> float:
        kappa = np.exp(log_kappa)
        return M - ridge / kappa - s / (s + kappa) @ modes.multiplicities

    bracket = np.log(ridge / M) - 1, np.log((ridge + s @ modes.multiplicities) / M) + 1
    kappa = np.exp(optimize.root_scalar(unused_samples, bracket=bracket).root)
    gamma = float((s / (s + kappa)) ** 2 @ modes.multiplicities / M)
    excess = _UNSEEN_EXCESS * (1 - gamma) * (1 - sample.unseen()) * sample.left_out.leverage_excess(ridge)
    explained = 1 - sample.left_out.losses(ridge).mean() / (sample.left_out.targets**2).mean()
    if excess > 0:
        modes = modes._replace(leverage=Leverage(excess, M + 1, gamma, max(float(explained), 0.01)))
    if sample.dim < sample.samples or not modes.has_signal:
        return modes

    # A tilt moves power between the modes that the pilot has learned and all the rest, and keeps the variance.
    missed = np.append((kappa / (s + kappa)) ** 2, 1)
    unknowns = np.column_stack(modes.with_draws())
    shares = unknowns * np.append(modes.multiplicities, 1)
    goal = sample.left_out.losses(ridge).mean() * (1 - gamma) / (1 + 1 / (M + 1))
    variance = shares[0].sum()
    tilt = np.zeros((len(shares), 1))
    for step in _MOST_TILT * 0.5 ** np.arange(1, 20):
        tilted = shares * np.exp(tilt * missed)
        tilt += step * np.sign(goal - variance * (tilted @ missed) / tilted.sum(1))[:, None]
    unknowns *= np.exp(tilt * missed) * variance / (shares * np.exp(tilt * missed)).sum(1, keepdims=True)

    total = sample.samples * sample.targets
    luck = np.append(1, total / np.random.default_rng(0).chisquare(total, len(shares) - 1))
    return modes.with_unknowns(unknowns[:, :-1], unknowns[:, -1]).scaled(luck)


def _without_end(modes: Modes, last: int) -> Modes:
    """The last group's variance and power, spread over so many modes that no fit reaches a kernel's rank."""
    factors = np.where(np.arange(NODES) >= last, _INFINITE / modes.multiplicities[last], 1)
    return modes._replace(
        eigenvalues=modes.eigenvalues / factors,
        target_power=modes.target_power / factors,
        multiplicities=modes.multiplicities * factors,
        power_draws=modes.power_draws / factors,
    )
