"""`Pilot`: the rows labelled so far, estimated once, and what more of them would give."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jlc.estimation.rows import Rows, checked_rows
from jlc.forecasting.checking import Check, check
from jlc.forecasting.curves import is_ridge_regression
from jlc.forecasting.fitted import Fitted, notes_on_codes
from jlc.forecasting.forecast import Forecast, checked_sizes, extrapolate
from jlc.problem.checks import POSITIVE, Rule, count, numbers
from jlc.problem.models import Linear, Model, problem_shape

if TYPE_CHECKING:
    import pandas as pd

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
        standardize: Scale each column to variance 1.
        seed: Draws the subsets for the check against real fits.

    Attributes:
        task: The estimated task, for `predict` and the searches.
        notes: What was left out or assumed.
        target: The target's name.
        shape: The rows and columns given, after any cleaning.
        n_samples: How many of the rows are distinct.
        target_variance: The error of predicting the mean.
        class_shares: Each class's share of the rows, or `None` without classes.
    """

    def __init__(
        self, X: ArrayLike, y: ArrayLike, *, classes: bool | None = None, standardize: bool = False, seed: int = 0
    ) -> None:
        rows = checked_rows(X, y, classes)
        notes = notes_on_codes(rows.y) if classes is None else []
        if standardize:
            rows = rows.standardized()
        self._fit(rows, str(getattr(y, "name", None) or "y"), notes, classes, seed)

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
        standardize: bool = False,
        seed: int = 0,
    ) -> "Pilot":
        """From a file or a data frame, cleaned as by `jlc forecast`, whose flags these arguments are."""
        from jlc.files.datasets import read_dataset

        target, drop, keep, missing = map(_texts, (target, drop, keep, missing))
        data = read_dataset(
            table,
            target,
            drop=drop,
            keep=keep,
            header=header,
            missing=missing,
            classes=classes,
            standardize=standardize,
        )
        pilot = cls.__new__(cls)
        pilot._fit(checked_rows(data.X, data.y)._replace(names=tuple(data.names)), data.target, data.notes, None, seed)
        return pilot

    def _fit(self, rows: Rows, target: str, notes: list[str], classes: bool | None, seed: int) -> None:
        self._fitted = fitted = Fitted(rows, list(divmod(count("seed", seed, least=0), 2**32)), classes)
        self._checks: dict[tuple[object, ...], Check] = {}
        self.task, self.notes = fitted.task, (*notes, *fitted.notes)
        self.target, self.target_variance = target, fitted.variance
        self.shape, self.n_samples = rows.X.shape, fitted.size
        self.class_shares = None if fitted.labels is None else np.bincount(fitted.labels) / fitted.size

    def __repr__(self) -> str:
        return f"Pilot({self.n_samples} distinct rows, {self.shape[1]} columns, target {self.target!r})"

    def forecast(self, n_samples: ArrayLike, model: Model | None = None, *, tune: bool = False) -> Forecast:
        """What `model` would reach with `n_samples` rows. Sizes and the model's numbers broadcast.

        With `tune`, the best ridge at each size replaces the model's. No model means tuned ridge regression.
        """
        model, tune = _chosen(model, tune)
        result = extrapolate(self._fitted, model, checked_sizes(model, n_samples), tune)
        return replace(result, notes=self.notes + self.check(model, tune=tune).notes)

    def check(self, model: Model | None = None, *, tune: bool = False) -> Check:
        """The real fits inside the pilot that every forecast is tested against."""
        model, tune = _chosen(model, tune)
        leaves, structure = jax.tree.flatten(model)
        key = tune, structure, *((np.shape(leaf), np.asarray(leaf).tobytes()) for leaf in leaves)
        if key not in self._checks:
            self._checks[key] = check(self._fitted, model, tune)
        return self._checks[key]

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
            raise ValueError("an accuracy needs classes, but the target is taken as a number: pass classes=True")
        if accuracy is not None and not is_ridge_regression(model):
            raise ValueError(f"accuracy is forecast for Linear only, got {type(model).__name__}: ask for an error")
        if accuracy is not None and not self._fitted.modes.has_signal:
            # Only the commonest class can be relied on, and nothing can be ruled out.
            enough = 2.0 if np.max(np.asarray(self.class_shares)) >= wanted else np.inf
            return SamplesNeeded(enough, min(enough, float(self.n_samples)), np.inf)

        def reached(sizes: np.ndarray) -> np.ndarray:
            result = extrapolate(self._fitted, model, sizes, tune, classify=accuracy is not None)
            if accuracy is None:
                return np.array([result.test_error, result.lower, result.upper]) <= wanted
            return np.array([result.accuracy, result.accuracy_upper, result.accuracy_lower]) >= wanted

        return SamplesNeeded(*_last_crossings(reached).tolist())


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
