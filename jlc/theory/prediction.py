"""`predict`: the learning curve of any model."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from jlc.numerics.records import Outcome
from jlc.problem.models import Model
from jlc.problem.tasks import Task
from jlc.theory.assembly import assemble, assemble_padded
from jlc.theory.metrics import METRICS
from jlc.theory.nonlinear.equivalence import equivalence_ratio
from jlc.theory.solver import Feature, Fit
from jlc.theory.status import Phase, Status, warn_of
from jlc.theory.system import System
from jlc.theory.validity import sanitise, within_range


class Prediction(Outcome):
    """Errors in the limit of large sizes, with the solution behind them.

    A field without meaning is `None`. Classes have error rates and losses in place of the squared errors.
    Only the converged least-squares fit has a posterior, and so `gibbs_error`, `kappa`, `mu` and `prior_scale`.
    """

    excess_error: Array | None
    """The excess risk of the ridge fit, which is the posterior mean. Paper B's ε."""
    gibbs_error: Array | None
    """The excess risk of one sample from the posterior. Paper A's ε."""
    test_error: Array | None
    """`excess_error` plus the noise variance."""
    train_error: Array | None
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
    error_rate: Array | None = None
    """The share of test samples that are put in the wrong class."""
    train_error_rate: Array | None = None
    bayes_error_rate: Array | None = None
    """The least error rate of any classifier."""
    test_loss: Array | None = None
    """The mean loss, without the ridge's penalty. Plain least squares has `test_error` instead, which is twice that."""
    train_loss: Array | None = None


def check_metric(metric: object, *others: str) -> tuple[Feature, ...]:
    """Refuse a name that is not one of the errors. Return what a solver needs for it."""
    if not isinstance(metric, str) or metric not in METRICS:
        raise ValueError(f"metric must be one of {', '.join([*METRICS, *others])}, got {metric!r:.80}")
    return (Feature.POSTERIOR,) if metric == "gibbs_error" else ()


def require_metric(metric: str, task: Task, model: Model, n_samples: ArrayLike) -> None:
    """Refuse an error that a prediction for this problem would lack."""
    require_metric_of(assemble(task, model, n_samples, *check_metric(metric)), metric)


def require_metric_of(system: System, metric: str) -> None:
    """The same, for a system that was assembled with what `check_metric` asks for."""
    metrics = system.solver.metrics(system)
    if metric != "gibbs_error" and metric not in metrics:
        raise ValueError(f"{metric} has no meaning for these labels and this loss: choose {', '.join(metrics)}")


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
    errors = {metric: fit.error(metric) for metric in system.solver.metrics(system)}
    return Prediction(
        excess_error=errors.pop("excess_error", None),
        test_error=errors.pop("test_error", None),
        train_error=errors.pop("train_error", None),
        phase=fit.phase,
        status=fit.status,
        equivalence_ratio=None if ratio is None else jnp.asarray(ratio),
        **errors,
        **fit.details()._asdict(),
    )


@jax.jit(static_argnums=1)
def metric_point(system: System, metric: str) -> tuple[Array, Array]:
    """One error and the `Status`, for a system that is known to be valid. This is half the code of a prediction."""
    fit = fit_point(system, jnp.array(Status.OK))
    return fit.error(metric), fit.status
