"""What leave-one-out error settles before an estimate: whether to standardise, and a kernel's gamma."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from jlc.estimation.components import principal_components
from jlc.estimation.kernels import DISTANCES, PRECOMPUTED, Kernel
from jlc.estimation.rows import Rows

_MOST_ROWS = 1500
_MOST_KERNEL_ROWS = 600
_CLEAR_GAIN = 0.005
"""A smaller gain in error does not justify a change."""


class _Tried(NamedTuple):
    rows: Rows
    error: float


def prepared(given: Rows, kernel: Kernel | None, standardize: bool | None) -> tuple[Rows, list[str]]:
    """The rows, scaled and with their kernel, and notes on what was chosen. `standardize=None` leaves it open."""
    if kernel is not None and kernel.name == PRECOMPUTED:
        if standardize:
            raise ValueError("a precomputed kernel has no columns to standardise")
        return given._replace(kernel=kernel), []
    chooses_gamma = kernel is not None and kernel.gamma is None
    rows = (given.standardized() if standardize else given)._replace(kernel=kernel)
    notes = ["Standardised each column to variance 1."] if standardize else []
    if standardize is not None and not chooses_gamma:
        return rows, notes

    best = _best(rows)
    if standardize is None:
        other = _best(rows.standardized())
        errors = f"{other.error:.3g} standardised and {best.error:.3g} raw"
        if other.error < (1 - _CLEAR_GAIN) * best.error:
            best = other
            notes.append(f"Standardised each column to variance 1: the leave-one-out error is {errors}.")
        else:
            notes.append(f"Kept the columns in their own units: the leave-one-out error is {errors}.")
    if chooses_gamma and best.rows.kernel is not None:
        notes.append(f"Chose gamma = {best.rows.kernel.gamma:.3g} by leave-one-out error.")
    return best.rows, notes


def _best(rows: Rows) -> _Tried:
    """With the best gamma, if that is open: from about 1/distance, halve or double it while that helps."""
    kernel = rows.kernel
    distinct = rows.distinct()
    subset = distinct.take(distinct.subset(_MOST_ROWS if kernel is None else _MOST_KERNEL_ROWS))

    def tried(kernel: Kernel | None) -> _Tried:
        sample = principal_components(subset._replace(kernel=kernel))
        return _Tried(rows._replace(kernel=kernel), float(sample.left_out.losses(sample.best_ridge).mean()))

    if kernel is None or kernel.gamma is not None:
        return tried(kernel)
    distances = pdist(subset.X, DISTANCES[kernel.name])  # pyright: ignore[reportArgumentType, reportCallIssue]
    if not distances.any():
        raise ValueError("every column of X is constant, so there is nothing to learn from")
    start = 2.0 ** round(-np.log2(np.median(distances[distances > 0])))
    best = tried(kernel._replace(gamma=start))
    for factor in 2, 0.5:
        for gamma in start * float(factor) ** np.arange(1, 8):
            candidate = tried(kernel._replace(gamma=float(gamma)))
            if candidate.error > (1 - _CLEAR_GAIN) * best.error:
                break
            best = candidate
        if best.rows.kernel != kernel._replace(gamma=start):
            break
    return best
