"""From bytes to lines of cells."""

import io
import re
from collections import defaultdict
from typing import NamedTuple

import pandas as pd
from bs4 import UnicodeDammit

from jlc.files.cells import is_number

MOST_NUMBERS = 100_000_000
SMALLER = "keep a random subset of the rows"

_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
"""After a byte-order mark. Under another code page, numbers and distinct labels survive."""
_SEPARATORS = {"\t": 1, ";": 1, "|": 1, ",": 0.7, " ": 0.3}
"""How much a regular count of each says. Commas and spaces also occur inside cells."""
_UNSPLIT = re.compile(r'^[-+\d.e]+[\s,;|][-+\d.e\s,;|]+$|"[\s,;|]+"|\d\.\d+,[-\d]')
"""Numbers or quoted cells that are still joined by another separator."""


class Refusal(ValueError):
    """Why a file is not read, as opposed to an error of the library that was reading it."""


class Line(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


class Sheet(NamedTuple):
    lines: list[Line]
    separator: str
    """Empty where the format itself has cells."""
    notes: list[str]


def limit_numbers(count: int, what: str) -> None:
    if count > MOST_NUMBERS:
        raise Refusal(f"{what} has {count:,} entries, past the limit of {MOST_NUMBERS:,}: {SMALLER}")


def decode(content: bytes) -> str:
    return UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup or ""


def split(text: str) -> Sheet:
    """The cells, by the separator under which most of them form a table."""
    text = re.sub(r"\r\n?", "\n", text).replace("\ufeff", "").rstrip("\0\x1a")
    if len(re.findall(r"[\0-\x08\x0e-\x1a]", text[:10_000])) > 0.02 * len(text[:10_000]):
        raise Refusal(
            "it is neither text nor an array, and not a table in a known format: save it as .npy, or as .csv in the "
            "encoding UTF-8"
        )
    start = "\n".join(text[:1_000_000].split("\n", 1000)[:1000])
    separator = max(_SEPARATORS, key=lambda candidate: _regularity(start, candidate))
    return Sheet(_lines(text, separator), separator, [])


def _lines(text: str, separator: str, skip_unclosed: bool = False) -> list[Line]:
    """pandas is told of enough columns for any line. Its Python engine tells an absent cell from an empty one."""
    rows = [" ".join(row.split()) if separator == " " or row.isspace() else row for row in text.split("\n")]
    width = 1 + max(row.count(separator) for row in rows)
    limit_numbers(width * len(rows), "the table")
    if not any(rows):
        return []
    options = {"header": None, "index_col": False, "dtype": object, "na_filter": False, "skip_blank_lines": False}
    try:
        frame = pd.read_csv(
            io.StringIO("\n".join(rows)),
            sep=separator,
            names=range(width),
            skipinitialspace=True,
            engine="python",
            on_bad_lines="skip" if skip_unclosed else "error",
            **options,
        )
    except pd.errors.ParserError:
        quoted = [number for number, row in enumerate(rows, 1) if '"' in row]
        raise _unclosed(next((n for n in quoted if rows[n - 1].count('"') % 2), quoted[0] if quoted else 1)) from None

    lines = []
    number = 1
    for row in frame.to_numpy().tolist():
        cells = [cell for cell in row if isinstance(cell, str)]
        joined = "".join(cells)
        breaks = joined.count("\n")
        # Two stray quotes swallow the rows between them into one cell.
        if breaks and joined.count(separator) >= max(len(cells), 3) * breaks / 2 > 3:
            raise _unclosed(number)
        # A lone "" is how pandas writes a missing value in a single column.
        cells = ["NA"] if rows[number - 1] == '""' else [cell.strip() for cell in cells]
        if any(cells):
            lines.append(Line(number, cells))
        number += 1 + breaks
    return lines


def _unclosed(number: int) -> ValueError:
    return ValueError(f"line {number} has a quote that is not closed, or more text after one: mend it, or remove it")


def _regularity(text: str, separator: str) -> float:
    if separator != " " and separator not in text:
        return 0
    try:
        lines = _lines(text, separator, skip_unclosed=True)
    except ValueError:
        return 0.4 * (separator != " ")
    width = usual_width(lines)
    if width < 2:
        return 0
    cells = [cell for line in lines[-10:] for cell in line.cells[:100]]
    unsplit = [cell for cell in cells if _UNSPLIT.search(cell) and not is_number(cell)]
    regular = sum(width for line in lines if len(line.cells) == width) / sum(len(line.cells) for line in lines)
    split_well = min(1 - len("".join(unsplit)) / max(len("".join(cells)), 1), (1 - len(unsplit) / len(cells)) ** 2)
    # Lines that this separator cannot split were skipped.
    read = min(2 * len(lines) / len(re.findall(r"(?m)^.*\w", text) or [0]), 1)
    return _SEPARATORS[separator] * regular * max(split_well, 0.01) * read


def usual_width(lines: list[Line]) -> int:
    """The length of line that holds the most cells. Words and comments count for less, as titles are made of them."""
    weights: dict[int, float] = defaultdict(float)
    for _, cells in lines:
        weights[len(cells)] += sum(1 if cell[-1:].isdigit() else 0.2 for cell in cells) / (
            100 if cells[0][:2] == "# " else 1
        )
    return max(weights, key=weights.__getitem__, default=0)
