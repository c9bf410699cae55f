"""Turn a user's table into features and targets, and say exactly what was done."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jlc.estimation.rows import FEWEST_ROWS, MOST_CLASSES, may_code_classes
from jlc.files.cells import Column, as_labels, is_number, read_column
from jlc.files.encoding import encode, rows_with_rare_gaps
from jlc.files.features import as_dates, may_name_groups, merge_spellings, reason_to_drop, refuse_codes
from jlc.files.formats import Content, opened
from jlc.files.layout import find_table
from jlc.files.tables import Table, from_arrays, from_frame, listed
from jlc.files.text import Sheet, limit_numbers, split
from jlc.runtime.wording import argument

LONGEST_SHORT_SIDE = 5000
"""The work grows as the cube of the lesser of rows and columns."""


class Dataset(NamedTuple):
    """A table, ready for a fit."""

    X: np.ndarray
    y: np.ndarray
    """A column for each target, or for each class."""
    target: str
    notes: list[str]
    names: list[str]
    """One for each column of X."""
    classes: bool
    """Whether y is the one-hot code of a single target."""
    groups: np.ndarray | None
    time: np.ndarray | None
    identifiers: dict[str, np.ndarray]
    """The columns that may name groups of rows, as whole numbers."""


class _Reader(NamedTuple):
    """A table, and the user's word on its columns."""

    table: Table
    drop: set[int]
    keep: set[int]
    categorical: set[int]
    missing: list[str]
    notes: list[str]

    def read(self, index: int, as_text: bool = False) -> Column:
        """With the codes for missing values blanked, whether they match as text or as numbers."""
        cells = self.table.column(index)
        is_declared = isinstance(cells.dtype, pd.CategoricalDtype)
        if is_declared:
            cells = cells.astype(object).fillna("")
        codes = pd.Series(pd.to_numeric(self.missing, errors="coerce")).dropna().tolist()
        is_coded = cells.isin(self.missing + codes)
        if is_coded.any():
            cells = cells.mask(is_coded, np.nan if cells.dtype.kind == "f" else "")
        # Classes that are all numbers are read as such, so that 1 and 1.0 are one.
        has_words = as_text and not all(map(is_number, as_labels(cells).dropna().unique()))
        if is_declared or has_words or index in self.categorical:
            column = Column(as_labels(cells))
        else:
            column = read_column(cells, self.table.marks)
        if codes and not column.is_text:
            is_coded |= column.values.isin(codes)
            column = column._replace(values=column.values.mask(is_coded))
        if is_coded.any():
            self.notes.append(f"In {cells.name!r}, {is_coded.sum()} cell(s) hold a code of {argument('missing')}.")
        return column

    def check_for_codes(self, index: int, values: pd.Series) -> None:
        if index not in self.keep and not self.table.parents[index]:
            refuse_codes(values)


