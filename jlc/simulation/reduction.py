"""A trial of many input dimensions, restated exactly in few.

Every fit's weights lie in the span of m vectors: the columns of the first layer or, without a layer, the
inputs times the prior covariance. So the coordinates can be rotated onto those and the target. That needs
only inner products, which are summed while the coordinates are drawn, a block at a time.

Inner products lose what is small beside the largest variance in them. The 2m coordinates of largest
variance therefore stay as they are, and what is lost in the rest is small beside anything that a fit uses.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from jlc.numerics.arrays import matmul, precision
from jlc.numerics.factorisations import cholesky, solve_lower
from jlc.simulation.regression import squared_norms

BLOCK = 512
"""Coordinates drawn at once."""


class Source(NamedTuple):
    """A trial's coordinates, in order of falling variance, with the random ones not yet drawn."""

    scale: Array
    target: Array
    inputs_at: Callable[[Array], Array]
    """Columns of the inputs."""
    weights_at: Callable[[Array, Array], Array]
    """Entries of the first layer's weights."""
    rows: int
    width: int | None
    """Of the first layer, if there is one."""


def is_reducible(dim: int, span: int) -> bool:
    """Whether `reduced` pays, when the weights lie in the span of so many vectors."""
    return dim > max(6 * span, BLOCK)


def reduced(source: Source) -> tuple[Array, Array, Array, Array | float]:
    """In 3m + 1 dimensions: the inputs, the mixing up to the first layer, the target and the hidden variance."""
    kept = 2 * (source.width or source.rows)
    gram, products = _inner_products(source, kept)
    factor, present = _factorise(gram)
    inputs = jnp.hstack([source.inputs_at(jnp.arange(kept)), solve_lower(factor, products.T).T])
    vectors = factor * present[:, None]
    target = jnp.concatenate([source.target[:kept], vectors[-1]])
    if source.width:
        head = source.scale[:kept, None] * source.weights_at(jnp.arange(kept)[:, None], jnp.arange(source.width))
        return inputs, jnp.vstack([head, vectors[:-1].T]), target, 0.0
    # The products are the kernel. Whitening by it gives orthonormal readouts.
    tail = solve_lower(_factorise(products[:, :-1])[0], vectors[:-1]).T
    hidden = squared_norms(source.scale[kept:]) - squared_norms(tail).sum()
    return inputs, block_diag(jnp.diag(source.scale[:kept]), tail), target, hidden


def _inner_products(source: Source, first: int) -> tuple[Array, Array]:
    """Of the m vectors and the target with each other, and of the inputs with them, from coordinate `first` on."""
    count = source.scale.size - first
    blocks = math.ceil(count / BLOCK) + 1

    def fold(values: Array) -> Array:
        return jnp.pad(values[first:], (0, blocks * BLOCK - count)).reshape(blocks, BLOCK)

    def draw(start: Array, scale: Array, target: Array) -> tuple[Array, Array, Array]:
        coordinates = start + jnp.arange(BLOCK)
        units = jnp.arange(source.width or 0)[:, None]
        inputs = source.inputs_at(coordinates)
        return inputs, source.weights_at(coordinates, units) * scale if source.width else scale**2, target

    def products(inputs: Array, drawn: Array, target: Array) -> tuple[list[Array], Array]:
        vectors = jnp.vstack([drawn if source.width else inputs * drawn, target])
        return _gram_strips(vectors), matmul(inputs, vectors.T)

    # Each turn multiplies the block that the last one drew. Otherwise XLA would draw it anew for every product.
    def turn(state: tuple[Any, Any], part: tuple[Array, ...]) -> tuple[tuple[Any, Any], None]:
        return (jax.tree.map(jnp.add, state[0], products(*state[1])), draw(*part)), None

    parts = first + BLOCK * jnp.arange(blocks), fold(source.scale), fold(source.target)
    block = jax.eval_shape(draw, *(part[0] for part in parts))
    zeros = jax.tree.map(jnp.zeros_like, (jax.eval_shape(products, *block), block))
    ((strips, crossed), _), _ = jax.lax.scan(turn, zeros, parts)
    lower = jnp.vstack([jnp.pad(strip, ((0, 0), (0, crossed.shape[1] - strip.shape[1]))) for strip in strips])
    return jnp.tril(lower) + jnp.tril(lower, -1).T, crossed


def _gram_strips(vectors: Array) -> list[Array]:
    """Strips that cover the lower triangle of a Gram matrix, since XLA has no symmetric product. Thin ones are slow."""
    edges = np.linspace(0, len(vectors), np.clip(len(vectors) // 128, 1, 4) + 1).astype(int)
    return [matmul(vectors[top:bottom], vectors[:bottom].T) for top, bottom in pairwise(edges)]


def _factorise(gram: Array) -> tuple[Array, Array]:
    """The Cholesky factor, and which vectors are not zero. A shift of rounding size lets them be dependent."""
    diagonal = jnp.diagonal(gram)
    present = diagonal > 0
    return cholesky(gram + jnp.diag(jnp.where(present, 2 * len(gram) * precision().eps * diagonal, 1))), present
