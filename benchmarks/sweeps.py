"""Phase diagrams and their gradients through `sweep`."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import jlc
from benchmarks.baselines import RIDGE, Kernel
from benchmarks.harness import Row, difference, first_call, peak_memory, race


def error_function(task: jlc.Task) -> Callable[..., Any]:
    def error(n_samples: Any, width: Any) -> Any:
        return jlc.predict(task, jlc.RandomFeatures([width], RIDGE), n_samples).excess_error

    return error


def axes(rows: int) -> dict[str, np.ndarray]:
    return {"n_samples": np.geomspace(10, 1e4, rows), "width": np.geomspace(10, 1e4, 1000)}


def diagram(rows: int) -> None:
    jlc.sweep(error_function(Kernel(10_000).task()), axes(rows))


def run() -> Iterator[Row]:
    yield _against_scipy(10_000, "10⁴", 400)
    yield _against_scipy(1_000_000, "10⁶", 8)

    kernel = Kernel(10_000)
    error = error_function(kernel.task())

    def with_gradient(n_samples: Any, width: Any) -> dict[str, Any]:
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
    yield Row("The diagram with its gradient", "the value alone", both, value, "s", cold, gap)
    yield Row("Ten times the points", "the 1000×1000 diagram", tenfold, value)

    small, large = (
        peak_memory("sweeps", "diagram", rows) - rows * result["value"].dtype.itemsize / 1e3 for rows in (1000, 10_000)
    )
    yield Row("Ten times the points: peak memory less the result", "the 1000×1000 diagram", large, small, "MB")


def _against_scipy(count: int, label: str, probes: int) -> Row:
    kernel, grid = Kernel(count), axes(1000)
    error = error_function(kernel.task())
    cold, result = first_call(lambda: jlc.sweep(error, grid))
    rows, columns = np.random.default_rng(0).integers(1000, size=(2, probes))
    points = list(zip(grid["n_samples"][rows], grid["width"][columns], strict=True))
    ours, scipy = race(lambda: jlc.sweep(error, grid), lambda: [kernel.kappa(p, [n]) for p, n in points], seconds=0.5)
    (values,) = result.data_vars.values()
    gap = difference(values.values[rows, columns], [kernel.errors(p, [n])[0] for p, n in points])
    case = f"1000×1000 diagram, {label} eigenvalues, a point"
    return Row(case, "`brentq` loop", ours / 1e6, scipy / probes, "s", cold, gap)
