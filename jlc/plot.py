"""Learning curves and phase diagrams. Labels are drawn as given, never parsed as mathtext."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patheffects import AbstractPathEffect, withStroke

from jlc.theory.prediction import Phase

__all__ = ["curve", "phase_diagram"]

_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's palette, which survives the common kinds of colour blindness."""
_CURVE = "jlc-curve"


def curve(
    x: Any,
    theory: Any = None,
    *,
    points: Any = None,
    errors: Any = None,
    points_x: Any = None,
    band: tuple[Any, Any] | None = None,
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
        xlabel: By default "samples", unless the axis has a label already.
        ylabel: By default "error", likewise.
        ax: The axes to draw on; by default new ones.
        style: Properties of the line, such as `color` and `linestyle`.
    """
    if theory is None and points is None:
        raise ValueError("curve needs theory, points or both")
    x = _flat("x", x)
    points_x = x if points_x is None else _flat("points_x", points_x)
    theory = None if theory is None else _flat("theory", theory, x.size)
    points = None if points is None else _flat("points", points, points_x.size)
    errors = None if errors is None else _flat("errors", errors, points_x.size)
    edges = [_flat("band", edge, x.size) for edge in (() if band is None else band)]

    ax = _axes(ax)
    drawn = sum(line.get_gid() == _CURVE for line in ax.lines)
    color = style.pop("color", _COLORS[drawn % len(_COLORS)])
    label = None if label is None else _literal(label)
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
    _label_axes(ax, xlabel, ylabel, "samples", "error")
    if label is not None:
        ax.legend(frameon=False)
    return ax


def phase_diagram(
    x: Any,
    y: Any,
    values: Any,
    *,
    phase: Any = None,
    label: str = "error",
    xlabel: str | None = None,
    ylabel: str | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw `values` over a grid, with a colour bar and the boundaries between phases.

    The colour scale leaves out the tips of poles, which take its top colour. NaN is grey.
    An axis whose values are spaced geometrically is logarithmic.

    Args:
        x: The horizontal positions, in order.
        y: The vertical positions, in order.
        values: A row for each `y` and a column for each `x`, as broadcasting `x` with `y[:, None]` gives.
        phase: `Prediction.phase`, laid out as `values`.
        label: The colour bar's label.
        xlabel: By default "samples", unless the axis has a label already.
        ylabel: By default "width", likewise.
        ax: The axes to draw on; by default new ones.
        style: Passed to `pcolormesh`, such as `norm` to share a scale between panels.
    """
    x, y = _ordered("x", x), _ordered("y", y)
    values = _grid("values", values, x, y)
    phase = None if phase is None else _grid("phase", phase, x, y)

    ax = _axes(ax)
    if _is_geometric(x):
        ax.set_xscale("log")
    if _is_geometric(y):
        ax.set_yscale("log")
    style = {"cmap": mpl.colormaps["viridis"].with_extremes(bad="0.75"), "rasterized": True, **style}
    if not {"norm", "vmin", "vmax"} & style.keys():
        style["norm"] = _colour_scale(values)
    # Matplotlib would leave a pole blank, and a zero too on a logarithmic scale.
    drawable = np.clip(values, 1e-30 if isinstance(style.get("norm"), LogNorm) else -1e30, 1e30)
    mesh = ax.pcolormesh(_cell_edges(x), _cell_edges(y), drawable, **style)
    under, over = bool((values < mesh.norm.vmin).any()), bool((values > mesh.norm.vmax).any())
    extend = ("neither", "min", "max", "both")[under + 2 * over]
    ax.figure.colorbar(mesh, ax=ax, label=_literal(label), extend=extend)
    if phase is not None:
        _outline_phases(ax, x, y, np.where(np.isnan(values), np.nan, phase))
    _label_axes(ax, xlabel, ylabel, "samples", "width")
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    # pyplot chooses a window system, which callers with their own axes do not need.
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(6, 4), layout="constrained")[1]