def read_dataset(
    table: str | os.PathLike[str] | pd.DataFrame,
    targets: Sequence[str],
    *,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    header: bool | None = None,
    missing: Sequence[str] = (),
    classes: bool = False,
    categorical: Sequence[str] = (),
    group: str | None = None,
    time: str | None = None,
) -> Dataset:
    """Read a file or a data frame. The arguments are those of `Pilot.from_table`."""
    if isinstance(table, str | os.PathLike):
        others = [name for name in (group, time) if name is not None]
        with opened(Path(table)) as content:
            cells, targets = _table(content, Path(table), list(targets), list(keep), others, header)
    else:
        cells = from_frame(table)
    if not targets:
        names = listed(map(repr, cells.names))
        raise ValueError(f"name the column to predict with {argument('target')}: the columns are {names}")

    def indices(option: str, names: Sequence[str]) -> list[int]:
        return list(dict.fromkeys(index for name in names for index in cells.find(option, name)))

    chosen = indices("target", targets)
    reader = _Reader(
        table=cells,
        drop=set(indices("drop", drop)),
        keep=set(indices("keep", keep)),
        categorical=set(indices("categorical", categorical)),
        missing=list(missing),
        notes=list(cells.notes),
    )
    roles = {option: cells.find(option, name)[0] for option, name in (("group", group), ("time", time)) if name}
    of_roles = {option: _role(reader, option, index) for option, index in roles.items()}
    of_targets = [_target(reader, index, classes) for index in chosen]
    lines = _complete_lines(reader, {"a target": of_targets} | {f"a {role}": [of_roles[role]] for role in roles})

    unused = {*chosen, *roles.values()} - (reader.keep - set(chosen))
    features = _features(reader, [index for index in range(len(cells.names)) if index not in unused], lines)
    is_dropped, with_gaps = rows_with_rare_gaps(features.numbers, len(lines))
    if is_dropped.any():
        reader.notes.append(
            f"Dropped {is_dropped.sum()} row(s) with a missing value, first on line {lines[is_dropped][0]}, "
            f"in {listed(with_gaps)}."
        )
    lines = lines[~is_dropped]

    def remaining(columns: list[pd.Series]) -> list[pd.Series]:
        return [values.loc[lines] for values in columns] if is_dropped.any() else columns

    y = np.hstack([_encoded_target(reader, values.loc[lines], len(chosen) == 1) for values in of_targets])
    X, names = encode(remaining(features.numbers), remaining(features.labels), reader.notes)
    if min(X.shape) > LONGEST_SHORT_SIDE:
        raise ValueError(
            f"the table is {len(X):,} × {len(names):,}, past the limit of {LONGEST_SHORT_SIDE:,} on the shorter "
            "side: keep a random subset of the rows"
        )
    return Dataset(
        X=X,
        y=y,
        target=listed(cells.names[index] for index in chosen),
        notes=reader.notes,
        names=names,
        classes=len(chosen) == 1 and y.shape[1] > 1,
        groups=of_roles["group"].loc[lines].to_numpy() if group else None,
        time=of_roles["time"].loc[lines].to_numpy() if time else None,
        identifiers={str(values.name): _codes(values) for values in remaining(features.identifiers)},
    )


def _table(
    content: Content, path: Path, targets: list[str], keep: list[str], others: list[str], header: bool | None
) -> tuple[Table, list[str]]:
    if isinstance(content, str | Sheet):
        return find_table(split(content) if isinstance(content, str) else content, targets, header), targets
    if not isinstance(content, dict):
        return from_frame(content), targets
    for name in targets:
        if name.lower().endswith(".npy"):
            with opened(Path(name) if Path(name).exists() else path.parent / name) as other:
                if not isinstance(other, dict) or len(other) > 1:
                    raise ValueError(f"{argument('target', name)} must be a file of one array: use numpy.save")
                content[name] = next(iter(other.values()))().view
    if not targets and list(content) != ["the array"]:
        targets = ["y"]
    return from_arrays(content, targets, keep, others), targets


def _role(reader: _Reader, option: str, index: int) -> pd.Series:
    """The column of groups, or of times as numbers."""
    column = reader.read(index, as_text=option == "group")
    if option == "group" or not column.is_text:
        return column.values
    dates = as_dates(column)
    if dates is None:
        raise ValueError(f"{argument('time', column.values.name)} must hold numbers or dates, such as 2024-01-31")
    return dates


def _target(reader: _Reader, index: int, classes: bool) -> pd.Series:
    """Numbers, or labels."""
    column = reader.read(index, as_text=classes)
    reader.notes.extend(column.notes)
    if not column.is_text and not classes:
        reader.check_for_codes(index, column.values)
        return column.values
    labels = column.values if column.is_text else as_labels(column.values)

    # NA is North America, sodium and Namibia too.
    is_na = reader.table.column(index).astype(object) == "NA"
    if index in reader.keep:
        labels = labels.mask(is_na, "NA")
    elif is_na.any() and "NA" not in reader.missing and labels.dropna().str.fullmatch("[A-Z]{2,5}").any():
        raise ValueError(
            f"in the target {labels.name!r}, 'NA' on line {is_na.idxmax()} may be a class or a gap: "
            f"pass {argument('keep', labels.name)} for a class, or {argument('missing', 'NA')}"
        )
    return merge_spellings(labels, reader.notes)


