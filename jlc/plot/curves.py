"""Lines of theory, with points and bands."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from jlc.plot.axes import flat, given_or_new, is_geometric, label_axes, literal, name_of

_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's palette, which survives the common kinds of colour blindness."""
_CURVE = "jlc-curve"


def curve(
    x: ArrayLike,
    theory: ArrayLike | None = None,
    *,
    points: ArrayLike | None = None,
    errors: ArrayLike | None = None,
    points_x: ArrayLike | None = None,
    band: tuple[ArrayLike, ArrayLike] | None = None,
    label: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw a line of theory, points with error bars, or both in one colour.

    A tall peak runs off the top instead of flattening the rest, and a dotted line marks each `inf`.

    Args:
        x: The horizontal positions.
        theory: The line's value at each `x`.
        points: Simulated or measured values.
        errors: The half-length of each point's error bar.
        points_x: The points' positions, if not `x`.
        band: The lower and upper edge, at each `x`, of a shaded interval.
        label: The entry in the legend.
        xlabel: By default the label that the axis has, or else the name of `x`, or else "samples".
        ylabel: Likewise, with "error".
        ax: The axes to draw on; by default new ones, logarithmic if `x` is geometric over two decades.
        style: Properties of the line, such as `color` and `linestyle`.
    """
    if theory is None and points is None:
        raise ValueError("curve needs theory, points or both")
    names = name_of(x, "samples"), name_of(points if theory is None else theory, "error")
    x = flat("x", x)
    points_x = x if points_x is None else flat("points_x", points_x)
    theory = None if theory is None else flat("theory", theory, x.size)
    points = None if points is None else flat("points", points, points_x.size)
    errors = None if errors is None else flat("errors", errors, points_x.size)
    edges = [flat("band", edge, x.size) for edge in (() if band is None else band)]

    is_new = ax is None
    ax = given_or_new(ax)
    if is_new and (np.diff(x) > 0).all() and x[-1] >= 100 * x[0] and is_geometric(x):
        ax.set_xscale("log")
    drawn = sum(line.get_gid() == _CURVE for line in ax.lines)
    style = normalize_kwargs(style, Line2D)
    color = style.pop("color", _COLORS[drawn % len(_COLORS)])
    label = None if label is None else literal(label)
    limits = ax.dataLim.frozen()
    shown = []
    if theory is not None:
        order = np.argsort(x)
        ax.plot(x[order], theory[order], color=color, label=label, gid=_CURVE, **{"linewidth": 1.8, **style})
        for pole in x[np.isposinf(theory)]:
            ax.axvline(pole, color=color, linestyle=":", linewidth=0.9, alpha=0.7)
        shown.append((x, theory))
    if edges:
        order = np.argsort(x)
        ax.fill_between(x[order], edges[0][order], edges[1][order], color=color, alpha=0.18, linewidth=0)
        shown += [(x, edge) for edge in edges]
    if points is not None:
        finite = np.where(np.isfinite(points), points, np.nan)
        bars = None if errors is None else np.where(np.isfinite(errors), errors, np.nan)
        marks = ax.errorbar(
            points_x, finite, bars, fmt="o", color=color, markersize=4, markerfacecolor="white", elinewidth=1
        )
        if theory is None:
            marks.set_label(label)
            marks.lines[0].set_gid(_CURVE)
        shown += [(points_x, finite), (points_x, finite + np.nan_to_num(0 if bars is None else bars))]

    ax.dataLim.set(limits)
    ceiling = max(_ceiling(*series) for series in shown)
    for at, values in shown:
        ax.update_datalim(np.column_stack([at, np.minimum(values, ceiling)]))
    ax.autoscale_view()
    ax.spines[["top", "right"]].set_visible(False)
    label_axes(ax, xlabel, ylabel, *names)
    if label is not None:
        ax.legend(frameon=False)
    return ax


def _ceiling(x: np.ndarray, values: np.ndarray) -> float:
    """A height that shows both ends of a curve and its bulk, but not the tip of a tall peak."""
    finite = values[np.argsort(x)]
    finite = finite[np.isfinite(finite)]
    if finite.size == 0:
        return -np.inf
    bulk = max(finite[0], finite[-1], np.quantile(finite, 0.75))
    return 3 * bulk if 0 < 5 * bulk < finite.max() else finite.max()
