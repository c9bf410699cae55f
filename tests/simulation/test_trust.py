"""Where `simulate` could give a wrong number, it gives the right one, or NaN and a reason."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_array_less

import jlc
from jlc import SGD, Empirical, GradientFlow, Isotropic, Layer, Linear, RandomFeatures, Shift, Task

pytestmark = pytest.mark.slow
KEY = jax.random.key(0)


@pytest.mark.parametrize("traced", [False, True])
def test_long_sums_of_small_products(traced):
    """XLA 0.10.2 miscompiles some past 16,384 rows, and a caller's `jit` takes none of our options."""

    def simulate(key):
        return jlc.simulate(key, Task(3, teacher=1), Linear(training=SGD([1, 2, 3], 0.1, 4)), 20_001, trials=2)

    result = jax.jit(simulate)(KEY) if traced else simulate(KEY)
    # Without noise, so many rows measure the excess error to √(2/20,001) in each trial.
    assert_allclose(result.train_error, result.excess_error, rtol=4 * 20_001**-0.5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("covariance", [np.ones((2, 2)), np.diag([3.0, 0]), np.array([3.0, 0])], ids=str)
def test_a_traced_singular_test_covariance(covariance):
    def error(covariance):
        task = Task(8, Empirical([2, 1]), [1, -2], 0.1, Shift(covariance))
        return jlc.simulate(KEY, task, RandomFeatures([12], 0.1), 5, trials=3).excess_error

    value, gradient = jax.jit(jax.value_and_grad(error))(covariance)
    # Two programs may round the float32 variates differently.
    assert_allclose(value, error(covariance), rtol=1e-6)
    # The error is linear in the test covariance.
    change = np.array([[1, -0.5], [-0.5, 2]]) if covariance.ndim == 2 else np.array([1.0, 2])
    assert_allclose((gradient * change).sum(), error(change), rtol=1e-6)
    assert np.isnan(jax.jit(error)(-covariance))


def test_a_mean_that_lacks_its_failed_trials_is_nan():
    def simulate(rate):
        return jlc.simulate(KEY, Task(8, noise_variance=0.1), Linear(training=SGD(200, rate)), 8, trials=20)

    # The largest eigenvalue is 0.4 in a typical draw, so some of these runs diverge and others do not.
    rates = np.array([1, 5.0])
    with pytest.warns(RuntimeWarning, match="1 of 2 simulated points are NaN") as caught:
        eager = simulate(rates)
    assert [warning.filename for warning in caught] == [__file__]
    for result in eager, jax.jit(simulate)(rates):
        assert result.failed[0] == 0 < result.failed[1] < 20
        for field in result.excess_error, result.excess_error_se, result.test_error, result.train_error:
            assert_array_equal(np.isnan(field), [False, True])


@pytest.mark.exhaustive
def test_a_traced_number_out_of_range_spoils_its_own_point_and_every_derivative_there():
    def error(numbers):
        time, scale, test_noise = numbers
        task = Task(6, teacher=1, test=Shift(noise_variance=test_noise))
        model = RandomFeatures([Layer(8, Isotropic(scale))], training=GradientFlow(time))
        return jlc.simulate(KEY, task, model, 4, trials=2).test_error

    # The first point is in range, and each of the others has one negative number.
    numbers = np.c_[np.ones(3), 1 - 2 * np.eye(3)]
    values, slopes = jax.jit(lambda numbers: (error(numbers), jax.jacfwd(error)(numbers)))(numbers)
    assert_allclose(values, [error(numbers[:, 0]), np.nan, np.nan, np.nan], rtol=1e-6)
    assert np.isfinite(slopes[0]).all()
    assert np.isnan(np.diagonal(slopes, axis1=0, axis2=2)[:, 1:]).all()


@pytest.mark.exhaustive
def test_the_standard_error_covers_rounding(float32):
    result = jlc.simulate(KEY, Task(20), Linear(), [10, 40], trials=200)
    # Both are exactly 0: ten rows are interpolated, and forty without noise give the teacher.
    assert_array_less(result.train_error, result.train_error_se)
    assert result.excess_error[1] < result.excess_error_se[1] < 1e-8


@pytest.mark.exhaustive
def test_float64_is_not_the_advice_on_a_tpu(monkeypatch, float32):
    problem = Task(40, Empirical(np.geomspace(1, 1e-16, 40)), noise_variance=0.01), Linear(), 38
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr("jlc.simulation.jobs._LARGEST_BATCH", 1)
    with pytest.warns(RuntimeWarning, match="JAX_PLATFORMS=cpu") as caught:
        jlc.simulate(KEY, *problem, trials=1)
    assert "jax.config.update" not in str(caught[0].message)
