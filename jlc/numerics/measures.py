"""Averages of s/(s+κ) over a distribution of positive numbers s, and the κ that gives one.

A measure is asked for the κ at which the odds E[κ/(s+κ)] : E[s/(s+κ)] equal ω. It answers
with h = κ/ω, a weighted mean of s that is smooth from ω = 0 to ω = ∞, and with the means of

    a = (1+ω)·s/(s+κ)        b = (1+ω)·h/(s+κ)

which both average to 1 at the solution. So nothing vanishes or overflows with κ.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlc.numerics.arrays import Numbers, divide, dot, namespace, precision
from jlc.numerics.logarithm import log
from jlc.numerics.roots import implicit


class Sums(NamedTuple):
    """Means of a, b, a² and ab."""

    a: Numbers
    b: Numbers
    aa: Numbers
    ab: Numbers


class Moments(NamedTuple):
    """A measure at the solution. The `tilted_` means use its second set of weights."""

    h: Numbers
    aa: Numbers
    ab: Numbers
    tilted_a: Numbers
    tilted_aa: Numbers
    tilted_ab: Numbers


class Estimate(NamedTuple):
    """A guess at h, for the given odds."""

    h: Numbers
    odds: Numbers
    stretch: Numbers
    """d log κ / d log ω, which is at least 1."""
    doubt: Numbers
    """A bound on the error of log h."""


class Measure:
    """What a solver needs of a distribution. Leading axes stack several of one kind."""

    def start(self) -> Estimate | None:
        """What `improve` starts from."""
        return None

    def improve(self, previous: Estimate | None, odds: Numbers) -> Estimate:
        """One step towards h at new odds. Repeating it converges from anywhere."""
        raise NotImplementedError

    def moments(self, converged: Estimate | None, odds: Numbers) -> Moments:
        """The differentiable moments, at odds within a last Newton step of the estimate's."""
        raise NotImplementedError


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Point(Measure):
    """All the mass at `scale`."""

    scale: Numbers

    def improve(self, previous: Estimate | None, odds: Numbers) -> Estimate:
        return Estimate(self.scale, odds, 1.0, 0.0)

    def moments(self, converged: Estimate | None, odds: Numbers) -> Moments:
        return Moments(self.scale, 1.0, 1.0, 1.0, 1.0, 1.0)


class Spread(Measure):
    """A measure whose h has to be found by iteration."""

    def support(self) -> tuple[Numbers, Numbers, Numbers]:
        """A lower bound on h, a typical value, and an upper bound."""
        raise NotImplementedError

    def sums(self, unit: Numbers, ratio: Numbers, odds: Numbers) -> tuple[Sums, Sums]:
        """The plain and the tilted means at h = unit·ratio. Only `ratio` is differentiated."""
        raise NotImplementedError

    def without_origin(self) -> "Spread":
        """The same measure, less any terms that matter only to derivatives."""
        return self

    def start(self) -> Estimate:
        typical = self.support()[1]
        return Estimate(typical, typical * 0, typical * 0 + 1, typical * 0)

    def improve(self, previous: Estimate | None, odds: Numbers) -> Estimate:
        assert previous is not None
        h = self._follow(previous, odds)
        (a, b, _, ab), _ = self.without_origin().sums(h, 1.0, odds)
        xp = namespace(a)
        miss, stretch = log(a / b), xp.maximum(a * b / ab, 1)
        newton = miss * stretch
        # log ω has a slope of at most 1 in log κ, and that slope changes by at most a factor
        # e² over a unit step. So no step within this reach can make the miss larger.
        reach = xp.maximum(1.9 * xp.abs(miss), 0.5)
        h = h * xp.exp(xp.clip(newton, -reach, reach))
        return Estimate(h, odds, stretch, xp.where(xp.abs(newton) <= reach, newton**2, xp.inf))

    def moments(self, converged: Estimate | None, odds: Numbers) -> Moments:
        assert converged is not None
        unit = jax.lax.stop_gradient(self._follow(converged, odds))
        ratio = implicit(_imbalance, jnp.ones_like(unit), (self, unit, odds))
        plain, tilted = self.sums(unit, ratio, odds)
        return Moments(unit * ratio, plain.aa, plain.ab, tilted.a, tilted.aa, tilted.ab)

    def _follow(self, previous: Estimate, odds: Numbers) -> Numbers:
        """Carry h along its tangent to new odds."""
        xp = namespace(previous, odds)
        both = (odds > 0) & (previous.odds > 0)
        moved = log(xp.where(both, odds, 1) / xp.where(both, previous.odds, 1))
        reach = xp.maximum(1, 8 * xp.abs(moved))
        low, _, high = self.support()
        return xp.clip(previous.h * xp.exp(xp.clip((previous.stretch - 1) * moved, -reach, reach)), low, high)


def _imbalance(ratio: Numbers, parameters: tuple[Spread, Numbers, Numbers]) -> Numbers:
    measure, unit, odds = parameters
    plain, _ = measure.sums(unit, ratio, odds)
    return plain.a - plain.b


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Nodes(Spread):
    """Positive `nodes` with `weights` that sum to 1, and any `tilted` weights. Weights may be negative."""

    nodes: Numbers
    weights: Numbers
    tilted: Numbers
    origin: Numbers | None = None
    """Σws and Σws² over nodes at zero, for both sets of weights: zeros, with derivatives."""

    def support(self) -> tuple[Numbers, Numbers, Numbers]:
        xp = namespace(self)
        low, high = self.nodes.min(-1), self.nodes.max(-1)
        typical = xp.exp((self.weights * xp.log(self.nodes)).sum(-1))
        return low / 2, typical, high * 2

    def without_origin(self) -> "Nodes":
        return replace(self, origin=None)

    def sums(self, unit: Numbers, ratio: Numbers, odds: Numbers) -> tuple[Sums, Sums]:
        xp = namespace(self, unit, ratio, odds)
        inside = 1 / (1 + odds)
        outside = odds * inside
        s = self.nodes * (1 / unit)[..., None] * xp.asarray(1 / ratio)[..., None]
        b = 1 / (s * inside[..., None] + outside[..., None])
        a = s * b
        terms = (a, b, a * a, a * b)
        plain, tilted = (Sums(*(dot(term, w) for term in terms)) for w in (self.weights, self.tilted))
        if self.origin is None:
            return plain, tilted
        # A node that leaves zero has a ≈ s/(h·outside), and takes from the odds what it adds to a.
        reach = divide(1, outside, outside > float(precision().tiny) ** 0.125)
        corrected = []
        for index, sums in enumerate((plain, tilted)):
            first = self.origin[..., index, 0] / unit / ratio * reach
            second = self.origin[..., index, 1] / unit / unit * (reach / ratio) ** 2
            a = first - inside * second
            ab = (a - inside * second) * reach
            corrected.append(Sums(sums.a + a, sums.b - a * inside * reach, sums.aa + second, sums.ab + ab))
        return corrected[0], corrected[1]
