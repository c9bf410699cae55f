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

from jlc.numerics.arrays import Numbers, divide, matmul, precision, select
from jlc.numerics.factorisations import whitener
from jlc.simulation.drawing import Draw, narrow
from jlc.simulation.experiment import Layout, Setup

_PROBES = 4


class Fits(NamedTuple):
    """One entry for each sample count."""

    weights: Array
    """End to end, in the coordinates of `Draw.target`."""
    spread: Array
    """The posterior variance of a prediction, for a prior variance of 1."""
    condition: Array
    """By how much rounding errors may have been magnified."""


def largest_condition() -> float:
    """The magnification up to which a fit is trusted."""
    return (2e-8 if precision().bits == 64 else 2e-3) / float(precision().eps)


def fit_prefixes(problem: Draw, setup: Setup, layout: Layout) -> Fits:
    """Fit at each of the setup's sample counts."""
    sizes, added = setup.n_samples, setup.n_samples < setup.turning_point
    if layout.rows_removed is None:
        return _add_rows(problem, setup.ridge, sizes, layout.rows_added)
    removing = _remove_rows(problem, setup.ridge, jnp.where(added, sizes.max(), sizes), layout)
    if not layout.rows_added:
        return removing
    adding = _add_rows(problem, setup.ridge, jnp.where(added, sizes, 0), layout.rows_added)
    return jax.vmap(select)(added, adding, removing)


def _add_rows(problem: Draw, ridge: Array, sizes: Array, count: int) -> Fits:
    covariance = matmul(problem.mixing, problem.mixing.T)
    weights, explained, inverse = _absorb(covariance, problem.inputs[:count], problem.labels[:count], sizes, ridge, 1)
    prior = jnp.trace(covariance)
    spread = prior - explained
    return Fits(weights, spread, prior * inverse + divide(prior, spread, spread > 0, jnp.inf))


def _remove_rows(problem: Draw, ridge: Array, sizes: Array, layout: Layout) -> Fits:
    longest, mixing = sizes.max(), narrow(problem, layout, quickly=True).mixing
    # A row for each feature.
    features = matmul(problem.inputs, mixing).T * (jnp.arange(layout.rows) < longest)
    unused = jnp.arange(layout.rank) >= problem.rank
    gram = matmul(features, features.T) + jnp.diag(jnp.where(unused, 1, ridge))
    white = whitener(gram)
    root = matmul(mixing, white.T)
    full_fit = matmul(root, matmul(white, matmul(features, problem.labels)))

    last_first = longest - 1 - jnp.arange(layout.rows_removed or 1)
    rows, covariance = problem.inputs[last_first], matmul(root, root.T)
    residuals = problem.labels[last_first] - matmul(rows, full_fit)
    change, lost, inverse = _absorb(covariance, rows, residuals, longest - sizes, 1.0, -1)
    # The trace of the Gram matrix's inverse, once it is scaled to a unit diagonal.
    condition = jnp.where(white[0, 0] > 0, matmul(white**2, jnp.diagonal(gram)).sum(), jnp.inf)
    if layout.full_rank:
        # The narrow factor came from a square, and may have lost the weak directions that a ridge shrinks.
        cancellation = (problem.mixing**2).sum(1) / jnp.diagonal(mixing) ** 2
        condition += jnp.where((ridge > 0) & ~unused, cancellation, 0).sum()
    return Fits(full_fit + change, ridge * (jnp.trace(covariance) + lost), condition * (1 + inverse / layout.rank))


def _absorb(
    covariance: Array, rows: Array, labels: Array, counts: Array, noise: Numbers, sign: int
) -> tuple[Array, Array, Array]:
    """Condition a Gaussian on the first `counts` rows or, with sign −1, undo that.

    Returns the shift of its mean, the change in its total variance, and an estimate of tr K⁻¹
    for K = noise + sign·rows·covariance·rowsᵀ, from fitting random labels alongside.
    """
    count, dim = rows.shape
    blocks = math.ceil(count / np.clip(dim // 4, 32, 128))
    size = math.ceil(count / blocks)
    needed = jnp.arange(count) < counts.max()
    targets = jnp.column_stack([labels, np.random.default_rng(0).choice([-1.0, 1.0], (count, _PROBES))])

    def fold(array: Array) -> Array:
        padded = jnp.pad(array * needed[:, None], ((0, blocks * size - count), (0, 0)))
        return padded.reshape(blocks, size, -1)

    def absorb_block(state: tuple[Array, Array], block: tuple[Array, ...]) -> tuple[tuple[Array, Array], tuple]:
        (covariance, means), (rows, targets, present) = state, block
        # In these layouts no product transposes its left factor, which would halve its speed on a CPU.
        reach = matmul(covariance, rows.T)
        white = whitener(jnp.diag(jnp.where(present[:, 0], noise, 1)) + sign * matmul(rows, reach))
        directions, surprises = matmul(reach, white.T), matmul(white, targets - matmul(rows, means))
        state = (covariance - sign * matmul(directions, directions.T), means + sign * matmul(directions, surprises))
        inverse = jnp.where(white[0, 0] > 0, (surprises[:, 1:] ** 2).mean(1), precision().max ** 0.5)
        return state, (directions.T, surprises[:, 0], inverse)

    first = (covariance, jnp.zeros((dim, 1 + _PROBES)))
    _, results = jax.lax.scan(absorb_block, first, (fold(rows), fold(targets), fold(needed[:, None])))
    directions, surprises, inverse = (result.reshape(blocks * size, *result.shape[2:]) for result in results)
    included = (jnp.arange(blocks * size) < counts[:, None]).astype(float)
    squares = matmul(directions**2, jnp.ones(dim))
    return sign * matmul(included * surprises, directions), matmul(included, squares), matmul(included, inverse)
