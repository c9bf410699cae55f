"""The self-consistent equations of a chain of nonlinear layers.

Level 0 is the input, and level k is link k, each with the linear layers just above it. A link of n units
adds degrees of freedom. With q from the level below, it is a factor with the eigenvalues x = a + b/q:

    textbook    D_k = n·E[x/(x+κ)]        D_{k−1} = n·E[a/(x+κ)]        q_k = q_{k−1}·κ·D_k/n

So each level has its own D_k = Z_k/(1+y_k), where Z_k is the least capacity at that level or above. With π the
share of D_k that comes from below, χ = 1 − π the share of the noise, and each summed by itself, nothing cancels in

    stable      (y_k + χ)/π = y_{k−1} + (1 + y_{k−1})·(Z_k − Z_{k−1})/Z_{k−1}

At the top, λ = q·(1−ζ)/ζ as for linear layers.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import divide, precision
from jlc.numerics.measures import Moments, Point, Usage
from jlc.theory.capacities import Gap, capacity, gaps, total
from jlc.theory.equation import Equation, Estimates, Factor
from jlc.theory.nonlinear.units import Units
from jlc.theory.system import System


class Averages(NamedTuple):
    """For each link, means over its units of products of P, Q and H.

    These are a, b/q and h, each over x·used + h·free. P + Q and H are the a and b of `numerics.measures`.
    """

    first: Array
    """Of P, Q and H, along the last axis."""
    second: Array
    """Of their products, along the last two."""
    h: Array


class Network(NamedTuple):
    """The unknowns are three rows over the levels: log y, log q, and jnp.log(h/E[x]) of the level's link.

    At the `top` levels, which share one y, q leaves out the factors that vanish with that y.
    """

    ridge: Array
    units: Units
    links: Factor
    """Its measure plays no part. A link beyond its layer's depth is the identity, of infinite width."""
    flat: Array
    """Whether a link adds no degrees of freedom, so that its y is that of the level below."""
    top: Array
    least_capacity: Array
    headroom: Array
    """(Z_k − Z_{k−1})/Z_{k−1}"""
    samples: Gap
    factors: list[Factor]
    """The input, then stacks of linear layers."""
    levels: list[Array]
    """Of each factor."""

    @staticmethod
    def of(system: System) -> "Network":
        assert system.chain is not None
        chain, units, layers = system.chain, system.chain.units, system.chain.layers()
        present, last_level = chain.repeats() < system.depths[layers], np.cumsum(chain.links)
        ridgeless = (system.ridge == 0) | jnp.isinf(system.n_samples)
        # Without a ridge any noise at all would be fitted, even that of rounding.
        flat, index = ~present | ((units.rounding == 0) & ridgeless), jnp.arange(layers.size + 1)
        lowest = jax.lax.cummax(jnp.where(jnp.append(True, ~flat), index, 0))
        top = lowest == lowest[-1]

        # A layer limits each level up to its own, or up to that of its last repeat.
        is_linear = np.array(chain.links) == 0
        ranks, reach = system.layer_ranks(), last_level - jnp.where(is_linear, 0, np.array(chain.links) - system.depths)
        sizes = [system.n_samples, capacity(system.dim, system.data.rank), capacity(system.widths, ranks)]
        least, (samples, data, own) = jax.vmap(
            lambda level, merge: gaps(sizes, [True, level == 0, (system.depths > 0) & (reach >= level)], merge)
        )(lowest, top & ridgeless)
        attained = jnp.column_stack([samples.least, data.least, own.least])
        headroom = divide(jnp.diff(least), least[:-1], (attained[1:] != attained[:-1]).any(1))

        def at(gap: Gap, *place: int | np.ndarray) -> Gap:
            return Gap(*(field[place] for field in gap))

        def unless(absent: Array | np.ndarray, gap: Gap) -> Gap:
            return Gap(*map(jnp.where, [absent] * 4, (0.0, 1.0, False, False), gap))

        factors, levels = [Factor(system.data.measure, system.data.rank, jnp.ones(()), at(data, 0))], [np.array(0)]
        for stack, members in zip(system.stacks, map(np.array, system.members), strict=True):
            if is_linear[members].any():
                gap = unless(~is_linear[members], at(own, last_level[members], members))
                factors.append(Factor(stack.measure, stack.rank, system.depths[members] * is_linear[members], gap))
                levels.append(last_level[members])
        gap = unless(~present, at(own, np.arange(layers.size) + 1, layers))
        links = Factor(Point(1.0), jnp.where(present, ranks[layers], 1), present.astype(float), gap)
        levels = list(map(jnp.asarray, levels))
        return Network(system.ridge, units, links, flat, top, least, headroom, at(samples, -1), factors, levels)

    def start(self) -> Array:
        """Half of every least capacity in use."""
        last = self.units.mean_a[-1] * self.units.variance[-1] + self.units.mean_b[-1]
        log_q = jnp.log(jnp.append(self.units.variance, last) / 2)
        return jnp.stack([jnp.zeros_like(log_q), log_q, jnp.zeros_like(log_q)])

    def estimates(self, y: Array) -> Estimates:
        return [f.measure.converge(f.usage(y[level])) for f, level in zip(self.factors, self.levels, strict=True)]

    def moments(self, y: Array, estimates: Estimates) -> list[Moments]:
        parts = zip(self.factors, self.levels, estimates, strict=True)
        return [factor.measure.moments(estimate, factor.usage(y[level])) for factor, level, estimate in parts]

    def by_level(self, per_factor: list[Array]) -> Array:
        """The sum over each level's factors."""
        index = jnp.arange(self.top.size)[:, None]
        parts = zip(self.levels, per_factor, strict=True)
        return jnp.stack([jnp.where(level == index, part, 0).sum(1) for level, part in parts]).sum(0)

    def averages(self, usage: Usage, log_q: Array, log_h: Array, *, first_order: bool = False) -> Averages:
        """With `first_order`, derivatives are right to that order only, and cost no further pass over the units."""
        units = self.units
        noise = jnp.where(self.flat, 0, units.mean_b * jnp.exp(-log_q[:-1]))
        mean = units.mean_a + noise
        numerators = jnp.stack([units.mean_a / mean, noise / mean, jnp.exp(log_h[1:])], -1)
        slopes = numerators * jnp.stack([usage.used, usage.used, usage.free], -1)
        held = jax.lax.stop_gradient(slopes) if first_order else slopes
        inverse = 1 / (held[:, :1] * units.a + held[:, 1:2] * units.b + held[:, 2:])
        terms = jnp.stack([units.a, units.b, jnp.ones_like(units.a)], 1)
        products = units.weights[:, None, None] * terms[:, :, None] * terms[:, None]
        second = jnp.einsum("lijn,ln->lij", products, inverse**2, precision=jax.lax.Precision.HIGHEST)
        # The first means are homogeneous of degree −1 in the slopes, and the second means are their derivatives.
        first = numerators * (second * (2 * held - slopes if first_order else slopes)[:, None]).sum(-1)
        return Averages(first, second * numerators[:, None] * numerators[:, :, None], numerators[:, 2] * mean)

    def rows(self, y: Array, log_q: Array, log_h: Array, estimates: Estimates, *, first_order: bool = False) -> Array:
        """The residuals for y, q and h at each level. That for y at level 0 is left for the ridge."""

        def log_gain(factor: Factor, level: Array | np.ndarray, h: Array) -> Array:
            own = y[level]
            free = jnp.where(factor.gap.pinned & self.top[level], 1, factor.usage(own).free)
            return jnp.where(factor.counts(own), factor.depth * jnp.log(jnp.maximum(factor.rank * h * free, tiny)), 0)

        tiny, above = precision().tiny, np.arange(1, y.size)
        first, _, h = self.averages(self.links.usage(y[1:]), log_q, log_h, first_order=first_order)
        passed, added, unused = first.T
        hs = [moments.h for moments in self.moments(y, estimates)]
        gains = self.by_level(list(map(log_gain, self.factors, self.levels, hs)))
        gains += jnp.append(0, log_gain(self.links, above, h) + log_q[:-1])
        asked = (y[1:] * (passed + added) + added) / passed
        given = y[:-1] + (1 + y[:-1]) * self.headroom
        matched = jnp.log(jnp.where(self.flat, 1, asked) / jnp.where(self.flat, 1, given))
        balance = jnp.append(log_h[0], jnp.log(unused / (passed + added)))
        return jnp.stack([jnp.append(0, matched), log_q - gains, balance])

    def at_top(self, log_q: Array) -> Equation:
        """The linear equation that the top's y solves: one factor for q, and one for all that vanish with y."""
        parts = [(self.links, np.arange(1, self.top.size)), *zip(self.factors, self.levels, strict=True)]
        closing = total(factor.depth * (factor.gap.pinned & self.top[level]) for factor, level in parts)
        layers = total(factor.gap.least & self.top[level] for factor, level in (parts[0], *parts[2:])) > 0
        zero, one = jnp.zeros(()), jnp.ones(())
        regular = Factor(
            Point(jnp.exp(log_q)), one, one, Gap(zero, one, self.factors[0].gap.least & self.top[0], zero > 0)
        )
        vanishing = Factor(Point(one), one, closing, Gap(one, zero, layers, one > 0))
        return Equation(self.ridge, self.least_capacity[-1], self.samples, [regular, vanishing])
