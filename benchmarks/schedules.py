"""One pass with momentum 0.9 and a cosine schedule, on 400 eigenvalues, against taking every step of its recursion."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jlc
from benchmarks.harness import Row, difference, first_call, race

DIM = 400
NOISE = 0.1
RATE = 0.02
BATCH = 4
MOMENTUM = 0.9
VALUES = np.arange(1.0, DIM + 1) ** -1.5
POWER = np.arange(1.0, DIM + 1) ** -2


def predicted(steps: float) -> np.ndarray:
    model = jlc.Linear(training=jlc.SGD(steps, RATE, BATCH, MOMENTUM, "cosine"))
    return np.asarray(jlc.predict(jlc.Task.from_power_law(1.5, 2, NOISE, DIM), model, np.inf).excess_error)


@jax.jit
def every_step(steps: int) -> jax.Array:
    """The second moments of each mode, in one compiled loop."""

    def step(number: int, moments: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        A, C, U = moments
        g = RATE * jnp.cos(np.pi * number / (2 * steps)) ** 2 * VALUES
        U = (1 + 1 / BATCH) * A + 2 * MOMENTUM * C + MOMENTUM**2 * U + (A.sum() + NOISE) / BATCH
        drift = A + MOMENTUM * C
        return A - 2 * g * drift + g * g * U, drift - g * U, U

    return jax.lax.fori_loop(0, steps, step, (jnp.asarray(POWER), jnp.zeros(DIM), jnp.zeros(DIM)))[0].sum()


def run() -> Iterator[Row]:
    cold, value = first_call(partial(predicted, 1e6))
    gap = difference(value, every_step(10**6))
    short, middle, long, stepped = race(
        *(partial(predicted, steps) for steps in (1e4, 1e6, 1e12)), partial(every_step, 10**6), rounds=3
    )
    yield Row(
        "A schedule with momentum, 10⁶ steps", "Every step of the recursion, jitted", middle, stepped, "s", cold, gap
    )
    yield Row("The same, 10¹² steps", "10⁴ steps", long, short)
