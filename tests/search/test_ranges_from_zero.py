"""A range that starts at 0 holds every scale, however small."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jlc

pytestmark = pytest.mark.slow
RIDGES = {"over": {"ridge": (0, 100)}, "metric": "excess_error"}


@pytest.mark.exhaustive
@pytest.mark.parametrize(("x64", "decay", "noise", "n_samples"), [(False, 4, 1e-4, 1e6), (True, 8, 0.01, 1e7)])
def test_the_ridge_of_a_steep_spectrum(x64, decay, noise, n_samples):
    task = jlc.Task.from_power_law(decay, 2, noise)
    ridges = np.geomspace(1e-50, 100, 4000)
    errors = np.asarray(jlc.predict(task, jlc.Linear(ridges), n_samples).excess_error)
    with jax.enable_x64(x64):
        best = jlc.optimize(task, jlc.Linear(), n_samples, **RIDGES)
    assert_allclose(best.value, errors.min(), rtol=1e-4)
    assert_allclose(best.model.ridge, ridges[errors.argmin()], rtol=0.05)
    assert best.at_bound["ridge"] == 0


@pytest.mark.parametrize(("x64", "decades", "tolerance"), [(False, 24, 0.01), (True, 200, 1e-6)])
def test_the_best_ridge_is_the_noise_variance_in_any_units(x64, decades, tolerance):
    units = np.geomspace(10.0**-decades, 1, 16)
    task = jlc.Task(100, jlc.Isotropic(units), noise_variance=0.25 * units)
    with jax.enable_x64(x64):
        best = jlc.optimize(task, jlc.Linear(), 70, **RIDGES)
    assert_allclose(best.model.ridge, 0.25 * units, rtol=tolerance)


@pytest.mark.exhaustive
def test_no_ridge_is_exactly_zero_and_a_huge_range_does_no_harm():
    task = jlc.Task(100, noise_variance=[0, 0, 0.25])
    over = {"ridge": (0, np.array([100, 100, 1e40]))}
    best = jlc.optimize(task, jlc.Linear(1), [50, 200, 100], over=over, metric="excess_error")
    assert_allclose(best.model.ridge, [0, 0, 0.25], rtol=1e-6)
    assert_array_equal(best.at_bound["ridge"], [-1, -1, 0])


@pytest.mark.exhaustive
def test_a_tiny_ridge_has_its_derivative():
    def ridge(noise):
        task = jlc.Task(100, jlc.Isotropic(1e-30), noise_variance=1e-30 * noise)
        return 1e30 * jlc.optimize(task, jlc.Linear(), 70, **RIDGES).model.ridge

    assert_allclose(jax.jit(jax.value_and_grad(ridge))(0.25), [0.25, 1], rtol=1e-6)


@pytest.mark.exhaustive
def test_the_time_to_stop_under_a_huge_bound():
    task = jlc.Task(100, noise_variance=0.25)
    times = np.geomspace(200, 300, 256)
    errors = jlc.predict(task, jlc.Linear(training=jlc.GradientFlow(times)), 100).excess_error
    model = jlc.Linear(training=jlc.GradientFlow(1))
    best = jlc.optimize(task, model, 100, over={"time": (0, 1e30)}, metric="excess_error")
    assert_allclose(best.model.training.time, times[errors.argmin()], rtol=2e-3)
