"""Figures 1 to 7 of paper A: deep Bayesian linear regression, with random and with learned features."""

from dataclasses import replace
from functools import partial

import numpy as np

from jlc.figures.panels import Figure, Points, Section, Series
from jlc.figures.study import Effort, Study
from jlc.numerics.arrays import Floats
from jlc.problem.models import Layer, LearnedFeatures, Model, RandomFeatures
from jlc.problem.tasks import Task
from jlc.search.optimization import optimize

_DIM = 100
_NAMES = {
    "alpha": ("data density", "α"),
    "gamma": ("width", "γ"),
    "gamma_1": ("first width", "γ₁"),
    "gamma_2": ("second width", "γ₂"),
    "depth": ("depth", "ℓ"),
    "eta": ("noise", "η"),
    "prior": ("prior variance", "σ²"),
}
_KINDS = {RandomFeatures: "random features", LearnedFeatures: "learned features"}
_LINE = np.arange(2, 401) / 200
_SIMULATED = np.arange(5, 200, 10) / 100
"""Halfway between the tenths at which poles lie."""
_DEPTHS = np.arange(1, 11)
_DENSITIES = (0.3, 0.5, 0.7)


def _problem(
    kind: type[Model], alpha: np.ndarray, eta: np.ndarray, prior: np.ndarray, depth: np.ndarray, **gammas: np.ndarray
) -> tuple[Task, Model, np.ndarray]:
    layers = [Layer(_DIM * gamma, depth=depth) for gamma in gammas.values()]
    return Task(_DIM, teacher=1, noise_variance=eta**2), kind(layers, prior_variance=prior), _DIM * alpha


def _study(kind: type[Model], effort: Effort, **gammas: float) -> Study:
    defaults = {"alpha": 0.5, "eta": 0.0, "prior": 1.0, "depth": 1} | gammas
    return Study(partial(_problem, kind), defaults, _NAMES, "gibbs_error", "Gibbs error ε", effort)


def double_descent(kind: type[Model], effort: Effort) -> Figure:
    """Figures 1 and 4."""
    study, noise = _study(kind, effort, gamma=1.0), ("eta", (0, 0.5))
    phases = kind is RandomFeatures
    panels = [
        *(study.given(eta=eta).surface(f"η = {eta}", "alpha", "gamma", phases=phases) for eta in noise[1]),
        *study.sections(noise, ("gamma", (0.4, 0.8, 1.5)), ("alpha", _LINE), _SIMULATED),
        *study.sections(noise, ("alpha", (0.3, 0.7, 1.5)), ("gamma", _LINE), _SIMULATED),
    ]
    return Figure(f"Double descent with one layer of {_KINDS[kind]}", panels)


def bottlenecks(kind: type[Model], effort: Effort) -> Figure:
    """Figures 2 and 5."""
    study, densities = _study(kind, effort, gamma_1=1.0, gamma_2=1.0), ("alpha", (0.5, 1.5))
    phases = kind is RandomFeatures
    panels = [
        *(study.given(alpha=a).surface(f"α = {a}", "gamma_1", "gamma_2", phases=phases) for a in densities[1]),
        *study.sections(densities, ("gamma_2", (0.3, 0.8, 1.5)), ("gamma_1", _LINE), _SIMULATED),
    ]
    return Figure(f"Bottlenecks in two layers of {_KINDS[kind]}", panels)


def architecture(kind: type[Model], effort: Effort) -> Figure:
    """Figures 3 and 7."""
    study, fixed = _study(kind, effort, gamma=1.5), kind is RandomFeatures
    priors, densities = ("prior", (1 if fixed else 0.25, 4)), ("alpha", _DENSITIES)
    surfaces = [
        study.given(depth=depth, prior=prior).surface(f"ℓ = {depth}, σ² = {prior}", "alpha", "gamma", phases=fixed)
        for depth in (1, 5)
        for prior in priors[1]
    ]
    widths = study.sections(priors, densities, ("gamma", _LINE), _SIMULATED)
    depths = study.sections(priors, densities, ("depth", np.linspace(1, 10, 91)), _DEPTHS)
    if fixed:
        task, model, n_samples = study.given(alpha=np.array(_DENSITIES), prior=4).built()
        best = partial(optimize, task, model, n_samples, metric=study.metric)
        # The paper's optima are those of layers wider than the sample count.
        widths[1] = _marked(widths[1], best(over={"width": (n_samples, 2 * _DIM)}).model.layers[0].width / _DIM)
        depths[1] = _marked(depths[1], best(over={"depth": (1, 10)}, integer=True).model.layers[0].depth)
    depths = [section._replace(title=f"{section.title}, γ = 1.5") for section in depths]
    return Figure(f"Width, depth and the prior with {_KINDS[kind]}", [*surfaces, *widths, *depths])


def _marked(section: Section, optima: Floats) -> Section:
    series = [curve._replace(optimum=float(x)) for curve, x in zip(section.series, optima, strict=True)]
    return section._replace(series=series)


def gap(effort: Effort) -> Figure:
    """Figure 6. The gap is small, so it gets ten times the trials. The two models' draws are independent."""
    effort = effort._replace(trials=10 * effort.trials)
    line, simulated = ("gamma", np.linspace(1, 5, 201)), np.array([1, 1.2, 1.5, 2, 2.5, 3, 4, 5])
    (fixed,), (learned,) = (
        replace(_study(kind, effort, gamma=1.0), seed=seed).sections(
            ("prior", (1,)), ("alpha", _DENSITIES), line, simulated
        )
        for seed, kind in enumerate(_KINDS)
    )
    series = [_difference(*pair) for pair in zip(fixed.series, learned.series, strict=True)]
    panel = fixed._replace(title="ℓ = 1, σ² = 1, η = 0", ylabel="ε(random) − ε(learned)", series=series)
    return Figure("The gap between random and learned features", [panel], columns=1)


def _difference(first: Series, second: Series) -> Series:
    a, b = first.points, second.points
    error = np.hypot(a.standard_error, b.standard_error)
    points = Points(a.x, a.theory - b.theory, a.simulation - b.simulation, error, a.failed + b.failed)
    return first._replace(theory=first.theory - second.theory, points=points)
