"""`max_learning_rate`."""

import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from jlc.numerics.marks import mark
from jlc.numerics.records import placed
from jlc.problem.checks import instance
from jlc.problem.models import Model
from jlc.problem.tasks import Task
from jlc.problem.training import SGD
from jlc.theory.assembly import assemble
from jlc.theory.nonlinear.equivalence import equivalence_ratio
from jlc.theory.solver import Feature
from jlc.theory.status import Status, warn_of
from jlc.theory.system import System
from jlc.theory.validity import conclude, sanitise, within_range


def max_learning_rate(task: Task, model: Model, n_samples: ArrayLike) -> Array:
    """The largest rate at which `SGD` with the model's batch size is stable. With no batch size, that of full batches.

    The model's own steps and rate play no part. Arguments broadcast, and the result is differentiable.
    With both batches and a ridge it is a lower bound. At finite sizes, real runs scatter around it.

    >>> model = jlc.Linear(training=jlc.SGD(steps=1, learning_rate=1, batch_size=1))
    >>> round(max_learning_rate(Task(dim=98), model, np.inf).item(), 6)
    1.96
    """
    instance("model", model, Model, "a Linear or RandomFeatures model")
    training = model.training
    if training is None or training.clock != "steps":
        training = SGD(0, 1)
    training = training._with(steps=0.0, learning_rate=1.0)
    system = assemble(task, model._trained(training), n_samples, Feature.STABILITY)
    rate, status, ratio = system.solver.over_points(_at_point, system)
    return placed(warn_of(status, ratio, rate))


def _at_point(system: System) -> tuple[Array, Array, Array | None]:
    system, status = sanitise(system)
    rate = system.solver.largest_rate(system)
    ratio = equivalence_ratio(system)
    status = conclude(within_range(status, ratio), rate > 0)
    return mark(rate, status == Status.OK, jnp.nan), status, None if ratio is None else jnp.asarray(ratio)
