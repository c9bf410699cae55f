"""Learned features: the posterior is a mixture, over the network's scale C, of linear models' posteriors.

Given C, the weights have the prior variance C·σ², and the labels the covariance σ²·(C·K + λ) for the kernel K.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Floats, matmul, precision
from jlc.numerics.factorisations import thin_qr, thin_svd
from jlc.numerics.vmapping import any_in_batch
from jlc.simulation.posterior import mixture
from jlc.simulation.qr_fits import unexplained_variance
from jlc.simulation.regression import Fits, Regression, squared_norms
from jlc.simulation.setups import FitSetup
from jlc.simulation.svd_fits import is_accurate


def rescale(fits: Fits, problem: Regression, readout: FitSetup) -> Fits:
    """From the linear model's fits at ridge 0 to those of any learned layers.

    The fit v is the same at every scale, and its spread is multiplied by the posterior mean of C. With r independent
    rows, the log likelihood of C is −(r·log C + ‖v‖²/(σ²·C))/2.
    """
    prior = readout.scale_prior
    if prior is None:
        return fits

    def mean_scale(norm: Array, rank: Array) -> tuple[Array, Array]:
        posterior = mixture(prior, lambda scale: -(rank * jnp.log(scale) + norm / readout.prior_variance / scale) / 2)
        return matmul(posterior.weights, posterior.scales), posterior.resolved

    if problem.test is None:
        norms = fits.norms
        has_no_spread = readout.n_samples >= problem.rank
    else:
        # Test inputs can reach directions that even a determined fit leaves to the prior.
        norms = squared_norms(fits.weights / problem.mixing)
        has_no_spread = jnp.zeros(norms.shape, bool)
    ranks = jnp.minimum(readout.n_samples, problem.rank)
    scale, resolved = jax.vmap(mean_scale)(jnp.where(fits.accurate, norms, 1), ranks)
    return fits._replace(
        spread=fits.spread * jnp.where(has_no_spread, 1, scale),
        accurate=fits.accurate & (resolved | has_no_spread),
    )


def fit_tempered(problem: Regression, readout: FitSetup, wanted: Array) -> Fits:
    """With a ridge λ, each scale has its own, λ/C. One SVD for each sample count serves them all."""
    features = problem.features(problem.inputs)
    narrow = problem._replace(mixing=problem.mixing_matrix())
    if features.shape[1] > len(features):
        basis, triangle = thin_qr(features.T)
        features = triangle.T
        hidden_variance = unexplained_variance(problem, basis)
        narrow = narrow._replace(mixing=matmul(narrow.mixing, basis), hidden_variance=hidden_variance)

    @jax.checkpoint
    def fit_if_wanted(point: tuple[Array, Array]) -> Fits:
        n_samples, is_wanted = point
        return jax.lax.cond(
            any_in_batch(is_wanted), lambda: _fit(narrow, features, readout, n_samples), lambda: Fits.missing(narrow)
        )

    return jax.lax.map(fit_if_wanted, (readout.n_samples, wanted))


def _fit(problem: Regression, features: Floats, readout: FitSetup, n_samples: Array) -> Fits:
    """Along a singular value s the labels y have the variance σ²·(C·s² + λ), and the fit is s·y/(s² + λ/C)."""
    assert readout.scale_prior is not None
    rows, columns = features.shape
    # The labels are masked too: the left vectors of small singular values leak into rows of zeros.
    taken = jnp.arange(rows) < n_samples
    left, singular, right = thin_svd(features * taken[:, None])
    seen = jnp.arange(columns) < jnp.minimum(n_samples, problem.rank)
    projections = jnp.where(seen, matmul(problem.labels * taken, left), 0)
    singular = jnp.where(seen, singular, 1)

    def log_likelihood(scales: Array) -> Array:
        variances = scales[:, None] * singular**2 + readout.ridge
        squares = projections**2 / readout.prior_variance
        # Capped where the weight is zero anyway, so that its derivative cannot overflow.
        terms = jnp.log(variances) + squares / jnp.maximum(variances, squares * precision().eps ** 2)
        return -matmul(terms, seen.astype(float)) / 2

    posterior = mixture(readout.scale_prior, log_likelihood)
    ridges = readout.ridge / posterior.scales[:, None]
    gains = 1 / (singular**2 + ridges)
    fit_at_each_scale = singular * gains * projections
    mean = matmul(posterior.weights, fit_at_each_scale)

    # The variance of a mixture: that within each scale, and that of their means.
    directions = problem.weights(right)
    within = matmul(jnp.where(seen, ridges * gains, 1), problem.mean_squares(directions)) + problem.hidden_variance
    between = problem.mean_squares(matmul(fit_at_each_scale - mean, directions))
    spread = matmul(posterior.weights, posterior.scales * within + between / readout.prior_variance)

    singular_error = precision().eps * singular[0]
    mean_gains = matmul(posterior.weights, gains)
    rounding = singular_error * jnp.where(seen, (singular + singular_error) * mean_gains, 0).max()
    return Fits(
        matmul(mean, directions), spread, jnp.ones(()), 4 * rounding, is_accurate(rounding) & posterior.resolved
    )
