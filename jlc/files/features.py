"""What a column is good for: a feature, or an identifier, a date or free text."""

import re

import numpy as np

from jlc.files.cells import Column
from jlc.files.tables import listed

MOST_CATEGORIES = 200

IDENTIFIER = re.compile(
    r"|unnamed: \d+|index|idx|level_0|rows?[\W_]?(names?|labels?)?|(.*[\W_])?(uu)?id|(?-i:.*[a-z]I[Dd])"
    r"|((record|sample|serial|case|subject|patient|customer|account|order|invoice|phone)[\W_]?)?(number|no\.?|nr\.?|#)",
    re.IGNORECASE,
)
_COUNTER = re.compile(r".*[\W_](number|no\.?|nr\.?|#)", re.IGNORECASE)
"""A run number counts, but a Reynolds number measures, so such a name is not enough."""
_DATE_NAME = re.compile(r"(.*[\W_])?(date|datetime|timestamp)([\W_].*)?", re.IGNORECASE)
_DATE = re.compile(
    r"(\d{1,4}([-/.])\d\d?\2\d{1,4}|\d\d?[-. ]+[^\W\d]{3,9}[-. ]+\d{2,4}|[^\W\d]{3,9}\.? \d\d?,? \d{4})([ T].*)?"
)


def reason_to_drop(name: str, column: Column, rows: np.ndarray, may_identify: bool, wanted: bool) -> str:
    """Why these rows of a column are no feature, or "". One that is `wanted` need only vary."""
    values = column.values[rows & ~column.missing]
    sparse = 2 * len(values) < rows.sum() and not (wanted and len(values))
    if column.is_text:
        distinct = set(values)
        if sparse and not 0 < len(distinct) <= 5 < len(values):
            return "mostly empty"
        if not wanted and sum(bool(_DATE.fullmatch(value)) for value in distinct) > 0.8 * len(distinct):
            return "dates"
        if not wanted and len(distinct) > min(len(values) / 2, MOST_CATEGORIES):
            lists = all(value[0] + value[-1] == "[]" for value in distinct)
            return "lists that are uneven, shortened or not numbers" if lists else "identifiers or free text"
        return "constant" if len(set(map(_spelling, distinct))) == 1 and len(values) == rows.sum() else ""
    if sparse:
        return "mostly empty"
    # The scale of a column is no reason to drop it, so constancy is judged against its own rounding.
    if np.ptp(values) <= 4 * np.finfo(float).eps * np.abs(values).max():
        return "constant"
    if wanted or not may_identify:
        return ""
    if _DATE_NAME.fullmatch(name) and values.min() > 10_000:
        return "dates"
    ordered = np.sort(column.values[~column.missing])
    counts_rows = ordered[0] in (0, 1) and (np.diff(ordered) == 1).all()
    named = IDENTIFIER.fullmatch(name) or (_COUNTER.fullmatch(name) and np.diff(ordered).max() == 1)
    distinct = named and (values % 1 == 0).all() and len(set(values)) > max(0.3 * len(values), 8)
    return "identifiers" if counts_rows or distinct else ""


def suspect_code(name: str, values: np.ndarray) -> list[str]:
    """A warning if an extreme such as -999 lies further from the other values than they span."""
    for extreme in (values.min(), values.max()):
        if re.fullmatch(r"-?99+(\.9+)?|-?[\d.]+e\+3\d+", f"{extreme:.15g}"):
            others = values[values != extreme]
            if others.size and np.abs(others - extreme).min() > np.ptp(others) > 0:
                return [
                    f"Warning: {name!r} holds {extreme:g} in {values.size - others.size} row(s), far from its other "
                    f"values. If that marks a missing value, add --missing={extreme:.17g}."
                ]
    return []


def merge_spellings(name: str, labels: np.ndarray, notes: list[str]) -> np.ndarray:
    """Words that differ only in case or a final full stop are one label."""
    if labels.dtype != object:
        return labels
    keys, first = {label: _spelling(label) for label in labels}, dict[str, str]()
    if merged := [f"{own!r} as {first[key]!r}" for own, key in keys.items() if first.setdefault(key, own) != own]:
        notes.append(f"In {name!r}, took {listed(merged)}.")
    return np.array([keys[label] for label in labels], dtype=object)


def _spelling(label: str) -> str:
    """Short codes such as Aa and AA stay apart."""
    return label.casefold().rstrip(".") if len(label) > 2 or label in ("No", "NO") else label