def _literal(text: str) -> str:
    """Dollars would start mathtext, and a legend skips labels that start with an underscore."""
    text = str(text).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def _label_axes(ax: Axes, xlabel: str | None, ylabel: str | None, default_x: str, default_y: str) -> None:
    ax.set_xlabel((ax.get_xlabel() or default_x) if xlabel is None else _literal(xlabel))
    ax.set_ylabel((ax.get_ylabel() or default_y) if ylabel is None else _literal(ylabel))


def _flat(name: str, values: Any, length: int | None = None) -> np.ndarray:
    array = np.atleast_1d(np.asarray(values, dtype=float))
    if array.ndim != 1 or array.size == 0 or length not in (None, array.size):
        wanted = "a flat list of numbers" if length is None else f"a flat list of {length} numbers, one for each x"
        raise ValueError(f"{name} must be {wanted}, got shape {array.shape}")
    return array


def _ordered(name: str, values: Any) -> np.ndarray:
    array = _flat(name, values)
    steps = np.diff(array)
    if array.size < 2 or not np.isfinite(array).all() or not ((steps > 0).all() or (steps < 0).all()):
        raise ValueError(f"{name} must be two or more finite numbers that rise or fall, got {array!s:.80}")
    return array


def _grid(name: str, values: Any, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    array = np.asarray(values, dtype=float)
    if array.shape != (y.size, x.size):
        raise ValueError(f"{name} must have shape (len(y), len(x)) = {y.size, x.size}, got {array.shape}")
    return array


def _ceiling(x: np.ndarray, values: np.ndarray) -> float:
    """A height that shows both ends of a curve and its bulk, but not the tip of a tall peak."""
    finite = values[np.argsort(x)]
    finite = finite[np.isfinite(finite)]
    if finite.size == 0:
        return -np.inf
    bulk = max(finite[0], finite[-1], np.quantile(finite, 0.75))
    return 3 * bulk if 0 < 5 * bulk < finite.max() else finite.max()


def _is_geometric(values: np.ndarray) -> bool:
    """Whether the steps are more even in the logarithm, which holds for rounded sizes too."""
    if values.size < 3 or values.min() <= 0:
        return False
    plain, logarithmic = (np.std(steps) / abs(np.mean(steps)) for steps in (np.diff(values), np.diff(np.log(values))))
    return bool(logarithmic < plain / 2)


def _cell_edges(centres: np.ndarray) -> np.ndarray:
    """The outer cells stop at their centres, so the picture spans just the given range."""
    left, right = centres[:-1], centres[1:]
    between = np.sqrt(left * right) if _is_geometric(centres) else (left + right) / 2
    return np.concatenate([centres[:1], between, centres[-1:]])


def _colour_scale(values: np.ndarray) -> Normalize:
    finite = values[np.isfinite(values)]
    if finite.size == 0:
        return Normalize(0, 1)
    high = np.quantile(finite, 0.95, method="higher")
    if finite.min() >= 0 and high > 0:
        low = max(np.quantile(finite[finite > 0], 0.01, method="lower"), high * 1e-8)
        if high > 20 * low:
            return LogNorm(low, high)
    return Normalize(finite.min(), high)


def _outline_phases(ax: Axes, x: np.ndarray, y: np.ndarray, phase: np.ndarray) -> None:
    halo: list[AbstractPathEffect] = [withStroke(linewidth=2.2, foreground="0.15")]
    known = ~np.isnan(phase)
    for member in Phase:
        inside = phase == member
        if not inside.any():
            continue
        if (known & ~inside).any():
            region = np.ma.masked_array(inside, ~known, dtype=float)
            ax.contour(x, y, region, [0.5], colors="white", linewidths=1).set_path_effects(halo)
        rows, columns = np.nonzero(inside)
        row, column = round(rows.mean()), round(columns.mean())
        if inside.mean() > 0.05 and inside[row, column]:
            # A region taller than wide may have no room for level text.
            upright = inside[row].mean() < min(0.4, inside[:, column].mean())
            placement: dict[str, Any] = {"ha": "center", "va": "center", "rotation": 90 * upright, "clip_on": True}
            ax.annotate(
                member.name.lower(),
                (x.item(column), y.item(row)),
                color="white",
                size="small",
                path_effects=halo,
                **placement,
            )
