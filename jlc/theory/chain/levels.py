"""The levels of the chain, and what limits the degrees of freedom at each.

A level has n units, each with a gain a and a noise b. The input has a = 0 and b = s, a linear layer a = s and b = 0,
and a *link*, which is one repeat of a nonlinear layer, has both. A level receives q and the degrees of freedom D₋.
With x = a + b/q, and sums over its units:

    t = a/(x+κ)        y = (b/q)/(x+κ)        f = κ/(x+κ)
    Σt = D₋            D = Σ(t+y)             it hands on q·(κD/n)^depth

Only noise adds degrees of freedom. So the input or a link, with the linear layers just above it, is a *stage*
that has one D. As in `capacities`, we solve for each stage's y = Z/D − 1, where Z is the least capacity at that stage
or above. As in `numerics.measures`, each level's κ is h·(1−df)/df, with df = D/n. Then

    t = df·P        y = df·Q        f = (1−df)·H        where        P, Q, H = (a, b/q, h)/(x·df + h·(1−df))

P + Q and H average to 1 over the units, and stay finite when κ goes to 0 or to infinity.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import divide, precision, select
from jlc.numerics.marks import mark
from jlc.numerics.measures import Measure, Point, Usage
from jlc.numerics.nodes import Nodes
from jlc.numerics.pareto import Pareto
from jlc.numerics.records import pytree, static
from jlc.theory.capacities import Gap, capacity, gaps
from jlc.theory.chain.arithmetic import scaled
from jlc.theory.nonlinear.units import Units
from jlc.theory.system import System

_TAIL_PANELS = 40


class Stages(NamedTuple):
    """One entry for the input's stage, and one for each link's."""

    capacity: Array
    """Z"""
    headroom: Array
    """Z over that of the stage below, less 1."""
    flat: Array
    """Whether its link adds no degrees of freedom, so that its y is that of the stage below."""
    lowest: Array
    """The lowest stage that shares its y."""

    @property
    def top(self) -> Array:
        """Whether it shares the y that the samples see."""
        return self.lowest == self.lowest[-1]


@pytree
class Chain:
    """Arrays over levels hold the input, then the linear layers stack by stack, then the links."""

    stacks: list[Nodes]
    """The eigenvalues of the input and of the linear layers, with a row for each level."""
    units: Units | None
    rank: Array
    depth: Array
    gap: Gap
    tail_decay: Array
    """Of a `PowerLaw`, or 0."""
    stages: Stages
    samples: Gap
    closed: Array
    """Whether the top's y is 0: for a converged fit without a ridge, or with infinite samples."""
    stage: tuple[int, ...] = static()
    owner: tuple[int, ...] = static()
    """Of each level: its stage, and 0 for the input or else the number of its layer."""
    has_tails: bool = static()

    @staticmethod
    def of(system: System, *, converged: bool) -> "Chain":
        """For the `converged` fit at the system's own ridge, or else for ridges that are not 0."""
        layers, stage = _layout(system)
        links = stage.max()
        ridgeless = ((system.ridge == 0) | jnp.isinf(system.n_samples)) & converged
        depth = jnp.append(1, system.depths[layers])
        flat = jnp.zeros(1, bool)
        reach = np.zeros(system.depths.shape, int)
        if system.nonlinear is not None:
            present = system.nonlinear.repeats() < depth[-links:]
            depth = jnp.append(depth[:-links], present)
            # Without a ridge any noise at all would be fitted, even that of rounding.
            straight = (system.nonlinear.units.links.rounding == 0) & ridgeless
            flat = jnp.append(False, ~present | straight)
            reach = system.nonlinear.last_stages(system.depths)
        stages, samples, gap = _capacities(system, layers, stage, flat, reach, ridgeless)

        # An infinite width stands in for an absent layer that would be too narrow to put back, or whose κ
        # could meet a branch cut. The derivative in its depth is then unknown.
        linear = np.arange(stage.size) < stage.size - links
        kept = (depth > 0) | (linear & (gap.spare > 0) & converged)
        gap = select(kept, gap, Gap.infinite())
        measures = [system.data.measure, *(stack.measure for stack, _ in system.linear_stacks())]
        stacks = [_as_rows(measure) for measure in measures]
        counts = [len(rows.nodes) for rows in stacks]
        decays = [jnp.full(count, measure.tail_decay(), float) for measure, count in zip(measures, counts, strict=True)]
        return Chain(
            stacks=stacks,
            units=None if system.nonlinear is None else system.nonlinear.units,
            rank=jnp.where(kept, jnp.append(system.data.rank, system.layer_ranks()[layers]), 1),
            depth=mark(depth, kept, 0.0),
            gap=gap,
            tail_decay=jnp.concatenate([*decays, jnp.zeros(links)]),
            stages=stages,
            samples=samples,
            closed=ridgeless,
            stage=tuple(stage.tolist()),
            owner=(0, *(layers + 1).tolist()),
            has_tails=any(isinstance(measure, Pareto) for measure in measures),
        )

    @property
    def links(self) -> slice:
        """Where the links are among the levels."""
        return slice(len(self.stage) - max(self.stage), None)

    @property
    def linear(self) -> slice:
        """Where the linear layers are."""
        return slice(1, self.links.start)

    def by_run(self, per_layer: Array) -> Array:
        """Σ depth·per_layer over each stage's linear layers."""
        member = np.arange(max(self.stage) + 1)[:, None] == self.stage[self.linear]
        return scaled(jnp.where(member, self.depth[self.linear], 0), per_layer).sum(1)

    def limits(self) -> tuple[Array, Array]:
        """Whether the input, and whether a layer, has the top's least capacity."""
        least = self.gap.least & self.at_levels(self.stages.top)
        return least[0], least[1:].any()

    def usage(self, y: Array) -> Usage:
        """Of each level, for each stage's y."""
        return self.gap.usage(self.at_levels(y))

    def at_levels(self, per_stage: Array) -> Array:
        """Each level's entry of an array over stages."""
        return per_stage if len(per_stage) == 1 else per_stage[np.array(self.stage)]

    def by_stage(self, per_level: Array) -> Array:
        """The sum over each stage's levels."""
        if self.units is None:
            return per_level.sum(keepdims=True)
        first_link = self.links.start
        member = np.arange(max(self.stage) + 1)[:, None] == self.stage[:first_link]
        return jnp.where(member, per_level[:first_link], 0).sum(1) + jnp.append(0, per_level[self.links])

    def each_stack(self, function: Callable[..., list[Array]], *per_level: Array) -> list[Array]:
        """`function(stack, *its part of each array)`, joined over the input and the linear layers."""
        results = []
        start = 0
        for stack in self.stacks:
            stop = start + len(stack.nodes)
            results.append(function(stack, *(array[start:stop] for array in per_level)))
            start = stop
        return [jnp.concatenate(parts) for parts in zip(*results, strict=True)]

    def mean_eigenvalues(self) -> Array:
        """Over the nonzero eigenvalues of the input and of each linear layer."""

        def mean(stack: Nodes) -> list[Array]:
            return [(stack.weights * stack.nodes).sum(-1) + (0 if stack.origin is None else stack.origin[:, 0, 0])]

        return self.each_stack(mean)[0]

    def variances(self) -> tuple[Array, Array]:
        """r and ρ: the variance and the squared mean of the top features."""
        plain = slice(self.links.start)
        on_top = np.array(self.stage[plain]) == max(self.stage)
        gain = jnp.where(on_top, (self.rank[plain] * self.mean_eigenvalues()) ** self.depth[plain], 1).prod()
        if self.units is None:
            return gain, jnp.zeros(())
        return gain * self.units.outputs.variance, gain * self.units.outputs.squared_mean


