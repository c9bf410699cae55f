"""The driver, with trial functions that are not fits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jlc.runtime.chunks import Runner
from jlc.simulation import averaging
from jlc.simulation.jobs import Experiment, Outcome, Stepwise, outcomes

KEY, SHIFTS, TRIALS = jax.random.key(0), np.arange(5.0), 23
RETRIED = []


def partly(key, shift, wanted, layout):
    value = jax.random.uniform(key)
    return Outcome(jnp.full((1, 1), value + shift), (value > 0.3)[None])


def mostly(key, shift, wanted, layout):
    value = jax.random.uniform(key)
    jax.debug.callback(RETRIED.append, value)
    return Outcome(jnp.full((1, 1), value + shift), (value > 0.1)[None])


@pytest.mark.parametrize(("batch", "traced"), [(2, False), (16, False), (4, True)])
def test_only_the_trials_that_fail_are_run_again(batch, traced, monkeypatch):
    monkeypatch.setattr(averaging, "batch_size", lambda trial_bytes: batch)
    experiment = Experiment((partly, mostly), SHIFTS, np.ones((5, 1), bool), None, 1 << 23)
    RETRIED.clear()

    def tally(key):
        return averaging.average(key, [experiment], TRIALS)[0]

    counts, means, squares = (np.ravel(part) for part in (jax.jit(tally) if traced else tally)(KEY))
    values = np.array([jax.random.uniform(jax.random.fold_in(KEY, number)) for number in range(TRIALS)])
    kept = values[values > 0.1]
    assert 0 < kept.size < TRIALS
    assert_array_equal(counts, kept.size)
    assert_allclose(means, kept.mean() + SHIFTS)
    assert_allclose(squares, kept.size * kept.var())
    jax.effects_barrier()
    assert_array_equal(np.unique(RETRIED), np.unique(values[values <= 0.3]))


COUNTING = Stepwise(
    start=lambda key, steps, wanted, layout: (jnp.ones(()), jnp.zeros((), jnp.int32)),
    advance=lambda key, steps, wanted, layout, drawn, taken, until: jnp.minimum(steps, until),
    finish=lambda key, steps, wanted, layout, drawn, taken: Outcome(jnp.full((1, 1), drawn * taken), wanted),
    steps=lambda steps: int(steps.max()),
)


def test_progress_is_reported_within_a_long_trial_and_adds_up():
    steps, reports = np.array([10**6, 7], np.int32), []

    class Recording(Runner):
        def advance(self, trials):
            reports.append(trials)

    experiment = Experiment((COUNTING,), steps, np.ones((2, 1), bool), None, 1 << 20)
    ((_, block),) = outcomes(KEY, experiment, 3, 2, Recording("test", 15))
    assert_array_equal(block.values[..., 0, 0], [steps] * 3)
    assert sum(reports) == pytest.approx(6) and np.count_nonzero(reports) > 1

    reports.clear()
    list(
        outcomes(
            KEY, Experiment((partly, mostly), SHIFTS, np.ones((5, 1), bool), None, 1 << 23), 3, 2, Recording("test", 15)
        )
    )
    assert sum(reports) == 15