def _complete_lines(reader: _Reader, needed: dict[str, list[pd.Series]]) -> pd.Index:
    lines = reader.table.frame.index
    for what, columns in needed.items():
        lacks = np.any([values.loc[lines].isna() for values in columns], axis=0)
        if (~lacks).sum() < FEWEST_ROWS:
            raise ValueError(f"a forecast needs at least {FEWEST_ROWS} rows with {what}, got {(~lacks).sum()}")
        if lacks.any():
            reader.notes.append(f"Dropped {lacks.sum()} row(s) without {what}, first on line {lines[lacks][0]}.")
        lines = lines[~lacks]
    return lines


def _encoded_target(reader: _Reader, values: pd.Series, is_alone: bool) -> np.ndarray:
    name = values.name
    is_label = values.dtype.kind != "f"
    levels, codes = np.unique(values, return_inverse=True)
    if len(levels) == 1 and (is_label or is_alone):
        raise ValueError(f"the target {name!r} is constant ({levels[0]} in every row): there is nothing to learn")
    if not is_label:
        if is_alone and may_code_classes(levels[codes]):
            advice = argument("classes", True)
            reader.notes.append(f"The target {name!r} is taken as a number. If it codes classes, add {advice}.")
        return values.to_numpy()[:, None]
    if len(levels) > min(MOST_CLASSES, len(codes) // 2):
        stray = next((f" ({level!r:.40} is no number)" for level in levels if not is_number(level)), "")
        raise ValueError(
            f"the target {name!r} has {len(levels)} classes in {len(codes)} rows{stray}, and at most "
            f"{MOST_CLASSES} are allowed, with two rows each on average: label more rows, or merge classes"
        )
    limit_numbers(len(levels) * len(codes), "the encoded target")
    reader.notes.append(f"The target {name!r} has {len(levels)} classes. Errors are of their one-hot codes.")
    return np.eye(len(levels))[codes]


class _Features(NamedTuple):
    numbers: list[pd.Series]
    labels: list[pd.Series]
    identifiers: list[pd.Series]


def _features(reader: _Reader, indices: list[int], lines: pd.Index) -> _Features:
    table = reader.table
    found = _Features([], [], [])
    done = defaultdict[str, list[str]](list)
    for index in indices:
        label = repr(table.names[index]) if table.names[index] else f"unnamed column {index + 1}"
        is_kept = index in reader.keep
        is_asked = index in reader.drop
        whole = Column(as_labels(table.column(index).astype(object).map(str))) if is_asked else reader.read(index)
        dates = None if is_asked or index in reader.categorical else as_dates(whole)
        if dates is not None:
            whole = Column(dates.rename(whole.values.name))
        column = whole._replace(values=whole.values.loc[lines]) if len(lines) < len(whole.values) else whole

        may_identify = not table.parents[index] and len(indices) > 1 and dates is None
        wanted = is_kept or index in reader.categorical
        reason = (
            "asked" if is_asked else reason_to_drop(whole, may_identify, wanted) or reason_to_drop(column, False, True)
        )
        if may_identify and may_name_groups(column, was_dropped=reason.startswith("identifiers")):
            found.identifiers.append(column.values)
        if reason:
            done[f"Dropped as {reason}"].append(label)
            continue
        reader.notes.extend(column.notes)
        if column.is_text:
            found.labels.append(merge_spellings(column.values, reader.notes))
            continue
        if dates is None:
            reader.check_for_codes(index, column.values)
        else:
            done["Turned dates into numbers, from 0 at the first to 1 at the last"].append(label)
        found.numbers.append(column.values)

    reader.notes.extend(f"{action}: {listed(labels)}." for action, labels in done.items())
    if not found.numbers and not found.labels:
        raise ValueError(
            f"no column is left to predict from: name one with {argument('keep')}. {' '.join(reader.notes)}"
        )
    return found


def _codes(values: pd.Series) -> np.ndarray:
    """A row without an identifier is a group of its own."""
    codes, levels = pd.factorize(values)
    return np.where(codes < 0, len(levels) + np.arange(len(codes)), codes)
