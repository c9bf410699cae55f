"""The sums over units that the two-point function needs, for one pair of solved states.

We write [XY′] for the mean over a level's units of X at the first ridge times Y at the second. Under `vmap` over
pairs, each is a matrix product.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import divide, precision
from jlc.numerics.fusion import computed_once
from jlc.numerics.measures import Usage
from jlc.numerics.nodes import Nodes
from jlc.numerics.tolerances import below_rounding
from jlc.problem.shifts import ShiftWeights
from jlc.theory.capacities import Gap
from jlc.theory.chain.arithmetic import reciprocal, scaled, size, weighted_products
from jlc.theory.chain.levels import Chain
from jlc.theory.chain.shares import State, eigenvalue_shares, has_ridge, link_shares, taylor_terms
from jlc.theory.chain.two_point import Input, Link, Mixture, Run
from jlc.theory.shift import TestInput


class Eigenvalues(NamedTuple):
    """The input or a stack of linear layers at one ridge. Each array has a row for each level."""

    df: Array
    one_minus_df: Array
    h: Array

    @staticmethod
    def of(state: State, levels: slice) -> "Eigenvalues":
        return Eigenvalues(*(numbers[levels, None] for numbers in (*state.usage, state.h)))

    def X(self, s: Array) -> Array:
        """P + Q"""
        return eigenvalue_shares(s, self.df, self.h * self.one_minus_df)[0]

    def H(self, s: Array) -> Array:
        return self.h * eigenvalue_shares(s, self.df, self.h * self.one_minus_df)[1]


Share = Callable[[Eigenvalues, Array], Array]


def overlap(stack: Nodes, first: Eigenvalues, left: Share, second: Eigenvalues, right: Share, *, power: bool) -> Array:
    """[left·right′] for each level of a stack. With `power` it is weighted by the teacher's."""
    weights = stack.power if power else stack.weights
    (total,) = weighted_products(weights, (left(first, stack.nodes), right(second, stack.nodes)))
    if stack.origin is None:
        return total
    known = has_ridge(first.one_minus_df) & has_ridge(second.one_minus_df)
    first, second = (level._replace(one_minus_df=jnp.where(known, level.one_minus_df, 1)) for level in (first, second))
    (series,) = taylor_terms(lambda s: [(left(first, s) * right(second, s))[:, 0]])
    moments = jnp.where(known, stack.origin[:, int(power)], 0)
    lower, higher = series[:2] if power else series[1:]
    return total + moments[:, 0] * lower + moments[:, 1] * higher


def remainder(chain: Chain, state: State) -> Array:
    """R = E[w²s·f], for a teacher of scale 1."""
    data = Eigenvalues.of(state, slice(1))
    return chain.rank[0] * state.usage.one_minus_df[0] * _mean_H(chain, data)


def _mean_H(chain: Chain, data: Eigenvalues) -> Array:
    def one(level: Eigenvalues, s: Array) -> Array:
        return jnp.ones(jnp.broadcast_shapes(s.shape, level.h.shape))

    return overlap(chain.stacks[0], data, Eigenvalues.H, data, one, power=True)[0]


def input_overlaps(
    chain: Chain, teacher: Array, first: State, second: State, usages: list[Usage]
) -> tuple[Input, Array]:
    """The input level and the bias B, for a teacher of this scale. `usages` replace those of the two states."""
    one, other = (Eigenvalues.of(state, slice(1)) for state in (first, second))
    (df, one_minus_df), (second_df, second_one_minus_df) = (Usage(*(share[0] for share in usage)) for usage in usages)

    def mean(left: Share, right: Share, *, power: bool = False) -> Array:
        return overlap(chain.stacks[0], one, left, other, right, power=power)[0]

    HQ = mean(Eigenvalues.H, Eigenvalues.X)
    power_HH = mean(Eigenvalues.H, Eigenvalues.H, power=True)
    layers = second_one_minus_df * second.h[0] * HQ * reciprocal(first.h[0])
    if jnp.iscomplexobj(HQ):
        # y′ + f′ = 1 saves half of the matrix products. It costs digits only where the term itself is negligible.
        samples = 1 - layers
        power_HQ = (_mean_H(chain, one) - second_one_minus_df * power_HH) * reciprocal(second_df)
    else:
        samples = second_df * mean(Eigenvalues.X, Eigenvalues.X)
        power_HQ = mean(Eigenvalues.H, Eigenvalues.X, power=True)
    power = teacher**2 * chain.rank[0]
    data = Input(HQ, power * df * power_HQ * reciprocal(HQ), samples[None], layers[None])
    return data, power * one_minus_df * second_one_minus_df * power_HH


