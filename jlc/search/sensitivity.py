"""Implicit derivatives of an optimum."""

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
    optimum = active_set(frozen, *frozen.settle(frozen.encode(values)))
    # The slope is that of the logarithm, so it is also huge where the metric falls smoothly to 0.
    slope = jnp.abs(optimum.slope).max()
    tolerance = float(precision().eps) ** 0.25
    stationary = (slope < tolerance) | (slope > 1 / tolerance)

    def follow(landscape: Landscape) -> tuple[Array, Array]:
        root = jnp.append(optimum.x, optimum.multiplier)
        root = implicit(_optimality, root, (landscape, optimum), _least_squares)
        moving = landscape.decode(root[:-1])
        value = landscape.evaluate(moving)[0]
        return mark(moving, stationary, moving), mark(value, stationary, value)

    return differentiable(*primals), jax.jvp(follow, primals[:1], tangents[:1])[1]


def _least_squares(jacobian: Callable[[Array], Array], vector: Array) -> Array:
    """The optimum stays put along directions that its conditions leave open."""
    return matmul(jnp.linalg.pinv(jax.vmap(jacobian, out_axes=1)(jnp.eye(vector.size))), vector)


def _optimality(root: Array, parameters: tuple[Landscape, ActiveSet]) -> Array:
    """The Karush–Kuhn–Tucker conditions, for the constraints that are active at the optimum."""
    x, multiplier, (landscape, optimum) = root[:-1], root[-1], parameters
    binding, old = optimum.multiplier > 0, optimum.region

    def lagrangian(x: Array) -> Array:
        metric = landscape.evaluate(landscape.decode(x))[0]
        usable = (metric != 0) & jnp.isfinite(metric)
        return landscape.metric.score(jnp.where(usable, metric, 1)) + jnp.where(
            binding, multiplier * landscape.overspend(x), 0
        )

    _, region = landscape.settle(optimum.x)
    at_low, at_high = optimum.x <= old.low, optimum.x >= old.high
    off_bound = jnp.where(at_low, x - region.low, jnp.where(at_high, x - region.high, 0))
    free = old.even_out(jax.grad(lagrangian)(x))
    balance = jnp.where(optimum.held, old.even_out(off_bound), free) + (x - old.even_out(x))
    return jnp.append(balance, jnp.where(binding, landscape.overspend(x), multiplier))
