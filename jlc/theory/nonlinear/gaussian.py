"""What an activation φ does to a normal input y = bias + spread·z: its mean, its linear part, and what is left."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import dot, matmul, precision
from jlc.numerics.tolerances import least_accuracy
from jlc.problem.activations import ScalarFunction, elementwise
from jlc.theory.nonlinear.switches import moved_edges

# JAX remembers how it converted a NumPy array, even after the precision has changed. So traces get copies of these.
_EDGES = np.array([-12, -7, -4, -2, 0, 2, 4, 7, 12.0])
"""Of the first panels, in standard deviations."""
_SPLITS = 48
_POINTS = np.polynomial.chebyshev.chebpts2(17)
_TO_SERIES = np.linalg.inv(np.polynomial.chebyshev.chebvander(_POINTS, _POINTS.size - 1))
_WEIGHTS = 2 / (1 - np.arange(0, _POINTS.size, 2) ** 2) @ _TO_SERIES[::2]
"""Clenshaw–Curtis. Unlike Gauss's rule it samples a panel's ends, so no kink can hide there."""


class Response(NamedTuple):
    """φ(y) = mean + linear·z + a part that is uncorrelated with z.

    The last three numbers say what happens when the norm of a row is off: y becomes y·√(1+δ).
    """

    mean: Array
    linear: Array
    residual: Array
    """The variance of the last part."""
    bend: Array
    """`linear` times d log E[φ′]/dδ."""
    growth: Array
    """d E[φ²]/dδ"""
    scatter: Array
    """Var φ², over the square of `unit`, where the fourth power could leave the range of floats."""
    resolved: Array
    """Whether the quadrature converged."""


def relu_response(bias: Array, spread: Array, unit: Array) -> Response:
    """In closed form, with t = bias/spread and the normal Φ and ϕ:

        E[φ′] = Φ        E[φ] = spread·(tΦ + ϕ)        E[φ²] = spread²·((1+t²)Φ + tϕ)

    relu(y) = y + relu(−y), so the residual is even in t. We take it at −|t|, where nothing large cancels.
    """
    t = bias / spread
    left = jnp.maximum(jnp.where(t > 0, -t, t), -math.sqrt(-math.log(precision().tiny)))
    tail = jax.lax.erfc(-left / math.sqrt(2)) / 2
    density = jnp.exp(-(left**2) / 2) / math.sqrt(2 * math.pi)
    left_mean = left * tail + density
    residual = tail + left * left_mean - left_mean**2 - tail**2

    # The moments of relu(t + z) obey Mₖ = t·Mₖ₋₁ + (k−1)·Mₖ₋₂.
    slope = jnp.where(t > 0, 1 - tail, tail)
    first = jnp.where(t > 0, t + left_mean, left_mean)
    second = t * first + slope
    third = t * second + 2 * first
    fourth = t * third + 3 * second
    return Response(
        mean=spread * first,
        linear=spread * slope,
        residual=spread**2 * residual,
        bend=jnp.zeros_like(t),
        growth=spread**2 * second,
        scatter=(spread**2 / unit) ** 2 * (fourth - second**2),
        resolved=jnp.ones_like(t, bool),
    )


def response(activation: ScalarFunction, bias: Array, spread: Array, unit: Array) -> Response:
    """By adaptive quadrature, for one unit.

    Under differentiation the density moves and the points stay with the kinks and steps, so that these have
    the right derivatives. With Hermite's polynomials, no derivative of φ is needed:

        linear = E[φ·z]        bend = E[φ·(t·(z²−1) + z³−3z)]/2        growth = E[φ²·(t·z + z²−1)]/2
    """
    centre, width, frozen = jax.lax.stop_gradient((bias, spread, activation))
    edges, error = _panels(lambda z: elementwise(frozen, centre + width * z), -centre / width)
    if jax.tree.leaves(activation):
        ends = centre + width * _points(edges[:-1], edges[1:])
        places = moved_edges(activation, centre + width * edges, ends[:, 0], ends[:, -1])
        edges = edges + (places - jax.lax.stop_gradient(places)) / width
    points = _points(edges[:-1], edges[1:]).ravel()
    values = elementwise(activation, centre + width * points)
    z = (centre - bias + width * points) / spread
    weights = (jnp.diff(edges)[:, None] * _WEIGHTS.copy()).ravel() * jnp.exp(-(z**2) / 2)
    average = partial(dot, weights / weights.sum())

    t = bias / spread
    mean = average(values)
    linear = average(z * (values - mean)) / average(z * z)
    rest = values - mean - linear * z
    power = average(values**2)
    return Response(
        mean=mean,
        linear=linear,
        residual=average(rest**2),
        bend=average(rest * (t * (z**2 - 1) + z**3 - 3 * z)) / 2,
        growth=average(values**2 * (t * z + z**2 - 1)) / 2,
        scatter=average(((values**2 - power) / unit) ** 2),
        resolved=error <= least_accuracy() * power + precision().tiny,
    )


def is_affine(activation: ScalarFunction) -> Array:
    """Whether the activation is a straight line, to rounding, over a wide range."""
    x = jnp.array([0, -410, -3.7, -0.9, -0.02, 0.03, 0.7, 4.3, 290])
    values = elementwise(activation, x)
    line = values[0] + x * (values[-1] - values[0]) / x[-1]
    size = jnp.abs(line) + jnp.abs(values[0]) + precision().tiny
    return (jnp.abs(values - line) / size < 16 * precision().eps).all()


def _points(lows: Array, highs: Array) -> Array:
    # Just inside the ends, where a step would belong to both neighbours.
    offsets = (_POINTS * (1 - 64 * precision().eps)).astype(lows.dtype)
    return (highs + lows)[:, None] / 2 + (highs - lows)[:, None] / 2 * offsets


def _panels(function: Callable[[Array], Array], origin: Array) -> tuple[Array, Array]:
    """Sorted edges, and the error of the rule on them. The worst panel is halved again and again.

    Most activations bend at `origin`, so that is an edge from the start.
    """

    def panels(edges: Array) -> Array:
        """A column for each panel: its two ends, and its error."""
        z = _points(edges[:-1], edges[1:])
        values = function(z)
        density = jnp.exp(-(z**2) / 2)
        # The square alone would miss a step in sign.
        integrands = jnp.stack([values**2 * density, values * density * jnp.abs(values).max(1, keepdims=True)])
        errors = jnp.diff(edges) / 2 * jnp.abs(matmul(integrands, _TO_SERIES[-3:].T)).sum((0, 2))
        return jnp.stack([edges[:-1], edges[1:], errors])

    def split(free_column: Array, table: Array) -> Array:
        worst = table[2].argmax()
        low, high, _ = table[:, worst]
        halves = panels(jnp.stack([low, (low + high) / 2, high]))
        column = jnp.arange(table.shape[1])
        return jnp.where(column == worst, halves[:, :1], jnp.where(column == free_column, halves[:, 1:], table))

    edges = jnp.sort(jnp.append(_EDGES.copy(), jnp.clip(origin, _EDGES[0], _EDGES[-1])))
    table = jnp.pad(panels(edges), ((0, 0), (0, _SPLITS)))
    lows, _, errors = jax.lax.fori_loop(_EDGES.size, table.shape[1], split, table)
    beyond = (function(edges[np.array([0, -1])]) ** 2).sum() * math.exp(-(_EDGES[-1] ** 2) / 2)
    return jnp.append(jnp.sort(lows), _EDGES[-1]), errors.sum() + beyond
