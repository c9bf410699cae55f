"""How far training on a sample moves its score.

A sample that is left out has the shortfall d. Putting it back lowers that by the root r of

    r = V·ℓ′(d − r)

where V is the fit's susceptibility to one sample. We pass its inverse, which is 0 where the samples are fitted exactly.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import precision, select
from jlc.numerics.logarithm import log
from jlc.problem.losses import Logistic, Piecewise, Pointwise, unbounded

_TAIL = (0, 2.5, 8, 20)
"""Beyond its bend the logistic step falls exponentially. These are distances from the bend."""
_FAN_POINTS = 5


class Step(NamedTuple):
    """r, and the two shares into which its slope splits 1."""

    r: Array
    slope: Array
    one_minus_slope: Array


class Response(NamedTuple):
    """A loss at one susceptibility."""

    loss: Pointwise
    inverse_V: Array
    is_hard: Array
    """Whether the fit has the largest margin, which is the logistic loss's limit for separable classes."""

    def step(self, d: Array) -> Step:
        if isinstance(self.loss, Piecewise):
            return self._piecewise_step(self.loss, d)
        r, curvature = _logistic_step(1 - d, self._log_V())
        soft = Step(r, curvature / (1 + curvature), 1 / (1 + curvature))
        is_short = d > 0
        return select(self.is_hard, Step(jnp.where(is_short, d, 0), 1.0 * is_short, 1.0 * ~is_short), soft)

    def edges(self, deviation: Array) -> Array:
        """The shortfalls between which the step is smooth, on the scale of margins with this `deviation`."""
        if isinstance(self.loss, Piecewise):
            kink = (self.loss.e + self._V()) * self.loss.steepest
            return jnp.multiply(kink, np.array([0, 1] if self.loss.is_one_sided else [-1, 0, 1]))
        V = jnp.exp(self._log_V())
        # Between its two bends the step is a straight line, but for logarithms of the distance to each.
        fan = 2.5 * jnp.maximum(deviation, 12) ** np.linspace(0, 1, _FAN_POINTS)
        margins = jnp.log1p(V) + jnp.concatenate([np.array(_TAIL), -fan])
        edges = jax.lax.stop_gradient(1 - jnp.concatenate([margins, -V - margins]))
        return edges.at[0].set(jnp.where(self.is_hard, 0, edges[0]))

    def misfitted_below(self) -> Array:
        """The margin below which a sample is on the wrong side even after training."""
        V = self._V() if isinstance(self.loss, Piecewise) else jnp.exp(self._log_V())
        return jnp.where(self.is_hard, -unbounded(), -V * self.loss.slope(jnp.ones(())))

    def _V(self) -> Array:
        return 1 / jnp.maximum(self.inverse_V, 1 / unbounded())

    def _log_V(self) -> Array:
        assert isinstance(self.loss, Logistic)
        return -jnp.log(jnp.where(self.is_hard, 1, jnp.maximum(self.inverse_V, precision().tiny ** 0.98)))

    def _piecewise_step(self, loss: Piecewise, d: Array) -> Step:
        """r = V·clip(d/(e + V))"""
        odds = loss.e * self.inverse_V
        unclipped = d / (1 + odds)
        least = self._V() * loss.least
        greatest = self._V() * loss.steepest
        is_inside = (least < unclipped) & (unclipped < greatest)
        r = jnp.where(is_inside, unclipped, jnp.where(unclipped <= least, least, greatest))
        return Step(r, jnp.where(is_inside, 1 / (1 + odds), 0), jnp.where(is_inside, odds / (1 + odds), 1))


@jax.custom_jvp
def _logistic_step(h: Array, log_V: Array) -> tuple[Array, Array]:
    """The root of r = V·sigmoid(−h − r), and V·ℓ″ there.

    Since r(h) = V − r(−V − h), we need only r ≤ V/2. There log(r/(1 − r/V)) + r = L, with L = log V − h.
    """
    V = jnp.exp(log_V)
    inverse_V = 1 / V
    L = jnp.maximum(log_V - jnp.maximum(h, -V - h), 0.7 * math.log(precision().tiny))

    # Lambert's W of eᴸ, within 2%, and its correction for a finite V.
    small = jnp.exp(-jnp.abs(L))
    softplus = jnp.where(L < -5, small, jnp.maximum(L, 0) + log(1 + small))
    W = softplus * (1 - log(1 + softplus) / (2 + softplus))
    r = W * (1 + W) / (1 + W + W * inverse_V)
    for _ in range(2):
        # Halley's method cubes the error.
        odds = r / (V - r)
        slope = 1 + odds + r
        miss = log(r * (1 + odds)) + r - L
        r *= 1 - miss * slope / (slope * slope - miss * (odds * odds - 1) / 2)
    return jnp.where(2 * h < -V, V - r, r), r * (1 - r * inverse_V)


@_logistic_step.defjvp
def _logistic_step_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    d_h, d_log_V = tangents
    r, curvature = _logistic_step(*primals)
    inverse = 1 / (1 + curvature)
    d_trained = inverse * d_h + (inverse * r) * d_log_V
    d_r = (inverse * r) * d_log_V - (inverse * curvature) * d_h
    skew = 1 - 2 * r * jnp.exp(-primals[1])
    return (r, curvature), (d_r, curvature * (d_log_V - skew * d_trained))
