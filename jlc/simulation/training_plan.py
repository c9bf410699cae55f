"""From a broadcast task and trained model to runs, each of which gives a whole curve of times or steps."""

import math
from itertools import pairwise
from typing import Any

import jax
import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, namespace, precision
from jlc.problem.checks import FINITE, NON_NEGATIVE, POSITIVE, WIDTH, counts, numbers
from jlc.problem.models import Model, problem_shape
from jlc.problem.tasks import Task
from jlc.runtime.hardware import device_memory, require_memory
from jlc.simulation.jobs import MOST_STEPS, Experiment
from jlc.simulation.listing import list_teacher, list_variances
from jlc.simulation.planning import Plan
from jlc.simulation.training import Run, RunLayout, flow, steps


def plan_training(task: Task, model: Model, n_samples: Any) -> Plan:
    """Axes along which only the time or the steps change make curves."""
    n_samples = _sample_counts(n_samples)
    shape = problem_shape(task, model, n_samples=n_samples)
    if task.spectrum._reach() is not None:
        raise ValueError("an endless task cannot be simulated: give Task.from_power_law a finite dim")
    training = model.training
    assert training is not None
    given = training._numbers()
    clock = "time" if "time" in given else "steps"
    grid = problem_shape(task, model._trained(training._with(**{clock: np.zeros(())})), n_samples=n_samples)
    grid = (1,) * (len(shape) - len(grid)) + grid
    points = np.arange(math.prod(shape)).reshape(shape)
    if points.size == 0:
        return Plan([], points)
    points = points.transpose(np.argsort([size == 1 for size in grid], kind="stable")).reshape(math.prod(grid), -1)

    def flat(value: Numbers, core: int = 0) -> Numbers:
        trailing = np.shape(value)[np.ndim(value) - core :]
        return namespace(value).broadcast_to(value, grid + trailing).reshape(len(points), *trailing)

    stops = given["time"] if clock == "time" else _steps(given["steps"])
    stops = namespace(stops).broadcast_to(stops, shape).ravel()[points]
    if clock == "steps":
        order = np.argsort(stops, axis=1)
        stops, points = np.take_along_axis(stops, order, 1), np.take_along_axis(points, order, 1)
    rate = flat(given["learning_rate"]) if "learning_rate" in given else None
    batch = flat(counts("batch_size", given["batch_size"])) if "batch_size" in given else None
    sizes, depths = [counts("dim", task.dim)], [np.ones(len(points), int)]
    for number, layer in enumerate(model.layers, 1):
        sizes.append(counts(f"width of layer {number}", layer.width))
        depths.append(flat(counts(f"depth of layer {number}", layer.depth, least=0)))
    samples = flat(n_samples)
    needed = _trial_bytes([int(n.max()) for n in sizes], np.max(depths, axis=1), samples, batch, points.shape[1])
    require_memory(needed, device_memory(), "one trial", "use smaller sizes in the same ratios, or predict")

    teacher, noise, ridge = flat(list_teacher(task, sizes[0]), 1), flat(task.noise_variance), flat(model.ridge)
    valid = NON_NEGATIVE.holds(noise) & NON_NEGATIVE.holds(ridge) & FINITE.holds(teacher).all(1)
    valid, scales = valid if rate is None else valid & POSITIVE.holds(rate), []
    for spectrum, size in zip([task.spectrum, *(layer.spectrum for layer in model.layers)], sizes, strict=True):
        variances, allowed = list_variances(spectrum, size)
        xp, usable = namespace(variances), POSITIVE.holds(variances)
        scales.append(flat(xp.where(usable, xp.sqrt(xp.where(usable, variances, 1)), 0), 1))
        valid = valid & flat(allowed)
    runs = Run(stops, tuple(scales), teacher, noise, samples, ridge, rate, batch)
    wanted = valid[:, None] & (stops >= 0)

    # Depths and endless samples change the code, so each pattern of them has its own kernel.
    patterns, membership = np.unique([samples == np.inf, *depths[1:]], axis=1, return_inverse=True)
    groups, members = [], [np.flatnonzero(membership == index) for index in range(patterns.shape[1])]
    for (fresh, *own_depths), rows in zip(patterns.T.tolist(), members, strict=True):
        layout = RunLayout(
            rows=None if fresh else int(samples[rows].max()),
            batch=None if batch is None else int(batch[rows].max()),
            depths=tuple(own_depths),
            random_teacher=task.teacher is None,
        )
        own = jax.tree.map(lambda leaf, rows=rows: leaf[rows], runs)
        groups.append(Experiment((flow if clock == "time" else steps,), own, wanted[rows], layout, needed))
    return Plan(groups, np.argsort(points[np.concatenate(members)].ravel()).reshape(shape))


def _sample_counts(n_samples: Any) -> np.ndarray:
    """Whole or infinite."""
    endless = is_concrete(n_samples) and numbers("n_samples", n_samples, WIDTH) == np.inf
    return np.where(
        endless, np.inf, counts("n_samples", np.where(endless, 1, n_samples) if np.any(endless) else n_samples)
    )


def _steps(steps: Numbers) -> np.ndarray:
    whole = counts("steps", steps, least=0)
    if whole.max() > MOST_STEPS:
        raise ValueError(f"simulate takes every step, so at most {MOST_STEPS:g}, got {whole.max():g}: use predict")
    return whole.astype(np.int32)


def _trial_bytes(
    sizes: list[int], depths: np.ndarray, samples: np.ndarray, batch: np.ndarray | None, stops: int
) -> int:
    """An estimate, from the input's size and then each layer's."""
    drawn = [size for size, depth in zip(sizes, depths, strict=True) for _ in range(min(depth, 2))]
    features = min(drawn[0], drawn[-1])
    rows = int(np.where(samples == np.inf, features, samples).max()) + (0 if batch is None else 4 * int(batch.max()))
    weights = max([0, *(width * max(before, drawn[0]) for before, width in pairwise(drawn))])
    return (4 * weights + 4 * rows * features + 2 * stops * (rows + features)) * precision().bits // 8
