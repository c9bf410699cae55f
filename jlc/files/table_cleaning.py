"""Turn a table into features and targets, and say exactly what was done."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jlc.estimation.rows import FEWEST_ROWS, one_hot
from jlc.files.table_files import limit_numbers
from jlc.files.table_layout import Table
from jlc.files.table_numbers import Column, as_text, file_decimal_mark, read_column

MOST_CATEGORIES = 200
LONGEST_SHORT_SIDE = 5000
"""The work grows as the cube of the lesser of rows and columns."""

_INDEX_NAME = re.compile(r"|unnamed: \d+|index|idx|level_0|row|(.*[\W_])?(uu)?id|(?-i:.*[a-z]I[Dd])", re.IGNORECASE)
_COUNTER_NAME = re.compile(r"(.*[\W_])?(number|no\.?|nr\.?|#)", re.IGNORECASE)
_DATE_NAME = re.compile(r"(.*[\W_])?(date|datetime|timestamp)([\W_].*)?", re.IGNORECASE)
_DATE = re.compile(
    r"(\d{1,4}([-/.])\d\d?\2\d{1,4}|\d\d?[-. ]+[^\W\d]{3,9}[-. ]+\d{2,4}|[^\W\d]{3,9}\.? \d\d?,? \d{4})([ T].*)?"
)


class Dataset(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    target: str
    notes: list[str]
    names: list[str]
    classes: bool


def clean(table: Table, targets: list[str], dropped: list[str], *, classes: bool, standardize: bool) -> Dataset:
    """Rows are dropped only for want of a target. Gaps in the features are filled."""
    chosen = table.targets or list(dict.fromkeys(table.find("--target", name) for name in targets))
    if not chosen:
        raise ValueError(f"name the column to predict with --target: the columns are {_listed(table.names)}")
    unwanted = {table.find("--drop", name) for name in dropped}
    notes, mark = list(table.notes), file_decimal_mark(table)
    y, kept = _targets(table, chosen, mark, classes, notes)

    features: list[np.ndarray] = []
    names: list[str] = []
    done: dict[str, list[str]] = defaultdict(list)
    for index, name in enumerate(table.names):
        label = repr(name) if name else f"unnamed column {index + 1}"
        if index in unwanted:
            done["Dropped as asked"].append(label)
        if index in unwanted or index in chosen:
            continue
        column = read_column(table, index, mark)
        counts_rows = not table.is_matrix and len(table.names) > len(chosen) + 1 and _counts_rows(column)
        column = Column(column.values[kept], column.note)
        if reason := "identifiers" if counts_rows else _reason_to_drop(name, column):
            done[f"Dropped as {reason}"].append(label)
            continue
        notes += [column.note] * bool(column.note)
        gaps = column.missing
        if column.is_text:
            labels = _merge_spellings(name, column.values, notes)
            levels = sorted(set(labels) - {""})
            features += [labels == level for level in levels]
            names += [f"{name}={level}" for level in levels]
            done["Encoded one-hot"].append(
                f"{label} ({len(levels)} categories{f', {gaps.sum()} missing' * gaps.any().item()})"
            )
        else:
            names.append(name)
            features.append(np.where(gaps, column.values[~gaps].mean(), column.values))
            if gaps.any():
                done["Filled missing cells with the column's mean"].append(f"{label} ({gaps.sum()})")
        limit_numbers(len(features) * len(y), "the encoded table")
    notes += [f"{action}: {_listed(labels, str)}." for action, labels in done.items()]

    if not features:
        raise ValueError(f"no column is left to predict from. {' '.join(notes)}")
    if min(len(features), len(y)) > LONGEST_SHORT_SIDE:
        raise ValueError(
            f"the table is {len(y):,} × {len(features):,}, past the limit of {LONGEST_SHORT_SIDE:,} on the shorter "
            "side: keep a random subset of the rows"
        )
    X = np.array(features, dtype=float).T.copy()
    if standardize:
        X -= X.mean(0)
        X /= np.ptp(X, axis=0)
        X /= np.sqrt(np.einsum("ij,ij->j", X, X) / len(X))
        notes.append("Standardised each column to variance 1.")
    classes = len(chosen) == 1 and y.shape[1] > 1
    return Dataset(X, y, _listed([table.names[index] for index in chosen], str), notes, names, classes)


def _targets(
    table: Table, chosen: list[int], mark: str, classes: bool, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The targets, and which rows have them."""
    columns = [read_column(table, index, mark) for index in chosen]
    if classes:
        # A class such as "5+" among numbers is a label like any other.
        columns = [as_text(table.columns[i]) if own.note else own for i, own in zip(chosen, columns, strict=True)]
    notes += [column.note for column in columns if column.note]
    kept = ~np.any([column.missing for column in columns], axis=0)
    if kept.sum() < FEWEST_ROWS:
        raise ValueError(f"a forecast needs at least {FEWEST_ROWS} rows with a target, got {kept.sum()}")
    if not kept.all():
        notes.append(f"Dropped {(~kept).sum()} row(s) without a target, first on line {table.lines[~kept][0]}.")
    parts = []
    for index, column in zip(chosen, columns, strict=True):
        name, values = table.names[index], column.values[kept]
        if len(chosen) == 1 and (values == values[0]).all():
            raise ValueError(
                f"the target {name!r} is constant ({values[0]} in every row), so there is nothing to learn"
            )
        if column.is_text or classes:
            parts.append(one_hot(_merge_spellings(name, values, notes).astype(str) if column.is_text else values))
            notes.append(f"The target {name!r} has {parts[-1].shape[1]} classes. Errors are of their one-hot codes.")
        else:
            parts.append(values[:, None])
            if len(chosen) == 1 and 2 < len(np.unique(values)) <= 20 and (values % 1 == 0).all():
                notes.append(f"The target {name!r} is taken as a number. If it codes classes, add --classes.")
    return np.hstack(parts), kept


