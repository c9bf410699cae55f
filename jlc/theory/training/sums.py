"""Sums over a contour, and how far to trust them.

Their terms are about as large as the error at the start of training, however small the sum has become.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import precision
from jlc.theory.chain.arithmetic import size

_ROUNDINGS = 4
"""The error of a sum, in units of ε times the sum of its terms' magnitudes."""
_ACCURACY = 0.03
"""The greatest relative error of a result that is reported, unless it is negligible."""
_NEGLIGIBLE = 1e-12
"""An error this far below the terms counts for nothing, in any precision."""


@dataclass(frozen=True)
class Sum:
    """A sum whose terms may cancel."""

    value: Array
    magnitude: Array
    """The sum of the terms' magnitudes."""

    @staticmethod
    def exact(value: Array | float) -> "Sum":
        return Sum(jnp.asarray(value), size(jnp.asarray(value)))

    def __add__(self, other: "Sum") -> "Sum":
        return Sum(self.value + other.value, self.magnitude + other.magnitude)

    def __sub__(self, other: "Sum") -> "Sum":
        return Sum(self.value - other.value, self.magnitude + other.magnitude)

    def __mul__(self, factor: Array | float) -> "Sum":
        return Sum(self.value * factor, self.magnitude * size(jnp.asarray(factor)))

    def rounding(self) -> Array:
        return _ROUNDINGS * precision().eps * self.magnitude

    def is_accurate(self) -> Array:
        return self.rounding() <= jnp.maximum(_ACCURACY * self.value, _NEGLIGIBLE * self.magnitude)

    def cleaned(self) -> Array:
        """The value of an error, or 0 where it is only rounding. Its derivatives are kept."""
        return self.value - jax.lax.stop_gradient(jnp.where(self.value < self.rounding(), self.value, 0))


def mean_square(value: Array, magnitude: Array) -> Sum:
    """A mean of squared sums, from that and the mean of their squared magnitudes. Squaring doubles their digits."""
    value_alone, magnitude = jax.lax.stop_gradient((value, magnitude))
    return Sum(value, 2 * jnp.sqrt(value_alone * magnitude) + _ROUNDINGS * precision().eps * magnitude)
