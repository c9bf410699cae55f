"""A user's file of eigenvalues or of a covariance. No entry may be lost, so the rules are stricter than a table's."""

import contextlib
import re
from collections import Counter
from pathlib import Path

import numpy as np

from jlc.files.cells import is_number, is_word, plain_numbers, read_column
from jlc.files.features import IDENTIFIER
from jlc.files.formats import Arrays, opened
from jlc.files.header import counts_up
from jlc.files.layout import SUMMARY, find_table
from jlc.files.rounding import settle_list, settle_matrix
from jlc.files.tables import Table, from_frame, listed, loosely
from jlc.files.text import Sheet, split
from jlc.runtime.wording import argument

_NOT_EIGENVALUES = {
    r"sdev|stdev|std|sd|.*standarddeviations?|singular(values?)?": "square them",
    r"cum(ulative|sum).*|.*cumulative": "take their differences",
}


def read_spectrum(path: Path, column: str | None = None, *, signed: bool = False) -> tuple[np.ndarray, list[str]]:
    """A list of eigenvalues or a square matrix, and notes on what was left out.

    `column` names a column or an array. A `signed` list holds no eigenvalues, so nothing in it is taken for rounding.
    """
    with opened(path) as content:
        if isinstance(content, dict):
            array, notes = _from_arrays(content, column)
        else:
            content = split(_unwrapped(content)) if isinstance(content, str) else content
            table = find_table(content) if isinstance(content, Sheet) else from_frame(content)
            array = _from_table(table, column)
            notes = table.notes
    if array.ndim < 2 or (array.ndim == 2 and 1 in array.shape):
        return array.ravel() if signed else settle_list(path, array.ravel()), notes
    if array.ndim > 2 or len(array) != array.shape[1]:
        raise ValueError(
            f"expected a list of eigenvalues or a square covariance, got shape {array.shape}. Name the column of "
            f"eigenvalues with {argument('column')}. For rows of data, save numpy.cov(X, rowvar=False)"
        )
    return array if isinstance(content, dict) else settle_matrix(path, array), notes


def _from_arrays(arrays: Arrays, name: str | None) -> tuple[np.ndarray, list[str]]:
    if name not in arrays and (name is not None or len(arrays) != 1):
        raise ValueError(f"it holds {listed(arrays) or 'no arrays'}: name one array with {argument('column')}")
    name = name or next(iter(arrays))
    _check_name(name)
    array = arrays[name]()
    if array.dtype.kind != "c":
        return array, []
    if np.abs(np.imag(array)).max(initial=0) > 1e-6 * np.abs(array).max(initial=0):
        raise ValueError("it holds complex numbers, which a covariance cannot have: compute them with eigvalsh")
    return np.real(array), ["Left out imaginary parts that are zero up to rounding."]


def _unwrapped(text: str) -> str:
    """Without comments, and with each bracketed row on one line. An error value such as #N/A is no comment."""
    text = re.sub(r"#(?!N/A|[A-Z/0]+[!?]).*|^```.*", "", re.sub(r"\r\n?", "\n", text), flags=re.MULTILINE)
    # R prints the place of a line's first entry in brackets.
    if re.search(r"\][ \t]*[-+.\d]", text):
        return text
    text = re.sub(r"\[[^\[\]]*\]", lambda row: row[0].replace("\n", " ") + "\n" * row[0].count("\n"), text)
    return re.sub(r"[\[\]]", " ", re.sub(r"\][ ,]*\[", "\n", text))


def _from_table(table: Table, column: str | None) -> np.ndarray:
    chosen = list(range(len(table.names)))
    titled = [name for name in table.names if loosely(name) in ("eigenvalue", "eigenvalues")]
    if column is not None or (len(titled) == 1 < len(chosen) and len(table.frame) > 1):
        column = column or titled[0]
        chosen = table.find("column", column)
        if len(chosen) < len(table.names):
            table.notes.append(f"Read only the column {column!r}.")
    elif len(chosen) > 1 and _labels_rows(table):
        del chosen[0]
        table.notes.append("Left out the first column, which labels the rows.")
    _check_heading(table, chosen)
    if len(chosen) == 1:
        _check_name(table.names[chosen[0]])
    elif len(table.frame) == 1:
        _check_name(str(table.frame.iloc[0, 0]))
    if column is None:
        _check_commas(table)
    array = np.stack([_numbers(table, index) for index in chosen], axis=1)
    first = [str(table.column(index).iloc[0]) for index in chosen]
    line = table.frame.index[0]
    if first == ["0"] and not table.above and len(array) > 2 and _falls(array[1:, 0]):
        raise ValueError(f"line {line} may be a heading from pandas: remove it, or write 0.0 for an eigenvalue")
    rows, columns = array.shape
    if 1 < columns != rows and rows in (2, columns + 1) and counts_up([*map(_shortest, first)]):
        table.notes.append(f"Took line {line} as the header.")
        array = array[1:]
    if len(array) == 1:
        return _without_total(array[0], [table.names[index] for index in chosen], table.notes)
    if len(chosen) == 1:
        labels = [str(cell) for cell in table.column(0)] if chosen != [0] else []
        return _without_total(array[:, 0], labels if any(map(is_word, labels)) else [], table.notes)
    return array


