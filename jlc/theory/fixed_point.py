"""The self-consistent equation for fixed features.

The samples, the input and each layer have a capacity N: their size, times their rank. The fit
uses D = pζ degrees of freedom, fewer than any capacity, which leaves each factor the odds
ω = (N − D)/D. With κ = h(ω)·ω from its spectrum, the equation λ = q(1−ζ)/ζ reads

    λ = ω_samples · ∏ (rank·h·ω/(1+ω))^depth

The unknown is y, the odds of the least capacity. Every ω = d + (1+d)·y, with d the factor's
spare capacity, so no gap is ever formed by subtraction.
"""

import math
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Numbers, precision
from jlc.numerics.logarithm import log
from jlc.numerics.marks import vertical
from jlc.numerics.measures import Estimate, Measure, Moments, Spread
from jlc.numerics.roots import Probe, find_root, implicit
from jlc.theory.system import System


class Gap(NamedTuple):
    """How far a capacity lies above the least."""

    spare: Array
    least: Array
    """Whether it attains the least capacity."""
    pinned: Array
    """Whether its odds are y itself, also under differentiation."""

    def odds(self, y: Array) -> Array:
        return self.spare + (1 + self.spare) * y


class Factor(NamedTuple):
    """The input, or a stack of hidden layers."""

    measure: Measure
    rank: Numbers
    depth: Numbers
    gap: Gap

    def counts(self, y: Array) -> Array:
        """False for a layer of depth 0 that would be too narrow to put back."""
        return self.gap.least | (self.gap.odds(y) > precision().tiny ** 0.25)

    def odds(self, y: Array) -> Array:
        return jnp.where(self.counts(y), self.gap.odds(y), 1)


class Solution(NamedTuple):
    """A solved equation. The first factor is the input."""

    y: Array
    least_capacity: Array
    samples: Gap
    factors: list[Factor]
    moments: list[Moments]
    converged: Array
    steep: Array
    """Whether y has an infinite derivative in the ridge."""


def total(terms: Iterable[Numbers]) -> Array:
    """The sum over all factors."""
    return reduce(jnp.add, (jnp.sum(term) for term in terms), jnp.zeros(()))


def capacity(size: Numbers, rank: Numbers) -> Array:
    """size·rank, without the rounding that would move a count of eigenvalues off a threshold."""
    product = size * rank
    error = jax.lax.stop_gradient(jnp.round(product) - product)
    return product + jnp.where((rank < 1) & (jnp.abs(error) <= 32 * precision().eps * product), error, 0)


def threshold(system: System, among: Numbers = True) -> Array:
    """The least capacity of the input and of the fixed layers `among`: the sample count at the peak."""
    layers = capacity(system.widths, system.layer_ranks())
    layers = jnp.where((system.depths > 0) & among & (not system.learned), layers, jnp.inf)
    return jnp.append(layers, capacity(system.dim, system.data.rank)).min()


def solve(system: System) -> Solution:
    """Solve at one point, with implicit derivatives."""
    least, samples, factors = _factors(system, merge_ties=system.ridge == 0)
    y, estimates, converged = _iterate(*jax.lax.stop_gradient((system.ridge, samples, factors)))
    parameters = (system.ridge, samples, factors, estimates)
    _, steep = _gain(y, *jax.lax.stop_gradient(parameters[1:]))
    y = implicit(_residual, y, parameters)
    moments = [f.measure.moments(estimate, f.odds(y)) for f, estimate in zip(factors, estimates, strict=True)]
    return Solution(y, least, samples, factors, moments, converged, steep)


