"""`simulate`, and the means and standard errors that it returns."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jlc.numerics.arrays import namespace, on_host, precision
from jlc.numerics.marks import mark
from jlc.numerics.records import Record
from jlc.problem.checks import count, random_key
from jlc.problem.models import Model, problem_shape
from jlc.problem.tasks import Task
from jlc.simulation.averaging import average
from jlc.simulation.planning import plan
from jlc.simulation.training_plan import plan_training


class Simulation(Record):
    """Means over trials, each with its standard error. The errors are those of `Prediction`."""

    excess_error: Array
    excess_error_se: Array
    gibbs_error: Array
    gibbs_error_se: Array
    test_error: Array
    test_error_se: Array
    train_error: Array
    train_error_se: Array
    failed: Array
    """How many trials could not be computed. The means leave them out.

    With a `training`, these are the runs that diverged, and `gibbs_error` is `None`.
    """


def simulate(key: Array, task: Task, model: Model, n_samples: Any, *, trials: int = 100) -> Simulation:
    """Draw data and weights `trials` times, fit, and average the errors.

    Arguments broadcast as in `predict`. Sizes and depths must be concrete whole numbers; the
    rest can be traced. Smaller training sets are prefixes of the largest, so the points of a
    curve are unbiased but correlated. A model with a `training` is really trained, and one run
    gives a whole curve of times or steps.

    >>> result = simulate(jax.random.key(0), Task(dim=20), jlc.Linear(), 10, trials=400)
    >>> bool(abs(result.excess_error - 0.5) < 3 * result.excess_error_se)
    True
    """
    return run_trials(key, task, model, n_samples, trials)


def run_trials(
    key: Array,
    task: Task,
    model: Model,
    n_samples: Any,
    trials: int,
    *,
    batch: int | None = None,
    advance: Callable[[float], None] = lambda share: None,
) -> Simulation:
    """`simulate`, with a choice of batch size, and a call with each finished share of the work."""
    key, trials = random_key(key), count("trials", trials)
    task, model = on_host((task, model))
    trained = getattr(model, "training", None) is not None
    if getattr(task, "link", None) is not None:
        raise ValueError("simulate does not cover a link")
    if trained or getattr(task, "test", None) is not None:
        problem_shape(task, model)
        model._require_linear("simulated training or a shift", "leave them out")
        if trained and task.test is not None:
            raise ValueError("training does not cover a Shift: leave out the task's test, or the model's training")
    groups, positions = (plan_training if trained else plan)(task, model, n_samples)
    if not groups:
        return Simulation(*(jax.device_put(np.zeros(positions.shape, dtype)) for dtype in [float] * 8 + [np.int32]))
    tallies = [average(key, group, trials, batch, lambda share: advance(share / len(groups))) for group in groups]

    xp = namespace(tallies)
    done, mean, squares = (
        xp.concatenate([leaf.swapaxes(0, 1).reshape(3, -1) for leaf in leaves], axis=1)[:, positions]
        for leaves in zip(*tallies, strict=True)
    )
    failed = (trials - done[0]).astype(np.int32)
    if xp is np and failed.any():
        _warn(failed, trials, trained)
    variance = squares / xp.maximum(done * (done - 1), 1)
    error = xp.where(variance > 0, xp.sqrt(xp.where(variance > 0, variance, 1)), 0)
    # Where no trial counts, the mean is made to depend on the numbers, so that its derivatives in them are NaN too.
    mean = xp.where(done > 0, mean, np.nan if xp is np else task.noise_variance + model.ridge + model.prior_variance)
    mean = mean if xp is np else mark(mean, done > 0, np.nan)
    error = xp.where(done > 1, error, np.nan)
    test = mean[0] + (task.noise_variance if (noise := task._test_noise()) is None else noise)
    gibbs = (None, None) if trained else (mean[1], error[1])
    fields = (mean[0], error[0], *gibbs, test, error[0], mean[2], error[2], failed)
    return Simulation(*jax.device_put(jax.tree.map(xp.asarray, fields)))


def _warn(failed: np.ndarray, trials: int, trained: bool) -> None:
    remedy = "use a larger ridge"
    if precision().bits == 32:
        remedy = 'switch on float64 with jax.config.update("jax_enable_x64", True), or ' + remedy
    cause = f"They are too ill-conditioned for float{precision().bits}: {remedy}"
    if trained:
        cause = "They diverged: use a learning rate further below max_learning_rate"
    warnings.warn(
        f"up to {failed.max()} of {trials} trials failed at {np.count_nonzero(failed)} of {failed.size} points, and "
        f"the means leave them out (see `failed`). {cause}",
        RuntimeWarning,
        stacklevel=4,
    )
