"""Piecewise polynomials, which stand in for the sums and the iteration of a concrete measure.

Their argument is at least 1, and cells are equal parts of its octaves. So a float's leading
bits are its cell's index, and a look-up needs no logarithm.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, padded_size
from jlc.numerics.measures import Estimate, Measure, Moments, Require, Usage
from jlc.numerics.records import pytree

_ORDER = 8
_TOLERANCE = 1e-13
_MOST_CELLS = 4096
_FRACTION_BITS = 23
_ONE = int(np.float32(1).view(np.int32))
_POINTS = np.append(np.polynomial.chebyshev.chebpts1(_ORDER), 0)
"""Where a cell is sampled. The last point checks the fit to the others."""


class Cells(NamedTuple):
    """Several functions of one argument. With a last axis on all but `coefficients`, several such sets."""

    coefficients: Floats
    """Indexed by function, cell and power."""
    first: Floats | np.integer
    size: Floats | np.integer
    shift: Floats | np.integer
    """How many trailing bits of a float32 argument do not select the cell."""

    def evaluate(self, argument: Array) -> list[Array]:
        """Past the last cell, its polynomials go on."""
        bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(argument).astype(jnp.float32), jnp.int32)
        cell = jax.lax.clamp(np.int32(0), (bits - _ONE) >> self.shift, self.size - 1)
        middle = _ONE + (cell << self.shift) + (1 << (self.shift - 1))
        offset = argument / jax.lax.bitcast_convert_type(middle, jnp.float32) - 1
        return [_polynomial(rows, self.first + cell, offset) for rows in self.coefficients]

    @staticmethod
    def stack(sets: Sequence["Cells"]) -> "Cells":
        """One array of coefficients for all, in which a set that is repeated stands once."""
        distinct = {id(cells): cells.coefficients[:, : cells.size] for cells in sets}
        starts = np.cumsum([0, *(part.shape[1] for part in distinct.values())])
        firsts = dict(zip(distinct, starts, strict=False))
        numbers = np.array([(firsts[id(cells)], cells.size, cells.shift) for cells in sets], np.int32)
        coefficients = _joined(list(distinct.values())) if len(distinct) > 1 else sets[0].coefficients
        return Cells(coefficients, *numbers.T)


@jax.jit
def _polynomial(rows: Array, cell: Array, offset: Array) -> Array:
    coefficients = rows.at[cell].get(mode="clip", wrap_negative_indices=False)
    total = coefficients[..., -1]
    for power in range(_ORDER - 2, -1, -1):
        total = total * offset + coefficients[..., power]
    return total


def _joined(parts: list[Floats]) -> np.ndarray:
    """Padded, and on a 64-byte boundary, where XLA on a CPU reads an array without copying it."""
    count = sum(part.shape[1] for part in parts)
    spare = np.zeros(len(parts[0]) * padded_size(count, 512) * _ORDER + 8)
    joined = spare[-spare.ctypes.data % 64 // 8 :][: spare.size - 8].reshape(len(parts[0]), -1, _ORDER)
    np.concatenate(parts, axis=1, out=joined[:, :count])
    return joined


@pytree
class Table(Measure):
    """The moments of a bounded measure. Differentiable in the usage, but not in the measure.

    The argument (1 + odds/low)/(1 + odds/high) is one in which they are analytic at both ends.
    """

    cells: Cells
    inverse_low: Array
    inverse_high: Array

    def moments(self, converged: Estimate | None, usage: Usage) -> Moments:
        df, one_minus_df = usage
        return Moments(
            *self.cells.evaluate((df + one_minus_df * self.inverse_low) / (df + one_minus_df * self.inverse_high))
        )

    def validated(self, require: Require) -> "Table":
        return self

    @classmethod
    def stack(cls, measures: Sequence["Table"]) -> "Table":
        ends = np.array([(table.inverse_low, table.inverse_high) for table in measures])
        return Table(Cells.stack([table.cells for table in measures]), *ends.T)


class Samples(NamedTuple):
    """A measure at some values of κ."""

    odds: np.ndarray
    functions: np.ndarray


def fit_cells(
    sample: Callable[[np.ndarray], Samples],
    *,
    log_kappa: np.ndarray,
    argument: Callable[[np.ndarray], np.ndarray],
    odds: Callable[[np.ndarray], np.ndarray],
    largest: float,
    floor: float = 0,
) -> Cells | None:
    """Cells for arguments up to `largest`, or `None` if too many would be needed. `odds` inverts `argument`.

    Nothing is solved. The coarse grid `log_kappa` says roughly which κ belongs to each Chebyshev point,
    and the polynomials go through the points that those κ really have. Errors are relative
    to the functions, or to `floor` if that is more.
    """
    log_odds = np.log(sample(np.exp(log_kappa)).odds)
    bits = 3
    while (count := _count(largest, bits)) <= _MOST_CELLS:
        shift = _FRACTION_BITS - bits
        edges = (_ONE + (np.arange(count + 1, dtype=np.int32) << shift)).view(np.float32).astype(float)
        middle = (edges[1:, None] + edges[:-1, None]) / 2
        half = np.diff(edges)[:, None] / 2
        wanted = odds(middle + half * _POINTS).ravel()
        found = sample(wanted * np.exp(np.interp(np.log(wanted), log_odds, log_kappa - log_odds)))
        points = (argument(found.odds).reshape(count, -1) - middle) / half
        # On a plateau of the odds, the points crowd together.
        if not np.abs(points - _POINTS).max() < 0.5 or not np.diff(points[:, :-1]).min() > 0.02:
            return None
        powers = np.vander(points.ravel(), _ORDER, increasing=True).reshape(count, -1, _ORDER)
        values = found.functions.reshape(len(found.functions), count, -1).transpose(1, 2, 0)
        fit = np.linalg.solve(powers[:, :-1], values[:, :-1])
        scale = np.maximum(np.abs(values[:, -1:]), max(floor, np.finfo(float).tiny))
        error = (np.abs(powers[:, -1:] @ fit - values[:, -1:]) / scale).max()
        if error <= _TOLERANCE:
            fit = fit.transpose(2, 0, 1) * (middle / half) ** np.arange(_ORDER)
            return Cells(_joined([fit]), np.int32(0), np.int32(count), np.int32(shift))
        bits += math.ceil(math.log2(error / _TOLERANCE) / _ORDER) if error < np.inf else _FRACTION_BITS
    return None


def _count(largest: float, bits: int) -> int:
    """The cells that lie wholly below `largest`."""
    fraction, exponent = math.frexp(largest)
    return int((exponent - 2 + 2 * fraction) * 2**bits)
