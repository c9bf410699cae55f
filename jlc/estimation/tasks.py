"""From a user's arrays to the modes of `Task.from_data`."""

import warnings

from numpy.typing import ArrayLike

from jlc.estimation.choices import prepared
from jlc.estimation.dependence import alarm
from jlc.estimation.kernels import MOST_ROWS, checked_kernel
from jlc.estimation.population import Modes, components_of, modes_of
from jlc.estimation.rows import checked_rows, class_labels


def estimate_modes(X: ArrayLike, y: ArrayLike, kernel: str | None = None, gamma: float | None = None) -> Modes:
    """With a warning if rows were left out."""
    given = checked_rows(X, y)
    for note in given.notes_on_copies():
        warnings.warn(note, stacklevel=3)
    rows = prepared(given, checked_kernel(kernel, gamma, given.X), standardize=False)[0].distinct()
    if rows.kernel is not None:
        rows = rows.take(rows.subset(MOST_ROWS))
    sample = components_of(rows)
    if reason := alarm(rows, class_labels(rows.y), {}, sample.best_ridge):
        raise ValueError(f"{reason}. These are arguments of Pilot, whose task is then the estimate")
    return modes_of(sample)
