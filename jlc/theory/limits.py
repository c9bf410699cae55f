"""Where the formulas reach a limit: poles, infinite variances and infinite slopes.

The arithmetic itself stays finite, with stand-ins, so that a limit at one point cannot spoil a
derivative at another. The infinities go in at the very end.
"""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import precision
from jlc.numerics.marks import mark, saturate
from jlc.theory.capacities import total
from jlc.theory.equation import Solution
from jlc.theory.status import Status
from jlc.theory.system import System

BELOW_ROUNDING = 2.0**-10
"""In units of rounding: a gap that gives the limit of a closed one."""


class Poles(NamedTuple):
    """Whether, without a ridge, the samples tie for the least capacity with the input, and with a layer."""

    data: Array
    layer: Array

    @staticmethod
    def of(solution: Solution) -> "Poles":
        data, *layers = solution.equation.factors
        on_threshold = (solution.y == 0) & solution.equation.samples.least
        return Poles(on_threshold & data.gap.least, on_threshold & (total(layer.gap.least for layer in layers) > 0))

    @property
    def either(self) -> Array:
        return self.data | self.layer

    def approach(self, y: Array) -> Array:
        """y, or at a pole a gap far below rounding, which gives the limit of a small ridge."""
        return y + jnp.where(self.either, BELOW_ROUNDING * precision().eps, 0)

    def without_signal(self, value: Array) -> Array:
        """At the input's own threshold the whole teacher is learned, however the other terms diverge."""
        return jnp.where(self.data & ~self.layer, 0, value)

    def of_signal(self, remainder: Array) -> Array:
        """Whether the teacher's unlearned part makes the error infinite."""
        return self.layer & ~self.data & (remainder > 0)


def infinite_variances(solution: Solution) -> tuple[Array, Array]:
    """Whether, with no samples, the input's infinite variance shows, and whether any factor's does."""
    factors = solution.equation.factors
    flags = [((f.gap.fill == 0) & (f.depth > 0) & (f.measure.tail_decay() >= 1)).any() for f in factors]
    return flags[0], reduce(jnp.logical_or, flags)


def within_reach(system: System, solution: Solution) -> Array | bool:
    """Whether the fit stays clear of the last node of an endless spectrum, or else learns every mode."""
    if system.reach is None:
        return True
    equation = solution.equation
    complete = (equation.samples.fill == 0) & equation.factors[0].gap.least
    return complete | (equation.least_capacity <= system.reach * (1 + solution.y))


def with_steep_ridge(system: System) -> System:
    """Let a reverse pass find an infinite derivative in a ridge of 0. `finish` does so for a forward pass."""
    return replace(system, ridge=saturate(system.ridge, system.ridge == 0, output=False))


def is_steep(solution: Solution) -> Array:
    """Whether y has an infinite derivative in the ridge."""
    return (solution.y == 0) & (solution.equation.order > 1)


def finish(value: Array, steep: Array, status: Array, infinite: Array | bool = False) -> Array:
    """Put in the infinities and NaNs that were kept out of the arithmetic."""
    value = saturate(value, steep, output=True)
    return mark(value if infinite is False else jnp.where(infinite, jnp.inf, value), status == Status.OK, jnp.nan)
