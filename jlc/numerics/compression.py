"""Replace a long weighted list by a few hundred nodes with the same smooth averages.

As functions of log s, the integrands of `measures` are analytic in a strip of half-width π.
So the range of log s is cut into cells, and each weight moves onto its cell's Chebyshev
points by interpolation: linear in the weights, and differentiable in the values.
"""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, matmul, on_host

_ORDER = 24
_CELL_WIDTH = 3.5
"""In log s. Interpolation at `_ORDER` points is then good to about 1e-14."""
_TRACED_CELLS = 24
_WIDEST_TRACED_CELL = 4.6
"""Good to about 1e-11, over 48 decades in all."""
_BLOCK = 8192

_POINTS = np.polynomial.chebyshev.chebpts1(_ORDER)


def _basis(x: Numbers) -> tuple[Numbers, Numbers]:
    """T₀ … T₅ and T₀, T₆, T₁₂, T₁₈. Their products span degree 23, at a third of the cost of 24 recurrences."""
    fine = _chebyshev(x, 7)
    return fine[:6], _chebyshev(fine[6], _ORDER // 6)


def _chebyshev(x: Numbers, count: int) -> Numbers:
    """The first polynomials at `x`, one in each row."""
    if isinstance(x, np.ndarray):
        # In place, which takes half the time of NumPy's `chebvander`.
        table, twice = np.empty((count, x.size)), 2 * x
        table[0], table[1] = 1, x
        for degree in range(2, count):
            np.multiply(twice, table[degree - 1], out=table[degree])
            table[degree] -= table[degree - 2]
        return table
    rows = [jnp.ones_like(x), x]
    while len(rows) < count:
        rows.append(2 * x * rows[-1] - rows[-2])
    return jnp.stack(rows)


_MOMENTS_TO_WEIGHTS = np.linalg.inv(np.einsum("fn,cn->ncf", *_basis(_POINTS)).reshape(_ORDER, _ORDER))


def compress(values: Numbers, weights: Numbers) -> tuple[Numbers, Numbers]:
    """Nodes, and their weights, for positive `values` and each row of `weights`.

    A short list comes back as it is. Traced values leave the node count no way to follow
    their range; if that is too wide, the nodes come back infinite.
    """
    cells = _TRACED_CELLS
    if is_concrete(values):
        cells = max(1, math.ceil((math.log(values.max()) - math.log(values.min())) / _CELL_WIDTH))
    if values.size <= 2 * cells * _ORDER:
        return values, weights
    if is_concrete(values, weights):
        return _compress_concrete(values, weights, cells)
    return _compress_traced(values, weights, cells)


def _compress_concrete(values: np.ndarray, weights: np.ndarray, cells: int) -> tuple[Numbers, Numbers]:
    logs = np.log(values)
    low = logs.min()
    width = max(logs.max() - low, 1) / cells
    position = (logs - low) / width
    cell = np.minimum(position.astype(np.int16), cells - 1)
    x = 2 * (position - cell) - 1
    visited = cell[_runs(cell)]
    if len(visited) > cells:
        order = np.argsort(cell, kind="stable")
        cell, x, weights = cell.take(order), x.take(order), weights.take(order, axis=1)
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


@jax.jit(static_argnums=2)
def _compress_traced(values: Numbers, weights: Numbers, cells: int) -> tuple[Numbers, Numbers]:
    logs = jnp.log(values)
    low = jax.lax.stop_gradient(logs.min())
    width = jax.lax.stop_gradient(jnp.maximum(logs.max() - low, 1) / cells)
    position = (logs - low) / width
    cell = jnp.minimum(position.astype(jnp.int32), cells - 1)
    fine, coarse = (rows.T for rows in _basis(2 * (position - cell) - 1))
    terms = weights.T[:, :, None, None] * coarse[:, None, :, None] * fine[:, None, None, :]
    moments = jax.ops.segment_sum(terms, cell, cells).reshape(cells, len(weights), _ORDER).swapaxes(0, 1)
    nodes = jnp.exp(low + width * (np.arange(cells)[:, None] + (_POINTS + 1) / 2))
    nodes = jnp.where(width > _WIDEST_TRACED_CELL, jnp.inf, nodes)
    return nodes.ravel(), matmul(moments, on_host(_MOMENTS_TO_WEIGHTS)).reshape(len(weights), -1)
