"""`samples_needed`: where a learning curve falls under a target for good."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Numbers, precision
from jlc.numerics.marks import mark
from jlc.numerics.records import broadcast, placed, pytree
from jlc.numerics.roots import implicit
from jlc.problem.checks import NON_NEGATIVE, numbers
from jlc.problem.models import Model, problem_shape
from jlc.problem.tasks import Task
from jlc.runtime.batching import Batching, over_points
from jlc.search.stable_rates import instability
from jlc.theory.assembly import assemble_padded
from jlc.theory.capacities import all_capacities, threshold
from jlc.theory.nonlinear.equivalence import equivalence_ratio
from jlc.theory.prediction import check_metric, metric_point
from jlc.theory.solver import Feature
from jlc.theory.status import Status, warn_of
from jlc.theory.system import System
from jlc.theory.validity import conclude, sanitise

_PEAKS = 3
_ZOOM_POINTS = 9
_FEWEST_SAMPLES = 1e-3


def samples_needed(task: Task, model: Model, target: Any, *, metric: str) -> Array:
    """The least sample count from which `metric` stays at or under `target`.

    It is `inf` if there is none, 0 if the curve never exceeds the target, and NaN if the answer depends
    on counts that are beyond the precision or the theory. A dip before a double-descent peak does not
    count. Arguments broadcast, and the result is differentiable.

    >>> round(samples_needed(Task(100, noise_variance=1), jlc.Linear(), 0.5, metric="excess_error").item())
    300
    """
    questions = check_metric(metric)
    target = numbers("target", target, NON_NEGATIVE)
    problem_shape(task, model, target=target)
    system, _ = assemble_padded(task, model, 1, *questions)
    question = _Question(replace(system, solver=system.solver.varying({"n_samples"})), target)
    needed, status = over_points(_last_crossing, question, Batching(least=1, cpu_batch=4), metric=metric)
    warn_of(status, equivalence_ratio(replace(system, n_samples=needed)))
    return placed(needed)


@pytree
class _Question:
    system: System
    target: Numbers = broadcast()


def _curve(system: System, metric: str, n_samples: Array) -> tuple[Array, Array]:
    """The error and its `Status`. Training that diverges is known to miss any target."""
    error, status = metric_point(replace(system, n_samples=n_samples), metric)
    unstable = status == Status.UNSTABLE
    return jnp.where(unstable, jnp.inf, error), jnp.where(unstable, Status.OK, status)


def _miss(metric: str, n_samples: Array, parameters: tuple[System, Array]) -> Array:
    system, target = parameters
    miss = _curve(system, metric, n_samples)[0] - target
    if Feature.STABILITY not in system.solver.supports:
        return miss
    # The curve can jump past the target where training becomes stable.
    edge = instability(replace(system, n_samples=n_samples))
    return jnp.where(edge > 0, edge, miss)


def _distinct(capacities: Array) -> Array:
    """With other sizes in place of infinite and repeated ones, whose grids would look like peaks."""
    replaced = jnp.isinf(capacities) | jnp.tril(capacities[:, None] == capacities, -1).any(1)
    return jnp.where(replaced, capacities.min() * np.sqrt(np.arange(capacities.size) + np.pi), capacities)


def _grid(system: System) -> Array:
    """Sample counts: dense around the threshold, where the peak is, and up to as many as the precision can follow."""
    # Each capacity below a nonlinear layer can leave a finite peak of its own.
    centres = threshold(system)[None] if system.nonlinear is None else _distinct(all_capacities(system))
    if system.reach is not None:
        centres = jnp.where(centres < system.dim, centres, system.reach * precision().eps / 2)
    log_centres = jnp.log(centres)[:, None]
    span = -math.log(precision().eps)
    span_below = jnp.maximum(span, log_centres - math.log(_FEWEST_SAMPLES))

    def offsets(largest: Array) -> Array:
        near = jnp.broadcast_to(np.geomspace(1e-5, 0.1, 20), (centres.size, 20))
        return jnp.hstack([near, 0.12 * (largest / 0.12) ** np.linspace(0, 1, 120)])

    below = -offsets(span_below)[:, ::-1]
    above = offsets(jnp.full_like(log_centres, span))
    grid = (centres[:, None] * jnp.exp(jnp.hstack([below, jnp.zeros_like(log_centres), above]))).ravel()
    return grid if system.nonlinear is None else jnp.sort(grid)


def _last_crossing(question: _Question, metric: str) -> tuple[Array, Array]:
    system, status = sanitise(question.system)
    target = question.target
    frozen, level = jax.lax.stop_gradient((system, target))
    curve = jnp.vectorize(partial(_curve, frozen, metric), signature="()->(),()")
    grid = _grid(frozen)
    errors, statuses = curve(jnp.append(grid, jnp.inf))
    errors, (limit,) = jnp.split(errors, [grid.size])
    statuses, (limit_status,) = jnp.split(statuses, [grid.size])

    # A peak between two points may exceed the target unseen, so the highest ones are climbed.
    index = jnp.arange(grid.size)
    last = jnp.where(errors > level, index, 0).max()
    is_peak = (errors > jnp.roll(errors, 1)) & (errors >= jnp.roll(errors, -1)) & (index > last) & (index < index[-1])
    _, peaks = jax.lax.top_k(jnp.where(is_peak, errors, -1), _PEAKS)
    cells = jnp.vstack([last + jnp.array([0, 1]), peaks[:, None] + jnp.array([-1, 1])])

    def zoom(ends: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        points = jnp.linspace(ends[:, 0], ends[:, 1], _ZOOM_POINTS, axis=1)
        values, failures = curve(points)
        above = jnp.where(values > level, jnp.arange(_ZOOM_POINTS), -1).max(1, keepdims=True)
        around = jnp.where(above >= 0, above + jnp.array([0, 1]), values.argmax(1)[:, None] + jnp.array([-1, 1]))
        ends = jnp.take_along_axis(points, jnp.clip(around, 0, _ZOOM_POINTS - 1), axis=1)
        return ends, (above[:, 0] >= 0, failures.max(1))

    first_ends = grid[jnp.clip(cells, 0, grid.size - 1)]
    ends, (crossed, zoom_statuses) = jax.lax.scan(zoom, first_ends, length=precision().nmant // 3 + 1)
    crossing = jnp.where(crossed.any(0), ends[:, 1], 0).max()

    never = errors[-1] > level
    # A target of 0 is met at the threshold itself, where the curve has no slope to follow.
    regular = (crossing > 0) & ~never & (level > 0)
    parameters = jax.tree.map(lambda a, b: jnp.where(regular, a, b), (system, target), (frozen, level))
    root = implicit(partial(_miss, metric), jnp.where(regular, crossing, grid[grid.size // 3]), parameters)
    needed = jnp.where(regular, root, jnp.where(never, jnp.inf, jnp.where(crossing > 0, threshold(system), 0)))

    # The answer rests on every count from the last miss on. That there is none rests on the limit too.
    # Where there are several causes the greatest is told, which puts the theory's range before the precision.
    unknown = jnp.where(index >= last, statuses, Status.OK).max()
    unknown = jnp.maximum(unknown, jnp.where(jnp.append(True, is_peak[peaks]), zoom_statuses, Status.OK).max())
    unknown = jnp.maximum(unknown, jnp.where(never & (level > 0), limit_status, Status.OK))
    beyond_the_grid = never & (limit < level * (1 - 8 * precision().eps))
    status = jnp.where(NON_NEGATIVE.holds(level), status, Status.INVALID_INPUT)
    status = conclude(jnp.where(status == Status.OK, unknown, status), ~beyond_the_grid)
    return mark(needed, status == Status.OK, jnp.nan), status
