"""The layers' side of the equation for learned features, and the choice among its roots."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import precision
from jlc.numerics.logarithm import log
from jlc.numerics.tolerances import last_step
from jlc.numerics.vmapping import any_in_batch, batched_like

_SCAN_POINTS = 32
_NO_ROOT, _MAYBE, _CROSSES = 0.0, 1.0, 2.0
_FINE_CELL = 0.2
"""In log C."""


class Balance(NamedTuple):
    """The linear model at a trial C. Its ‖ŵ‖² and its D both grow with C."""

    log_scale: Array
    norm: Array
    """‖ŵ‖²/σ²"""
    y: Array
    least_capacity: Array

    @property
    def scaled_norm(self) -> Array:
        return self.norm * jnp.exp(-self.log_scale)

    @property
    def freedom(self) -> Array:
        """D"""
        return self.least_capacity / (1 + self.y)

    def freedom_beyond(self, width: Array) -> Array:
        """D − n, accurate when both are close to the least capacity."""
        return jnp.where(self.y < 1, (self.least_capacity - width) - self.freedom * self.y, self.freedom - width)


class Layers(NamedTuple):
    """Learned layers. One of infinite width has the factor 1, as if its depth were 0."""

    widths: Array
    depths: Array
    narrowest: Array
    is_narrowest: Array
    """True for one layer, even at a tie."""

    @staticmethod
    def of(widths: Array, depths: Array) -> "Layers":
        finite = jnp.isfinite(widths)
        # A stand-in that is wide enough to alter no digit.
        widths = jnp.where(finite, widths, float(precision().eps) ** -3)
        depths = jnp.where(finite, depths, 0)
        is_narrowest = jnp.arange(widths.size) == jnp.where(depths > 0, widths, jnp.inf).argmin()
        return Layers(widths, depths, jnp.where(is_narrowest, widths, 0).sum(), is_narrowest)

    @property
    def any(self) -> Array:
        return (self.depths > 0).any()

    def log_scale(self, v: Array) -> Array:
        """log C, given the logarithm of the narrowest layer's factor."""
        # Each form of 1 + A/n keeps its accuracy on one side of this switch.
        deep = v < -1
        factor = (self.widths - self.narrowest + self.narrowest * jnp.exp(v)) / self.widths
        usable = ~self.is_narrowest & (factor > 0)
        near_one = jnp.log1p(jnp.where(usable & ~deep, self.narrowest * jnp.expm1(v) / self.widths, 0))
        logs = jnp.where(deep, jnp.log(jnp.where(usable, factor, 1)), near_one)
        return (self.depths * jnp.where(self.is_narrowest, v, logs)).sum()

    def residual(self, v: Array, at: Balance) -> Array:
        """n·eᵛ + D − n − ‖ŵ‖²/(σ²C), in the form that does not cancel."""
        n = self.narrowest
        return jnp.where(v < -1, n * jnp.exp(v) + at.freedom_beyond(n), n * jnp.expm1(v) + at.freedom) - at.scaled_norm

    def imbalance(self, at: Balance) -> Array:
        """The residual's sign, as a ratio of positive terms whose logarithm is close to linear."""
        beyond = at.freedom_beyond(self.narrowest)
        tiny = precision().tiny
        left = self.narrowest * jnp.exp(self._left_for_narrowest(at)) + jnp.maximum(beyond, 0)
        right = at.scaled_norm + jnp.maximum(-beyond, 0)
        return jnp.where(self.any, log(left + tiny) - log(right + tiny), at.log_scale)

    def narrowest_log_factor(self, root: Balance) -> Array:
        """v at a root, from A unless that cancels."""
        share = (root.scaled_norm - root.freedom) / self.narrowest
        by_share = (share > -0.5) | (~self.any & (share > -1))
        return jnp.where(by_share, jnp.log1p(share), jnp.where(self.any, self._left_for_narrowest(root), 0))

    def log_scale_for(self, a: Array) -> Array:
        """log C for each of a row of values of A."""

        def add_layer(total: Array, layer: tuple[Array, Array]) -> tuple[Array, None]:
            width, depth = layer
            factor = 1 + a / width
            term = jnp.where(factor > 0, depth * log(jnp.maximum(factor, precision().tiny)), -jnp.inf)
            return total + jnp.where(depth > 0, term, 0), None

        # As a reduction, XLA would take the logarithms one at a time.
        return jax.lax.scan(add_layer, a * 0, (self.widths, self.depths))[0]

    def a_for(self, log_scale: Array) -> Array:
        """The inverse. `log_scale` is convex in v, so Newton's method converges from above."""
        start = log_scale / jnp.where(log_scale < 0, self.depths, self.depths * self.is_narrowest).sum()

        def advance(state: tuple[Array, Array]) -> tuple[Array, Array]:
            v, _ = state
            value, slope = jax.jvp(self.log_scale, (v,), (jnp.ones(()),))
            step = (value - log_scale) / slope
            return v - step, step

        first = jnp.minimum(start, _largest_v())
        v, _ = jax.lax.while_loop(lambda state: state[1] > last_step(), advance, (first, first * 0 + 1))
        return self.narrowest * jnp.expm1(v)

    def _left_for_narrowest(self, at: Balance) -> Array:
        """The v that would make up C, with the wider layers' factors taken from A."""
        wider = (self.widths > self.narrowest) & (self.depths > 0)
        narrowest_share = jnp.maximum(at.scaled_norm - at.freedom_beyond(self.narrowest), 0)
        factors = jnp.where(wider, (self.widths - self.narrowest + narrowest_share) / self.widths, 1)
        depth = jnp.where(self.any, jnp.where(wider, 0, self.depths).sum(), 1)
        return jnp.clip((at.log_scale - (self.depths * log(factors)).sum()) / depth, -_largest_v(), _largest_v())


