"""Rows as Python programs hold them, turned into plain arrays or data frames."""

from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

Table: TypeAlias = "np.ndarray | pd.DataFrame | pd.Series"


# These tables come from any library, and are known only by their attributes.
def as_arrays(X: Any, y: Any) -> tuple[Table, Table]:  # noqa: ANN401
    """Unpack Arrow tables, vectors in cells, short floats and a sparse target. All else is returned as it came."""
    if is_pandas(X) and is_pandas(y) and len(X) == len(y):
        _check_order(X.index, y.index)
    return _unpacked("X", X), _unpacked("y", y.toarray() if hasattr(y, "toarray") else y)


def is_pandas(table: object) -> "TypeGuard[pd.DataFrame | pd.Series]":
    """Without importing pandas."""
    return hasattr(table, "iloc")


def holds_vectors(cells: np.ndarray) -> bool:
    return cells.dtype == object and cells.ndim == 1 and any(map(_is_vector, cells))


def stack_vectors(name: str, cells: np.ndarray) -> np.ndarray:
    """A row for each cell, of NaN where the cell is empty."""
    filled = np.array([_is_vector(cell) and len(cell) > 0 for cell in cells])
    for cell in cells[~filled]:
        if str(cell) not in ("None", "nan", "<NA>", "", "[]"):
            raise ValueError(f"{name} must hold a vector in every row, got {cell!r:.40}")
    try:
        vectors = np.array([np.ravel(cell) for cell in cells[filled]], dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold a vector of numbers, of the same length in every row") from None
    rows = np.full((len(cells), vectors.shape[-1]), np.nan)
    rows[filled] = vectors
    return rows


def _is_vector(cell: object) -> bool:
    return isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0


def _check_order(rows: "pd.Index", targets: "pd.Index") -> None:
    """pandas pairs rows by their labels and NumPy by their places, so where those differ either may be meant."""
    if not rows.equals(targets) and rows.isin(targets).all() and targets.isin(rows).all():
        raise ValueError(
            "X and y have the same index in different orders: pass y.loc[X.index] to pair rows by their labels, "
            "or y.to_numpy() to pair them by position"
        )


def _unpacked(name: str, table: Any) -> Table:  # noqa: ANN401
    if hasattr(table, "to_pandas") and not hasattr(table, "dims"):
        table = table.to_pandas()
    if hasattr(table, "iloc") and table.ndim == 2:
        return _unpacked_frame(name, table)
    dtype = str(getattr(table, "dtype", ""))
    if "bfloat" in dtype or "float8" in dtype:
        return table.float() if hasattr(table, "float") else table.astype(np.float32)
    if (is_pandas(table) or isinstance(table, np.ndarray)) and holds_vectors(np.asarray(table)):
        return stack_vectors(name, np.asarray(table))
    return table


def _unpacked_frame(name: str, frame: "pd.DataFrame") -> "pd.DataFrame":
    import pandas as pd

    if all(dtype.kind in "biuf" for dtype in frame.dtypes):
        return frame
    parts = []
    for label, series in frame.items():
        part = _unpacked(f"column {label!r} of {name}", series)
        if part.ndim == 2:
            part = pd.DataFrame(part, frame.index, [f"{label}{i + 1}" for i in range(part.shape[1])])
        parts.append(part)
    return pd.concat(parts, axis=1)
