"""Means and variances over the trials of any experiment, in memory that does not grow with their number."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import is_concrete, namespace
from jlc.runtime.calls import run
from jlc.runtime.chunks import Runner
from jlc.runtime.compiling import is_eager
from jlc.runtime.notices import FAILED_TRIALS_NAME, with_notices
from jlc.simulation.jobs import Experiment, Jobs, Method, Outcome, batch_size, outcomes, run_block, run_jobs

_SECONDS_WITHOUT_BAR = 1.0


class Tally(NamedTuple):
    """Statistics of shape (setups, quantities, points): counts, means and sums of squared deviations."""

    trials: Array | np.ndarray
    mean: Array | np.ndarray
    squares: Array | np.ndarray

    @staticmethod
    def of(block: Outcome) -> "Tally":
        """Reduce the first axis, that of the trials."""
        xp = namespace(block)
        counted = xp.broadcast_to(block.ok[..., None, :], block.values.shape)
        trials = counted.sum(0).astype(block.values.dtype)
        mean = block.values.sum(0) / xp.maximum(trials, 1)
        deviations = xp.where(counted, block.values - mean, 0)
        return Tally(trials, mean, (deviations**2).sum(0))

    def merge(self, other: "Tally") -> "Tally":
        """The statistics of both sets of trials together."""
        total = self.trials + other.trials
        share = other.trials / (total + (total == 0))
        shift = other.mean - self.mean
        return Tally(total, self.mean + share * shift, self.squares + other.squares + self.trials * share * shift**2)


def average(key: Array, experiments: Sequence[Experiment], trials: int) -> list[Tally]:
    """Tally the trials of each experiment."""
    batched = [(experiment, batch_size(experiment.trial_bytes)) for experiment in experiments]
    if is_eager() and is_concrete(key, [experiment.setups for experiment in experiments]):
        total = trials * sum(len(experiment.wanted) for experiment in experiments)
        with Runner("Simulating", total, quiet_seconds=_SECONDS_WITHOUT_BAR) as runner:
            return [_average_concrete(key, *pair, trials, runner) for pair in batched]
    tallies = []
    for (methods, setups, wanted, layout, _), size in batched:
        tally = run(_average_traced, key, setups, wanted, methods=methods, layout=layout, trials=trials, batch=size)
        tallies.append(with_notices(tally, {FAILED_TRIALS_NAME: wanted & (tally.trials[:, 0] < trials)}))
    return tallies


def _average_concrete(key: Array, experiment: Experiment, batch: int, trials: int, runner: Runner) -> Tally:
    totals: dict[int, Tally] = {}
    for row, block in outcomes(key, experiment, trials, batch, runner):
        totals[row] = totals[row].merge(Tally.of(block)) if row in totals else Tally.of(block)
    return Tally(*map(np.concatenate, zip(*totals.values(), strict=True)))


def _average_traced(
    key: Array, setups: object, wanted: Array, *, methods: tuple[Method, ...], layout: Hashable, trials: int, batch: int
) -> Tally:
    experiment = Experiment(methods, setups, wanted, layout, trial_bytes=0)
    count = len(wanted)
    setups_in_call = _even_share(count, batch)
    trials_in_call = _even_share(trials, batch // setups_in_call)
    capacity = setups_in_call * trials_in_call

    def execute(method: int, jobs: Jobs) -> Outcome:
        return run_jobs(key, *jax.tree.map(jnp.asarray, jobs), **experiment.static(method, capacity))

    def over_trials(rows: Array) -> Array:
        @jax.checkpoint
        def tally(first: Array) -> Tally:
            numbers = first + jnp.arange(trials_in_call)
            return Tally.of(run_block(execute, experiment, rows, numbers, trials, capacity))

        firsts = jnp.arange(0, trials, trials_in_call)
        empty = jax.tree.map(jnp.zeros_like, jax.eval_shape(tally, firsts[0]))
        total, _ = jax.lax.scan(lambda total, first: (total.merge(tally(first)), None), empty, firsts)
        # One array, since JAX 0.10 cannot transpose the enclosing map if one of several outputs is unused.
        return jnp.stack(total)

    rows = np.resize(np.arange(count), (math.ceil(count / setups_in_call), setups_in_call))
    parts = jax.lax.map(over_trials, rows).swapaxes(0, 1)
    return Tally(*(part.reshape(-1, *part.shape[2:])[:count] for part in parts))


def _even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most`, that cover `total`."""
    return math.ceil(total / math.ceil(total / most))