def test_input(weights: ShiftWeights, chain: Chain, state: State, usage: Usage) -> TestInput:
    """The input level of a state, on the nodes of a shift."""
    return TestInput(weights, state.h[0], usage.df[0], usage.one_minus_df[0], chain.rank[0])


def with_test(data: Input, first: TestInput, second: TestInput) -> Input:
    """The input level, with a second entry for the test distribution."""
    samples, layers, unseen = first.mixture(second)
    return data._replace(
        samples=jnp.append(data.samples, samples),
        layers=jnp.append(data.layers, layers),
        unseen=jnp.stack([jnp.zeros_like(unseen), unseen]),
    )


def link_overlaps(chain: Chain, first: State, second: State, second_usage: Usage, *, shifted: bool) -> Link:
    """Every link."""
    assert chain.units is not None
    P, Q, H = link_shares(chain, first)
    second_P, second_Q, second_H = link_shares(chain, second)
    pairs = [*itertools.product([P, Q], [second_P, second_Q, second_H]), (H, second_P), (H, second_Q)]
    PP, PQ, PH, QP, QQ, QH, HP, HQ = weighted_products(chain.units.kinds.weights, *pairs)
    df, one_minus_df = (share[chain.links] for share in second_usage)
    gain = noise = jnp.ones((len(df), 1))
    if shifted:
        gain = jnp.column_stack([gain, chain.units.links.test_gain**2])
        noise = jnp.column_stack([noise, chain.units.links.test_noise])
    return Link(
        passed=Mixture(df * PP, df * PQ, one_minus_df * PH),
        added=Mixture(df * QP, df * QQ, one_minus_df * QH),
        keeps_size=HP,
        keeps_samples=HQ,
        gain=gain,
        noise=noise,
        flat=chain.stages.flat[1:],
    )


def _linear_loads(chain: Chain, first: State, second: State) -> Array:
    """[PP′]/[PH′] for each linear layer."""
    loads = [jnp.zeros(0)]
    start = 1
    for stack in chain.stacks[1:]:
        levels = slice(start, start + len(stack.nodes))
        one, other = (Eigenvalues.of(state, levels) for state in (first, second))
        if stack.nodes.shape[-1] == 1 and stack.origin is None:
            # For equal units P cancels.
            loads.append(scaled(stack.nodes, reciprocal(other.h))[:, 0])
        else:
            PP = overlap(stack, one, Eigenvalues.X, other, Eigenvalues.X, power=False)
            PH = overlap(stack, one, Eigenvalues.X, other, Eigenvalues.H, power=False)
            loads.append(PP * reciprocal(PH))
        start = levels.stop
    return jnp.concatenate(loads)


def eigenvalue_overlaps(chain: Chain, state: State) -> Array:
    """[XH] of the input and of each linear layer, at one ridge."""

    def of_stack(stack: Nodes, *numbers: Array) -> list[Array]:
        levels = Eigenvalues(*(row[:, None] for row in numbers))
        return [overlap(stack, levels, Eigenvalues.X, levels, Eigenvalues.H, power=False)]

    return chain.each_stack(of_stack, *state.usage, state.h)[0]


def _noisy_levels(chain: Chain) -> np.ndarray:
    """The input or link of each stage."""
    return np.append(0, np.arange(len(chain.stage))[chain.links])


def scaled_odds(gap: Gap, y: Array, closes: Array) -> Array:
    """df/(1−df), times y if a layer `closes` its gap."""
    cancels = (gap.pinned & closes) | (gap.spare + y == 0)
    return divide(jnp.where(closes, y, 1) * gap.fill, gap.spare + y, ~cancels, 1)


def diagonal_run(load: Array, below: Gap, y: Array, closes: Array) -> Run:
    """A run at z′ = z, from its `load` in terms of `scaled_odds`, and the gap of the input or link `below` it."""
    both_close = closes & below.least
    one_minus_df = below.usage(y).one_minus_df
    one_minus_df_over_y = divide(below.spare + y, y, ~below.pinned & (y > 0), 1) / (1 + y)
    return Run(
        load=load,
        unit=jnp.where(closes & ~both_close, y, 1),
        one_minus_df=jnp.where(both_close, one_minus_df_over_y, one_minus_df),
        unscaled_one_minus_df=one_minus_df,
        ratio=jnp.ones_like(one_minus_df),
    )


def unseen_factor(below: Gap, y: Array, closes: Array) -> Array:
    """The factor on 1 − df in a `Run`. Where that is 1/0, test directions that training lacks make a pole."""
    return jnp.where(closes & below.least, 1 / jnp.where(y > 0, y, below_rounding()), 1)


