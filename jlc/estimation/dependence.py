"""Rows that are not independent draws: several of one subject, or steps in time.

Tests inside such a table are flattered, since a test row has relatives among the training rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import stats

from jlc.estimation.components import principal_components
from jlc.estimation.fits import held_out_losses
from jlc.estimation.kernels import MOST_ROWS
from jlc.estimation.rows import FEWEST_ROWS, Rows
from jlc.runtime.wording import argument

Fold = tuple[np.ndarray, np.ndarray]

_FOLDS = 5
_ALARM = 1.5
"""Rows depend on each other if the error on unrelated ones is this many times that on related ones."""
_HARMLESS = 1.05
_LEAST_LIKENESS = 0.15
_MOST_LIKENESS_COLUMNS = 200


@dataclass(frozen=True)
class Grouping:
    """Sizes count groups, and errors are for new ones."""

    index: np.ndarray
    """Each row's group, from 0."""

    @property
    def count(self) -> int:
        return int(self.index.max()) + 1

    def take(self, rows: np.ndarray) -> "Grouping":
        return Grouping(np.unique(self.index[rows], return_inverse=True)[1])

    def apart(self, count: int = 2 * _FOLDS) -> np.ndarray:
        """For each row, one of a few folds that keep related rows together."""
        return np.random.default_rng(0).permutation(self.count)[self.index] % count

    def folds(self, count: int = 2 * _FOLDS) -> list[Fold]:
        """Training and test rows, such that the test rows are as new ones will be."""
        return _as_folds(self.apart(count))

    def half_of(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.take(rows).apart(2) == 0]

    def size_of(self, rows: np.ndarray) -> int:
        return np.unique(self.index[rows]).size

    def draw(self, size: int, random: np.random.Generator) -> Fold:
        """A training set of this size, and rows to test it on."""
        is_training = random.permutation(self.count)[self.index] < size
        return np.flatnonzero(is_training), np.flatnonzero(~is_training)

    def thinned(self, stride: int) -> np.ndarray | None:
        """One in so many rows of each group, or `None` if half that stride already left one of each."""
        order = np.random.default_rng(0).permutation(self.index.size)
        order = order[np.argsort(self.index[order], kind="stable")]
        place = np.arange(order.size) - np.searchsorted(self.index[order], self.index[order])
        return None if stride >= 2 * (place.max() + 1) else np.sort(order[place % stride == 0])


