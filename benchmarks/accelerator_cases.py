"""What `python -m benchmarks accelerator` runs, on the device and on the CPU alike."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

import jlc
from benchmarks.baselines import RIDGE, Kernel
from benchmarks.sweeps import error_function

Call = Callable[[], Any]


class Case(NamedTuple):
    """`build` does what is not to be timed. Its call returns a small pytree of arrays, to compare."""

    name: str
    build: Callable[[], Call]
    timed: bool = True
    count: int = 1
    """The points, trials or problems in one call."""
    tolerance: tuple[float, float] = (1e-8, 3e-4)
    """In float64 and in float32: about half the digits."""


def cases(small: bool) -> list[Case]:
    """The comparisons first, since a fast wrong answer is worth nothing."""
    # A kept float32 fit is within 1e-3 of the true one, on either side.
    fits = {"tolerance": (1e-8, 2e-3)}
    sides = (100, 1000) if small else (1000, 10_000)
    simulations = [(50, 20)] if small else [(100, 4000), (500, 200)]
    problems = 4 if small else 1000
    return [
        Case("Values and gradients: poles, ties, ridge 0", partial(_limits, jlc.RandomFeatures), timed=False),
        Case("The same with learned features", partial(_limits, jlc.LearnedFeatures), timed=False),
        Case("An integer optimum under a budget", _integer_optimum, timed=False),
        Case("A simulation over widths and ridges", _batched_simulation, timed=False, **fits),
        Case("Curve of 200 sizes, 10⁴ eigenvalues", _curve, count=200),
        *(Case(f"Sweep of {side**2:,} points", partial(_diagram, side), count=side**2) for side in sides),
        *(
            Case(f"Simulated curve, dim {dim}, {n:,} trials", partial(_simulation, dim, n), count=n, **fits)
            for dim, n in simulations
        ),
        Case(f"{problems:,} searches for the best ridge", partial(_search, problems), count=problems),
    ]


def _limits(kind: type[jlc.RandomFeatures | jlc.LearnedFeatures]) -> Call:
    """Every way for the samples and two widths to lie below, at or above the dimension and each other."""
    sizes = (50.0, 100.0, 200.0)
    points = np.array(list(itertools.product(sizes, sizes, sizes, (0.0, 1e-3), (0.0, 0.25))))
    spectrum = jlc.Empirical(np.arange(1.0, 101) ** -1.5)

    def at(point: jax.Array) -> tuple[jax.Array, jlc.Prediction]:
        n_samples, first, second, ridge, noise = point
        result = jlc.predict(jlc.Task(100, spectrum, noise_variance=noise), kind([first, second], ridge), n_samples)
        return result.gibbs_error, result

    @jax.jit
    def everywhere(points: jax.Array) -> tuple[list[jax.Array], jlc.Prediction]:
        slopes, result = jax.vmap(jax.grad(at, has_aux=True))(points)
        return list(slopes.T), result

    return partial(everywhere, points)


def _integer_optimum() -> Call:
    task, model = jlc.Task(200, jlc.PowerLaw(1.5), noise_variance=0.25), jlc.RandomFeatures([300], 1.0)
    search = {"over": {"width": (10, 5000)}, "metric": "test_error", "cost": "parameters", "budget": 30_000}
    return lambda: jlc.optimize(task, model, 100, integer=True, **search)


def _batched_simulation() -> Call:
    model = jlc.RandomFeatures([np.array([[20], [60]])], np.array([[[0.0]], [[0.1]]]))
    return lambda: jlc.simulate(jax.random.key(0), jlc.Task(40, noise_variance=0.25), model, [10, 30, 90], trials=64)


def _curve() -> Call:
    task = Kernel(10_000).task()
    return lambda: jlc.predict(task, jlc.Linear(RIDGE), np.geomspace(10, 5000, 200))


def _diagram(side: int) -> Call:
    error, sizes = error_function(Kernel(10_000).task()), np.geomspace(10, 1e4, side)
    some = np.s_[:: side // 100, :: side // 100]
    return lambda: jlc.sweep(error, {"n_samples": sizes, "width": sizes})["value"].values[some].copy()


def _simulation(dim: int, trials: int) -> Call:
    task, model = jlc.Task(dim, noise_variance=0.25), jlc.RandomFeatures([1.5 * dim], RIDGE)
    return lambda: jlc.simulate(jax.random.key(0), task, model, np.arange(1, 101) * dim // 50, trials=trials)


def _search(problems: int) -> Call:
    """Only the least error is compared: a flat minimum is located to a quarter of the digits."""
    task, sizes = Kernel(10_000).task(), np.geomspace(30, 3000, problems)
    return lambda: jlc.optimize(task, jlc.Linear(1.0), sizes, over={"ridge": (1e-6, 10)}, metric="test_error").value
