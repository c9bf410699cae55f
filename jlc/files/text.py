"""From bytes to lines of cells."""

import csv
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import charset_normalizer

from jlc.files.cells import is_number

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
"""A few accents among numbers cannot identify a code page. Under another, numbers and distinct labels survive."""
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


def decode(content: bytes) -> str:
    matches = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=100)
    # They are ranked as prose, in which − and € among digits look wrong. But other bytes are seldom valid UTF-8.
    text = str(max(matches, key=lambda match: match.encoding == "utf_8" and not str(match).isascii()))
    text = text.replace("\ufeff", "").rstrip("\0\x1a")
    if len(re.findall(r"[\0-\x08\x0e-\x1a]", text[:10_000])) > 0.02 * len(text[:10_000]):
        raise Refusal("it is neither text nor an array, and not a table in a known format: save it as .csv or .npy")
    return text


def split(text: str) -> Sheet:
    """The cells, by the separator under which most of them form a table."""
    separator = max(_SEPARATORS, key=lambda candidate: _regularity(text[:1_000_000], candidate))
    return Sheet(list(_lines(text, separator)), separator, [])


def _lines(text: str, separator: str) -> Iterator[Line]:
    lines = io.StringIO(text, newline=None)
    lines = (" ".join(line.split()) + "\n" if separator == " " or line.isspace() else line for line in lines)
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            # A quote that is never closed swallows the rows after it into one cell.
            if reader.line_num > start and any(
                "\n" in cell and cell.count(separator) >= max(len(cells), 3) * cell.count("\n") / 2 > 3
                for cell in cells
            ):
                raise csv.Error("rows run together")
            # A lone "" is how pandas writes a missing value in a single column.
            if any(cells := ["NA"] if cells == [""] else [cell.strip() for cell in cells]):
                yield Line(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {start} has a quote that is not closed, or the file is not a table ({error})") from None


def _regularity(text: str, separator: str) -> float:
    lines: list[Line] = []
    try:
        lines.extend(itertools.islice(_lines(text, separator), 1000))
    except ValueError:
        return 0.4 * (separator != " " and any(len(line.cells) > 1 for line in lines))
    width = usual_width(lines)
    if width < 2:
        return 0
    cells = [cell for line in lines[-10:] for cell in line.cells[:100]]
    unsplit = [cell for cell in cells if _UNSPLIT.search(cell) and not is_number(cell)]
    regular = sum(width for line in lines if len(line.cells) == width) / sum(len(line.cells) for line in lines)
    split_well = min(1 - len("".join(unsplit)) / max(len("".join(cells)), 1), (1 - len(unsplit) / len(cells)) ** 2)
    return _SEPARATORS[separator] * regular * max(split_well, 0.01)


def usual_width(lines: list[Line]) -> int:
    """The length of line that holds the most cells. Words and comments count for less, as titles are made of them."""
    weights: dict[int, float] = defaultdict(float)
    for _, cells in lines:
        weights[len(cells)] += sum(1 if cell[-1:].isdigit() else 0.2 for cell in cells) / (
            100 if cells[0][:2] == "# " else 1
        )
    return max(weights, key=weights.__getitem__, default=0)
