"""A figure's numbers as tables, and how far its simulations lie from theory."""

import string

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jlc.figures.panels import Figure, Section, Surface

_ZERO = 1e-12


def theory_table(figure: Figure) -> pd.DataFrame:
    """A row for each point of each surface and line."""
    frames = []
    for letter, panel in zip(string.ascii_lowercase, figure.panels, strict=False):
        if isinstance(panel, Surface):
            x, y = np.meshgrid(panel.x, panel.y)
            frames.append(_frame(letter, panel.title, x=x, y=y, theory=panel.values, phase=panel.phase))
        else:
            frames += [
                _frame(letter, s.label, x=s.x, theory=s.theory, approximation=s.approximation, optimum=s.optimum)
                for s in panel.series
            ]
    return pd.concat(frames, ignore_index=True)


def simulation_table(figure: Figure) -> pd.DataFrame | None:
    """A row for each simulated point, if there are any. A zero or a pole of the theory has no deviation."""
    frames = [
        _frame(letter, series.label, **series.points._asdict())
        for letter, panel in zip(string.ascii_lowercase, figure.panels, strict=False)
        if isinstance(panel, Section)
        for series in panel.series
    ]
    if not frames:
        return None
    table = pd.concat(frames, ignore_index=True)
    deviation = (table.simulation - table.theory).where(table.theory.abs().between(_ZERO, np.inf, inclusive="left"))
    return table.assign(relative_deviation=deviation / table.theory, deviation_in_se=deviation / table.standard_error)


def agreement(table: pd.DataFrame) -> str:
    """One line on the deviations in a `simulation_table`."""
    relative, in_se = table.relative_deviation.dropna().abs(), table.deviation_in_se.dropna().abs()
    failed = f"; failed trials: {table.failed.sum()}" if table.failed.sum() else ""
    return (
        f"{relative.size} points lie a median {relative.median():.1%} from theory, at most {relative.max():.0%}; "
        f"{(in_se <= 2).mean():.0%} are within 2 SE{failed}"
    )


def _frame(panel: str, series: str, **columns: ArrayLike | None) -> pd.DataFrame:
    present = {name: np.ravel(v) if np.ndim(v) else v for name, v in columns.items() if v is not None}
    return pd.DataFrame({"panel": panel, "series": series, **present})
