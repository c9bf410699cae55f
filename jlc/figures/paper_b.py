"""Figures 1, 2 and C.1 of paper B: deep random features with structured weights."""

from dataclasses import replace
from functools import partial

import numpy as np

from jlc.approximations import power_law
from jlc.figures.panels import Figure, Section
from jlc.figures.study import Effort, Study
from jlc.problem.models import Layer, Model, RandomFeatures
from jlc.problem.spectra import PowerLaw
from jlc.problem.tasks import Task

_NAMES = {
    "density": ("data density", "1/α₀"),
    "width": ("width", "α₁/α₀"),
    "alpha_0": ("input dimension", "α₀"),
    "alpha_1": ("width", "α₁"),
    "eta": ("noise", "η"),
    "omega_1": ("weight exponent", "ω₁"),
}
_WIDTHS, _EXPONENTS, _NOISE = (0.2, 0.5, 2), (0.5, 1, 2), (0, 0.5)
_LINE = np.union1d(np.geomspace(0.02, 2, 300), np.outer([*_WIDTHS[:2], 1], [0.9999, 0.999, 1, 1.001, 1.0001]))
_SIMULATED = np.array([0.02, 0.04, 0.07, 0.1, 0.15, 0.25, 0.35, 0.45, 0.6, 0.75, 0.9, 1.2, 1.5, 2])


def _isotropic(density: np.ndarray, width: np.ndarray, eta: np.ndarray) -> tuple[Task, Model, np.ndarray]:
    return Task(1, noise_variance=eta**2), RandomFeatures([width]), density


def _per_sample(alpha_0: np.ndarray, alpha_1: np.ndarray) -> tuple[Task, Model, np.ndarray]:
    return Task(alpha_0), RandomFeatures([alpha_1]), np.ones(())


def _power_laws(
    dim: int, density: np.ndarray, width: np.ndarray, eta: np.ndarray, omega_1: np.ndarray
) -> tuple[Task, Model, np.ndarray]:
    model = RandomFeatures([Layer(dim * width, PowerLaw(1 + omega_1))])
    return Task(dim, PowerLaw(2), noise_variance=eta**2), model, dim * density


def _unstructured(effort: Effort) -> Study:
    return Study(_isotropic, {"density": 1, "width": 4, "eta": 0}, _NAMES, "excess_error", "excess error ε", effort)


def _structured(effort: Effort) -> Study:
    return replace(_unstructured(effort), problem=partial(_power_laws, effort.power_law_dim)).given(omega_1=1)


def phase_diagrams(effort: Effort) -> Figure:
    """Figure 1."""
    studies = {"isotropic": _unstructured(effort), "ω₀ = ω₁ = 1": _structured(effort)}
    panels = [
        study.given(eta=eta).surface(f"{name}, η = {eta}", "density", "width")._replace(logarithmic=name != "isotropic")
        for name, study in studies.items()
        for eta in _NOISE
    ]
    return Figure("Phases of random features, with isotropic and power-law spectra", [*panels])


def power_law_curves(effort: Effort) -> Figure:
    """Figure 2."""
    study = _structured(effort._replace(trials=effort.power_law_trials))

    def sections(noise: tuple[float, ...], name: str, value: float) -> list[Section]:
        """One curve at a time, since a simulation pads its matrices to the widest."""
        found = study.sections(("eta", noise), (name, [value]), ("density", _LINE), _SIMULATED)
        for section, eta in zip(found, noise, strict=True):
            problem = study.problem(**study.given(**{name: value}, eta=eta, density=_LINE).parameters)
            section.series[0] = section.series[0]._replace(approximation=np.asarray(power_law(*problem)))
        return found

    def together(parts: tuple[Section, ...], setting: str) -> Section:
        series = [part.series[0] for part in parts]
        return parts[0]._replace(title=f"{parts[0].title}, {setting}", series=series, logarithmic=True)

    by_width = zip(*(sections(_NOISE, "width", width) for width in _WIDTHS), strict=True)
    by_exponent = tuple(sections((0.5,), "omega_1", omega)[0] for omega in _EXPONENTS)
    panels = [*(together(parts, "ω₀ = ω₁ = 1") for parts in by_width), together(by_exponent, "ω₀ = 1, α₁/α₀ = 4")]
    return Figure("Power-law spectra: the exact curves (solid) and eq. 31 (dashed)", [*panels], columns=3, bars=1)


def parameterizations(effort: Effort) -> Figure:
    """Figure C.1."""
    per_dimension = _unstructured(effort)
    per_sample = replace(per_dimension, problem=_per_sample, parameters={})
    panels = [
        per_sample.surface("sizes for each sample", "alpha_0", "alpha_1"),
        per_dimension.surface("sizes for each input dimension", "density", "width"),
    ]
    return Figure("The phases in two parameterizations", [panel._replace(values=None) for panel in panels])
