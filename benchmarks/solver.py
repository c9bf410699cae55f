"""One curve from `predict`."""

from collections.abc import Iterator

import numpy as np

import jlc
from benchmarks.baselines import RIDGE, Kernel
from benchmarks.harness import Row, difference, first_call, race


def run() -> Iterator[Row]:
    kernel, sizes, model = Kernel(10_000), np.geomspace(10, 5000, 200), jlc.Linear(RIDGE)
    task, huge = kernel.task(), Kernel(1_000_000).task()
    cold, result = first_call(lambda: jlc.predict(task, model, sizes))
    jlc.predict(huge, model, sizes)
    scipy, warm, built, large = race(
        lambda: kernel.linear_kappa(sizes),
        lambda: jlc.predict(task, model, sizes),
        lambda: jlc.predict(kernel.task(), model, sizes),
        lambda: jlc.predict(huge, model, sizes),
        rounds=10,
    )
    gap = difference(result.kappa[:, 0] / task.dim, kernel.linear_kappa(sizes))
    yield Row("Curve of 200 sizes, 10⁴ eigenvalues", "SciPy `find_root`", warm, scipy, "s", cold, gap)
    yield Row("The same, building and compressing the task", "SciPy `find_root`", built, scipy)
    yield Row("The same, 10⁶ eigenvalues", "10⁴ eigenvalues", large, warm)

    widths = np.linspace(3000, 9000, 100).tolist()
    deep = jlc.RandomFeatures(widths, RIDGE)
    cold, result = first_call(lambda: jlc.predict(task, deep, sizes))
    warm, scipy = race(lambda: jlc.predict(task, deep, sizes), lambda: [kernel.kappa(p, widths) for p in sizes])
    gap = difference(result.excess_error, [kernel.errors(p, widths)[0] for p in sizes])
    yield Row("The same, 100 layers of different widths", "`brentq` loop", warm, scipy, "s", cold, gap)
