"""The largest stable learning rate, which needs no complex root.

Beyond the top of the Hessian's spectrum, z and every D are real and negative. With n = −D, a level of capacity N
that receives n₋ and q has a c with

    E[a/(c − x·n₋/N)] = 1        n = n₋·E[x/(c − x·n₋/N)]        q ← q·(rank·c·n/n₋)^depth

where the input counts as a linear layer. At the top, −z = q·(1/n + 1/p). As the input's n grows it falls, and it turns
at the edge of the spectrum. A step is stable for all eigenvalues below −z at the rate γ = 2/(β·(−z) + δ), with
β = 1 + 1/B. The noise of batches feeds back with the gain n/(B+1) + J, which must stay below 1. J is the share of the
features' mean, whose own eigenvalue ρ also needs γ·(ρ + δ) < 2.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, precision
from jlc.numerics.nodes import Nodes
from jlc.numerics.roots import MAX_STEPS, Probe, find_root, implicit
from jlc.numerics.tolerances import last_step
from jlc.numerics.vmapping import batched_like, iterate
from jlc.theory.chain.arithmetic import weighted_sums
from jlc.theory.chain.levels import Chain


class _Levels(NamedTuple):
    """Some levels, with a row for each. The unknown is each one's margin c − top·share, which can be tiny."""

    a: Array
    x: Array
    weights: Array
    share: Array
    """n₋/N"""
    origin: Array | None = None
    """E[s] and E[s²] over eigenvalues that are zero."""

    def top(self) -> Array:
        return jax.lax.stop_gradient(jnp.where(self.weights == 0, 0, self.x).max(-1))

    def means(self, margin: Array) -> list[Array]:
        """Of a and of x over c − x·share, and minus the first's derivative in the margin."""
        top = self.top()
        below = jnp.where(self.weights == 0, top[:, None], top[:, None] - self.x)
        inverse = 1 / (margin[:, None] + below * self.share[:, None])
        means = weighted_sums(self.weights, self.a * inverse, self.x * inverse, self.a * inverse * inverse)
        if self.origin is None:
            return means
        c = margin + top * self.share
        from_zero = (self.origin[:, 0] + self.share * self.origin[:, 1] / c) / c
        return [means[0] + from_zero, means[1] + from_zero, means[2]]

    def solve(self) -> tuple[Array, Array]:
        """c and n/n₋."""
        frozen = jax.lax.stop_gradient(self)

        def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
            """Newton's, on 1/E[…], which is concave: once below the root, the steps climb to it."""
            margin = state[0]
            mean, _, slope = frozen.means(margin)
            change = jnp.maximum((mean - 1) * mean / (slope * margin), -15 / 16)
            return margin * (1 + change), jnp.abs(change).max()

        start = (frozen.weights * frozen.a).sum(-1), jnp.array(jnp.inf)
        margin, _ = iterate(step, start, lambda state: state[1] > last_step(), MAX_STEPS, like=frozen)
        margin = implicit(_unit_mean, margin, self)
        return margin + self.top() * self.share, self.means(margin)[1]


def _unit_mean(margin: Array, levels: _Levels) -> Array:
    return levels.means(margin)[0] - 1


def _ascend(chain: Chain, log_n: Array) -> tuple[Array, Array]:
    """log n and log q at the top, from the input's log n."""
    inverse_capacity = chain.gap.fill / chain.at_levels(chain.stages.capacity)
    plain = slice(chain.links.start)
    stage_of = np.array(chain.stage[plain])

    def log_gain(stage: Array | int, log_n: Array) -> Array:
        """Of the input or the linear layers at this stage."""

        def of_stack(stack: Nodes, share: Array) -> list[Array]:
            origin = None if stack.origin is None else stack.origin[:, 0]
            return [_Levels(stack.nodes, stack.nodes, stack.weights, share, origin).solve()[0]]

        here = stage_of == stage
        (c,) = chain.each_stack(of_stack, jnp.where(here, jnp.exp(log_n) * inverse_capacity[plain], 0))
        return jnp.where(here, chain.depth[plain] * jnp.log(chain.rank[plain] * c), 0).sum()

    def link(below: tuple[Array, Array], numbers: tuple[Array, ...]) -> tuple[tuple[Array, Array], None]:
        log_n, log_q = below
        stage, a, b, weights, mean_a, mean_b, rank, inverse_capacity = numbers
        x = a + b * (mean_b / mean_a) * jnp.exp(-log_q)
        c, growth = _Levels(a[None], x[None], weights[None], (jnp.exp(log_n) * inverse_capacity)[None]).solve()
        log_n += jnp.log(growth[0])
        log_q += jnp.log(rank * mean_a * c[0] * growth[0])
        return (log_n, log_q + log_gain(stage, log_n) if stage_of.any() else log_q), None

    bottom = log_n, log_gain(0, log_n)
    if chain.units is None:
        return bottom
    links = chain.units.links
    stages = jnp.array(chain.stage[chain.links])
    numbers = (
        stages,
        *chain.units.kinds,
        links.mean_a,
        links.mean_b,
        chain.rank[chain.links],
        inverse_capacity[chain.links],
    )
    return jax.lax.scan(link, bottom, numbers)[0]


