"""How far the solver's inner loop, the sums over nodes, is from the machine's arithmetic limit."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.baselines import Kernel
from benchmarks.harness import Row, race, timed
from jlc.numerics.arrays import matmul
from jlc.numerics.measures import Usage

_STEPS = 200
_OPERATIONS_PER_NODE = 12
"""Scaling s (1), b (3), a (1), ab (1), and three weighted sums (6). The division counts as one."""


def run() -> Iterator[Row]:
    task = Kernel(10_000).task()
    measure = task.spectrum._measure(task._listed_teacher())[0]
    odds = jnp.asarray(np.geomspace(1e-2, 1e3, 512 if jax.default_backend() == "cpu" else 1 << 18))
    matrix = jnp.ones((2048, 2048))

    @jax.jit
    @jax.vmap
    def iterate(odds: jax.Array) -> jax.Array:
        usage = Usage(1 / (1 + odds), odds / (1 + odds))
        return jax.lax.fori_loop(0, _STEPS, lambda _, estimate: measure.improve(estimate, usage), measure.start()).h

    square = jax.jit(lambda m: matmul(m, m))
    cold, _ = timed(lambda: iterate(odds))
    square(matrix)
    loop, product = race(lambda: iterate(odds), lambda: square(matrix))
    operations = _STEPS * odds.size * measure.nodes.size * _OPERATIONS_PER_NODE
    yield Row(
        "Inner loop, an operation", "a large matrix product", loop / operations, product / (2 * 2048**3), "s", cold
    )