def _layout(system: System) -> tuple[np.ndarray, np.ndarray]:
    """The layer of each level above the input, and the stage of every level."""
    linear = np.array([layer for _, members in system.linear_stacks() for layer in members], int)
    if system.nonlinear is None:
        return linear, np.zeros(1 + linear.size, int)
    links = system.nonlinear.layers()
    links_up_to = np.cumsum(system.nonlinear.links)
    return np.append(linear, links), np.concatenate([[0], links_up_to[linear], 1 + np.arange(links.size)])


def _capacities(
    system: System, layers: np.ndarray, stage: np.ndarray, flat: Array, reach: Array | np.ndarray, ridgeless: Array
) -> tuple[Stages, Gap, Gap]:
    """The stages, the gap of the samples, and that of each level. A layer limits the stages up to its `reach`."""
    lowest = jax.lax.cummax(jnp.where(flat, 0, np.arange(flat.size)))
    sizes = jnp.append(capacity(system.dim, system.data.rank), capacity(system.widths, system.layer_ranks()))
    present = jnp.append(True, system.depths > 0)

    def from_stage(first: Array, merge_ties: Array) -> tuple[Array, list[Gap]]:
        return gaps([system.n_samples, sizes], [True, present & (jnp.append(0, reach) >= first)], merge_ties)

    least, (samples, others) = jax.vmap(from_stage)(lowest, (lowest == lowest[-1]) & ridgeless)
    # Where the same capacity limits two stages, their difference is zero and has no derivative.
    attained = jnp.column_stack([samples.least, others.least])
    headroom = divide(jnp.diff(least), least[:-1], (attained[1:] != attained[:-1]).any(1))
    stages = Stages(least, jnp.append(0, headroom), flat, lowest)
    owner = np.append(0, layers + 1)
    return stages, Gap(*(field[-1] for field in samples)), Gap(*(field[stage, owner] for field in others))


def _as_rows(measure: Measure) -> Nodes:
    if isinstance(measure, Point):
        nodes = jnp.reshape(measure.scale, (-1, 1))
        return Nodes(nodes, jnp.ones(nodes.shape), nodes)
    if isinstance(measure, Pareto):
        measure = _quadrature(measure)
    assert isinstance(measure, Nodes)
    return measure if measure.nodes.ndim == 2 else jax.tree.map(lambda leaf: leaf[None], measure)


def _quadrature(law: Pareto) -> Nodes:
    """Gauss–Legendre panels no wider than 3 in log s, and one node for the tail, at its mean if it has one."""
    decay, scale = (number[..., None] for number in jnp.broadcast_arrays(law.decay, law.scale))
    points, weights = np.polynomial.legendre.leggauss(16)
    width = jax.lax.stop_gradient(jnp.minimum(1, (3 if precision().bits == 64 else 0.9) / decay))
    depth = width * np.append(np.arange(_TAIL_PANELS)[:, None] + (points + 1) / 2, _TAIL_PANELS)
    is_tail = np.arange(depth.shape[-1]) == _TAIL_PANELS * points.size
    nodes = scale * jnp.exp(decay * depth) / jnp.where(is_tail & (decay < 1), 1 - decay, 1)
    weights = jnp.exp(-depth) * jnp.where(is_tail, 1, width * np.append(np.tile(weights / 2, _TAIL_PANELS), 0))
    return Nodes(nodes, weights, weights * nodes)
