"""Replace a long weighted list by a few hundred nodes with the same smooth averages.

As functions of log s, the integrands of `measures` are analytic in a strip of half-width π.
So the range of log s is cut into cells, and each weight moves onto its cell's Chebyshev
points by interpolation. With Lₖ the Lagrange polynomials of those points,

    Σⱼ wⱼ·f(sⱼ) = Σₖ Wₖ·f(nodeₖ)        Wₖ = Σⱼ wⱼ·Lₖ(sⱼ)

A derivative in sⱼ must not come from the slope of Lₖ. That subtracts values of f, which agree to
every digit wherever f has levelled off, and leaves an error of ε/sⱼ. So f′ is interpolated in
its own right, by letting the nodes move:

    Σⱼ wⱼ·f′(sⱼ)·dsⱼ = Σₖ Wₖ·f′(nodeₖ)·dnodeₖ        dnodeₖ = Σⱼ wⱼ·Lₖ(sⱼ)·dsⱼ / Wₖ
"""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, is_concrete, matmul, on_host, precision
from jlc.numerics.vmapping import batched_like

_ORDER = 24
_CELL_WIDTH = 3.5
"""In log s. Interpolation at `_ORDER` points is then good to about 1e-14."""
_TRACED_CELLS = 24
_WIDEST_TRACED_CELL = 4.6
"""Good to about 1e-11, over 48 decades in all."""
_BLOCK = 8192

_POINTS = np.polynomial.chebyshev.chebpts1(_ORDER)


