"""The layers' side of the equation for learned features, and the choice among its roots."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import precision
from jlc.numerics.logarithm import log
from jlc.numerics.vmapping import any_in_batch

_SCAN_POINTS = 32
_DENSITY_POINTS = 256
_NEWTON_STEPS = 16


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
        widths, depths = jnp.where(finite, widths, float(precision().eps) ** -3), jnp.where(finite, depths, 0)
        is_narrowest = jnp.arange(widths.size) == jnp.where(depths > 0, widths, jnp.inf).argmin()
        return Layers(widths, depths, jnp.where(is_narrowest, widths, 0).sum(), is_narrowest)

    @property
    def any(self) -> Array:
        return (self.depths > 0).any()

    def log_scale(self, v: Array) -> Array:
        """log C, given the logarithm of the narrowest layer's factor."""
        # Each form of 1 + A/n keeps its accuracy on one side of this switch.
        deep, factor = v < -1, (self.widths - self.narrowest + self.narrowest * jnp.exp(v)) / self.widths
        usable = ~self.is_narrowest & (factor > 0)
        near_one = jnp.log1p(jnp.where(usable & ~deep, self.narrowest * jnp.expm1(v) / self.widths, 0))
        logs = jnp.where(deep, jnp.log(jnp.where(usable, factor, 1)), near_one)
        return (self.depths * jnp.where(self.is_narrowest, v, logs)).sum()

    def residual(self, v: Array, at: Balance) -> Array:
        n = self.narrowest
        return jnp.where(v < -1, n * jnp.exp(v) + at.freedom_beyond(n), n * jnp.expm1(v) + at.freedom) - at.scaled_norm

    def imbalance(self, at: Balance) -> Array:
        """The residual's sign, as a ratio of positive terms whose logarithm is close to linear."""
        beyond, tiny = at.freedom_beyond(self.narrowest), precision().tiny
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
        factors = 1 + a / self.widths[:, None]
        logs = jnp.where(factors > 0, log(jnp.maximum(factors, precision().tiny)), -jnp.inf)
        return jnp.where(self.depths[:, None] > 0, self.depths[:, None] * logs, 0).sum(0)

    def a_for(self, log_scale: Array) -> Array:
        """The inverse. `log_scale` is convex in v, so Newton's method converges from above."""
        start = log_scale / jnp.where(log_scale < 0, self.depths, self.depths * self.is_narrowest).sum()

        def step(_: int, v: Array) -> Array:
            value, slope = jax.jvp(self.log_scale, (v,), (jnp.ones(()),))
            return v - (value - log_scale) / slope

        return self.narrowest * jnp.expm1(jax.lax.fori_loop(0, _NEWTON_STEPS, step, jnp.minimum(start, _reach())))

    def _left_for_narrowest(self, at: Balance) -> Array:
        """The v that would make up C, with the wider layers' factors taken from A."""
        wider = (self.widths > self.narrowest) & (self.depths > 0)
        narrowest_share = jnp.maximum(at.scaled_norm - at.freedom_beyond(self.narrowest), 0)
        factors = jnp.where(wider, (self.widths - self.narrowest + narrowest_share) / self.widths, 1)
        depth = jnp.where(self.any, jnp.where(wider, 0, self.depths).sum(), 1)
        return jnp.clip((at.log_scale - (self.depths * log(factors)).sum()) / depth, -_reach(), _reach())


def _reach() -> float:
    return math.log(precision().max) / 2


class _Scan(NamedTuple):
    low: Array
    high: Array
    first_root: Array
    last_root: Array
    """With `first_root`, the outer ends of the cells in which the equation was seen to cross."""
    roots: Array
    finished: Array


def most_probable_bracket(
    balance: Callable[[Array], Balance], layers: Layers, low: Array, high: Array, unique: Array
) -> tuple[Array, Array]:
    """An interval around the root at which log C has the highest posterior density.

    The values at the ends of a cell bound A inside it, which can rule out a root there. The scan
    zooms in on the cells that remain.
    """

    def zoom(scan: _Scan) -> _Scan:
        grid = jnp.linspace(scan.low, scan.high, _SCAN_POINTS)
        at = jax.vmap(balance)(grid)
        inverse, freedom = jnp.exp(-at.log_scale), at.freedom
        above = at.log_scale >= layers.log_scale_for(at.norm * inverse - freedom)
        most = layers.log_scale_for(at.norm[1:] * inverse[:-1] - freedom[:-1])
        least = layers.log_scale_for(at.norm[:-1] * inverse[1:] - freedom[1:])
        crosses = ~above[:-1] & above[1:]
        possible = crosses | ((at.log_scale[:-1] <= most) & (at.log_scale[1:] >= least))

        def hull(cells: Array) -> tuple[Array, Array]:
            return jnp.where(cells, grid[:-1], scan.high).min(), jnp.where(cells, grid[1:], scan.low).max()

        (low, high), roots = hull(possible), crosses.sum(dtype=jnp.int32)
        first, last = (jnp.where(roots > 0, new, old) for new, old in zip(hull(crosses), scan[2:4], strict=True))
        alone = (roots == 1) & (jnp.where(possible, jnp.diff(at.log_scale), 0).max() < 0.2)
        stuck = ~possible.any() | ~(high - low < 0.8 * (scan.high - scan.low))
        return _Scan(low, high, first, last, roots, alone | stuck)

    whole = _Scan(low, high, low, high, jnp.zeros((), jnp.int32), unique | ~layers.any)
    scan = jax.lax.while_loop(lambda scan: ~scan.finished, zoom, whole)
    ends, several = jnp.stack([scan.first_root, scan.last_root]), scan.roots > 1
    best = jax.lax.cond(any_in_batch(several), lambda: _densest(balance, layers, ends), lambda: ends)
    return tuple(jnp.where(several, best, ends))


def _densest(balance: Callable[[Array], Balance], layers: Layers, ends: Array) -> Array:
    """The log density of log C has the slope (A − A*)/2, where A* would give that C."""
    grid = jnp.linspace(ends[0], ends[1], _DENSITY_POINTS)
    at = jax.vmap(balance)(grid)
    slope = at.scaled_norm - at.freedom - jax.vmap(layers.a_for)(at.log_scale)
    before, after, width = slope[:-1], slope[1:], jnp.diff(at.log_scale)
    areas = (before + after) * width
    peaks = jnp.cumsum(areas) - areas + width * before**2 / (before - after)
    best = jnp.where((before > 0) & (after <= 0), peaks, -jnp.inf).argmax()
    return jax.lax.dynamic_slice(grid, [best], [2])
