import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import sqrtm
from scipy.optimize import brentq

import jlc


def matrix_error(covariance, teacher, prior, p=3, ridge=0.1):
    """The linear model's error, without diagonalising anything."""
    size, root = len(covariance), sqrtm(prior)
    moment = np.eye(size) if teacher is None else np.outer(teacher, teacher)
    matrix, moment = root @ covariance @ root, np.linalg.solve(root, np.linalg.solve(root, moment).T)

    def learned(kappa):
        return np.linalg.solve(matrix + kappa * np.eye(size), matrix)

    kappa = brentq(lambda k: np.trace(learned(k)) + ridge * size / k - p, 1e-6, 1e6, xtol=1e-15)
    missed = np.eye(size) - learned(kappa)
    return np.trace(moment @ missed @ matrix @ missed) / size / (1 - np.sum(learned(kappa) ** 2) / p)


@pytest.mark.exhaustive
@pytest.mark.parametrize("teacher", [None, np.array([1, -2, 0, 0.5, 1, 1])])
def test_first_derivatives_at_repeated_eigenvalues(teacher):
    def error(covariance, prior):
        task = jlc.Task.from_covariance(covariance, teacher, weight_covariance=prior)
        return jlc.predict(task, jlc.Linear(0.1), 3).excess_error

    rng, differentiate = np.random.default_rng(0), jax.jit(jax.value_and_grad(error, (0, 1)))
    a, b, c = (m @ m.T for m in rng.normal(size=(3, 6, 6)))
    for covariance, prior in (
        (np.eye(6), np.eye(6)),
        (np.diag([1, 1, 2, 2, 2, 5.0]), np.eye(6)),
        (np.linalg.inv(c), c),
        (a, c),
    ):
        value, (first, second) = differentiate(covariance, prior)
        up, down = (matrix_error(covariance + h * a, teacher, prior + h * b) for h in (1e-7, -1e-7))
        assert_allclose([value, error(covariance, prior)], matrix_error(covariance, teacher, prior), rtol=1e-10)
        assert_allclose((first * a).sum() + (second * b).sum(), (up - down) / 2e-7, rtol=1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_second_derivatives_are_right_or_nan(outer):
    rng, teacher = np.random.default_rng(0), np.array([1, -2, 0, 0.5, 1, 1])
    direction, distinct = (m @ m.T for m in rng.normal(size=(2, 6, 6)))

    def error(step, covariance):
        task = jlc.Task.from_covariance(covariance, teacher, weight_covariance=np.eye(6) + step * direction)
        return jlc.predict(task, jlc.Linear(0.1), 3).excess_error

    curvature = jax.jit(outer(jax.grad(error)))
    for covariance in distinct, np.diag([0, 0, 1, 2, 3, 5.0]):
        values = [matrix_error(covariance, teacher, np.eye(6) + h * direction) for h in (-3e-5, 0, 3e-5)]
        assert_allclose(curvature(0.0, covariance), np.diff(values, 2) / 9e-10, rtol=1e-4)
    assert np.isnan(curvature(0.0, np.eye(6)))


def test_diagonals_stand_for_matrices():
    covariance, prior = np.array([3, 1, 0.5, 2]), np.array([1, 4, 0.1, 2])
    expected = matrix_error(np.diag(covariance), None, np.diag(prior))
    for pair in (covariance, prior), (np.diag(covariance), prior), (covariance, np.diag(prior)):
        task = jlc.Task.from_covariance(pair[0], weight_covariance=pair[1])
        assert_allclose(jlc.predict(task, jlc.Linear(0.1), 3).excess_error, expected, rtol=1e-10)
        assert_allclose(np.sort(jlc.Empirical.from_covariance(*pair).values), np.sort(covariance * prior))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_size_eigenvalues_count_as_zero(dtype):
    rng = np.random.default_rng(0)
    data = (rng.normal(size=(200, 10)) @ rng.normal(size=(10, 50))).astype(dtype)
    covariance = data.T @ data / dtype(200)
    assert np.count_nonzero(jlc.Task.from_covariance(covariance).spectrum.values) == 10
    assert np.count_nonzero(jax.jit(jlc.Task.from_covariance)(covariance).spectrum.values) == 10
    assert jlc.Task.from_covariance(np.array([1, 1e-30], dtype)).spectrum.values.all()


def test_kernel_convention():
    task = jlc.Task.from_kernel([2, 0.5, 0], [0.1, 0.2, 0.3], 0.25, multiplicities=[3, 5, 2])
    assert_allclose(task.noise_variance, 0.85)
    assert_allclose(jlc.predict(task, jlc.Linear(1e15), 1).test_error, 0.3 + 1 + 0.6 + 0.25)


@pytest.mark.slow
def test_powers_have_no_signs_for_a_test_covariance_to_couple():
    def error(power, coupling):
        test = jlc.Shift(0.5 * np.eye(2) + coupling * np.array([[0, 1], [1, 0]]))
        return jlc.predict(jlc.Task.from_kernel([0.5, 0.5], power, test=test), jlc.Linear(), 0).excess_error

    with pytest.raises(ValueError, match=r"couples modes 0 and 1.*from_covariance"):
        error([0.5, 0.5], 0.45)
    assert_allclose(error([0.5, 0], 0.45), 0.5)
    values, slopes = jax.vmap(jax.value_and_grad(error, 1), (None, 0))(np.array([0.5, 0.5]), np.array([0, 0.45]))
    assert_allclose(values, [1, np.nan])
    assert np.isnan(slopes).all()


def batched_lapack_calls(function, *arguments):
    """The calls on a CPU that take more than one matrix. Two of those at once can deadlock."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()
    calls = [line for line in text.splitlines() if "@lapack_" in line]
    assert calls
    return [line for line in calls if f"tensor<{len(arguments[0])}x" in line]


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad])
def test_a_batch_of_covariances_is_factorised_one_at_a_time(transform):
    def error(matrix):
        shift = jlc.Shift(np.arange(1.0, 5))
        task = jlc.Task.from_covariance(matrix, np.ones(4), weight_covariance=matrix + np.eye(4), test=shift)
        return (task.spectrum.values * task.teacher**2).sum() + task.test.covariance.sum()

    assert not batched_lapack_calls(jax.vmap(transform(error)), np.zeros((7, 4, 4)))


@pytest.mark.slow
def test_two_batches_of_covariances_in_one_program():
    factors = np.random.default_rng(0).normal(size=(2, 64, 64, 100))
    matrices = factors @ factors.swapaxes(-1, -2)

    def traces(*pair):
        return [jlc.Task.from_covariance(matrix).spectrum.values.sum() for matrix in pair]

    assert_allclose(jax.jit(jax.vmap(traces))(*matrices), (factors**2).sum((-1, -2)), rtol=1e-12)
