"""Ridge fits to every prefix of one training set, for the price of about one.

The Cholesky factor of a leading block is the leading block of the factor, so the fit to each
prefix is a partial sum over whitened rows. They are whitened a block at a time, against the
posterior covariance so far. With too small a ridge that breaks down once the rows outnumber
the features. There the sums start from the fit to all rows, and take rows out again.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import divide, matmul, precision, select
from jlc.numerics.factorisations import cholesky, whitener
from jlc.simulation.regression import Fits, Regression, prefixes, squared_norms
from jlc.simulation.setups import FitLayout, FitSetup

_PROBES = 4


class _Terms(NamedTuple):
    """What each row adds to a Gaussian's mean, direction·surprise, and takes from its covariance, direction²."""

    directions: Array
    surprises: Array
    inverse: Array
    """Its share of tr K⁻¹ for the rows' covariance K, estimated by fitting random labels alongside."""


def largest_condition() -> float:
    """The magnification of rounding errors up to which a fit is trusted."""
    return (2e-8 if precision().bits == 64 else 2e-3) / float(precision().eps)


def _rounding(condition: Array) -> Array:
    """Errors were measured at up to 0.3·ε·condition, and mostly at a tenth of that."""
    return precision().eps * jax.lax.stop_gradient(condition) / 3


def fit_by_cholesky(problem: Regression, setup: FitSetup, layout: FitLayout) -> Fits:
    """Fit at each of the setup's sample counts. This squares the features' condition number."""
    sizes, added = setup.n_samples, setup.n_samples < setup.turning_point
    if layout.rows_removed is None:
        return _add_rows(problem, setup.ridge, sizes, layout.rows_added)
    removing = _remove_rows(problem, setup.ridge, jnp.where(added, sizes.max(), sizes), layout)
    if not layout.rows_added:
        return removing
    adding = _add_rows(problem, setup.ridge, jnp.where(added, sizes, 0), layout.rows_added)
    return jax.vmap(select)(added, adding, removing)


def _add_rows(problem: Regression, ridge: Array, sizes: Array, count: int) -> Fits:
    rows, labels, (dim, width) = problem.inputs[:count], problem.labels[:count], np.take(problem.mixing.shape, [0, -1])
    if dim <= min(width, 2 * count):
        # The covariance of the weights is no larger than the readout's, and spares forming the features.
        mixing = problem.mixing
        covariance = jnp.diag(mixing**2) if mixing.ndim == 1 else matmul(mixing, mixing.T)
        directions, surprises, inverse = _absorb(covariance, rows, labels, sizes.max(), ridge, 1)
    else:
        directions, surprises, inverse = _absorb(None, problem.features(rows), labels, sizes.max(), ridge, 1)
        directions = problem.weights(directions)
    included, prior = prefixes(sizes, len(surprises)), problem.prior_variance()
    spread = prior - matmul(included, problem.mean_squares(directions))
    scale = prior if problem.test is None else squared_norms(problem.features(rows)).mean()
    condition = scale * matmul(included, inverse) + divide(prior, spread, spread > 0, jnp.inf)
    weights, norms = matmul(included * surprises, directions), matmul(included, surprises**2)
    return Fits(weights, spread, norms, _rounding(condition), condition < largest_condition())


def _remove_rows(problem: Regression, ridge: Array, sizes: Array, layout: FitLayout) -> Fits:
    longest, (mixing, cancellation) = sizes.max(), _narrow(problem, ridge, layout)
    # A row for each feature.
    features = matmul(problem.inputs, mixing).T * prefixes(longest, len(problem.labels))
    gram = matmul(features, features.T) + jnp.diag(jnp.where(jnp.arange(layout.rank) < problem.rank, ridge, 1))
    white = whitener(gram)
    root, full_fit = matmul(white, mixing.T), matmul(white, matmul(features, problem.labels))

    last_first = longest - 1 - jnp.arange(layout.rows_removed or 1)
    rows = matmul(problem.inputs[last_first], root.T)
    residuals = problem.labels[last_first] - matmul(rows, full_fit)
    directions, surprises, inverse = _absorb(None, rows, residuals, longest - sizes.min(), 1.0, -1)
    removed = prefixes(longest - sizes, len(surprises))
    weights = matmul(full_fit - matmul(removed * surprises, directions), root)
    variance = problem.mean_squares(root).sum() + matmul(removed, problem.mean_squares(matmul(directions, root)))

    condition = (_scaled_inverse_trace(gram, white) + cancellation) * (1 + matmul(removed, inverse) / layout.rank)
    spread = ridge * variance + problem.hidden_variance
    return Fits(weights, spread, jnp.ones(sizes.shape), _rounding(condition), condition < largest_condition())


