"""Learned features: the posterior is a mixture, over the network's scale, of linear models' posteriors."""

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import matmul, precision
from jlc.numerics.factorisations import thin_qr, thin_svd
from jlc.numerics.vmapping import any_in_batch
from jlc.simulation.experiment import Setup
from jlc.simulation.posterior import mixture
from jlc.simulation.qr_fits import unexplained_variance
from jlc.simulation.regression import Fits, Regression, squared_norms
from jlc.simulation.scale_prior import ScalePrior


def rescale(fits: Fits, rank: Array, setup: Setup, prior: ScalePrior) -> Fits:
    """Without a ridge the linear model's fit is the same at every scale, and only its spread changes."""

    def mean_scale(norm: Array, n_samples: Array) -> tuple[Array, Array]:
        posterior = mixture(prior, lambda c: -(n_samples * jnp.log(c) + norm / setup.prior_variance / c) / 2)
        return matmul(posterior.weights, posterior.scales), posterior.resolved

    norms, determined = fits.norms, setup.n_samples >= rank
    if setup.test is not None:
        # Test inputs can reach directions that even a determined fit leaves to the prior.
        norms, determined = squared_norms(fits.weights / setup.scales[0]), jnp.zeros_like(determined)
    scale, resolved = jax.vmap(mean_scale)(jnp.where(fits.accurate, norms, 1), jnp.minimum(setup.n_samples, rank))
    spread = fits.spread * jnp.where(determined, 1, scale)
    return fits._replace(spread=spread, accurate=fits.accurate & (resolved | determined))


def fit_by_svd(problem: Regression, setup: Setup, prior: ScalePrior, wanted: Array) -> Fits:
    """With a ridge, each scale has its own. One SVD for each sample count serves them all."""
    features, mixing, hidden = problem.features(problem.inputs), problem.mixing_matrix(), problem.hidden_variance
    if features.shape[1] > len(features):
        basis, triangle = thin_qr(features.T)
        features, mixing, hidden = triangle.T, matmul(mixing, basis), unexplained_variance(problem, basis)
    narrow = problem._replace(mixing=mixing, hidden_variance=hidden)
    skipped = Fits(jnp.zeros(len(mixing)), jnp.ones(()), jnp.ones(()), jnp.ones(()), jnp.array(False))

    @jax.checkpoint
    def at(job: tuple[Array, Array]) -> Fits:
        return jax.lax.cond(any_in_batch(job[1]), lambda: _fit(narrow, features, setup, prior, job[0]), lambda: skipped)

    return jax.lax.map(at, (setup.n_samples, wanted))


def _fit(problem: Regression, features: Array, setup: Setup, prior: ScalePrior, n_samples: Array) -> Fits:
    rows, columns = features.shape
    # The labels are masked too: the left vectors of small singular values leak into rows of zeros.
    used = jnp.arange(rows) < n_samples
    left, singular, right = thin_svd(features * used[:, None])
    seen = jnp.arange(columns) < jnp.minimum(n_samples, problem.rank)
    projections = jnp.where(seen, matmul(problem.labels * used, left), 0)
    singular = jnp.where(seen, singular, 1)

    def log_likelihood(scales: Array) -> Array:
        variances = scales[:, None] * singular**2 + setup.ridge
        # Capped where the weight is zero anyway, so that its derivative cannot overflow.
        floor = projections**2 / setup.prior_variance * precision().eps ** 2
        terms = jnp.log(variances) + projections**2 / setup.prior_variance / jnp.maximum(variances, floor)
        return -matmul(terms, seen.astype(float)) / 2

    posterior = mixture(prior, log_likelihood)
    scales, weights = posterior.scales[:, None], posterior.weights
    ridges = setup.ridge / scales
    gains = 1 / (singular**2 + ridges)
    coordinates = singular * gains * projections
    mean = matmul(weights, coordinates)

    directions = problem.weights(right)
    within = matmul(jnp.where(seen, ridges * gains, 1), problem.mean_squares(directions)) + problem.hidden_variance
    between = problem.mean_squares(matmul(coordinates - mean, directions))
    spread = matmul(weights, posterior.scales * within + between / setup.prior_variance)

    noise_floor = precision().eps * singular[0]
    error = noise_floor * jnp.where(seen, (singular + noise_floor) * matmul(weights, gains), 0).max()
    accurate = error < (1e-4 if precision().bits == 64 else 1e-2)
    return Fits(matmul(mean, directions), spread, jnp.ones(()), error, accurate & posterior.resolved)
