"""A quantity over two parameters, with the boundaries between phases."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, LogNorm, Normalize
from matplotlib.patheffects import AbstractPathEffect, withStroke
from numpy.typing import ArrayLike

from jlc.plot.axes import flat, floats, given_or_new, is_geometric, label_axes, literal, name_of
from jlc.theory.status import Phase


def phase_diagram(
    x: ArrayLike,
    y: ArrayLike | None = None,
    values: ArrayLike | None = None,
    *,
    phase: ArrayLike | None = None,
    label: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw `values` over a grid, with a colour bar and the boundaries between phases.

    The colour scale leaves out the tips of poles, which take its top colour. NaN is grey.
    An axis whose values are spaced geometrically is logarithmic.

    Args:
        x: The horizontal positions, in order. Or, alone, a sweep's variable over two axes: as in
            xarray's plots the first is vertical, and `.T` swaps them.
        y: The vertical positions, in order.
        values: A row for each `y` and a column for each `x`, as broadcasting `x` with `y[:, None]` gives.
            When all three come from xarray, the dimensions may be in either order.
        phase: `Prediction.phase`, laid out as `values`.
        label: The colour bar's label: by default the name of `values`, or else "error".
        xlabel: By default the label that the axis has, or else the name of `x`, or else "samples".
        ylabel: Likewise, with "width".
        ax: The axes to draw on; by default new ones.
        style: Passed to `pcolormesh`, such as `norm` to share a scale between panels.
    """
    if y is None and values is None:
        x, y, values, phase = _from_sweep(x, phase)
    elif y is None or values is None:
        raise TypeError("phase_diagram takes x, y and values, or else a sweep's variable alone")
    flags = getattr(values, "attrs", {})
    names = name_of(x, "samples"), name_of(y, "width")
    label = name_of(values, "error") if label is None else literal(label)
    values = _oriented(values, x, y)
    phase = None if phase is None else _oriented(phase, x, y)
    x, y = _ordered("x", x), _ordered("y", y)
    values = _grid("values", values, x, y)
    phase = None if phase is None else _grid("phase", phase, x, y)

    ax = given_or_new(ax)
    if is_geometric(x):
        ax.set_xscale("log")
    if is_geometric(y):
        ax.set_yscale("log")
    style = {"cmap": mpl.colormaps["viridis"].with_extremes(bad="0.75"), "rasterized": True, **style}
    if not {"norm", "vmin", "vmax"} & style.keys():
        style["norm"] = _flag_scale(flags["flag_values"]) if "flag_values" in flags else _colour_scale(values)
    # Matplotlib would leave a pole blank, and a zero too on a logarithmic scale.
    drawable = np.clip(values, 1e-30 if isinstance(style.get("norm"), LogNorm) else -1e30, 1e30)
    mesh = ax.pcolormesh(_cell_edges(x), _cell_edges(y), drawable, **style)
    under, over = bool((values < mesh.norm.vmin).any()), bool((values > mesh.norm.vmax).any())
    extend = ("neither", "min", "max", "both")[under + 2 * over]
    bar = ax.figure.colorbar(mesh, ax=ax, label=label, extend=extend)
    if {"flag_values", "flag_meanings"} <= flags.keys():
        meanings = [literal(meaning.replace("_", " ")) for meaning in flags["flag_meanings"].split()]
        bar.set_ticks(flags["flag_values"], labels=meanings)
        bar.minorticks_off()
    if phase is not None:
        _outline_phases(ax, x, y, np.where(np.isnan(values), np.nan, phase))
    label_axes(ax, xlabel, ylabel, *names)
    return ax


def _from_sweep(
    variable: ArrayLike, phase: ArrayLike | None
) -> tuple[ArrayLike, ArrayLike, ArrayLike, ArrayLike | None]:
    """x, y, values and phase. An axis of one value is dropped, and the others may have come in any order."""
    from xarray import DataArray

    if not isinstance(variable, DataArray):
        raise TypeError(
            "phase_diagram takes x, y and values, or else one variable of a sweep, such as "
            f"result.excess_error, got {type(variable).__name__} alone"
        )
    variable = variable.squeeze()
    if variable.ndim != 2:
        raise ValueError(f"a diagram needs two axes, got {dict(variable.sizes)}: choose among more with .sel or .isel")
    if phase is not None:
        # A plain array is laid out as the variable was given.
        phase = phase.squeeze() if isinstance(phase, DataArray) else variable.copy(data=np.squeeze(phase))
        phase = phase.sortby(list(variable.dims))
    variable = variable.sortby(list(variable.dims))
    up, across = variable.dims
    return variable[across], variable[up], variable, phase


def _oriented(values: ArrayLike, x: ArrayLike, y: ArrayLike) -> ArrayLike:
    """Labelled values with y first. On a square grid, their shape would not show a mix-up."""
    order = (*getattr(y, "dims", ()), *getattr(x, "dims", ()))
    return np.asarray(values).T if len(order) == 2 and getattr(values, "dims", None) == order[::-1] else values


def _ordered(name: str, values: ArrayLike) -> np.ndarray:
    array = flat(name, values)
    steps = np.diff(array)
    if array.size < 2 or not np.isfinite(array).all() or not ((steps > 0).all() or (steps < 0).all()):
        raise ValueError(f"{name} must be two or more finite numbers that rise or fall, got {array!s:.80}")
    return array


def _grid(name: str, values: ArrayLike, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    array = floats(name, values)
    if array.shape != (y.size, x.size):
        raise ValueError(f"{name} must have shape (len(y), len(x)) = {y.size, x.size}, got {array.shape}")
    return array


def _cell_edges(centres: np.ndarray) -> np.ndarray:
    """The outer cells stop at their centres, so the picture spans just the given range."""
    left, right = centres[:-1], centres[1:]
    between = np.sqrt(left * right) if is_geometric(centres) else (left + right) / 2
    return np.concatenate([centres[:1], between, centres[-1:]])


def _flag_scale(flags: np.ndarray) -> Normalize:
    """A colour for each."""
    return BoundaryNorm(np.append(flags, np.max(flags) + 1) - 0.5, mpl.rcParams["image.lut"])


def _colour_scale(values: np.ndarray) -> Normalize:
    finite = values[np.isfinite(values)]
    if finite.size == 0:
        return Normalize(0, 1)
    high = np.quantile(finite, 0.95, method="higher")
    # Only a peak is left out, and not the top of a gentle slope.
    if finite.max() - high < (high - finite.min()) / 2:
        high = finite.max()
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
