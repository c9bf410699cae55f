"""Fill panels from `predict` and `simulate`, in a paper's own parameters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jlc.figures.panels import Points, Section, Series, Surface
from jlc.problem.models import Model
from jlc.problem.tasks import Task
from jlc.simulation.trials import simulate
from jlc.theory.metrics import MetricName
from jlc.theory.prediction import predict

_BLOCK = 4096
"""Theory is computed in blocks of one shape, so that all panels of a model share compiled code."""

Values = tuple[str, Sequence[float] | np.ndarray]
"""A parameter's name, and the values that it takes."""


class Effort(NamedTuple):
    """How much work goes into a figure."""

    trials: int
    pixels: int
    power_law_dim: int
    power_law_trials: int


FULL, QUICK = Effort(100, 160, 1000, 20), Effort(10, 48, 200, 10)


@dataclass(frozen=True)
class Study:
    """A family of problems, with a default for each parameter."""

    problem: Callable[..., tuple[Task, Model, np.ndarray]]
    parameters: Mapping[str, ArrayLike]
    names: dict[str, tuple[str, str]]
    """Each parameter's meaning and symbol."""
    metric: MetricName
    label: str
    effort: Effort
    seed: int = 0

    def given(self, **parameters: ArrayLike) -> "Study":
        """The study with other defaults."""
        return replace(self, parameters={**self.parameters, **parameters})

    def built(self) -> tuple[Task, Model, np.ndarray]:
        """The task, the model and the sample count."""
        return self.problem(**{name: np.asarray(value) for name, value in self.parameters.items()})

    def theory(self, field: str) -> np.ndarray:
        """A field of the prediction, over the broadcast parameters."""
        columns = dict(zip(self.parameters, np.broadcast_arrays(*self.parameters.values()), strict=True))
        first = next(iter(columns.values()))
        blocks = [
            predict(*self.problem(**{name: np.resize(c.flat[i : i + _BLOCK], _BLOCK) for name, c in columns.items()}))
            for i in range(0, first.size, _BLOCK)
        ]
        return np.concatenate([getattr(block, field) for block in blocks])[: first.size].reshape(first.shape)

    def surface(self, title: str, x: str, y: str, *, phases: bool = True) -> Surface:
        """The error as `x` and `y` run from 0 to 2."""
        centres = (np.arange(self.effort.pixels) + 0.5) * 2 / self.effort.pixels
        plane = self.given(**{x: centres, y: centres[:, None]})
        values, phase = plane.theory(self.metric), plane.theory("phase") if phases else None
        return Surface(title, self._axis(x), self._axis(y), centres, centres, values, phase, self.label)

    def sections(self, panels: Values, series: Values, line: Values, simulated: np.ndarray) -> list[Section]:
        """A section for each value of `panels`, from one simulation at the `simulated` positions on `line`."""
        name = line[0]
        x = np.asarray(line[1])
        grid = self.given(**{panels[0]: np.reshape(panels[1], (-1, 1, 1)), series[0]: np.reshape(series[1], (-1, 1))})
        lines, sparse = grid.given(**{name: x}).theory(self.metric), grid.given(**{name: simulated})
        result = simulate(jax.random.key(self.seed), *sparse.built(), trials=self.effort.trials)
        measured = (np.asarray(getattr(result, field)) for field in (self.metric, f"{self.metric}_se", "failed"))
        columns = [sparse.theory(self.metric), *measured]

        def section(i: int, title: str) -> Section:
            curves = [
                Series(self._setting(series[0], value), x, lines[i, j], Points(simulated, *(c[i, j] for c in columns)))
                for j, value in enumerate(series[1])
            ]
            return Section(title, self._axis(name), self.label, curves)

        return [section(i, self._setting(panels[0], value)) for i, value in enumerate(panels[1])]

    def _axis(self, name: str) -> str:
        return " ".join(self.names[name])

    def _setting(self, name: str, value: float) -> str:
        return f"{self.names[name][1]} = {value:g}"
