"""`predict`: the learning curve of any model."""

import enum
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.marks import mark, saturate
from jlc.numerics.records import Record
from jlc.problem.models import Model
from jlc.problem.tasks import Task
from jlc.runtime.batching import CPU_BATCH, pointwise
from jlc.theory.errors import errors
from jlc.theory.fixed_point import Solution, solve
from jlc.theory.learned import linear_model, prior_scale
from jlc.theory.system import Status, System, assemble, sanitise

METRICS = ("excess_error", "gibbs_error", "test_error", "train_error")


class Phase(enum.IntEnum):
    """What limits the fit: the samples, a hidden layer, or the input."""

    OVERPARAMETERIZED = 0
    BOTTLENECKED = 1
    OVERDETERMINED = 2


class Prediction(Record):
    """Errors in the limit of large sizes, with the solution behind them."""

    excess_error: Array
    """The excess risk of the ridge fit, which is the posterior mean. Paper B's ε."""
    gibbs_error: Array
    """The excess risk of one sample from the posterior. Paper A's ε."""
    test_error: Array
    """`excess_error` plus the noise variance."""
    train_error: Array
    phase: Array
    """Values of `Phase`."""
    zeta: Array
    """The degrees of freedom of the fit, for each sample."""
    kappa: Array
    """The effective ridges. The last axis holds the input, then each fixed layer."""
    mu: Array
    """−d log df / d log κ, laid out as `kappa`."""
    prior_scale: Array
    """The factor by which learned features scale the prior variance; 1 for fixed features."""
    status: Array
    """Values of `Status`."""


def check_metric(metric: Any) -> None:
    """Refuse a name that is not one of the errors."""
    if not isinstance(metric, str) or metric not in METRICS:
        raise ValueError(f"metric must be one of {', '.join(METRICS)}, got {metric!r:.80}")


def predict(task: Task, model: Model, n_samples: Any) -> Prediction:
    """The errors of `model` on `task` after `n_samples` samples.

    Every number broadcasts, and can be traced and differentiated. A pole is `inf`.

    >>> task = Task(dim=100, noise_variance=0.25)
    >>> predict(task, jlc.Linear(), [50, 100, 200]).excess_error.tolist()
    [0.75, inf, 0.25]
    """
    return _predict(assemble(task, model, n_samples))


@jax.jit
def _predict(system: System) -> Prediction:
    return pointwise(predict_point, system, system.core_ndims(), 16 if system.learned else CPU_BATCH)


@jax.jit
def predict_point(system: System) -> Prediction:
    """The prediction for a system without batch axes."""
    system, status = prepare(system)
    scale, found = jnp.ones(()), jnp.array(True)
    rescaled = system.learned and (system.depths > 0).any()
    if system.learned:
        scale, found = prior_scale(system)
        system = linear_model(system, scale)
    solution = solve(system)
    excess, train, spread, diverges = errors(system, solution)
    status = conclude(status, (solution.converged & (found | diverges)) & jnp.isfinite(excess))

    def report(value: Array, infinite: Any = False) -> Array:
        return finish(value, solution, status, infinite)

    y = solution.y
    kappas, mus = [], []
    for factor, moments in zip(solution.factors, solution.moments, strict=True):
        odds = jnp.where(factor.counts(y), factor.odds(y), 0)
        kappas.append(moments.h * odds)
        mus.append(moments.ab * odds / (1 + odds))

    def by_layer(parts: list[Array]) -> Array:
        return report(jnp.concatenate([parts[0][None], system.join(parts[1:])]))

    data, *layers = solution.factors
    bottlenecked = jnp.array([layer.gap.least.any() for layer in layers], dtype=bool).any()
    phase = jnp.where(bottlenecked, Phase.BOTTLENECKED, Phase.OVERPARAMETERIZED)
    return Prediction(
        excess_error=report(excess, diverges),
        gibbs_error=report(excess + system.prior_variance * scale * spread, diverges),
        test_error=report(excess + system.noise_variance, diverges),
        train_error=report(train),
        phase=jnp.where(data.gap.least, Phase.OVERDETERMINED, phase).astype(jnp.int32),
        zeta=report(1 / (1 + solution.samples.odds(y))),
        kappa=by_layer(kappas),
        mu=by_layer(mus),
        prior_scale=report(scale, diverges & rescaled),
        status=status,
    )


def prepare(system: System) -> tuple[System, Array]:
    """Make a system safe to solve and to differentiate, and say whether it was valid."""
    system, status = sanitise(system)
    return replace(system, ridge=saturate(system.ridge, system.ridge == 0, output=False)), status


def conclude(status: Array, converged: Array) -> Array:
    """The status after a solve."""
    return jnp.where((status == Status.OK) & ~converged, Status.NOT_CONVERGED, status).astype(jnp.int32)


def finish(value: Array, solution: Solution, status: Array, infinite: Any) -> Array:
    """Put in the infinities and NaNs that were kept out of the arithmetic."""
    value = jnp.where(infinite, jnp.inf, saturate(value, solution.steep, output=True))
    return mark(value, status == Status.OK, jnp.nan)
