"""The numbers that `jlc forecast` reports, draws and writes as JSON."""

from dataclasses import fields

import numpy as np

from jlc.forecasting.comparison import Comparison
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
        self.pilot = pilot
        self.model = model
        self.tune = tune
        self.wanted_error = wanted_error
        self.wanted_accuracy = wanted_accuracy
        self.sizes = pilot.n_samples * np.array([1.0, 2, 5, 10]) if sizes is None else sizes
        self.forecast = pilot.forecast(self.sizes, model, tune=tune)
        self.check = pilot.check(model, tune=tune)
        self.for_error = self.for_accuracy = None
        if wanted_error is not None:
            self.for_error = pilot.samples_needed(error=wanted_error, model=model, tune=tune)
        if wanted_accuracy is not None:
            self.for_accuracy = pilot.samples_needed(accuracy=wanted_accuracy, model=model, tune=tune)

    def numbers(self) -> dict[str, object]:
        """Those of the report, named as the fields of `Forecast`."""
        names = [field.name for field in fields(self.forecast) if field.name != "notes"]
        return {
            **{name: getattr(self.forecast, name) for name in names},
            **_counts("samples_for_error", self.for_error),
            **_counts("samples_for_accuracy", self.for_accuracy),
        }


def as_dict(outlook: Outlook, comparison: Comparison | None, of_kernel: Outlook | None) -> dict[str, object]:
    """What `--json` prints."""
    pilot = outlook.pilot
    found = {
        "rows": pilot.shape[0],
        "columns": pilot.shape[1],
        "classes": None if pilot.class_shares is None else len(pilot.class_shares),
        "target_variance": pilot.target_variance,
        "notes": list(outlook.forecast.notes),
        "unit": pilot.unit,
        "kernel": pilot.kernel,
        "gamma": pilot.gamma,
        "n_samples": [int(size) for size in outlook.sizes],
        "forecast": outlook.numbers(),
        "check": outlook.check._asdict(),
    }
    if comparison is not None:
        found["comparison"] = comparison._asdict() | {"scores": [score._asdict() for score in comparison.scores]}
    if of_kernel is not None:
        found["kernel_forecast"] = of_kernel.numbers() | {"notes": list(of_kernel.forecast.notes)}
    return found


def _counts(key: str, needed: SamplesNeeded | None) -> dict[str, dict[str, int | None]]:
    if needed is None:
        return {}
    return {key: {name: int(size) if size < np.inf else None for name, size in needed._asdict().items()}}
