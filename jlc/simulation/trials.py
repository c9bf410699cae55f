"""`simulate`, and the means and standard errors that it returns."""

import warnings
from typing import NoReturn

import equinox as eqx
import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jlc.numerics.arrays import Floats, Tree, is_concrete, namespace, on_host, precision
from jlc.numerics.marks import mark
from jlc.numerics.records import Record, core_ndims
from jlc.problem.checks import count, random_key
from jlc.problem.models import Model, is_least_squares, problem_shape
from jlc.problem.tasks import Task
from jlc.simulation.averaging import Tally, average
from jlc.simulation.optimisers import traits_of
from jlc.simulation.planning import plan
from jlc.simulation.setups import Errors, LossErrors


class Simulation(Record):
    """Means over trials, each with its standard error, which includes rounding.

    The errors are `Prediction`'s, and are `None` where those are.
    """

    excess_error: Array | None
    excess_error_se: Array | None
    gibbs_error: Array | None
    gibbs_error_se: Array | None
    test_error: Array | None
    test_error_se: Array | None
    train_error: Array | None
    train_error_se: Array | None
    failed: Array
    """How many trials diverged, or were too ill-conditioned for the precision. Where any did, the errors are NaN."""
    error_rate: Array | None = None
    error_rate_se: Array | None = None
    train_error_rate: Array | None = None
    train_error_rate_se: Array | None = None
    test_loss: Array | None = None
    test_loss_se: Array | None = None
    train_loss: Array | None = None
    train_loss_se: Array | None = None


def simulate(key: Array, task: Task, model: Model, n_samples: ArrayLike, *, trials: int = 100) -> Simulation:
    """Draw data and weights `trials` times, fit, and average the errors.

    Arguments broadcast as in `predict`. Sizes and depths must be concrete whole numbers; the
    rest can be traced. Smaller training sets are prefixes of the largest, so the points of a
    curve are unbiased but correlated. A model with a `training` is really trained, and one run
    gives a whole curve of times or steps. Classes and losses other than the squared one have no derivatives here.

    >>> result = simulate(jax.random.key(0), Task(dim=20), jlc.Linear(), 10, trials=400)
    >>> bool(abs(result.excess_error - 0.5) < 3 * result.excess_error_se)
    True
    """
    key = random_key(key)
    trials = count("trials", trials)
    problem_shape(task, model)
    task, model = on_host((task, model))
    if not is_least_squares(task, model):
        task, model = _without_derivatives((task, model), "classes, a loss or an intercept")
    elif task.outliers is not None:
        share = _without_derivatives(task.outliers.share, "the share of outliers")
        task = eqx.tree_at(lambda task: task.outliers.share, task, share)
    experiments, positions = plan(task, model, n_samples)
    measured = Errors if is_least_squares(task, model) else LossErrors
    tally = _at_points(average(key, experiments, trials), positions, len(measured._fields))
    result = _summary(tally, trials, task, model)
    _warn_of_failures(result.failed, trials, model)
    return result


def _without_derivatives(tree: Tree, what: str) -> Tree:
    """A trial's result is a step function of these numbers, so its derivative says nothing of the mean's."""
    identity = jax.custom_jvp(lambda number: number)

    @identity.defjvp
    def refuse(*_: object) -> NoReturn:
        raise ValueError(f"simulate has no derivatives for {what}: differentiate predict")

    return jax.tree.map(lambda leaf: leaf if is_concrete(leaf) else identity(leaf), tree)


def _at_points(tallies: list[Tally], positions: np.ndarray, quantities: int) -> Tally:
    """From the curves of every experiment to arrays of shape (quantities, *positions.shape)."""
    xp = namespace(tallies)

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
    errors = xp.where(complete & (trials > 1), sampling, np.nan)
    if is_least_squares(task, model):
        # Rounding adds its square to every trial's error alike, so no number of trials averages it away.
        found = _of_least_squares(Errors(*means), Errors(*(errors + Errors(*tally.mean).rounding)), model)
    else:
        found = _of_convex_fits(LossErrors(*means), LossErrors(*errors), task)
    if "excess_error" in found:
        excess, error = found["excess_error"]
        test_noise = task._test_noise()
        found["test_error"] = excess + (task._noise_variance() if test_noise is None else test_noise), error

    fields = dict.fromkeys(Simulation.__dataclass_fields__) | {"failed": failed}
    for name, (mean, error) in found.items():
        fields |= {name: mean, f"{name}_se": error}
    return Simulation(**jax.device_put(jax.tree.map(xp.asarray, fields)))


def _of_least_squares(mean: Errors, error: Errors, model: Model) -> dict[str, tuple[Array, Array]]:
    """Each field's mean and standard error."""
    found = {"excess_error": (mean.excess, error.excess), "train_error": (mean.train, error.train)}
    return found | ({"gibbs_error": (mean.gibbs, error.gibbs)} if model.training is None else {})


def _of_convex_fits(mean: LossErrors, error: LossErrors, task: Task) -> dict[str, tuple[Array, Array]]:
    """The same."""
    xp = namespace(mean)
    is_unbounded = mean.unbounded > 0
    losses = {
        "test_loss": (xp.where(is_unbounded, np.inf, mean.test_loss), xp.where(is_unbounded, np.inf, error.test_loss)),
        "train_loss": (mean.train_loss, error.train_loss),
    }
    if task.classes is None:
        return losses | {"excess_error": (mean.excess, error.excess), "train_error": (mean.train, error.train)}
    return losses | {
        "error_rate": (mean.error_rate, error.error_rate),
        "train_error_rate": (mean.train_error_rate, error.train_error_rate),
    }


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
