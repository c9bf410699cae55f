"""What a sweep learns of its points besides their results: failed calls, high ratios and overflowing integers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jlc.numerics.arrays import precision
from jlc.sweeps.grid import Grid
from jlc.sweeps.watching import FAILED_TRIALS, OVERFLOW
from jlc.theory.status import Status


class Findings(NamedTuple):
    """Of some points."""

    failures: Sequence[int] = (0,) * len(Status)
    """For each `Status`, the points at which a call of jlc had it."""
    ratio: float = 0.0
    """The highest `equivalence_ratio` that deserves a warning, or 0."""
    failed_simulations: int = 0
    """The points at which a simulation lost trials."""
    overflows: bool = False
    """Whether arithmetic on signed integers wrapped round."""

    @staticmethod
    def of(counts: list[int], ratio: float) -> "Findings":
        """From the number of points with each flag."""
        return Findings(counts[: len(Status)], ratio, counts[FAILED_TRIALS], counts[OVERFLOW] > 0)


def combined(parts: list[Findings]) -> Findings:
    """The findings of all the points."""
    failures = np.zeros(len(Status), int)
    for part in parts:
        # A checkpoint may come from a release with fewer statuses.
        counts = part.failures[: len(Status)]
        failures[: len(counts)] += counts
    ratio = max((part.ratio for part in parts), default=0.0)
    failed_simulations = sum(part.failed_simulations for part in parts)
    return Findings(failures.tolist(), ratio, failed_simulations, any(part.overflows for part in parts))


def require_no_overflow(findings: Findings, grid: Grid) -> None:
    """Refuse results that a wrapped integer has reached."""
    if findings.overflows:
        names = " or ".join(repr(name) for name, values in grid.axes.items() if values.dtype.kind == "i")
        remedy = f"pass floats for the axis {names}, as in np.asarray(values, float)" if names else "use floats"
        raise ValueError(
            f"fn overflows {precision().bits}-bit integers: {remedy}. "
            "If a seed is meant to wrap round, convert it to an unsigned type first"
        )