class _Edge(NamedTuple):
    chain: Chain
    inverse_samples: Array
    decay: Array
    batch: Array | None

    def rate(self, log_n: Array, log_q: Array) -> Array:
        beta = 1 if self.batch is None else 1 + 1 / self.batch
        return 2 / (beta * jnp.exp(log_q) * (jnp.exp(-log_n) + self.inverse_samples) + self.decay)

    def solve(self) -> Array:
        """The rate at the root of `overshoot`."""
        high = _log_enough(jax.lax.stop_gradient(self.chain))
        if self.batch is not None:
            high = jnp.minimum(high, jnp.log1p(self.batch))
        root = _best(*jax.lax.stop_gradient((self, high)))
        return self.rate(*_ascend(self.chain, implicit(_stationarity, root, (self, root < high, high))))

    def overshoot(self, log_input_n: Array) -> Array:
        """A function that rises through 0 where −z turns, or where the noise's gain reaches 1."""
        (log_n, log_q), (n_slope, q_slope) = jax.jvp(
            lambda log_n: _ascend(self.chain, log_n), (log_input_n,), (jnp.ones(()),)
        )
        # d log(−z) = q_slope − n_slope/(1 + n/p)
        floor = precision().tiny ** 0.5
        turned = jnp.log(jnp.maximum(q_slope, floor) / jnp.maximum(n_slope, floor))
        turned += jnp.log1p(jnp.exp(log_n) * self.inverse_samples)
        if self.batch is None or self.chain.units is None:
            return turned
        rate = self.rate(log_n, log_q)
        h = rate * self.chain.variances()[1]
        step = rate * self.decay + h
        noise = h * h / self.batch
        of_mean = jnp.where(step < 2, noise / (step * jnp.maximum(2 - step, 0) + noise + floor), step - 1)
        return jnp.maximum(turned, jnp.log(jnp.exp(log_n) / (self.batch + 1) + of_mean))


def largest_rate(chain: Chain, n_samples: Array, decay: Array, batch: Floats | None) -> Array:
    """Exact without batches or without a ridge, and otherwise a little too low."""
    rate = _Edge(chain, 1 / n_samples, decay, None if batch is None else jnp.asarray(batch)).solve()
    if chain.units is None:
        return rate
    return 1 / jnp.maximum(1 / rate, (chain.variances()[1] + decay) / 2)


def top_eigenvalue(chain: Chain, n_samples: Array) -> Array:
    """The edge of the Hessian's spectrum, without the features' mean."""
    return 2 / _Edge(chain, 1 / n_samples, jnp.zeros(()), None).solve()


def _log_enough(chain: Chain) -> Array:
    """From this n on, −z is within √ε of its limit, which the input's largest eigenvalue sets."""
    data = chain.stacks[0]
    top = jnp.where(data.weights == 0, 0, data.nodes).max()
    weight = jnp.where(data.nodes >= top * (1 - precision().eps ** 0.55), jnp.abs(data.weights), 0).sum()
    return jnp.log(chain.stages.capacity[0] / chain.gap.fill[0] * weight / precision().eps ** 0.5)


def _best(edge: _Edge, high: Array) -> Array:
    """The input's log n, up to `high`. A difference gives the slope, since a second derivative is slow to compile."""
    spacing = precision().eps ** 0.25

    def probe(log_n: Array, _: None) -> Probe:
        value, before = jax.vmap(edge.overshoot)(log_n - np.array([0, spacing]))
        at_end = (log_n >= high) & (value < 0)
        slope = jnp.maximum((value - before) / spacing, precision().eps)
        return Probe(jnp.where(at_end, 0, value), jnp.where(at_end, 1, slope))

    high = batched_like(high, edge)
    # A link with almost no linear part multiplies n by up to 1/ε².
    depth = 30 if edge.chain.units is None else 30 - 2 * np.log(precision().eps)
    return find_root(probe, high, jnp.minimum(high, 0) - depth, high).x


def _stationarity(log_n: Array, parameters: tuple[_Edge, Array, Array]) -> Array:
    edge, inside, high = parameters
    return jnp.where(inside, edge.overshoot(log_n), log_n - high)
