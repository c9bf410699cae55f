"""A `Forecast`: the test error at other sample sizes, with its interval."""

import equinox as eqx
import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from jlc.estimation.population import Modes
from jlc.forecasting.accuracy import accuracies
from jlc.forecasting.curves import best_ridges, is_ridge_regression, squared_errors, with_ridge
from jlc.forecasting.estimate import Estimate
from jlc.numerics.arrays import is_concrete
from jlc.numerics.records import Record
from jlc.problem.checks import Rule, numbers
from jlc.problem.models import Model, problem_shape
from jlc.problem.tasks import Task

SIZES = Rule("at least 2, as the intercept takes one sample, and finite", lambda x: (x >= 2) & (x < np.inf))
_THEORY_ERROR = 0.015
"""The relative error allowed for rows that are not Gaussian, however many there are."""
_CHANGE_ERROR = 0.2
"""The same, as a share of the change in log error from the pilot's size."""
_TAIL_ERROR = 0.17
"""The same for a tail of the spectrum that the rows do not reach, at ten times their number or more."""
_LARGEST_CHANGE = 1 / 3
"""In log error. Larger changes come mostly from leaving a peak, and the error beyond does not depend on its height."""


class Forecast(Record):
    """What a fit with an intercept reaches, on average over training sets. Each interval is a 90% one."""

    test_error: np.ndarray
    """The mean squared error, averaged over targets."""
    lower: np.ndarray
    upper: np.ndarray
    notes: tuple[str, ...] = eqx.field(static=True)
    """What was left out or assumed. A note that starts with "Warning" says not to trust the forecast."""
    ridge: np.ndarray | None = None
    gain: np.ndarray | None = None
    """The share of the error at the pilot's own size that is removed."""
    gain_lower: np.ndarray | None = None
    gain_upper: np.ndarray | None = None
    accuracy: np.ndarray | None = None
    """The ridge classifier's: `None` without classes or signal and for other models, and NaN near a peak of error."""
    accuracy_lower: np.ndarray | None = None
    accuracy_upper: np.ndarray | None = None
    balanced_accuracy: np.ndarray | None = None
    """The mean over classes of the share of their rows that are classed rightly."""
    balanced_accuracy_lower: np.ndarray | None = None
    balanced_accuracy_upper: np.ndarray | None = None


def checked_sizes(model: Model, n_samples: ArrayLike) -> np.ndarray:
    sizes = numbers("n_samples", n_samples, SIZES)
    problem_shape(Task(1), model, n_samples=sizes)
    model._require_converged("a forecast")
    model._require_linear("a forecast from real rows", "they learn what it counts as noise, so use measure")
    if not is_concrete(model, sizes):
        raise TypeError("the arguments of forecast cannot be traced: use predict with Task.from_data, which can be")
    return np.asarray(sizes)


def extrapolate(
    estimate: Estimate, size: int, model: Model, sizes: np.ndarray, tune: bool, classify: bool = True
) -> Forecast:
    """A forecast without its notes, for a pilot of this `size`. `tune` puts in the best ridge at each size."""
    ridge, errors = _errors(estimate.modes, model, sizes, tune)
    present = _errors(estimate.modes, model, np.full((1,) * (errors.ndim - 1), float(size)), tune)[1]
    # The draws take residuals to be Gaussian, and the theory to be exact. Each gets one quantile of what that omits.
    normal = special.ndtri((np.arange(len(errors) - 1) + 0.5) / (len(errors) - 1))
    normal = np.append(0, normal).reshape(-1, *(1,) * (errors.ndim - 1))
    tails = estimate.sample.excess_variance
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        change = np.log(present / errors)
        beyond = (sizes > size) * np.fmin(np.abs(change[0]), _LARGEST_CHANGE)
        of_tail = _TAIL_ERROR * estimate.sample.unseen() * np.clip(np.log10(sizes / size), 0, 1)
        variance = tails + _THEORY_ERROR**2 + (_CHANGE_ERROR * beyond) ** 2 + of_tail**2
        error = _interval(errors * np.exp(normal * np.sqrt(variance)))
        # The change rests on the rows that are hardest to fit, so heavy tails blur it more than they do the level.
        changes = change * np.exp(normal * np.sqrt(9 * tails + _CHANGE_ERROR**2)) + np.maximum(normal, 0) * of_tail
        gain = _interval(-np.expm1(-changes))

    classified = ()
    if classify and estimate.labels is not None and estimate.modes.has_signal and is_ridge_regression(model):
        classified = accuracies(estimate, estimate.labels, ridge, sizes).reshape(6, *ridge.shape)
    return Forecast(*error, (), ridge, *gain, *map(np.asarray, classified))


def _errors(modes: Modes, model: Model, sizes: np.ndarray, tune: bool) -> tuple[np.ndarray, np.ndarray]:
    """The ridge at each point, and the errors there of the estimate and the draws."""
    if tune:
        model = with_ridge(model, best_ridges(modes, model, sizes))
    errors = squared_errors(modes, model, sizes)
    if tune and not modes.has_signal:
        # The best ridge for noise learns nothing, but a relation that showed itself would be given a smaller one.
        smaller = with_ridge(model, best_ridges(modes, model, sizes, slice(None)))
        errors[1:] = np.minimum(errors, squared_errors(modes, smaller, sizes))[1:]
    return np.broadcast_to(model.ridge, errors.shape[1:]).copy(), errors


def _interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The estimate, which comes first, and an interval that holds it and 90% of the draws."""
    lower, upper = np.quantile(values[1:], [0.05, 0.95], axis=0, method="nearest")
    return np.asarray(values[0]), np.asarray(np.minimum(lower, values[0])), np.asarray(np.maximum(upper, values[0]))
