"""Run any trial function for many setups and many keys.

A job is one trial of one setup. Jobs run in calls of a fixed number, so neither the number of trials
nor the number of setups is in the compiled code. A job's key depends on its trial's number alone.
"""

import math
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Numbers, namespace
from jlc.numerics.vmapping import any_in_batch
from jlc.runtime.compiling import compiled
from jlc.runtime.hardware import cpu_cores, device_memory, in_parallel

_CPU_BATCH_BYTES = 1 << 20
"""A batch on a CPU should stay in the cache."""
_CALL_BYTES = 1 << 24
"""Roughly how much work one call does, between reports of progress."""
_LARGEST_BATCH = 4096
"""A batch is filled up however few the trials are, and this many already occupy an accelerator."""


class Outcome(NamedTuple):
    """A trial's values, of shape (quantities, points), and at which points they can be trusted."""

    values: Numbers
    ok: Numbers


Trial = Callable[[Array, Any, Array, Any], Outcome]
"""A function at a module's top level, of a key, a setup, the points that are wanted, and a layout."""


class Experiment(NamedTuple):
    """What to run. The leaves of `setups`, and `wanted`, have a row for each setup."""

    methods: tuple[Trial, ...]
    """They give the same outcome for a key. Each runs only on the trials that those before it could not finish."""
    setups: Any
    wanted: Numbers
    layout: Hashable
    trial_bytes: int

    def static(self, method: int, batch: int) -> dict[str, Any]:
        """Methods after the first take one job at a time, so that a batch does not pay for one trial."""
        return {"method": self.methods[method], "layout": self.layout, "batch": 1 if method else batch}


def batch_size(trial_bytes: int) -> int:
    """How many jobs to vectorise on the default device."""
    budget = _CPU_BATCH_BYTES if jax.default_backend() == "cpu" else min(device_memory() / 8, 1 << 32)
    return int(np.clip(budget // trial_bytes, 1, _LARGEST_BATCH))


def outcomes(key: Array, experiment: Experiment, trials: int, batch: int) -> Iterator[tuple[int, Outcome]]:
    """Every trial of a concrete experiment, in blocks of shape (trials, setups, …), each with its first setup's row."""
    count, batch_bytes = len(experiment.wanted), batch * experiment.trial_bytes
    capacity = batch * int(np.clip(_CALL_BYTES // batch_bytes, 1, 8))
    across = min(count, capacity)
    along = capacity // across
    kernels, compiling = {}, threading.Lock()

    def execute(method: int, *jobs: Any) -> Outcome | None:
        if method and not jobs[-1].any():
            return None
        # Otherwise each thread would compile the kernel for itself.
        with compiling:
            if method not in kernels:
                kernels[method] = compiled(run_jobs, key, *jobs, **experiment.static(method, batch))
                kernels[method].lower(key, *jobs).compile()
        values, ok = kernels[method](key, *jobs)
        return Outcome(np.asarray(values, np.float64), np.asarray(ok))

    def call(first: tuple[int, int]) -> tuple[int, Outcome]:
        rows, numbers = np.arange(first[0], min(first[0] + across, count)), np.arange(first[1], first[1] + along)
        return first[0], run_block(execute, experiment, rows, numbers[numbers < trials], trials, capacity)

    rows, numbers = range(0, count, across), range(0, trials, along)
    workers = min(len(rows) * len(numbers), int(device_memory() / (4 * batch_bytes)))
    firsts = ((row, number) for row in rows for number in numbers)
    return in_parallel(call, firsts, min(workers, cpu_cores()) if workers > 1 else 1)


def run_block(
    execute: Callable[..., Outcome | None],
    experiment: Experiment,
    rows: Numbers,
    numbers: Numbers,
    trials: int,
    capacity: int,
) -> Outcome:
    """The trials of these numbers for the setups in these rows, as `capacity` jobs. Values that are not ok are 0.

    `execute` takes the index of a method, and the arrays that follow the key in `run_jobs`.
    """
    xp, jobs, shape = namespace(rows), np.arange(capacity), (len(numbers), len(rows))
    row, number = rows[jobs % shape[1]], numbers[jobs // shape[1] % shape[0]].astype(np.int32)
    setups = jax.tree.map(lambda leaf: leaf[row], experiment.setups)
    wanted = experiment.wanted[row] & ((jobs < math.prod(shape)) & (number < trials))[:, None]

    values, missing = 0.0, wanted
    for method in range(len(experiment.methods)):
        if outcome := execute(method, number, setups, missing):
            values, missing = xp.where((missing & outcome.ok)[:, None], outcome.values, values), missing & ~outcome.ok
    found = Outcome(values, wanted & ~missing)
    return jax.tree.map(lambda leaf: leaf[: math.prod(shape)].reshape(shape + leaf.shape[1:]), found)


def run_jobs(
    key: Array, numbers: Array, setups: Any, wanted: Array, *, method: Trial, layout: Hashable, batch: int
) -> Outcome:
    """The compiled kernel: each job's outcome, in vectorised batches. A batch with nothing wanted is skipped."""

    def job(number: Array, setup: Any, wanted: Array) -> Outcome:
        return method(jax.random.fold_in(key, number), setup, wanted, layout)

    # With `jit`, finding the shapes costs no second trace.
    function, axis = (jax.jit(job), ()) if batch == 1 else (jax.jit(jax.vmap(job)), (batch,))

    def run_batch(jobs: tuple[Any, ...]) -> Outcome:
        shapes = jax.eval_shape(function, *jobs)
        return jax.lax.cond(any_in_batch(jobs[2]), function, lambda *_: jax.tree.map(jnp.zeros_like, shapes), *jobs)

    def fold(leaf: Array) -> Array:
        return leaf.reshape(len(leaf) // batch, *axis, *leaf.shape[1:])

    batches = jax.lax.map(run_batch, jax.tree.map(fold, (numbers, setups, wanted)))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[1 + len(axis) :]), batches)
