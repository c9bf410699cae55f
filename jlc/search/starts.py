"""Where descents begin: the best of a spread of points, from every phase."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import precision
from jlc.search.descent import restore_feasibility
from jlc.search.landscape import Landscape

STARTS = 8
_MOST_SEEDS = 256
_PHASES = 3


def seed_count(variables: int) -> int:
    """How many seeds there are, with the two corners and the caller's own point."""
    return min(64 * variables, _MOST_SEEDS) + 3


def seeds_of(landscape: Landscape) -> Array:
    """Values spread over the box, and moved within the budget."""
    low, high = landscape.bounds()
    count = len(landscape.variables)
    # Stretched, so that some of the points lie on each face of the box.
    shares = np.clip(_kronecker_sequence(seed_count(count) - 3, count) * 1.2 - 0.1, 0, 1)
    seeds = low + shares * (high - low)

    # The narrowest layer sets the phase, so independent widths would seldom all be wide.
    widths = landscape.named("width")
    if widths.sum() > 1:
        narrowest = low[widths].min()
        common = narrowest + shares[:, widths.argmax(), None] * (high[widths].max() - narrowest)
        seeds = jnp.where(widths & (np.arange(len(shares)) % 2 == 0)[:, None], common, seeds)
    seeds = jnp.concatenate([seeds, jnp.stack([low, high, landscape.encode(landscape.start())])])
    return jax.vmap(lambda x: landscape.decode(restore_feasibility(landscape, x)[0]))(seeds)


def _kronecker_sequence(length: int, dimension: int) -> np.ndarray:
    """Points of low discrepancy in the unit cube. Importing scipy.stats.qmc would add half a second to a search."""
    golden_ratio = 2.0
    for _ in range(40):
        golden_ratio = (1 + golden_ratio) ** (1 / (dimension + 1))
    return (np.arange(length)[:, None] * golden_ratio ** -np.arange(1, dimension + 1) + 0.5) % 1


def choose_starts(landscape: Landscape, seeds: Array, objectives: Array) -> Array:
    """The best seed in each phase, and then good ones far from those."""
    low, high = landscape.bounds()
    positions = landscape.encode(seeds) / jnp.where(high > low, high - low, 1)
    phases = jax.vmap(lambda values: _phase(landscape, values))(seeds)
    # All ridges or times that are too small to matter tie. The greatest of them lies next to the basin.
    tie_break = 1024 * precision().eps * jnp.where(landscape.may_vanish(), positions, 0).sum(1)
    ranking = jnp.minimum(objectives - tie_break, precision().max)

    def pick(available: Array, turn: Array) -> tuple[Array, Array]:
        wrong_phase = (phases != turn) & (turn < _PHASES)
        penalty = 4 * jnp.isinf(objectives) + 2 * ~available + wrong_phase
        best = jnp.where(penalty == penalty.min(), ranking, jnp.inf).argmin()
        near = (jnp.abs(positions - positions[best]).max(1) < 0.2) & (phases == phases[best])
        return available & ~near, seeds[best]

    return jax.lax.scan(pick, jnp.ones(len(seeds), bool), jnp.arange(STARTS))[1]


def _phase(landscape: Landscape, values: Array) -> Array:
    """0 before the threshold. Past it, 1 if a free width is the bottleneck and 2 if not."""
    least, least_fixed = landscape.capacities(values)
    return jnp.where(landscape.at(values).n_samples < least, 0, jnp.where(least < 0.999 * least_fixed, 1, 2))