@dataclass(frozen=True)
class TimeOrder:
    """The rows are in the order of time. Sizes count rows, and errors are for the rows that come next."""

    count: int

    def take(self, rows: np.ndarray) -> "TimeOrder":
        return TimeOrder(len(rows))

    def apart(self) -> np.ndarray:
        return np.arange(self.count) * _FOLDS // self.count

    def folds(self, count: int = _FOLDS) -> list[Fold]:
        edges = np.linspace(self.count / 2, self.count, count + 1).astype(int)
        return [(np.arange(start), np.arange(start, stop)) for start, stop in pairwise(edges)]

    def half_of(self, rows: np.ndarray) -> np.ndarray:
        return rows[len(rows) // 2 :]

    def size_of(self, rows: np.ndarray) -> int:
        return len(rows)

    def draw(self, size: int, random: np.random.Generator) -> Fold:
        length = max(self.count // (2 * _FOLDS), 1)
        start = random.integers(size, self.count - length + 1)
        return np.arange(start - size, start), np.arange(start, start + length)

    def thinned(self, stride: int) -> np.ndarray | None:
        return None if stride > 1 and self.count < 4 * FEWEST_ROWS * stride else np.arange(0, self.count, stride)


Structure = Grouping | TimeOrder


def independent_rows(rows: Rows, structure: Structure) -> np.ndarray:
    """As many rows as behave like independent ones, or else the fewest that will do for an estimate."""
    stride = 1
    kept = np.arange(len(rows.y))
    while (thinned := structure.thinned(stride)) is not None:
        kept = thinned
        subset = rows.take(kept)
        is_small_enough = rows.kernel is None or kept.size <= MOST_ROWS
        if (
            is_small_enough
            and _flattery(subset, structure.take(kept).apart(), principal_components(subset).best_ridge) <= _HARMLESS
        ):
            break
        stride *= 2
    return kept


def alarm(
    rows: Rows,
    labels: np.ndarray | None,
    identifiers: Mapping[str, np.ndarray],
    ridge: float,
    group_option: str = "groups",
) -> str | None:
    """Why no forecast can be made from rows that were taken to be independent, or `None`."""
    for name, index in identifiers.items():
        groups = Grouping(np.unique(index, return_inverse=True)[1])
        flattery = _flattery(rows, groups.apart(), ridge) if 1 < groups.count < len(index) else 1
        if flattery >= _ALARM:
            return (
                f"rows that share {name!r} are alike, and the error on its new values is {flattery:.1f} times that on "
                f"known ones. Pass {argument('group', name)} to forecast for new ones, or "
                f"{argument('independent', True)} if new rows will have the same values"
            )
    if not _neighbours_are_alike(rows, labels):
        return None
    # Each fold gets a run of every class, so that a table that is sorted by class loses none.
    classes = np.zeros(len(rows.y), int) if labels is None else labels
    blocks = np.zeros(len(classes), int)
    for label, count in enumerate(np.bincount(classes)):
        blocks[classes == label] = (np.arange(count) * _FOLDS // max(count, 1) + label) % _FOLDS
    flattery = _flattery(rows, blocks, ridge)
    if flattery < _ALARM:
        return None
    return (
        f"neighbouring rows are alike, and the error on distant rows is {flattery:.1f} times that on rows between the "
        f"training rows. Say which rows belong together with {argument(group_option)} or what orders them with "
        f"{argument('time')}, or pass {argument('independent', True)} if new rows will lie between these"
    )


def _as_folds(fold_of_row: np.ndarray) -> list[Fold]:
    return [
        (np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold)) for fold in np.unique(fold_of_row)
    ]


def _flattery(rows: Rows, fold_of_row: np.ndarray, ridge: float) -> float:
    """The error in these folds, over that in random ones of the same sizes."""
    shuffled = np.random.default_rng(0).permutation(fold_of_row)
    apart, mixed = (held_out_losses(rows, _as_folds(folds), [ridge]).mean() for folds in (fold_of_row, shuffled))
    # An error of rounding size is no evidence.
    floor = 1e-9 * rows.y.var(0).mean()
    return float((apart + floor) / (mixed + floor))


def _neighbours_are_alike(rows: Rows, labels: np.ndarray | None) -> bool:
    """Whether the columns follow on from row to row, beyond what the target and any sorted column explain."""
    count = len(rows.y)
    X = rows.X[:, np.ptp(rows.X, axis=0) > 0]
    steps = np.sign(np.diff(X, axis=0))
    changes = np.abs(steps).sum(0)
    is_monotone = np.abs(steps.sum(0)) > 0.8 * changes
    # One-hot codes of a sorted category are each one run.
    is_sorted = is_monotone | (changes <= 2)
    if is_sorted.all():
        return False
    explaining = [np.ones((count, 1))]
    for key in (*X.T[is_sorted][:_MOST_LIKENESS_COLUMNS], *(rows.y.T[:5] if labels is None else [labels])):
        explaining.append(_flexible(key, is_category=key is labels))
    basis, singular, _ = np.linalg.svd(np.hstack(explaining), full_matrices=False)
    basis = basis[:, singular > 1e-9 * singular[0]]

    columns = stats.rankdata(X[:, ~is_sorted][:, :: 1 + X.shape[1] // _MOST_LIKENESS_COLUMNS], axis=0)
    columns = (columns - columns.mean(0)) / columns.std(0)
    residuals = columns - basis @ (basis.T @ columns)
    residuals = residuals[:, (residuals**2).mean(0) > 1e-9]
    if not residuals.size:
        return False
    likeness = (residuals[1:] * residuals[:-1]).sum(0) / (residuals**2).sum(0)
    return bool(likeness.mean() > max(_LEAST_LIKENESS, 3 / count**0.5))


def _flexible(key: np.ndarray, is_category: bool) -> np.ndarray:
    """Columns that span any function of a key with few values, or else the cubics of its rank."""
    levels, codes = np.unique(key, return_inverse=True)
    if is_category or len(levels) <= len(key) / 10:
        return np.eye(min(len(levels), 1000))[codes % 1000]
    return np.vander(2 * codes / len(levels) - 1, 4)
