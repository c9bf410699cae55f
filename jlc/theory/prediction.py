"""`predict`: the learning curve of any model."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import divide, is_concrete, namespace
from jlc.numerics.records import Record, placed
from jlc.problem.models import Model
from jlc.problem.tasks import Task
from jlc.problem.training import GradientFlow
from jlc.runtime.batching import Batching, over_points
from jlc.theory.capacities import total
from jlc.theory.equation import Equation
from jlc.theory.fits import solve_point
from jlc.theory.limits import with_steep_ridge
from jlc.theory.nonlinear.equivalence import equivalence_ratio
from jlc.theory.status import Phase, Status, warn_of
from jlc.theory.system import System, assemble_padded
from jlc.theory.training.errors import BATCHING, TrainingErrors, training_errors
from jlc.theory.training.factors import equation_of
from jlc.theory.validity import sanitise

METRICS = ("excess_error", "gibbs_error", "test_error", "train_error")
_LEARNED = Batching(cpu_batch=64, first_level=0)
"""Each point scans for its roots. The program is long, so optimising it would cost a curve more than it saves."""


class Prediction(Record):
    """Errors in the limit of large sizes, with the solution behind them.

    A model with a `training` has no posterior and no single ridge, so its `gibbs_error`, `zeta`,
    `kappa`, `mu` and `prior_scale` are `None`.
    """

    excess_error: Array
    """The excess risk of the ridge fit, which is the posterior mean. Paper B's ε."""
    gibbs_error: Array
    """The excess risk of one sample from the posterior. Paper A's ε."""
    test_error: Array
    """`excess_error` plus the noise variance."""
    train_error: Array
    phase: Array = eqx.field(metadata={"names": Phase})
    """Values of `Phase`."""
    zeta: Array
    """The degrees of freedom of the fit, for each sample."""
    kappa: Array
    """The effective ridges. The last axis holds the input, then each fixed layer.

    For a task from `Task.from_kernel`, the first is the usual κ times the number of modes.
    """
    mu: Array
    """−d log df / d log κ, laid out as `kappa`."""
    prior_scale: Array
    """The factor by which learned features scale the prior variance; 1 for fixed features."""
    status: Array = eqx.field(metadata={"names": Status})
    """Values of `Status`."""
    equivalence_ratio: Array | None = None
    """With nonlinear layers: how far their inputs are from normal. Above 0.1, check the errors with `simulate`."""


def check_metric(metric: Any, *others: str) -> None:
    """Refuse a name that is not one of the errors."""
    if not isinstance(metric, str) or metric not in METRICS:
        raise ValueError(f"metric must be one of {', '.join([*METRICS, *others])}, got {metric!r:.80}")


def predict(task: Task, model: Model, n_samples: Any) -> Prediction:
    """The errors of `model` on `task` after `n_samples` samples.

    Every number broadcasts, and can be traced and differentiated. A pole is `inf`. No samples
    give the error of predicting zero, and infinitely many the approximation error.

    >>> task = Task(dim=100, noise_variance=0.25)
    >>> predict(task, jlc.Linear(), [50, 100, 200]).excess_error.tolist()
    [0.75, inf, 0.25]
    """
    system, places = assemble_padded(task, model, n_samples)
    if model.training is not None:
        return _predict_trained(task, model, system)
    prediction = over_points(predict_point, system, _LEARNED if system.learned else Batching())
    if not system.learned and places != list(range(system.widths.shape[-1])):
        fields, columns = vars(prediction), [0, *(place + 1 for place in places)]
        fields.update(kappa=fields["kappa"][..., columns], mu=fields["mu"][..., columns])
    warn_of(vars(prediction)["status"], vars(prediction)["equivalence_ratio"])
    return prediction


def _predict_trained(task: Task, model: Model, system: System) -> Prediction:
    flow = model.training
    if not (isinstance(flow, GradientFlow) and is_concrete(flow) and np.any(endless := np.isinf(flow.time))):
        prediction = over_points(_trained_point, system, BATCHING)
        warn_of(vars(prediction)["status"])
        return prediction
    during = predict(task, model._trained(GradientFlow(np.where(endless, 0, flow.time))), system.n_samples)
    converged = predict(task, model._trained(None), system.n_samples)
    fields = {name: getattr(during, name) for name in (*TrainingErrors._fields, "phase")}
    where = namespace(during, converged).where
    return replace(during, **{name: placed(where(endless, getattr(converged, name), x)) for name, x in fields.items()})


def _trained_point(system: System) -> Prediction:
    system, status = sanitise(system)
    absent: dict[str, Any] = dict.fromkeys(["gibbs_error", "zeta", "kappa", "mu", "prior_scale"])
    return Prediction(**training_errors(system, status)._asdict(), phase=_phase(system, equation_of(system)), **absent)


def _phase(system: System, equation: Equation) -> Array:
    data, *layers = equation.factors
    phase = jnp.where(total(layer.gap.least for layer in layers) > 0, Phase.BOTTLENECKED, Phase.OVERPARAMETERIZED)
    return jnp.where(data.gap.least & (system.reach is None), Phase.OVERDETERMINED, phase).astype(jnp.int32)


def predict_point(system: System) -> Prediction:
    """The prediction for a system without batch axes."""
    system, status = sanitise(system)
    fit = solve_point(with_steep_ridge(system), status)
    solution, report = fit.solution, fit.report
    y, (data, *layers) = solution.y, solution.equation.factors

    kappas, mus = [], []
    for factor, moments in zip((data, *layers), solution.moments, strict=True):
        (used, free), counts = factor.usage(y), factor.counts(y)
        kappas.append(jnp.where(counts, divide(moments.h * free, used, used > 0, jnp.inf), 0))
        mus.append(jnp.where(counts, moments.ab * free, 0))

    if fit.nonlinear is not None:
        kappas, mus = ([row[0], *system.split(row[1:])] for row in (fit.nonlinear.kappa, fit.nonlinear.mu))
    if system.reach is not None:
        kappas[0] /= system.dim

    def by_layer(parts: list[Array]) -> Array:
        return report(jnp.append(parts[0], system.join(parts[1:])) if layers else parts[0][None])

    rescaled = ((system.depths > 0) & (system.widths < jnp.inf)).any()
    return Prediction(
        **{name: fit.metric(name) for name in METRICS},
        phase=_phase(system, solution.equation),
        zeta=report(solution.equation.samples.usage(y).used),
        kappa=by_layer(kappas),
        mu=by_layer(mus),
        prior_scale=report(fit.scale, system.learned and fit.errors.diverges & rescaled),
        status=fit.status,
        equivalence_ratio=None if system.chain is None else equivalence_ratio(system),
    )
