"""Run any trial function for many setups and many keys.

A job is one trial of one setup. Jobs run in calls of a fixed number, so neither the number of trials
nor the number of setups is in the compiled code. A job's key depends on its trial's number alone.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import namespace
from jlc.numerics.vmapping import any_in_batch
from jlc.runtime.chunks import Runner
from jlc.runtime.compiling import Compiled, compiled
from jlc.runtime.hardware import cpu_cores, device_memory

Result = TypeVar("Result")

MOST_STEPS = 10**9
"""Steps are counted in 32 bits."""
_CPU_BATCH_BYTES = 1 << 20
"""A batch on a CPU should stay in the cache."""
_CALL_BYTES = 1 << 24
"""Roughly how much work one call does, between reports of progress."""
_LARGEST_BATCH = 4096
"""A batch is filled up however few the trials are, and this many already occupy an accelerator."""
_STRETCH_SECONDS = 0.25
"""How long a trial of many steps runs, between reports of progress."""
_STRETCH_GROWTH = 32


class Outcome(NamedTuple):
    """A trial's values, of shape (quantities, points), and at which points they can be trusted."""

    values: Array | np.ndarray
    ok: Array | np.ndarray


Method = Callable[..., Outcome]
"""A function at a module's top level, of a key, a setup, the points that are wanted, and a layout."""


class Stepwise(NamedTuple):
    """A trial of many steps, which can pause. Each stage takes a `Method`'s arguments, and then those named here."""

    start: Callable[..., tuple[object, object]]
    """Gives what was drawn, and the state before the first step."""
    advance: Callable[..., object]
    """From what was drawn, a state and a step's number, gives the state after that step or the trial's last."""
    finish: Callable[..., Outcome]
    """From what was drawn and the last state."""
    steps: Callable[..., int]
    """The most steps that any of some concrete setups takes."""

    def __call__(self, *arguments: object) -> Outcome:
        drawn, state = self.start(*arguments)
        return self.finish(*arguments, drawn, self.advance(*arguments, drawn, state, MOST_STEPS))


class Experiment(NamedTuple):
    """What to run. The leaves of `setups`, and `wanted`, have a row for each setup."""

    methods: tuple[Method, ...]
    """They give the same outcome for a key. Each runs only on the trials that those before it could not finish."""
    setups: object
    wanted: Array | np.ndarray
    layout: Hashable
    trial_bytes: int

    def static(self, method: int, batch: int) -> dict[str, Any]:
        """Methods after the first take one job at a time, so that a batch does not pay for one trial."""
        return {"method": self.methods[method], "layout": self.layout, "batch": 1 if method else batch}


class Jobs(NamedTuple):
    """The jobs of one call, each with a row in every leaf."""

    numbers: Array | np.ndarray
    """Of their trials."""
    setups: object
    wanted: Array | np.ndarray


