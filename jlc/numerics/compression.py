"""Replace a long weighted list by a few hundred nodes with the same smooth averages.

As functions of log s, the integrands of `measures` are analytic in a strip of half-width π.
So the range of log s is cut into cells, and each weight moves onto its cell's Chebyshev
points by interpolation: linear in the weights, and differentiable in the values.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, matmul

_ORDER = 24
_CELL_WIDTH = 3.5
"""In log s. Interpolation at `_ORDER` points is then good to about 1e-14."""
_TRACED_CELLS = 24
_WIDEST_TRACED_CELL = 4.6
"""Good to about 1e-11, over 48 decades in all."""
_BLOCK = 1 << 14

_POINTS = np.polynomial.chebyshev.chebpts1(_ORDER)
_MOMENTS_TO_WEIGHTS = np.linalg.inv(np.polynomial.chebyshev.chebvander(_POINTS, _ORDER - 1))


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
    occupied = np.flatnonzero(np.bincount(cell))
    moments = np.zeros((len(weights), occupied.size, _ORDER))
    for slot, index in enumerate(occupied):
        members = np.flatnonzero(cell == index)
        for first in range(0, members.size, _BLOCK):
            block = members[first : first + _BLOCK]
            basis = np.polynomial.chebyshev.chebvander(2 * (position[block] - index) - 1, _ORDER - 1)
            moments[:, slot] += weights[:, block] @ basis
    nodes = np.exp(low + width * (occupied[:, None] + (_POINTS + 1) / 2))
    return nodes.ravel(), (moments @ _MOMENTS_TO_WEIGHTS).reshape(len(weights), -1)


@jax.jit(static_argnums=2)
def _compress_traced(values: Numbers, weights: Numbers, cells: int) -> tuple[Numbers, Numbers]:
    logs = jnp.log(values)
    low = jax.lax.stop_gradient(logs.min())
    width = jax.lax.stop_gradient(jnp.maximum(logs.max() - low, 1) / cells)
    position = (logs - low) / width
    cell = jnp.minimum(position.astype(jnp.int32), cells - 1)
    x = 2 * (position - cell) - 1

    def next_moment(pair: tuple[Numbers, Numbers], _: None) -> tuple[tuple[Numbers, Numbers], Numbers]:
        current, following = pair
        moment = jax.ops.segment_sum((weights * current).T, cell, cells)
        return (following, 2 * x * following - current), moment

    _, moments = jax.lax.scan(next_moment, (jnp.ones_like(x), x), length=_ORDER)
    nodes = jnp.exp(low + width * (np.arange(cells)[:, None] + (_POINTS + 1) / 2))
    nodes = jnp.where(width > _WIDEST_TRACED_CELL, jnp.inf, nodes)
    return nodes.ravel(), matmul(moments.T, _MOMENTS_TO_WEIGHTS).reshape(len(weights), -1)
