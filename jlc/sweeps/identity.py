"""What makes two sweeps the same computation: axes, precision, program, and results at some probe points."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jlc import __version__
from jlc.numerics.arrays import precision
from jlc.runtime.keys import digest
from jlc.runtime.programs import Program
from jlc.sweeps.grid import Grid
from jlc.sweeps.labels import Variable

Evaluate = Callable[[np.ndarray], list[np.ndarray]]
"""From the numbers of points to each variable's values there."""


class Origin(NamedTuple):
    """What computed a chunk."""

    software: str
    program: str
    """A digest of the traced function, with every number that it closes over."""

    @staticmethod
    def of(program: Program) -> "Origin":
        software = f"jlc {__version__}, jax {jax.__version__} on {jax.default_backend()}"
        return Origin(software, digest(program.computation.key, program.constants))

    def is_edit_of(self, other: "Origin") -> bool:
        """Whether the function has changed. Other software traces the same one differently: then only probes tell."""
        return self.software == other.software and self.program != other.program


def identify(grid: Grid, variables: list[Variable], evaluate: Evaluate, probes: int) -> dict[str, ArrayLike]:
    """The arrays that describe a sweep, with about `probes` points: the first, the last, and random ones."""
    scattered = np.random.default_rng(0).choice(grid.size, min(grid.size, probes), replace=False)
    points = np.union1d(scattered, [0, grid.size - 1])
    return {
        "precision": precision().dtype.name,
        "axes": list(grid.axes),
        "probes": points,
        **{f"axis:{name}": values for name, values in grid.axes.items()},
        **{f"variable:{v.name}": values for v, values in zip(variables, evaluate(points), strict=True)},
    }


def difference(saved: dict[str, np.ndarray], grid: Grid, variables: list[Variable], evaluate: Evaluate) -> str | None:
    """How the saved sweep differs from this one, in words, if it does."""
    if saved["precision"] != precision().dtype.name:
        return f"it was computed in {saved['precision']}, and this is {precision().dtype.name}"
    if saved["axes"].tolist() != list(grid.axes):
        return f"its axes are {saved['axes'].tolist()}, not {list(grid.axes)}"
    for name, values in grid.axes.items():
        if not np.array_equal(saved[f"axis:{name}"], values):
            return f"its axis {name!r} has other values"

    stored = {key.removeprefix("variable:"): value for key, value in saved.items() if key.startswith("variable:")}
    theirs = {name: f"{value.dtype}{list(value.shape[1:])}" for name, value in stored.items()}
    ours = {variable.name: f"{variable.dtype}{list(variable.shape)}" for variable in variables}
    for name in theirs | ours:
        if theirs.get(name) != ours.get(name):
            return f"its variable {name!r} is {theirs.get(name, 'absent')}, and here it is {ours.get(name, 'absent')}"

    largest = max(_typical(values) for values in stored.values())
    for variable, new in zip(variables, evaluate(saved["probes"]), strict=True):
        old = stored[variable.name]
        wrong = np.argwhere(~_same(old, new, largest))
        if wrong.size:
            entry = tuple(wrong[0])
            point = zip(grid.axes, grid.at(saved["probes"][entry[0]]), strict=True)
            where = ", ".join(f"{name}={value:g}" for name, value in point)
            return f"at {where} its {variable.name} is {old[entry]}, but now it is {new[entry]}"
    return None


def _typical(values: np.ndarray) -> float:
    finite = np.abs(values[np.isfinite(values)].astype(complex))
    return float(np.median(finite)) if finite.size else 0.0


def _same(old: np.ndarray, new: np.ndarray, largest: float) -> np.ndarray:
    """Equal to half the digits, as other hardware rounds differently, or both mere rounding of a zero."""
    if old.dtype.kind not in "fc":
        return old == new
    eps = float(np.finfo(old.dtype).eps)
    return np.isclose(old, new, rtol=eps**0.5, atol=16 * eps * max(_typical(old), eps * largest), equal_nan=True)
