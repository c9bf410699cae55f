"""One curve from `predict`."""

import itertools
from collections.abc import Iterator

import jax
import numpy as np

import jlc
from benchmarks.baselines import NOISE, RIDGE, Kernel
from benchmarks.harness import Row, difference, first_call, race


def run() -> Iterator[Row]:
    kernel, sizes, model = Kernel(10_000), np.geomspace(10, 5000, 200), jlc.Linear(RIDGE)
    task, huge = kernel.task(), Kernel(1_000_000).task()
    cold, result = first_call(lambda: jlc.predict(task, model, sizes))
    jlc.predict(huge, model, sizes)
    factors = itertools.count(1.001, 0.001)

    def curve(task: jlc.Task) -> jax.Array:
        return jlc.predict(task, model, sizes).excess_error

    def unseen() -> jlc.Task:
        return jlc.Task.from_kernel(kernel.values * next(factors), kernel.power, NOISE)

    scipy, warm, built, new, large = race(
        lambda: kernel.linear_kappa(sizes),
        lambda: curve(task),
        lambda: curve(kernel.task()),
        lambda: curve(unseen()),
        lambda: curve(huge),
        rounds=10,
    )
    gap = difference(result.kappa[:, 0] / task.dim, kernel.linear_kappa(sizes))
    yield Row("Curve of 200 sizes, 10⁴ eigenvalues", "SciPy `find_root`", warm, scipy, "s", cold, gap)
    yield Row("The same, building the task again", "SciPy `find_root`", built, scipy)
    yield Row("The same, with new eigenvalues to compress and tabulate", "SciPy `find_root`", new, scipy)
    yield Row("The same, 10⁶ eigenvalues", "10⁴ eigenvalues", large, warm)

    widths = np.linspace(3000, 9000, 100).tolist()
    deep = jlc.RandomFeatures(widths, RIDGE)
    cold, result = first_call(lambda: jlc.predict(task, deep, sizes))
    warm, scipy = race(lambda: jlc.predict(task, deep, sizes), lambda: [kernel.kappa(p, widths) for p in sizes])
    gap = difference(result.excess_error, [kernel.errors(p, widths)[0] for p in sizes])
    yield Row("The same, 100 layers of different widths", "`brentq` loop", warm, scipy, "s", cold, gap)
