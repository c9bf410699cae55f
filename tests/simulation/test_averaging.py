"""The driver, with trial functions that are not fits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jlc.simulation.averaging import average
from jlc.simulation.jobs import Experiment, Outcome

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
def test_only_the_trials_that_fail_are_run_again(batch, traced):
    experiment, shares = Experiment((partly, mostly), SHIFTS, np.ones((5, 1), bool), None, 1 << 23), []
    RETRIED.clear()

    def tally(key):
        return average(key, experiment, TRIALS, batch, shares.append)

    counts, means, squares = (np.ravel(part) for part in (jax.jit(tally) if traced else tally)(KEY))
    values = np.array([jax.random.uniform(jax.random.fold_in(KEY, number)) for number in range(TRIALS)])
    kept = values[values > 0.1]
    assert 0 < kept.size < TRIALS
    assert_array_equal(counts, kept.size)
    assert_allclose(means, kept.mean() + SHIFTS)
    assert_allclose(squares, kept.size * kept.var())
    assert traced or sum(shares) == pytest.approx(1)
    jax.effects_barrier()
    assert_array_equal(np.unique(RETRIED), np.unique(values[values <= 0.3]))
