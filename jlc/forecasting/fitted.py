"""Rows with their estimate: what every forecast starts from."""

import functools

import numpy as np

from jlc.estimation.population import components_of, modes_of
from jlc.estimation.rows import Rows, is_one_hot
from jlc.files.datasets import may_code_classes
from jlc.problem.tasks import Task

_ROWS_FOR_A_CLASS = 10


class Fitted:
    """The distinct rows, their principal components, and the population estimated from them.

    `classes` is the user's word on the target, if any. `seed` draws the subsets of the real fits.
    """

    def __init__(self, given: Rows, seed: list[int], classes: bool | None = None) -> None:
        self.rows, self.seed = given.distinct(), seed
        self.size = len(self.rows.X)
        self.sample = components_of(self.rows)
        self.modes = modes_of(self.sample)
        self.task = Task.from_kernel(*self.modes[:4])
        self.labels = None if classes is False else _labels(self.rows.y)
        """Each row's class, if the target has classes."""
        self.notes = (*given.notes_on_copies(), *self._on_signal(), *self._on_classes())

    @functools.cached_property
    def variance(self) -> float:
        """The target's, averaged over its columns."""
        return float(self.rows.y.var(0).mean())

    def _on_signal(self) -> list[str]:
        if not self.modes.has_signal:
            return [
                "These rows show no linear relation between the features and the target, so the forecast takes the "
                f"target as noise{'' if self.labels is None else ' and gives no accuracy'}. The interval allows for a "
                "relation too weak to see yet."
            ]
        return [
            "With no more rows than columns, noise cannot be told from signal that is not learned yet. "
            "Far forecasts assume that the trend of the leading components goes on."
        ] * (self.sample.dim >= self.sample.samples)

    def _on_classes(self) -> list[str]:
        if self.labels is None:
            return []
        counts = np.bincount(self.labels)
        if counts.mean() >= _ROWS_FOR_A_CLASS:
            return []
        # Good and Turing's estimate.
        unseen = (counts == 1).sum() / self.size
        missing = f", and about {unseen:.0%} of new rows may be of classes that are not here" * bool(unseen >= 0.01)
        return [
            f"{self.size:,} rows are few for {len(counts)} classes: the accuracy is rough{missing}. Forecast again "
            f"from {_ROWS_FOR_A_CLASS * len(counts):,} rows or more."
        ]


def notes_on_codes(y: np.ndarray) -> list[str]:
    """For a numeric target that may hold class codes."""
    if y.shape[1] > 1 or not may_code_classes(y):
        return []
    return [
        f"The target holds {len(np.unique(y))} whole numbers, and is taken as a number. If they code classes, "
        "pass classes=True to Pilot, or pass them as text."
    ]


def _labels(y: np.ndarray) -> np.ndarray | None:
    """Classes are one-hot rows, or a single column of two values: its fit has the same decisions as theirs."""
    if is_one_hot(y):
        return np.unique(y.argmax(1), return_inverse=True)[1]
    values, codes = np.unique(y[:, 0], return_inverse=True)
    return codes if y.shape[1] == 1 and len(values) == 2 else None
