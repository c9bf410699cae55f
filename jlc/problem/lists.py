"""A list of eigenvalues, zeros and all, as the few positive nodes that a solver sums over."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, for_kernel, is_concrete, namespace, on_host, precision
from jlc.numerics.compression import compress, compress_concrete, is_short
from jlc.numerics.marks import mark, truncation
from jlc.numerics.memory import remembered
from jlc.numerics.nodes import Nodes

_CONCRETE_GAP = 0.75
_TRACED_GAP = 0.3
"""A sharp top resolves eigenvalues that lie within ε to these powers of the largest."""


class WeightedList(NamedTuple):
    """Eigenvalues s, with their weights."""

    values: Floats
    weights: Floats
    power: Floats | None
    """weights·w²·s, or `None` for a teacher of w = 1."""


@remembered
def compress_list(given: WeightedList, *, sharp_top: bool = False, fixed_power: bool = False) -> tuple[Nodes, Floats]:
    """Nodes for the positive eigenvalues, and their share of all. NaN weights mark a traced list that is not valid.

    `sharp_top` keeps the largest eigenvalues apart, as large steps of gradient descent need.
    `fixed_power` says that the power stays as it is when an eigenvalue changes, and not the teacher's coordinate.
    """
    given, valid = _validated(on_host(given))
    positive = _without_zeros(given)
    values, weights, power = _compress_with_sharp_top(positive) if sharp_top else _compress(positive)
    if power is None:
        power = weights * values

    xp = namespace(given)
    total = positive.weights.sum()
    at_zero = 0 if positive is given else xp.where(given.values > 0, 0, given.weights).sum()
    origin = None if is_concrete(given.values) else _moments_at_zero(given, fixed_power) / total
    spoiled = xp.where(valid, 0, np.nan)
    nodes = Nodes(for_kernel(values), weights / total + spoiled, power / total + spoiled, origin)
    return nodes, xp.asarray(total / (total + at_zero))


@remembered
def without_sharp_top(sharp: Nodes) -> Nodes:
    """About half as many nodes, if they are concrete, for a solver that need not tell the largest eigenvalues apart."""
    if not is_concrete(sharp) or sharp.origin is not None or not np.isfinite(sharp.nodes).all():
        return sharp
    values = np.asarray(sharp.nodes, float)
    nodes, (weights, squares) = compress_concrete(values, np.array([sharp.weights, sharp.power / values], float))
    return Nodes(for_kernel(nodes), weights, squares * nodes) if nodes.size < 0.7 * values.size else sharp


@remembered
def compress_finely(given: WeightedList) -> tuple[Nodes, Floats]:
    """For a concrete list: narrow cells in its top three decades, where momentum makes modes ring."""
    positive = _without_zeros(given)
    is_high = positive.values > 1e-3 * positive.values[positive.weights > 0].max()
    high = jax.tree.map(lambda row: row[is_high], positive)
    parts = [_compress(high, gap=float(precision().eps) ** _CONCRETE_GAP, fineness=8)]
    if not is_high.all():
        parts.append(_compress(jax.tree.map(lambda row: row[~is_high], positive)))
    values, weights, power = (np.concatenate(rows) for rows in zip(*parts, strict=True))
    total = positive.weights.sum()
    return Nodes(
        for_kernel(values), for_kernel(weights / total), for_kernel(power / total)
    ), total / given.weights.sum()


def _validated(given: WeightedList) -> tuple[WeightedList, Floats | np.bool_]:
    """The list, with harmless numbers in place of traced ones that are not valid, and whether it is valid."""
    xp = namespace(given)
    valid = ((given.values > 0) & (given.weights > 0)).any()
    for row in given:
        if row is not None:
            # The extremes say as much as every entry, NaN included.
            valid = valid & (row.min() >= 0) & (row.max() < np.inf)
    if xp is np:
        if not valid:
            raise ValueError("a spectrum must have finite, non-negative nodes and weights, not all of them zero")
        return given, valid
    values = given.values if is_concrete(given.values) else mark(given.values, valid, 1.0)
    power = None if given.power is None else mark(given.power, valid, 1.0)
    return WeightedList(values, mark(given.weights, valid, 1.0), power), valid


def _without_zeros(given: WeightedList) -> WeightedList:
    """A traced list keeps its length, so its zeros become copies of the largest value that have no weight."""
    positive = given.values > 0
    if is_concrete(positive):
        return given if positive.all() else jax.tree.map(lambda row: row[positive], given)
    largest = jax.lax.stop_gradient(given.values.max())
    power = None if given.power is None else jnp.where(positive, given.power, 0)
    return WeightedList(jnp.where(positive, given.values, largest), jnp.where(positive, given.weights, 0), power)


def _moments_at_zero(given: WeightedList, fixed_power: bool) -> Array:
    """`Nodes.origin`. It gives a zero eigenvalue two orders of derivatives, or one if it holds power."""
    s = given.values
    zero = s == 0
    first = given.weights * s
    power = first if given.power is None else given.power
    beyond = truncation(s, zero, 2)
    if fixed_power:
        # The task counts this power as noise. What is left is the part that is learned as s leaves 0.
        teacher = [jnp.zeros_like(s), power * (s + truncation(s, zero & (power > 0), 1))]
    else:
        teacher = [power, power * s]
    terms = jnp.array([[first, first * s + beyond], teacher])
    return jnp.where(zero, terms, 0).sum(-1)


def _compress(given: WeightedList, gap: float | None = None, fineness: int = 1) -> WeightedList:
    """Interpolate in log s or, given a `gap`, in the logarithm of the odds s/(edge − s).

    The edge lies that far above the top. Cells then shrink towards it, as they do towards 0. A power of that
    variable narrows them by the factor `fineness`.
    """
    values, weights, power = given
    edge = None
    variable = values
    if gap is not None:
        xp = namespace(values, weights)
        # Values without weight do not count, unless no others are left.
        top = xp.where(weights == 0, values.min(), values).max()
        top = top if xp is np else jax.lax.stop_gradient(top)
        edge = top * (1 + gap)
        values = xp.where(values > top, top, values)
        variable = values / (edge - values)
    variable = variable**fineness
    if is_short(variable):
        return WeightedList(values, weights, power)

    # The weight w² keeps more digits than w²s, as the functions that it multiplies vary less across a cell.
    # But dividing by values that have derivatives would cost far more.
    by_coordinates = is_concrete(values)
    rows = [weights]
    if power is not None:
        rows.append(power / values if by_coordinates else power)
    nodes, node_rows = compress(variable, namespace(rows).stack(rows))
    if fineness > 1:
        nodes = nodes ** (1 / fineness)
    if edge is not None:
        nodes = _from_odds(nodes, edge)
    if power is None:
        return WeightedList(nodes, node_rows[0], None)
    return WeightedList(nodes, node_rows[0], node_rows[1] * nodes if by_coordinates else node_rows[1])


def _from_odds(odds: Floats, edge: Floats) -> Floats:
    """Each form has an accurate derivative on its side. Infinite odds mark a list that was too wide, and stay so."""
    xp = namespace(odds, edge)
    share = xp.where(odds < 1, odds / (1 + odds), 1 - 1 / (1 + odds))
    return xp.where(odds == np.inf, np.inf, edge * share)


def _compress_with_sharp_top(given: WeightedList) -> WeightedList:
    """Large steps probe a spectrum from just above its largest eigenvalue, which the usual cells would blur."""
    if is_concrete(given.values, given.weights):
        return _compress(given, gap=float(precision().eps) ** _CONCRETE_GAP)
    # Traced weights decide which value is the top, so the values count as traced too.
    values = given.values + 0 * given.weights
    if is_short(values):
        return given
    # The top is a node of its own, which has its derivative. So the rest need a far less narrow gap.
    top = jnp.where(given.weights > 0, values, 0).argmax()
    is_top = np.arange(values.size) == top
    other_power = None if given.power is None else jnp.where(is_top, 0, given.power)
    others = WeightedList(values, jnp.where(is_top, 0, given.weights), other_power)
    rest = _compress(others, gap=float(precision().eps) ** _TRACED_GAP)
    return jax.tree.map(lambda nodes, listed: jnp.append(nodes, jnp.asarray(listed)[top]), rest, given)