def _merge_spellings(name: str, labels: np.ndarray, notes: list[str]) -> np.ndarray:
    """Words that differ only in case or a final full stop are one label. Short codes such as Aa and AA are not."""
    keys = {
        label: label.casefold().rstrip(".") if len(label) > 2 or label in ("No", "NO") else label for label in labels
    }
    first: dict[str, str] = {}
    if merged := [(label, first[key]) for label, key in keys.items() if first.setdefault(key, label) != label]:
        notes.append(f"In {name!r}, took {_listed(merged, lambda pair: f'{pair[0]!r} as {pair[1]!r}')}.")
    return np.array([keys[label] for label in labels], dtype=object)


def _counts_rows(column: Column) -> bool:
    """Whether the column numbers the rows, in any order."""
    ordered = np.sort(column.values)
    return not column.is_text and ordered[0] in (0, 1) and bool((np.diff(ordered) == 1).all())


def _reason_to_drop(name: str, column: Column) -> str:
    values = column.values[~column.missing]
    if len(values) < len(column.values) / 2 and not (column.is_text and 0 < len(set(values)) <= 5 < len(values)):
        return "mostly empty"
    if column.is_text:
        distinct = set(values)
        if sum(bool(_DATE.fullmatch(value)) for value in distinct) > 0.8 * len(distinct):
            return "dates"
        if len(distinct) > min(len(values) / 2, MOST_CATEGORIES):
            return "identifiers or free text"
        return "constant" * (
            len({value.casefold().rstrip(".") for value in distinct}) == 1 and len(values) == len(column.values)
        )
    # The scale of a column is no reason to drop it, so constancy is judged against its own rounding.
    if np.ptp(values) <= 4 * np.finfo(float).eps * np.abs(values).max():
        return "constant"
    if _DATE_NAME.fullmatch(name) and values.min() > 10_000:
        return "dates"
    if (_INDEX_NAME.fullmatch(name) or _COUNTER_NAME.fullmatch(name)) and (values % 1 == 0).all():
        return "identifiers" * (len(np.unique(values)) > max(0.3 * len(values), 8))
    return ""


def _listed(items: list[Any], show: Callable[[Any], str] = repr) -> str:
    return ", ".join(map(show, items[:30])) + f" and {len(items) - 30} more" * (len(items) > 30)
