"""A data frame of numbers and strings, from whatever a file holds."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from jlc.estimation.arrays import holds_vectors, stack_vectors
from jlc.files.cells import decimal_marks, tidy
from jlc.files.formats import Arrays
from jlc.files.text import Line
from jlc.runtime.wording import argument

_VECTOR = re.compile(r"\[.*\]|\{.*\}|(array|tensor)?\(.*\)", re.DOTALL)


@dataclass
class Table:
    """Columns of floats, of strings or of categories, indexed by their lines in the file."""

    frame: pd.DataFrame
    parents: list[str]
    """The array or the column of vectors that each column is part of, if any."""
    notes: list[str] = field(default_factory=list)
    separator: str = ""
    above: list[Line] = field(default_factory=list)
    """The titles and the header."""

    @staticmethod
    def of(
        columns: Iterable[tuple[str, np.ndarray | pd.Categorical]], lines: Sequence[int], notes: list[str]
    ) -> "Table":
        """A matrix, or a column of vectors, gives a column for each entry."""
        parts = []
        parents = []
        for name, cells in columns:
            if cells.dtype.kind == "c":
                raise ValueError(f"{name} must hold real numbers, got {cells.dtype}")
            if isinstance(cells, np.ndarray) and cells.dtype == object and cells.ndim == 1:
                cells = _unpacked(cells)
                if cells.ndim > 1:
                    notes.append(f"Read the vectors in {name!r} as {cells.shape[1]} columns.")
            width = 1 if cells.ndim == 1 else cells.shape[1]
            names = [name] if width == 1 else [f"{name}{number}" for number in range(1, width + 1)]
            dtype = None if isinstance(cells, pd.Categorical) else float if cells.dtype.kind in "biuf" else object
            cells = cells.astype(str) if cells.dtype.kind == "S" else cells
            parts.append(pd.DataFrame(cells, columns=names, dtype=dtype))
            parents += [name if cells.ndim > 1 else ""] * width
        if not parts:
            raise ValueError("there are no columns of data")
        return Table(pd.concat(parts, axis=1).set_axis(list(lines)), parents, notes)

    @cached_property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def column(self, index: int) -> pd.Series:
        return self.frame.iloc[:, index]

    def find(self, option: str, name: str) -> list[int]:
        """The column or the columns of this name. Case, spacing and punctuation count only if they tell two apart."""
        for spelling in (str, loosely):
            found = [i for i, other in enumerate(self.names) if spelling(other) == spelling(name)]
            if len(found) > 1:
                places = " and ".join(f"{self.names[i]!r} (column {i + 1})" for i in found)
                raise ValueError(f"{argument(option, name)} is ambiguous between {places}: rename one")
            found = found or [
                i for i, parent in enumerate(self.parents) if parent and spelling(parent) == spelling(name)
            ]
            if found:
                return found
        spellings = {loosely(other): other for other in self.names if other}
        closest = difflib.get_close_matches(loosely(name), spellings, n=5, cutoff=0)
        message = f"{name!r} is not a column, so it cannot be given as {argument(option)}. The closest names are "
        message += listed(f"{spellings[match]!r:.60}" for match in closest)
        if self.separator and (name.isdigit() or not self.above):
            first_row = "data" if self.above else "a header"
            message += f". If the first row is {first_row}, add {argument('header', not self.above)}"
        elif self.separator and not name.isascii():
            message += ". If those look garbled, save the file in the encoding UTF-8"
        raise ValueError(message)

    @cached_property
    def marks(self) -> str:
        """The decimal mark that the first rows agree on. Else a point, ""  if commas are in doubt, or ".," if both."""
        cells = {cell for cell in self.frame.iloc[:100].to_numpy().flat if isinstance(cell, str)}
        settled = {marks for cell in cells if len(marks := decimal_marks(cell.lower())) == 1}
        if len(settled) == 1:
            return settled.pop()
        return {"": ".", ",": ".", ";": ".,"}.get(self.separator, "")


def loosely(name: str) -> str:
    return re.sub(r"[\W_]", "", tidy(name).casefold()) or name


def listed(items: Iterable[str]) -> str:
    """The first thirty."""
    items = list(items)
    shown = ", ".join(items[:30])
    return shown if len(items) <= 30 else f"{shown} and {len(items) - 30} more"


def from_frame(frame: pd.DataFrame) -> Table:
    """An index counts as columns, unless it is whole numbers without a name."""
    if not len(frame):
        raise ValueError("there are no rows of data")
    levels = [(name or "", frame.index.get_level_values(i).to_series()) for i, name in enumerate(frame.index.names)]
    levels = [(name, cells) for name, cells in levels if (name or cells.dtype.kind not in "iu") and name not in frame]

    def cells_of(series: pd.Series) -> np.ndarray | pd.Categorical:
        if isinstance(series.dtype, pd.CategoricalDtype):
            return pd.Categorical(series.astype(object).map(str, na_action="ignore"))
        if series.dtype.kind in "biuf":
            return series.to_numpy(float, na_value=np.nan)
        return np.where(series.isna(), "", series.to_numpy(object))

    columns = ((str(name), cells_of(series)) for name, series in [*levels, *frame.items()])
    return Table.of(columns, range(1, len(frame) + 1), [])


def from_arrays(arrays: Arrays, targets: Sequence[str], keep: Sequence[str], others: Sequence[str]) -> Table:
    """The features are the array named X or in `keep`, or else the only matrix. Their columns are numbered.

    `others` may name further arrays with an entry for each row.
    """
    names = {name.casefold(): name for name in arrays}
    ys = [names[name.casefold()] for name in targets if name.casefold() in names]
    beside = ys + [name for name in others if name in arrays]
    rest = [name for name in arrays if name not in beside]
    xs = [name for name in rest if name in keep] or [name for name in rest if name.casefold() == "x"]
    xs = xs or (rest if len(rest) == 1 else [name for name in rest if arrays[name]().ndim == 2])
    if len(xs) != 1 or (not ys and list(arrays) != ["the array"] and not all(map(str.isdigit, targets))):
        raise ValueError(
            f"the file must hold arrays named X and {' and '.join(targets)}, but it holds {listed(arrays)}: "
            f"name the target with {argument('target')}, and the features with {argument('keep')}"
        )
    X = arrays[xs[0]]()
    if X.ndim != 2 or not X.size:
        raise ValueError(f"{xs[0]} must have a row for each sample and a column for each feature, got {X.shape}")
    columns = [(xs[0], X)]
    for name in beside:
        y = arrays[name]()
        if y.ndim not in (1, 2) or len(y) != len(X) or not y.size:
            raise ValueError(f"{name} must have an entry or a row for each of the {len(X)} rows of X, got {y.shape}")
        columns.append((name, y))
    unused = [repr(name) for name in rest if name not in xs]
    table = Table.of(columns, range(1, len(X) + 1), [f"Left out the arrays {listed(unused)}."] if unused else [])
    table.frame.columns = [*map(str, range(1, X.shape[1] + 1)), *table.frame.columns[X.shape[1] :]]
    return table


def _unpacked(cells: np.ndarray) -> np.ndarray:
    """A matrix if the cells are vectors of one length, as objects or as text. Otherwise strings."""
    vectors = cells
    if set(map(type, cells)) == {str}:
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
