import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlc


def needed(noise, target, ridge=0.0):
    return jlc.samples_needed(jlc.Task(100, noise_variance=noise), jlc.Linear(ridge), target, metric="excess_error")


def test_a_dip_before_the_peak_does_not_count():
    # Past the pole the error is η²·d/(p − d). Without noise it is 1 − p/d, and then 0.
    noise, target = np.array([0.01, 1, 1, 0, 0, 0]), np.array([0.5, 1e-6, 0, 0.25, 0, 2])
    assert_allclose(needed(noise, target, np.zeros(6)), [102, 100 + 1e8, np.inf, 75, 100, 0], rtol=1e-12)


def test_a_peak_that_barely_exceeds_the_target():
    sizes = np.linspace(50, 200, 300_001)
    errors = np.asarray(jlc.predict(jlc.Task(100, noise_variance=0.25), jlc.Linear(0.01), sizes).excess_error)
    targets = errors.max() * np.array([0.5, 0.9, 0.999, 1 - 1e-7, 1 + 1e-7, 2])
    expected = [sizes[errors > target].max(initial=0) for target in targets]
    assert_allclose(needed(np.full(6, 0.25), targets, np.full(6, 0.01)), expected, atol=1e-3)


def test_a_bottleneck_puts_a_floor_under_the_error():
    result = jlc.samples_needed(jlc.Task(100), jlc.RandomFeatures([40]), [0.59, 0.8], metric="test_error")
    assert_allclose(result, [np.inf, 160], rtol=1e-12)


@pytest.mark.slow
def test_derivatives():
    gradient = jax.jit(jax.vmap(jax.grad(needed, (0, 1))))(np.array([2.0, 2.0]), np.array([0.5, 0.0]))
    assert_allclose(gradient, [[200, 0], [-800, 0]], rtol=1e-9)


def test_a_count_beyond_the_precision_is_not_called_endless(float32):
    """The error is 100/(p − 100), so the second target is met at 10¹⁴ samples, and the third never."""
    with pytest.warns(RuntimeWarning, match="jax_enable_x64"):
        assert_allclose(needed(1.0, np.array([1e-4, 1e-12, 0])), [1_000_100, np.nan, np.inf], rtol=1e-5)


@pytest.mark.slow
def test_an_error_that_underflows_has_not_met_a_target_of_zero(float32):
    """Without noise the error falls as (ridge·d/p)², so it is never 0."""
    with pytest.warns(RuntimeWarning, match="jax_enable_x64"):
        assert np.isnan(needed(0.0, 0.0, 1e-20))
