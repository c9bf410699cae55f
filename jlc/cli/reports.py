"""Results on the terminal and in files."""

import csv
import json
import math
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from jlc.theory.system import Status

PICTURES = (".png", ".pdf", ".svg")


def check_destination(flag: str, path: Path | None, suffixes: tuple[str, ...], source: Path | None) -> None:
    """Refuse, before any work is done, a file that could not or should not be written."""
    if path is None:
        return
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise ValueError(f"{flag} must be a file ending in {' or '.join(suffixes)}, got {str(path)!r}")
    if source is not None and path.exists() and path.samefile(source):
        raise ValueError(f"{flag} would overwrite the input {source}: choose another name")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"{flag} cannot be written: {folder} is not a writable folder")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path` once it is complete, so that a failure loses nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.resolve().parent, prefix=".jlc-") as folder:
        draft = Path(folder, "draft" + path.suffix)
        yield draft
        draft.replace(path.resolve())


def save_columns(path: Path, columns: Mapping[str, Any]) -> None:
    """Write CSV, or JSON with an object for each row, at full precision."""
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        if path.suffix.lower() == ".csv":
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(columns)
            writer.writerows(rows)
        else:
            json.dump([dict(zip(columns, map(_for_json, row), strict=True)) for row in rows], file, indent=1)
            file.write("\n")


@contextmanager
def picture(path: Path, title: str) -> Iterator[Any]:
    """Axes to draw on, which are then saved."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4), dpi=130, layout="constrained")
    ax = figure.add_subplot()
    yield ax
    ax.set_title(title, fontsize="medium", parse_math=False, wrap=True)
    with replacing(path) as draft:
        figure.savefig(draft)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Numbers get five digits. A narrow terminal wraps lines, and never cuts a number short."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    for heading, cell in zip(headings, rows[0], strict=True):
        table.add_column(heading, justify="left" if isinstance(cell, str) and cell[:1].isalpha() else "right")
    for row in rows:
        table.add_row(*map(show, row))
    Console(markup=False, highlight=False, width=1000).print(table)


def show(cell: Any) -> str:
    """Whole numbers in full, and others to five digits."""
    if isinstance(cell, str):
        return cell
    return f"{float(cell):.0f}" if float(cell).is_integer() and abs(cell) < 1e12 else f"{float(cell):.5g}"


def warn_unsolved(status: Any) -> None:
    """Say why any value is NaN."""
    status = np.asarray(status)
    if status.any():
        cause = Status(int(status[status != 0][0])).name.lower().replace("_", " ")
        warnings.warn(f"{np.count_nonzero(status)} of {status.size} points are NaN: {cause}", stacklevel=2)


def _for_json(value: Any) -> Any:
    """JSON has no number for a pole or for NaN."""
    if not isinstance(value, float) or math.isfinite(value):
        return value
    return None if math.isnan(value) else "Infinity"
