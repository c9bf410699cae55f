"""The search, as turns of one loop: propose candidates, evaluate them, choose, and perhaps descend.

XLA compiles every call of the solver anew. In this loop all stages share two: one for
values alone, and one for the descents.

A descent that runs into a region where the metric is NaN ends at that wall, whether or not the other variables are at
their best. So the last stages look for walls, and if there are any, the search goes on along them.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import precision
from jlc.numerics.vmapping import any_in_batch, batched_like
from jlc.search.descent import descend, resolution
from jlc.search.landscape import Landscape
from jlc.search.stable_rates import RATE
from jlc.search.starts import STARTS, choose_starts, seed_count, seeds_of
from jlc.search.variables import SIZES
from jlc.theory.status import Status

_BLOCK = 16
_MOST_NEIGHBOURS = 750
_MOST_MOVES = 50
_SLIDES = 2
_WALL_DISTANCE = 64
"""In units of a descent's resolution."""


class Best(NamedTuple):
    """Where a search ended."""

    values: Array
    metric: Array
    status: Array
    walls: Array
    """The `Status` just below each variable, and in a second row just above it."""


class _State(NamedTuple):
    best: Array
    metric: Array
    status: Array
    """With `metric`, those of `best` once it has been chosen among candidates."""
    walls: Array
    points: Array
    """Where the descents start, and then where they ended."""
    objectives: Array
    fixed: Array
    """Which variables the descents leave alone."""


class _Candidates(NamedTuple):
    values: Array
    metrics: Array
    statuses: Array
    objectives: Array


class _Stage(NamedTuple):
    """Both functions take the landscape, the state, and a mask of variables for this turn."""

    propose: Callable[[Landscape, _State, Array], Array]
    choose: Callable[[Landscape, _State, Array, _Candidates], _State]
    descends: bool = False
    repeats: bool = False
    """Whether it goes on until the best point stays."""


class _Turn(NamedTuple):
    stage: _Stage
    mask: np.ndarray
    needs_wall: bool = False
    """Whether the search ends before this turn unless it has met a wall."""


def search(landscape: Landscape, integer: bool) -> Best:
    """The best point of one problem, without derivatives."""
    size = len(landscape.variables)
    schedule = _schedule(landscape, integer)
    stages = list(dict.fromkeys(turn.stage for turn in schedule))
    kinds = jnp.array([stages.index(turn.stage) for turn in schedule])
    masks = jnp.array([turn.mask for turn in schedule])
    needs_wall = jnp.array([turn.needs_wall for turn in schedule] + [False])
    whole = landscape.named(*SIZES) & integer
    descends = jnp.array([stage.descends for stage in stages])
    repeats = jnp.array([stage.repeats for stage in stages])
    most_blocks = math.ceil(max(seed_count(size), len(_offsets(landscape)) if integer else 0) / _BLOCK)
    # A descent stops just short of a plateau's edge, so the first ones keep a little budget for the last step.
    reserving = replace(landscape, budget=landscape.budget * (1 - 2048 * precision().eps))

    def propose(stage: _Stage, state: _State, mask: Array) -> tuple[Array, int]:
        values = stage.propose(reserving if stage is _EXPLORE else landscape, state, mask)
        filler = jnp.broadcast_to(values[0], (most_blocks * _BLOCK - len(values), size))
        return jnp.concatenate([values, filler]), math.ceil(len(values) / _BLOCK)

    def take_turn(loop: tuple[Array, Array, _State]) -> tuple[Array, Array, _State]:
        turn, moves, before = loop
        kind = kinds[turn]
        mask = masks[turn]
        proposed = jax.lax.switch(kind, [partial(propose, stage) for stage in stages], before, mask)
        candidates = _evaluate(landscape, *proposed)
        state = jax.lax.switch(kind, [partial(stage.choose, landscape) for stage in stages], before, mask, candidates)
        budget = jnp.where(turn == 0, reserving.budget, landscape.budget)
        descend_all = partial(_descend_all, replace(landscape, budget=budget))
        state = jax.lax.cond(descends[kind], descend_all, lambda state: state, state)
        again = repeats[kind] & any_in_batch(state.best != before.best) & (moves < _MOST_MOVES)
        turn += ~again
        finished = needs_wall[turn] & ~any_in_batch(_is_walled(state) & ~whole)
        return jnp.where(finished, len(schedule), turn), moves + again, state

    # Whole numbers take two descents from each start: one for rounding down, and one for rounding up.
    descents = 2 * STARTS if integer else STARTS
    zero = jnp.zeros((), jnp.int32)
    first = _State(
        best=jnp.zeros(size),
        metric=jnp.zeros(()),
        status=zero,
        walls=jnp.zeros((2, size), jnp.int32),
        points=jnp.zeros((descents, size)),
        objectives=jnp.zeros(descents),
        fixed=jnp.zeros(size, bool),
    )
    _, _, last = jax.lax.while_loop(lambda loop: loop[0] < len(schedule), take_turn, (zero, zero, first))
    return Best(last.best, last.metric, last.status, last.walls)


