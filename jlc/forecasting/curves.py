"""The theory's squared error, for the estimate and for each draw from its posterior, and the best ridge."""

import math
from collections.abc import Callable

import equinox as eqx
import jax
import numpy as np

from jlc.forecasting.fitted import Fitted
from jlc.forecasting.measurement import model_at
from jlc.problem.models import Linear, Model, problem_shape
from jlc.problem.tasks import Task
from jlc.theory.prediction import predict


def is_ridge_regression(model: Model) -> bool:
    return jax.tree.structure(model) == jax.tree.structure(Linear())


def with_ridge(model: Model, ridge: np.ndarray) -> Model:
    return eqx.tree_at(lambda model: model.ridge, model, ridge)


def squared_errors(fitted: Fitted, model: Model, sizes: np.ndarray, draws: slice = slice(None)) -> np.ndarray:
    """The test error of a fit with an intercept. The first axis has the estimate, and then the draws."""
    modes = fitted.modes
    power, noise = (part[draws] for part in modes.with_draws())
    # The intercept uses up one sample, and its own error is that of a mean of n residuals.
    if is_ridge_regression(model):
        kappa, amplification = ridge_solution(fitted, model, sizes)
        missed = (kappa[..., None] / (modes.eigenvalues + kappa[..., None])) ** 2
        bias = np.moveaxis(missed @ (power * modes.multiplicities).T + noise, -1, 0)
        return bias * amplification * (1 + 1 / sizes)
    teachers = np.sqrt(power / modes.eigenvalues)
    errors = _in_batches(lambda *point: _errors(fitted.task, teachers, noise, *point), model, sizes - 1, len(noise), 16)
    return errors * (1 + 1 / sizes)


def ridge_solution(fitted: Fitted, model: Model, sizes: np.ndarray) -> np.ndarray:
    """κ, in the units of the rows, and the test error for unit noise and no signal.

    Neither depends on the target, so one solve serves all the draws.
    """
    modes = fitted.modes
    # Units that centre the spectrum on 1 keep it within the range of float32.
    unit = np.sqrt(modes.eigenvalues.max() * modes.eigenvalues.min())
    noise = Task.from_kernel(modes.eigenvalues / unit, np.zeros_like(modes.eigenvalues), 1, modes.multiplicities)

    def solve(model: Model, samples: np.ndarray) -> np.ndarray:
        solved = predict(noise, with_ridge(model, np.asarray(model.ridge) / unit), samples)
        return np.array([np.asarray(solved.kappa, float)[:, 0] * unit / noise.dim, solved.test_error])

    return _in_batches(solve, model, sizes - 1, 2, 256)


def best_ridges(fitted: Fitted, model: Model, sizes: np.ndarray, draws: slice = slice(1)) -> np.ndarray:
    """The ridge of least error at each point, for the estimate or on average over some draws.

    It has two digits, as the error is flat near its least value.
    """
    shape = problem_shape(fitted.task, with_ridge(model, np.zeros(())), n_samples=sizes)
    low = np.full(shape, math.log(1e-4 * fitted.modes.eigenvalues.min()))
    high = np.broadcast_to(np.log(1e3 * sizes * fitted.modes.eigenvalues.max()), shape)
    for points in 48, 9, 9, 9:
        logs, step = np.linspace(low, high, points), (high - low) / (points - 1)
        errors = squared_errors(fitted, with_ridge(model, np.exp(logs)), sizes, draws).mean(0)
        best = low + step * np.nanargmin(errors, axis=0)
        low, high = np.maximum(best - step, low), np.minimum(best + step, high)
    return np.array([float(f"{ridge:.2g}") for ridge in np.exp((low + high) / 2).flat]).reshape(shape)


def _in_batches(
    function: Callable[[Model, np.ndarray], np.ndarray], model: Model, samples: np.ndarray, outputs: int, batch: int
) -> np.ndarray:
    """`outputs` numbers for each point. With one shape of batch, the theory compiles once for each kind of model."""
    shape = problem_shape(Task(1), model, n_samples=samples)
    total, padded = math.prod(shape), shape or (1,)
    results = np.empty((outputs, total))
    for start in range(0, total, batch):
        flat = np.minimum(np.arange(start, start + batch), total - 1)
        index = np.unravel_index(flat, padded)
        results[:, flat] = function(model_at(model, padded, index), np.broadcast_to(samples, padded)[index])
    return results.reshape(outputs, *shape)


@jax.jit
def _errors(task: Task, teachers: jax.Array, noises: jax.Array, model: Model, n_samples: jax.Array) -> jax.Array:
    def test_error(teacher: jax.Array, noise: jax.Array) -> jax.Array:
        return predict(Task(task.dim, task.spectrum, teacher, noise), model, n_samples).test_error

    return jax.vmap(test_error)(teachers, noises)
