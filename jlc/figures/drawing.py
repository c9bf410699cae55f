"""Lay out a figure's panels with `jlc.plot`."""

import math
import string
from collections import defaultdict

import numpy as np
from matplotlib import figure as mpl_figure
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm, Normalize

from jlc import plot
from jlc.figures.panels import Figure, Section, Surface

_PHASE_COLORS = ListedColormap(["#E69F00", "#F0E442", "#009E73"])
"""Paper B's orange, yellow and green, from Okabe and Ito's palette."""


def draw(figure: Figure) -> mpl_figure.Figure:
    """A Matplotlib figure that needs no window system."""
    rows = math.ceil(len(figure.panels) / figure.columns)
    canvas = mpl_figure.Figure(figsize=(max(6, 4.8 * figure.columns), 3.5 * rows + 0.6), layout="constrained")
    linear_rows = defaultdict(list)
    for index, (letter, panel) in enumerate(zip(string.ascii_lowercase, figure.panels, strict=False), 1):
        ax = canvas.add_subplot(rows, figure.columns, index)
        if isinstance(panel, Surface):
            _surface(panel, figure, ax)
        else:
            _section(panel, figure.bars, ax)
            if not panel.logarithmic:
                linear_rows[(index - 1) // figure.columns].append(ax)
        ax.set_title(f"({letter}) {panel.title}", loc="left", size="medium")
    for row in linear_rows.values():
        # From zero and alike, or a flat curve would be magnified until its rounding showed.
        top = 1.1 * max(ax.get_ylim()[1] for ax in row)
        for ax in row:
            ax.set_ylim(min(-top / 25, ax.get_ylim()[0]), top)
    canvas.suptitle(figure.title)
    if any(isinstance(panel, Section) for panel in figure.panels):
        marked = any(s.optimum for panel in figure.panels if isinstance(panel, Section) for s in panel.series)
        key = f"Lines: theory. Points: simulation ± {figure.bars} SE." + " Dashed: the optima." * marked
        canvas.supxlabel(key, size="small")
    return canvas


def _surface(panel: Surface, figure: Figure, ax: Axes) -> None:
    shared = {"phase": panel.phase, "xlabel": panel.xlabel, "ylabel": panel.ylabel, "ax": ax}
    if panel.values is not None:
        plot.phase_diagram(
            panel.x, panel.y, panel.values, label=panel.label, norm=_scale(figure, panel.logarithmic), **shared
        )
        return
    plot.phase_diagram(panel.x, panel.y, panel.phase, cmap=_PHASE_COLORS, vmin=0, vmax=2, **shared)
    if (colorbar := ax.collections[0].colorbar) is not None:
        colorbar.remove()


def _scale(figure: Figure, logarithmic: bool) -> Normalize:
    """One scale for a figure's surfaces of a kind, so that they can be compared. Poles lie above it."""
    alike = [p.values for p in figure.panels if isinstance(p, Surface) and p.logarithmic == logarithmic]
    high = np.quantile(np.array(alike), 0.95, axis=(1, 2), method="lower").max()
    return LogNorm(high / 1000, high) if logarithmic else Normalize(0, high)


def _section(panel: Section, bars: int, ax: Axes) -> None:
    def visible(values: np.ndarray) -> np.ndarray:
        """A logarithmic axis has no place for an exact zero, or for its rounding."""
        return np.where(values > 1e-12, values, np.nan) if panel.logarithmic else values

    if panel.logarithmic:
        ax.set(xscale="log", yscale="log")
    for series in panel.series:
        points, line = series.points, len(ax.lines)
        plot.curve(
            series.x,
            visible(series.theory),
            points=visible(points.simulation),
            errors=bars * points.standard_error,
            points_x=points.x,
            label=series.label,
            xlabel=panel.xlabel,
            ylabel=panel.ylabel,
            ax=ax,
        )
        if series.approximation is not None:
            limits = ax.dataLim.frozen()
            ax.plot(series.x, visible(series.approximation), "k--", linewidth=0.7)
            ax.dataLim.set(limits)
        if series.optimum is not None:
            ax.axvline(series.optimum, color=ax.lines[line].get_color(), linestyle="--", linewidth=1.1)
    ax.legend(frameon=True, edgecolor="none", fontsize="small")