def _largest_v() -> float:
    return math.log(precision().max) / 2


class _Scan(NamedTuple):
    """The equation on a grid. As the state of a loop it is computed once, and not again for each use."""

    low: Array
    spacing: Array
    log_scale: Array
    a: Array
    verdicts: Array
    """For each cell, `_NO_ROOT`, `_MAYBE` or `_CROSSES`."""

    def hull(self) -> tuple[Array, Array]:
        """The first cell that may hold a root, and how many there are up to the last."""
        cells = np.arange(_SCAN_POINTS - 1.0)
        possible = self.verdicts != _NO_ROOT
        first = jnp.where(possible, cells, cells[-1]).min()
        return first, jnp.where(possible, cells, -1).max() + 1 - first


def most_probable_bracket(
    balance: Callable[[Array], Balance], layers: Layers, ends: Array, unique: Array
) -> tuple[Array, Array]:
    """An interval around the root at which log C has the highest posterior density, and whether that root is certain.

    The values at the ends of a cell bound A inside it, which can rule out a root there. The scan
    zooms in on the cells that remain. They are even in arsinh t, as most roots lie near 0.
    """
    cells = _SCAN_POINTS - 1
    unique = unique | ~layers.any

    def unfinished(scan: _Scan) -> Array:
        is_coarse = ((scan.verdicts != _NO_ROOT) & ~(jnp.diff(scan.log_scale) < _FINE_CELL)).any()
        has_one_crossing = (scan.verdicts == _CROSSES).sum() == 1
        _, count = scan.hull()
        can_zoom = (count > 0) & (count < 0.8 * cells)
        return ~unique & (is_coarse | ~has_one_crossing) & can_zoom

    def zoom(scan: _Scan) -> _Scan:
        first, count = scan.hull()
        low = scan.low + first * scan.spacing
        spacing = count * scan.spacing / cells
        at = jax.vmap(balance)(_sinh(low + spacing * np.arange(_SCAN_POINTS)))
        inverse_scale = jnp.exp(-at.log_scale)
        freedom = at.freedom
        a = at.norm * inverse_scale - freedom
        above = at.log_scale >= layers.log_scale_for(a)

        # From above only the largest A in the cell can reach a root, and from below only the least.
        largest_a = at.norm[1:] * inverse_scale[:-1] - freedom[:-1]
        least_a = at.norm[:-1] * inverse_scale[1:] - freedom[1:]
        extreme = layers.log_scale_for(jnp.where(above[:-1], largest_a, least_a))
        possible = jnp.where(above[:-1], at.log_scale[:-1] <= extreme, at.log_scale[1:] >= extreme)
        return _Scan(low, spacing, at.log_scale, a, jnp.where(~above[:-1] & above[1:], _CROSSES, possible))

    low, high = jnp.arcsinh(ends)
    nothing = batched_like(jnp.zeros(_SCAN_POINTS), ends)
    whole = _Scan(low, high - low, nothing, nothing, nothing[1:].at[0].set(_MAYBE))
    scan = jax.lax.while_loop(unfinished, zoom, whole)
    crosses = scan.verdicts == _CROSSES
    density, uncertainty = jax.lax.cond(
        any_in_batch(crosses.sum() > 1),
        lambda: _peak_densities(layers, scan.log_scale, scan.a),
        lambda: (nothing[1:], nothing[1:]),
    )
    best = jnp.where(crosses, density, -jnp.inf).argmax()
    # The comparison of two peaks is as uncertain as the cells from one to the other.
    summed = jnp.cumsum(uncertainty)
    doubt = jnp.abs(summed - summed[best]) + uncertainty + uncertainty[best]
    rivals = crosses & (np.arange(cells) != best) & ~(density[best] - density > doubt)
    bracket = _sinh(scan.low + scan.spacing * (best + np.arange(2)))
    return jnp.where(crosses.any(), bracket, ends), ~rivals.any()


def _sinh(x: Array) -> Array:
    """With one exponential, where `jnp.sinh` takes three."""
    grown = jnp.exp(x)
    return (grown - 1 / grown) / 2


def _peak_densities(layers: Layers, log_scale: Array, a: Array) -> tuple[Array, Array]:
    """For each cell, twice the log density of log C where its slope would cross zero, and the cell's error in that.

    The slope is (A − A*)/2, where A* gives that C. It is integrated by the trapezoid rule, corrected for its bend.
    """
    slope = a - jax.vmap(layers.a_for)(log_scale)
    before = slope[:-1]
    after = slope[1:]
    width = jnp.diff(log_scale)
    rise = (after - before) / width
    bend = jnp.pad((rise[2:] - rise[:-2]) / (width[2:] / 2 + width[1:-1] + width[:-2] / 2), 1, mode="edge")
    areas = jnp.nan_to_num((before + after) * width / 2 - bend * width**3 / 12, posinf=0, neginf=0)
    share = before / (before - after)
    inside = before * share * width / 2 - bend * width**3 * share**2 * (3 - 2 * share) / 12

    # The slope changes over a unit of log C. So the next term is about width² of the correction, in a narrow cell.
    correction = jnp.abs(bend) * width**3 / 12
    error = jnp.where(width < 1, correction * width**2, correction + jnp.abs(after - before) * width / 2)
    error = jnp.nan_to_num(error, posinf=0)
    return jnp.nan_to_num(jnp.cumsum(areas) - areas + inside), error
