"""From columns of numbers and of labels, with gaps, to one matrix."""

import numpy as np
import pandas as pd

from jlc.files.tables import listed
from jlc.files.text import limit_numbers

_RARE = 0.05
"""Gaps in less than this share of a column's rows are rare."""
_MOST_DROPPED = 0.15


def rows_with_rare_gaps(numbers: list[pd.Series], count: int) -> tuple[np.ndarray, list[str]]:
    """Which rows to drop, and the columns whose gaps they hold.

    An indicator cannot learn from so few rows, and a filled cell would add to the noise of all the others.
    """
    dropped = np.zeros(count, bool)
    names = []
    for values in sorted((values for values in numbers if values.hasnans), key=lambda values: -values.count()):
        gaps = values.isna().to_numpy()
        if gaps.sum() <= max(_RARE * count, 2) and (dropped | gaps).sum() <= _MOST_DROPPED * count:
            dropped |= gaps
            names.append(repr(values.name))
    return dropped, names


def encode(numbers: list[pd.Series], labels: list[pd.Series], notes: list[str]) -> tuple[np.ndarray, list[str]]:
    """The numbers, an indicator for each of their columns that has gaps, and the one-hot labels, with their names."""
    # It takes most of a second to import.
    from sklearn.impute import SimpleImputer
    from sklearn.preprocessing import OneHotEncoder

    blocks = []
    names = [str(values.name) for values in numbers]
    if numbers:
        blocks.append(SimpleImputer(add_indicator=True).fit_transform(np.column_stack(numbers)))
        with_gaps = [values for values in numbers if values.hasnans]
        names += [f"{values.name} is missing" for values in with_gaps]
        if with_gaps:
            counted = listed(f"{values.name!r} ({values.isna().sum()})" for values in with_gaps)
            notes.append(f"Filled gaps with the column's mean, and added an indicator of them: {counted}.")

    described = []
    for values in labels:
        levels = sorted(values.dropna().unique())
        names += [f"{values.name}={level}" for level in levels]
        limit_numbers(len(names) * len(values), "the encoded table")
        encoder = OneHotEncoder(categories=[levels], handle_unknown="ignore", sparse_output=False)  # pyright: ignore
        blocks.append(encoder.fit_transform(values.fillna("").to_numpy(object)[:, None]))
        gaps = f", {values.isna().sum()} missing" if values.hasnans else ""
        described.append(f"{values.name!r} ({len(levels)} categories{gaps})")
    if described:
        notes.append(f"Encoded one-hot: {listed(described)}.")
    return np.hstack(blocks), names
