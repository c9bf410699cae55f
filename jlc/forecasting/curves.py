"""The theory's squared error, for the estimate and for each draw from its posterior, and the best ridge."""

import math

import equinox as eqx
import jax
import numpy as np
from jax import Array

from jlc.estimation.population import Modes
from jlc.numerics.arrays import Floats
from jlc.numerics.records import broadcast, pytree
from jlc.problem.models import Linear, Model, problem_shape
from jlc.problem.spectra import Spectrum
from jlc.problem.tasks import Task
from jlc.runtime.batching import Batching, over_points
from jlc.runtime.options import FULL_LEVEL
from jlc.theory.assembly import assemble_padded
from jlc.theory.prediction import predict, predict_point
from jlc.theory.status import warn_of

_DRAWS_BATCHING = Batching(least=16, cpu_batch=16, first_level=FULL_LEVEL, grows=False)


def is_ridge_regression(model: Model) -> bool:
    return jax.tree.structure(model) == jax.tree.structure(Linear())


def with_ridge(model: Model, ridge: np.ndarray) -> Model:
    return eqx.tree_at(lambda model: model.ridge, model, ridge)


def squared_errors(modes: Modes, model: Model, sizes: np.ndarray, draws: slice = slice(None)) -> np.ndarray:
    """The test error of a fit with an intercept. The first axis has the estimate, and then the draws."""
    errors, status = _with_status(modes, model, sizes, draws)
    warn_of(status)
    return errors


def _with_status(modes: Modes, model: Model, sizes: np.ndarray, draws: slice) -> tuple[np.ndarray, np.ndarray]:
    power, noise = (part[draws] for part in modes.with_draws())
    rows = _rows(modes, sizes)
    amplification = 1.0
    if is_ridge_regression(model):
        kappa, amplification, status = ridge_solution(modes, model, sizes)
        missed = (kappa[..., None] / (modes.eigenvalues + kappa[..., None])) ** 2
        errors = np.moveaxis(missed @ (power * modes.multiplicities).T + noise, -1, 0) * amplification
    else:
        task = Task.from_kernel(*modes[:4])
        teachers = np.sqrt(power / modes.eigenvalues)
        scaled = with_ridge(model, np.asarray(model.ridge) * modes.ridge_factor)
        question = _Draws(task.dim, task.spectrum, teachers, noise, scaled, np.asarray(rows - 1))
        errors, status = over_points(_errors_of_draws, question, _DRAWS_BATCHING)
        errors = np.moveaxis(np.asarray(errors, float), -1, 0)
        if modes.leverage is not None:
            amplification = ridge_solution(modes, model, sizes)[1]

    if modes.leverage is not None:
        variance = power[0] @ modes.multiplicities + noise[0]
        errors = errors * modes.leverage.factor(rows, 1 - 1 / amplification, 1 - errors[0] / variance)
    # The intercept uses up one sample, and its own error is that of a mean of n residuals.
    return errors * (1 + 1 / rows), np.asarray(status)


def _rows(modes: Modes, sizes: np.ndarray) -> np.ndarray:
    """The independent rows that these sizes are worth."""
    return np.maximum(sizes * modes.rows_per_size, np.minimum(sizes, 2))


def ridge_solution(modes: Modes, model: Model, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """κ, in the units of the rows; the test error for unit noise and no signal; and the `Status`.

    None depends on the target, so one solve serves all the draws.
    """
    # Units that centre the spectrum on 1 keep it within the range of float32.
    unit = np.sqrt(modes.eigenvalues.max() * modes.eigenvalues.min())
    noise = Task.from_kernel(modes.eigenvalues / unit, np.zeros_like(modes.eigenvalues), 1, modes.multiplicities)
    system, _ = assemble_padded(
        noise, with_ridge(model, np.asarray(model.ridge) * modes.ridge_factor / unit), _rows(modes, sizes) - 1
    )
    solved = over_points(predict_point, system, system.solver.batching._replace(grows=False))
    kappa = np.asarray(solved.kappa, float)[..., 0] * unit / noise.dim
    return np.asarray(kappa), np.asarray(solved.test_error, float), np.asarray(solved.status)


def best_ridges(modes: Modes, model: Model, sizes: np.ndarray, draws: slice = slice(1)) -> np.ndarray:
    """The ridge of least error at each point, for the estimate or on average over some draws.

    It has two digits, as the error is flat near its least value.
    """
    shape = problem_shape(Task(1), with_ridge(model, np.zeros(())), n_samples=sizes)
    low = np.full(shape, math.log(1e-4 * modes.eigenvalues.min()))
    high = np.broadcast_to(np.log(1e3 * _rows(modes, sizes) * modes.eigenvalues.max() / modes.ridge_factor), shape)
    for points in 48, 9, 9, 9:
        logs, step = np.linspace(low, high, points), (high - low) / (points - 1)
        # A ridge that is only tried may fail, and is passed over without a warning.
        errors = _with_status(modes, with_ridge(model, np.exp(logs)), sizes, draws)[0].mean(0)
        best = low + step * np.nanargmin(errors, axis=0)
        low, high = np.maximum(best - step, low), np.minimum(best + step, high)
    return np.array([float(f"{ridge:.2g}") for ridge in np.exp((low + high) / 2).flat]).reshape(shape)


@pytree
class _Draws:
    """A model and a sample count at each point. All points share the inputs, and a teacher and noise for each draw."""

    dim: Floats
    spectrum: Spectrum
    teachers: Floats
    noises: Floats
    model: Model
    n_samples: Floats = broadcast()


def _errors_of_draws(point: _Draws) -> tuple[Array, Array]:
    """Each draw's test error, and the `Status` of one that failed."""

    def test_error(teacher: Floats, noise: Floats) -> tuple[Array, Array]:
        prediction = predict(Task(point.dim, point.spectrum, teacher, noise), point.model, point.n_samples)
        assert prediction.test_error is not None
        return prediction.test_error, prediction.status

    errors, statuses = jax.vmap(test_error)(point.teachers, point.noises)
    return errors, statuses.max()
