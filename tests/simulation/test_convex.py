"""The simulator's convex fits, against scikit-learn and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import huber
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVC, LinearSVC

import jlc
from jlc.problem.losses import checked_loss, pointwise
from jlc.simulation.convex import Minimum, Objective, minimise

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 15)) / np.arange(1, 16)
REAL = X.sum(1) + 0.5 * RNG.standard_t(2, 120)
Y = np.sign(REAL - 0.4)
RIDGE = 0.2
TIGHT = {"tol": 1e-10, "max_iter": 100_000}


def fit(loss, signs, goals, intercept=True):
    rows = np.column_stack([X, np.full(len(X), float(intercept))]) * signs[:, None]
    objective = Objective(rows, goals, np.ones(len(X)), pointwise(checked_loss(loss)), RIDGE)
    minimum, found = jax.jit(minimise)(objective, Minimum.zero(rows), jnp.array(True))
    assert found
    return minimum.weights


@pytest.mark.parametrize(
    ("loss", "estimator"),
    [
        ("logistic", LogisticRegression(C=1 / RIDGE, solver="newton-cholesky", **TIGHT)),
        ("hinge", SVC(kernel="linear", C=1 / RIDGE, tol=1e-10)),
        ("squared_hinge", LinearSVC(C=0.5 / RIDGE, fit_intercept=False, **TIGHT)),
        ("squared", Ridge(RIDGE)),
    ],
)
def test_classifiers_match_scikit_learn(loss, estimator):
    estimator.fit(X, Y)
    found = fit(loss, Y, np.ones(len(X)), intercept=loss != "squared_hinge")
    assert_allclose(found, np.append(estimator.coef_, estimator.intercept_), atol=2e-5)


def test_huber_matches_scipy():
    def objective(w):
        return huber(0.3, REAL - X @ w[:-1] - w[-1]).sum() + RIDGE * w[:-1] @ w[:-1] / 2

    expected = minimize(objective, np.zeros(16), jac="3-point", tol=1e-10).x
    assert_allclose(fit(jlc.Huber(0.3), np.ones(len(X)), REAL), expected, atol=1e-5)


@pytest.mark.slow
def test_without_a_ridge_separable_classes_get_the_limit_of_small_ridges():
    task = jlc.Task(20, teacher=1, noise_variance=0.01).binary(0.3)

    def simulated(loss):
        return jlc.simulate(KEY, task, jlc.Linear(np.c_[[0, 1e-9]], loss=loss, intercept=True), [40, 15], trials=4)

    hinge = simulated("hinge")
    logistic = simulated("logistic")
    assert_allclose(hinge.test_loss[0], hinge.test_loss[1], rtol=1e-5)
    assert_allclose(logistic.error_rate[0], hinge.error_rate[1], atol=2e-4)
    assert np.isinf(logistic.test_loss[0]).all()
    assert np.isfinite(logistic.test_loss[1]).all()
    assert not logistic.train_error_rate.any()
    assert logistic.excess_error is None


def test_derivatives_of_a_step_function_are_refused():
    def rate(ridge):
        return jlc.simulate(KEY, jlc.Task(5).binary(), jlc.Linear(ridge), 9).error_rate

    def error(share):
        return jlc.simulate(KEY, jlc.Task(5).with_outliers(share, 9), jlc.Linear(), 9).excess_error

    for function in rate, error:
        with pytest.raises(ValueError, match="simulate has no derivatives"):
            jax.grad(function)(0.1)


def test_what_has_no_theory_is_refused():
    with pytest.raises(ValueError, match="does not cover classes, a loss or an intercept with a training"):
        jlc.simulate(KEY, jlc.Task(5).binary(), jlc.Linear(training=jlc.SGD(1, 0.1)), 9)
