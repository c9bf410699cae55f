"""A list of eigenvalues, zeros and all, as a few positive nodes."""

from typing import NamedTuple

import jax
import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, namespace, on_host
from jlc.numerics.compression import compress
from jlc.numerics.marks import mark
from jlc.problem.checks import FINITE


class CompressedList(NamedTuple):
    nodes: Numbers
    rows: Numbers
    """The weights, which sum to 1, and then the weights times each tilt. NaN if a traced list was not valid."""
    origin: Numbers | None
    """For traced values: each row's Σws and Σws² over the zeros, which have derivatives."""
    rank: Numbers


def compress_list(values: Numbers, weights: Numbers, tilts: list[Numbers]) -> CompressedList:
    """Compress the positive `values`. Each of `tilts` has a factor for every weight."""
    values, weights, tilts = on_host((values, weights, tilts))
    xp = namespace(values, weights, tilts)
    # The extremes say as much as every entry, NaN included.
    extremes = xp.stack([extreme for row in (values, weights, *tilts) for extreme in (row.min(), row.max())])
    positive, origin = values > 0, None
    valid = FINITE.holds(extremes).all() & (extremes[:4] >= 0).all() & (positive & (weights > 0)).any()
    if xp is np and not valid:
        raise ValueError("a spectrum must have finite, non-negative nodes and weights, not all of them zero")
    if xp is not np:
        weights, tilts = mark(weights, valid, 1.0), [mark(tilt, valid, 1.0) for tilt in tilts]
        values = values if is_concrete(values) else mark(values, valid, 1.0)
        positive = values > 0

    rows = xp.stack([weights, *(weights * tilt for tilt in tilts)])
    at_zero = 0 if is_concrete(values) and positive.all() else xp.where(positive, 0, weights).sum()
    if not is_concrete(values):
        origin = xp.where(positive, 0, rows[:, None] * xp.stack([values, values**2])).sum(-1)
        values, rows = xp.where(positive, values, jax.lax.stop_gradient(values.max())), xp.where(positive, rows, 0)
    elif not positive.all():
        values, rows = values[positive], rows[:, positive]
    kept = rows[0].sum()
    nodes, rows = compress(values, rows)
    rows = rows / kept + xp.where(valid, 0, np.nan)
    return CompressedList(nodes, rows, None if origin is None else origin / kept, xp.asarray(kept / (kept + at_zero)))
