"""A simulated curve of 100 sizes up to 2·dim, with one hidden layer of 1.5·dim."""

from collections.abc import Iterator

import jax
import numpy as np

import jlc
from benchmarks.baselines import refit
from benchmarks.harness import Row, difference, first_call, peak_memory, race
from jlc.simulation.drawing import draw
from jlc.simulation.planning import plan


def problem(dim: int, ridge: float) -> tuple[jlc.Task, jlc.RandomFeatures, np.ndarray]:
    return jlc.Task(dim, noise_variance=0.25), jlc.RandomFeatures([1.5 * dim], ridge), np.arange(1, 101) * dim // 50


def experiment(dim: int, ridge: float, trials: int) -> jlc.Simulation:
    return jax.block_until_ready(jlc.simulate(jax.random.key(0), *problem(dim, ridge), trials=trials))


def run() -> Iterator[Row]:
    for dim, trials in (100, 400), (500, 40):
        for ridge in 1e-3, 0:
            yield from _against_numpy(dim, ridge, trials)
    # In float32 the fits near the peak need an SVD each, and 1,000 trials would take ten minutes.
    most = 1000 if jax.config.jax_enable_x64 else 100
    few, many = (peak_memory("simulation", "experiment", 500, 1e-3, trials) for trials in (20, most))
    yield Row(f"Peak memory of {most:,} trials, dim 500", "20 trials", many, few, "MB")


def _against_numpy(dim: int, ridge: float, trials: int) -> Iterator[Row]:
    cold, one = first_call(lambda: experiment(dim, ridge, 1))
    experiment(dim, ridge, trials)
    # The baseline gets the first trial's matrices for nothing.
    setups, layout, _ = plan(*problem(dim, ridge)).groups[0]
    drawn = draw(jax.random.fold_in(jax.random.key(0), 0), jax.tree.map(lambda leaf: leaf[0], setups), layout)
    matrices, sizes = [np.array(matrix, float) for matrix in drawn[:4]], problem(dim, ridge)[2]

    ours, full, partial = race(
        lambda: experiment(dim, ridge, trials),
        lambda: refit(matrices, ridge, sizes, gibbs=True),
        lambda: refit(matrices, ridge, sizes, gibbs=False),
        rounds=3,
    )
    gap = difference(one.gibbs_error, refit(matrices, ridge, sizes, gibbs=True))
    yield Row(
        f"Simulated curve, dim {dim}, ridge {ridge:g}, a trial", "NumPy refits", ours / trials, full, "s", cold, gap
    )
    yield Row("The same", "NumPy refits without the Gibbs error", ours / trials, partial)
