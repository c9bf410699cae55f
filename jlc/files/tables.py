"""Named columns, from a data frame or from arrays."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from jlc.files.arrays import holds_vectors, stack_vectors
from jlc.files.cells import Column, decimal_marks, read_column, tidy
from jlc.files.formats import Arrays
from jlc.files.text import Line

if TYPE_CHECKING:
    import pandas as pd

_VECTOR = re.compile(r"\[.*\]|\{.*\}|(array|tensor)?\(.*\)", re.DOTALL)


@dataclass
class Table:
    """Columns of numbers, or of strings in arrays of objects."""

    lines: np.ndarray
    """Where each row is in the file."""
    notes: list[str] = field(default_factory=list)
    separator: str = ""
    above: list[Line] = field(default_factory=list)
    """The titles and the header."""
    names: list[str] = field(default_factory=list)
    columns: list[np.ndarray] = field(default_factory=list)
    parents: list[str] = field(default_factory=list)
    """The array or the column of vectors that each column is part of, if any."""

    def add(self, name: str, cells: np.ndarray, stem: str | None = None) -> None:
        """Add one column, or one for each entry of a matrix's rows or of the vectors in the cells."""
        if cells.dtype.kind == "c":
            raise ValueError(f"{name} must hold real numbers, got {cells.dtype}")
        if cells.dtype == object and cells.ndim == 1:
            cells = _unpacked(cells)
            self.notes += [f"Read the vectors in {name!r} as {cells.shape[-1]} columns."] * (cells.ndim - 1)
        parts = np.ascontiguousarray(cells.reshape(len(cells), -1).T)
        self.columns.extend(parts.astype(str).astype(object) if parts.dtype.kind in "US" else parts)
        stem = name if stem is None else stem
        self.names += [name] if len(parts) == 1 else [f"{stem}{i}" for i in range(1, len(parts) + 1)]
        self.parents += [name * (cells.ndim > 1)] * len(parts)

    def find(self, flag: str, name: str) -> list[int]:
        """The column or the columns of this name. Case, spacing and punctuation count only if they tell two apart."""
        for spelling in (str, loosely):
            found = [i for i, own in enumerate(self.names) if spelling(own) == spelling(name)]
            if len(found) > 1:
                places = " and ".join(f"{self.names[i]!r} (column {i + 1})" for i in found)
                raise ValueError(f"{flag} {name!r} is ambiguous between {places}: rename one")
            if found := found or [i for i, own in enumerate(self.parents) if own and spelling(own) == spelling(name)]:
                return found
        spellings = {loosely(own): own for own in self.names if own}
        closest = difflib.get_close_matches(loosely(name), spellings, n=5, cutoff=0)
        hint = f". If the first row is {'data, add --no-' if self.above else 'a header, add --'}header"
        raise ValueError(
            f"{flag} {name!r} is not a column. The closest names are {listed(f'{spellings[c]!r:.60}' for c in closest)}"
            + hint * bool(self.separator and (name.isdigit() or not self.above))
        )

    def read(self, index: int) -> Column:
        return read_column(self.names[index], self.columns[index], self.lines, self.marks)

    @cached_property
    def marks(self) -> str:
        """The decimal mark that the first rows agree on. Else a point, ""  if commas are in doubt, or ".," if both."""
        cells = {cell for column in self.columns if column.dtype == object for cell in column[:100]}
        settled = {marks for cell in cells if len(marks := decimal_marks(cell.lower())) == 1}
        if len(settled) == 1:
            return settled.pop()
        return {"": ".", ",": ".", ";": ".,"}.get(self.separator, "")


def loosely(name: str) -> str:
    return re.sub(r"[\W_]", "", tidy(name).casefold()) or name


def listed(items: Iterable[str]) -> str:
    items = list(items)
    return ", ".join(items[:30]) + f" and {len(items) - 30} more" * (len(items) > 30)


def from_frame(frame: "pd.DataFrame") -> Table:
    """An index counts as columns, unless it is whole numbers without a name."""
    if not len(frame):
        raise ValueError("there are no rows of data")
    table, index = Table(np.arange(1, len(frame) + 1)), frame.index.to_frame().items()
    levels = [(name or "", cells) for name, (_, cells) in zip(frame.index.names, index, strict=True)]
    levels = [(name, cells) for name, cells in levels if (name or cells.dtype.kind not in "iu") and name not in frame]
    for name, series in [*levels, *frame.items()]:
        if series.dtype.kind in "biuf":
            table.add(str(name), series.to_numpy(float, na_value=np.nan))
        else:
            table.add(str(name), np.where(series.isna(), "", series.to_numpy(object)))
    return table


def from_arrays(arrays: Arrays, targets: Sequence[str], keep: Sequence[str]) -> Table:
    """The features are the array named X or in `keep`, or else the only matrix. Their columns are numbered."""
    names = {name.casefold(): name for name in arrays}
    ys = [names[name.casefold()] for name in targets if name.casefold() in names]
    others = [name for name in arrays if name not in ys]
    xs = [name for name in others if name in keep] or [name for name in others if name.casefold() == "x"]
    xs = xs or (others if len(others) == 1 else [name for name in others if arrays[name]().ndim == 2])
    if len(xs) != 1 or (not ys and list(arrays) != ["the array"] and not all(map(str.isdigit, targets))):
        raise ValueError(
            f"the file must hold arrays named X and {' and '.join(targets)}, but it holds {listed(arrays)}: "
            "name the target with --target, and the features with --keep"
        )
    X = arrays[xs[0]]()
    if X.ndim != 2 or not X.size:
        raise ValueError(f"{xs[0]} must have a row for each sample and a column for each feature, got {X.shape}")
    unused = [repr(name) for name in others if name not in xs]
    table = Table(np.arange(1, len(X) + 1), [f"Left out the arrays {listed(unused)}."] * bool(unused))
    table.add(xs[0], X, stem="")
    for name in ys:
        if (y := arrays[name]()).ndim not in (1, 2) or len(y) != len(X) or not y.size:
            raise ValueError(f"{name} must have an entry or a row for each of the {len(X)} rows of X, got {y.shape}")
        table.add(name, y)
    return table


def _unpacked(cells: np.ndarray) -> np.ndarray:
    """A matrix if the cells are vectors of one length, as objects or as text. Otherwise strings."""
    is_text, vectors = set(map(type, cells)) == {str}, cells
    if is_text:
        first = next((cell for cell in cells[:100] if _VECTOR.fullmatch(cell)), "")
        # Pairs that repeat, such as [0, 10], are ranges.
        if len(_entries(first)) < 2 + (2 * len(set(cells[:100])) < len(cells[:100])):
            return cells
        vectors = np.fromiter((_entries(cell) if _VECTOR.fullmatch(cell) else "" for cell in cells), object)
    with contextlib.suppress(ValueError):
        if holds_vectors(vectors):
            return stack_vectors("", vectors)
    return np.array([cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell) for cell in cells], object)


def _entries(vector: str) -> list[str]:
    return re.sub(r"np\.\w+|array|tensor|dtype=[\w.']+|[][(){},]", " ", vector).split()
