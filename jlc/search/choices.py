"""Discrete decisions after a descent: ties, bounds and whole numbers."""

import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import precision
from jlc.search.descent import descend
from jlc.search.landscape import Landscape
from jlc.search.variables import SIZES

_MOST_NEIGHBOURS = 750
_MOST_MOVES = 50


def best_of(landscape: Landscape, candidates: Array, scores: Array) -> Array:
    """The index of the best values. A tie goes to fewer weights, then to fewer samples, then to the first."""
    tied = scores <= scores.min() + 256 * precision().eps
    parameters = jnp.where(tied, jax.vmap(landscape.parameters)(candidates), jnp.inf)
    sizes = jnp.where(landscape.named(*SIZES), candidates, 0).sum(1)
    return jnp.where(parameters <= parameters.min(), sizes, jnp.inf).argmin()


def snap(landscape: Landscape, values: Array, integer: bool) -> tuple[Array, Array, Array]:
    """Try each variable at its bounds and at the edge of its plateau, where a gradient says little.

    Returns the values, and the metric and the solver's status there.
    """
    sizes, indices = landscape.named(*SIZES), np.arange(values.size)

    def try_variable(values: Array, moving: Array) -> tuple[Array, tuple[Array, Array]]:
        edges = landscape.plateau_edges(values)
        edges = jnp.clip(jnp.ceil(edges) if integer else edges, landscape.low, landscape.high)
        # A ridge or a prior variance that makes no difference stays as the caller had it.
        options = jnp.stack([jnp.where(sizes, edges, landscape.start()), values, landscape.low, landscape.high])
        candidates = jnp.where(moving, options, values)
        prediction = jax.vmap(landscape.predict)(candidates)
        metrics = getattr(prediction, landscape.metric)
        best = best_of(landscape, candidates, jax.vmap(landscape.judge)(candidates, metrics))
        return candidates[best], (metrics[best], prediction.status[best])

    # Tied widths can only move together, so that is tried first.
    turns = jnp.vstack([landscape.named("width"), indices[:, None] == indices])
    values, (metrics, statuses) = jax.lax.scan(try_variable, values, turns)
    return values, metrics[-1], statuses[-1]


def pinned(landscape: Landscape, values: Array, which: Array | np.ndarray) -> Landscape:
    """The landscape with some variables held at their values."""
    low, high = (jnp.where(which, values, bound) for bound in (landscape.low, landscape.high))
    return replace(landscape, low=low, high=high)


def round_sizes(landscape: Landscape, optima: Array) -> Array:
    """Whole sizes near the best of several optima.

    Each size is rounded in turn, down or up, while the variables after it adapt.
    """
    sizes = landscape.named(*SIZES)
    indices = np.arange(sizes.size)

    def adapt(values: Array, fixed: Array | np.ndarray) -> tuple[Array, Array]:
        rest = pinned(landscape, values, fixed)
        end = descend(rest, rest.encode(values))
        return rest.decode(end.x), end.score

    def round_next(state: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], None]:
        values = state[0]
        branches = jnp.where(indices == index, jnp.stack([jnp.floor(values), jnp.ceil(values)]), values)
        candidates, scores = jax.vmap(adapt, (0, None))(branches, indices <= index)
        best = best_of(landscape, candidates, scores)
        return (candidates[best], scores[best]), None

    candidates, scores = jax.vmap(lambda v: jax.lax.scan(round_next, (v, jnp.zeros(())), jnp.array(indices[sizes]))[0])(
        optima
    )
    values = _walk(landscape, candidates[best_of(landscape, candidates, scores)])
    return values if sizes.all() else adapt(values, sizes)[0]


def _walk(landscape: Landscape, values: Array) -> Array:
    """Move to the best whole-number neighbour until none is better. This spends what rounding left over."""
    sizes = landscape.named(*SIZES)
    moves = _moves(int(sizes.sum()))
    offsets = np.pad(moves, ((0, 0), (0, sizes.size - moves.shape[1])))

    def move(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        candidates = jnp.clip(state[0] + offsets, landscape.low, landscape.high)
        best = candidates[best_of(landscape, candidates, jax.vmap(landscape.score)(candidates))]
        return best, (best != state[0]).any(), state[2] + 1

    return jax.lax.while_loop(lambda s: s[1] & (s[2] < _MOST_MOVES), move, (values, jnp.array(True), jnp.array(0)))[0]


def _moves(count: int) -> np.ndarray:
    """Offsets that fill as large a cube as is affordable or, with many sizes, change two at a time."""
    radius = min(int((_MOST_NEIGHBOURS ** (1 / count) - 1) / 2), 12)
    if radius:
        return np.array(list(itertools.product(sorted(range(-radius, radius + 1), key=abs), repeat=count)))
    single = np.vstack([np.zeros(count), np.eye(count), -np.eye(count)])
    return np.array([a + b for a, b in itertools.combinations_with_replacement(single, 2)])
