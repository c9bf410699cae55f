"""Fits from an SVD, which need not know the rank of the features, and how far rounding lets them be trusted."""

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Floats, divide, matmul, precision
from jlc.numerics.factorisations import thin_svd
from jlc.simulation.regression import Fits, Regression, prefixes, squared_norms
from jlc.simulation.setups import FitSetup


def singular_value_error(singular_values: Floats) -> Array:
    """About how far rounding moves each of them."""
    return 4 * precision().eps * jax.lax.stop_gradient(singular_values).max()


def least_singular_value(singular_values: Floats, shape: tuple[int, ...]) -> Array:
    """Below this, a singular value of a matrix of this shape may be the rounding of a zero."""
    return singular_value_error(singular_values) * max(shape) ** 0.5


def truncated_svd(matrix: Floats) -> tuple[Array, Array, Array]:
    """The thin SVD, with zeros for singular values of rounding size. A fit would otherwise learn along them."""
    left, values, right = thin_svd(matrix)
    return left, jnp.where(values > least_singular_value(values, matrix.shape), values, 0), right


def is_accurate(rounding: Array) -> Array:
    """Whether to trust a fit from an SVD, given the relative error that rounding may leave in it."""
    return rounding < (1e-4 if precision().bits == 64 else 1e-2)


def fit_by_svd(problem: Regression, readout: FitSetup, wanted: Array) -> Fits:
    """One fit for each wanted count. With features U·diag(σ)·Vᵀ, the readout is V·diag(σ/(σ² + λ))·Uᵀ·y."""
    features = problem.features(problem.inputs)
    test_features = problem.predictions(problem.mixing_matrix().T)

    def fit(n_samples: Array) -> Fits:
        taken = prefixes(n_samples, len(features))
        left, singular, right = truncated_svd(features * taken[:, None])
        kept = singular > 0
        gains = divide(singular, singular**2 + readout.ridge, kept)
        weights = problem.weights(matmul(gains * matmul(problem.labels * taken, left), right))

        # The posterior variance is λ/(σ² + λ) along each kept direction, and 1 along the rest.
        along = matmul(right, test_features) * kept[:, None]
        shrinkage = divide(readout.ridge, singular**2 + readout.ridge, kept)
        unseen = squared_norms((test_features - matmul(right.T, along)).ravel())
        spread = unseen + matmul(shrinkage, squared_norms(along))

        rounding = singular_value_error(singular) * gains.max()
        return Fits(weights, spread, jnp.ones(()), rounding, is_accurate(rounding))

    def fit_if_wanted(point: tuple[Array, Array]) -> Fits:
        n_samples, is_wanted = point
        return jax.lax.cond(is_wanted, fit, lambda _: Fits.missing(problem), n_samples)

    return jax.lax.map(fit_if_wanted, (readout.n_samples, wanted))
