"""The wait for an answer after the imports: in a first process, in a later one, and warm."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator

import jax
import numpy as np
from scipy.optimize import minimize_scalar

import jlc
from benchmarks import simulation, sweeps, training
from benchmarks.baselines import RIDGE, Kernel
from benchmarks.harness import Row, race, timed

_SIZES = np.geomspace(10, 5000, 200)
_VARIED = [(10_000, [900], _SIZES), (3000, [900, 700], _SIZES[:50]), (301, [50, 100, 200], _SIZES[:37])] * 4


def _curves(cases: list[tuple[int, list[int], np.ndarray]]) -> tuple[Callable[[], object], Callable[[], object]]:
    def ours() -> object:
        return [
            jlc.predict(Kernel(count + index).task(), jlc.RandomFeatures(widths, RIDGE), sizes).excess_error
            for index, (count, widths, sizes) in enumerate(cases)
        ]

    def scipy() -> object:
        kernels = [Kernel(count + index) for index, (count, _, _) in enumerate(cases)]
        return [
            kernel.errors(p, widths) for kernel, (_, widths, sizes) in zip(kernels, cases, strict=True) for p in sizes
        ]

    return ours, scipy


def _slope() -> object:
    task = Kernel(10_000).task()
    return jax.grad(lambda n: jlc.predict(task, jlc.RandomFeatures([n], RIDGE), 300).excess_error)(900.0)


def _best_width() -> object:
    model = jlc.RandomFeatures([900], RIDGE, 30)
    return jlc.optimize(Kernel(10_000).task(), model, 100, over={"width": (200, 1e5)}, metric="gibbs_error").value


def _best_width_by_scipy() -> object:
    kernel = Kernel(10_000)
    return minimize_scalar(lambda x: kernel.errors(100, [np.exp(x)], 30)[1], bounds=np.log([200, 1e5])).fun


def _relu_curve() -> object:
    values = np.arange(1.0, 10_001) ** -0.5
    model = jlc.RandomFeatures([jlc.Layer(2000, jlc.Isotropic(2), 3, "relu")], RIDGE)
    return jlc.predict(jlc.Task(values.size, jlc.Empirical(values / values.mean())), model, _SIZES).excess_error


def _flow() -> object:
    return training.curve(Kernel(training.DIM).task(), jlc.GradientFlow(training.TIMES))


def _two_solves() -> object:
    return [Kernel(10_000).errors(300, [width]) for width in (899, 901)]


# Each has jlc's function, and may have SciPy's.
JOBS: dict[str, tuple[Callable[[], object], ...]] = {
    "A curve of 200 sizes": _curves(_VARIED[:1]),
    "Twelve curves, of other lengths and depths": _curves(_VARIED),
    "A gradient": (_slope, _two_solves),
    "A search": (_best_width, _best_width_by_scipy),
    "A curve for three ReLU layers": (_relu_curve,),
    "Gradient flow at 200 times": (_flow,),
    "A 1000×1000 diagram": (lambda: sweeps.diagram(1000),),
    "A simulated curve at dim 500, 40 trials": (lambda: simulation.experiment(500, RIDGE, 40),),
}


def run() -> Iterator[Row]:
    for case, functions in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            first, warm = _in_new_process(case, 0, folder)
            later, _ = _in_new_process(case, 0, folder)
        yield Row(f"{case}, in a later process", "the first process", later, first)
        yield Row("The same, warm", "the first process", warm, first)
        if len(functions) > 1:
            yield Row("The same, in the first process", "SciPy", first, _in_new_process(case, 1, "off")[0])


def _in_new_process(case: str, side: int, cache: str) -> list[float]:
    """The seconds of the first call, and of a warm one."""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    environment |= {"JAX_ENABLE_X64": str(jax.config.jax_enable_x64), "JLC_CACHE": cache}
    output = subprocess.check_output([sys.executable, "-m", __name__, case, str(side)], env=environment)
    return list(map(float, output.split()))


if __name__ == "__main__":
    job = JOBS[sys.argv[1]][int(sys.argv[2])]
    print(timed(job)[0], *race(job, rounds=1))
