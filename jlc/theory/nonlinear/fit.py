"""The errors of a model with nonlinear layers, from the solved network.

With u = d log(q/ζ)/d log κ₀ − 1, z = −d log ζ/d log κ₀ and v = ζ·(1 + u − z), all at the top:

    textbook    excess = (u·R + B + v·η²) / (1 + u − v)
    stable      u, z and v as sums of positive terms up the chain, and 1 + u − v = (1−ζ)(1+u) + ζz

u and v grow as 1/y where a gap at the top closes, so as in `theory.errors` all terms are multiplied by `unit`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import divide, precision
from jlc.numerics.measures import Moments
from jlc.theory.equation import Factor, Solution
from jlc.theory.errors import Errors, _spread
from jlc.theory.limits import Poles, within_reach
from jlc.theory.nonlinear.network import Averages, Network
from jlc.theory.nonlinear.solver import solve_network
from jlc.theory.system import System


class NonlinearFit(NamedTuple):
    """The solved problem at one point."""

    solution: Solution
    """Of the equation at the top."""
    converged: Array
    errors: Errors
    parts: dict[str, tuple[Array, Array]]
    """Each field of `Decomposition`, and whether it is infinite."""
    kappa: Array
    mu: Array


def fit_nonlinear(system: System) -> NonlinearFit:
    """Solve, and collect the terms."""
    network = Network.of(system)
    root, samples, data = solve_network(network), network.samples, network.factors[0]
    top = network.at_top(root.log_q[-1])
    solution = Solution(top, root.y[-1], top.moments(root.y[-1], [None, None]), root.converged)
    poles, moments = Poles.of(solution), network.moments(root.y, root.estimates)
    averages = network.averages(network.links.usage(root.y[1:]), root.log_q, root.log_h)

    y = jnp.where(network.top, poles.approach(root.y), root.y)
    unit, (zeta, slack) = jnp.where(samples.least, 1, y[-1]), samples.usage(y[-1])
    zetas = samples.fill * divide(network.least_capacity, top.least_capacity, top.least_capacity > 0) / (1 + y)
    (used, free), own = data.gap.usage(y[0]), moments[0]
    g, mu = zetas[0] * used * own.aa, free * own.ab
    # In a linear network 1 − ζ₀ is the slack itself. Otherwise the links' share of ζ keeps it away from 0.
    one_less_g = jnp.where(network.top[0], slack, 1 - zetas[0]) + zetas[0] * mu
    # Where no link adds noise the input's own gap can close. Then z vanishes with it, and is divided by `unit` instead.
    closes = network.top[0] & data.gap.least & ~samples.least
    over_unit = own.ab * divide(data.gap.spare + y[0], y[0], ~data.gap.pinned & (y[0] > 0), 1) / (1 + y[0])
    u, z, added = _sensitivities(network, y, unit, zetas, jnp.where(closes, over_unit, mu), moments, averages)
    z, unit = z * unit, jnp.where(closes, 1, unit)

    power, noise = system.teacher**2 * data.rank * own.h * free, system.noise_variance
    remainder, bias, unseen = power * own.tilted_a, power * free * own.tilted_ab, power * used * own.tilted_aa
    v, denominator = unit * g + added, slack * (unit + u) + zeta * z
    excess = (poles.without_signal(u * remainder + unit * bias) + v * noise) / denominator
    of_features, of_both = u / (unit + u), (added - g * u) / (denominator * one_less_g)
    never, of_signal = jnp.array(False), poles.of_signal(remainder)
    parts = {
        "bias": (bias, never),
        "samples": (bias * g / one_less_g, never),
        "features": (of_features * unseen, never),
        "samples_features": (poles.without_signal(of_features * unseen * v / denominator + bias * of_both), of_signal),
        "noise": (noise * g / one_less_g, poles.data & (noise > 0)),
        "noise_features": (noise * of_both, poles.layer & (noise > 0)),
    }
    train = jnp.where(poles.either, 0, slack**2 * (excess + noise))
    errors = Errors(excess, train, _spread(solution, poles), (poles.either & (noise > 0)) | of_signal)
    resolved = (averages.first[:, 1] * network.units.rounding < precision().eps ** 0.4).all()
    converged = root.converged & resolved & jnp.isfinite(excess) & within_reach(system, solution)
    return NonlinearFit(solution, converged, errors, parts, *_by_layer(system, network, root.y, moments, averages))


def _sensitivities(
    network: Network, y: Array, unit: Array, zetas: Array, mu: Array, moments: list[Moments], averages: Averages
) -> tuple[Array, Array, Array]:
    """unit·u, z, and unit·(v − g), where g = ζ₀(1−μ₀) is v at the input.

    A linear layer adds t·z to u, with its load t = m·(1−μ)/μ, and ζ times as much to v.
    """
    scale = jnp.where(network.top, unit, 1)

    def odds(factor: Factor, level: Array | np.ndarray) -> Array:
        """used/free, times the level's scale."""
        gap, own = factor.gap, y[level]
        cancels = (gap.pinned | (gap.spare + own == 0)) & network.top[level] & ~network.samples.least
        counts = factor.counts(own)
        return jnp.where(counts, divide(scale[level] * gap.fill, gap.spare + own, counts & ~cancels, 1), 0)

    parts = zip(network.factors, network.levels, moments, strict=True)
    loads = [factor.depth * own.aa / own.ab * odds(factor, level) for factor, level, own in parts]
    loads = network.by_level([jnp.zeros(()), *loads[1:]])
    links = (averages.second, *network.links.usage(y[1:]), odds(network.links, np.arange(1, y.size)))

    def up(below: tuple[Array, Array], level: tuple[Array, ...]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (u, z), (second, used, free, odds, load, scale, top) = below, level
        with_p, with_q, with_h = z * second[0] + (1 + u) * second[1]
        pull, squares = with_p / second[0, 2], second[:2, :2].sum()
        z = free * with_h + used * pull * second[:2, 2].sum()
        to_u, to_v = odds * pull + load * z, used * (odds * pull * squares + scale * (with_p + with_q)) + load * z
        # Above the lowest of the top levels Q is 0, so the u that they add is not needed.
        return (u + jnp.where(top, 0, to_u), z), (to_u, to_v)

    first = loads[0] * mu
    start = (jnp.where(network.top[0], 0, first), mu)
    (_, z), (to_u, to_v) = jax.lax.scan(up, start, (*links, loads[1:], scale[1:], network.top[1:]))
    rescale = jnp.where(network.top, 1, unit)
    return (rescale * jnp.append(first, to_u)).sum(), z, (rescale * zetas * jnp.append(first, to_v)).sum()


def _by_layer(
    system: System, network: Network, y: Array, moments: list[Moments], averages: Averages
) -> tuple[Array, Array]:
    """κ and μ of the input and of each layer. A repeated nonlinear layer gives those of its last repeat."""
    assert system.chain is not None

    def pair(factor: Factor, own: Array, h: Array, ab: Array) -> Array:
        (used, free), counts = factor.usage(own), factor.counts(own)
        return jnp.where(counts, jnp.stack([divide(h * free, used, used > 0, jnp.inf), ab * free]), 0)

    parts = zip(network.factors, network.levels, moments, strict=True)
    data, *stacks = (pair(factor, y[level], own.h, own.ab) for factor, level, own in parts)
    links = pair(network.links, y[1:], averages.h, averages.second[:, :2, 2].sum(1))
    layers, is_linear = system.chain.layers(), np.array(system.chain.links) == 0
    last = system.chain.repeats() + 1 == system.depths[layers]
    table = jnp.zeros((2, is_linear.size)).at[:, layers].add(jnp.where(last, links, 0))
    for members, stack in zip((m for m in map(np.array, system.members) if is_linear[m].any()), stacks, strict=True):
        table = table.at[:, members].add(jnp.where(is_linear[members], stack, 0))
    kappa, mu = jnp.column_stack([data, table])
    return kappa, mu
