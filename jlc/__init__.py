"""Differentiable learning curves of linear, random-feature and deep Bayesian linear models."""

import importlib
from typing import TYPE_CHECKING, Any

from jlc.problem.models import Layer, LearnedFeatures, Linear, RandomFeatures
from jlc.problem.spectra import Empirical, Isotropic, PowerLaw, Spectrum
from jlc.problem.tasks import Task
from jlc.simulation.trials import Simulation, simulate
from jlc.theory.decomposition import Decomposition, decompose
from jlc.theory.finite_size import finite_size
from jlc.theory.prediction import Phase, Prediction, predict
from jlc.theory.system import Status

if TYPE_CHECKING:
    from jlc import approximations, plot
    from jlc.forecasting.forecasting import Forecast, forecast
    from jlc.forecasting.measurement import measure
    from jlc.search.optimization import Optimum, optimize
    from jlc.search.samples import samples_needed
    from jlc.sweeps.sweep import sweep

__all__ = [
    "Decomposition",
    "Empirical",
    "Forecast",
    "Isotropic",
    "Layer",
    "LearnedFeatures",
    "Linear",
    "Optimum",
    "Phase",
    "PowerLaw",
    "Prediction",
    "RandomFeatures",
    "Simulation",
    "Spectrum",
    "Status",
    "Task",
    "approximations",
    "decompose",
    "finite_size",
    "forecast",
    "measure",
    "optimize",
    "plot",
    "predict",
    "samples_needed",
    "simulate",
    "sweep",
]

# These need optax, pandas, xarray or Matplotlib, so they load on first use.
_LAZY = {
    "Forecast": "forecasting.forecasting",
    "Optimum": "search.optimization",
    "approximations": "approximations",
    "forecast": "forecasting.forecasting",
    "measure": "forecasting.measurement",
    "optimize": "search.optimization",
    "plot": "plot",
    "samples_needed": "search.samples",
    "sweep": "sweeps.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'jlc' has no attribute {name!r}")
    module = importlib.import_module(f"jlc.{_LAZY[name]}")
    return module if _LAZY[name] == name else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
