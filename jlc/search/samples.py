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
from jlc.problem.training import SGD
from jlc.runtime.batching import Batching, over_points
from jlc.search.stable_rates import instability
from jlc.theory.assembly import assemble_padded
from jlc.theory.capacities import all_capacities, threshold
from jlc.theory.nonlinear.equivalence import equivalence_ratio
from jlc.theory.prediction import check_metric, metric_point
from jlc.theory.status import Status, warn_of
from jlc.theory.system import System
from jlc.theory.validity import conclude, sanitise

_PEAKS = 3
_ZOOM_POINTS = 9


def samples_needed(task: Task, model: Model, target: Any, *, metric: str) -> Array:
    """The least sample count from which `metric` stays at or under `target`.

    It is `inf` if there is none, 0 if the curve never exceeds the target, and NaN if the count is too
    large for the precision. A dip before a double-descent peak does not count. Arguments broadcast,
    and the result is differentiable.

    >>> round(samples_needed(Task(100, noise_variance=1), jlc.Linear(), 0.5, metric="excess_error").item())
    300
    """
    check_metric(metric)
    target = numbers("target", target, NON_NEGATIVE)
    problem_shape(task, model, target=target)
    question = _Question(assemble_padded(task, model, 1)[0], target)
    needed, status = over_points(_last_crossing, question, Batching(least=1, cpu_batch=4), metric=metric)
    at_answer = replace(question.system, n_samples=needed)
    warn_of(status, None if at_answer.chain is None else equivalence_ratio(at_answer))
    return placed(needed)


@pytree
class _Question:
    system: System
    target: Numbers = broadcast()


def _curve(system: System, metric: str, n_samples: Array) -> Array:
    error, status = metric_point(replace(system, n_samples=n_samples), metric)
    return error if system.training is None else jnp.where(status == Status.UNSTABLE, jnp.inf, error)


def _miss(metric: str, n_samples: Array, parameters: tuple[System, Array]) -> Array:
    system, target = parameters
    miss = _curve(system, metric, n_samples) - target
    if not isinstance(system.training, SGD):
        return miss
    # The curve can jump past the target where training becomes stable.
    edge = instability(replace(system, n_samples=n_samples))
    return jnp.where(edge > 0, edge, miss)


def _distinct(capacities: Array) -> Array:
    """With other sizes in place of infinite and repeated ones, whose grids would look like peaks."""
    replaced = jnp.isinf(capacities) | jnp.tril(capacities[:, None] == capacities, -1).any(1)
    return jnp.where(replaced, capacities.min() * np.sqrt(np.arange(capacities.size) + np.pi), capacities)


def _last_crossing(question: _Question, metric: str) -> tuple[Array, Array]:
    (system, status), target = sanitise(question.system), question.target
    frozen, level = jax.lax.stop_gradient((system, target))
    curve = jnp.vectorize(partial(_curve, frozen, metric))
    # Dense around the threshold, where the peak is, and reaching as far as the precision can follow.
    reach = -math.log(precision().eps)
    offsets = np.concatenate([np.geomspace(1e-5, 0.1, 20), np.geomspace(0.12, reach, 120)])
    # Each capacity below a nonlinear layer can leave a finite peak of its own.
    centre = threshold(frozen) if frozen.chain is None else _distinct(all_capacities(frozen))
    if frozen.reach is not None:
        centre = jnp.where(centre < frozen.dim, centre, frozen.reach * precision().eps / 2)
    grid = (centre[..., None] * np.exp(np.concatenate([-offsets[::-1], [0], offsets]))).ravel()
    grid = grid if frozen.chain is None else jnp.sort(grid)
    errors, (limit,) = jnp.split(curve(jnp.append(grid, jnp.inf)), [grid.size])

    # A peak between two points may exceed the target unseen, so the highest ones are climbed.
    index = jnp.arange(grid.size)
    last = jnp.where(errors > level, index, 0).max()
    is_peak = (errors > jnp.roll(errors, 1)) & (errors >= jnp.roll(errors, -1)) & (index > last) & (index < index[-1])
    _, peaks = jax.lax.top_k(jnp.where(is_peak, errors, -1), _PEAKS)
    cells = jnp.vstack([last + jnp.array([0, 1]), peaks[:, None] + jnp.array([-1, 1])])

    def zoom(ends: Array, _: None) -> tuple[Array, Array]:
        points = jnp.linspace(ends[:, 0], ends[:, 1], _ZOOM_POINTS, axis=1)
        values, steps = curve(points), jnp.arange(_ZOOM_POINTS)
        above = jnp.where(values > level, steps, -1).max(1, keepdims=True)
        around = jnp.where(above >= 0, above + jnp.array([0, 1]), values.argmax(1)[:, None] + jnp.array([-1, 1]))
        return jnp.take_along_axis(points, jnp.clip(around, 0, _ZOOM_POINTS - 1), axis=1), above[:, 0] >= 0

    ends, crossed = jax.lax.scan(zoom, grid[jnp.clip(cells, 0, grid.size - 1)], length=precision().nmant // 3 + 1)
    crossing = jnp.where(crossed.any(0), ends[:, 1], 0).max()

    never = errors[-1] > level
    # A target of 0 is met at the threshold itself, where the curve has no slope to follow.
    regular = (crossing > 0) & ~never & (level > 0)
    parameters = jax.tree.map(lambda a, b: jnp.where(regular, a, b), (system, target), (frozen, level))
    root = implicit(partial(_miss, metric), jnp.where(regular, crossing, grid[grid.size // 3]), parameters)
    needed = jnp.where(regular, root, jnp.where(never, jnp.inf, jnp.where(crossing > 0, threshold(system), 0)))
    beyond_the_grid = never & (limit < level * (1 - 8 * precision().eps))
    status = jnp.where(NON_NEGATIVE.holds(level), status, Status.INVALID_INPUT)
    status = conclude(status, ~beyond_the_grid & ~(jnp.isnan(errors) & (index >= last)).any())
    return mark(needed, status == Status.OK, jnp.nan), status