def _evaluate(landscape: Landscape, values: Array, blocks: Array) -> _Candidates:
    """Only the first `blocks` of the values are solved. The rest repeat the first value."""

    def solve_block(index: Array, results: tuple[Array, Array]) -> tuple[Array, Array]:
        block = jax.vmap(landscape.evaluate)(jax.lax.dynamic_slice_in_dim(values, index * _BLOCK, _BLOCK))
        return jax.tree.map(
            partial(jax.lax.dynamic_update_slice_in_dim, start_index=index * _BLOCK, axis=0), results, block
        )

    nothing = batched_like(jnp.zeros(len(values)), landscape)
    results = jax.lax.fori_loop(0, blocks, solve_block, (nothing, nothing.astype(jnp.int32)))
    is_solved = np.arange(len(values)) < blocks * _BLOCK
    metrics, statuses = (jnp.where(is_solved, result, result[0]) for result in results)
    return _Candidates(values, metrics, statuses, jax.vmap(landscape.penalised)(values, metrics))


def _schedule(landscape: Landscape, integer: bool) -> list[_Turn]:
    sizes = landscape.named(*SIZES)
    whole = sizes & integer
    each = np.eye(sizes.size, dtype=bool)
    turns = [_Turn(_EXPLORE, np.zeros_like(sizes))]
    if integer:
        turns += [_Turn(_ROUND, mask) for mask in each[sizes]]
        turns.append(_Turn(_WALK, sizes))
        if not sizes.all():
            turns.append(_Turn(_ADAPT, sizes))
    snap = _Stage(partial(_bounds_and_sides, integer=integer), _keep_best_and_walls)
    snaps = [_Turn(snap, mask) for mask in each]
    if landscape.named("width").any():
        # Tied widths can only move together, so that is tried first.
        snaps.insert(0, _Turn(snap, landscape.named("width")))
    turns += snaps
    if (~whole).sum() > 1:
        # The first descent follows the walls, and the second may leave them.
        turns += _SLIDES * [_Turn(_ADAPT, whole, needs_wall=True), _Turn(_ADAPT, whole), *snaps]
    return turns


def _descend_all(landscape: Landscape, state: _State) -> _State:
    def from_start(values: Array) -> tuple[Array, Array]:
        free = landscape.fixing(values, state.fixed)
        end = descend(free, free.encode(values), "starts")
        return free.decode(end.x), end.objective

    points, objectives = jax.vmap(from_start, axis_name="starts")(state.points)
    return state._replace(best=points[_best_of(landscape, points, objectives)], points=points, objectives=objectives)


def _best_of(landscape: Landscape, candidates: Array, objectives: Array) -> Array:
    """The index of the best values. A tie goes to fewer weights, then to fewer samples, then to the first."""
    tied = objectives <= objectives.min() + 256 * precision().eps
    parameters = jnp.where(tied, jax.vmap(landscape.parameters)(candidates), jnp.inf)
    sizes = jnp.where(landscape.named(*SIZES), candidates, 0).sum(1)
    return jnp.where(tied & (parameters <= parameters.min()), sizes, jnp.inf).argmin()


def _keep_best(landscape: Landscape, state: _State, _: Array, candidates: _Candidates) -> _State:
    best = _best_of(landscape, candidates.values, candidates.objectives)
    return state._replace(
        best=candidates.values[best], metric=candidates.metrics[best], status=candidates.statuses[best]
    )


