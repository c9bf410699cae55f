"""Numbers from text as NumPy, pandas, R, spreadsheets and people write it."""

import csv
import re
import warnings
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from jlc.files.table_text import decode

_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII)
_DAMAGED = re.compile(r"\W*\d[\W\d]*[a-z]?[\W\d]*|n/?a|null|none|\W*|#.*", re.IGNORECASE)
"""A missing or mistyped number, which must not pass for a heading."""
_PLAIN = str.maketrans({"\N{MINUS SIGN}": "-", "[": " ", "]": " ", "\N{NO-BREAK SPACE}": " ", "\ufeff": None})


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_text_array(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    """A table of numbers without its headings and labels, and how far rounding may have moved each."""
    lines = _lines(_plain(decode(content)))
    delimiter = _delimiter(lines[-1][1])
    rows = [_Row(number, _cells(line, delimiter)) for number, line in lines]
    while all(len(row.cells) > 1 and not row.cells[0] for row in rows[-2:]):
        rows = [row if row.cells[0] else _Row(row.line, row.cells[1:] or [""]) for row in rows]

    body = _body(rows)
    _check_cells(body)
    cells = _with_decimal_points(body)
    array = np.array(cells, dtype=float)
    if array.shape[1] == 2 and len(array) > 2 and delimiter == "," and all(row[1].isdigit() for row in cells):
        raise ValueError(f"line {body[0].line} may hold two numbers or a decimal comma: write one number, with a point")
    if cells[0] == ["0"] and len(array) > 2 and (np.diff(array[1:, 0]) <= 0).all() and array[1] > array[-1]:
        raise ValueError(f"line {body[0].line} may be a heading from pandas: remove it, or write 0.0 for an eigenvalue")
    first_row, first_column = _numbered_margins(array)
    array = array[first_row:, first_column:]
    return array, _rounding(array, [row[first_column:] for row in cells[first_row:]])


def _plain(text: str) -> str:
    if "\0" in text:
        raise ValueError("it is neither text nor a .npy array: save it with numpy.save or numpy.savetxt")
    # A spreadsheet's error value, such as #N/A, is a missing number and not a comment.
    return re.sub(r"#(N/A|[A-Z/0]+[!?])", "NA", text.translate(_PLAIN).rstrip("\x1a"))


def _lines(text: str) -> list[tuple[int, str]]:
    """The numbered lines that are not empty, comments or fences. A lone `""` is pandas's missing value."""
    lines = [(number, line.partition("#")[0]) for number, line in enumerate(text.splitlines(), 1)]
    lines = [(number, "NA" if line == '""' else line) for number, line in lines if not line.startswith("```")]
    if not (lines := [(number, line) for number, line in lines if line.strip(' \t,;|"')]):
        raise ValueError("it holds no numbers")
    return lines


def _delimiter(line: str) -> str | None:
    """`None` is any white space."""
    for delimiter in ";\t|":
        if delimiter in line.strip():
            return delimiter
    spaced_decimal_commas = re.search(r"\d +[-+\d]", line) and not re.search(r"[a-df-z]|, ", line, re.IGNORECASE)
    return "," if "," in line and not spaced_decimal_commas else None


def _cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        line = " ".join(line.split())
    try:
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter or " ", skipinitialspace=True))]
    except csv.Error:
        raise ValueError(f"expected numbers, got {line!r:.40}") from None
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    return cells


def _body(rows: list[_Row]) -> list[_Row]:
    """The rows below any title and header, without a first column of names."""
    width = len(rows[-1].cells)

    def is_name(cell: str) -> bool:
        return not _NUMBER.fullmatch(cell) and not _DAMAGED.fullmatch(cell)

    named = width > 1 and len(rows) > 1 and all(is_name(row.cells[0]) for row in rows[-2:])

    def is_heading(cells: list[str]) -> bool:
        if named:
            return len(cells) != width or not cells[0] or all(map(is_name, cells[1:]))
        labels = [cell for cell in cells if not _NUMBER.fullmatch(cell)]
        numbered = cells[0] == "" and cells[1:] in ([str(k + i) for i in range(width - 1)] for k in (0, 1))
        return numbered or (any(map(is_name, labels)) and (len(cells) != width or not _NUMBER.fullmatch(cells[-1])))

    start = next((index for index, row in enumerate(rows) if not is_heading(row.cells)), len(rows) - 1)
    # A matrix that lost a row is no longer square, but a list would not show the loss.
    line, heading = rows[start - 1]
    if start and width - named == 1 and heading[0] and (len(heading) < width or re.search(r"\d", "".join(heading))):
        warnings.warn(f"line {line}, {' '.join(heading)!r:.40}, is taken as a heading", stacklevel=2)
    if named and (stray := next((row for row in rows[start:] if not is_name(row.cells[0])), None)):
        raise ValueError(f"line {stray.line} does not start with a name, as line {rows[-1].line} does")
    return [_Row(row.line, row.cells[named:]) for row in rows[start:]]


def _check_cells(body: list[_Row]) -> None:
    for line, cells in body:
        if not all(map(_NUMBER.fullmatch, cells)):
            column = next(index for index, cell in enumerate(cells) if not _NUMBER.fullmatch(cell))
            raise ValueError(f"entry {column + 1} of line {line} must be a plain number, got {cells[column]!r:.40}")
        if len(cells) != len(body[0].cells):
            raise ValueError(
                f"line {line} has {len(cells)} entries, but line {body[0].line} has {len(body[0].cells)}: "
                "give rows of one length, with points for decimals"
            )


def _with_decimal_points(body: list[_Row]) -> list[list[str]]:
    commas = [(row.line, cell) for row in body for cell in row.cells if "," in cell]
    if not commas:
        return [row.cells for row in body]
    points = any("." in cell for row in body for cell in row.cells)
    if points or all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for _, cell in commas):
        line, cell = commas[0]
        raise ValueError(f"the comma in {cell!r} on line {line} may mark decimals or thousands: use only points")
    return [[cell.replace(",", ".") for cell in row.cells] for row in body]


def _numbered_margins(array: np.ndarray) -> tuple[int, int]:
    """Whether the first row, and the first column, only count the others. A square matrix has neither."""

    def counts(values: np.ndarray) -> bool:
        return values.size > 1 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())

    rows, columns = array.shape
    if columns > 1 and rows == columns + 1 and counts(array[0]):
        return 1, 0
    return 0, int(rows != columns and columns in (2, rows + 1) and counts(array[:, 0]))


def _rounding(array: np.ndarray, cells: list[list[str]]) -> np.ndarray:
    """Half a unit in the last place, whether the text fixes the decimals or the significant digits."""
    stride = 1 + len(cells) // 16
    sample = {cell for row in cells[::stride] for cell in row[:: 1 + len(row) // 1024]}
    sample |= {row[index] for index, row in enumerate(cells[: array.shape[1]])}
    written = [number.as_tuple() for number in map(Decimal, sample) if number.is_finite() and number]
    last_place = min((int(number.exponent) for number in written), default=0)
    digits = max((len(number.digits) for number in written), default=1)
    with np.errstate(divide="ignore"):
        return 0.5 * 10 ** np.maximum(last_place, np.floor(np.log10(np.abs(array))) + 1 - digits)