def batch_size(trial_bytes: int) -> int:
    """How many jobs to vectorise on the default device."""
    budget = _CPU_BATCH_BYTES if jax.default_backend() == "cpu" else min(device_memory() / 8, 1 << 32)
    return int(np.clip(budget // trial_bytes, 1, _LARGEST_BATCH))


def outcomes(
    key: Array, experiment: Experiment, trials: int, batch: int, runner: Runner
) -> Iterator[tuple[int, Outcome]]:
    """Every trial of a concrete experiment, in blocks of shape (trials, setups, …), each with its first setup's row."""
    setups = len(experiment.wanted)
    batch_bytes = batch * experiment.trial_bytes
    capacity = batch * int(np.clip(_CALL_BYTES // batch_bytes, 1, 8))
    setups_in_call = min(setups, capacity)
    trials_in_call = capacity // setups_in_call
    caller = _Caller(key, experiment, batch, capacity * experiment.trial_bytes, runner)

    def call(first: tuple[int, int]) -> tuple[int, Outcome]:
        row, number = first
        rows = np.arange(row, min(row + setups_in_call, setups))
        numbers = np.arange(number, min(number + trials_in_call, trials))
        return row, run_block(caller.execute, experiment, rows, numbers, trials, capacity)

    first_rows = range(0, setups, setups_in_call)
    first_numbers = range(0, trials, trials_in_call)
    workers = min(len(first_rows) * len(first_numbers), int(device_memory() / (4 * batch_bytes)))
    firsts = ((row, number) for row in first_rows for number in first_numbers)
    return runner.map(call, firsts, min(workers, cpu_cores()) if workers > 1 else 1)


class _Caller:
    """Calls the compiled programs of one concrete experiment, from any thread, and reports the progress."""

    def __init__(self, key: Array, experiment: Experiment, batch: int, call_bytes: int, runner: Runner) -> None:
        self._key = key
        self._experiment = experiment
        self._batch = batch
        self._runner = runner
        self._programs: dict[Hashable, Compiled] = {}
        # A step reads no more than its trial's memory, so this many steps are brief.
        self._stretch = math.ceil(32 * _CALL_BYTES / call_bytes)

    def execute(self, index: int, jobs: Jobs) -> Outcome | None:
        """The outcome of the method of this index, or `None` if the earlier ones have left it nothing."""
        if index and not jobs.wanted.any():
            return None
        method = self._experiment.methods[index]
        trials = 0 if index else int(np.count_nonzero(jobs.wanted.any(axis=1)))
        if isinstance(method, Stepwise):
            values, ok = self._in_stretches(index, method, jobs, trials)
        else:
            (values, ok), _ = self._call(index, method, jobs)
            self._runner.advance(trials)
        return Outcome(np.asarray(values, np.float64), np.asarray(ok))

    def _in_stretches(self, index: int, method: Stepwise, jobs: Jobs, trials: int) -> Outcome:
        (drawn, state), _ = self._call(index, method.start, jobs)
        steps = max(method.steps(jobs.setups), 1)
        taken = 0
        while taken < steps:
            stretch = min(self._stretch, steps - taken)
            taken += stretch
            until = np.full(len(jobs.numbers), taken, np.int32)
            state, seconds = self._call(index, method.advance, jobs, drawn, state, until)
            self._runner.advance(trials * stretch / steps)
            self._stretch = math.ceil(stretch * _STRETCH_SECONDS / max(seconds, _STRETCH_SECONDS / _STRETCH_GROWTH))
        return self._call(index, method.finish, jobs, drawn, state)[0]

    def _call(self, index: int, function: Callable[..., Result], jobs: Jobs, *more: object) -> tuple[Result, float]:
        """Its result for each job, and the seconds that it ran."""
        arguments = (self._key, *jobs, *more)
        if function not in self._programs:
            static = self._experiment.static(index, self._batch)
            static["method"] = function
            self._programs[function] = compiled(run_jobs, *arguments, **static)
        return self._runner.call(self._programs[function], *arguments)


def run_block(
    execute: Callable[[int, Jobs], Outcome | None],
    experiment: Experiment,
    rows: Array | np.ndarray,
    numbers: Array | np.ndarray,
    trials: int,
    capacity: int,
) -> Outcome:
    """The trials of these numbers for the setups in these rows, as `capacity` jobs. Values that are not ok are 0.

    `execute` takes the index of a method, and the jobs.
    """
    xp = namespace(rows)
    shape = (len(numbers), len(rows))
    job = np.arange(capacity)
    row = rows[job % len(rows)]
    number = numbers[job // len(rows) % len(numbers)].astype(np.int32)
    setups = jax.tree.map(lambda leaf: leaf[row], experiment.setups)
    is_real = (job < math.prod(shape)) & (number < trials)
    wanted = experiment.wanted[row] & is_real[:, None]

    values = xp.zeros(())
    missing = wanted
    for method in range(len(experiment.methods)):
        if outcome := execute(method, Jobs(number, setups, missing)):
            values = xp.where((missing & outcome.ok)[:, None], outcome.values, values)
            missing = missing & ~outcome.ok
    found = Outcome(values, wanted & ~missing)
    return jax.tree.map(lambda leaf: leaf[: math.prod(shape)].reshape(shape + leaf.shape[1:]), found)


def run_jobs(
    key: Array,
    numbers: Array,
    setups: object,
    wanted: Array,
    *more: object,
    method: Callable[..., Result],
    layout: Hashable,
    batch: int,
) -> Result:
    """The compiled program: each job's result, in vectorised batches. A batch with nothing wanted is skipped."""

    def job(number: Array, setup: object, wanted: Array, *more: object) -> Result:
        return method(jax.random.fold_in(key, number), setup, wanted, layout, *more)

    # With `jit`, finding the shapes costs no second trace.
    function = jax.jit(job if batch == 1 else jax.vmap(job))
    batch_axis = () if batch == 1 else (batch,)

    def run_batch(jobs: tuple[object, ...]) -> Result:
        shapes = jax.eval_shape(function, *jobs)
        return jax.lax.cond(any_in_batch(jobs[2]), function, lambda *_: jax.tree.map(jnp.zeros_like, shapes), *jobs)

    def fold(leaf: Array) -> Array:
        return leaf.reshape(len(numbers) // batch, *batch_axis, *leaf.shape[1:])

    def unfold(leaf: Array) -> Array:
        return leaf.reshape(len(numbers), *leaf.shape[1 + len(batch_axis) :])

    return jax.tree.map(unfold, jax.lax.map(run_batch, jax.tree.map(fold, (numbers, setups, wanted, *more))))
