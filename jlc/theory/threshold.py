"""Where a converged fit stands to its interpolation threshold: its phase, poles and infinite slopes.

The arithmetic itself stays finite, with stand-ins, so that a limit at one point cannot spoil a
derivative at another. The infinities go in at the very end.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide
from jlc.numerics.logarithm import log
from jlc.numerics.marks import undefined_product, vertical
from jlc.numerics.tolerances import below_rounding
from jlc.theory.capacities import Gap


class Threshold(NamedTuple):
    """The top of a solved chain, where the fit has D = Z/(1+y) degrees of freedom."""

    y: Array
    samples: Gap
    by_input: Array
    by_layer: Array
    """Whether the input, and whether a layer, has the least capacity Z."""
    order: Array
    """q vanishes as (y/(1+y))^order."""
    log_q: Array
    """Without that factor."""
    ridge: Array

    @property
    def input_pole(self) -> Array:
        """Whether, without a ridge, the samples tie with the input."""
        return (self.y == 0) & self.samples.least & self.by_input

    @property
    def layer_pole(self) -> Array:
        return (self.y == 0) & self.samples.least & self.by_layer

    @property
    def pole(self) -> Array:
        return self.input_pole | self.layer_pole

    @property
    def offset(self) -> Array:
        """What to add to y so that a pole gives the limit of a small ridge."""
        return jnp.where(self.pole, below_rounding(), 0)

    @property
    def closes(self) -> Array:
        """Whether a layer's load grows as 1/y while the error stays finite."""
        return self.by_layer & ~self.samples.least

    @property
    def is_steep(self) -> Array:
        """Whether y has an infinite derivative in the ridge."""
        return (self.y == 0) & (self.order + self.samples.pinned > 1)

    def posterior_variance(self) -> Array:
        """q, as the product where 1−ζ can vanish, and as λζ/(1−ζ) where one of the product's factors can."""
        by_product = self.samples.least & ~self.pole
        by_ridge = divide(self.ridge * self.samples.fill, self.samples.spare + self.y, ~self.samples.least)
        return jnp.where(by_product, jnp.exp(jnp.where(by_product, self.log_q, 0)), by_ridge)


def first_log_y(log_ridge: Array) -> Array:
    """Where Newton's method starts, given log(λ·fill). For q of order 1, y is about λ·fill.

    Below e⁻⁸ the equation is a straight line in log y, which one step solves.
    """
    return jnp.clip(log_ridge, -8, 0)


def ridge_residual(y: Array, ridge: Array, order: Array, log_rest: Array, fill: Array | float = 1.0) -> Array:
    """The equation λ·fill = rest·y^order, as y − λ·fill·Φ(y), whose derivatives stay regular at λ = 0.

    There y moves as λ^(1/order), so Φ is infinite above order 1, and 0 below it. A power has no Taylor series at 0,
    so the higher derivatives that it makes infinite are NaN.
    """
    closed = y == 0
    exponent = -log_rest - (order - 1) * log(jnp.where(closed, 1, y))
    steep = closed & (order >= 1) & ((order > 1) | (exponent > math.log(vertical())))
    flat = closed & (order < 1)
    regular = jnp.exp(jnp.where(steep | flat, 0, exponent))
    gain = jnp.where(steep, vertical(), jnp.where(flat, 0, regular))
    # The slope in the ridge has no derivative in the order, nor off order 1 in the ridge, nor above it in Φ.
    singular = order + jnp.where(steep | flat, ridge, 0) + jnp.where(steep, exponent, 0)
    undefined = undefined_product(ridge, singular, closed & (ridge == 0) & (fill > 0))
    return y - ridge * fill * gain + undefined