def _factors(system: System, merge_ties: Array) -> tuple[Array, Gap, list[Factor]]:
    stacks = [system.data, *system.stacks]
    sizes = [system.dim, *(system.split(system.widths) if system.stacks else [])]
    depths = [1.0, 1.0, *(system.split(system.depths) if system.stacks else [])]
    capacities = [system.n_samples, *(capacity(n, stack.rank) for n, stack in zip(sizes, stacks, strict=True))]

    frozen = jax.lax.stop_gradient(capacities)
    lowest = reduce(jnp.minimum, (jnp.where(m > 0, n, jnp.inf).min() for n, m in zip(frozen, depths, strict=True)))
    tied = [(n == lowest) & (m > 0) for n, m in zip(frozen, depths, strict=True)]
    ties = total(tied)
    # At a tie the minimum has a kink. Its derivative is then the mean of the tied capacities'.
    least = lowest + total(jnp.where(t, n - lowest, 0) for n, t in zip(capacities, tied, strict=True)) / ties

    gaps = []
    for n, is_least in zip(capacities, tied, strict=True):
        # n − least would send huge opposite cotangents into a capacity that is itself the least.
        pinned = is_least & (merge_ties | (ties == 1))
        gaps.append(Gap(jnp.where(pinned, 0, (n - least) / least), is_least, pinned))
    factors = [Factor(*stack, depth, gap) for stack, depth, gap in zip(stacks, depths[1:], gaps[1:], strict=True)]
    return least, gaps[0], factors


def _iterate(ridge: Array, samples: Gap, factors: list[Factor]) -> tuple[Array, list[Estimate | None], Array]:
    """Newton's method in log y, taking one step in every h alongside each step."""
    limits = precision()
    low, high = 0.9 * math.log(limits.tiny), 0.9 * math.log(limits.max)
    closed = ridge == 0
    log_ridge = jnp.log(jnp.where(closed, 1, ridge))

    def probe(log_y: Array, previous: list[Estimate | None]) -> Probe:
        y = jnp.where(closed, 0, jnp.exp(log_y))
        odds = samples.odds(y)
        value, slope, doubt = log(odds) - log_ridge, (1 + samples.spare) * y / odds, 0.0
        estimates = []
        for factor, estimate in zip(factors, previous, strict=True):
            odds = factor.odds(y)
            estimate = factor.measure.improve(estimate, odds)
            estimates.append(estimate if isinstance(factor.measure, Spread) else None)
            share = odds / (1 + odds)
            growth = (1 + factor.gap.spare) * y / odds
            value += jnp.sum(factor.depth * log(jnp.maximum(factor.rank * estimate.h * share, limits.tiny)))
            slope += jnp.sum(factor.depth * (estimate.stretch - share) * growth)
            doubt += jnp.sum(jnp.maximum(factor.depth, 1) * estimate.doubt)
        return Probe(jnp.where(closed, 0, value), jnp.where(closed, 1, slope), doubt, estimates)

    root = find_root(probe, jnp.zeros_like(ridge), low, high, [factor.measure.start() for factor in factors])
    y = jnp.where(closed | (root.x < low + 1), 0, jnp.exp(root.x))
    return y, root.memory, root.converged & (root.x < high - 1)


def _residual(y: Array, parameters: tuple[Array, Gap, list[Factor], list[Estimate | None]]) -> Array:
    """The equation as y − λ·Φ(y), which stays regular at λ = 0."""
    return y - parameters[0] * _gain(y, *parameters[1:])[0]


def _gain(y: Array, samples: Gap, factors: list[Factor], estimates: list[Estimate | None]) -> tuple[Array, Array]:
    """Φ, and whether it is infinite. The pinned factors contribute y^order, of which one power cancels."""
    closed = y == 0

    def unpinned(gap: Gap, odds: Array) -> Array:
        return jnp.where(gap.pinned | (odds == 0), 1, odds)

    order = samples.pinned + total(factor.depth * factor.gap.pinned for factor in factors)
    exponent = log(unpinned(samples, samples.odds(y))) + (order - 1) * log(jnp.where(closed, 1, y))
    for factor, estimate in zip(factors, estimates, strict=True):
        odds = factor.odds(y)
        h = factor.measure.moments(estimate, odds).h
        term = log(factor.rank * h * (unpinned(factor.gap, odds) / (1 + odds)))
        exponent += jnp.sum(jnp.where(factor.counts(y), factor.depth * term, 0))

    steep = closed & (order >= 1) & ((order > 1) | (-exponent > math.log(vertical())))
    flat = closed & (order < 1)
    regular = jnp.exp(-jnp.where(steep | flat, 0, exponent))
    return jnp.where(steep, vertical(), jnp.where(flat, 0, regular)), steep
