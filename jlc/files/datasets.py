"""Turn a user's table into features and targets, and say exactly what was done."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jlc.files.cells import Column, as_labels, decimal_marks, is_number
from jlc.files.features import merge_spellings, reason_to_drop, suspect_code
from jlc.files.formats import Content, limit_numbers, opened
from jlc.files.layout import find_table
from jlc.files.tables import Table, from_arrays, from_frame, listed
from jlc.files.text import Sheet, split

if TYPE_CHECKING:
    import pandas as pd

FEWEST_ROWS = 10
MOST_CLASSES = 1000
LONGEST_SHORT_SIDE = 5000
"""The work grows as the cube of the lesser of rows and columns."""


class Dataset(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    """A column for each target, or for each class."""
    target: str
    notes: list[str]
    names: list[str]
    """One for each column of X."""
    classes: bool
    """Whether y is the one-hot code of a single target."""


def read_dataset(
    table: "str | os.PathLike[str] | pd.DataFrame",
    targets: Sequence[str],
    *,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    header: bool | None = None,
    missing: Sequence[str | float] = (),
    classes: bool = False,
    standardize: bool = False,
) -> Dataset:
    """Read a file or a data frame. Rows are dropped only for want of a target, and gaps in features are filled."""
    targets, drop, keep, missing = ([str(item) for item in items] for items in (targets, drop, keep, missing))
    if isinstance(table, str | os.PathLike):
        with opened(Path(table)) as content:
            cells, targets = _table(content, Path(table), targets, keep, header)
    else:
        cells = from_frame(table)
        labelled = [name for name, dtype in table.dtypes.items() if str(dtype) == "category"]
        classes = classes or (len(targets) == 1 and targets[0] in map(str, labelled))
    if not targets:
        raise ValueError(f"name the column to predict with --target: the columns are {listed(map(repr, cells.names))}")
    chosen, unwanted, wanted = (
        dict.fromkeys(index for name in names for index in cells.find(flag, name))
        for flag, names in (("--target", targets), ("--drop", drop), ("--keep", keep))
    )
    notes = list(cells.notes)
    y, rows = _targets(cells, list(chosen), missing, classes, notes)
    others = [index for index in range(len(cells.names)) if index not in chosen]
    X, names = _features(cells, others, set(unwanted), set(wanted), rows, missing, notes)
    if standardize:
        X -= X.mean(0)
        X /= np.ptp(X, axis=0)
        X /= np.sqrt(np.einsum("ij,ij->j", X, X) / len(X))
        notes.append("Standardised each column to variance 1.")
    target = listed(cells.names[index] for index in chosen)
    return Dataset(X, y, target, notes, names, len(chosen) == 1 and y.shape[1] > 1)


def _table(
    content: Content, path: Path, targets: list[str], keep: list[str], header: bool | None
) -> tuple[Table, list[str]]:
    if isinstance(content, str | Sheet):
        return find_table(split(content) if isinstance(content, str) else content, targets, header), targets
    if not isinstance(content, dict):
        return from_frame(content), targets
    for name in targets:
        if name.lower().endswith(".npy"):
            with opened(Path(name) if Path(name).exists() else path.parent / name) as other:
                if not isinstance(other, dict) or len(other) > 1:
                    raise ValueError(f"--target {name} must be a file of one array: save it with numpy.save")
                content[name] = next(iter(other.values()))().view
    targets = targets or ["y"] * (list(content) != ["the array"])
    return from_arrays(content, targets, keep), targets


def _column(table: Table, index: int, missing: list[str], notes: list[str], as_text: bool = False) -> Column:
    """With the user's codes for missing values blanked, whether they match as text or as numbers."""
    cells, name, coded = table.columns[index], table.names[index], np.False_
    if missing and cells.dtype == object:
        coded = np.isin(cells, np.array(missing, dtype=object))
        cells = table.columns[index] = np.where(coded, "", cells)
    column = table.read(index)
    # A class such as "5+" among numbers is a label like any other.
    column = as_labels(cells) if as_text and column.notes else column
    if missing and not column.is_text:
        codes = np.isin(
            column.values,
            [float(code) for code in missing if "." in decimal_marks(code.lower()) and not re.search("[, '’]", code)],
        )
        column, coded = column._replace(values=np.where(codes, np.nan, column.values)), coded | codes
    if coded.any():
        notes.append(f"In {name!r}, {coded.sum()} cell(s) hold a code of --missing.")
    return column


