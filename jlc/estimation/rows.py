"""Check a user's rows and targets, and find the rows that are copies."""

import re
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jlc.estimation.arrays import Table, as_arrays, is_pandas
from jlc.estimation.kernels import PRECOMPUTED, Kernel
from jlc.numerics.arrays import is_concrete

FEWEST_ROWS = 10
MOST_CLASSES = 1000
_NUMERAL = re.compile(r"\s*[-+.\d][-+.\deE]*\s*")


class Rows(NamedTuple):
    """Finite float64 features, and targets with a column each."""

    X: np.ndarray
    y: np.ndarray
    original: np.ndarray
    """For each row, the row that it is a copy of, or else its own index."""
    names: tuple[str, ...] = ()
    """Of the columns of X, if they have any."""
    kernel: Kernel | None = None

    def take(self, indices: np.ndarray) -> "Rows":
        """Some of the rows, each as an original."""
        is_gram = self.kernel is not None and self.kernel.name == PRECOMPUTED
        X = self.X[np.ix_(indices, indices)] if is_gram else self.X[indices]
        return self._replace(X=X, y=self.y[indices], original=np.arange(len(indices)))

    def subset(self, most: int) -> np.ndarray:
        """The indices of a random subset, in order. It is the same every time."""
        return np.sort(np.random.default_rng(0).permutation(len(self.X))[:most])

    def gram(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The kernel between two lists of rows."""
        assert self.kernel is not None
        if self.kernel.name == PRECOMPUTED:
            return self.X[np.ix_(left, right)]
        return self.kernel(self.X[left], self.X[right])

    def is_original(self) -> np.ndarray:
        return self.original == np.arange(len(self.X))

    def distinct(self) -> "Rows":
        """Without the copies, which would pass for evidence that the target can be predicted."""
        kept = self.is_original()
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def standardized(self) -> "Rows":
        """With each column at variance 1, or at zero if it varies only by rounding."""
        span = np.ptp(self.X, axis=0)
        varying = span > 4 * np.finfo(float).eps * np.abs(self.X).max(0)
        # Dividing by the span first keeps the squares within range.
        X = (self.X - self.X.mean(0)) / np.where(varying, span, np.inf)
        return self._replace(X=X / np.where(varying, X.std(0), 1))

    def notes_on_copies(self) -> list[str]:
        copies = np.count_nonzero(~self.is_original())
        if not copies:
            return []
        return [f"Left out {copies} of {len(self.X)} rows as duplicates: they repeat other rows exactly."]


def checked_rows(X: ArrayLike, y: ArrayLike, classes: bool | None = None) -> Rows:
    """Rows from arrays or data frames. Classes become one-hot, and by default they are a text or categorical target."""
    return _checked(*as_arrays(X, y), classes)


def _checked(X: Table, y: Table, classes: bool | None) -> Rows:
    if not is_concrete(X, y):
        raise TypeError("X and y cannot be traced: estimate the task outside jit, grad or vmap, and pass it in")
    if hasattr(X, "toarray"):
        raise TypeError("X must be a dense array or a data frame, got a sparse matrix: pass X.toarray()")
    if np.ma.is_masked(X) or np.ma.is_masked(y):
        raise ValueError("X and y must have no masked entries: drop those rows or fill them in")
    if np.ndim(X) != 2 or np.shape(X)[1] == 0:
        raise ValueError(f"X must have a row for each sample and at least one column, got shape {np.shape(X)}")
    if isinstance(y, str):
        raise TypeError(f"y must hold the targets, got the name {y!r:.60}: to name a column, use Pilot.from_table")
    if np.ndim(y) not in (1, 2) or len(y) != len(X) or 0 in np.shape(y)[1:]:
        raise ValueError(f"y must have an entry or a row for each of the {len(X)} rows of X, got shape {np.shape(y)}")
    if len(X) < 2:
        raise ValueError(f"X must have at least 2 rows, got {len(X)}")
    names = tuple(map(str, getattr(X, "columns", ())))
    X, y = _floats("X", X), _targets(y, classes)
    if (y == y[0]).all():
        raise ValueError(f"the target y is constant ({y[0, 0]:g} in every row), so there is nothing to learn")
    return Rows(X, y, _originals(X, y), names)


def one_hot(labels: ArrayLike) -> np.ndarray:
    """A column of zeros and ones for each class."""
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) == 1:
        raise ValueError(f"the target is constant ({str(classes[0])!r} in every row), so there is nothing to learn")
    if len(classes) > min(MOST_CLASSES, max(len(codes) // 2, 2)):
        advice = f"at most {MOST_CLASSES} are allowed: merge some"
        if len(classes) <= MOST_CLASSES:
            advice = f"those rows are too few: label at least {2 * len(classes)}, and ten for each class if you can"
        raise ValueError(
            f"the target has {len(classes)} classes in {len(codes)} rows, and {advice}. If it holds measurements, pass "
            "them as numbers"
        )
    return np.eye(len(classes))[codes.ravel()]


def may_code_classes(target: np.ndarray) -> bool:
    """Whether it holds a few whole numbers, or most of a run of them from 0 or 1. Two classes need no decoding."""
    levels = np.unique(target)
    is_run = levels[0] in (0, 1) and np.ptp(levels) < 1.25 * len(levels)
    return 2 < len(levels) <= len(target) / 2 and (len(levels) <= 20 or is_run) and not (levels % 1).any()


def class_labels(y: np.ndarray) -> np.ndarray | None:
    """Classes are one-hot rows, or a single column of two values: its fit has the same decisions as theirs."""
    if is_one_hot(y):
        return np.unique(y.argmax(1), return_inverse=True)[1]
    values, codes = np.unique(y[:, 0], return_inverse=True)
    return codes if y.shape[1] == 1 and len(values) == 2 else None


def is_one_hot(y: np.ndarray) -> bool:
    return bool(((y == 0) | (y == 1)).all() and (y.sum(1) == 1).all())


def _targets(y: Table, classes: bool | None) -> np.ndarray:
    if is_pandas(y) and y.ndim == 2 and y.shape[1] == 1:
        y = y.iloc[:, 0]
    values = np.asarray(y).reshape(len(y), -1)
    is_text = values.dtype.kind in "USO" and any(isinstance(value, str | bytes) for value in values.flat)
    is_labels = is_text or str(getattr(y, "dtype", "")) == "category" if classes is None else classes
    if values.shape[1] > 1 or not is_labels:
        targets = _floats("y", y).reshape(len(y), -1)
        if classes and not is_one_hot(targets):
            raise ValueError(
                f"classes=True needs one label for each row, or one-hot rows, got y of shape {values.shape}"
            )
        return targets
    for row, value in enumerate(values.flat):
        if not isinstance(value, str | bytes) and str(value) in ("None", "nan", "<NA>", "NaT"):
            raise ValueError(f"y must have no missing labels, got {value} at y[{row}]: drop that row")
    labels = values.astype(str)
    codes = one_hot(labels)
    if classes is None and is_text and codes.shape[1] > 10 and all(map(_NUMERAL.fullmatch, np.unique(labels))):
        warnings.warn(
            f"y holds numbers as text, so they are taken as {codes.shape[1]} classes: "
            "convert them to floats to predict their values",
            stacklevel=4,
        )
    return codes


def _floats(name: str, table: Table) -> np.ndarray:
    labels = list(getattr(table, "columns", []))
    for label, dtype in zip(labels, getattr(table, "dtypes", []) if labels else [], strict=True):
        if getattr(dtype, "kind", "f") not in "biuf" and dtype != np.dtype(object):
            raise TypeError(
                f"{name} must hold real numbers, but column {label!r} holds {dtype}: drop it, or encode it with "
                "pandas.get_dummies"
            )
    try:
        if is_pandas(table) and table.isna().to_numpy().any():
            table = table.to_numpy(na_value=np.nan)
        array = np.asarray(table)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"got {array.dtype}")
        array = np.ascontiguousarray(array, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers ({error}): encode text with pandas.get_dummies") from None
    usable = (array > -1e100) & (array < 1e100)
    if not usable.all():
        index = [int(i) for i in np.unravel_index(usable.argmin(), array.shape)]
        column = f", in column {labels[index[1]]!r}" if labels else ""
        raise ValueError(
            f"{name} must be finite and below 1e100, got {array[*index]:g} at {name}{index}{column}: "
            "drop that row or fill it in"
        )
    return array


def _originals(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Equal rows are copies, unless the columns have so few values that rows would coincide by chance."""
    first: dict[int, int] = {}
    own = np.arange(len(X))
    original = np.array([first.setdefault(hash(X[i].tobytes() + y[i].tobytes()), i) for i in range(len(X))])
    repeats = np.flatnonzero(original != own)
    log_expected = np.full(len(repeats), np.log(len(X)))
    for column in (*y.T, *X.T):
        if (log_expected < np.log(0.01)).all():
            break
        ordered, values = np.sort(column), column[repeats]
        others = np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values) - 1
        log_expected += np.log(others / len(X))
    by_chance = repeats[log_expected >= np.log(0.01)]
    original[by_chance] = by_chance
    return original
