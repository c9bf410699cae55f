"""The errors of a trained model at one point, with their `Status`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.marks import mark
from jlc.problem.training import SGD, GradientFlow
from jlc.runtime.batching import Batching
from jlc.theory.status import Status
from jlc.theory.system import System
from jlc.theory.training.factors import Factors, equation_of
from jlc.theory.training.methods import descent, flow
from jlc.theory.training.stability import largest_rate
from jlc.theory.validity import conclude

BATCHING = Batching(least=16, cpu_batch=16)
"""A point takes about a hundred times as long as a converged fit."""


class TrainingErrors(NamedTuple):
    """The fields of a `Prediction` that training has. They are NaN unless the status is `OK`."""

    excess_error: Array
    test_error: Array
    train_error: Array
    status: Array


def training_errors(system: System, status: Array) -> TrainingErrors:
    """For a system of valid numbers, which has had this `status` so far."""
    training, equation = system.training, equation_of(system)
    if isinstance(training, GradientFlow):
        excess, train, found = flow(system, equation, training.time)
        infinite = (training.time == 0) & (system.data.measure.tail_decay() >= 1) & (system.teacher != 0)
    else:
        assert isinstance(training, SGD)
        limit = largest_rate(*jax.lax.stop_gradient((system, Factors.of(equation), training)))
        # Above the limit the sums are finite and wrong, and every root passes its tests.
        unstable, infinite = training.learning_rate > limit, False
        status = jnp.where((status == Status.OK) & unstable, Status.UNSTABLE, status)
        rate = mark(training.learning_rate, ~unstable, limit / 2)
        excess, train, found = descent(system, equation, training._with(learning_rate=rate))
        found &= limit > 0
    status = conclude(status, found & jnp.isfinite(excess + train))

    def report(error: Array) -> Array:
        # Rounding can take a vanishing error below 0.
        error -= jax.lax.stop_gradient(jnp.minimum(error, 0))
        return mark(jnp.where(infinite, jnp.inf, error), status == Status.OK, jnp.nan)

    return TrainingErrors(report(excess), report(excess + system.noise_variance), report(train), status)
