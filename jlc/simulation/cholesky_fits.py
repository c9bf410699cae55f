"""Ridge fits to every prefix of one training set, for the price of about one.

The Cholesky factor of a leading block is the leading block of the factor, so the fit to each
prefix is a partial sum over whitened rows. They are whitened a block at a time, against the
posterior covariance so far. With too small a ridge that breaks down once the rows outnumber
the features. There the sums start from the fit to all rows, and take rows out again.

This is Kalman's update. Weights with the mean m and the covariance C meet a block of rows X with labels y:

    L·Lᵀ = λ + X·C·Xᵀ      D = C·Xᵀ·L⁻ᵀ      e = L⁻¹·(y − X·m)      m ← m + D·e      C ← C − D·Dᵀ

The columns of D are the rows' `directions`, and e holds their `innovations`. To take rows out, λ changes sign.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, divide, matmul, precision, select
from jlc.numerics.factorisations import cholesky, whitener
from jlc.simulation.regression import Fits, Regression, prefixes, squared_norms
from jlc.simulation.setups import FitLayout, FitSetup

_PROBES = 4


class _Updates(NamedTuple):
    """What each row adds to a Gaussian's mean, direction·innovation, and takes from its covariance, direction²."""

    directions: Array
    innovations: Array
    inverse_trace: Array
    """Its share of tr K⁻¹ for the rows' covariance K, estimated by fitting random labels alongside."""


def largest_condition() -> float:
    """The magnification of rounding errors up to which a fit is trusted."""
    return (2e-8 if precision().bits == 64 else 2e-3) / float(precision().eps)


def _rounding(condition: Array) -> Array:
    """Errors were measured at up to 0.3·ε·condition, and mostly at a tenth of that."""
    return precision().eps * jax.lax.stop_gradient(condition) / 3


def fit_by_cholesky(problem: Regression, setup: FitSetup, layout: FitLayout) -> Fits:
    """Fit at each of the setup's sample counts. This squares the features' condition number."""
    sizes = setup.n_samples
    if layout.rows_removed is None:
        return _add_rows(problem, setup.ridge, sizes, layout.rows_added)
    is_added = sizes < setup.turning_point
    removing = _remove_rows(problem, setup.ridge, jnp.where(is_added, sizes.max(), sizes), layout)
    if not layout.rows_added:
        return removing
    adding = _add_rows(problem, setup.ridge, jnp.where(is_added, sizes, 0), layout.rows_added)
    return jax.vmap(select)(is_added, adding, removing)


def _add_rows(problem: Regression, ridge: Floats, sizes: Floats, count: int) -> Fits:
    """From the prior, through the first `count` rows."""
    rows = problem.inputs[:count]
    labels = problem.labels[:count]
    mixing = problem.mixing
    if len(mixing) <= min(mixing.shape[-1], 2 * count):
        # The covariance of the weights is no larger than the readout's, and spares forming the features.
        covariance = jnp.diag(mixing**2) if mixing.ndim == 1 else matmul(mixing, mixing.T)
        directions, innovations, inverse_trace = _absorb(covariance, rows, labels, sizes.max(), ridge, 1)
    else:
        directions, innovations, inverse_trace = _absorb(None, problem.features(rows), labels, sizes.max(), ridge, 1)
        directions = problem.weights(directions)

    included = prefixes(sizes, len(innovations))
    prior = problem.prior_variance()
    spread = prior - matmul(included, problem.mean_squares(directions))
    feature_variance = prior if problem.test is None else squared_norms(problem.features(rows)).mean()
    condition = feature_variance * matmul(included, inverse_trace) + divide(prior, spread, spread > 0, jnp.inf)
    return Fits(
        weights=matmul(included * innovations, directions),
        spread=spread,
        norms=matmul(included, innovations**2),
        rounding=_rounding(condition),
        accurate=condition < largest_condition(),
    )


def _remove_rows(problem: Regression, ridge: Floats, sizes: Floats, layout: FitLayout) -> Fits:
    """From the fit to all rows, (ΦᵀΦ + λ)⁻¹Φᵀy, in coordinates in which its posterior covariance is λ·I."""
    longest = sizes.max()
    mixing, cancellation = _narrow(problem, ridge, layout)
    # A row for each feature.
    features = matmul(problem.inputs, mixing).T * prefixes(longest, len(problem.labels))
    gram = matmul(features, features.T) + jnp.diag(jnp.where(jnp.arange(layout.rank) < problem.rank, ridge, 1))
    white = whitener(gram)
    to_weights = matmul(white, mixing.T)
    full_fit = matmul(white, matmul(features, problem.labels))

    last_first = longest - 1 - jnp.arange(layout.rows_removed or 1)
    rows = matmul(problem.inputs[last_first], to_weights.T)
    residuals = problem.labels[last_first] - matmul(rows, full_fit)
    directions, innovations, inverse_trace = _absorb(None, rows, residuals, longest - sizes.min(), 1.0, -1)

    removed = prefixes(longest - sizes, len(innovations))
    variance = problem.mean_squares(to_weights).sum()
    variance += matmul(removed, problem.mean_squares(matmul(directions, to_weights)))
    condition = _scaled_inverse_trace(gram, white) + cancellation
    condition *= 1 + matmul(removed, inverse_trace) / layout.rank
    return Fits(
        weights=matmul(full_fit - matmul(removed * innovations, directions), to_weights),
        spread=ridge * variance + problem.hidden_variance,
        norms=jnp.ones(sizes.shape),
        rounding=_rounding(condition),
        accurate=condition < largest_condition(),
    )


