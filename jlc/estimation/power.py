"""The posterior of the target's power in each group of modes, and of the noise.

The target's projection on a sample eigenvector is Gaussian, with a variance that is linear in these
unknowns. Their logarithms get a Gaussian prior that favours a power law, and allows departures from it.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from jlc.estimation.cliffs import cliff_depths
from jlc.estimation.components import Components
from jlc.estimation.eigenvalues import Groups, overlaps

DRAWS = 256
_BAYES_FACTOR = 30
"""The evidence needed to say that the features predict the target at all. Noise seldom gives as much."""


class Powers(NamedTuple):
    """Each mode's power, for each group, followed by the noise variance."""

    estimate: np.ndarray
    draws: np.ndarray
    has_signal: bool


class _Posterior(NamedTuple):
    """A density over z, which is standard normal under the prior. The unknowns are exp(centre + basis·z)."""

    design: np.ndarray
    observed: np.ndarray
    counts: np.ndarray
    centre: np.ndarray
    basis: np.ndarray

    def unknowns(self, z: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(self.centre + z @ self.basis.T, -100, 100))

    def energy(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Minus the log density, and its gradient."""
        unknowns = self.unknowns(z)
        variance = unknowns @ self.design.T
        ratio = self.observed / variance
        pull = (self.counts * (1 - ratio) / variance) @ self.design * unknowns
        return ((np.log(variance) + ratio) @ self.counts + (z**2).sum(-1)) / 2, pull @ self.basis / 2 + z

    def information(self, z: np.ndarray) -> np.ndarray:
        shares = self.design * self.unknowns(z)
        slopes = (shares / shares.sum(1, keepdims=True)) @ self.basis
        return np.eye(len(z)) + (slopes.T * self.counts / 2) @ slopes


def infer_powers(sample: Components, eigenvalues: np.ndarray, groups: Groups) -> Powers:
    """The same rows always give the same answer: the sampler has its own seed."""
    variance = (sample.power.sum() + sample.remainder) / sample.samples
    posterior = _posterior(sample, variance, eigenvalues, groups)
    random = np.random.default_rng(0)
    mode = optimize.minimize(posterior.energy, np.zeros(posterior.basis.shape[1]), jac=True, method="L-BFGS-B")
    root = np.linalg.cholesky(posterior.information(mode.x))
    z = _hamiltonian_draws(random, posterior, mode.x, linalg.solve_triangular(root, np.eye(len(root)), lower=True))
    draws = _realised(posterior, posterior.unknowns(z))
    estimate, total = draws.mean(0), posterior.counts.sum()
    # The power that is measured is the sample's, which differs from the population's.
    draws[:, :-1] *= total / random.chisquare(total, (DRAWS, 1))

    # Laplace's approximation, for this model and for pure noise under a prior of the same width.
    log_bayes_factor = total / 2 + np.log(1 + 2 * total) / 2 - mode.fun - np.log(np.diag(root)).sum()
    has_signal = bool(log_bayes_factor > np.log(_BAYES_FACTOR))
    if not has_signal:
        estimate = np.append(np.zeros(len(eigenvalues)), 1)
        draws[::2] = estimate * total / random.chisquare(total, (DRAWS // 2, 1))
    return Powers(variance * estimate, variance * draws, has_signal)


def _posterior(sample: Components, variance: float, eigenvalues: np.ndarray, groups: Groups) -> _Posterior:
    """In units of the target's variance."""
    bins, null = Groups.covering(len(sample.eigenvalues)), sample.samples - len(sample.eigenvalues)
    design = np.column_stack([overlaps(sample, bins, eigenvalues, groups), np.ones(len(bins.sizes))])
    observed, counts = bins.mean(sample.power) / variance, bins.sizes
    if null:
        design = np.vstack([design, np.append(np.zeros(len(eigenvalues)), 1)])
        observed, counts = np.append(observed, sample.remainder / null / variance), np.append(counts, null)

    # By default half of the variance is noise, and the teacher has the same weight in all directions.
    depths = cliff_depths(eigenvalues, groups.log_rank)
    levels = eigenvalues * np.exp(depths)
    shares = levels / (levels @ groups.sizes)
    log_value, log_rank = (x - (shares * groups.sizes) @ x for x in (np.log(levels), groups.log_rank))
    covariance = 0.4**2 * np.outer(log_value, log_value) + 0.5**2 * np.outer(log_rank, log_rank)
    covariance += 0.7**2 * np.exp(-np.abs(log_rank[:, None] - log_rank) / 1.5) + 1e-6 * np.eye(len(log_rank))
    # The overall level, which the modes on two sides of a cliff do not share.
    covariance += 1.5**2 * np.exp(-np.abs(depths[:, None] - depths))
    basis = np.asarray(linalg.block_diag(np.linalg.cholesky(covariance), 1.5))
    centre = np.log(np.append(shares, 1) / 2)
    return _Posterior(design, np.maximum(observed, 1e-12), counts * sample.targets, centre, basis)


def _hamiltonian_draws(
    random: np.random.Generator, posterior: _Posterior, mode: np.ndarray, whitener: np.ndarray
) -> np.ndarray:
    """The ends of short chains. Steps of many sizes cope with the posterior's long flat arms."""
    z = mode + 0.3 * random.standard_normal((DRAWS, len(mode))) @ whitener
    energy, gradient = posterior.energy(z)
    for _ in range(25):
        step = np.exp(random.uniform(np.log(0.03), np.log(0.4), (DRAWS, 1)))
        momentum = random.standard_normal(z.shape)
        allowed = energy + (momentum**2).sum(1) / 2 + random.exponential(size=DRAWS)
        moved, new_energy, new_gradient = z, energy, gradient
        for _ in range(8):
            momentum = momentum - step / 2 * new_gradient @ whitener.T
            moved = moved + step * momentum @ whitener
            new_energy, new_gradient = posterior.energy(moved)
            momentum = momentum - step / 2 * new_gradient @ whitener.T
        taken = new_energy + (momentum**2).sum(1) / 2 < allowed
        z[taken], energy[taken], gradient[taken] = moved[taken], new_energy[taken], new_gradient[taken]
    return z


def _realised(posterior: _Posterior, unknowns: np.ndarray) -> np.ndarray:
    """From the variances of the teacher's coordinates to their expected squares, given the data.

    The strong modes are measured one by one, and there the two differ as a χ² variable does from its mean.
    So what was observed beyond the expected goes to the modes, as far as it is signal rather than noise.
    """
    variance, noise = unknowns @ posterior.design.T, unknowns[:, -1:]
    surprise = (1 - noise / variance) * (posterior.observed / variance - 1)
    weights = posterior.counts[:, None] * posterior.design[:, :-1]
    return np.hstack([unknowns[:, :-1] * (1 + surprise @ weights / weights.sum(0)), noise])