def _check_commas(table: Table) -> None:
    """Two columns without a header may be one, split at its decimal commas or its thousands."""
    if table.separator == "," and table.names == ["1", "2"] and len(table.frame) > 2:
        numbered = counts_up([cell.split(" ")[-1] for cell in table.column(0)])
        rest = r"\d+([eE].*)?" if numbered else r"\d+([eE].*)?|\d{3}\.\d+"
        if all(re.fullmatch(rf"(.* )?[\d.]+,({rest})", ",".join(row)) for row in table.frame.to_numpy()):
            raise ValueError(
                f"line {table.frame.index[0]} may hold two numbers or a decimal comma: write one number, with a point, "
                f"or add {argument('column', '2')}"
            )


def _shortest(cell: str | float) -> str:
    """A count in its plain form, where it was saved as 1.0 or 1.000e+00."""
    with contextlib.suppress(ValueError):
        return f"{float(cell):.15g}"
    return str(cell)


def _falls(values: np.ndarray) -> bool:
    return bool((np.diff(values) <= 0).all() and values[0] > values[-1])


def _labels_rows(table: Table) -> bool:
    """Whether the first column holds names or numbers the rows. A square table of numbers has no such column."""
    cells = list(map(_shortest, table.column(0)))
    rows = len(cells)
    columns = len(table.names)
    if rows == 1 and counts_up(cells) and table.above and len(table.above[-1].cells) == columns - 1:
        raise ValueError(
            f"the {cells[0]} on line {table.frame.index[0]} may be a row's name: write one number on each line"
        )
    if all(map(is_word, cells)):
        headed = bool(table.above) and table.above[-1].filled >= columns - 1
        return rows > 1 or headed or not re.search(r"[\s=(:][-+.]?\d", cells[0])
    fits = rows != columns and (columns in (2, rows + 1) or rows == 1)
    is_identifier = bool(IDENTIFIER.fullmatch(table.names[0])) and len(set(cells)) == rows
    return fits and (is_identifier or (rows > 1 and counts_up(cells)))


def _check_heading(table: Table, chosen: list[int]) -> None:
    """A matrix that lost a row is no longer square, but a list would not show the loss."""
    if not table.above or len(chosen) > 1:
        return
    line, cells = table.above[-1]
    width = len(table.names)
    text = " ".join(cells).strip()
    gap = width > 1 and table.above[-1].filled < width and bool(cells[0])
    headed = len(table.above) > 1 and table.above[-2].filled >= width - 1 and len(cells) == width
    if headed and (gap or re.search(r"\d[.,]\d+\W*\w*$", text)):
        raise ValueError(f"line {line} is below the header, so it must hold a plain number, got {text!r:.40}")
    if gap or (cells[0] and re.search(r"(?<![^\W\d])\d", text)):
        raise ValueError(
            f"line {line}, {text!r:.40}, may be a heading or an entry: put # before a heading, or write a plain number"
        )


def _check_name(name: str) -> None:
    for pattern, remedy in _NOT_EIGENVALUES.items():
        if re.fullmatch(pattern, loosely(name)):
            raise ValueError(f"by its name, {name!r} holds no eigenvalues: {remedy}, and call the result eigenvalue")


def _numbers(table: Table, index: int) -> np.ndarray:
    cells = table.column(index)
    if (plain := plain_numbers(cells, table.marks)) is not None:
        return plain.to_numpy()
    for line, cell in zip(table.frame.index, cells, strict=True):
        if not is_number(cell) or " " in cell or cell[0] == "(":
            raise ValueError(
                f"entry {index + 1} of line {line} must be a plain number, got {cell!r:.40}: "
                f"save the numbers alone, as numpy.savetxt does, or name their column with {argument('column')}"
            )
    column = read_column(cells, table.marks)
    table.notes += column.notes
    return column.values.to_numpy()


def _without_total(values: np.ndarray, labels: list[str], notes: list[str]) -> np.ndarray:
    """A list's last entry may be the sum of the others, and its labels may show entries of another kind."""
    is_sum = len(values) > 3 and values[-1] > 0 and np.isclose(values[:-1].sum(), values[-1], 2e-3, 0)
    is_sum = is_sum and (values[0] > values[-2] or bool(labels)) and values[:-1].max() < 0.99 * values[-1]
    stems = [re.sub(r"\d+", "", label) for label in labels]
    stem, count = Counter(stems).most_common(1)[0] if stems else ("", 0)
    odd = [label for label, other in zip(labels, stems, strict=True) if other != stem and count > len(labels) / 2 + 1]
    if len(labels) > 1 and (SUMMARY.fullmatch(labels[-1]) or (is_sum and odd == labels[-1:])):
        notes.append(f"Left out {labels[-1]!r}: a total.")
        return values[:-1]
    if odd:
        raise ValueError(f"{odd[0]!r} is labelled unlike the other entries: remove it, or label it like them")
    if is_sum:
        raise ValueError(
            f"the last entry, {values[-1]:g}, is the sum of the others: remove it if it is a total, else put it first"
        )
    return values
