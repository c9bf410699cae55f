"""The numbers in a figure, apart from how they are computed or drawn."""

from typing import NamedTuple

import numpy as np


class Surface(NamedTuple):
    """Theory over a plane, with a row for each `y`. Without `values`, only the phases."""

    title: str
    xlabel: str
    ylabel: str
    x: np.ndarray
    y: np.ndarray
    values: np.ndarray | None
    phase: np.ndarray | None
    label: str
    logarithmic: bool = False


class Points(NamedTuple):
    """Simulated means, with the theory at the same positions."""

    x: np.ndarray
    theory: np.ndarray
    simulation: np.ndarray
    standard_error: np.ndarray
    failed: np.ndarray


class Series(NamedTuple):
    """One curve of theory, and what is drawn in its colour."""

    label: str
    x: np.ndarray
    theory: np.ndarray
    points: Points
    approximation: np.ndarray | None = None
    optimum: float | None = None
    """The position of the least error."""


class Section(NamedTuple):
    """Curves along one parameter."""

    title: str
    xlabel: str
    ylabel: str
    series: list[Series]
    logarithmic: bool = False


class Figure(NamedTuple):
    """Panels, in the order of their letters."""

    title: str
    panels: list[Surface | Section]
    columns: int = 2
    bars: int = 2
    """How many standard errors a bar reaches on each side."""
