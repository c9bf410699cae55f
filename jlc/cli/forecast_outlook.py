"""The numbers that `jlc forecast` reports, draws and writes as JSON."""

from dataclasses import fields

import numpy as np

from jlc.forecasting.curves import with_ridge
from jlc.forecasting.pilot import Pilot, SamplesNeeded
from jlc.problem.models import Model


class Outlook:
    """A pilot's answers to the command's questions. With `tune`, each size has its best ridge."""

    def __init__(
        self,
        pilot: Pilot,
        model: Model,
        tune: bool,
        sizes: np.ndarray | None,
        wanted_error: float | None,
        wanted_accuracy: float | None,
    ) -> None:
        self.pilot, self.model, self.tune = pilot, model, tune
        self.wanted_error, self.wanted_accuracy = wanted_error, wanted_accuracy
        self.sizes = pilot.n_samples * np.array([1.0, 2, 5, 10]) if sizes is None else sizes
        self.forecast, self.check = pilot.forecast(self.sizes, model, tune=tune), pilot.check(model, tune=tune)
        self.for_error = self.for_accuracy = None
        if wanted_error is not None:
            self.for_error = pilot.samples_needed(error=wanted_error, model=model, tune=tune)
        if wanted_accuracy is not None:
            self.for_accuracy = pilot.samples_needed(accuracy=wanted_accuracy, model=model, tune=tune)

    def as_dict(self) -> dict[str, object]:
        """At the top level one ridge serves all sizes. `forecast` holds the report's numbers."""
        pilot, ridge = self.pilot, np.asarray(self.forecast.ridge)[self.sizes.argmax()]
        single = Outlook(pilot, with_ridge(self.model, ridge), False, self.sizes, self.wanted_error, None)
        names = [field.name for field in fields(self.forecast) if field.name != "notes"]
        return {
            "rows": pilot.shape[0],
            "columns": pilot.shape[1],
            "target_variance": pilot.target_variance,
            "ridge": ridge,
            "n_samples": [int(size) for size in self.sizes],
            "test_error": single.forecast.test_error,
            "lower": single.forecast.lower,
            "upper": single.forecast.upper,
            "measured": {name: getattr(single.check, name) for name in ("n_samples", "test_error", "test_error_se")},
            "notes": list(dict.fromkeys(self.forecast.notes + single.forecast.notes)),
            **_counts("samples_needed", single.for_error),
            "classes": None if pilot.class_shares is None else len(pilot.class_shares),
            "forecast": {
                **{name: getattr(self.forecast, name) for name in names},
                **_counts("samples_for_error", self.for_error),
                **_counts("samples_for_accuracy", self.for_accuracy),
            },
            "check": self.check._asdict(),
        }


def _counts(key: str, needed: SamplesNeeded | None) -> dict[str, dict[str, int | None]]:
    if needed is None:
        return {}
    return {key: {name: int(size) if size < np.inf else None for name, size in needed._asdict().items()}}
