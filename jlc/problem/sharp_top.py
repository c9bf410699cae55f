"""A compression that keeps the top of a spectrum, for large steps of gradient descent."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, namespace, on_host, precision
from jlc.numerics.measures import Measure
from jlc.numerics.nodes import Nodes
from jlc.problem.lists import compress_list
from jlc.problem.spectra import Empirical, Spectrum


def with_sharp_top(spectrum: Spectrum, teacher: Any) -> tuple[Measure, Numbers]:
    """Large steps probe a spectrum from just above its largest eigenvalue, which the usual cells would blur."""
    values, weights = on_host(spectrum._list())
    tilts = [] if teacher is None else [teacher**2]
    if is_concrete(values, weights):
        return _compress_odds(values, weights, tilts, float(precision().eps) ** 0.75)
    # Values that have no derivatives are compressed from a shorter length on.
    values = jnp.asarray(values) + 0 * weights
    plain, rank = Empirical(values, weights)._measure(teacher)
    if isinstance(plain, Nodes) and plain.nodes.size == values.size:
        return plain, rank
    # Derivatives lose the digits that the edge's gap has, so it is wider, and the top is a node of its own.
    top = jnp.where(weights > 0, values, 0).argmax()
    value, share = values[top], jnp.asarray(weights)[top] / (rank * weights.sum())
    others = jnp.where(np.arange(values.size) == top, 0, weights)
    rest, _ = _compress_odds(values, others, tilts, float(precision().eps) ** 0.3)
    tilt = jnp.asarray(tilts[0])[top] if tilts else 1
    return Nodes(
        jnp.append(rest.nodes, value),
        jnp.append(rest.weights * (1 - share), share),
        jnp.append(rest.tilted * (1 - share), share * tilt),
        None if rest.origin is None else rest.origin * (1 - share),
    ), rank


def _compress_odds(values: Numbers, weights: Numbers, tilts: list[Numbers], gap: float) -> tuple[Nodes, Numbers]:
    """Compress s/(edge − s), for an edge `gap` above the top. Cells then shrink towards it as they do towards 0."""
    xp = namespace(values, weights)
    top = xp.where(weights == 0, 0, values).max()
    edge = (top if xp is np else jax.lax.stop_gradient(top)) * (1 + gap)
    values = xp.where(values > top, top, values)
    odds, rows, origin, rank = compress_list(values / (edge - values), weights, tilts)
    if origin is not None:
        first, second = origin[np.array([0, -1])].T
        origin = xp.stack([edge * (first - second), edge**2 * second], axis=1)
    # Infinite nodes mark a list that was too wide.
    return Nodes(xp.where(odds == np.inf, np.inf, edge * (odds / (1 + odds))), rows[0], rows[-1], origin), rank
