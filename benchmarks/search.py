"""100 problems with five free widths each."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import minimize

import jlc
from benchmarks.baselines import RIDGE, Kernel
from benchmarks.harness import Row, first_call, race, timed

_BOX = (20, 1e5)


def run() -> Iterator[Row]:
    kernel, rng = Kernel(10_000), np.random.default_rng(0)
    sizes, priors = rng.uniform(30, 300, 100), 10 ** rng.uniform(1, 2.5, 100)
    task, starts = kernel.task(), sizes * rng.uniform(1.5, 20, (5, 100))
    model = jlc.RandomFeatures(list(starts), RIDGE, priors)

    def ours() -> jlc.Optimum:
        return jlc.optimize(task, model, sizes, over={"width": _BOX}, metric="gibbs_error")

    def scipy(p: float, prior: float, start: np.ndarray) -> float:
        def error(logs: np.ndarray) -> float:
            return kernel.errors(p, np.exp(logs).tolist(), prior)[1]

        return minimize(error, np.log(start), method="L-BFGS-B", bounds=[np.log(_BOX)] * 5).fun

    cold, best = first_call(ours)
    baseline, values = timed(lambda: [scipy(*case) for case in zip(sizes, priors, starts.T, strict=True)])
    # Only a worse value counts as a difference.
    worse = max(float(np.max(best.value / np.array(values) - 1)), 0)
    yield Row("100 searches over five widths", "SciPy L-BFGS-B", race(ours)[0], baseline, "s", cold, worse)
