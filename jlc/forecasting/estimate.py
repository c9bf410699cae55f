"""Rows with the population that is estimated from them: what every forecast starts from."""

from typing import NamedTuple

import numpy as np

from jlc.estimation.components import Components
from jlc.estimation.dependence import Structure, independent_rows
from jlc.estimation.fits import held_out_losses
from jlc.estimation.kernels import MOST_ROWS
from jlc.estimation.population import Modes, components_of, modes_of
from jlc.estimation.rows import Rows
from jlc.forecasting.curves import best_ridges, squared_errors
from jlc.problem.models import Linear


class Estimate(NamedTuple):
    """`rows` are the independent ones that it rests on."""

    rows: Rows
    labels: np.ndarray | None
    sample: Components
    modes: Modes
    left_out_error: float
    """On rows that are as new ones will be."""


def estimate_from(rows: Rows, labels: np.ndarray | None, structure: Structure | None) -> tuple[Estimate, np.ndarray]:
    """From distinct rows, and which of them it used."""
    kept = np.arange(len(rows.y))
    if structure is not None:
        kept = independent_rows(rows, structure)
    if rows.kernel is not None and kept.size > MOST_ROWS:
        kept = kept[np.sort(np.random.default_rng(0).permutation(kept.size)[:MOST_ROWS])]
    used = rows if kept.size == len(rows.y) else rows.take(kept)
    sample = components_of(used)
    modes = modes_of(sample)
    if labels is not None:
        labels = np.unique(labels[kept], return_inverse=True)[1]
    estimate = Estimate(used, labels, sample, modes, float(sample.left_out.losses(sample.best_ridge).mean()))
    if structure is None:
        return estimate, kept
    return _calibrated(estimate, rows, structure), kept


def _calibrated(estimate: Estimate, rows: Rows, structure: Structure) -> Estimate:
    """Make the forecast that of fits to all the rows, and match it to their error on new groups or later rows.

    A group is worth some number of independent rows, from those that were kept of it to all that it has.
    """
    folds = structure.folds()
    size = np.array(np.mean([structure.size_of(train) for train, _ in folds]))
    most = len(rows.y) / structure.count
    candidates = [
        estimate.modes._replace(rows_per_size=worth, ridge_factor=worth / most)
        for worth in np.unique(np.geomspace(len(estimate.rows.y) / structure.count, most, 6).round(12))
    ]
    ridges = [float(best_ridges(modes, Linear(), size)) for modes in candidates]
    expected = [squared_errors(modes, Linear(ridge), size)[0] for modes, ridge in zip(candidates, ridges, strict=True)]
    losses = held_out_losses(rows, folds, ridges)
    ratios = losses.mean(1) / expected
    best = int(np.abs(np.log(ratios)).argmin())

    # Related rows share their luck, so the folds show how uncertain that error is.
    of_folds = [part.mean() for part in np.split(losses[best], np.cumsum([len(test) for _, test in folds])[:-1])]
    luck = float(np.var(of_folds, ddof=1) / len(folds) / np.mean(of_folds) ** 2)
    return estimate._replace(
        modes=candidates[best].scaled(ratios[best]),
        sample=estimate.sample._replace(excess_variance=max(estimate.sample.excess_variance, luck)),
        left_out_error=float(losses[best].mean()),
    )
