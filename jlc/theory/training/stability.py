"""The largest stable learning rate, which needs no complex root.

Beyond the top of the Hessian's spectrum, z and D are real and negative. With n = −D and each factor's share n/N,

    E[s/(c − s·share)] = 1        −z = (1/n + 1/p)·∏ (rank·c)^m

The least −z over n ≤ batch + 1 is h*, and the largest rate is 2/((1 + 1/batch)·h* + δ). Without
batches h* is the top of the spectrum.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import precision
from jlc.numerics.nodes import Nodes
from jlc.numerics.roots import MAX_STEPS, Probe, find_root, implicit, tolerance
from jlc.numerics.vmapping import any_in_batch, batched_like
from jlc.problem.training import SGD
from jlc.theory.system import System
from jlc.theory.training.arithmetic import weighted_sums
from jlc.theory.training.factors import Factors, at_origin


class _Edge(NamedTuple):
    """The unknown of each factor is its `margin`, c − top·share, which is tiny where h* is the top itself."""

    factors: Factors
    top: Array
    """Each factor's largest eigenvalue, as a constant."""
    inverse_samples: Array

    def shares(self, log_n: Array) -> Array:
        return jnp.exp(log_n) * self.factors.fill / self.factors.least_capacity

    def sums(self, log_n: Array, margin: Array) -> tuple[Array, Array, Array, Array]:
        """The means of a = s/(c − s·share), a·t and a·t², and minus the first's derivative in log margin.

        t is a·share. Alone, a grows with the number of modes, and its cube would overflow in float32.
        """

        def of(stack: Nodes, top: Array, share: Array, margin: Array) -> tuple[Array, Array, Array, Array]:
            below = jnp.where(stack.weights == 0, top[:, None], top[:, None] - stack.nodes)
            inverse = 1 / (margin[:, None] + below * share[:, None])
            a, (first, second), c = stack.nodes * inverse, at_origin(stack, tilted=False), margin + top * share
            t = a * share[:, None]
            mean, square, cube, slope = weighted_sums(stack.weights, a, a * t, a * t * t, a * inverse)
            return (
                mean + (first + share * second / c) / c,
                square + share * second / c / c,
                cube,
                margin * (slope + first / c / c),
            )

        return self.factors.each(of, self.top, self.shares(log_n), margin)

    def correction(self, log_n: Array, margin: Array) -> Array:
        """A relative Newton step on 1/E[a], which is concave: once below the root, the steps climb to it."""
        mean, _, _, slope = self.sums(log_n, margin)
        return jnp.maximum((mean - 1) * mean / slope, -15 / 16)

    def margins(self, log_n: Array, start: Array) -> Array:
        def step(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
            change = self.correction(log_n, state[0])
            return state[0] * (1 + change), jnp.abs(change).max(), state[2] + 1

        def unfinished(state: tuple[Array, Array, int]) -> Array:
            return any_in_batch(state[1] > tolerance()) & (state[2] < MAX_STEPS)

        start = batched_like(start, log_n)
        return jax.lax.while_loop(unfinished, step, (start, batched_like(jnp.array(jnp.inf), start), 0))[0]

    def balance(self, log_n: Array, margin: Array) -> tuple[Array, Array]:
        """A function that rises through 0 where −z is least, and its slope in log n."""
        (_, square, cube, _), depth = self.sums(log_n, margin), self.factors.depth
        rest = 1 / (1 + square)
        # d log c / d log n, of each factor.
        growth, load = square * rest, jnp.exp(log_n) * self.inverse_samples
        bend, whole = rest * (2 * (growth + cube * rest) * rest - growth), (depth * growth).sum()
        # Their sum nears 1 in a linear model, where only the input's `rest` tells it from 1.
        excess = (depth * growth)[1:].sum() - rest[0]
        value = jnp.where(whole < 0.5, jnp.log(whole), jnp.log1p(jnp.maximum(excess, -0.75))) + jnp.log1p(load)
        return value, (depth * bend).sum() / whole + load / (1 + load)


def largest_rate(system: System, factors: Factors, sgd: SGD) -> Array:
    """Exact without batches or without a ridge, and otherwise a little too low."""
    top, weight = jax.lax.stop_gradient(factors.each(_top))
    edge, batch = _Edge(factors, top, 1 / system.n_samples), jnp.inf if sgd.batch_size is None else sgd.batch_size
    # From there on −z is within 1e-8 of its limit, the input's largest eigenvalue.
    enough = jax.lax.stop_gradient(system.dim * factors.rank[0] * weight[0]) / precision().eps ** 0.5
    high = jnp.log(jnp.minimum(batch + 1, enough))
    log_n, margin = _least(*jax.lax.stop_gradient((edge, high)))

    inside = log_n < high
    log_n = implicit(_stationarity, log_n, (edge, margin, inside, high))
    c = _margin(edge, log_n, margin) + top * edge.shares(log_n)
    steepest = (jnp.exp(-log_n) + edge.inverse_samples) * ((factors.rank * c) ** factors.depth).prod()
    return 2 / ((1 + 1 / batch) * steepest + system.ridge / system.n_samples)


def _top(stack: Nodes) -> tuple[Array, Array]:
    """The largest eigenvalue, and the weight of the nodes that cannot be told from it."""
    top = jnp.where(stack.weights == 0, 0, stack.nodes).max(-1)
    near = stack.nodes >= top[:, None] * (1 - precision().eps ** 0.55)
    return top, jnp.where(near, jnp.abs(stack.weights), 0).sum(-1)


def _least(edge: _Edge, high: Array) -> tuple[Array, Array]:
    """The best log n up to `high`, and the margins there."""

    def probe(log_n: Array, previous: Array) -> Probe:
        margin = edge.margins(log_n, previous)
        value, slope = edge.balance(log_n, margin)
        at_end = (log_n >= high) & (value < 0)
        return Probe(jnp.where(at_end, 0, value), jnp.where(at_end, 1, slope), 0.0, margin)

    high, means = batched_like(high, edge), edge.factors.means() / edge.factors.rank
    root = find_root(probe, high, jnp.minimum(high, 0) - 30, high, means)
    return root.x, root.memory * (1 + edge.correction(root.x, root.memory))


def _margin(edge: _Edge, log_n: Array, known: Array) -> Array:
    return implicit(_unit_mean, known, (edge, log_n))


def _unit_mean(margin: Array, parameters: tuple[_Edge, Array]) -> Array:
    return parameters[0].sums(parameters[1], margin)[0] - 1


def _stationarity(log_n: Array, parameters: tuple[_Edge, Array, Array, Array]) -> Array:
    edge, margin, inside, high = parameters
    return jnp.where(inside, edge.balance(log_n, _margin(edge, log_n, margin))[0], log_n - high)
