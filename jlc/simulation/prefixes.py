"""Ridge fits to many prefixes of one training set, for the price of about one.

The Cholesky factor of a leading block is the leading block of the factor. With fewer samples
than features that applies to the kernel matrix, and each fit is a partial sum. With more, the
kernel is singular. There the fit to the longest prefix is found among the features, and rows
are taken out of it again, last first, by the same partial sums.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide, matmul
from jlc.numerics.factorisations import whitener
from jlc.simulation.drawing import Draw
from jlc.simulation.experiment import Layout, Schedule


class Fits(NamedTuple):
    """One entry for each sample count."""

    readout: Array
    spread: Array
    """The posterior variance of a prediction, for a prior variance of 1."""
    condition: Array
    """By how much the factorisations may have magnified rounding errors."""


def fit_prefixes(problem: Draw, features: Array, ridge: Array, schedule: Schedule, layout: Layout) -> Fits:
    """Fit at every count of the schedule."""
    parts = []
    if schedule.few.size:
        parts.append(_add_rows(problem, features[: layout.few_rows], ridge, schedule.few))
    if schedule.many.size:
        rows = jax.lax.map(lambda sizes: _remove_rows(problem, features, ridge, sizes, layout.span), schedule.many)
        parts.append(jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), rows))
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves)[schedule.order], *parts)


def _add_rows(problem: Draw, features: Array, ridge: Array, sizes: Array) -> Fits:
    index = jnp.arange(len(features))
    needed, included = index < sizes.max(), (index < sizes[:, None]).astype(float)
    features = features * needed[:, None]
    kernel = matmul(features, features.T) + jnp.diag(jnp.where(needed, ridge, 1))
    white = whitener(kernel)

    directions = matmul(white, features)
    readout = matmul(included * matmul(white, problem.labels[: len(features)]), directions)
    prior = _row_norms(problem.mixing).sum()
    spread = prior - matmul(included, _row_norms(matmul(directions, problem.mixing.T)))
    condition = matmul(included, _magnification(white, kernel))
    return Fits(readout, spread, condition + divide(prior, spread, spread > 0, jnp.inf))


def _remove_rows(problem: Draw, features: Array, ridge: Array, sizes: Array, span: int) -> Fits:
    longest = sizes.max()
    kept = features * (jnp.arange(len(features)) < longest)[:, None]
    unused = jnp.arange(features.shape[1]) >= problem.rank
    precision = matmul(kept.T, kept) + jnp.diag(jnp.where(unused, 1, ridge))
    white = whitener(precision)
    outputs = matmul(white, problem.mixing.T)
    full_fit = matmul(white, matmul(problem.labels, kept))

    last_first = longest - 1 - jnp.arange(span)
    needed, removed = last_first >= sizes.min(), (last_first >= sizes[:, None]).astype(float)
    rows = matmul(features[last_first] * needed[:, None], white.T)
    remaining = whitener(jnp.eye(span) - matmul(rows, rows.T))
    directions = matmul(remaining, rows)
    surprises = matmul(remaining, problem.labels[last_first] - matmul(rows, full_fit))

    readout = matmul(full_fit - matmul(removed * surprises, directions), white)
    spread = _row_norms(outputs).sum() + matmul(removed, _row_norms(matmul(directions, outputs)))
    leverage = 1 + matmul(removed, _magnification(remaining, jnp.eye(span))) / len(white)
    return Fits(readout, ridge * spread, _magnification(white, precision).sum() * leverage)


def _row_norms(matrix: Array) -> Array:
    return matmul(matrix**2, jnp.ones(matrix.shape[1]))


def _magnification(white: Array, matrix: Array) -> Array:
    """Each row's share of tr M⁻¹, for M scaled to a unit diagonal. Huge if the factorisation failed."""
    shares = matmul(white**2, jnp.diagonal(matrix))
    return jnp.where(shares > 0, shares, jnp.finfo(shares.dtype).max ** 0.5)
