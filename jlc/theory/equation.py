"""The self-consistent equation for fixed linear features.

The input and each layer are factors, with a depth m and an effective ridge κ at which they
supply the fit's degrees of freedom:

    textbook    q = ∏ (κ·df)^m                 λ = q·(1−ζ)/ζ
    stable      q = ∏ (rank·h·(1−df))^m        λ·fill = q·(spare + y)

`numerics.measures` defines h, and `capacities` the unknown y and the samples' fill and spare.
In the stable form no factor is a difference, and none is 0·∞ at no samples or at an infinite width.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide, precision
from jlc.numerics.logarithm import log
from jlc.numerics.measures import Estimate, Measure, Moments, Usage
from jlc.theory.capacities import Gap, capacity, gaps, total
from jlc.theory.system import System
from jlc.theory.threshold import ridge_residual

Estimates = list[Estimate | None]
"""For each factor, the last guess at its h, or `None` if it needs no iteration."""


class Factor(NamedTuple):
    """The input, or a stack of hidden layers."""

    measure: Measure
    rank: Array
    depth: Array
    gap: Gap

    def is_active(self, y: Array) -> Array:
        """False for a layer of depth 0 whose width is below the fit's degrees of freedom, where it has no κ."""
        return self.gap.least | (self.gap.spare + y > precision().tiny ** 0.25)

    def usage(self, y: Array) -> Usage:
        """Its df and 1 − df, or harmless numbers if it is not active."""
        is_active = self.is_active(y)
        return Usage(*(jnp.where(is_active, share, 0.5) for share in self.gap.usage(y)))

    def growth(self, y: Array) -> Array:
        """d log((1 − df)/df) / d log y."""
        return divide(y, self.gap.spare + y, self.is_active(y) & (y > 0))


class Equation(NamedTuple):
    """The first factor is the input."""

    ridge: Array
    least_capacity: Array
    samples: Gap
    factors: list[Factor]

    @staticmethod
    def of(system: System) -> "Equation":
        """Learned layers are no factors: they only rescale the ridge."""
        stacks = [system.data]
        sizes = [system.dim]
        depths = [jnp.ones(())]
        if not system.solver.learns_layers:
            stacks += system.stacks
            sizes += system.split(system.widths)
            depths += system.split(system.depths)

        capacities = [capacity(size, stack.rank) for stack, size in zip(stacks, sizes, strict=True)]
        least, (samples, *factor_gaps) = gaps(
            [system.n_samples, *capacities],
            present=[True, *(depth > 0 for depth in depths)],
            merge_ties=(system.ridge == 0) | jnp.isinf(system.n_samples),
        )
        parts = zip(stacks, depths, factor_gaps, strict=True)
        factors = [Factor(stack.measure, stack.rank, depth, gap) for stack, depth, gap in parts]
        return Equation(system.ridge, least, samples, factors)

    @property
    def ridgeless(self) -> Array:
        """Whether y = 0: without a ridge, or with infinitely many samples."""
        return (self.ridge == 0) | (self.samples.fill == 0)

    @property
    def order(self) -> Array:
        """The power of y with which the right side vanishes: the depth of all pinned factors, and the samples'."""
        return self.samples.pinned + total(factor.depth * factor.gap.pinned for factor in self.factors)

    def log_left(self) -> Array:
        """log(λ·fill), or 0 if `ridgeless`."""
        return log(jnp.where(self.ridgeless, 1, self.ridge)) + log(jnp.where(self.ridgeless, 1, self.samples.fill))

    def log_right(self, y: Array, hs: Sequence[Array]) -> Array:
        """log(q·(spare + y))"""
        return self.log_q(y, hs) + log(self.samples.spare + y)

    def log_q(self, y: Array, hs: Sequence[Array], *, without_pinned: bool = False) -> Array:
        """The product over the factors. `without_pinned` leaves out their 1 − df = y/(1+y), which can vanish."""
        terms = []
        for factor, h in zip(self.factors, hs, strict=True):
            one_minus_df = factor.usage(y).one_minus_df
            if without_pinned:
                one_minus_df = _unless_pinned(factor.gap, one_minus_df)
            term = factor.depth * log(jnp.maximum(factor.rank * h * one_minus_df, precision().tiny))
            terms.append(jnp.where(factor.is_active(y), term, 0))
        return total(terms)

    def log_rest(self, y: Array, hs: Sequence[Array]) -> Array:
        """The logarithm of the right side over y^order, which is finite at y = 0."""
        one_minus_zeta = _unless_pinned(self.samples, self.samples.usage(y).one_minus_df)
        return self.log_q(y, hs, without_pinned=True) + log(one_minus_zeta) - (self.order - 1) * log(1 + y)

    def hs(self, y: Array, estimates: Estimates) -> list[Array]:
        """Each factor's h, from converged estimates."""
        pairs = zip(self.factors, estimates, strict=True)
        return [factor.measure.h(estimate, factor.usage(y)) for factor, estimate in pairs]

    def moments(self, y: Array, estimates: Estimates) -> list[Moments]:
        pairs = zip(self.factors, estimates, strict=True)
        return [factor.measure.moments(estimate, factor.usage(y)) for factor, estimate in pairs]

    def residual(self, y: Array, estimates: Estimates) -> Array:
        """The equation in a form whose derivatives stay regular at λ = 0."""
        log_rest = self.log_rest(y, self.hs(y, estimates))
        return ridge_residual(y, self.ridge, self.order, log_rest, self.samples.fill)


class Solution(NamedTuple):
    """A solved equation."""

    equation: Equation
    y: Array
    moments: list[Moments]
    converged: Array


def log_y_range() -> tuple[float, float]:
    """Below this range y counts as 0."""
    return 0.9 * math.log(precision().tiny), 0.9 * math.log(precision().max)


def _unless_pinned(gap: Gap, one_minus_df: Array) -> Array:
    return jnp.where(gap.pinned | (one_minus_df == 0), 1, one_minus_df)
