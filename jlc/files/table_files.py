"""Open a user's table, whatever its format. Nothing is ever unpickled."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from jlc.files.table_layout import Line, Table, find_table
from jlc.files.table_text import split_text

MOST_TEXT_BYTES = 100_000_000
MOST_WORKBOOK_BYTES = 10_000_000
MOST_NUMBERS = 100_000_000
_SMALLER = "keep a random subset of the rows, as a forecast needs only a few thousand"


def read_table(path: Path, targets: list[str]) -> Table:
    """The format is told from the content. The names of the `targets` help to find the header."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a pipe: name a file")
    with path.open("rb") as file:
        start = file.read(8)
    try:
        if start.startswith(b"\x93NUMPY"):
            with path.open("rb") as file:
                return _numbered(_array(file, "the array"))
        if start.startswith(b"PAR1"):
            return _parquet(path)
        if start.startswith(b"PK\x03\x04"):
            return _archive(path, targets)
    except ImportError as error:
        raise ValueError(f"reading {path.name} needs {error.name or 'an extra'}: pip install 'jlc[tables]'") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, SyntaxError) as error:
        raise ValueError(f"{path.name} is damaged or cut short ({error}): save it again") from None
    if start.startswith((b"\x80", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ValueError(f"{path.name} is a pickle, an old workbook or compressed: save it as .csv, .xlsx or .npz")
    _limit_bytes(path, MOST_TEXT_BYTES, "text")
    return find_table(*split_text(path.read_bytes()), targets)


def limit_numbers(count: int, what: str) -> None:
    """Refuse a table before it is unpacked."""
    if count > MOST_NUMBERS:
        raise ValueError(f"{what} has {count:,} entries, past the limit of {MOST_NUMBERS:,}: {_SMALLER}")


def _limit_bytes(path: Path, limit: int, kind: str) -> None:
    if (size := path.stat().st_size) > limit:
        raise ValueError(
            f"{path.name} is {size / 1e6:,.0f} MB, past the limit of {limit / 1e6:.0f} MB for {kind}: "
            f"save it as .npz or .parquet, or {_SMALLER}"
        )


def _archive(path: Path, targets: list[str]) -> Table:
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" in archive.namelist():
            return _workbook(path, targets)
        members = {name[:-4].casefold(): name for name in archive.namelist() if name.endswith(".npy")}
        wanted = ["X", *(targets or ["y"])]
        if not all(name.casefold() in members for name in wanted):
            held = ", ".join(name.removesuffix(".npy") for name in archive.namelist()[:20])
            raise ValueError(f"{path.name} must hold arrays named {' and '.join(wanted)}, but it holds {held}")
        X, *ys = (_array(archive.open(members[name.casefold()]), name) for name in wanted)
    table = _numbered(X)
    for name, y in zip(wanted[1:], ys, strict=True):
        if y.ndim not in (1, 2) or len(y) != len(X):
            raise ValueError(f"{name} must have an entry or a row for each of the {len(X)} rows of X, got {y.shape}")
        for index, column in enumerate(_columns(y.reshape(len(y), -1)), 1):
            table.targets.append(len(table.names))
            table.names.append(name if y.size == len(y) else f"{name}{index}")
            table.columns.append(column)
    return table


def _array(file: IO[bytes], name: str) -> np.ndarray:
    formats = np.lib.format
    read_header = formats.read_array_header_1_0 if formats.read_magic(file)[0] == 1 else formats.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError(f"{name} holds Python objects, and pickles are never loaded: save it as floats or strings")
    if dtype.kind not in "biufUS":
        raise ValueError(f"{name} must hold real numbers or strings, got {dtype}")
    limit_numbers(math.prod(shape) * math.ceil(dtype.itemsize / 8), name)
    file.seek(0)
    return formats.read_array(file, allow_pickle=False)


def _numbered(array: np.ndarray) -> Table:
    if array.ndim != 2 or not array.size:
        raise ValueError(f"the array must have a row for each sample and a column for each feature, got {array.shape}")
    names = [str(number) for number in range(1, array.shape[1] + 1)]
    return Table(names, _columns(array), np.arange(1, len(array) + 1), is_matrix=True)


def _columns(array: np.ndarray) -> list[np.ndarray]:
    return list(np.ascontiguousarray((array.astype(str).astype(object) if array.dtype.kind in "US" else array).T))


def _workbook(path: Path, targets: list[str]) -> Table:
    import pandas as pd

    _limit_bytes(path, MOST_WORKBOOK_BYTES, "a workbook")
    with path.open("rb") as file:
        sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    name = max(sheets, key=lambda name: sheets[name].size)
    rows = sheets[name].to_numpy().tolist()
    table = find_table([Line(number, list(map(str, row))) for number, row in enumerate(rows, 1)], "", targets)
    if len(sheets) > 1:
        table.notes.append(f"Read {name!r}, the largest of {len(sheets)} sheets.")
    return table


def _parquet(path: Path) -> Table:
    from pyarrow import parquet

    file = parquet.ParquetFile(path)
    groups = (file.metadata.row_group(index) for index in range(file.metadata.num_row_groups))
    limit_numbers(sum(group.column(i).num_values for group in groups for i in range(group.num_columns)), path.name)
    frame = file.read().to_pandas()
    table = Table([], [], np.arange(1, len(frame) + 1))
    for name, series in frame.items():
        parts = _series_columns(str(name), series)
        table.names.extend(str(name) if len(parts) == 1 else f"{name}{i}" for i in range(1, len(parts) + 1))
        table.columns.extend(parts)
    return table


def _series_columns(name: str, series: Any) -> list[np.ndarray]:
    """One column, or several where each cell is a vector, as embeddings are stored."""
    if series.dtype.kind in "biuf":
        return [series.to_numpy(float, na_value=np.nan)]
    if len(series) and isinstance(series.iloc[0], np.ndarray) and series.iloc[0].dtype.kind in "biuf":
        if len({np.shape(cell) for cell in series}) > 1:
            raise ValueError(f"column {name!r} must hold a vector of the same length in every row")
        return _columns(np.stack(series.tolist()))
    return [np.array(["" if gap else str(cell) for cell, gap in zip(series, series.isna(), strict=True)], object)]
