"""`max_learning_rate`."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jlc.numerics.marks import mark
from jlc.numerics.records import placed
from jlc.problem.checks import instance
from jlc.problem.models import Model
from jlc.problem.tasks import Task
from jlc.problem.training import SGD
from jlc.runtime.batching import over_points
from jlc.theory.status import Status
from jlc.theory.system import System, assemble
from jlc.theory.training.errors import BATCHING
from jlc.theory.training.factors import Factors, equation_of
from jlc.theory.training.stability import largest_rate
from jlc.theory.validity import sanitise


def max_learning_rate(task: Task, model: Model, n_samples: Any) -> Array:
    """The largest rate at which `SGD` with the model's batch size is stable. With no batch size, that of full batches.

    The model's own steps and rate play no part. Arguments broadcast, and the result is differentiable.
    With both batches and a ridge it is a lower bound. At finite sizes, real runs scatter around it.

    >>> model = jlc.Linear(training=jlc.SGD(steps=1, learning_rate=1, batch_size=1))
    >>> round(max_learning_rate(Task(dim=98), model, np.inf).item(), 6)
    1.96
    """
    instance("model", model, Model, "a Linear or RandomFeatures model")
    batch_size = model.training.batch_size if isinstance(model.training, SGD) else None
    system = assemble(task, model._trained(SGD(0, 1, batch_size)), n_samples)
    return placed(over_points(_at_point, system, BATCHING))


def stable_limit(system: System) -> Array:
    """The largest rate for a valid system without batch axes."""
    assert isinstance(system.training, SGD)
    return largest_rate(system, Factors.of(equation_of(system)), system.training)


def _at_point(system: System) -> Array:
    system, status = sanitise(system)
    return mark(stable_limit(system), status == Status.OK, jnp.nan)
