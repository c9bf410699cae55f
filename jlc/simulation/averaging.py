"""Means and variances over the trials of any experiment, in memory that does not grow with their number."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Numbers, is_concrete, namespace
from jlc.runtime.compiling import is_eager, run
from jlc.simulation.jobs import Experiment, Outcome, Trial, batch_size, outcomes, run_block, run_jobs


class Tally(NamedTuple):
    """Statistics of shape (setups, quantities, points): counts, means and sums of squared deviations."""

    trials: Numbers
    mean: Numbers
    squares: Numbers

    @staticmethod
    def of(block: Outcome) -> "Tally":
        """Reduce the first axis, that of the trials."""
        xp, values = namespace(block), block.values
        counted = xp.broadcast_to(block.ok[..., None, :], values.shape)
        trials = counted.sum(0).astype(values.dtype)
        mean = values.sum(0) / xp.maximum(trials, 1)
        return Tally(trials, mean, (xp.where(counted, values - mean, 0) ** 2).sum(0))

    def merge(self, other: "Tally") -> "Tally":
        total, shift = self.trials + other.trials, other.mean - self.mean
        share = other.trials / (total + (total == 0))
        return Tally(total, self.mean + share * shift, self.squares + other.squares + self.trials * share * shift**2)


def average(
    key: Array, experiment: Experiment, trials: int, batch: int | None, advance: Callable[[float], None]
) -> Tally:
    """Tally the trials, `batch` at a time. `advance` gets each finished share of them, unless they are traced."""
    methods, setups, wanted, layout, trial_bytes = experiment
    batch = batch or batch_size(trial_bytes)
    if not (is_eager() and is_concrete(key, setups)):
        return run(_average_traced, key, setups, wanted, methods=methods, layout=layout, trials=trials, batch=batch)
    totals: dict[int, Tally] = {}
    for row, block in outcomes(key, experiment, trials, batch):
        totals[row] = totals[row].merge(Tally.of(block)) if row in totals else Tally.of(block)
        advance(math.prod(block.ok.shape[:2]) / (trials * len(wanted)))
    return Tally(*map(np.concatenate, zip(*totals.values(), strict=True)))


def _average_traced(
    key: Array, setups: Any, wanted: Array, *, methods: tuple[Trial, ...], layout: Hashable, trials: int, batch: int
) -> Tally:
    experiment, count = Experiment(methods, setups, wanted, layout, 0), len(wanted)
    across = _even_share(count, batch)
    along = _even_share(trials, batch // across)

    def execute(method: int, *jobs: Any) -> Outcome:
        return run_jobs(key, *jobs, **experiment.static(method, across * along))

    def over_trials(rows: Array) -> Array:
        @jax.checkpoint
        def tally(first: Array) -> Tally:
            return Tally.of(run_block(execute, experiment, rows, first + jnp.arange(along), trials, across * along))

        firsts = jnp.arange(0, trials, along)
        empty = jax.tree.map(jnp.zeros_like, jax.eval_shape(tally, firsts[0]))
        # One array, since JAX 0.10 cannot transpose the enclosing map if one of several outputs is unused.
        return jnp.stack(jax.lax.scan(lambda total, first: (total.merge(tally(first)), None), empty, firsts)[0])

    parts = jax.lax.map(over_trials, np.resize(np.arange(count), (math.ceil(count / across), across)))
    return Tally(*(part.reshape(-1, *part.shape[2:])[:count] for part in parts.swapaxes(0, 1)))


def _even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most`, that cover `total`."""
    return math.ceil(total / math.ceil(total / most))
