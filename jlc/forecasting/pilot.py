"""`Pilot`: the rows labelled so far, estimated once, and what more of them would give."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jlc.estimation.choices import prepared
from jlc.estimation.dependence import Grouping, Structure, TimeOrder, alarm
from jlc.estimation.kernels import checked_kernel
from jlc.estimation.rows import FEWEST_ROWS, Rows, checked_rows, class_labels
from jlc.forecasting.checking import Check, Measured, check, refused
from jlc.forecasting.comparison import Comparison, compare
from jlc.forecasting.curves import is_ridge_regression
from jlc.forecasting.estimate import estimate_from
from jlc.forecasting.forecast import Forecast, checked_sizes, extrapolate
from jlc.forecasting.measurement import seed_of
from jlc.forecasting.notes import notes_on_classes, notes_on_codes, notes_on_signal
from jlc.problem.checks import POSITIVE, Rule, count, numbers
from jlc.problem.models import Linear, Model, problem_shape
from jlc.problem.tasks import Task
from jlc.runtime.wording import argument

if TYPE_CHECKING:
    import pandas as pd

    from jlc.files.datasets import Dataset

ACCURACY = Rule("a share between 0 and 1, such as 0.9", lambda x: (x > 0) & (x < 1))
_FARTHEST = 1e12
"""A target that needs more samples than this is out of reach."""


class SamplesNeeded(NamedTuple):
    """Where the forecast, and each end of its 90% interval, meets a target for good. `inf` is never."""

    estimate: float
    lower: float
    upper: float


class Pilot:
    """Labelled rows, and the population estimated from them.

    Args:
        X: The features, as an array or a data frame of finite numbers.
        y: A target, several, or class labels.
        classes: Whether `y` holds classes. By default text, categories, one-hot rows and two values do.
        standardize: Scale each column to variance 1. `None` does so if that lowers the leave-one-out error.
        seed: Draws the subsets for the check against real fits.
        kernel: "rbf" or "laplacian", as in scikit-learn, or "precomputed" if `X` is the Gram matrix.
        gamma: The kernel's scale. By default it is chosen by leave-one-out error.
        groups: Each row's group, such as its patient. Errors are then for new groups, and sizes count groups.
        time: Each row's time. Errors are then for later rows.
        independent: Your word that new rows will be like these, even if neighbouring ones are alike.

    Attributes:
        notes: What was left out, chosen or assumed.
        target: The target's name.
        shape: The rows and columns given, after any cleaning.
        n_samples: How many of the rows are distinct, or how many groups there are.
        unit: What sizes count: "rows" or "groups".
        target_variance: The error of predicting the mean.
        class_shares: Each class's share of the rows, or `None` without classes.
        kernel: The kernel's name, or `None`.
        gamma: Its scale, given or chosen.
    """

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        classes: bool | None = None,
        standardize: bool | None = False,
        seed: int = 0,
        kernel: str | None = None,
        gamma: float | None = None,
        groups: ArrayLike | None = None,
        time: ArrayLike | None = None,
        independent: bool = False,
        _table: "Dataset | None" = None,
    ) -> None:
        seeds = list(divmod(seed if isinstance(seed, int) and seed >= 0 else count("seed", seed, least=0), 2**32))
        given = checked_rows(X, y, classes)
        if _table is None:
            self.target = str(getattr(y, "name", None) or "y")
            notes = notes_on_codes(given.y) if classes is None else []
        else:
            given = given._replace(names=tuple(_table.names))
            self.target = _table.target
            notes = list(_table.notes)
        if (groups is not None) + (time is not None) + bool(independent) > 1:
            raise ValueError("rows have groups, or times, or are independent: say only one of the three")

        scaled, chosen = prepared(given, checked_kernel(kernel, gamma, given.X), standardize)
        kept, structure = _distinct(given, groups, time)
        rows = scaled if structure is None and kept.size == len(given.y) else scaled.take(kept)
        self._labels = None if classes is False else class_labels(rows.y)
        self._estimate, used = estimate_from(rows, self._labels, structure)
        self._rows = rows
        self._measured = Measured(self._estimate.rows if structure is None else rows, structure, seeds)
        self._checks: dict[tuple[object, ...], Check] = {}
        self._alarm = None
        if structure is None and not independent:
            self._alarm = self._dependence({} if _table is None else _table.identifiers, kept[used], _table is not None)

        self.shape = given.X.shape
        self.n_samples = kept.size if structure is None else structure.count
        self.unit = "groups" if isinstance(structure, Grouping) else "rows"
        self.target_variance = float(rows.y.var(0).mean())
        self.class_shares = None if self._labels is None else np.bincount(self._labels) / kept.size
        self.kernel, self.gamma = rows.kernel or (None, None)
        notes += given.notes_on_copies() + chosen + self._notes_on_rows(used.size)
        self.notes = (*notes, *notes_on_signal(self._estimate), *notes_on_classes(self._labels))

    @classmethod
    def from_table(
        cls,
        table: "str | os.PathLike[str] | pd.DataFrame",
        target: str | Sequence[str] = (),
        *,
        drop: str | Sequence[str] = (),
        keep: str | Sequence[str] = (),
        header: bool | None = None,
        missing: str | Sequence[str] = (),
        classes: bool = False,
        standardize: bool | None = None,
        seed: int = 0,
        kernel: str | None = None,
        gamma: float | None = None,
        categorical: str | Sequence[str] = (),
        group: str | None = None,
        time: str | None = None,
        independent: bool = False,
    ) -> "Pilot":
        """From a file or a data frame, cleaned as by `jlc forecast`, whose flags these arguments are."""
        from jlc.files.datasets import read_dataset

        data = read_dataset(
            table,
            _texts(target),
            drop=_texts(drop),
            keep=_texts(keep),
            header=header,
            missing=_texts(missing),
            classes=classes,
            categorical=_texts(categorical),
            group=None if group is None else str(group),
            time=None if time is None else str(time),
        )
        return cls(
            data.X,
            data.y,
            standardize=standardize,
            seed=seed,
            kernel=kernel,
            gamma=gamma,
            groups=data.groups,
            time=data.time,
            independent=independent,
            _table=data,
        )

    def _dependence(self, identifiers: Mapping[str, np.ndarray], used: np.ndarray, is_table: bool) -> str | None:
        estimate = self._estimate
        identifiers = {name: index[used] for name, index in identifiers.items()}
        option = "group" if is_table else "groups"
        return alarm(estimate.rows, estimate.labels, identifiers, estimate.sample.best_ridge, option)

    def _notes_on_rows(self, used: int) -> list[str]:
        structure = self._measured.structure
        notes = []
        if isinstance(structure, Grouping):
            size = len(self._rows.y) / structure.count
            notes.append(f"Errors are for new groups, and sizes count groups of {size:.3g} rows on average.")
        if isinstance(structure, TimeOrder):
            notes.append(
                "Errors are for later rows, as tested on each tenth of the second half from the rows before it."
            )
        if used < len(self._rows.y):
            notes.append(f"The shape of the curve is estimated from {used:,} of the rows.")
        return notes

    def _require_independent(self) -> None:
        if self._alarm is not None:
            raise ValueError(self._alarm)

    @property
    def task(self) -> Task:
        """The estimated task, for `predict` and the searches. Its samples are independent rows."""
        self._require_independent()
        return Task.from_kernel(*self._estimate.modes[:4])

    def __repr__(self) -> str:
        return f"Pilot({self.n_samples} distinct {self.unit}, {self.shape[1]} columns, target {self.target!r})"

    def forecast(self, n_samples: ArrayLike, model: Model | None = None, *, tune: bool = False) -> Forecast:
        """What `model` would reach with `n_samples` rows. Sizes and the model's numbers broadcast.

        With `tune`, the best ridge at each size replaces the model's. No model means tuned ridge regression.
        """
        model, tune = _chosen(model, tune)
        self._require_independent()
        result = extrapolate(self._estimate, self.n_samples, model, checked_sizes(model, n_samples), tune)
        return replace(result, notes=self.notes + self.check(model, tune=tune).notes)

    def check(self, model: Model | None = None, *, tune: bool = False) -> Check:
        """The real fits inside the pilot that every forecast is tested against."""
        model, tune = _chosen(model, tune)
        if self._alarm is not None:
            return refused(self._alarm)
        leaves, structure = jax.tree.flatten(model)
        key = tune, structure, *((np.shape(leaf), np.asarray(leaf).tobytes()) for leaf in leaves)
        if key not in self._checks:
            self._checks[key] = check(self._measured, self._estimate, model, tune)
        return self._checks[key]

    def compare(self) -> Comparison:
        """Cross-validated scores of ridge and logistic regression, an RBF kernel and gradient boosting.

        Each is measured on half the pilot and on all of it, or on 1,000 of its rows. None is a forecast.
        """
        self._require_independent()
        return compare(self._rows, self._labels, self._measured.structure)

    def _with_rbf(self) -> "Pilot":
        """The same rows, with the RBF kernel that `compare` tries."""
        structure = self._measured.structure
        return Pilot(
            self._rows.X,
            self._rows.y,
            classes=False if self._labels is None else None,
            standardize=None,
            kernel="rbf",
            groups=structure.index if isinstance(structure, Grouping) else None,
            time=np.arange(structure.count) if isinstance(structure, TimeOrder) else None,
            independent=structure is None,
        )

    def samples_needed(
        self,
        *,
        error: float | None = None,
        accuracy: float | None = None,
        model: Model | None = None,
        tune: bool = False,
    ) -> SamplesNeeded:
        """How many rows in all it takes to reach a mean squared `error`, or an `accuracy`."""
        model, tune = _chosen(model, tune)
        if (error is None) == (accuracy is None):
            raise ValueError("samples_needed takes one target: give either error or accuracy")
        wanted = numbers("error", error, POSITIVE) if accuracy is None else numbers("accuracy", accuracy, ACCURACY)
        if shape := problem_shape(self.task, model, target=wanted):
            raise ValueError(f"samples_needed takes one target and one model, got a batch of shape {shape}")
        if accuracy is not None and self.class_shares is None:
            raise ValueError(
                f"an accuracy needs classes, but the target is taken as a number: pass {argument('classes', True)}"
            )
        if accuracy is not None and not is_ridge_regression(model):
            raise ValueError(f"accuracy is forecast for Linear only, got {type(model).__name__}: ask for an error")
        if accuracy is not None and not self._estimate.modes.has_signal:
            # Only the commonest class can be relied on, and nothing can be ruled out.
            enough = 2.0 if np.max(np.asarray(self.class_shares)) >= wanted else np.inf
            return SamplesNeeded(enough, min(enough, float(self.n_samples)), np.inf)

        def reached(sizes: np.ndarray) -> np.ndarray:
            result = extrapolate(self._estimate, self.n_samples, model, sizes, tune, classify=accuracy is not None)
            if accuracy is None:
                return np.array([result.test_error, result.lower, result.upper]) <= wanted
            return np.array([result.accuracy, result.accuracy_upper, result.accuracy_lower]) >= wanted

        return SamplesNeeded(*_last_crossings(reached).tolist())


def forecast(key: jax.Array, X: ArrayLike, y: ArrayLike, model: Model, n_samples: ArrayLike) -> Forecast:
    """The test error that `model` would reach with `n_samples` rows like those of `X` and `y`.

    This is `Pilot(X, y).forecast(n_samples, model)`, with `key` to draw the subsets for the check against real fits.
    `ridge` is scikit-learn's `alpha`. Sizes and the model's numbers broadcast, and must be concrete.
    """
    checked_sizes(model, n_samples)
    high, low = seed_of(key)[-2:]
    return Pilot(X, y, seed=(high << 32) + low).forecast(n_samples, model)


def _distinct(rows: Rows, groups: ArrayLike | None, time: ArrayLike | None) -> tuple[np.ndarray, Structure | None]:
    """The indices of the distinct rows, in the order of any times, and how those rows depend on each other."""
    kept = np.flatnonzero(rows.is_original())
    if time is not None:
        return kept[np.argsort(_ranks("time", time, len(rows.y))[kept], kind="stable")], TimeOrder(kept.size)
    if groups is None:
        return kept, None
    grouping = Grouping(_ranks("groups", groups, len(rows.y))).take(kept)
    if grouping.count < FEWEST_ROWS:
        raise ValueError(f"a forecast for new groups needs at least {FEWEST_ROWS} of them, got {grouping.count}")
    return kept, grouping


def _ranks(name: str, values: ArrayLike, length: int) -> np.ndarray:
    import pandas as pd

    if np.shape(values) != (length,):
        raise ValueError(f"{name} must have an entry for each of the {length} rows, got shape {np.shape(values)}")
    ranks = pd.factorize(np.asarray(values), sort=True)[0]
    if ranks.min() < 0:
        raise ValueError(f"{name} must have no missing entries, got one at {name}[{ranks.argmin()}]: drop that row")
    return ranks


def _chosen(model: Model | None, tune: bool) -> tuple[Model, bool]:
    if model is None:
        return Linear(), True
    checked_sizes(model, 2)
    return model, tune


def _texts(values: str | Sequence[str]) -> list[str]:
    return [str(value) for value in (values if np.iterable(values) and not isinstance(values, str) else [values])]


def _last_crossings(reached: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """For each of three curves, the least whole size from which it has `reached` its target at every size."""
    curves, sizes = np.arange(3), np.geomspace(2, _FARTHEST, 64)
    met, sizes = reached(sizes), np.tile(sizes, (3, 1))
    for zoom in range(5):
        if zoom:
            met = reached(sizes)[curves, curves]
        last = np.where(met, -1, np.arange(met.shape[1])).max(1)
        low, high = (sizes[curves, np.clip(last + step, 0, met.shape[1] - 1)] for step in (0, 1))
        sizes = np.geomspace(low, high, 6, axis=1)
    return np.where(sizes[:, 0] < 0.999 * _FARTHEST, np.ceil(sizes[:, -1] * (1 - 1e-12)), np.inf)
