"""What both kinds of plot need: axes, their labels, and checked numbers."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike


def given_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    # pyplot chooses a window system, which callers with their own axes do not need.
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(6, 4), layout="constrained")[1]


def literal(text: str) -> str:
    """Dollars would start mathtext, and a legend skips labels that start with an underscore."""
    text = str(text).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def label_axes(ax: Axes, xlabel: str | None, ylabel: str | None, default_x: str, default_y: str) -> None:
    ax.set_xlabel((ax.get_xlabel() or default_x) if xlabel is None else literal(xlabel))
    ax.set_ylabel((ax.get_ylabel() or default_y) if ylabel is None else literal(ylabel))


def name_of(values: object, default: str) -> str:
    """The name that xarray or pandas gives to some values, in words."""
    name = getattr(values, "name", None)
    return literal(name.replace("n_samples", "samples").replace("_", " ")) if isinstance(name, str) else default


def floats(name: str, values: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must hold numbers, such as a result's excess_error, got {type(values).__name__}"
        ) from None


def flat(name: str, values: ArrayLike, length: int | None = None) -> np.ndarray:
    array = np.atleast_1d(floats(name, values))
    if array.ndim != 1 or array.size == 0 or length not in (None, array.size):
        wanted = "a flat list of numbers" if length is None else f"a flat list of {length} numbers, one for each x"
        raise ValueError(f"{name} must be {wanted}, got shape {array.shape}")
    return array


def is_geometric(values: np.ndarray) -> bool:
    """Whether the steps are more even in the logarithm, which holds for rounded sizes too."""
    if values.size < 3 or values.min() <= 0:
        return False
    plain, logarithmic = (np.std(steps) / abs(np.mean(steps)) for steps in (np.diff(values), np.diff(np.log(values))))
    return bool(logarithmic < plain / 2)
