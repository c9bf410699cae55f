"""`predict`: the learning curve of any model."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from jlc.numerics.records import Outcome
from jlc.problem.models import Model
from jlc.problem.tasks import Task
from jlc.theory.assembly import assemble_padded
from jlc.theory.nonlinear.equivalence import equivalence_ratio
from jlc.theory.solver import Feature, Fit, features_of, solver_for
from jlc.theory.status import Phase, Status, warn_of
from jlc.theory.system import System
from jlc.theory.validity import sanitise, within_range

METRICS = ("excess_error", "gibbs_error", "test_error", "train_error")


class Prediction(Outcome):
    """Errors in the limit of large sizes, with the solution behind them.

    A model with a `training` has no posterior and no single ridge, so its `gibbs_error`, `zeta`,
    `kappa`, `mu` and `prior_scale` are `None`.
    """

    excess_error: Array
    """The excess risk of the ridge fit, which is the posterior mean. Paper B's ε."""
    gibbs_error: Array | None
    """The excess risk of one sample from the posterior. Paper A's ε."""
    test_error: Array
    """`excess_error` plus the noise variance."""
    train_error: Array
    phase: Array = eqx.field(metadata={"names": Phase})
    """Values of `Phase`."""
    zeta: Array | None
    """The degrees of freedom of the fit, for each sample."""
    kappa: Array | None
    """The effective ridges. The last axis holds the input, then each fixed layer.

    For a task from `Task.from_kernel`, the first is the usual κ times the number of modes.
    """
    mu: Array | None
    """−d log df / d log κ, laid out as `kappa`."""
    prior_scale: Array | None
    """The factor by which learned features scale the prior variance; 1 for fixed features."""
    status: Array = eqx.field(metadata={"names": Status})
    """Values of `Status`."""
    equivalence_ratio: Array | None = None
    """With nonlinear layers: how far their inputs are from normal. Above 0.1, check the errors with `simulate`."""


def check_metric(metric: object, *others: str) -> tuple[Feature, ...]:
    """Refuse a name that is not one of the errors. Return what a solver needs for it."""
    if not isinstance(metric, str) or metric not in METRICS:
        raise ValueError(f"metric must be one of {', '.join([*METRICS, *others])}, got {metric!r:.80}")
    return (Feature.POSTERIOR,) if metric == "gibbs_error" else ()


def require_metric(metric: str, task: Task, model: Model) -> None:
    """Refuse an error that a prediction for this problem would lack."""
    solver_for(features_of(task, model).union(check_metric(metric)))


def predict(task: Task, model: Model, n_samples: ArrayLike) -> Prediction:
    """The errors of `model` on `task` after `n_samples` samples.

    Every number broadcasts, and can be traced and differentiated. A pole is `inf`. No samples
    give the error of predicting zero, and infinitely many the approximation error.

    >>> task = Task(dim=100, noise_variance=0.25)
    >>> predict(task, jlc.Linear(), [50, 100, 200]).excess_error.tolist()
    [0.75, inf, 0.25]
    """
    system, places = assemble_padded(task, model, n_samples)
    prediction = system.solver.over_points(predict_point, system)
    # Reading a field would place it on the device.
    fields = vars(prediction)
    is_padded = places != list(range(system.widths.shape[-1]))
    if is_padded and not system.solver.learns_layers:
        is_in_order = places == list(range(len(places)))
        columns = slice(len(places) + 1) if is_in_order else [0, *(place + 1 for place in places)]
        fields.update(kappa=fields["kappa"][..., columns], mu=fields["mu"][..., columns])
    return warn_of(fields["status"], fields["equivalence_ratio"], prediction)


def fit_point(system: System, status: Array) -> Fit:
    """Solve a system of valid numbers without batch axes, which has had this `status` so far."""
    return system.solver.solve(system, within_range(status, equivalence_ratio(system)))


def predict_point(system: System) -> Prediction:
    """The prediction for a system without batch axes."""
    system, status = sanitise(system)
    fit = fit_point(system, status)
    ratio = equivalence_ratio(system)
    return Prediction(
        excess_error=fit.error("excess_error"),
        test_error=fit.error("test_error"),
        train_error=fit.error("train_error"),
        phase=fit.phase,
        status=fit.status,
        equivalence_ratio=None if ratio is None else jnp.asarray(ratio),
        **fit.details()._asdict(),
    )


@jax.jit(static_argnums=1)
def metric_point(system: System, metric: str) -> tuple[Array, Array]:
    """One error and the `Status`, for a system that is known to be valid. This is half the code of a prediction."""
    fit = fit_point(system, jnp.array(Status.OK))
    return fit.error(metric), fit.status
