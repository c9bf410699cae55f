"""Measures whose h has to be found by iteration."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import divide
from jlc.numerics.logarithm import log
from jlc.numerics.measures import Estimate, Measure, Moments, Usage
from jlc.numerics.roots import MAX_STEPS, implicit
from jlc.numerics.tolerances import last_step


class Sums(NamedTuple):
    """Means of a, b, a² and ab."""

    a: Array
    b: Array
    aa: Array
    ab: Array


class Spread(Measure):
    """A subclass gives the sums at any h. The right h is where a and b have equal means."""

    def support(self) -> tuple[Array, Array, Array | float]:
        """A lower bound on h, a typical value, and an upper bound."""
        raise NotImplementedError

    def sums(self, unit: Array, ratio: Array | float, usage: Usage) -> tuple[Sums, Sums]:
        """The plain and the teacher-weighted means at h = unit·ratio. Only `ratio` is differentiated."""
        raise NotImplementedError

    def start(self) -> Estimate:
        typical = self.support()[1]
        zero = typical * 0
        return Estimate(typical, odds=zero, stretch=zero + 1, error_bound=zero + np.inf)

    def improve(self, previous: Estimate | None, usage: Usage) -> Estimate:
        assert previous is not None
        h = self.follow(previous, usage)
        miss, stretch = self.miss(h, usage)
        newton = miss * stretch
        step = safe_step(miss, stretch)
        return estimate_at(h * jnp.exp(step), usage, stretch, jnp.where(step == newton, newton**2, jnp.inf))

    def miss(self, h: Array, usage: Usage) -> tuple[Array, Array]:
        """By how much the log odds at this h fall short of the usage's, and the stretch there."""
        (a, b, _, ab), _ = self.sums(h, 1.0, usage)
        return log(a / b), jnp.maximum(a * b / ab, 1)

    def converge(self, usage: Usage) -> Estimate:
        frozen, usage = jax.lax.stop_gradient((self, usage))

        def unfinished(state: tuple[Estimate, int]) -> Array:
            estimate, steps = state
            return jnp.any(estimate.error_bound > last_step() ** 2) & (steps < MAX_STEPS)

        def advance(state: tuple[Estimate, int]) -> tuple[Estimate, int]:
            estimate, steps = state
            return frozen.improve(estimate, usage), steps + 1

        return jax.lax.while_loop(unfinished, advance, (frozen.start(), 0))[0]

    def h(self, converged: Estimate | None, usage: Usage) -> Array:
        unit, ratio = self._root(converged, usage)
        return unit * ratio

    def moments(self, converged: Estimate | None, usage: Usage) -> Moments:
        return self._moments(*self._root(converged, usage), usage)

    def moments_at(self, h: Array, usage: Usage) -> Moments:
        """The moments at an h that is known, with its derivatives."""
        unit = jax.lax.stop_gradient(h)
        return self._moments(unit, h / unit, usage)

    def _root(self, converged: Estimate | None, usage: Usage) -> tuple[Array, Array]:
        """h as a constant, and a factor of 1 that has its derivatives."""
        assert converged is not None
        unit = jax.lax.stop_gradient(self.follow(converged, usage))
        return unit, implicit(_imbalance, jnp.ones_like(unit), (self, unit, usage))

    def _moments(self, unit: Array, ratio: Array, usage: Usage) -> Moments:
        plain, teacher = self.sums(unit, ratio, usage)
        return Moments(unit * ratio, plain.aa, plain.ab, teacher.a, teacher.aa, teacher.ab)

    def follow(self, previous: Estimate, usage: Usage) -> Array:
        """Carry h along its tangent to a new usage."""
        odds = _odds(usage)
        both = (odds > 0) & (previous.odds > 0)
        moved = log(jnp.where(both, odds, 1) / jnp.where(both, previous.odds, 1))
        longest = jnp.maximum(1, 8 * jnp.abs(moved))
        step = jnp.clip((previous.stretch - 1) * moved, -longest, longest)
        low, _, high = self.support()
        return jnp.clip(previous.h * jnp.exp(step), low, high)


def safe_step(miss: Array, stretch: Array) -> Array:
    """Newton's step in log h, cut short where it could make the miss larger.

    The log odds have a slope 1/stretch of at most 1 in log κ, and that slope changes by at most a factor e² over a unit
    step. So in a gap between clusters of eigenvalues, where the slope is tiny, a step may be long.
    """
    newton = miss * stretch
    longest = jnp.maximum(jnp.maximum(1.9 * jnp.abs(miss), 0.5), log(1 + 2 * jnp.abs(newton)) / 2)
    return jnp.clip(newton, -longest, longest)


def estimate_at(h: Array, usage: Usage, stretch: Array | float, error_bound: Array | float) -> Estimate:
    """A guess that was made at this usage."""
    return Estimate(h, _odds(usage), stretch, error_bound)


def _odds(usage: Usage) -> Array:
    return divide(usage.one_minus_df, usage.df, usage.df > jnp.finfo(usage.df.dtype).tiny)


def _imbalance(ratio: Array, parameters: tuple[Spread, Array, Usage]) -> Array:
    measure, unit, usage = parameters
    plain, _ = measure.sums(unit, ratio, usage)
    return plain.a - plain.b
