"""Curves of 200 times or step counts, for one layer of width 1,000 on 4,000 eigenvalues and 2,000 samples."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import jlc
from benchmarks.baselines import NOISE, Kernel
from benchmarks.harness import Row, difference, first_call, race

DIM, WIDTH, SAMPLES, RATE = 4000, 1000, 2000, 0.2
TIMES = np.geomspace(1, 1e6, 200)


def curve(task: jlc.Task, training: jlc.GradientFlow | jlc.SGD, n_samples: float = SAMPLES) -> np.ndarray:
    return np.asarray(jlc.predict(task, jlc.RandomFeatures([WIDTH], training=training), n_samples).excess_error)


def real_flow(kernel: Kernel, rng: np.random.Generator) -> np.ndarray:
    """One draw of the data and the layer, and the exact flow from `eigh` of the Hessian."""
    mixing = np.sqrt(kernel.values / WIDTH)[:, None] * rng.standard_normal((DIM, WIDTH))
    inputs, target = rng.standard_normal((SAMPLES, DIM)), np.sqrt(kernel.power)
    features, labels = inputs @ mixing, inputs @ target + np.sqrt(NOISE) * rng.standard_normal(SAMPLES)
    values, vectors = np.linalg.eigh(features.T @ features / SAMPLES)
    fit = vectors.T @ (features.T @ labels) / SAMPLES / values
    readouts = vectors @ (fit[:, None] * -np.expm1(-values[:, None] * TIMES))
    return ((mixing @ readouts - target[:, None]) ** 2).sum(0)


def run() -> Iterator[Row]:
    kernel, flow = Kernel(DIM), jlc.GradientFlow(TIMES)
    real = partial(real_flow, kernel, np.random.default_rng(0))
    short, long = (partial(curve, task, flow) for task in (kernel.task(), Kernel(10**6).task()))
    cold, theory = first_call(short)
    long()
    ours, longer, baseline = race(short, long, real, rounds=3)
    # The difference is from the mean of real runs, so it is their scatter.
    gap = difference(theory, np.mean([real() for _ in range(8)], axis=0))
    yield Row("Gradient flow at 200 times, 4,000 eigenvalues", "One real run by `eigh`", ours, baseline, "s", cold, gap)
    yield Row("The same, 10⁶ eigenvalues", "4,000 eigenvalues", longer, ours)

    listed = jlc.Task.from_kernel(kernel.values, kernel.power, NOISE)
    for name, batch, n_samples in ("Gradient descent", None, SAMPLES), ("One pass", 1, np.inf), ("SGD", 1, SAMPLES):
        steps = partial(curve, listed, jlc.SGD(np.rint(TIMES / RATE), RATE, batch), n_samples)
        cold, _ = first_call(steps)
        yield Row(f"{name} at 200 step counts", "The same real flow", race(steps, rounds=3)[0], baseline, "s", cold)