def _basis(x: Floats) -> tuple[Floats, Floats]:
    """T₀ … T₅ and T₀, T₆, T₁₂, T₁₈. Their products span degree 23, at a third of the cost of 24 recurrences."""
    fine = _chebyshev(x, 7)
    return fine[:6], _chebyshev(fine[6], _ORDER // 6)


def _chebyshev(x: Floats, count: int) -> Floats:
    """The first polynomials at `x`, one in each row."""
    if isinstance(x, np.ndarray):
        # In place, which takes half the time of NumPy's `chebvander`.
        table = np.empty((count, x.size))
        table[0] = 1
        table[1] = x
        twice = 2 * x
        for degree in range(2, count):
            np.multiply(twice, table[degree - 1], out=table[degree])
            table[degree] -= table[degree - 2]
        return table
    rows = [jnp.ones_like(x), x]
    while len(rows) < count:
        rows.append(2 * x * rows[-1] - rows[-2])
    return jnp.stack(rows)


_MOMENTS_TO_WEIGHTS = np.linalg.inv(np.einsum("fn,cn->ncf", *_basis(_POINTS)).reshape(_ORDER, _ORDER))


def compress(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Nodes, and their weights, for positive `values` and each row of `weights`.

    A short list comes back as it is. Traced values give each row nodes of its own, on which the other rows
    have no weight. Their count cannot follow the range of the values: if that is too wide, they are infinite.
    """
    if is_short(values, rows=len(weights)):
        return values, weights
    if not is_concrete(values):
        return _compress_traced_values(values, weights)
    if not is_concrete(weights):
        return _compress_traced_weights(values, weights, _cell_count(values))
    return compress_concrete(np.asarray(values), np.asarray(weights))


def is_short(values: Floats, rows: int = 1) -> bool:
    """Whether compressing so many rows of weights would save little or nothing."""
    if is_concrete(values):
        return values.size <= 2 * _cell_count(values) * _ORDER
    return values.size <= max(2, rows) * _TRACED_CELLS * _ORDER


def _cell_count(values: Floats) -> int:
    span = math.log(values.max()) - math.log(values.min())
    return max(1, math.ceil(span / _CELL_WIDTH))


def compress_concrete(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`compress`, however short the list."""
    cells = _cell_count(values)
    logs = np.log(values)
    low = logs.min()
    width = max(logs.max() - low, 1) / cells
    position = (logs - low) / width
    cell = np.minimum(position.astype(np.int16), cells - 1)
    x = 2 * (position - cell) - 1
    visited = cell[_runs(cell)]
    if len(visited) > cells:
        order = np.argsort(cell, kind="stable")
        cell = cell.take(order)
        x = x.take(order)
        weights = weights.take(order, axis=1)
    moments = np.zeros((len(weights), cells, _ORDER))
    for first in range(0, values.size, _BLOCK):
        block = slice(first, first + _BLOCK)
        fine, coarse = _basis(x[block])
        weighted = (weights[:, None, block] * coarse).reshape(-1, coarse.shape[1])
        for start, stop in itertools.pairwise([*_runs(cell[block]), coarse.shape[1]]):
            moments[:, cell[first + start]] += (weighted[:, start:stop] @ fine[:, start:stop].T).reshape(-1, _ORDER)
    occupied = np.flatnonzero(np.bincount(visited))
    nodes = np.exp(low + width * (occupied[:, None] + (_POINTS + 1) / 2))
    return nodes.ravel(), (moments[:, occupied] @ _MOMENTS_TO_WEIGHTS).reshape(len(weights), -1)


def _runs(labels: np.ndarray) -> np.ndarray:
    """Where each run of equal labels starts."""
    return np.append(0, np.flatnonzero(labels[1:] != labels[:-1]) + 1)


class _Grid(NamedTuple):
    """Equal cells in log s that end at the largest value, and where each value lies."""

    middles: Array
    """The logarithm of each cell's middle."""
    width: Array
    cell: Array
    x: Array
    """The place within the cell, from −1 to 1."""

    @staticmethod
    def of(values: Array, cells: int) -> "_Grid":
        logs = jnp.log(values)
        high = jax.lax.stop_gradient(logs.max())
        span = jax.lax.stop_gradient(jnp.maximum(high - logs.min(), 1))
        width = span / cells
        position = (logs - (high - span)) / width
        cell = jnp.minimum(position.astype(jnp.int32), cells - 1)
        middles = high - width * (cells - 0.5 - np.arange(cells))
        return _Grid(middles, width, cell, 2 * (position - cell) - 1)

    def nodes(self) -> Array:
        """Indexed by cell and point."""
        return jnp.exp(self.middles[:, None] + self.width * (_POINTS / 2))

    def moments(self, weights: Array) -> Array:
        """Each row's sums of the basis polynomials, indexed by row, cell and polynomial."""
        fine, coarse = _basis(self.x)
        terms = weights.T[:, :, None, None] * coarse.T[:, None, :, None] * fine.T[:, None, None, :]
        sums = jax.ops.segment_sum(terms, self.cell, self.middles.size)
        return sums.reshape(self.middles.size, len(weights), _ORDER).swapaxes(0, 1)


@jax.jit(static_argnums=2)
def _compress_traced_weights(values: Array, weights: Array, cells: int) -> tuple[Array, Array]:
    grid = _Grid.of(values, cells)
    node_weights = matmul(grid.moments(weights), on_host(_MOMENTS_TO_WEIGHTS))
    return grid.nodes().ravel(), node_weights.reshape(len(weights), -1)


@jax.jit
def _compress_traced_values(values: Array, weights: Array) -> tuple[Array, Array]:
    rows = len(weights)
    nodes, node_weights = _moving_nodes(values, weights)
    too_wide = _Grid.of(values, _TRACED_CELLS).width > _WIDEST_TRACED_CELL
    block_diagonal = node_weights.reshape(rows, -1) * np.eye(rows)[:, :, None]
    return jnp.where(too_wide, jnp.inf, nodes.ravel()), block_diagonal.reshape(rows, -1)


@jax.custom_jvp
def _moving_nodes(values: Array, weights: Array) -> tuple[Array, Array]:
    """The nodes and their weights, each indexed by row, cell and point."""
    grid = _Grid.of(values, _TRACED_CELLS)
    node_weights = matmul(grid.moments(weights), on_host(_MOMENTS_TO_WEIGHTS))
    # A node needs some weight, however little, for its movement to count.
    least = float(precision().tiny) ** 0.8
    node_weights = jnp.where(jnp.abs(node_weights) < least, least, node_weights)
    return jnp.broadcast_to(grid.nodes(), node_weights.shape), node_weights


@_moving_nodes.defjvp
def _moving_nodes_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """The rule interpolates at the nodes as they move, so it is right to every order."""
    values, weights = primals
    d_values, d_weights = tangents
    nodes, node_weights = _moving_nodes(values, weights)
    grid = _Grid.of(values, _TRACED_CELLS)
    # In units of each cell's middle, so that tiny values do not underflow.
    middles = jnp.exp(grid.middles)
    relative = nodes / middles[:, None]
    to_weights = _inverse_basis(2 * jnp.log(relative) / grid.width)

    def interpolate(rows: Array) -> Array:
        return matmul(grid.moments(rows)[..., None, :], to_weights)[..., 0, :]

    # Dividing in two steps keeps the square of a tiny weight out of higher derivatives.
    frozen = jax.lax.stop_gradient(node_weights)
    pull = interpolate(weights * (middles[grid.cell] / values) * d_values)
    d_nodes = pull / frozen * (relative / (node_weights / frozen))
    return (nodes, node_weights), (d_nodes, interpolate(d_weights))


@jax.custom_jvp
def _inverse_basis(points: Array) -> Array:
    """The inverse of the matrix of basis polynomials at `points`, which are `_POINTS` with derivatives."""
    return batched_like(jnp.broadcast_to(on_host(_MOMENTS_TO_WEIGHTS), (*points.shape, _ORDER)), points)


@_inverse_basis.defjvp
def _inverse_basis_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    def basis_matrix(points: Array) -> Array:
        fine, coarse = _basis(points)
        products = (coarse[:, None] * fine).reshape(_ORDER, *points.shape)
        return jnp.moveaxis(products, 0, -1)

    inverse = _inverse_basis(*primals)
    change = jax.jvp(basis_matrix, primals, tangents)[1]
    return inverse, -matmul(inverse, matmul(change, inverse))