def _narrow(problem: Regression, ridge: Floats, layout: FitLayout) -> tuple[Array, Array]:
    """A triangular mixing matrix with the same prior, and how much rounding was magnified in finding it."""
    basis, is_kept = problem.leading_rows(layout.rank)
    if problem.mixing.ndim == 1:
        return basis.T, jnp.zeros(())
    if layout.full_rank and layout.rank == len(problem.mixing):
        square = matmul(basis, basis.T) + jnp.diag(~is_kept)
        factor = jnp.nan_to_num(cholesky(square))
        # The square may have lost the weak directions that a ridge shrinks.
        cancellation = (jnp.diagonal(square) / jnp.diagonal(factor) ** 2).sum()
        return factor * is_kept, jnp.where(ridge > 0, cancellation, 0)

    # Twice, since the first pass leaves the rows only roughly orthonormal.
    def whiten(rows: Array, _: None) -> tuple[Array, Array]:
        gram = matmul(rows, rows.T) + jnp.diag(~is_kept)
        white = whitener(gram)
        return matmul(white, rows), _scaled_inverse_trace(gram, white)

    basis, traces = jax.lax.scan(whiten, basis, length=2)
    return matmul(problem.mixing, basis.T), jnp.where(traces[1] < 2 * layout.rank, jnp.sqrt(traces[0]), jnp.inf)


def _scaled_inverse_trace(gram: Array, white: Array) -> Array:
    """The trace of a matrix's inverse, once it is scaled to a unit diagonal."""
    return jax.lax.stop_gradient(jnp.where(white[0, 0] > 0, matmul(white**2, jnp.diagonal(gram)).sum(), jnp.inf))


def _probes(count: int) -> np.ndarray:
    """Random labels of variance 1. Signs alone agree on one pair of rows in 16, and would miss that they are equal."""
    random = np.random.default_rng(0)
    signs = random.choice([-1.0, 1.0], (count, _PROBES))
    return signs * np.sqrt(random.uniform(0.25, 1.75, signs.shape))


def _absorb(
    covariance: Array | None, rows: Floats, labels: Floats, needed: Floats, noise: Floats | float, sign: int
) -> _Updates:
    """Condition a Gaussian on the first `needed` rows in turn or, with sign −1, undo that.

    A covariance of `None` is the identity, which is not formed if the rows are few.
    """
    count, dim = rows.shape
    blocks = 1 if covariance is None and 2 * count <= dim else math.ceil(count / np.clip(dim // 4, 32, 128))
    size = math.ceil(count / blocks)
    present = (jnp.arange(count) < needed)[:, None]
    targets = jnp.column_stack([labels, _probes(count)])

    def in_blocks(array: Floats) -> Array:
        return jnp.pad(array * present, ((0, blocks * size - count), (0, 0))).reshape(blocks, size, -1)

    def whiten(rows: Floats, cross: Floats, residuals: Array, present: Array) -> tuple[Array, Array, _Updates]:
        """D and e, from X, C·Xᵀ and y − X·m. The labels come first, and then the probes."""
        white = whitener(jnp.diag(jnp.where(present[:, 0], noise, 1)) + sign * matmul(rows, cross))
        directions = matmul(cross, white.T)
        innovations = matmul(white, residuals)
        inverse_trace = jnp.where(white[0, 0] > 0, (innovations[:, 1:] ** 2).mean(1), precision().max ** 0.5)
        return directions, innovations, _Updates(directions.T, innovations[:, 0], inverse_trace)

    def absorb_block(state: tuple[Array, Array], block: tuple[Array, ...]) -> tuple[tuple[Array, Array], _Updates]:
        covariance, means = state
        rows, targets, present = block
        # In these layouts no product transposes its left factor, which would halve its speed on a CPU.
        cross = matmul(covariance, rows.T)
        directions, innovations, updates = whiten(rows, cross, targets - matmul(rows, means), present)
        covariance -= sign * matmul(directions, directions.T)
        means += sign * matmul(directions, innovations)
        return (covariance, means), updates

    if covariance is None and blocks == 1:
        return whiten(rows * present, (rows * present).T, targets * present, present)[2]
    prior = (jnp.eye(dim) if covariance is None else covariance, jnp.zeros((dim, 1 + _PROBES)))
    _, updates = jax.lax.scan(absorb_block, prior, (in_blocks(rows), in_blocks(targets), in_blocks(present)))
    return _Updates(*(field.reshape(blocks * size, *field.shape[2:]) for field in updates))
