"""The self-consistent equation for fixed linear features.

The input and each layer are factors, with a depth m and an effective ridge κ at which they
supply the fit's degrees of freedom:

    textbook    q = ∏ (κ·df)^m               λ = q·(1−ζ)/ζ
    stable      q = ∏ (rank·h·free)^m        λ·fill = q·(spare + y)

`numerics.measures` defines h and free, and `capacities` the unknown y and the samples' fill and spare.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Numbers, precision
from jlc.numerics.logarithm import log
from jlc.numerics.marks import vertical
from jlc.numerics.measures import Estimate, Measure, Moments, Usage
from jlc.numerics.roots import Probe, find_root, implicit
from jlc.numerics.vmapping import batched_like
from jlc.theory.capacities import Gap, capacity, gaps, total
from jlc.theory.system import System

Estimates = list[Estimate | None]


class Factor(NamedTuple):
    """The input, or a stack of hidden layers."""

    measure: Measure
    rank: Numbers
    depth: Numbers
    gap: Gap

    def counts(self, y: Array) -> Array:
        """False for a layer of depth 0 that would be too narrow to put back."""
        return self.gap.least | (self.gap.spare + y > precision().tiny ** 0.25)

    def usage(self, y: Array) -> Usage:
        counts = self.counts(y)
        return Usage(*(jnp.where(counts, share, 0.5) for share in self.gap.usage(y)))


class Equation(NamedTuple):
    """The first factor is the input."""

    ridge: Array
    least_capacity: Array
    samples: Gap
    factors: list[Factor]

    @staticmethod
    def of(system: System) -> "Equation":
        """Learned layers are no factors: they only rescale the ridge."""
        parts = [(system.data, system.dim, jnp.ones(()))]
        if not system.solver.learns_layers:
            parts += zip(system.stacks, system.split(system.widths), system.split(system.depths), strict=True)
        least, (samples, *others) = gaps(
            [system.n_samples, *(capacity(size, stack.rank) for stack, size, _ in parts)],
            [True, *(depth > 0 for _, _, depth in parts)],
            merge_ties=(system.ridge == 0) | jnp.isinf(system.n_samples),
        )
        factors = [Factor(s.measure, s.rank, depth, gap) for (s, _, depth), gap in zip(parts, others, strict=True)]
        return Equation(system.ridge, least, samples, factors)

    @property
    def ridgeless(self) -> Array:
        """Whether y = 0: without a ridge, or with endless samples."""
        return (self.ridge == 0) | (self.samples.fill == 0)

    @property
    def order(self) -> Array:
        """The power of y with which the right side vanishes: the depth of all pinned factors, and the samples'."""
        return self.samples.pinned + total(factor.depth * factor.gap.pinned for factor in self.factors)

    def log_q(self, y: Array, hs: Sequence[Array], *, without_pinned: bool = False) -> Array:
        """The product over the factors. `without_pinned` leaves out their free = y/(1+y), which can vanish."""
        terms = []
        for factor, h in zip(self.factors, hs, strict=True):
            free = factor.usage(y).free
            free = _unless_pinned(factor.gap, free) if without_pinned else free
            term = factor.depth * log(jnp.maximum(factor.rank * h * free, precision().tiny))
            terms.append(jnp.where(factor.counts(y), term, 0))
        return total(terms)

    def log_ridge_over_y(self, y: Array, log_y: Array, hs: Sequence[Array]) -> Array:
        """log(λ·fill/y) for the λ at which y solves the equation. It is finite at y = 0 if `order` is 1."""
        slack = _unless_pinned(self.samples, self.samples.usage(y).free)
        return self.log_q(y, hs, without_pinned=True) + log(slack) + (self.order - 1) * (log_y - log(1 + y))

    def moments(self, y: Array, estimates: Estimates) -> list[Moments]:
        return [f.measure.moments(guess, f.usage(y)) for f, guess in zip(self.factors, estimates, strict=True)]

    def residual(self, y: Array, estimates: Estimates) -> Array:
        """The equation as y − λ·fill·Φ(y), whose derivatives stay regular at λ = 0.

        There y moves as λ^(1/order), so Φ is infinite above order 1, and 0 below it.
        """
        closed, hs = y == 0, [moments.h for moments in self.moments(y, estimates)]
        exponent = -self.log_ridge_over_y(y, log(jnp.where(closed, 1, y)), hs)
        steep = closed & (self.order >= 1) & ((self.order > 1) | (exponent > math.log(vertical())))
        flat = closed & (self.order < 1)
        gain = jnp.where(steep, vertical(), jnp.where(flat, 0, jnp.exp(jnp.where(steep | flat, 0, exponent))))
        return y - self.ridge * self.samples.fill * gain


class Solution(NamedTuple):
    """A solved equation."""

    equation: Equation
    y: Array
    moments: list[Moments]
    converged: Array


def solve(equation: Equation) -> Solution:
    """Solve at one point, with implicit derivatives."""
    y, estimates, converged = _iterate(jax.lax.stop_gradient(equation))
    y = implicit(_residual, y, (equation, estimates))
    return Solution(equation, y, equation.moments(y, estimates), converged)


def log_y_range() -> tuple[float, float]:
    """Below this range y counts as 0."""
    return 0.9 * math.log(precision().tiny), 0.9 * math.log(precision().max)


def _residual(y: Array, parameters: tuple[Equation, Estimates]) -> Array:
    return parameters[0].residual(y, parameters[1])


def _unless_pinned(gap: Gap, free: Array) -> Array:
    return jnp.where(gap.pinned | (free == 0), 1, free)


def _iterate(equation: Equation) -> tuple[Array, Estimates, Array]:
    """Newton's method in log y, taking one step in every h alongside each step."""
    (low, high), samples, closed = log_y_range(), equation.samples, equation.ridgeless
    target = log(jnp.where(closed, 1, equation.ridge)) + log(jnp.where(closed, 1, samples.fill))

    def probe(log_y: Array, previous: Estimates) -> Probe:
        y = jnp.where(closed, 0, jnp.exp(log_y))
        estimates, slope, error_bound = [], y / (samples.spare + y), 0.0
        for factor, guess in zip(equation.factors, previous, strict=True):
            usage = factor.usage(y)
            estimates.append(estimate := factor.measure.improve(guess, usage))
            growth = jnp.where(factor.counts(y), y / (factor.gap.spare + y), 0)
            slope += total([factor.depth * (estimate.stretch - usage.free) * growth])
            if guess is not None:
                error_bound += total([jnp.maximum(factor.depth, 1) * estimate.error_bound])
        value = equation.log_q(y, [estimate.h for estimate in estimates]) + log(samples.spare + y) - target
        memory = [None if guess is None else estimate for guess, estimate in zip(previous, estimates, strict=True)]
        return Probe(jnp.where(closed, 0, value), jnp.where(closed, 1, slope), error_bound, memory)

    root = find_root(
        probe, batched_like(jnp.zeros(()), target), low, high, [factor.measure.start() for factor in equation.factors]
    )
    y = jnp.where(closed | (root.x < low + 1), 0, jnp.exp(root.x))
    return y, root.memory, root.converged & (root.x < high - 1)
