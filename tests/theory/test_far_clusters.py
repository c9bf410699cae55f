"""Two clusters of eigenvalues, many decades apart. Between them, the degrees of freedom hardly depend on κ."""

import jax
import mpmath as mp
import numpy as np
import pytest
import reference
import stored
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import jlc

COUNTS = np.array([50, 200])


def clusters(values, power=0.004):
    return jlc.Task.from_kernel(values.repeat(COUNTS), np.full(250, power))


def exact(values, p, ridge, power=0.004):
    """With the whole number of learned modes taken out of the sum, so that nothing cancels."""

    def imbalance(log_kappa):
        kappa = np.exp(log_kappa)
        is_learned = values > kappa
        return (
            COUNTS @ is_learned - p + COUNTS @ (np.where(is_learned, -kappa, values) / (values + kappa)) + ridge / kappa
        )

    kappa = np.exp(brentq(imbalance, -300, 40, xtol=1e-15))
    missed = kappa / (values + kappa)
    return power * COUNTS @ missed**2 * p / (ridge / kappa + COUNTS @ (missed * values / (values + kappa)))


def test_a_cluster_that_cannot_be_learned_acts_as_noise():
    result = jlc.predict(clusters(np.array([0.02, 1e-18])), jlc.Linear(1e-3), 200)
    assert_allclose(result.excess_error, 1.0664, atol=5e-5)


@pytest.mark.parametrize("small", [1e-6, 1e-10, 1e-18, 1e-30])
@pytest.mark.parametrize(("x64", "tolerance"), [(True, 1e-11), (False, 1e-4)])
def test_every_size_and_ridge(small, x64, tolerance):
    values = np.array([0.02, small])
    sizes, ridges = np.meshgrid([10, 49, 52, 100, 200, 249], [0, 1e-24, 1e-16, 1e-12, 1e-8, 1e-3, 1])
    with jax.enable_x64(x64):
        result = jlc.predict(clusters(values), jlc.Linear(ridges), sizes)
    assert_allclose(result.excess_error, np.vectorize(lambda p, r: exact(values, p, r))(sizes, ridges), rtol=tolerance)


def test_a_size_that_rounding_cannot_tell_from_the_clusters_is_marked():
    with pytest.warns(RuntimeWarning, match="NOT_CONVERGED"):
        result = jlc.predict(clusters(np.array([0.02, 1e-40])), jlc.Linear(), 50)
    assert np.isnan(result.excess_error)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("x64", "tolerance"), [(True, 1e-6), (False, 1e-3)])
def test_derivatives_in_the_gap(x64, tolerance):
    def found(logs):
        value, p, ridge = jax.numpy.exp(logs)
        task = jlc.Task.from_kernel(jax.numpy.array([value, 1e-30]), [0.004, 0.004], multiplicities=COUNTS)
        prediction = jlc.predict(task, jlc.Linear(ridge), p)
        return jax.numpy.array([prediction.excess_error, jax.numpy.log(prediction.kappa[0])])

    # κ lies 12 decades below one cluster and 16 above the other. So κ = λ/(p − 50), and the error is 0.8·p/(p − 50).
    expected = [[0, -0.8 * 200 * 50 / 150**2, 0], [0, -200 / 150, 1]]
    with jax.enable_x64(x64):
        slopes = jax.jit(jax.jacrev(found))(np.log([0.02, 200, 3e-12]))
    assert_allclose(slopes, expected, atol=tolerance)


@pytest.mark.exhaustive
def test_clusters_in_a_layer_and_in_the_input():
    cases = [(p, ridge) for p in (30, 70, 150) for ridge in (1e-22, 1e-9, 1e-3)]
    data, layer = ("list", [1, 1e-20], [2, 1]), ("list", [1, 1e-16], [1, 3])
    solutions = (reference.fixed(p, 150, data, [(200, layer, 2)], ridge, 0.1)["excess_error"] for p, ridge in cases)
    sizes, ridges = np.transpose(cases)
    model = jlc.RandomFeatures([jlc.Layer(200, jlc.Empirical(*layer[1:]))] * 2, ridges)
    found = jlc.predict(jlc.Task(150, jlc.Empirical(*data[1:]), None, 0.1), model, sizes).excess_error
    assert_allclose(found, stored.solved("far_clusters", solutions), rtol=1e-10)


@pytest.mark.exhaustive
def test_learned_features():
    cases = [(p, small, ridge) for p in (30, 100) for small in (1e-8, 1e-24) for ridge in (1e-12, 1e-3)]

    def found(p, small, ridge):
        task = jlc.Task(150, jlc.Empirical([1, small], [1, 2]), None, 0.1)
        return jlc.predict(task, jlc.LearnedFeatures([80], ridge), p)

    def solve(p, small, ridge):
        data, layers = ("list", [1, small], [1, 2]), [(80, reference.FLAT, 1)]
        near = mp.mpf(found(p, small, ridge).prior_scale.item())
        return reference.learned(p, 150, data, layers, near, ridge, 0.1)["gibbs_error"]

    expected = stored.solved("far_clusters_learned", (solve(*case) for case in cases))
    assert_allclose([found(*case).gibbs_error for case in cases], expected, rtol=1e-6)


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:.*NOT_CONVERGED")
@pytest.mark.parametrize(("x64", "tolerance", "widest"), [(True, 1e-8, 1e-22), (False, 1e-3, 1e-10)])
def test_learned_features_are_right_or_marked(x64, tolerance, widest):
    """An infinitely wide layer learns nothing, so the errors are the linear model's."""
    sizes, ridges = np.meshgrid([10, 49, 52, 100, 200, 249], [1e-24, 1e-16, 1e-12, 1e-8, 1e-3, 1])
    for small in 1e-8, 1e-10, 1e-14, 1e-18, 1e-22, 1e-30:
        values = np.array([0.02, small])
        with jax.enable_x64(x64):
            result = jlc.predict(clusters(values), jlc.LearnedFeatures([np.inf], ridges), sizes)
        is_ok = np.asarray(result.status) == jlc.Status.OK
        assert is_ok.all() or small < widest
        expected = np.vectorize(exact, excluded=[0])(values, sizes, ridges)
        assert_allclose(result.excess_error, np.where(is_ok, expected, np.nan), rtol=tolerance)
