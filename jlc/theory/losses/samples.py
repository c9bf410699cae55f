"""`separable_samples`: where a classifier stops fitting its training set."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Floats
from jlc.numerics.marks import mark
from jlc.numerics.records import placed
from jlc.problem.checks import instance
from jlc.problem.models import Model
from jlc.problem.tasks import Task
from jlc.theory.assembly import assemble_padded
from jlc.theory.losses.separability import Saturated, separable_up_to
from jlc.theory.nonlinear.equivalence import equivalence_ratio
from jlc.theory.status import Status, warn_of
from jlc.theory.system import System
from jlc.theory.validity import conclude, sanitise, within_range


def separable_samples(task: Task, model: Model) -> Array:
    """The sample count up to which the model's features can separate the task's classes.

    It depends on the layers and on `intercept`, but not on the loss or the ridge. It is `inf` if the features
    can match the labels exactly. Arguments broadcast, and the result is differentiable.

    >>> random_labels = Task(100, teacher=0, noise_variance=1).binary()
    >>> round(separable_samples(random_labels, jlc.Linear()).item(), 6)  # Cover's threshold
    200.0
    """
    instance("task", task, Task, "a Task")
    if task.classes is None:
        raise ValueError("separable_samples needs classes, but the labels are real: use task.binary()")
    system, _ = assemble_padded(task, model, 1)
    samples, status, ratio = system.solver.over_points(_at_point, system)
    return placed(warn_of(status, ratio, samples))


def _at_point(system: System) -> tuple[Array, Array, Floats | None]:
    system, status = sanitise(system)
    saturated = Saturated.of(system)
    samples, found = separable_up_to(system, saturated)
    # An infinitely wide network separates any samples, whatever else it learns.
    ratio = equivalence_ratio(replace(system, n_samples=jnp.where(jnp.isinf(saturated.capacity), 0, samples)))
    status = jnp.where((status == Status.OK) & (saturated.chain.tail_decay[0] >= 1), Status.INVALID_INPUT, status)
    status = conclude(within_range(status, ratio), found)
    return mark(samples, status == Status.OK, jnp.nan), status, ratio
