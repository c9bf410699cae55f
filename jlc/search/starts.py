"""Where descents begin: the best of a spread of points, from every phase."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.search.descent import feasible
from jlc.search.landscape import Landscape

STARTS = 8
_MOST_SEEDS = 256


def choose_starts(landscape: Landscape, values: Array, scores: Array) -> Array:
    """Of the seeds' values: the best in each phase, and then good ones far from those."""
    low, high, seeds = landscape.encode(landscape.low), landscape.encode(landscape.high), landscape.encode(values)
    phases = jax.vmap(lambda v: _phase(landscape, v))(values)
    ranking = jnp.argsort(jnp.argsort(scores))
    positions = seeds / jnp.where(high > low, high - low, 1)

    def pick(open_seeds: Array, turn: Array) -> tuple[Array, Array]:
        penalty = 2 * ~open_seeds + ((phases != turn) & (turn < 3)) + 4 * jnp.isinf(scores)
        best = (ranking + len(seeds) * penalty).argmin()
        near = (jnp.abs(positions - positions[best]).max(1) < 0.2) & (phases == phases[best])
        return open_seeds & ~near, values[best]

    return jax.lax.scan(pick, jnp.ones(len(seeds), bool), jnp.arange(STARTS))[1]


def _phase(landscape: Landscape, values: Array) -> Array:
    """0 before the threshold. Past it, 1 if a free width is the bottleneck and 2 if not."""
    least, fixed = landscape.capacities(values)
    return jnp.where(landscape.at(values).n_samples < least, 0, jnp.where(least < 0.999 * fixed, 1, 2))


def seed_count(variables: int) -> int:
    """How many seeds there are, with the two corners and the caller's own point."""
    return min(64 * variables, _MOST_SEEDS) + 3


def seeds_of(landscape: Landscape) -> Array:
    """Values spread over the box, and moved within the budget."""
    low, high, count = landscape.encode(landscape.low), landscape.encode(landscape.high), len(landscape.variables)
    # A Kronecker sequence, stretched so that some of it lies on each face of the box.
    # Importing scipy.stats.qmc for one would add half a second to the first search.
    golden = 2.0
    for _ in range(40):
        golden = (1 + golden) ** (1 / (count + 1))
    steps = np.arange(seed_count(count) - 3)[:, None] * golden ** -np.arange(1, count + 1)
    shares = np.clip((steps + 0.5) % 1 * 1.2 - 0.1, 0, 1)
    seeds = low + shares * (high - low)

    # The narrowest layer sets the phase, so independent widths would seldom all be wide.
    widths = landscape.named("width")
    if widths.sum() > 1:
        narrowest, widest = low[widths].min(), high[widths].max()
        common = narrowest + shares[:, widths.argmax(), None] * (widest - narrowest)
        seeds = jnp.where(widths & (np.arange(len(shares)) % 2 == 0)[:, None], common, seeds)
    seeds = jnp.concatenate([seeds, jnp.stack([low, high, landscape.encode(landscape.start())])])
    return jax.vmap(lambda x: landscape.decode(feasible(landscape, x)[0]))(seeds)
