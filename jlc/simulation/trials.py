"""`simulate`, and the means and standard errors that it returns."""

import warnings

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jlc.numerics.arrays import Floats, is_concrete, namespace, on_host, precision
from jlc.numerics.marks import mark
from jlc.numerics.records import Record, core_ndims
from jlc.problem.checks import count, random_key
from jlc.problem.models import Model, problem_shape
from jlc.problem.tasks import Task
from jlc.simulation.averaging import Tally, average
from jlc.simulation.optimisers import traits_of
from jlc.simulation.planning import plan
from jlc.simulation.setups import Errors


class Simulation(Record):
    """Means over trials, each with its standard error, which includes rounding. The errors are `Prediction`'s."""

    excess_error: Array
    excess_error_se: Array
    gibbs_error: Array | None
    """`None` with a `training`."""
    gibbs_error_se: Array | None
    test_error: Array
    test_error_se: Array
    train_error: Array
    train_error_se: Array
    failed: Array
    """How many trials diverged, or were too ill-conditioned for the precision. Where any did, the errors are NaN."""


def simulate(key: Array, task: Task, model: Model, n_samples: ArrayLike, *, trials: int = 100) -> Simulation:
    """Draw data and weights `trials` times, fit, and average the errors.

    Arguments broadcast as in `predict`. Sizes and depths must be concrete whole numbers; the
    rest can be traced. Smaller training sets are prefixes of the largest, so the points of a
    curve are unbiased but correlated. A model with a `training` is really trained, and one run
    gives a whole curve of times or steps.

    >>> result = simulate(jax.random.key(0), Task(dim=20), jlc.Linear(), 10, trials=400)
    >>> bool(abs(result.excess_error - 0.5) < 3 * result.excess_error_se)
    True
    """
    key = random_key(key)
    trials = count("trials", trials)
    problem_shape(task, model)
    task, model = on_host((task, model))
    experiments, positions = plan(task, model, n_samples)
    tally = _at_points(average(key, experiments, trials), positions)
    result = _summary(tally, trials, task, model)
    _warn_of_failures(result.failed, trials, model)
    return result


def _at_points(tallies: list[Tally], positions: np.ndarray) -> Tally:
    """From the curves of every experiment to arrays of shape (quantities, *positions.shape)."""
    xp = namespace(tallies)
    quantities = len(Errors._fields)

    def gather(*parts: Array | np.ndarray) -> Array | np.ndarray:
        flat = [part.swapaxes(0, 1).reshape(quantities, -1) for part in parts]
        return xp.concatenate(flat, axis=1)[:, positions]

    if not tallies:
        return Tally(*np.zeros((len(Tally._fields), quantities, *positions.shape)))
    return jax.tree.map(gather, *tallies)


def _summary(tally: Tally, trials: int, task: Task, model: Model) -> Simulation:
    xp = namespace(tally)
    failed = (trials - tally.trials[0]).astype(np.int32)
    # The trials that fail are those with the largest errors, so a mean of the others would be too low.
    complete = failed == 0
    if xp is np:
        means = np.where(complete, tally.mean, np.nan)
    else:
        # A missing mean is made to depend on the numbers, so that its derivatives in them are NaN too.
        means = mark(xp.where(complete, tally.mean, _sum_of_traced(task, model)), complete, np.nan)

    variance = tally.squares / max(trials * (trials - 1), 1)
    sampling = xp.where(variance > 0, xp.sqrt(xp.where(variance > 0, variance, 1)), 0)
    # Rounding adds its square to every trial's error alike, so no number of trials averages it away.
    rounding = Errors(*tally.mean).rounding
    mean = Errors(*means)
    error = Errors(*xp.where(complete & (trials > 1), sampling + rounding, np.nan))

    test_noise = task._test_noise()
    has_posterior = model.training is None
    fields = {
        "excess_error": mean.excess,
        "excess_error_se": error.excess,
        "gibbs_error": mean.gibbs if has_posterior else None,
        "gibbs_error_se": error.gibbs if has_posterior else None,
        "test_error": mean.excess + (task.noise_variance if test_noise is None else test_noise),
        "test_error_se": error.excess,
        "train_error": mean.train,
        "train_error_se": error.train,
        "failed": failed,
    }
    return Simulation(**jax.device_put(jax.tree.map(xp.asarray, fields)))


def _sum_of_traced(task: Task, model: Model) -> Floats:
    """At each point, the sum of the traced numbers that it depends on."""
    total = np.zeros(())
    for leaf, core_ndim in zip(jax.tree.leaves((task, model)), core_ndims((task, model)), strict=True):
        if not is_concrete(leaf):
            total = total + (leaf if core_ndim == 0 else leaf.sum())
    return total


def _warn_of_failures(failed: Array, trials: int, model: Model) -> None:
    if not is_concrete(failed) or not np.any(counts := np.asarray(failed)):
        return
    if model.training is not None and not traits_of(model.training).is_flow:
        cause = "They diverged: use a learning rate further below max_learning_rate"
    else:
        remedy = "use a larger ridge" if model.training is None else "use a larger ridge or a shorter time"
        cause = f"They are too ill-conditioned for float{precision().bits}: {_more_precision()}{remedy}"
    warnings.warn(
        f"{np.count_nonzero(counts)} of {counts.size} simulated points are NaN, since up to {counts.max()} of their "
        f"{trials} trials failed (see `failed`). {cause}",
        RuntimeWarning,
        stacklevel=3,
    )


def _more_precision() -> str:
    if jax.default_backend() == "tpu":
        return "run on the CPU, with JAX_PLATFORMS=cpu and JAX_ENABLE_X64=1, or "
    if precision().bits < 64:
        return 'switch on float64 with jax.config.update("jax_enable_x64", True), or '
    return ""
