"""The forecast's self-check: against real fits inside the rows, and against their leave-one-out error."""

import math
from typing import NamedTuple

import equinox as eqx
import numpy as np

from jlc.estimation.dependence import Structure, TimeOrder
from jlc.estimation.diagnosis import traits
from jlc.estimation.rows import Rows
from jlc.forecasting.accuracy import left_out_accuracy
from jlc.forecasting.curves import best_ridges, squared_errors, with_ridge
from jlc.forecasting.estimate import Estimate
from jlc.forecasting.measurement import measure_rows, model_at
from jlc.numerics.arrays import Floats
from jlc.problem.models import LearnedFeatures, Linear, Model, problem_shape
from jlc.problem.tasks import Task

EXACT = "The columns give the target exactly. If one of them gives it away, leave it out."


class Check(NamedTuple):
    """What was measured inside the pilot, and whether the forecast agrees."""

    n_samples: np.ndarray
    test_error: np.ndarray
    """Of real fits of each size. Of a batch of models, this is the first's."""
    test_error_se: np.ndarray
    left_out_error: float
    """The leave-one-out error of ridge regression on the whole pilot, at its best ridge.

    With groups or times, it is cross-validated on new groups or on later rows.
    """
    left_out_accuracy: float | None
    agrees: bool | None
    """`None` if nothing disagrees, but no real fit of the model could be compared."""
    notes: tuple[str, ...]


class Measured(NamedTuple):
    """What the real fits are made on."""

    rows: Rows
    structure: Structure | None
    seed: list[int]


def check(pilot: Measured, estimate: Estimate, model: Model, tune: bool) -> Check:
    """With `tune`, the real fits have the forecast's best ridge at each size."""
    rows = estimate.rows
    variance = float(rows.y.var(0).mean())
    count = len(rows.y) if pilot.structure is None else pilot.structure.count
    most_rows = 2000 if rows.X.shape[1] <= 1000 and rows.kernel is None else 1000
    largest = max(min(count // 2, most_rows * count // len(pilot.rows.y)), 2)
    sizes = np.unique(np.geomspace(max(largest / 8, min(largest, 30)), largest, 4).round())
    expected, measured, se = _real_fits(pilot, estimate, model, sizes, tune)
    # Near a pole, a mean over a few fits means little.
    compared = (expected < 3 * max(variance, estimate.left_out_error)) & np.isfinite(measured)
    excess = np.zeros(compared.shape)
    excess[compared] = _excess(estimate, expected[compared], measured[compared], 2 * se[compared])

    # For groups or times, the forecast was matched to the error that is left out.
    left_out_excess = 0.0
    ridge = estimate.sample.best_ridge
    losses = estimate.sample.left_out.losses(ridge)
    at_ridge = squared_errors(estimate.modes, Linear(ridge), np.array(len(rows.y) - 1.0))[0]
    if pilot.structure is None:
        # The forecast was made from these same rows, so most of their luck is shared.
        left_out_excess = _excess(estimate, at_ridge, losses.mean(), losses.std() / np.sqrt(len(losses)))

    gaps = []
    if (excess > 1).any():
        worst = np.unravel_index(excess.argmax(), excess.shape)
        gaps.append(
            f"At {sizes[worst[1]]:.0f} samples it gives {expected[worst]:.3g}, and they measure "
            f"{measured[worst]:.3g} ± {se[worst]:.2g}."
        )
    if left_out_excess > 1:
        gaps.append(f"At ridge {ridge:.2g} it gives {at_ridge:.3g} for a leave-one-out error of {losses.mean():.3g}.")
    notes = _verdict(estimate, gaps, pilot.structure)
    if estimate.left_out_error < 1e-8 * variance:
        notes.append(EXACT)
    if not compared.any():
        reason = (
            "measure cannot fit it" if np.isnan(measured).all() else "at those sizes it is too near a peak of error"
        )
        notes.append(f"Not checked against real fits of this model: {reason}.")
    has_accuracy = estimate.labels is not None and pilot.structure is None
    accuracy = left_out_accuracy(estimate) if has_accuracy else None
    agrees = False if gaps else True if compared.any() else None
    return Check(sizes.astype(int), measured[0], se[0], estimate.left_out_error, accuracy, agrees, tuple(notes))


def refused(reason: str) -> Check:
    """For rows that depend on each other, where no test inside the table means anything."""
    none = np.zeros(0)
    return Check(none.astype(int), none, none, np.nan, None, False, (f"Warning: {reason}.",))


def _real_fits(pilot: Measured, estimate: Estimate, model: Model, sizes: np.ndarray, tune: bool) -> np.ndarray:
    """The forecast, the measured error and its standard error, for the first, middle and last of a batch of models."""
    shape = problem_shape(Task(1), model) or (1,)
    is_posterior = isinstance(model, LearnedFeatures) and (tune or np.any(model.ridge > 0))
    if not math.prod(shape) or is_posterior or (model.layers and pilot.rows.kernel is not None):
        return np.full((3, 1, len(sizes)), np.nan)
    chosen = np.unique(np.linspace(0, math.prod(shape) - 1, 3).astype(int))[:, None]
    model = model_at(model, shape, np.unravel_index(chosen, shape))
    if model.layers:
        model = eqx.tree_at(_whole_numbers, model, replace_fn=np.ceil)
    if tune:
        model = with_ridge(model, best_ridges(estimate.modes, model, sizes))
    measured = measure_rows(pilot.seed, pilot.rows, model, sizes, 20, pilot.structure)
    return np.array([squared_errors(estimate.modes, model, sizes)[0], measured.test_error, measured.test_error_se])


def _excess(estimate: Estimate, expected: np.ndarray, measured: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """The gap, over what is allowed."""
    # The standard error leaves out the luck of the table itself, which counts in a small one.
    share = max(0.05, np.sqrt(2 / len(estimate.rows.y)))
    # Outlying rows inflate the standard error along with the gap, so it can excuse only so much.
    allowed = share * expected + np.minimum(chance, 0.2 * expected) + 1e-4 * estimate.rows.y.var(0).mean()
    return np.abs(measured - expected) / allowed


def _verdict(estimate: Estimate, gaps: list[str], structure: Structure | None) -> list[str]:
    found = traits(estimate.rows, estimate.sample)
    if not gaps:
        return [
            f"Warning: {trait.description}. The forecast may be off by more than its interval."
            for trait in found
            if trait.is_severe
        ]
    cause = "; and ".join(trait.description for trait in found)
    if isinstance(structure, TimeOrder):
        cause = "the relation drifts in time, so that more past rows need not help: try differences of the columns"
    cause = cause or "there are heavy tails or a few outlying rows: look for them, and try logarithms or ranks"
    return [
        "Warning: the forecast disagrees with real fits inside the data, so trust neither it nor its interval. "
        f"{' '.join(gaps)} The likely cause is that {cause}."
    ]


def _whole_numbers(model: Model) -> list[Floats]:
    return [number for layer in model.layers for number in (layer.width, layer.depth)]
