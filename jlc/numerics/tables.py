"""Piecewise polynomials in the odds, which stand in for sums over concrete nodes.

The argument w = (1 + ω/low)/(1 + ω/high) maps the odds onto [1, high/low], and every moment is
analytic in w at both ends. Cells are equal parts of w's octaves, so a float's leading bits
are its cell's index and a look-up needs no logarithm.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np

from jlc.numerics.arrays import Numbers, precision
from jlc.numerics.measures import Estimate, Measure, Moments, Nodes
from jlc.numerics.roots import MAX_STEPS

_ORDER = 8
_TOLERANCE = 1e-13
_MOST_CELLS = 2048
_MOST_OCTAVES = 100
_FRACTION_BITS = 23
_ONE = int(np.float32(1).view(np.int32))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Table(Measure):
    """`Moments` as polynomials. Differentiable in the odds, but not in the spectrum."""

    coefficients: Numbers
    """Indexed by moment, cell and power."""
    inverse_low: Numbers
    inverse_high: Numbers
    shift: Numbers
    """How many trailing bits of a float32 w do not select the cell."""
    last_cell: Numbers

    def improve(self, previous: Estimate | None, odds: Numbers) -> Estimate:
        h, slope = jax.jvp(lambda x: self.moments(None, x).h, (odds,), (odds,))
        return Estimate(h, odds, 1 + slope / h, 0.0)

    def moments(self, converged: Estimate | None, odds: Numbers) -> Moments:
        w = (1 + odds * self.inverse_low) / (1 + odds * self.inverse_high)
        bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(w).astype(jnp.float32), jnp.int32)
        cell = jnp.minimum((bits - _ONE) >> self.shift, self.last_cell)
        middle = _ONE + (cell << self.shift) + (1 << (self.shift - 1))
        offset = w / jax.lax.bitcast_convert_type(middle, jnp.float32) - 1
        return Moments(*(_polynomial(rows, cell, offset) for rows in self.coefficients))


def _polynomial(rows: Numbers, cell: Numbers, offset: Numbers) -> Numbers:
    coefficients = rows.at[cell].get(mode="clip", wrap_negative_indices=False)
    total = coefficients[..., -1]
    for power in range(_ORDER - 2, -1, -1):
        total = total * offset + coefficients[..., power]
    return total


def tabulate(measure: Nodes) -> Table | Nodes:
    """A table of concrete nodes, or the nodes if no table matches them, as across a wide gap."""
    packed = np.stack([measure.nodes, measure.weights, measure.tilted]).astype(np.float64)
    table = _tabulate(packed.tobytes())
    fits = table is not None and np.abs(table.coefficients).max() < precision().max
    return table if table is not None and fits else measure


@lru_cache(maxsize=16)
def _tabulate(packed: bytes) -> Table | None:
    measure = Nodes(*np.frombuffer(packed).reshape(3, -1))
    nodes, weights = measure.nodes, measure.weights
    low, high = nodes.min() * (weights @ (1 / nodes)) / 2, 2 * nodes.max() / (weights @ nodes)
    octaves = math.ceil(math.log2(high / low))
    if octaves > _MOST_OCTAVES:
        return None
    high = low * 2.0**octaves

    points = np.append(np.polynomial.chebyshev.chebpts1(_ORDER), 0)
    for bits in range(3, 8):
        if octaves << bits > _MOST_CELLS:
            break
        shift = _FRACTION_BITS - bits
        edges = (_ONE + (np.arange((octaves << bits) + 1, dtype=np.int32) << shift)).view(np.float32)
        middle, half = (edges[1:] + edges[:-1]).astype(float) / 2, np.diff(edges).astype(float) / 2
        w = middle[:, None] + half[:, None] * points
        exact = _solve(measure, (w - 1) / (1 / low - w / high))
        fit = np.linalg.solve(np.vander(points[:-1], increasing=True), exact[..., :-1, None])[..., 0]
        if np.all(np.abs(fit[..., 0] - exact[..., -1]) <= _TOLERANCE * np.abs(exact[..., -1])):
            fit *= (middle / half)[:, None] ** np.arange(_ORDER)
            # Padding lets similar spectra share compiled code.
            padding = (1 << (middle.size - 1).bit_length()) - middle.size
            fit = np.pad(fit, ((0, 0), (0, padding), (0, 0)))
            return Table(fit, 1 / low, 1 / high, np.int32(shift), np.int32(middle.size - 1))
    return None


def _solve(measure: Nodes, odds: np.ndarray) -> np.ndarray:
    """The moments at each of the odds, in float64 on the host."""
    estimate = measure.start()
    for _ in range(MAX_STEPS):
        estimate = measure.improve(estimate, odds)
        if estimate.doubt.max() < 1e-16:
            break
    plain, tilted = measure.sums(estimate.h, 1.0, odds)
    return np.stack(Moments(estimate.h, plain.aa, plain.ab, tilted.a, tilted.aa, tilted.ab))