def diagonal_runs(chain: Chain, state: State, y: Array, links: Link | None) -> tuple[Run, Array]:
    """Each stage's run at z′ = z, and whether a layer closes its gap there.

    A flat link is one more linear layer, in the run of the stage whose y it shares.
    """
    shapes = jnp.pad(_linear_loads(chain, state, state), (1, max(chain.stage)))
    in_run = np.arange(len(chain.stage)) > 0
    if links is not None:
        P, _, H = link_shares(chain, state)
        assert chain.units is not None
        PP, PH = weighted_products(chain.units.kinds.weights, (P, P), (P, H))
        shapes = jnp.append(shapes[: chain.links.start], PP / PH)
        in_run = jnp.append(in_run[: chain.links.start], links.flat)
    at_top = chain.at_levels(chain.stages.top)
    closes = (in_run & at_top & chain.gap.least).any() & ~chain.samples.least
    odds = scaled_odds(chain.gap, chain.at_levels(y), closes & at_top)
    loads = chain.by_stage(jnp.where(in_run, chain.depth * shapes * odds, 0))
    loads = jnp.where(chain.stages.lowest == np.arange(len(y))[:, None], loads, 0).sum(1)
    below = Gap(*(field[_noisy_levels(chain)] for field in chain.gap))
    closes &= chain.stages.top
    return diagonal_run(loads, below, y, closes), closes


class Gains(NamedTuple):
    """g = κD/n of the linear layers at one complex ridge, relative to their values at a common one."""

    log_of_level: Array
    of_level: Array
    log_of_run: Array
    of_run: Array

    @staticmethod
    def of(chain: Chain, state: State, reference: Array) -> "Gains":
        logs = (state.log_gain - reference)[chain.linear]
        of_run = chain.by_run(logs)
        return computed_once(Gains(logs, jnp.exp(logs), of_run, jnp.exp(of_run)))


def runs(chain: Chain, first: State, second: State, gains: Gains, second_gains: Gains) -> Run:
    """Each stage's run at two ridges.

    One layer has the load t = Σtt′/Σtf′ and the ratio ν = g/g′. Two in a row have t₁ + ν₁·t₂, and t/(ν−1) is the same
    for all. So in any order and at any depth, with x = log ν, X = Σ depth·x and e(x) = (eˣ − 1)/x:

        T = e(X)·Σ depth·t/e(x)
    """
    one_minus_df = first.usage.one_minus_df[_noisy_levels(chain)]
    one = jnp.ones(one_minus_df.shape)
    if len(chain.stacks) == 1:
        return Run(0 * one, one, one_minus_df, one_minus_df, one)
    odds = (second.usage.df * reciprocal(second.usage.one_minus_df))[chain.linear]
    loads = _linear_loads(chain, first, second) * computed_once(odds)
    of_level = gains.of_level * computed_once(reciprocal(second_gains.of_level))
    of_run = gains.of_run * computed_once(reciprocal(second_gains.of_run))
    loads *= reciprocal(_relative_growth(gains.log_of_level - second_gains.log_of_level, of_level))
    load = chain.by_run(loads) * _relative_growth(gains.log_of_run - second_gains.log_of_run, of_run)
    return Run(load, one, one_minus_df, one_minus_df, of_run)


def _relative_growth(x: Array, exp_x: Array) -> Array:
    """(eˣ − 1)/x, by its series where that would cancel."""
    small = size(x) < 0.1
    near_zero = jnp.where(small, x, 0)
    series = 0.0
    for order in range(9 if precision().bits == 64 else 5, 0, -1):
        series = series * near_zero + 1 / math.factorial(order)
    return jnp.where(small, series, (exp_x - 1) * reciprocal(jnp.where(small, 1, x)))


def split_runs(all_runs: Run, links: Link | None) -> tuple[Run, tuple[Link, Run] | None]:
    """The arguments of `two_point.scatter`."""
    first = Run(*(field[0] for field in all_runs))
    return first, None if links is None else (links, Run(*(field[1:] for field in all_runs)))


def test_spread(chain: Chain, state: State, of_input: Array) -> tuple[Array, Array]:
    """q̃/q, from the input's E[s̃·f]/(κ·df), and the factor on the latter. Each link adds its noise's share of D."""
    if chain.units is None:
        return of_input, jnp.ones(())
    weights = chain.units.kinds.weights
    P, Q, _ = link_shares(chain, state)
    passed = chain.units.links.test_gain**2 * (weights * P).sum(-1)
    added = chain.units.links.test_noise * (weights * Q).sum(-1)
    above = jnp.cumprod(jnp.append(passed, 1)[::-1])[::-1]
    return above[0] * of_input + (above[1:] * added).sum(), above[0]
