"""Traits of rows that spoil a forecast."""

from typing import NamedTuple

import numpy as np

from jlc.estimation.components import Components
from jlc.estimation.rows import Rows
from jlc.runtime.wording import argument


class Trait(NamedTuple):
    """A trait that some rows show, with its remedy."""

    description: str
    is_severe: bool
    """Whether it calls for a warning even where real fits agree with the forecast."""


def traits(rows: Rows, sample: Components) -> list[Trait]:
    """Those that the rows show, the severe ones first."""
    if rows.kernel is not None:
        # Its features are not the columns, and it is meant to learn from rows that are near.
        return []
    X = rows.X[:: 1 + rows.X.size // 10_000_000]
    squares = (X - X.mean(0)) ** 2
    found = [*_near_duplicates(sample), *_heavy_tails(squares), *_units(rows, np.sqrt(squares.mean(0)))]
    return sorted(found, key=lambda trait: not trait.is_severe)


def _units(rows: Rows, scales: np.ndarray) -> list[Trait]:
    varying = np.flatnonzero(np.ptp(rows.X, axis=0) * scales)
    if not len(varying):
        return []
    largest, typical = varying[scales[varying].argmax()], np.quantile(scales[varying], 0.5, method="lower")
    if scales[largest] < 100 * typical:
        return []
    name = repr(rows.names[largest]) if rows.names else f"X[:, {largest}]"
    # The factorisation takes directions this much weaker than the strongest for rounding error.
    is_lost = scales[largest] * max(rows.X.shape) * np.finfo(float).eps > 0.1 * typical
    return [
        Trait(
            f"the columns have different units, and {name} varies {scales[largest] / typical:,.2g} times as much as "
            f"the median column{', which is lost in its rounding' if is_lost else ''}: "
            f"standardize them with {argument('standardize', True)}, or drop it",
            bool(is_lost),
        )
    ]


def _heavy_tails(squares: np.ndarray) -> list[Trait]:
    """A few real fits can miss the rare rows that spoil the theory, so they are looked for directly."""
    norms = np.sort(squares.sum(1))[::-1]
    share = norms[: len(norms) // 100].sum() / max(norms.sum(), np.finfo(float).tiny)
    description = (
        f"the columns are heavy-tailed, with {share:.0%} of their variance in 1% of the rows: try logarithms or ranks "
        "of them"
    )
    # Gaussian rows give at most 0.085.
    return [Trait(description, bool(share >= 0.25))] if share >= 0.15 else []


def _near_duplicates(sample: Components) -> list[Trait]:
    """Rows so like some others that those rows' labels make most of their leave-one-out prediction."""
    left_out = sample.left_out
    vectors, values = left_out.vectors, left_out.eigenvalues
    tried = np.arange(len(vectors))[:: 1 + len(vectors) // 500]
    # Likeness is judged on the leading components, as the weak ones may be the very differences between duplicates.
    leading = vectors * np.sqrt(left_out.kept(values[min(max(10, len(values) // 8), len(values) - 1)]))
    lengths = np.linalg.norm(leading, axis=1)
    is_alike = leading[tried] @ leading.T > 0.98 * lengths[tried, None] * lengths
    is_alike[np.arange(len(tried)), tried] = False
    hat = (vectors[tried] * left_out.kept(sample.best_ridge)) @ vectors.T
    # Where many rows are alike, as with few columns, the population itself is that dense.
    is_isolated = is_alike.sum(1) <= min(10, len(vectors) // 8)
    share = (is_isolated & ((hat * is_alike).sum(1) > 0.5 * left_out.freedom(sample.best_ridge)[tried])).mean()
    description = (
        f"{share:.0%} of the rows are near-duplicates of others, which flatters every test inside the data: keep one "
        "row of each group"
    )
    return [Trait(description, bool(share >= 0.25))] if share >= 0.05 else []
