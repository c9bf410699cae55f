"""What a cell is, and the numbers of a column however they are spelled."""

import contextlib
import re
import unicodedata
from collections import Counter
from typing import NamedTuple

import numpy as np

_MISSING = re.compile(r"|n\.?/?a\.?|nan|nat|null|<na>|\\n|[-–—?.]+|#[a-z/0]+[!?]?", re.IGNORECASE)
_PLACEHOLDERS = ("none", "missing", "unknown")
"""Missing among numbers, but labels among words."""
_PLAIN = re.compile(r"-?\d+([.,]\d+)?")
_QUANTITY = re.compile(
    r"(?P<sign>[-+]?)(?P<before>[$€£¥₹]?) ?(?P<digits>[-+]?(?:\d+(?:[., '’]\d+)*[.,]?|[.,]\d+)(?:e[-+]?\d+)?)"
    r" ?(?P<after>(?:[^\W\d]|[%‰°$€£¥₹])\S{0,11})?",
    re.IGNORECASE,
)
_MULTIPLIER = re.compile(r"[$€£¥₹]?([kmb%]|[mb]n|mio\.?|thousand|[mb]illion)", re.IGNORECASE)
_POWER_OF_TEN = re.compile(r"[-+−]?[\d.,]+ ?(\*\^|[×x*·] ?10(\^|\*\*|(?=[-−])))[-+−\d{}()]+|[\d.,]+ ?× ?10\d+")
_WITH_MARK = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|(?!.*e)[1-9]\d{{0,2}}([{other} '’]\d{{2,3}})*[{other} '’]\d{{3}})"
        rf"([{mark}]\d*)?(e[-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


class Column(NamedTuple):
    """Floats with NaN where missing, or else strings with "" there."""

    values: np.ndarray
    notes: tuple[str, ...] = ()

    @property
    def is_text(self) -> bool:
        return self.values.dtype == object

    @property
    def missing(self) -> np.ndarray:
        return self.values == "" if self.is_text else ~np.isfinite(self.values)


def tidy(text: str) -> str:
    """Without differences that cannot be seen, or that depend on the keyboard."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\u200b", "").replace("\0", "").split())


def is_number(cell: str) -> bool:
    return bool(_PLAIN.fullmatch(cell) or decimal_marks(_respelled(tidy(cell)).lower()))


def is_word(cell: str) -> bool:
    """Text that is not a missing or mistyped number."""
    return bool(re.search(r"^[\W_]*[^\W\d_]|[^\W\d_]{3}|\d(st|nd|rd|th)\b", cell)) and not _is_gap(cell)


def decimal_marks(digits: str) -> str:
    """The decimal marks with which this is a number."""
    return "".join(mark for mark, pattern in _WITH_MARK.items() if pattern.fullmatch(digits))


def as_labels(cells: np.ndarray) -> Column:
    labels = {cell: tidy(cell) for cell in set(cells)}
    signs = {"-", "--", "–"} if "+" in labels.values() else ()
    labels = {cell: "" if _MISSING.fullmatch(label) and label not in signs else label for cell, label in labels.items()}
    return Column(np.array([labels[cell] for cell in cells], dtype=object))


def plain_numbers(cells: np.ndarray, file_marks: str) -> np.ndarray | None:
    """The numbers, at once, if every cell is just a number."""
    if cells.dtype != object:
        return cells.astype(float)
    # Python would read 1_2 as twelve.
    if "_" not in (joined := "".join(cells)) and not ("," in file_marks and "." in joined):
        with contextlib.suppress(ValueError):
            return np.array([cell.replace(",", ".") for cell in cells] if file_marks == "," else cells, dtype=float)
    return None


def read_column(name: str, cells: np.ndarray, lines: np.ndarray, file_marks: str) -> Column:
    """A column holds numbers if four in five of its filled cells do. `file_marks` are the decimal marks it may use."""
    if (plain := plain_numbers(cells, file_marks)) is not None:
        return Column(plain)
    text = as_labels(cells)

    def place(cell: str) -> str:
        return f"{cell!r:.40} on line {lines[np.argmax(text.values == cell)]}"

    counts = Counter(cell for cell in text.values if cell)
    enough = 0.8 * sum(count for cell, count in counts.items() if cell.casefold() not in _PLACEHOLDERS)
    matches = {cell: match for cell in counts if (match := _QUANTITY.fullmatch(_respelled(cell)))}
    units = {cell: match["before"] + (match["after"] or "") for cell, match in matches.items()}
    kinds = Counter(unit for cell, unit in units.items() if cell != "0")
    scaled = [cell for cell, unit in units.items() if _MULTIPLIER.fullmatch(unit)]
    scaled = scaled if 1 < len(kinds) <= len({units[cell] for cell in scaled}) + 1 else []
    powers = list(filter(_POWER_OF_TEN.fullmatch, counts))
    if (scaled or powers) and len(matches) + len(powers) > 0.8 * len(counts):
        # A few values, such as 1B, 2B and 3, are categories.
        if len(counts) <= 8:
            return text
        raise ValueError(
            f"column {name!r} has numbers with a multiplier, such as {place((scaled or powers)[0])}: "
            "write them as 1200 or 1.2e3, or leave the column out with --drop"
        )
    unit = next((unit for unit, count in kinds.most_common() if unit and count >= len(matches) / 2), "")
    unit = "" if unit.casefold() in ("st", "nd", "rd", "th") else unit
    digits = {cell: m["sign"] + m["digits"].lower() for cell, m in matches.items() if units[cell] in (unit, "")}
    marks = {cell: own for cell in digits if (own := decimal_marks(digits[cell]))}
    if not marks or sum(counts[cell] for cell in marks) < enough:
        return text

    settling = {own: cell for cell, own in reversed(marks.items()) if len(own) == 1}
    if len(settling) > 1:
        raise ValueError(f"column {name!r} mixes {place(settling['.'])} with {place(settling[','])}: use one style")
    mark = next(iter(settling), file_marks)
    if len(mark) != 1 and (unclear := [cell for cell in marks if set(digits[cell]) & set(mark or ",")]):
        raise ValueError(
            f"in column {name!r}, the mark in {place(unclear[0])} may mark decimals or thousands: "
            "save the numbers with a decimal point, no other marks, and commas between them"
        )
    mark = (mark or ".")[0]
    numbers = {cell: float(re.sub(rf"[^-+\de{mark}]", "", digits[cell]).replace(mark, ".")) for cell in marks}
    notes = [f"Read {name!r} as numbers in {unit!r}."] * bool(unit)
    if grouped := next((cell for cell in marks if re.search(rf"^\(|-$|\d[^-+\de{mark}]\d{{3}}", cell.lower())), None):
        notes.append(f"In {name!r}, read {place(grouped)} as {numbers[grouped]:.15g}, and the others alike.")
    if unread := [cell for cell in counts if cell not in numbers]:
        total = sum(counts[cell] for cell in unread)
        notes.append(f"In {name!r}, {total} cell(s) are not numbers and count as missing: first {place(unread[0])}.")
    return Column(np.array([numbers.get(cell, np.nan) for cell in text.values]), tuple(notes))


def _is_gap(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell)) or cell.casefold() in (*_PLACEHOLDERS, "inf", "-inf")


def _respelled(cell: str) -> str:
    """The minus of typesetters and accountants (−5, (5), 5-), and Fortran's exponent."""
    cell = re.sub(r"(?<=[\d.])[dD](?=[-+]\d)", "e", cell.replace("\N{MINUS SIGN}", "-"))
    return re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", cell)
