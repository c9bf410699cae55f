"""A user's table as features and targets."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jlc.files.table_cleaning import Dataset, clean
from jlc.files.table_files import _series_columns, read_table
from jlc.files.table_layout import Table


def read_dataset(
    table: Any,
    targets: Sequence[str],
    *,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    header: bool | None = None,
    missing: Sequence[str] = (),
    classes: bool = False,
    standardize: bool = False,
) -> Dataset:
    """Read and clean a file or a data frame."""
    if keep or missing or header is not None:
        raise ValueError("keep, header and missing are not supported yet")
    if isinstance(table, str | os.PathLike):
        cells = read_table(Path(table), list(targets))
    else:
        cells = Table([], [], np.arange(1, len(table) + 1))
        for name, series in table.items():
            parts = _series_columns(str(name), series)
            cells.names.extend(str(name) if len(parts) == 1 else f"{name}{i}" for i in range(1, len(parts) + 1))
            cells.columns.extend(parts)
    return clean(cells, list(targets), list(drop), classes=classes, standardize=standardize)
