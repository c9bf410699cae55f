"""The forecast's self-check: against real fits inside the rows, and against their leave-one-out error."""

import math
from typing import NamedTuple

import equinox as eqx
import numpy as np

from jlc.estimation.diagnosis import traits
from jlc.forecasting.accuracy import left_out_accuracy
from jlc.forecasting.curves import best_ridges, squared_errors, with_ridge
from jlc.forecasting.fitted import Fitted
from jlc.forecasting.measurement import measure_rows, model_at
from jlc.numerics.arrays import Floats
from jlc.problem.models import LearnedFeatures, Linear, Model, problem_shape

EXACT = "The columns give the target exactly. If one of them gives it away, leave it out."


class Check(NamedTuple):
    """What was measured inside the pilot, and whether the forecast agrees."""

    n_samples: np.ndarray
    test_error: np.ndarray
    """Of real fits of each size. Of a batch of models, this is the first's."""
    test_error_se: np.ndarray
    left_out_error: float
    """The leave-one-out error of ridge regression on the whole pilot, at its best ridge."""
    left_out_accuracy: float | None
    agrees: bool | None
    """`None` if nothing disagrees, but no real fit of the model could be compared."""
    notes: tuple[str, ...]


def check(fitted: Fitted, model: Model, tune: bool) -> Check:
    """With `tune`, the real fits have the forecast's best ridge at each size."""
    largest = min(fitted.size // 2, 2000 if fitted.rows.X.shape[1] <= 1000 else 1000)
    sizes = np.unique(np.geomspace(max(largest / 8, min(largest, 30)), largest, 4).round())
    expected, measured, se = _real_fits(fitted, model, sizes, tune)
    # Near a pole, a mean over a few fits means little.
    compared = (expected < 3 * fitted.variance) & np.isfinite(measured)
    excess = np.zeros(compared.shape)
    excess[compared] = _excess(fitted, expected[compared], measured[compared], 2 * se[compared])

    ridge = fitted.sample.best_ridge
    losses = fitted.sample.left_out.losses(ridge)
    at_ridge = squared_errors(fitted, Linear(ridge), np.array(fitted.size - 1.0))[0]
    # The forecast was made from these same rows, so most of their luck is shared.
    left_out_excess = _excess(fitted, at_ridge, losses.mean(), losses.std() / np.sqrt(len(losses)))

    gaps = []
    if (excess > 1).any():
        worst = np.unravel_index(excess.argmax(), excess.shape)
        gaps.append(
            f"At {sizes[worst[1]]:.0f} samples it gives {expected[worst]:.3g}, and they measure "
            f"{measured[worst]:.3g} ± {se[worst]:.2g}."
        )
    if left_out_excess > 1:
        gaps.append(f"At ridge {ridge:.2g} it gives {at_ridge:.3g} for a leave-one-out error of {losses.mean():.3g}.")
    notes = _verdict(fitted, gaps) + [EXACT] * bool(losses.mean() < 1e-8 * fitted.variance)
    if not compared.any():
        reason = (
            "measure cannot fit it" if np.isnan(measured).all() else "at those sizes it is too near a peak of error"
        )
        notes.append(f"Not checked against real fits of this model: {reason}.")
    accuracy = None if fitted.labels is None else left_out_accuracy(fitted, fitted.labels)
    agrees = False if gaps else True if compared.any() else None
    return Check(sizes.astype(int), measured[0], se[0], float(losses.mean()), accuracy, agrees, tuple(notes))


def _real_fits(fitted: Fitted, model: Model, sizes: np.ndarray, tune: bool) -> np.ndarray:
    """The forecast, the measured error and its standard error, for the first, middle and last of a batch of models."""
    shape = problem_shape(fitted.task, model) or (1,)
    if not math.prod(shape) or (isinstance(model, LearnedFeatures) and (tune or np.any(model.ridge > 0))):
        return np.full((3, 1, len(sizes)), np.nan)
    chosen = np.unique(np.linspace(0, math.prod(shape) - 1, 3).astype(int))[:, None]
    model = model_at(model, shape, np.unravel_index(chosen, shape))
    if model.layers:
        model = eqx.tree_at(_whole_numbers, model, replace_fn=np.ceil)
    if tune:
        model = with_ridge(model, best_ridges(fitted, model, sizes))
    measured = measure_rows(fitted.seed, fitted.rows, model, sizes, trials=20)
    return np.array([squared_errors(fitted, model, sizes)[0], measured.test_error, measured.test_error_se])


def _excess(fitted: Fitted, expected: np.ndarray, measured: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """The gap, over what is allowed."""
    # The standard error leaves out the luck of the table itself, which counts in a small one.
    share = max(0.05, np.sqrt(2 / fitted.size))
    # Outlying rows inflate the standard error along with the gap, so it can excuse only so much.
    allowed = share * expected + np.minimum(chance, 0.2 * expected) + 1e-4 * fitted.variance
    return np.abs(measured - expected) / allowed


def _verdict(fitted: Fitted, gaps: list[str]) -> list[str]:
    found = traits(fitted.rows, fitted.sample)
    if not gaps:
        return [
            f"Warning: {trait.description}. The forecast may be off by more than its interval."
            for trait in found
            if trait.is_severe
        ]
    cause = "; and ".join(trait.description for trait in found)
    cause = cause or "there are heavy tails or a few outlying rows: look for them, and try logarithms or ranks"
    return [
        "Warning: the forecast disagrees with real fits inside the data, so trust neither it nor its interval. "
        f"{' '.join(gaps)} The likely cause is that {cause}."
    ]


def _whole_numbers(model: Model) -> list[Floats]:
    return [number for layer in model.layers for number in (layer.width, layer.depth)]
