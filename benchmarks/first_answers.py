"""The wait for a first answer: a new process for each job, with no compilation cache, timed after its imports."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from scipy.optimize import minimize_scalar

import jlc
from benchmarks.baselines import RIDGE, Kernel
from benchmarks.harness import Row

_SIZES = np.geomspace(10, 5000, 200)
_VARIED = [(10_000, [900], _SIZES), (3000, [900, 700], _SIZES[:50]), (301, [50, 100, 200], _SIZES[:37])] * 4


def _curves(cases: list[tuple[int, list[int], np.ndarray]]) -> tuple[Callable[[], Any], Callable[[], Any]]:
    def ours() -> Any:
        return [
            jlc.predict(Kernel(count + index).task(), jlc.RandomFeatures(widths, RIDGE), sizes).excess_error
            for index, (count, widths, sizes) in enumerate(cases)
        ]

    def scipy() -> Any:
        kernels = [Kernel(count + index) for index, (count, _, _) in enumerate(cases)]
        return [
            kernel.errors(p, widths) for kernel, (_, widths, sizes) in zip(kernels, cases, strict=True) for p in sizes
        ]

    return ours, scipy


def _slope() -> Any:
    task = Kernel(10_000).task()
    return jax.grad(lambda n: jlc.predict(task, jlc.RandomFeatures([n], RIDGE), 300).excess_error)(900.0)


def _best_width() -> Any:
    model = jlc.RandomFeatures([900], RIDGE, 30)
    return jlc.optimize(Kernel(10_000).task(), model, 100, over={"width": (200, 1e5)}, metric="gibbs_error").value


def _best_width_by_scipy() -> Any:
    kernel = Kernel(10_000)
    return minimize_scalar(lambda x: kernel.errors(100, [np.exp(x)], 30)[1], bounds=np.log([200, 1e5])).fun


JOBS = {
    "A first curve of 200 sizes": ("`brentq` loop", *_curves(_VARIED[:1])),
    "Twelve first curves, of other lengths and depths": ("`brentq` loop", *_curves(_VARIED)),
    "A first gradient": ("two `brentq` solves", _slope, lambda: [Kernel(10_000).errors(300, [n]) for n in (899, 901)]),
    "A first search": ("`minimize_scalar`", _best_width, _best_width_by_scipy),
}


def run() -> Iterator[Row]:
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    environment["JAX_ENABLE_X64"] = str(jax.config.jax_enable_x64)
    for case, (against, *_) in JOBS.items():
        commands = ([sys.executable, "-m", __name__, case, side] for side in "12")
        ours, scipy = (float(subprocess.check_output(command, env=environment)) for command in commands)
        yield Row(case, against, ours, scipy)


if __name__ == "__main__":
    job, _ = JOBS[sys.argv[1]][int(sys.argv[2])], jlc.Task
    start = time.perf_counter()
    jax.block_until_ready(job())
    print(time.perf_counter() - start)
