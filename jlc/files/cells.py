"""What a cell is, and which columns hold numbers."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

from jlc.runtime.wording import argument

_MISSING = re.compile(r"|n\.?/?a\.?|nan|nat|null|<na>|\\n|[-–—?.]+|#[a-z/0]+[!?]?", re.IGNORECASE)
_PLACEHOLDERS = ("none", "missing", "unknown")
"""Missing among numbers, but labels among words."""
_PLAIN = re.compile(r"-?\d+([.,]\d+)?")
_QUANTITY = (
    r"(?i)^(?P<sign>[-+]?)(?P<before>[$€£¥₹]?) ?(?P<digits>[-+]?(?:\d+(?:[., '’]\d+)*[.,]?|[.,]\d+)(?:e[-+]?\d+)?)"
    r" ?(?P<after>(?:(?!st$|nd$|rd$|th$)[^\W\d]|[%‰°$€£¥₹])\S{0,11})?$"
)
_ALMOST_A_NUMBER = r"(?!\d+\.\d\d?\.\d+$)[<>≤≥~=]* ?[-+$€£¥₹]*\d[\d.,]* ?([+%kKMB]|[*×x·].*)?"
"""Such as <0.55 or 1.2K, but no date such as 31.01.2024."""
_WITH_MARK = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|(?!.*e)[1-9]\d{{0,2}}([{other} '’]\d{{2,3}})*[{other} '’]\d{{3}})"
        rf"([{mark}]\d*)?(e[-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


class Column(NamedTuple):
    """Floats, or else strings, indexed by line. Missing cells are NaN."""

    values: pd.Series
    notes: tuple[str, ...] = ()

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind != "f"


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


def as_labels(cells: pd.Series) -> pd.Series:
    """Tidy strings. A minus beside a plus is a label, and otherwise a gap."""
    if cells.dtype.kind == "f":
        return cells.map("{:.15g}".format, na_action="ignore").astype(object)
    labels = {cell: tidy(cell) for cell in set(cells)}
    signs = {"-", "--", "–"} if "+" in labels.values() else ()
    kept = {cell: label for cell, label in labels.items() if label in signs or not _MISSING.fullmatch(label)}
    return cells.map(kept).astype(object)


def plain_numbers(cells: pd.Series, file_marks: str) -> pd.Series | None:
    """The numbers, at once, if every cell is just a number."""
    if cells.dtype.kind == "f":
        return cells
    joined = "".join(cells.to_numpy())
    # Python would read 1_2 as twelve.
    if "_" in joined or ("," in file_marks and "." in joined):
        return None
    try:
        return (cells.str.replace(",", ".") if file_marks == "," else cells).astype(float)
    except ValueError:
        return None


def read_column(cells: pd.Series, file_marks: str) -> Column:
    """Numbers or labels. `file_marks` are the decimal marks that the column may use."""
    plain = plain_numbers(cells, file_marks)
    if plain is not None:
        return Column(plain.where(np.isfinite(plain)))
    labels = as_labels(cells)
    filled = labels.dropna().drop_duplicates()
    filled = filled.loc[~filled.str.casefold().isin([*_PLACEHOLDERS, "inf", "-inf"])]
    if filled.empty:
        return Column(labels)

    digits, unit = _without_unit(filled)
    marks = digits.map(decimal_marks)
    strays = filled.loc[marks == ""]
    is_nearly_number = strays.str.fullmatch(_ALMOST_A_NUMBER).astype(bool)
    if not strays.empty:
        numbers_and_nearly = len(filled) - (~is_nearly_number).sum()
        if len(filled) < 4 or numbers_and_nearly < 0.75 * len(filled):
            return Column(labels)
        kind = f"numbers in {unit!r}" if unit else "numbers"
        raise ValueError(
            f"column {cells.name!r} holds {kind}, but also {_place(strays)}. Write all as plain numbers, or pass "
            f"{argument('missing', strays.iloc[0])} if it marks a gap, {argument('categorical', cells.name)} if these "
            f"are labels, or {argument('drop', cells.name)}"
        )

    mark = _decimal_mark(filled, digits, marks, file_marks)
    numbers = digits.str.replace(rf"[^-+\de{mark}]", "", regex=True).str.replace(mark, ".").astype(float)
    notes = []
    if unit:
        notes.append(f"Read {cells.name!r} as numbers in {unit!r}.")
    reread = filled.loc[filled.str.lower().str.contains(rf"^\(|-$|\d[^-+\de{mark}]\d{{3}}")]
    if not reread.empty:
        value = numbers[reread.index[0]]
        notes.append(f"In {cells.name!r}, read {_place(reread)} as {value:.15g}, and the others alike.")
    return Column(labels.map(dict(zip(filled, numbers, strict=True))).astype(float), tuple(notes))


def _without_unit(cells: pd.Series) -> tuple[pd.Series, str]:
    """Each cell's digits, or "", and the unit that they share. Only a 0 may go without it."""
    parts = cells.map(_respelled).astype(object).str.extract(_QUANTITY).fillna("")
    units = parts["before"] + parts["after"]
    digits = parts["sign"] + parts["digits"].str.lower()
    is_zero = digits == "0"
    unit = next(iter(units[(digits != "") & ~is_zero].mode()), "")
    return digits.where((units == unit) | is_zero, ""), unit


def _decimal_mark(cells: pd.Series, digits: pd.Series, marks: pd.Series, file_marks: str) -> str:
    """The one that the column settles, or else the file."""
    points = cells.loc[marks == "."]
    commas = cells.loc[marks == ","]
    if not points.empty and not commas.empty:
        raise ValueError(f"column {cells.name!r} mixes {_place(points)} with {_place(commas)}: use one style")
    if not points.empty or not commas.empty:
        return "." if commas.empty else ","
    unclear = cells.loc[digits.str.contains(f"[{file_marks or ','}]")]
    if len(file_marks) != 1 and not unclear.empty:
        raise ValueError(
            f"in column {cells.name!r}, the mark in {_place(unclear)} may mark decimals or thousands: "
            "save the numbers with a decimal point, no other marks, and commas between them"
        )
    return (file_marks or ".")[0]


def _place(cells: pd.Series) -> str:
    """Of the first."""
    return f"{cells.iloc[0]!r:.40} on line {cells.index[0]}"


def _is_gap(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell)) or cell.casefold() in (*_PLACEHOLDERS, "inf", "-inf")


def _respelled(cell: str) -> str:
    """The minus of typesetters and accountants (−5, (5), 5-), and Fortran's exponent."""
    cell = re.sub(r"(?<=[\d.])[dD](?=[-+]\d)", "e", cell.replace("\N{MINUS SIGN}", "-"))
    return re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", cell)
