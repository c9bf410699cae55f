"""One pass with momentum 0.9 and a cosine schedule, on 400 eigenvalues, against taking every step of its recursion."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

import jlc
from benchmarks.harness import Row, difference, first_call, race, timed

DIM = 400
NOISE = 0.1
RATE = 0.02
BATCH = 4
MOMENTUM = 0.9
VALUES = np.arange(1.0, DIM + 1) ** -1.5
POWER = np.arange(1.0, DIM + 1) ** -2
START = (POWER, np.zeros(DIM), np.zeros(DIM))
RATES = RATE * np.cos(np.pi / 2 * np.arange(10**6) / 10**6) ** 2
Moments = tuple[np.ndarray, np.ndarray, np.ndarray]


def predicted(steps: float) -> np.ndarray:
    model = jlc.Linear(training=jlc.SGD(steps, RATE, BATCH, MOMENTUM, "cosine"))
    return np.asarray(jlc.predict(jlc.Task.from_power_law(1.5, 2, NOISE, DIM), model, np.inf).excess_error)


def _step(rate: float, moments: Moments) -> Moments:
    """Of each mode's second moments."""
    A, C, U = moments
    g = rate * VALUES
    U = (1 + 1 / BATCH) * A + 2 * MOMENTUM * C + MOMENTUM**2 * U + (A.sum() + NOISE) / BATCH
    drift = A + MOMENTUM * C
    return A - 2 * g * drift + g * g * U, drift - g * U, U


def in_numpy() -> float:
    moments = START
    for rate in RATES:
        moments = _step(rate, moments)
    return moments[0].sum()


@jax.jit
def jitted(rates: np.ndarray) -> jax.Array:
    return jax.lax.scan(lambda moments, rate: (_step(rate, moments), None), START, rates)[0][0].sum()


def run() -> Iterator[Row]:
    cold, value = first_call(partial(predicted, RATES.size))
    looped, exact = timed(in_numpy)
    jitted(RATES)
    runs = (partial(predicted, steps) for steps in (1e4, RATES.size, 1e12))
    short, middle, long, compiled = race(*runs, partial(jitted, RATES), rounds=3)
    case = "A schedule with momentum, 10⁶ steps"
    yield Row(case, "Every step of the recursion, in NumPy", middle, looped, "s", cold, difference(value, exact))
    yield Row("The same", "Every step, in one jitted loop", middle, compiled)
    yield Row("The same, 10¹² steps", "10⁴ steps", long, short)
