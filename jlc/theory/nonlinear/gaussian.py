"""What an activation φ does to a normal input y: its mean, its linear part, and the variance that is left."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import dot, matmul, precision

_EDGES = np.array([-12, -7, -4, -2, 0, 2, 4, 7, 12.0])
"""Of the first panels, in standard deviations."""
_SPLITS = 48
_POINTS = np.polynomial.chebyshev.chebpts2(17)
_TO_SERIES = np.linalg.inv(np.polynomial.chebyshev.chebvander(_POINTS, _POINTS.size - 1))
_WEIGHTS = 2 / (1 - np.arange(0, _POINTS.size, 2) ** 2) @ _TO_SERIES[::2]
"""Clenshaw–Curtis. Unlike Gauss's rule it samples a panel's ends, so no kink can hide there."""


class Response(NamedTuple):
    """φ(y) = mean + linear·z + a part that is uncorrelated with z, the standardised y."""

    mean: Array
    linear: Array
    residual: Array
    """The variance of the last part."""
    resolved: Array
    """Whether the quadrature converged."""


def relu_response(bias: Array, spread: Array) -> Response:
    """In closed form. relu(y) = y + relu(−y), so the residual is even in t, and on one side nothing large cancels."""
    t = bias / spread
    left = jnp.maximum(jnp.where(t > 0, -t, t), -math.sqrt(-math.log(precision().tiny)))
    tail, density = jax.lax.erfc(-left / math.sqrt(2)) / 2, jnp.exp(-(left**2) / 2) / math.sqrt(2 * math.pi)
    first = left * tail + density
    residual = tail + left * first - first**2 - tail**2
    mean, slope = jnp.where(t > 0, t + first, first), jnp.where(t > 0, 1 - tail, tail)
    return Response(spread * mean, spread * slope, spread**2 * residual, jnp.array(True))


def response(activation: Callable[[Array], Array], bias: Array, spread: Array) -> Response:
    """By adaptive quadrature, for one unit.

    The points stay put under differentiation and the density moves, so kinks and steps have the right derivatives.
    """
    centre, unit = jax.lax.stop_gradient((bias, spread))
    middles, halves, error = _panels(lambda z: jax.lax.stop_gradient(activation(centre + unit * z)), -centre / unit)
    points = _points(middles, halves).ravel()
    values, z = activation(centre + unit * points), (centre - bias + unit * points) / spread
    weights = (halves[:, None] * _WEIGHTS).ravel() * jnp.exp(-(z**2) / 2)
    weights /= weights.sum()
    mean = dot(weights, values)
    linear = dot(weights * z, values - mean) / dot(weights * z, z)
    residual = dot(weights, (values - mean - linear * z) ** 2)
    return Response(
        mean, linear, residual, error <= precision().eps ** 0.4 * dot(weights, values**2) + precision().tiny
    )


def is_affine(activation: Callable[[Array], Array]) -> Array:
    """Whether the activation is a straight line, to rounding, over a wide range."""
    x = jnp.array([0, -410, -3.7, -0.9, -0.02, 0.03, 0.7, 4.3, 290])
    values = activation(x)
    line = values[0] + x * (values[-1] - values[0]) / x[-1]
    return (
        jnp.abs(values - line) / (jnp.abs(line) + jnp.abs(values[0]) + precision().tiny) < 16 * precision().eps
    ).all()


def _points(middles: Array, halves: Array) -> Array:
    # Just inside the ends, where a step would belong to both neighbours.
    return middles[:, None] + halves[:, None] * (_POINTS * (1 - 64 * precision().eps)).astype(halves.dtype)


def _panels(function: Callable[[Array], Array], origin: Array) -> tuple[Array, Array, Array]:
    """Halve the worst panel again and again. Most activations bend at `origin`, so that is an edge from the start."""

    def errors(middles: Array, halves: Array) -> Array:
        z = _points(middles, halves)
        values, density = function(z), jnp.exp(-(z**2) / 2)
        # The square alone would miss a step in sign.
        integrands = jnp.stack([values**2 * density, values * density * jnp.abs(values).max(1, keepdims=True)])
        return halves * jnp.abs(matmul(integrands, _TO_SERIES[-3:].T)).sum((0, 2))

    def split(index: Array, panels: Array) -> Array:
        worst = panels[2].argmax()
        half = panels[1, worst] / 2
        middles, halves = panels[0, worst] + jnp.array([-half, half]), jnp.array([half, half])
        new, place = jnp.stack([middles, halves, errors(middles, halves)]), jnp.arange(panels.shape[1])
        return jnp.where(place == worst, new[:, :1], jnp.where(place == index, new[:, 1:], panels))

    edges = jnp.sort(jnp.append(_EDGES, jnp.clip(origin, _EDGES[0], _EDGES[-1])))
    middles, halves = (edges[1:] + edges[:-1]) / 2, jnp.diff(edges) / 2
    panels = jnp.pad(jnp.stack([middles, halves, errors(middles, halves)]), ((0, 0), (0, _SPLITS)))
    middles, halves, left = jax.lax.fori_loop(_EDGES.size, panels.shape[1], split, panels)
    beyond = (function(edges[np.array([0, -1])]) ** 2).sum() * math.exp(-(_EDGES[-1] ** 2) / 2)
    return middles, halves, left.sum() + beyond
