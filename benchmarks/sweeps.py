"""Phase diagrams and their gradients through `sweep`."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np

import jlc
from benchmarks.baselines import NOISE, RIDGE, Kernel
from benchmarks.harness import Row, difference, first_call, peak_memory, race
from benchmarks.sweep_baselines import DECAY, DIM, learned_error, power_law_error

AtPoint = Callable[[float, float], float]


def error_function(task: jlc.Task) -> Callable[..., jax.Array]:
    def error(n_samples: jax.Array, width: jax.Array) -> jax.Array:
        return jlc.predict(task, jlc.RandomFeatures([width], RIDGE), n_samples).excess_error

    return error


def axes(rows: int) -> dict[str, np.ndarray]:
    return {"n_samples": np.geomspace(10, 1e4, rows), "width": np.geomspace(10, 1e4, 1000)}


def diagram(rows: int) -> None:
    jlc.sweep(error_function(Kernel(10_000).task()), axes(rows))


def run() -> Iterator[Row]:
    yield _fixed_features(10_000, "10⁴", 400)
    yield _fixed_features(1_000_000, "10⁶", 8)
    yield _power_laws()
    yield _learned_features()

    kernel = Kernel(10_000)
    error = error_function(kernel.task())

    def with_gradient(n_samples: jax.Array, width: jax.Array) -> dict[str, jax.Array]:
        value, (by_samples, by_width) = jax.value_and_grad(error, (0, 1))(n_samples, width)
        return {"value": value, "by_samples": by_samples, "by_width": by_width}

    cold, result = first_call(lambda: jlc.sweep(with_gradient, axes(1000)))
    jlc.sweep(error, axes(1000))
    jlc.sweep(error, axes(10_000))
    value, both, tenfold = race(
        lambda: jlc.sweep(error, axes(1000)),
        lambda: jlc.sweep(with_gradient, axes(1000)),
        lambda: jlc.sweep(error, axes(10_000)),
        seconds=0.5,
    )
    p, n = axes(1000)["n_samples"][300], axes(1000)["width"][600]
    slope = (kernel.errors(p, [n * 1.0001])[0] - kernel.errors(p, [n * 0.9999])[0]) / (2e-4 * n)
    gap = difference(result["by_width"][300, 600], slope)
    yield Row("The first diagram with its gradient", "the value alone", both, value, "s", cold, gap)
    yield Row("Ten times the points", "the 1000×1000 diagram", tenfold, value)

    small, large = (
        peak_memory("sweeps", "diagram", rows) - rows * result["value"].dtype.itemsize / 1e3 for rows in (1000, 10_000)
    )
    yield Row("Ten times the points: peak memory less the result", "the 1000×1000 diagram", large, small, "MB")


def _fixed_features(count: int, label: str, probes: int) -> Row:
    kernel = Kernel(count)
    case, error = f"1000×1000 diagram, {label} eigenvalues, a point", error_function(kernel.task())
    return _against_scipy(case, error, lambda p, n: kernel.errors(p, [n])[0], probes, lambda p, n: kernel.kappa(p, [n]))


def _power_laws(rows: int = 1000) -> Row:
    spectrum = jlc.PowerLaw(DECAY)
    task = jlc.Task(DIM, spectrum, noise_variance=NOISE)

    def error(n_samples: jax.Array, width: jax.Array) -> jax.Array:
        return jlc.predict(task, jlc.RandomFeatures([jlc.Layer(width, spectrum)], RIDGE), n_samples).excess_error

    return _against_scipy("The same, power-law data and weights", error, power_law_error, 100, rows=rows)


def _learned_features(rows: int = 1000) -> Row:
    kernel = Kernel(10_000)
    task = kernel.task()

    def error(n_samples: jax.Array, width: jax.Array) -> jax.Array:
        return jlc.predict(task, jlc.LearnedFeatures([width], RIDGE), n_samples).excess_error

    case = "The same, learned features, 10⁴ eigenvalues"
    return _against_scipy(case, error, partial(learned_error, kernel), 100, rows=rows)


def _against_scipy(
    case: str,
    error: Callable[..., jax.Array],
    exact: AtPoint,
    probes: int,
    rival: AtPoint | None = None,
    rows: int = 1000,
) -> Row:
    """`exact` gives the error at some random points, and is timed there unless a cheaper `rival` is."""
    grid, rival = axes(rows), rival or exact
    cold, result = first_call(lambda: jlc.sweep(error, grid)["value"].values)
    chosen = tuple(np.random.default_rng(0).integers(result.shape, size=(probes, 2)).T)
    points = list(zip(grid["n_samples"][chosen[0]], grid["width"][chosen[1]], strict=True))
    ours, scipy = race(lambda: jlc.sweep(error, grid), lambda: [rival(p, n) for p, n in points], seconds=0.5)
    gap = difference(result[chosen], [exact(p, n) for p, n in points])
    return Row(case, "`brentq` loop", ours / result.size, scipy / probes, "s", cold, gap)
