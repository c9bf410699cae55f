"""Derivatives in every eigenvalue of a list, against the closed form of kernel ridge regression."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import jlc

pytestmark = pytest.mark.slow
J = np.arange(1.0, 10_001)


def closed_form(values, power, p, ridge, noise):
    """The test error E = (B + η²)/(1 − γ), and its derivatives in the eigenvalues and in the power."""
    kappa = np.exp(brentq(lambda x: (values / (values + np.exp(x))).sum() + ridge / np.exp(x) - p, -99, 9, xtol=1e-15))
    inverse = 1 / (values + kappa)
    learned, missed = values * inverse, kappa * inverse
    slack = 1 - learned @ learned / p
    error = (power @ missed**2 + noise) / slack
    by_kappa = 2 * (power * missed - error * learned / p) @ (learned * inverse)
    direct = 2 * (error * learned / p - power * missed) * missed * inverse
    kappa_slope = missed**2 / (p * slack)
    return error, (direct + by_kappa * kappa_slope) / slack, missed**2 / slack


def error(values, power, p, ridge, noise, test=None):
    return jlc.predict(jlc.Task.from_kernel(values, power, noise, test=test), jlc.Linear(ridge), p).test_error


@pytest.mark.exhaustive
@pytest.mark.parametrize("length", [1000, 10_000])
@pytest.mark.parametrize(("x64", "tolerance"), [(True, 1e-8), (False, 1e-2)])
def test_at_fixed_power(length, x64, tolerance):
    j = J[:length]
    differentiate = jax.jit(jax.value_and_grad(error, (0, 1)))
    for values in j**-3, np.exp(-50 * j / length), j**-6, np.where(j < 20, j**-1.5, 0):
        with jax.enable_x64(x64):
            value, (by_values, by_power) = differentiate(values, j**-2, 100, 1e-3, 0.01)
        expected = closed_form(values, j**-2, 100, 1e-3, 0.01)
        assert_allclose(value, expected[0], rtol=tolerance / 100)
        assert_allclose(by_power, expected[2], rtol=tolerance)
        # Where the derivative changes sign, its neighbours set the scale.
        scale = np.abs(expected[1]) + np.minimum(*(np.abs(np.roll(expected[1], step)) for step in (-1, 1)))
        assert_allclose(by_values / scale, expected[1] / scale, atol=tolerance, rtol=0)


@pytest.mark.exhaustive
@pytest.mark.parametrize("tail", [0, 1e-30])
@pytest.mark.parametrize("mode", [jax.grad, jax.jacfwd])
def test_beyond_the_rank_with_a_tiny_ridge(mode, tail, float32):
    j = J[:50]
    values = np.where(j < 20, j**-1.5, tail)
    differentiate = jax.jit(mode(error))
    for ridge in 1e-4, 1e-7, 1e-10:
        expected = closed_form(values, j**-2, 40, ridge, 0.01)[1]
        assert_allclose(differentiate(values, j**-2, 40, ridge, 0.01)[19:], expected[19:], rtol=1e-3)


@pytest.mark.exhaustive
def test_at_a_fixed_teacher():
    values, squares = np.exp(-J / 200), 1 / J

    def fixed(values):
        task = jlc.Task(J.size, jlc.Empirical(values * J.size), squares**0.5, 0.01)
        return jlc.predict(task, jlc.Linear(1e-3), 100).test_error

    _, by_values, by_power = closed_form(values, squares * values, 100, 1e-3, 0.01)
    assert_allclose(jax.jit(jax.grad(fixed))(values), by_values + squares * by_power, rtol=1e-8)


@pytest.mark.exhaustive
def test_a_zero_eigenvalue_with_power():
    j = J[:50]
    values = np.where(j < 20, j**-1.5, 0)
    slope = jax.grad(error)
    expected = closed_form(values, j**-2, 40, 0.01, 0.01)[1]
    assert_allclose(jax.jit(slope)(values, j**-2, 40, 0.01, 0.01), expected, rtol=1e-10)
    # Its second derivative is not followed, and says so. The others are.
    curvature = jax.jit(jax.jacfwd(slope))(values, j**-2, 40, 0.01, 0.01)
    assert (np.isnan(curvature) == np.diag(values == 0)).all()


@pytest.mark.exhaustive
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_second_derivatives_through_a_compression(outer):
    j = J[:3000]
    values, power = j**-2, np.where(j < 1000, j**-2.0, 0)
    directions = np.random.default_rng(0).uniform(0, 1, (2, j.size)) * [values, j**-2]

    def along(steps):
        return error(values + steps[0] * directions[0], power + steps[1] * directions[1], 100, 1e-3, 0.01)

    def slopes(steps):
        found = closed_form(values + steps[0] * directions[0], power + steps[1] * directions[1], 100, 1e-3, 0.01)
        return (directions * found[1:]).sum(1)

    expected = [(slopes(step) - slopes(-step)) / 2e-4 for step in 1e-4 * np.eye(2)]
    assert_allclose(jax.jit(outer(jax.grad(along)))(np.zeros(2)), expected, rtol=1e-6, atol=1e-12)


@pytest.mark.exhaustive
def test_a_test_teacher_equal_to_trainings_changes_no_derivative():
    values = np.append(np.exp(-J[:2990] / 60), np.zeros(10))
    power = J[:3000] ** -2
    found = jax.jit(jax.grad(lambda values: error(values, power, 100, 1e-3, 0.01, jlc.Shift(teacher=power))))(values)
    assert_allclose(found, closed_form(values, power, 100, 1e-3, 0.01)[1], rtol=1e-7)
