"""Differentiable learning curves of linear, random-feature and deep Bayesian linear models."""

import importlib
from typing import TYPE_CHECKING

from jlc.runtime import sources as _sources  # noqa: F401 (it must see the source files before any is loaded)

if TYPE_CHECKING:
    from jlc import approximations, kernels, plot
    from jlc.forecasting.forecast import Forecast
    from jlc.forecasting.measurement import measure
    from jlc.forecasting.pilot import Pilot, forecast
    from jlc.problem.losses import Huber
    from jlc.problem.models import Layer, LearnedFeatures, Linear, Model, RandomFeatures
    from jlc.problem.modes import Spectrum
    from jlc.problem.shifts import Shift
    from jlc.problem.spectra import Empirical, Isotropic, PowerLaw
    from jlc.problem.tasks import Task
    from jlc.problem.training import SGD, GradientFlow
    from jlc.search.optimization import Optimum, optimize
    from jlc.search.samples import samples_needed
    from jlc.simulation.trials import Simulation, simulate
    from jlc.sweeps.sweep import sweep
    from jlc.theory.decomposition import Decomposition, decompose
    from jlc.theory.finite_size import finite_size
    from jlc.theory.losses.samples import separable_samples
    from jlc.theory.prediction import Prediction, predict
    from jlc.theory.status import Phase, Status
    from jlc.theory.training.rates import max_learning_rate

__version__ = "0.3.0"

__all__ = [
    "SGD",
    "Decomposition",
    "Empirical",
    "Forecast",
    "GradientFlow",
    "Huber",
    "Isotropic",
    "Layer",
    "LearnedFeatures",
    "Linear",
    "Model",
    "Optimum",
    "Phase",
    "Pilot",
    "PowerLaw",
    "Prediction",
    "RandomFeatures",
    "Shift",
    "Simulation",
    "Spectrum",
    "Status",
    "Task",
    "approximations",
    "decompose",
    "finite_size",
    "forecast",
    "kernels",
    "max_learning_rate",
    "measure",
    "optimize",
    "plot",
    "predict",
    "samples_needed",
    "separable_samples",
    "simulate",
    "sweep",
]

# Each name loads its module on first use, so that a program waits only for the libraries that it needs.
_MODULES = {
    "approximations": ["approximations"],
    "forecasting.forecast": ["Forecast"],
    "forecasting.measurement": ["measure"],
    "forecasting.pilot": ["Pilot", "forecast"],
    "kernels": ["kernels"],
    "plot": ["plot"],
    "problem.losses": ["Huber"],
    "problem.models": ["Layer", "LearnedFeatures", "Linear", "Model", "RandomFeatures"],
    "problem.shifts": ["Shift"],
    "problem.modes": ["Spectrum"],
    "problem.spectra": ["Empirical", "Isotropic", "PowerLaw"],
    "problem.tasks": ["Task"],
    "problem.training": ["SGD", "GradientFlow"],
    "search.optimization": ["Optimum", "optimize"],
    "search.samples": ["samples_needed"],
    "simulation.trials": ["Simulation", "simulate"],
    "sweeps.sweep": ["sweep"],
    "theory.decomposition": ["Decomposition", "decompose"],
    "theory.finite_size": ["finite_size"],
    "theory.losses.samples": ["separable_samples"],
    "theory.prediction": ["Prediction", "predict"],
    "theory.status": ["Phase", "Status"],
    "theory.training.rates": ["max_learning_rate"],
}


def _load(name: str) -> object:
    for home, names in _MODULES.items():
        if name in names:
            module = importlib.import_module(f"jlc.{home}")
            return globals().setdefault(name, module if home == name else getattr(module, name))
    raise AttributeError(f"module 'jlc' has no attribute {name!r}")


# A type checker that saw this would accept any misspelt name.
if not TYPE_CHECKING:
    __getattr__ = _load


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
