"""Learned features: the scale C by which the hidden layers multiply a linear model's prior.

    C = ∏ (1 + A/n)^depth        A = ‖ŵ‖²/(σ²C) − pζ

The unknown is v = log(1 + A/n) of the narrowest layer. Then C is explicit, every factor is
positive, and the polynomial's spurious roots cannot be reached.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import matmul, precision
from jlc.numerics.roots import Probe, find_root, implicit
from jlc.theory.errors import errors, squared_norm
from jlc.theory.fixed_point import solve
from jlc.theory.system import System

_SCAN_POINTS = 48
_SUBDIVISIONS = 16


class _Balance(NamedTuple):
    """Both sides of n·eᵛ − n + pζ = ‖ŵ‖²/(σ²C) at a trial v."""

    log_scale: Array
    supply: Array
    """n·eᵛ"""
    surplus: Array
    """pζ − n"""
    demand: Array
    """‖ŵ‖²/(σ²C)"""
    residual: Array
    """The left side less the right."""


def linear_model(system: System, scale: Array) -> System:
    """The model that remains when the hidden weights are integrated out."""
    return replace(system, ridge=system.ridge / scale, stacks=(), members=(), learned=False)


def prior_scale(system: System) -> tuple[Array, Array]:
    """C with implicit derivatives, and whether it was found."""
    frozen = jax.lax.stop_gradient(system)
    reach = math.log(precision().max) / 4

    def imbalance(v: Array) -> Array:
        """The equation as a ratio of positive terms, whose logarithm is close to linear."""
        b = _balance(v, frozen)
        left, right = b.supply + jnp.maximum(b.surplus, 0), b.demand + jnp.maximum(-b.surplus, 0)
        return jnp.log(left) - jnp.log(right + precision().tiny)

    def probe(v: Array, _: None) -> Probe:
        return Probe(*jax.jvp(imbalance, (v,), (jnp.ones_like(v),)))

    low, high = _most_probable_bracket(frozen, reach)
    root = find_root(probe, (low + high) / 2, low, high)
    interior = jnp.abs(root.x) < reach - 1
    v = implicit(_residual, jnp.where(interior, root.x, 0), system)
    log_scale = _log_scale(jnp.where(interior, v, root.x), system)

    # With nothing to fit, a narrow network's posterior collapses onto zero weights.
    silent = (frozen.noise_variance == 0) & (frozen.teacher * _has_teacher(frozen) == 0)
    found = (interior & (jnp.abs(log_scale) < _largest_log_scale())) | silent | (frozen.depths == 0).all()
    return jnp.exp(log_scale), root.converged & found


def _has_teacher(system: System) -> Array:
    measure = system.data.measure
    return jnp.asarray(measure.moments(measure.start(), jnp.ones(())).tilted_a != 0)


def _largest_log_scale() -> float:
    return math.log(precision().max) / 3


def _narrowest(system: System) -> tuple[Array, Array]:
    """The least width among the layers that are present, and a mask of the layer that has it."""
    index = jnp.where(system.depths > 0, system.widths, jnp.inf).argmin()
    mask = jnp.arange(system.widths.size) == index
    return jnp.where(mask, system.widths, 0).sum(), mask


def _log_scale(v: Array, system: System) -> Array:
    narrowest, is_narrowest = _narrowest(system)
    widths = system.widths
    # Each form of 1 + A/n keeps its accuracy on one side of this switch.
    deep = v < -1
    excess = narrowest * jnp.expm1(v) / widths
    factor = (widths - narrowest + narrowest * jnp.exp(v)) / widths
    usable = ~is_narrowest & (factor > 0)
    logs = jnp.where(deep, jnp.log(jnp.where(usable, factor, 1)), jnp.log1p(jnp.where(usable & ~deep, excess, 0)))
    bound = _largest_log_scale()
    return jnp.clip((system.depths * jnp.where(is_narrowest, v, logs)).sum(), -bound, bound)


@jax.jit
def _balance(v: Array, system: System) -> _Balance:
    log_scale = _log_scale(v, system)
    scale, (narrowest, _) = jnp.exp(log_scale), _narrowest(system)
    linear = linear_model(system, scale)
    solution = solve(linear)
    demand = squared_norm(linear, solution, errors(linear, solution).excess) / (system.prior_variance * scale)

    y, least = solution.y, solution.least_capacity
    used, supply = least / (1 + y), narrowest * jnp.exp(v)
    surplus = jnp.where(y < 1, (least - narrowest) - used * y, used - narrowest)
    left = jnp.where(v < -1, supply + surplus, narrowest * jnp.expm1(v) + used)
    return _Balance(log_scale, supply, surplus, demand, left - demand)


def _residual(v: Array, system: System) -> Array:
    return _balance(v, system).residual


class _Scan(NamedTuple):
    low: Array
    high: Array
    bracket: Array
    finished: Array


def _most_probable_bracket(system: System, reach: float) -> Array:
    """An interval around the root at which log C has the highest posterior density.

    Without a ridge the root is unique. With one, C·(left side) and ‖ŵ‖² both grow with v, so
    their values at the ends of a cell can rule out a root inside it. The scan zooms in on the
    cells that remain, and integrates the density's slope across them.
    """

    def zoom(scan: _Scan) -> _Scan:
        grid = jnp.linspace(scan.low, scan.high, _SCAN_POINTS)
        b = jax.vmap(_balance, (0, None))(grid, system)
        right = b.demand * jnp.exp(b.log_scale)
        left = (b.residual + b.demand) * jnp.exp(b.log_scale)
        crosses = (b.residual[:-1] <= 0) & (b.residual[1:] >= 0)
        possible = crosses | ((left[1:] >= right[:-1]) & (left[:-1] <= right[1:]) & (left[1:] > 0))
        low = jnp.where(possible, grid[:-1], scan.high).min()
        high = jnp.where(possible, grid[1:], scan.low).max()

        slope = -b.residual * jax.vmap(jax.grad(_log_scale), (0, None))(grid, system)
        density = matmul(_antiderivative(), slope).reshape(_SCAN_POINTS - 1, -1).max(1)
        best = jnp.where(crosses, jnp.nan_to_num(density, neginf=0), -jnp.inf).argmax()
        bracket = jnp.where(crosses.any(), jnp.stack([grid[best], grid[best + 1]]), scan.bracket)
        alone = (crosses.sum() == 1) & (jnp.where(possible, jnp.diff(b.log_scale), 0).max() < 0.2)
        return _Scan(low, high, bracket, alone | ~possible.any() | ~(high - low < 0.8 * (scan.high - scan.low)))

    whole = jnp.array([-reach, reach])
    first = _Scan(whole[0], whole[1], whole, system.ridge == 0)
    return jax.lax.while_loop(lambda scan: ~scan.finished, zoom, first).bracket


def _antiderivative() -> np.ndarray:
    """The matrix from a function on the scan's grid to its integral, on a finer one."""
    from scipy.interpolate import make_interp_spline

    spline = make_interp_spline(np.arange(_SCAN_POINTS), np.eye(_SCAN_POINTS), k=5)
    return spline.antiderivative()((np.arange((_SCAN_POINTS - 1) * _SUBDIVISIONS) + 0.5) / _SUBDIVISIONS)