def _keep_best_and_walls(landscape: Landscape, state: _State, mask: Array, candidates: _Candidates) -> _State:
    """Choose among what `_bounds_and_sides` proposed. The two sides only tell of walls."""
    sides = candidates.statuses[:2, None]
    chosen = _keep_best(landscape, state, mask, _Candidates(*(field[2:6] for field in candidates)))
    between_sides = (candidates.values[0] < chosen.best) & (chosen.best < candidates.values[1])
    stayed = ((chosen.best == state.best) | between_sides).all() & (chosen.status == Status.OK)
    return chosen._replace(walls=jnp.where(mask, jnp.where(stayed, sides, Status.OK), state.walls).astype(jnp.int32))


def _is_walled(state: _State) -> Array:
    return (state.walls != Status.OK).any(0)


def _start_from_seeds(landscape: Landscape, state: _State, _: Array, seeds: _Candidates) -> _State:
    count = seed_count(len(landscape.variables))
    starts = choose_starts(landscape, seeds.values[:count], seeds.objectives[:count])
    return state._replace(points=starts.repeat(len(state.points) // STARTS, axis=0))


def _round_both_ways(landscape: Landscape, state: _State, mask: Array, _: _Candidates) -> _State:
    """Keep the better of each pair of descents, and round its next size down and up."""

    def better(pair: Array, objectives: Array) -> Array:
        return pair[_best_of(landscape, pair, objectives)]

    kept = jax.vmap(better)(state.points.reshape(STARTS, 2, -1), state.objectives.reshape(STARTS, 2))[:, None]
    branches = jnp.where(mask, jnp.concatenate([jnp.floor(kept), jnp.ceil(kept)], axis=1), kept)
    return state._replace(points=branches.reshape(state.points.shape), fixed=state.fixed | mask)


def _neighbours(landscape: Landscape, state: _State, _: Array) -> Array:
    """Walking to the best of these spends what rounding left over."""
    return jnp.clip(state.best + _offsets(landscape), landscape.low, landscape.high)


def _offsets(landscape: Landscape) -> np.ndarray:
    """Moves that fill as large a cube as is affordable or, with many sizes, change two at a time."""
    sizes = landscape.named(*SIZES)
    count = max(int(sizes.sum()), 1)
    radius = min(int((_MOST_NEIGHBOURS ** (1 / count) - 1) / 2), 12)
    if radius > 0:
        moves = np.array(list(itertools.product(sorted(range(-radius, radius + 1), key=abs), repeat=count)))
    else:
        single = np.vstack([np.zeros(count), np.eye(count), -np.eye(count)])
        moves = np.array([a + b for a, b in itertools.combinations_with_replacement(single, 2)])
    return np.pad(moves, ((0, 0), (0, sizes.size - count)))


def _bounds_and_sides(landscape: Landscape, state: _State, mask: Array, integer: bool) -> Array:
    """Some variables just to either side, and then at the edge of their plateau and at their bounds.

    There a gradient says little. Of those four, the first wins a tie.
    """
    sizes = landscape.named(*SIZES)
    signs = np.array([[-1], [1]])
    shift = signs * _WALL_DISTANCE * resolution() * jnp.maximum(state.best, landscape.named("depth"))
    sides = jnp.clip(state.best + jnp.where(sizes & integer, signs, shift), landscape.low, landscape.high)

    edges = landscape.plateau_edges(state.best)
    edges = jnp.clip(jnp.ceil(edges) if integer else edges, landscape.low, landscape.high)
    # A ridge or a prior variance that makes no difference stays as the caller had it.
    preferred = jnp.where(sizes, edges, landscape.start())
    return jnp.where(mask, jnp.vstack([sides, preferred, landscape.low, state.best, landscape.high]), state.best)


def _only_the_best(landscape: Landscape, state: _State, _: Array) -> Array:
    return state.best[None]


def _start_from_the_best(landscape: Landscape, state: _State, mask: Array, _: _Candidates) -> _State:
    """Variables at a wall are fixed too, this once. To fix a rate would change which rate it stands for."""
    fixed = mask | (_is_walled(state) & ~landscape.named(RATE))
    points = jnp.broadcast_to(state.best, state.points.shape)
    return state._replace(points=points, fixed=fixed, walls=jnp.zeros_like(state.walls))


_EXPLORE = _Stage(lambda landscape, state, mask: seeds_of(landscape), _start_from_seeds, descends=True)
_ROUND = _Stage(_only_the_best, _round_both_ways, descends=True)
_WALK = _Stage(_neighbours, _keep_best, repeats=True)
_ADAPT = _Stage(_only_the_best, _start_from_the_best, descends=True)
