"""`forecast`: the test error at other sample sizes, with an interval and a check against real fits."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from scipy import special

from jlc.estimation.rows import checked_rows
from jlc.forecasting.estimation import Estimate, estimate
from jlc.forecasting.measurement import Measurement, measure_rows, model_at
from jlc.numerics.arrays import is_concrete
from jlc.numerics.records import Record
from jlc.problem.checks import Rule, numbers, random_key
from jlc.problem.models import LearnedFeatures, Model, problem_shape
from jlc.problem.tasks import Task
from jlc.theory.prediction import predict

SIZES = Rule("at least 2, as the intercept takes one sample, and finite", lambda x: (x >= 2) & (x < np.inf))
_BATCH = 16
"""Points in one call of the theory. With one shape, it compiles once for each kind of model."""
_THEORY_ERROR = 0.015
"""The relative error allowed for rows that are not Gaussian, however many there are."""


class Forecast(Record):
    """The mean squared test error of a fit with an intercept, averaged over training sets and targets."""

    test_error: np.ndarray
    lower: np.ndarray
    """With `upper`, a 90% interval for `test_error`."""
    upper: np.ndarray
    notes: tuple[str, ...] = eqx.field(static=True)
    """What was left out or assumed. A note that starts with "Warning" says not to trust the forecast."""


class Check(NamedTuple):
    """Real fits inside the data, beside the forecast."""

    n_samples: np.ndarray
    measured: Measurement
    notes: tuple[str, ...]


def forecast(key: Any, X: Any, y: Any, model: Model, n_samples: Any) -> Forecast:
    """The test error that `model` would reach with `n_samples` rows like those of `X` and `y`.

    `ridge` is scikit-learn's `alpha`. Sizes and the model's numbers broadcast, and must be concrete.
    `key` draws the subsets for a check against real fits, whose outcome is in `notes`.
    """
    key, sizes = random_key(key), numbers("n_samples", n_samples, SIZES)
    problem_shape(Task(1), model, n_samples=sizes)
    if not is_concrete(key, model, sizes):
        raise TypeError("the arguments of forecast cannot be traced: use predict with Task.from_data, which can be")
    fitted = estimate(checked_rows(X, y))
    return Forecast(*extrapolate(fitted, model, sizes), fitted.notes + check(key, fitted, model).notes)


def extrapolate(fitted: Estimate, model: Model, n_samples: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The test error, and the two ends of its interval."""
    sizes = np.asarray(n_samples, dtype=float)
    shape = problem_shape(fitted.task, model, n_samples=sizes)
    total = math.prod(shape)
    teachers = np.vstack([np.asarray(fitted.task.teacher), fitted.teachers])
    noises = np.append(fitted.task.noise_variance, fitted.noise_variances)
    draws = len(fitted.teachers)
    spread = np.sqrt(fitted.excess_variance + _THEORY_ERROR**2)
    factors = np.exp(spread * special.ndtri((np.arange(draws) + 0.5) / draws))[:, None]

    results, padded = np.empty((3, total)), shape or (1,)
    for start in range(0, total, _BATCH):
        flat = np.minimum(np.arange(start, start + _BATCH), total - 1)
        index = np.unravel_index(flat, padded)
        n = np.broadcast_to(sizes, padded)[index]
        # The intercept uses up one sample, and its own error is that of a mean of n residuals.
        errors = np.asarray(_errors(fitted.task, teachers, noises, model_at(model, padded, index), n - 1)) * (1 + 1 / n)
        lower, upper = np.quantile(errors[1:] * factors, [0.05, 0.95], axis=0, method="nearest")
        results[:, flat] = errors[0], np.minimum(lower, errors[0]), np.maximum(upper, errors[0])
    error, lower, upper = (part.reshape(shape) for part in results)
    return error, lower, upper


@jax.jit
def _errors(task: Task, teachers: jax.Array, noises: jax.Array, model: Model, n_samples: jax.Array) -> jax.Array:
    def test_error(teacher: jax.Array, noise: jax.Array) -> jax.Array:
        return predict(Task(task.dim, task.spectrum, teacher, noise), model, n_samples).test_error

    return jax.vmap(test_error)(teachers, noises)


def check(key: Any, fitted: Estimate, model: Model) -> Check:
    """Compare with real fits of up to half the rows, for the first, middle and last of a batch of models."""
    rows = fitted.rows
    largest = min(len(rows.X) // 2, 2000 if rows.X.shape[1] <= 1000 else 1000)
    sizes = np.unique(np.geomspace(max(largest / 8, min(largest, 30)), largest, 4).round()).astype(int)
    shape = problem_shape(fitted.task, model) or (1,)
    chosen = np.unique(np.linspace(0, max(math.prod(shape) - 1, 0), 3).astype(int))[: math.prod(shape), None]
    model = model_at(model, shape, np.unravel_index(chosen, shape))
    if isinstance(model, LearnedFeatures) and np.any(model.ridge > 0):
        nothing = np.full((len(chosen), len(sizes)), np.nan)
        return Check(sizes, Measurement(nothing, nothing), ("Not checked: measure cannot fit LearnedFeatures.",))
    model = eqx.tree_at(_whole_numbers, model, replace_fn=np.ceil) if model.layers else model

    measured = measure_rows(key, rows, model, sizes, trials=20)
    expected, variance = extrapolate(fitted, model, sizes)[0], rows.y.var(0).mean()
    gap = np.abs(measured.test_error - expected)
    # The standard error leaves out the luck of the table itself, which counts in a small one.
    share = max(0.05, np.sqrt(2 / len(rows.X)))
    # Outlying rows inflate the standard error along with the gap, so it can excuse only so much.
    allowed = share * expected + np.minimum(2 * measured.test_error_se, 0.2 * expected) + 1e-4 * variance
    # Near a pole, a mean over a few fits means little.
    excess = np.divide(gap, allowed, out=np.zeros(gap.shape), where=expected < 3 * variance)
    if not (excess > 1).any():
        return Check(sizes, measured, _on_heavy_tails(rows.X))
    worst = np.unravel_index(excess.argmax(), excess.shape)
    warning = (
        f"Warning: the forecast disagrees with real fits inside the data. At {sizes[worst[1]]} samples it gives "
        f"{expected[worst]:.3g}, and they measure {measured.test_error[worst]:.3g} ± "
        f"{measured.test_error_se[worst]:.2g}, so trust neither it nor its interval. The usual cause is heavy-tailed "
        "columns or outlying rows: try logarithms or ranks of them."
    )
    return Check(sizes, measured, (warning,))


def _on_heavy_tails(X: np.ndarray) -> tuple[str, ...]:
    """A few fits can miss the rare rows that spoil the theory, so look for those too."""
    X = X[:: 1 + X.size // 10_000_000]
    norms = np.sort(((X - X.mean(0)) ** 2).sum(1))[::-1]
    share = norms[: len(X) // 100].sum() / norms.sum()
    # Gaussian rows give at most 0.085.
    if share < 0.25:
        return ()
    return (
        f"Warning: the columns are heavy-tailed, with {share:.0%} of their variance in 1% of the rows. The forecast "
        "may disagree with real fits by more than its interval: try logarithms or ranks of them.",
    )


def _whole_numbers(model: Model) -> list[Any]:
    return [number for layer in model.layers for number in (layer.width, layer.depth)]
