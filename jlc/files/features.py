"""What a column is good for: a feature, a date, an identifier or nothing."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from jlc.files.cells import Column
from jlc.files.tables import listed
from jlc.runtime.wording import argument

MOST_CATEGORIES = 200

IDENTIFIER = re.compile(
    r"|unnamed: \d+|index|idx|level_0|rows?[\W_]?(names?|labels?)?|(.*[\W_])?(uu)?id|(?-i:.*[a-z]I[Dd])"
    r"|(record|sample|serial|case|subject|patient|customer|account|order|invoice|phone)[\W_]?(number|no\.?|nr\.?|#)"
    r"|number|no\.|(?-i:[Nn]o)|nr\.?|#",
    re.IGNORECASE,
)
_INDIVIDUAL = re.compile(r"subject|patient|participant|user|customer|speaker|session", re.IGNORECASE)
_COUNTER = re.compile(r".*[\W_](number|no\.?|nr\.?|#)", re.IGNORECASE)
"""A run number counts, but a Reynolds number measures, so such a name is not enough."""
_DATE_NAME = re.compile(r"(.*[\W_])?(date|datetime|timestamp)([\W_].*)?", re.IGNORECASE)
_DATE = r"(\d{1,4}([-/.])\d\d?\2\d{1,4}|\d\d?[-. ]+[^\W\d]{3,9}[-. ]+\d{2,4}|[^\W\d]{3,9}\.? \d\d?,? \d{4})([ T].*)?"


def reason_to_drop(column: Column, may_identify: bool, wanted: bool) -> str:
    """Why a column is no feature, or "". One that is `wanted` need only vary."""
    name = str(column.values.name)
    values = column.values.dropna()
    distinct = np.asarray(values.unique())
    is_sparse = 2 * len(values) < len(column.values) and not (wanted and len(values))
    if is_sparse and not (column.is_text and 0 < len(distinct) <= 5 < len(values)):
        return "mostly empty"
    is_whole = len(values) == len(column.values)
    if column.is_text:
        if not wanted and len(distinct) > min(len(values) / 2, MOST_CATEGORIES):
            are_lists = all(value[0] + value[-1] == "[]" for value in distinct)
            return "lists that are uneven, shortened or not numbers" if are_lists else "identifiers or free text"
        return "constant" if is_whole and len(set(map(_spelling, distinct))) == 1 else ""
    # The scale of a column is no reason to drop it, so constancy is judged against its own rounding.
    if np.ptp(distinct) <= 4 * np.finfo(float).eps * np.abs(distinct).max():
        return "constant"
    if wanted or not may_identify:
        return ""
    steps = np.diff(np.sort(values))
    counts_rows = distinct.min() in (0, 1) and (steps == 1).all()
    is_named = IDENTIFIER.fullmatch(name) or (_COUNTER.fullmatch(name) and steps.max() == 1)
    has_many = (distinct % 1 == 0).all() and len(distinct) > max(0.3 * len(values), 8)
    return "identifiers" if counts_rows or (is_named and has_many) else ""


def may_name_groups(column: Column, was_dropped: bool) -> bool:
    """Whether it looks like an identifier that several rows share."""
    name = str(column.values.name)
    looks_like_one = IDENTIFIER.fullmatch(name) or _INDIVIDUAL.fullmatch(name) or (was_dropped and column.is_text)
    return bool(looks_like_one) and 5 <= column.values.nunique() <= 0.8 * column.values.count()


def as_dates(column: Column) -> pd.Series | None:
    """A column of dates as numbers, from 0 at the first to 1 at the last, or `None` if it holds no dates."""
    values = column.values
    filled = values.dropna()
    if filled.empty:
        return None
    if not column.is_text:
        if not _DATE_NAME.fullmatch(str(values.name)) or filled.min() <= 10_000:
            return None
        days = pd.to_datetime(filled.map("{:.0f}".format), format="%Y%m%d", errors="coerce")
        return _on_unit_interval(days if days.notna().all() and filled.min() > 1e7 else filled).reindex(values.index)
    if filled.drop_duplicates().map(re.compile(_DATE).fullmatch).notna().mean() <= 0.8:
        return None

    def parsed(day_first: bool) -> pd.Series:
        with warnings.catch_warnings(action="ignore"):
            return pd.to_datetime(filled, format=_layout(filled.iloc[0], day_first), errors="coerce", utc=True)

    # No calendar puts the year first and then the day.
    attempts = [parsed(False)] if re.match(r"\d{4}", filled.iloc[0]) else [parsed(False), parsed(True)]
    readings = [dates for dates in attempts if dates.notna().all()]
    if readings and readings[0].equals(readings[-1]):
        return _on_unit_interval(readings[0]).reindex(values.index)
    doubtful = filled.loc[readings[0] != readings[1]] if readings else filled.loc[attempts[0].isna()]
    problem = "may have the day or the month first" if readings else "is unlike the other dates"
    raise ValueError(
        f"in column {values.name!r}, {doubtful.iloc[0]!r:.40} on line {doubtful.index[0]} {problem}: "
        f"write dates as 2024-01-31, or pass {argument('drop', values.name)}"
    )


def _layout(date: str, day_first: bool) -> str:
    """pandas guesses none for a year of two digits."""
    if re.match(r"\d{4}-", date):
        return "ISO8601"
    # A month's name leaves no doubt of the order, but "May" does not show whether names are shortened.
    if re.match(r"[\d\W]*[^\W\d]{3}", date) and not re.match(r"\d+\W\d+\W\d+", date):
        return "mixed"
    if short := re.fullmatch(r"\d\d?([-/.])\d\d?\1\d\d( .*)?", date):
        day = short[1].join(["%d", "%m", "%y"] if day_first else ["%m", "%d", "%y"])
        return day + ("", " %H:%M", " %H:%M:%S")[min(date.count(":"), 2)]
    return guess_datetime_format(date, dayfirst=day_first) or "mixed"


def _on_unit_interval(times: pd.Series) -> pd.Series:
    since_first = times - times.min()
    return (since_first / since_first.max()).astype(float) if times.nunique() > 1 else pd.Series(0.0, times.index)


def refuse_codes(values: pd.Series) -> None:
    """Refuse a number that looks like a code for a missing value, such as −999 or a repeated −200 far from the rest."""
    levels, counts = np.unique(values.dropna(), return_counts=True)
    if levels.size < 3:
        return
    for index in sorted({0, levels.size - 1, int(counts.argmax())}):
        code = levels[index]
        others = np.delete(levels, index)
        gap = np.abs(others - code).min() / np.ptp(others)
        is_nines = re.fullmatch(r"-?99+(\.9+)?|-?[\d.]+e\+3\d+", f"{code:.15g}")
        repeats = counts[index] >= 3 and others.size >= 10 and counts[index] >= np.delete(counts, index).max()
        stands_apart = code % 1 == 0 and code != 0 and (gap > 0.5 or code < 0 <= others.min())
        if (is_nines and (gap > 1 or (repeats and abs(code) > 100))) or (repeats and stands_apart):
            raise ValueError(
                f"column {values.name!r} holds {code:g} in {counts[index]} row(s), unlike its other values. If that "
                f"marks a missing value, pass {argument('missing', f'{code:.17g}')}. If it is real, pass "
                f"{argument('keep', values.name)}"
            )


def merge_spellings(labels: pd.Series, notes: list[str]) -> pd.Series:
    """Words that differ only in case or a final full stop are one label, and so are True and 1 if both occur."""
    keys = {label: _spelling(label) for label in labels.dropna().unique()}
    if set(keys.values()) <= {"0", "1", "false", "true"}:
        keys = {label: {"0": "false", "1": "true"}.get(key, key) for label, key in keys.items()}
    first: dict[str, str] = {}
    merged = [f"{label!r} as {first[key]!r}" for label, key in keys.items() if first.setdefault(key, label) != label]
    if merged:
        notes.append(f"In {labels.name!r}, took {listed(merged)}.")
    return labels.map(keys).astype(object)


def _spelling(label: str) -> str:
    """Short codes such as Aa and AA stay apart."""
    return label.casefold().rstrip(".") if len(label) > 2 or label in ("No", "NO") else label
