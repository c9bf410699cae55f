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
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from jlc.numerics.arrays import Floats, matmul, precision
from jlc.numerics.factorisations import cholesky, solve_lower
from jlc.simulation.regression import squared_norms

BLOCK = 512
"""Coordinates drawn at once."""


class Source(NamedTuple):
    """A trial's coordinates, in order of falling variance, with the random ones not yet drawn."""

    scale: Floats
    target: Floats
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


class _Block(NamedTuple):
    """The draws at some coordinates, which lie along the last axes."""

    inputs: Array
    spanning: Array
    """The m vectors or, without a layer, the variances that turn the inputs into them."""
    target: Array


class _Sums(NamedTuple):
    """Inner products of the m vectors and the target."""

    strips: list[Array]
    """With each other."""
    with_inputs: Array


def _inner_products(source: Source, first: int) -> tuple[Array, Array]:
    """Of the m vectors and the target with each other, and of the inputs with them, from coordinate `first` on."""
    count = source.scale.size - first
    blocks = math.ceil(count / BLOCK) + 1

    def in_blocks(values: Floats) -> Array:
        return jnp.pad(values[first:], (0, blocks * BLOCK - count)).reshape(blocks, BLOCK)

    def draw(start: Array, scale: Array, target: Array) -> _Block:
        coordinates = start + jnp.arange(BLOCK)
        inputs = source.inputs_at(coordinates)
        if source.width is None:
            return _Block(inputs, scale**2, target)
        return _Block(inputs, source.weights_at(coordinates, jnp.arange(source.width)[:, None]) * scale, target)

    def products(block: _Block) -> _Sums:
        spanning = block.inputs * block.spanning if source.width is None else block.spanning
        vectors = jnp.vstack([spanning, block.target])
        return _Sums(_gram_strips(vectors), matmul(block.inputs, vectors.T))

    # Each turn multiplies the block that the last one drew. Otherwise XLA would draw it anew for every product.
    def turn(state: tuple[_Sums, _Block], part: tuple[Array, ...]) -> tuple[tuple[_Sums, _Block], None]:
        sums, block = state
        return (jax.tree.map(jnp.add, sums, products(block)), draw(*part)), None

    parts = (first + BLOCK * jnp.arange(blocks), in_blocks(source.scale), in_blocks(source.target))
    block = jax.eval_shape(draw, *(part[0] for part in parts))
    zeros = jax.tree.map(jnp.zeros_like, (jax.eval_shape(products, block), block))
    (sums, _), _ = jax.lax.scan(turn, zeros, parts)
    size = sums.with_inputs.shape[1]
    lower = jnp.vstack([jnp.pad(strip, ((0, 0), (0, size - strip.shape[1]))) for strip in sums.strips])
    return jnp.tril(lower) + jnp.tril(lower, -1).T, sums.with_inputs


def _gram_strips(vectors: Array) -> list[Array]:
    """Strips that cover the lower triangle of a Gram matrix, since XLA has no symmetric product. Thin ones are slow."""
    edges = np.linspace(0, len(vectors), np.clip(len(vectors) // 128, 1, 4) + 1).astype(int)
    return [matmul(vectors[top:bottom], vectors[:bottom].T) for top, bottom in pairwise(edges)]


def _factorise(gram: Array) -> tuple[Array, Array]:
    """The Cholesky factor, and which vectors are not zero. A shift of rounding size lets them be dependent."""
    diagonal = jnp.diagonal(gram)
    present = diagonal > 0
    return cholesky(gram + jnp.diag(jnp.where(present, 2 * len(gram) * precision().eps * diagonal, 1))), present
