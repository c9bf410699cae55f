"""Measures whose h has to be found by iteration."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Numbers, divide
from jlc.numerics.logarithm import log
from jlc.numerics.measures import Estimate, Measure, Moments, Usage
from jlc.numerics.roots import MAX_STEPS, implicit, tolerance


class Sums(NamedTuple):
    """Means of a, b, a² and ab."""

    a: Numbers
    b: Numbers
    aa: Numbers
    ab: Numbers


class Spread(Measure):
    """A subclass gives the sums at any h. The right h is where a and b have equal means."""

    def support(self) -> tuple[Numbers, Numbers, Numbers]:
        """A lower bound on h, a typical value, and an upper bound."""
        raise NotImplementedError

    def sums(self, unit: Numbers, ratio: Numbers, usage: Usage) -> tuple[Sums, Sums]:
        """The plain and the tilted means at h = unit·ratio. Only `ratio` is differentiated."""
        raise NotImplementedError

    def start(self) -> Estimate:
        typical = self.support()[1]
        return Estimate(typical, typical * 0, typical * 0 + 1, typical * 0 + np.inf)

    def improve(self, previous: Estimate | None, usage: Usage) -> Estimate:
        assert previous is not None
        h = self._follow(previous, usage)
        (a, b, _, ab), _ = self.sums(h, 1.0, usage)
        miss, stretch = log(a / b), jnp.maximum(a * b / ab, 1)
        newton = miss * stretch
        # log odds has a slope of at most 1 in log κ, and that slope changes by at most a factor
        # e² over a unit step. So no step within this reach can make the miss larger.
        reach = jnp.maximum(1.9 * jnp.abs(miss), 0.5)
        h = h * jnp.exp(jnp.clip(newton, -reach, reach))
        return Estimate(h, _odds(usage), stretch, jnp.where(jnp.abs(newton) <= reach, newton**2, jnp.inf))

    def converge(self, usage: Usage) -> Estimate:
        frozen, usage = jax.lax.stop_gradient((self, usage))

        def unfinished(state: tuple[Estimate, int]) -> Array:
            return jnp.any(state[0].error_bound > tolerance() ** 2) & (state[1] < MAX_STEPS)

        return jax.lax.while_loop(unfinished, lambda s: (frozen.improve(s[0], usage), s[1] + 1), (frozen.start(), 0))[0]

    def moments(self, converged: Estimate | None, usage: Usage) -> Moments:
        assert converged is not None
        unit = jax.lax.stop_gradient(self._follow(converged, usage))
        ratio = implicit(_imbalance, jnp.ones_like(unit), (self, unit, usage))
        plain, tilted = self.sums(unit, ratio, usage)
        return Moments(unit * ratio, plain.aa, plain.ab, tilted.a, tilted.aa, tilted.ab)

    def _follow(self, previous: Estimate, usage: Usage) -> Array:
        """Carry h along its tangent to a new usage."""
        odds = _odds(usage)
        both = (odds > 0) & (previous.odds > 0)
        moved = log(jnp.where(both, odds, 1) / jnp.where(both, previous.odds, 1))
        reach = jnp.maximum(1, 8 * jnp.abs(moved))
        low, _, high = self.support()
        return jnp.clip(previous.h * jnp.exp(jnp.clip((previous.stretch - 1) * moved, -reach, reach)), low, high)


def _odds(usage: Usage) -> Array:
    return divide(usage.free, usage.used, usage.used > jnp.finfo(usage.used.dtype).tiny)


def _imbalance(ratio: Array, parameters: tuple[Spread, Array, Usage]) -> Array:
    measure, unit, usage = parameters
    plain, _ = measure.sums(unit, ratio, usage)
    return plain.a - plain.b
