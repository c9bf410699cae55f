"""Derivatives of an optimum, by the implicit function theorem on its Karush–Kuhn–Tucker conditions."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import matmul, precision
from jlc.numerics.marks import mark
from jlc.numerics.roots import implicit
from jlc.numerics.vmapping import batched_like
from jlc.search.descent import ActiveSet, active_set
from jlc.search.landscape import Landscape
from jlc.search.objectives import signed_log


@jax.custom_jvp
def differentiable(landscape: Landscape, values: Array, value: Array) -> tuple[Array, Array]:
    """Optimal values and their metric, with the derivatives that keep them optimal.

    On a kink of the metric, or at a wall, no smooth condition holds the optimum, and its derivatives are NaN.
    """
    return batched_like(values, landscape), batched_like(value, landscape)


@differentiable.defjvp
def _differentiable_jvp(
    primals: tuple[Landscape, Array, Array], tangents: tuple[Landscape, Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    frozen, values = jax.lax.stop_gradient(primals[:2])
    # Two logarithms of one number may differ in their last bit, so a value on a bound is clipped onto it again.
    x = jnp.select([values <= frozen.low, values >= frozen.high], [-jnp.inf, jnp.inf], frozen.encode(values))
    optimum = active_set(frozen, *frozen.project(x))
    # The gradient is that of the logarithm, so it is also huge where the metric falls smoothly to 0.
    slope = jnp.abs(optimum.gradient).max()
    tolerance = float(precision().eps) ** 0.25
    stationary = (slope < tolerance) | (slope > 1 / tolerance)

    def follow(landscape: Landscape) -> tuple[Array, Array]:
        root = jnp.append(optimum.x, optimum.multiplier)
        root = implicit(_optimality, root, (landscape, optimum), _least_squares)
        moving = landscape.decode(_on_bounds(root[:-1], landscape, optimum))
        value = landscape.evaluate(moving)[0]
        return mark(moving, stationary, moving), mark(value, stationary, value)

    return differentiable(*primals), jax.jvp(follow, primals[:1], tangents[:1])[1]


def _least_squares(jacobian: Callable[[Array], Array], vector: Array) -> Array:
    """The optimum stays put along directions that its conditions leave open."""
    return matmul(jnp.linalg.pinv(jax.vmap(jacobian, out_axes=1)(jnp.eye(vector.size))), vector)


def _on_bounds(x: Array, landscape: Landscape, optimum: ActiveSet) -> Array:
    """`x`, with the lower bound itself for each coordinate that it holds.

    No derivative is then taken in those, and there may be none: in the depth of an absent layer, say.
    """
    at_low = optimum.blocked & ~optimum.region.tied & (optimum.x <= optimum.region.low)
    return jnp.where(at_low, landscape.encode(landscape.low), x)


def _optimality(root: Array, parameters: tuple[Landscape, ActiveSet]) -> Array:
    """The conditions on x and the Lagrange multiplier, for the constraints that are active at the optimum."""
    landscape, optimum = parameters
    x = root[:-1]
    multiplier = root[-1]
    binding = optimum.multiplier > 0
    average_tied = optimum.region.average_tied

    def lagrangian(x: Array) -> Array:
        x = _on_bounds(x, landscape, optimum)
        metric = landscape.evaluate(landscape.decode(x))[0]
        usable = (metric != 0) & jnp.isfinite(metric)
        return signed_log(jnp.where(usable, metric, 1)) + jnp.where(binding, multiplier * landscape.constraint(x), 0)

    _, region = landscape.project(optimum.x)
    off_high = jnp.where(optimum.x >= optimum.region.high, x - region.high, 0)
    off_bound = jnp.where(optimum.x <= optimum.region.low, x - region.low, off_high)
    stationarity = jnp.where(optimum.blocked, average_tied(off_bound), average_tied(jax.grad(lagrangian)(x)))
    off_tie = x - average_tied(x)
    return jnp.append(stationarity + off_tie, jnp.where(binding, landscape.constraint(x), multiplier))
