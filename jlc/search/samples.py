"""`samples_needed`: where a learning curve falls under a target for good."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jlc.numerics.arrays import Floats, precision, select
from jlc.numerics.marks import mark
from jlc.numerics.records import broadcast, placed, pytree
from jlc.numerics.roots import implicit
from jlc.numerics.tolerances import least_accuracy
from jlc.problem.checks import NON_NEGATIVE, numbers
from jlc.problem.models import Model, problem_shape
from jlc.problem.tasks import Task
from jlc.runtime.batching import Batching, over_points
from jlc.search.stable_rates import instability
from jlc.theory.assembly import assemble_padded
from jlc.theory.capacities import all_capacities, threshold
from jlc.theory.metrics import MetricName
from jlc.theory.nonlinear.equivalence import equivalence_ratio
from jlc.theory.prediction import check_metric, metric_point, require_metric_of
from jlc.theory.solver import Feature
from jlc.theory.status import Status, warn_of
from jlc.theory.system import System
from jlc.theory.validity import conclude, sanitise

_PEAKS = 3
_ZOOM_POINTS = 9
_FEWEST_SAMPLES = 1e-3


def samples_needed(task: Task, model: Model, target: ArrayLike, *, metric: MetricName) -> Array:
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
    require_metric_of(system, metric)
    question = _Question(replace(system, solver=system.solver.varying({"n_samples"})), target)
    needed, status, ratio = over_points(_last_crossing, question, Batching(least=1, cpu_batch=4), metric=metric)
    return placed(warn_of(status, ratio, needed))


@pytree
class _Question:
    system: System
    target: Floats = broadcast()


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
    if system.max_dof is not None:
        centres = jnp.where(centres < system.dim, centres, system.max_dof * precision().eps / 2)
    log_centres = jnp.log(centres)[:, None]
    span = math.log(system.solver.most_samples(system))
    span_below = jnp.maximum(span, log_centres - math.log(_FEWEST_SAMPLES))

    def offsets(largest: Array) -> Array:
        near = jnp.broadcast_to(np.geomspace(1e-5, 0.1, 20), (centres.size, 20))
        return jnp.hstack([near, 0.12 * (largest / 0.12) ** np.linspace(0, 1, 120)])

    below = -offsets(span_below)[:, ::-1]
    above = offsets(jnp.full_like(log_centres, span))
    grid = (centres[:, None] * jnp.exp(jnp.hstack([below, jnp.zeros_like(log_centres), above]))).ravel()
    return grid if system.nonlinear is None else jnp.sort(grid)


class _Crossing(NamedTuple):
    n_samples: Array
    """Just past the last miss, or 0 if there is none."""
    status: Array
    """The greatest among the counts that were tried, which puts the theory's range before the precision."""


def _refine(
    curve: Callable[[Array], tuple[Array, Array]], grid: Array, errors: Array, last: Array, target: Array
) -> _Crossing:
    """Zoom in on the cell after the `last` miss of the grid, and on the highest peaks beyond it.

    A peak between two points may exceed the target unseen.
    """
    index = jnp.arange(grid.size)
    is_peak = (errors > jnp.roll(errors, 1)) & (errors >= jnp.roll(errors, -1)) & (index > last) & (index < index[-1])
    _, peaks = jax.lax.top_k(jnp.where(is_peak, errors, -1), _PEAKS)
    cells = jnp.vstack([last + jnp.array([0, 1]), peaks[:, None] + jnp.array([-1, 1])])

    def zoom(ends: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        points = jnp.linspace(ends[:, 0], ends[:, 1], _ZOOM_POINTS, axis=1)
        values, statuses = curve(points)
        last_miss = jnp.where(values > target, jnp.arange(_ZOOM_POINTS), -1).max(1, keepdims=True)
        around_peak = values.argmax(1)[:, None] + jnp.array([-1, 1])
        around = jnp.where(last_miss >= 0, last_miss + jnp.array([0, 1]), around_peak)
        ends = jnp.take_along_axis(points, jnp.clip(around, 0, _ZOOM_POINTS - 1), axis=1)
        return ends, (last_miss[:, 0] >= 0, statuses.max(1))

    first_ends = grid[jnp.clip(cells, 0, grid.size - 1)]
    ends, (missed, statuses) = jax.lax.scan(zoom, first_ends, length=precision().nmant // 3 + 1)
    counts = jnp.append(True, is_peak[peaks])
    return _Crossing(jnp.where(missed.any(0), ends[:, 1], 0).max(), jnp.where(counts, statuses, Status.OK).max())


def _last_crossing(question: _Question, metric: str) -> tuple[Array, Array, Floats | None]:
    system, validity = sanitise(question.system)
    frozen, target = jax.lax.stop_gradient((system, jnp.asarray(question.target)))
    curve = jnp.vectorize(partial(_curve, frozen, metric), signature="()->(),()")
    grid = _grid(frozen)
    # The last entry is the limit of infinitely many samples.
    errors, statuses = curve(jnp.append(grid, jnp.inf))
    index = jnp.arange(grid.size)
    last = jnp.where(errors[:-1] > target, index, 0).max()
    crossing = _refine(curve, grid, errors[:-1], last, target)
    never = errors[-2] > target
    crosses = (crossing.n_samples > 0) & ~never

    # A target of 0 is met at the threshold itself, where the curve has no slope to follow.
    regular = crosses & (target > 0)
    parameters = select(regular, (system, question.target), (frozen, target))
    root = implicit(partial(_miss, metric), jnp.where(regular, crossing.n_samples, grid[grid.size // 3]), parameters)
    needed = jnp.where(regular, root, jnp.where(never, jnp.inf, jnp.where(crosses, threshold(system), 0)))

    # The answer rests on every count from the last miss on. That there is no answer rests on the limit too.
    # An infinitely wide network leaves the theory's range in the end, but no peak awaits it there.
    has_peak = threshold(frozen) < jnp.inf
    matters = (index >= last) & (has_peak | (index <= last + 1) | (statuses[:-1] != Status.OUT_OF_RANGE))
    failure = jnp.maximum(jnp.where(matters, statuses[:-1], Status.OK).max(), crossing.status)
    failure = jnp.maximum(failure, jnp.where(never & (target > 0), statuses[-1], Status.OK))
    beyond_the_grid = never & (errors[-1] < target * (1 - 8 * precision().eps))
    underflows = crosses & ~regular & (jnp.abs(crossing.n_samples / threshold(frozen) - 1) > least_accuracy())
    status = jnp.where(NON_NEGATIVE.holds(target), validity, Status.INVALID_INPUT)
    status = conclude(jnp.where(status == Status.OK, failure, status), ~(beyond_the_grid | underflows))
    ratio = equivalence_ratio(replace(frozen, n_samples=jnp.where(has_peak, jnp.inf, needed)))
    return mark(needed, status == Status.OK, jnp.nan), status, ratio
