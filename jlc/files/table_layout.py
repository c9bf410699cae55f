"""Find the table among the lines of a file: under its title, and above its totals."""

import difflib
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?\s*", re.IGNORECASE)
_SUMMARY = re.compile(r"(grand |sub)?totals?|sum|summe|gesamt|mean|average", re.IGNORECASE)


class Line(NamedTuple):
    number: int
    cells: list[str]


@dataclass
class Table:
    """Columns of numbers, or of strings in arrays of objects."""

    names: list[str]
    columns: list[np.ndarray]
    lines: np.ndarray
    """Where each row is in the file."""
    separator: str = ""
    is_matrix: bool = False
    """Whether this was an array, which has no identifiers among its columns."""
    targets: list[int] = field(default_factory=list)
    """The columns that the format itself marks as targets."""
    notes: list[str] = field(default_factory=list)

    def find(self, flag: str, name: str) -> int:
        """The column of this name, or else the only one that differs just in case, spacing and punctuation."""
        found = [i for i, own in enumerate(self.names) if own == name]
        found = found or [i for i, own in enumerate(self.names) if loosely(own) == loosely(name)]
        if len(found) > 1:
            places = " and ".join(f"{self.names[i]!r} (column {i + 1})" for i in found)
            raise ValueError(f"{flag} {name!r} is ambiguous between {places}: rename one")
        if not found:
            spellings = {loosely(own): own for own in self.names if own}
            closest = difflib.get_close_matches(loosely(name), spellings, n=5, cutoff=0)
            listed = ", ".join(f"{spellings[own]!r:.60}" for own in closest)
            raise ValueError(f"{flag} {name!r} is not a column. The closest names are {listed}")
        return found[0]


def tidy(text: str) -> str:
    """Without differences that cannot be seen, or that depend on the keyboard."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\ufeff", "").split())


def loosely(name: str) -> str:
    return re.sub(r"[\W_]", "", tidy(name).casefold()) or name


def find_table(lines: list[Line], separator: str, targets: list[str]) -> Table:
    """The header and the rows of data, with a note on each line that is neither."""
    lines = [line for line in lines if any(map(str.strip, line.cells))]
    if not lines:
        raise ValueError("the file is empty")
    start, notes = _header_index(lines, targets), []
    if start:
        notes.append(f"Skipped {start} line(s) above the header, which is line {lines[start].number}.")
    header, body = lines[start].cells, lines[start + 1 :]
    if separator == " " and header[0] == "#":
        header = header[1:]
    if _is_data(header):
        header, body = [str(number) for number in range(1, len(header) + 1)], lines[start:]
        notes.append("The file has no header, so its columns are named 1, 2, and so on.")
    elif body and all(len(line.cells) == len(header) + 1 for line in body) and any(line.cells[-1] for line in body):
        header = _with_row_names(header, body)
    body = _data_lines(header, body, notes)
    if not body:
        raise ValueError(f"there are no rows of data below the header on line {lines[start].number}")

    width = len(header)
    if long := next((line for line in body if any(map(str.strip, line.cells[width:]))), None):
        raise ValueError(
            f"line {long.number} has {len(long.cells)} cells, but the header has {width}: "
            f"put quotes around cells that hold {separator!r}"
        )
    named = max((index for index, name in enumerate(header, 1) if name.strip()), default=width)
    if short := [line.number for line in body if len(line.cells) < named]:
        notes.append(f"{len(short)} row(s) end early, first on line {short[0]}: their last cells count as missing.")
    cells = np.array([line.cells[:width] + [""] * (width - len(line.cells)) for line in body], dtype=object)
    kept = [i for i in range(width) if header[i].strip() or any(map(str.strip, cells[:, i]))]
    names, numbers = [tidy(header[i]) for i in kept], np.array([line.number for line in body])
    return Table(names, [cells[:, i] for i in kept], numbers, separator, notes=notes)


def _filled(line: Line) -> int:
    return sum(map(bool, map(str.strip, line.cells)))


def _header_index(lines: list[Line], targets: list[str]) -> int:
    """The first line that is about as full as the rows are, or one just below it that names the target."""
    usual = Counter(map(_filled, lines[:200])).most_common(1)[0][0]
    full = [i for i, line in enumerate(lines[:200]) if _filled(line) >= max(0.6 * usual, min(usual, 2))]
    wanted = {loosely(name) for name in targets if not _NUMBER.fullmatch(name)}
    return next((i for i in full[:30] if wanted & set(map(loosely, lines[i].cells))), full[0])


def _is_data(cells: list[str]) -> bool:
    """Numbers only, except for the 0, 1, 2, … that pandas writes for columns without names."""
    cells = [cell.strip() for cell in cells if cell.strip()]
    return all(map(_NUMBER.fullmatch, cells)) and (len(cells) < 3 or cells != [str(i) for i in range(len(cells))])


def _with_row_names(header: list[str], body: list[Line]) -> list[str]:
    """R leaves its row names without a heading. A first column that could be data is not taken for them."""
    first = [line.cells[0] for line in body]
    counts = first == [str(number) for number in range(1, len(first) + 1)]
    names = len(set(first)) == len(first) and not any(map(_NUMBER.fullmatch, first))
    return ["", *header] if counts or names else header


def _data_lines(header: list[str], body: list[Line], notes: list[str]) -> list[Line]:
    skipped = {line.number: "a repeated header" for line in body if line.cells == header}
    for line in body:
        if len(header) > 1 and not _NUMBER.fullmatch(line.cells[0]) and len(line.cells) == 1:
            skipped[line.number] = "a remark"
    body = [line for line in body if line.number not in skipped]
    if len(body) > 3 and _holds_units(body[0], body[1:4]):
        skipped[body[0].number] = "a row of units"
    for line in body[-3:]:
        column, label = next((i, cell.strip(" :")) for i, cell in enumerate(line.cells) if cell.strip())
        if _SUMMARY.fullmatch(label) and sum(other.cells[column:][:1] == [line.cells[column]] for other in body) == 1:
            skipped[line.number] = "a row of totals"
    if len(body) > 10 and _sums_up(body[-1], body[:-1]):
        skipped[body[-1].number] = "a row of totals"
    for kind, count in Counter(skipped.values()).items():
        first = min(number for number, own in skipped.items() if own == kind)
        notes.append(f"Skipped line {first}{f' and {count - 1} more' * (count > 1)}: {kind}.")
    return [line for line in body if line.number not in skipped]


def _holds_units(line: Line, below: list[Line]) -> bool:
    columns = zip(line.cells, *(other.cells for other in below), strict=False)
    above_numbers = [cell.strip() for cell, *others in columns if all(map(_NUMBER.fullmatch, others))]
    worded = any(cell.casefold() not in ("", "na", "nan", "n/a") for cell in above_numbers)
    return worded and not any(map(_NUMBER.fullmatch, line.cells))


def _sums_up(last: Line, others: list[Line]) -> bool:
    """Whether each number on the line is the sum of its column, for totals that have no label."""
    totals = [(i, cell) for i, cell in enumerate(last.cells) if _NUMBER.fullmatch(cell)]
    try:
        for index, total in totals:
            values = [float(line.cells[index].replace(",", ".")) for line in others]
            if np.count_nonzero(values) < 5 or not np.isclose(sum(values), float(total.replace(",", ".")), 1e-4, 0):
                return False
    except (ValueError, IndexError):
        return False
    return bool(totals)
