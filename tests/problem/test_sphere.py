"""Dot-product kernels on the sphere."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
import stored
from numpy.testing import assert_allclose

import jlc
from jlc import Linear, Task, predict
from jlc.kernels import relu_nngp, relu_ntk

DIMS = (2, 3, 20, 1000)
DEGREES = 5


def eigenvalues(task):
    return np.asarray(task.spectrum.values / task.dim)


def exact_eigenvalues():
    """Of the tangent kernel of two layers: E[K(t)·P(t)], for Jacobi polynomials with P(1) = 1."""

    def kernel(angle):
        tangent = mp.cos(angle)
        for _ in range(2):
            covariance = (mp.sin(angle) + (mp.pi - angle) * mp.cos(angle)) / mp.pi
            tangent = covariance + tangent * (mp.pi - angle) / mp.pi
            angle = mp.acos(min(covariance, 1))
        return tangent

    def eigenvalue(dim, degree):
        a = mp.mpf(dim - 3) / 2
        edges = mp.linspace(0, mp.pi, 41)

        def integrand(angle):
            return kernel(angle) * mp.jacobi(degree, a, a, mp.cos(angle), zeroprec=200) * mp.sin(angle) ** (dim - 2)

        total = mp.quad(integrand, edges, method="gauss-legendre")
        return total / mp.jacobi(degree, a, a, 1) / mp.beta(0.5, mp.mpf(dim - 1) / 2)

    with mp.workdps(30):
        for dim in DIMS:
            yield [eigenvalue(dim, degree) for degree in range(DEGREES)]


def test_eigenvalues_match_mpmath():
    for dim, expected in zip(DIMS, stored.solved("sphere", exact_eigenvalues()), strict=True):
        task = Task.from_sphere(relu_ntk(2), dim, [0, 1])
        assert_allclose(eigenvalues(task)[:DEGREES], expected, rtol=1e-7)
        assert_allclose(eigenvalues(task) @ task.spectrum.multiplicities, 3, rtol=1e-7)


def test_a_polynomial_kernel_has_a_finite_rank_and_takes_other_degrees_for_noise():
    """t² = 1/d + (1 − 1/d)·P₂(t), and degree 2 has (d + 2)(d − 1)/2 harmonics."""
    task = Task.from_sphere(lambda t: t**2, 10, [0, 0.25, 1], noise_variance=0.5)
    assert_allclose(eigenvalues(task), [0.1, 0, 0.9 / 54], rtol=1e-12)
    assert task.noise_variance == 0.75
    assert_allclose(predict(task, Linear(), 110).excess_error, 0.75)


def test_one_relu_layer_has_no_odd_degrees_beyond_the_first():
    values = eigenvalues(Task.from_sphere(relu_nngp(1), 20, [0, 1]))
    assert_allclose(values[1], 1 / 40)
    assert not values[3:9:2].any()
    assert values[2:9:2].all()


@pytest.mark.slow
def test_the_derivative_in_what_a_kernel_closes_over():
    def error(mix):
        task = Task.from_sphere(lambda t: relu_ntk(2)(t) + jnp.exp(mix * t), 20, [0, 0.5, 0.5], 0.1)
        return predict(task, Linear(0.1), 200).excess_error

    assert_allclose(jax.grad(error)(0.7), (error(0.7001) - error(0.6999)) / 2e-4, rtol=1e-6)


@pytest.mark.slow
def test_float32_has_the_same_curve():
    def curve():
        return predict(Task.from_sphere(relu_ntk(3), 20, [0, 0.5, 0.5]), Linear(), [10, 300, 1e4]).excess_error

    expected = curve()
    with jax.enable_x64(False):
        assert_allclose(curve(), expected, rtol=1e-4)


def test_a_fit_beyond_the_listed_degrees_is_marked():
    with pytest.warns(RuntimeWarning, match="NOT_CONVERGED"):
        found = predict(Task.from_sphere(relu_ntk(2), 3, [0, 1]), Linear(), [1e3, 1e6])
    assert np.isnan(found.excess_error).tolist() == [False, True]


REFUSED = {
    "eigenvalues of degree 1 sum to -1": lambda: Task.from_sphere(lambda t: 2 - t, 5, [1]),
    "must be finite for every cosine": lambda: Task.from_sphere(jnp.log, 5, [1]),
    "kernel must be a JAX function": lambda: Task.from_sphere("ntk", 5, [1]),
    "dim must be a whole number of at least 2": lambda: Task.from_sphere(jnp.exp, 1, [1]),
    "kernel ridge regression only": lambda: jlc.simulate(
        jax.random.key(0), Task.from_sphere(jnp.exp, 5, [1]), jlc.RandomFeatures([9]), 5
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises((ValueError, TypeError), match=message):
        REFUSED[message]()
