"""Simulated curves: 100 sizes up to 2·dim with a hidden layer of 1.5·dim, and three sizes of a kernel task."""

from collections.abc import Iterator

import jax
import numpy as np

import jlc
from benchmarks.harness import Row, difference, first_call, peak_memory, race
from benchmarks.refits import kernel_trial, refit
from jlc.runtime.calls import run as run_compiled
from jlc.runtime.chunks import Runner
from jlc.simulation.drawing import draw
from jlc.simulation.jobs import batch_size, outcomes
from jlc.simulation.planning import plan

Problem = tuple[jlc.Task, jlc.RandomFeatures, np.ndarray]
MODES, KERNEL_SIZES, KERNEL_NOISE, KERNEL_RIDGE = 100_000, np.array([50, 100, 200]), 0.01, 1e-3


def problem(dim: int, ridge: float) -> Problem:
    return jlc.Task(dim, noise_variance=0.25), jlc.RandomFeatures([1.5 * dim], ridge), np.arange(1, 101) * dim // 50


def experiment(dim: int, ridge: float, trials: int) -> jlc.Simulation:
    return jax.block_until_ready(jlc.simulate(jax.random.key(0), *problem(dim, ridge), trials=trials))


def kernel_problem(modes: int, width: int | None) -> Problem:
    j = np.arange(1.0, modes + 1)
    model = jlc.RandomFeatures([width] if width else [], KERNEL_RIDGE)
    return jlc.Task.from_kernel(j**-1.5, j**-2, KERNEL_NOISE), model, KERNEL_SIZES


def kernel_experiment(modes: int, width: int | None, trials: int) -> jlc.Simulation:
    return jax.block_until_ready(jlc.simulate(jax.random.key(0), *kernel_problem(modes, width), trials=trials))


def run() -> Iterator[Row]:
    for dim, trials in (100, 400), (500, 40):
        for ridge in 1e-3, 0:
            yield from against_numpy(dim, ridge, trials)
    few, many = (peak_memory("simulation", "experiment", 500, 1e-3, trials) for trials in (20, 300))
    yield Row("Peak memory of 300 trials, dim 500", "20 trials", many, few, "MB")
    if jax.config.jax_enable_x64:
        for width in None, 60, 400:
            yield from many_modes(MODES, width, 24)
    else:
        for ridge in 1e-3, 0:
            yield against_float64(500, ridge, 40)


def against_numpy(dim: int, ridge: float, trials: int) -> Iterator[Row]:
    cold, _ = first_call(lambda: experiment(dim, ridge, trials))
    sizes, (errors, kept) = problem(dim, ridge)[2], _each_trial(dim, ridge, trials)
    # The baseline gets a trial's matrices for nothing.
    first = _matrices(dim, ridge, 0)
    ours, full, partial = race(
        lambda: experiment(dim, ridge, trials),
        lambda: refit(first, ridge, sizes, gibbs=True),
        lambda: refit(first, ridge, sizes, gibbs=False),
        rounds=3,
    )
    gap = max(
        difference(errors[n, 1, kept[n]], refit(_matrices(dim, ridge, n), ridge, sizes[kept[n]], gibbs=True))
        for n in (0, trials - 1)
    )
    case = f"Simulated curve, dim {dim}, ridge {ridge:g}, a trial"
    yield Row(case, "NumPy refits", ours / trials, full, "s", cold, gap)
    yield Row("The same", "NumPy refits without the Gibbs error", ours / trials, partial)


def against_float64(dim: int, ridge: float, trials: int) -> Row:
    """The difference is the largest in the excess and Gibbs errors of every fit that float32 keeps."""

    def in_float64() -> jlc.Simulation:
        with jax.enable_x64(True):
            return experiment(dim, ridge, trials)

    values, kept = _each_trial(dim, ridge, trials)
    with jax.enable_x64(True):
        exact, _ = _each_trial(dim, ridge, trials)
    ours, baseline = race(lambda: experiment(dim, ridge, trials), in_float64, rounds=3)
    gap = max(difference(values[:, error][kept], exact[:, error][kept]) for error in (0, 1))
    case = f"Simulated curve, dim {dim}, ridge {ridge:g}, a trial; {kept.sum():,} of {kept.size:,} fits kept"
    return Row(case, "jlc in float64", ours / trials, baseline / trials, difference=gap)


def many_modes(modes: int, width: int | None, trials: int) -> Iterator[Row]:
    """Drawing is much of the work, so both sides draw. The difference is the mean's from `predict`."""
    cold, result = first_call(lambda: kernel_experiment(modes, width, trials))
    theory = jlc.predict(*kernel_problem(modes, width)).gibbs_error
    deviation = np.max(abs(result.gibbs_error - theory) / result.gibbs_error_se)
    j, rng = np.arange(1.0, modes + 1), np.random.default_rng(0)
    task = [j**-1.5, 1 / j, np.array(KERNEL_NOISE)]
    ours, full, partial = race(
        lambda: kernel_experiment(modes, width, 4),
        lambda: kernel_trial(rng, task, width, KERNEL_RIDGE, KERNEL_SIZES, gibbs=True),
        lambda: kernel_trial(rng, task, width, KERNEL_RIDGE, KERNEL_SIZES, gibbs=False),
        rounds=3,
    )
    case = f"{modes:,} modes, {f'width {width}' if width else 'linear'}, a trial; {deviation:.1f} SE from theory"
    yield Row(case, "NumPy draws and refits", ours / 4, full, "s", cold, difference(result.gibbs_error, theory))
    yield Row("The same", "NumPy without the Gibbs error", ours / 4, partial)
    yield Row("Its peak memory", "3 GB", peak_memory("simulation", "kernel_experiment", modes, width, 4), 3000, "MB")


def _each_trial(dim: int, ridge: float, trials: int) -> tuple[np.ndarray, np.ndarray]:
    """The errors that `simulate` averages, from the same batched kernels, and which it keeps."""
    (group,), positions = plan(*problem(dim, ridge))
    with Runner("Trials", trials) as runner:
        found = outcomes(jax.random.key(0), group, trials, batch_size(group.trial_bytes), runner)
        blocks = [block for _, block in found]
    values, kept = (np.concatenate(parts)[:, 0][..., positions] for parts in zip(*blocks, strict=True))
    return values, kept


def _matrices(dim: int, ridge: float, trial: int) -> list[np.ndarray]:
    (group,), _ = plan(*problem(dim, ridge))
    key, setup = jax.random.fold_in(jax.random.key(0), trial), jax.tree.map(lambda leaf: leaf[0], group.setups)
    drawn, target = run_compiled(draw, key, setup, layout=group.layout)
    return [np.array(matrix, float) for matrix in (drawn.inputs, drawn.mixing, target, drawn.labels)]