def _narrow(problem: Regression, ridge: Array, layout: FitLayout) -> tuple[Array, Array]:
    """A triangular mixing matrix with the same prior, and how much rounding was magnified in finding it."""
    basis, used = problem.leading_rows(layout.rank)
    if problem.mixing.ndim == 1:
        return basis.T, jnp.zeros(())
    if layout.full_rank and layout.rank == len(problem.mixing):
        square = matmul(basis, basis.T) + jnp.diag(~used)
        factor = jnp.nan_to_num(cholesky(square))
        # The square may have lost the weak directions that a ridge shrinks.
        cancellation = (jnp.diagonal(square) / jnp.diagonal(factor) ** 2).sum()
        return factor * used, jnp.where(ridge > 0, cancellation, 0)

    # Twice, since the first pass leaves the rows only roughly orthonormal.
    def whiten(rows: Array, _: None) -> tuple[Array, Array]:
        gram = matmul(rows, rows.T) + jnp.diag(~used)
        white = whitener(gram)
        return matmul(white, rows), _scaled_inverse_trace(gram, white)

    basis, traces = jax.lax.scan(whiten, basis, length=2)
    return matmul(problem.mixing, basis.T), jnp.where(traces[1] < 2 * layout.rank, jnp.sqrt(traces[0]), jnp.inf)


def _scaled_inverse_trace(gram: Array, white: Array) -> Array:
    """The trace of a matrix's inverse, once it is scaled to a unit diagonal."""
    return jax.lax.stop_gradient(jnp.where(white[0, 0] > 0, matmul(white**2, jnp.diagonal(gram)).sum(), jnp.inf))


def _absorb(
    covariance: Array | None, rows: Array, labels: Array, needed: Array, noise: Array | float, sign: int
) -> _Terms:
    """Condition a Gaussian on the first `needed` rows in turn or, with sign −1, undo that.

    A covariance of `None` is the identity, which is not formed if the rows are few.
    """
    count, dim = rows.shape
    blocks = 1 if covariance is None and 2 * count <= dim else math.ceil(count / np.clip(dim // 4, 32, 128))
    size = math.ceil(count / blocks)
    present = (jnp.arange(count) < needed)[:, None]
    targets = jnp.column_stack([labels, np.random.default_rng(0).choice([-1.0, 1.0], (count, _PROBES))])

    def fold(array: Array) -> Array:
        return jnp.pad(array * present, ((0, blocks * size - count), (0, 0))).reshape(blocks, size, -1)

    def whiten(rows: Array, reach: Array, targets: Array, present: Array) -> tuple[Array, Array, _Terms]:
        white = whitener(jnp.diag(jnp.where(present[:, 0], noise, 1)) + sign * matmul(rows, reach))
        directions, surprises = matmul(reach, white.T), matmul(white, targets)
        inverse = jnp.where(white[0, 0] > 0, (surprises[:, 1:] ** 2).mean(1), precision().max ** 0.5)
        return directions, surprises, _Terms(directions.T, surprises[:, 0], inverse)

    def absorb_block(state: tuple[Array, Array], block: tuple[Array, ...]) -> tuple[tuple[Array, Array], _Terms]:
        (covariance, means), (rows, targets, present) = state, block
        # In these layouts no product transposes its left factor, which would halve its speed on a CPU.
        directions, surprises, terms = whiten(rows, matmul(covariance, rows.T), targets - matmul(rows, means), present)
        return (
            covariance - sign * matmul(directions, directions.T),
            means + sign * matmul(directions, surprises),
        ), terms

    if covariance is None and blocks == 1:
        return whiten(rows * present, (rows * present).T, targets * present, present)[2]
    first = jnp.eye(dim) if covariance is None else covariance, jnp.zeros((dim, 1 + _PROBES))
    terms = jax.lax.scan(absorb_block, first, (fold(rows), fold(targets), fold(present)))[1]
    return _Terms(*(term.reshape(blocks * size, *term.shape[2:]) for term in terms))
