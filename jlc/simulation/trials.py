"""`simulate`: run trials in batches, and average them."""

import math
import warnings
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Numbers, is_concrete, namespace, on_host, precision
from jlc.numerics.marks import mark
from jlc.numerics.records import Record
from jlc.problem.checks import count, random_key
from jlc.problem.models import Model
from jlc.problem.tasks import Task
from jlc.runtime.hardware import cpu_cores, device_memory, in_parallel
from jlc.simulation.drawing import draw
from jlc.simulation.experiment import Layout, Setup
from jlc.simulation.fitting import fit
from jlc.simulation.planning import Group, plan

_CPU_BATCH_BYTES = 1 << 20
"""A batch on a CPU should stay in the cache."""
_BLOCK_BYTES = 1 << 24
"""Roughly how much work one call does, between reports of progress."""


class Simulation(Record):
    """Means over trials, each with its standard error. The errors are those of `Prediction`."""

    excess_error: Array
    excess_error_se: Array
    gibbs_error: Array
    gibbs_error_se: Array
    test_error: Array
    test_error_se: Array
    train_error: Array
    train_error_se: Array
    failed: Array
    """How many trials could not be computed. The means leave them out."""


class _Tally(NamedTuple):
    """Running statistics of the excess, Gibbs and training errors."""

    count: Numbers
    mean: Numbers
    squares: Numbers

    def merge(self, other: "_Tally") -> "_Tally":
        total, shift = self.count + other.count, other.mean - self.mean
        share = other.count / (total + (total == 0))
        return _Tally(total, self.mean + share * shift, self.squares + other.squares + self.count * share * shift**2)


def simulate(key: Array, task: Task, model: Model, n_samples: Any, *, trials: int = 100) -> Simulation:
    """Draw data and weights `trials` times, fit, and average the errors.

    Arguments broadcast as in `predict`. Sizes and depths must be concrete whole numbers; the
    rest can be traced. Smaller training sets are prefixes of the largest, so the points of a
    curve are unbiased but correlated.

    >>> result = simulate(jax.random.key(0), Task(dim=20), jlc.Linear(), 10, trials=400)
    >>> bool(abs(result.excess_error - 0.5) < 3 * result.excess_error_se)
    True
    """
    return run_trials(key, task, model, n_samples, trials)


def run_trials(
    key: Array,
    task: Task,
    model: Model,
    n_samples: Any,
    trials: int,
    *,
    batch: int | None = None,
    advance: Callable[[float], None] = lambda share: None,
) -> Simulation:
    """`simulate`, with a choice of batch size, and a call with each finished share of the work."""
    key, trials = random_key(key), count("trials", trials)
    task, model = on_host((task, model))
    groups, positions = plan(task, model, n_samples)
    if not groups:
        return Simulation(*(jnp.zeros(positions.shape, dtype) for dtype in [float] * 8 + [jnp.int32]))
    tallies = [_run_group(key, group, trials, batch, lambda share: advance(share / len(groups))) for group in groups]

    xp = namespace(tallies)
    done, mean, squares = (
        xp.concatenate([leaf.swapaxes(0, 1).reshape(3, -1) for leaf in leaves], axis=1)[:, positions]
        for leaves in zip(*tallies, strict=True)
    )
    failed = (trials - done[0]).astype(np.int32)
    if xp is np and failed.any():
        _warn(failed, trials)
    variance = squares / xp.maximum(done * (done - 1), 1)
    error = xp.where(variance > 0, xp.sqrt(xp.where(variance > 0, variance, 1)), 0)
    mean = xp.where(done > 0, mean, np.nan) if xp is np else mark(mean, done > 0, np.nan)
    error = xp.where(done > 1, error, np.nan)
    test = mean[0] + task.noise_variance
    fields = (mean[0], error[0], mean[1], error[1], test, error[0], mean[2], error[2])
    return Simulation(*map(jnp.asarray, (*fields, failed)))


def _warn(failed: np.ndarray, trials: int) -> None:
    remedy = "use a larger ridge"
    if precision().bits == 32:
        remedy = 'switch on float64 with jax.config.update("jax_enable_x64", True), or ' + remedy
    warnings.warn(
        f"up to {failed.max()} of {trials} trials failed at {np.count_nonzero(failed)} of {failed.size} points, and "
        f"the means leave them out (see `failed`). They are too ill-conditioned for float{precision().bits}: {remedy}",
        RuntimeWarning,
        stacklevel=4,
    )


def _run_group(key: Array, group: Group, trials: int, batch: int | None, advance: Callable[[float], None]) -> _Tally:
    setups, layout, trial_bytes = group
    if batch is None:
        budget = _CPU_BATCH_BYTES if jax.default_backend() == "cpu" else min(device_memory() / 8, 1 << 32)
        batch = int(min(max(budget // trial_bytes, 1), trials))
    # Under a transformation even concrete arguments give traced results, which threads cannot share.
    if not is_concrete(key, setups, jnp.zeros(()) + 0):
        return _run_block(key, setups, 0, trials, layout, batch, math.ceil(trials / batch))

    batches = max(1, min(_BLOCK_BYTES // (batch * trial_bytes * len(setups.valid)), 8))
    setups = jax.device_put(setups)

    def block(first: int) -> _Tally:
        tally = _run_block(key, setups, first, trials, layout, batch, batches)
        tally = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), tally)
        advance(min(batch * batches, trials - first) / trials)
        return tally

    firsts = range(0, trials, batch * batches)
    workers = int(max(1, min(cpu_cores(), len(firsts), device_memory() / (4 * batch * trial_bytes))))
    if workers > 1:
        _run_block.lower(key, setups, 0, trials, layout, batch, batches).compile()
    return reduce(_Tally.merge, in_parallel(block, firsts, workers))


@partial(jax.jit, static_argnums=(4, 5, 6))
def _run_block(key: Array, setups: Setup, first: int, trials: int, layout: Layout, batch: int, batches: int) -> _Tally:
    """Trials from `first` on. Each has its own key, so the batching cannot change what is drawn."""

    def run_setup(setup: Setup) -> _Tally:
        names = ("teacher", "noise_variance", "ridge", "prior_variance")
        setup = setup._replace(**{name: mark(getattr(setup, name), setup.valid, 1.0) for name in names})

        def trial(index: Array) -> _Tally:
            outcome = fit(draw(jax.random.fold_in(key, index), setup, layout), setup, layout)
            counted = jnp.broadcast_to(outcome.ok & setup.valid & (index < trials), (3, *outcome.ok.shape))
            values = jnp.where(counted, jnp.stack(outcome[:3]), 0)
            return _Tally(counted.astype(float), values, jnp.zeros_like(values))

        @jax.checkpoint
        def add_batch(tally: _Tally, indices: Array) -> tuple[_Tally, None]:
            if batch == 1:
                return tally.merge(trial(indices[0])), None
            return jax.lax.scan(lambda sofar, one: (sofar.merge(one), None), tally, jax.vmap(trial)(indices))

        empty = _Tally(*[jnp.zeros((3, *setup.n_samples.shape))] * 3)
        indices = first + jnp.arange(batches * batch, dtype=jnp.int32).reshape(batches, batch)
        return jax.lax.scan(add_batch, empty, indices)[0]

    return jax.lax.map(run_setup, setups)
