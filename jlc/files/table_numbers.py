"""Tell columns of numbers from columns of text, and read the numbers however they are spelled."""

import contextlib
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from jlc.files.table_layout import Table, tidy

_MISSING = re.compile(r"|n\.?/?a\.?|nan|nat|null|<na>|\\n|[-–—?.]+|#[a-z/0]+[!?]?", re.IGNORECASE)
_QUANTITY = re.compile(
    r"(?P<sign>[-+]?)(?P<before>[$€£¥₹]?) ?(?P<digits>[-+]?(?:\d+(?:[., '’]\d+)*[.,]?|[.,]\d+)(?:e[-+]?\d+)?)"
    r" ?(?P<after>(?:[^\W\d]|[%‰°$€£¥₹])[^\s]{0,11})?",
    re.IGNORECASE,
)
_WITH_DECIMAL = {
    mark: re.compile(rf"[-+]?(\d*|[1-9]\d{{0,2}}([{other} '’]\d{{2,3}})*[{other} '’]\d{{3}})([{mark}]\d*)?(e[-+]?\d+)?")
    for mark, other in (".,", ",.")
}


class Column(NamedTuple):
    """Floats with NaN where missing, or else strings with "" there."""

    values: np.ndarray
    note: str = ""

    @property
    def is_text(self) -> bool:
        return self.values.dtype == object

    @property
    def missing(self) -> np.ndarray:
        return self.values == "" if self.is_text else ~np.isfinite(self.values)


def as_text(cells: np.ndarray) -> Column:
    """Each cell as a label."""
    labels = {cell: "" if _MISSING.fullmatch(label := tidy(cell)) else label for cell in set(cells)}
    return Column(np.array([labels[cell] for cell in cells], dtype=object))


def read_column(table: Table, index: int, file_mark: str) -> Column:
    """A column holds numbers if four in five of its filled cells do. The others then count as missing."""
    cells, name = table.columns[index], table.names[index]
    if cells.dtype != object:
        return Column(cells.astype(float))
    if file_mark != "," and "_" not in cells[0]:
        with contextlib.suppress(ValueError):
            return Column(cells.astype(float))

    text = as_text(cells)
    counts = Counter(cell for cell in text.values if cell)
    matches = {cell: match for cell in counts if (match := _QUANTITY.fullmatch(_signed(cell)))}
    units = Counter(match["before"] + (match["after"] or "") for match in matches.values())
    unit = next((unit for unit, _ in units.most_common() if unit), "")
    if units[unit] < 0.5 * len(matches) or unit.casefold() in ("st", "nd", "rd", "th"):
        unit = ""
    digits = {
        cell: match["sign"] + match["digits"].lower()
        for cell, match in matches.items()
        if match["before"] + (match["after"] or "") in (unit, "") and _marks(match["digits"].lower())
    }
    placeholders = sum(counts[cell] for cell in counts if cell.casefold() in ("none", "missing", "unknown"))
    if not digits or sum(counts[cell] for cell in digits) < 0.8 * (counts.total() - placeholders):
        return text

    def place(cell: str) -> str:
        return f"{cell!r:.40} on line {table.lines[np.argmax(text.values == cell)]}"

    settling = {marks: cell for cell, own in reversed(digits.items()) if len(marks := _marks(own)) == 1}
    if len(settling) > 1:
        raise ValueError(f"column {name!r} mixes {place(settling['.'])} with {place(settling[','])}: use one style")
    mark = next(iter(settling), file_mark)
    if not mark and (unclear := next((cell for cell, own in digits.items() if "," in own), None)):
        raise ValueError(
            f"in column {name!r}, the comma of {place(unclear)} may mark decimals or thousands: "
            "save the numbers with a decimal point and no commas"
        )
    numbers = {cell: _number(own, mark or ".") for cell, own in digits.items()}
    notes = [f"Read {name!r} as numbers in {unit!r}."] * bool(unit)
    if unread := [cell for cell in counts if cell not in numbers]:
        total = sum(counts[cell] for cell in unread)
        notes.append(f"In {name!r}, {total} cell(s) are not numbers and count as missing: first {place(unread[0])}.")
    return Column(np.array([numbers.get(cell, np.nan) for cell in text.values]), " ".join(notes))


def file_decimal_mark(table: Table) -> str:
    """The mark that the first rows settle on, or "" if they leave it open."""
    cells = {cell.strip() for column in table.columns if column.dtype == object for cell in column[:100]}
    votes = Counter(marks for cell in cells if len(marks := _marks(cell.lower())) == 1)
    return votes.most_common(1)[0][0] if votes else "." * (table.separator in ("", ","))


def _signed(cell: str) -> str:
    """With a plain leading minus, where typesetters and accountants write −5, (5) or 5-."""
    return re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", cell.replace("\N{MINUS SIGN}", "-"))


def _marks(digits: str) -> str:
    """The decimal marks with which this is a number."""
    if not any(map(str.isdigit, digits)):
        return ""
    return "".join(mark for mark, pattern in _WITH_DECIMAL.items() if pattern.fullmatch(digits))


def _number(digits: str, mark: str) -> float:
    try:
        return float(re.sub(rf"[^-+\de{mark}]", "", digits).replace(mark, "."))
    except ValueError:
        return np.nan