def may_code_classes(target: np.ndarray) -> bool:
    """Whether it holds a few whole numbers, or most of a run of them from 0 or 1. Two classes need no decoding."""
    levels = np.unique(target)
    is_run = levels[0] in (0, 1) and np.ptp(levels) < 1.25 * len(levels)
    return 2 < len(levels) <= len(target) / 2 and (len(levels) <= 20 or is_run) and not (levels % 1).any()


def _targets(
    table: Table, chosen: list[int], missing: list[str], classes: bool, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The targets, and which rows have them."""
    columns = [_column(table, index, missing, notes, classes) for index in chosen]
    rows = ~np.any([column.missing for column in columns], axis=0)
    if rows.sum() < FEWEST_ROWS:
        raise ValueError(f"a forecast needs at least {FEWEST_ROWS} rows with a target, got {rows.sum()}")
    if not rows.all():
        notes.append(f"Dropped {(~rows).sum()} row(s) without a target, first on line {table.lines[~rows][0]}.")
    parts = []
    for index, column in zip(chosen, columns, strict=True):
        name, values = table.names[index], column.values[rows]
        notes += column.notes
        levels, codes = np.unique(merge_spellings(name, values, notes), return_inverse=True)
        is_label = column.is_text or classes
        if len(levels) == 1 and (is_label or len(chosen) == 1):
            raise ValueError(f"the target {name!r} is constant ({values[0]} in every row): there is nothing to learn")
        if not is_label:
            parts.append(values[:, None])
            notes += suspect_code(name, values)
            if len(chosen) == 1 and may_code_classes(values):
                notes.append(f"The target {name!r} is taken as a number. If it codes classes, add --classes.")
            continue
        if len(levels) > min(MOST_CLASSES, len(codes) // 2):
            stray = next((f" ({level!r:.40} is no number)" for level in levels if not is_number(str(level))), "")
            raise ValueError(
                f"the target {name!r} has {len(levels)} classes in {len(codes)} rows{stray}, and at most "
                f"{MOST_CLASSES} are allowed, with two rows each on average: label more rows, or merge classes"
            )
        limit_numbers(len(levels) * len(codes), "the encoded target")
        parts.append(np.eye(len(levels))[codes])
        notes.append(f"The target {name!r} has {len(levels)} classes. Errors are of their one-hot codes.")
    return np.hstack(parts), rows


def _features(
    table: Table,
    indices: list[int],
    drop: set[int],
    keep: set[int],
    rows: np.ndarray,
    missing: list[str],
    notes: list[str],
) -> tuple[np.ndarray, list[str]]:
    features, names, done = [], [], defaultdict[str, list[str]](list)
    for index in indices:
        name = table.names[index]
        label = repr(name) if name else f"unnamed column {index + 1}"
        if index in drop:
            done["Dropped as asked"].append(label)
            continue
        column = _column(table, index, missing, notes)
        may_identify = not table.parents[index] and len(indices) > 1
        if reason := reason_to_drop(name, column, rows, may_identify, index in keep):
            done[f"Dropped as {reason}"].append(label)
            continue
        values, gaps = column.values[rows], column.missing[rows]
        notes += column.notes
        if column.is_text:
            labels = merge_spellings(name, values, notes)
            levels = sorted(set(labels) - {""})
            limit_numbers((len(features) + len(levels)) * len(values), "the encoded table")
            features += [labels == level for level in levels]
            names += [f"{name}={level}" for level in levels]
            absent = f", {gaps.sum()} missing" if gaps.any() else ""
            done["Encoded one-hot"].append(f"{label} ({len(levels)} categories{absent})")
        else:
            notes += [] if table.parents[index] else suspect_code(name, values[~gaps])
            features.append(np.where(gaps, values[~gaps].mean(), values))
            names.append(name)
            if gaps.any():
                done["Filled missing cells with the column's mean"].append(f"{label} ({gaps.sum()})")
    notes += [f"{action}: {listed(labels)}." for action, labels in done.items()]
    if not features:
        raise ValueError(f"no column is left to predict from: name one with --keep. {' '.join(notes)}")
    if min(len(features), rows.sum()) > LONGEST_SHORT_SIDE:
        raise ValueError(
            f"the table is {rows.sum():,} × {len(features):,}, past the limit of {LONGEST_SHORT_SIDE:,} on the shorter "
            "side: keep a random subset of the rows"
        )
    return np.stack(features, axis=1, dtype=float), names
