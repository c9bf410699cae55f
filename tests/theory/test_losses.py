"""Classes, and convex losses other than the squared one.

The values in fixtures/losses.json are from a separate SciPy solver. The rest are published figures and closed forms.
"""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import stored
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, ndtr
from tiers import exhaustive_except

import jlc
from jlc import Empirical, Huber, Isotropic, Layer, Linear, Phase, RandomFeatures, Status, Task, predict

STORED = json.loads((stored.FOLDER / "losses.json").read_text())
VALUES = np.array([3, 1, 0.5, 0.1])
TEACHER = np.array([1, -0.5, 2, 1])
REAL = Task(100, Empirical(VALUES), TEACHER, 0.2)
CLASSES = REAL.binary()


def general(loss, ridge=0.1, width=150.0, depth=1.0, noise=0.2, threshold=0.3, share=0.1, dim=100.0):
    """Problems of this shape share compiled code."""
    task = Task(dim, Empirical(VALUES), TEACHER, noise).with_outliers(share, 20).binary(threshold)
    return task, RandomFeatures([Layer(width, depth=depth)], ridge, loss=loss, intercept=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", exhaustive_except(STORED, "logistic; depth 1; threshold", "huber; depth 2; outliers"))
def test_stored_errors(name):
    task, model, n_samples = stored.problem(STORED[name])
    prediction = predict(task, model, n_samples)
    for field, value in STORED[name]["expected"].items():
        found = jlc.separable_samples(task, model) if field == "separable_up_to" else getattr(prediction, field)
        assert_allclose(found, float(value), rtol=1e-7, err_msg=field)


def test_random_labels_are_separable_up_to_twice_the_least_capacity():
    """Cover (1965)."""
    task = Task(100, Empirical(VALUES), 0, 1).binary()
    assert_allclose(jlc.separable_samples(task, RandomFeatures([np.array([40, 300])])), [80, 200], rtol=1e-9)


@pytest.mark.slow
def test_the_figures_of_sur_and_candes():
    """At dim/p = 0.1 and a signal variance of 5, the unpenalised fit has (α, σ, λ) = (1.1678, 3.3466, 0.9605).

    Their labels have logistic noise. Monahan and Stefanski's mixture of two normals has its distribution within 5e-4.
    """
    alpha, sigma, V = 1.1678, 3.3466, 0.9605
    z = np.linspace(-8, 8, 801)
    normal = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
    signal = np.sqrt(5) * z[:, None]
    weights = 2 * expit(signal) * normal[:, None] * normal
    margins = alpha * signal + sigma * np.sqrt(0.1) * z
    trained = margins
    for _ in range(30):
        trained = margins + V * expit(-trained)

    task = Task(100, Isotropic(5), 1, 0.76862**-2).with_outliers(0.43558, 0.43525**-2).binary()
    found = predict(task, Linear(loss="logistic"), 1000)
    assert_allclose(found.test_loss, (weights * np.logaddexp(0, -margins)).sum(), rtol=2e-3)
    assert_allclose(found.train_loss, (weights * np.logaddexp(0, -trained)).sum(), rtol=2e-3)
    assert_allclose(found.error_rate, (weights * ndtr(-alpha * signal / (sigma * np.sqrt(0.1)))).sum(), rtol=2e-3)


@pytest.mark.slow
def test_a_wide_huber_loss_is_least_squares():
    """Without a ridge its error is ρ·(1 − p/n) + η²·p/(n − p) below the threshold, and η²·n/(p − n) above it."""
    found = predict(Task(100, noise_variance=0.25), Linear(loss=Huber(1e3)), [0, 50, 100, 300, np.inf])
    assert_allclose(found.excess_error, [1, 0.75, np.inf, 0.125, 0], rtol=1e-8, atol=1e-12)
    assert_allclose(found.test_loss, found.test_error / 2, rtol=1e-8)
    assert found.error_rate is None
    assert found.gibbs_error is None


def test_outliers_only_add_variance_to_least_squares():
    found = predict(Task(100, noise_variance=0.25).with_outliers(0.1, 10), Linear(), 300)
    assert_allclose([found.excess_error, found.test_error], [1.225 / 2, 1.225 * 1.5])


@pytest.mark.exhaustive
def test_a_large_ridge_classifies_clusters_by_the_mean_of_their_samples():
    """That mean has the squared norm ‖μ‖² + dim/p. Unlimited samples reach the Bayes error Φ(−‖μ‖)."""
    task = Task.from_clusters(np.ones(50), np.full(50, 0.2))
    found = predict(task, Linear(1e9, loss="logistic"), [25, 100, np.inf])
    assert_allclose(found.error_rate, ndtr(-2 / np.sqrt(2 + np.array([2, 0.5, 0]))), rtol=1e-6)
    assert_allclose(found.bayes_error_rate, ndtr(-np.sqrt(2)), rtol=1e-9)
    assert found.excess_error is None


@pytest.mark.exhaustive
def test_the_phase_changes_where_the_classes_stop_being_separable():
    task, model = general("logistic", ridge=0, width=np.c_[[60, 150]])
    found = predict(task, model, jlc.separable_samples(task, model) * np.array([0.99, 1.01]))
    assert_array_equal(found.phase, [[0, Phase.BOTTLENECKED], [0, Phase.OVERDETERMINED]])
    assert_array_equal(found.train_error_rate > 0, [[False, True]] * 2)
    assert_array_equal(np.isinf(found.test_loss), [[True, False]] * 2)


@pytest.mark.exhaustive
@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_first_and_second_derivatives_match_differences(loss):
    start = np.array([0.1, 150, 1.5, 0.2, 0.3, 0.1, 100, 250])

    def rate(x):
        *numbers, n_samples = (start * jnp.exp(x)).T
        return predict(*general(loss, *numbers), n_samples).error_rate

    steps = 1e-3 * np.eye(start.size)
    up, down = rate(steps), rate(-steps)

    def slopes(direction):
        def slope(x):
            return jax.jvp(rate, (x,), (direction,))[1]

        return jax.jvp(slope, (np.zeros(start.size),), (direction,))

    first, second = np.transpose(list(map(jax.jit(slopes), np.eye(start.size))))
    assert_allclose(first, (up - down) / 2e-3, rtol=1e-5, atol=1e-8)
    assert_allclose(second, (up + down - 2 * rate(0 * steps)) / 1e-6, rtol=1e-3, atol=1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared_hinge"])
def test_no_random_case_fails(loss):
    rng = np.random.default_rng(0)

    def spread(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high), 500))

    ridge = spread(1e-10, 1e4) * (rng.random(500) > 0.1)
    noise = spread(1e-4, 10) * (rng.random(500) > 0.2)
    problem = general(loss, ridge, spread(10, 1e3), spread(0.3, 5), noise, rng.normal(size=500), spread(1e-3, 0.3))
    found = predict(*problem, spread(1, 1e4))
    assert_array_equal(found.status, Status.OK)
    assert np.all((found.error_rate > found.bayes_error_rate) & (found.error_rate > found.train_error_rate - 1e-6))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["logistic; depth 0; threshold; intercept", "hinge; depth 0"])
def test_float32(name, float32):
    found = predict(*stored.problem(STORED[name]))
    for field in "error_rate", "test_loss", "train_loss":
        assert getattr(found, field).dtype == np.float32
        assert_allclose(getattr(found, field), STORED[name]["expected"][field], rtol=1e-4)


@pytest.mark.exhaustive
def test_the_best_ridge_and_the_samples_needed_are_those_of_a_grid():
    ridges = np.geomspace(0.01, 10, 200)
    rates = predict(CLASSES, Linear(ridges, loss="hinge"), 200).error_rate
    best = jlc.optimize(CLASSES, Linear(loss="hinge"), 200, over={"ridge": (0, 100)}, metric="error_rate")
    assert_allclose(best.model.ridge, ridges[rates.argmin()], rtol=0.03)
    assert best.value <= rates.min()
    assert_allclose(jlc.samples_needed(CLASSES, best.model, best.value, metric="error_rate"), 200, rtol=1e-6)


REFUSED = {
    "loss must be 'squared', 'logistic'": lambda: Linear(loss="log"),
    "delta must be positive": lambda: Huber(0),
    "intercept must be True or False": lambda: Linear(intercept=1.5),
    "share must be from 0 to 1": lambda: REAL.with_outliers(2, 1),
    "logistic loss needs classes": lambda: predict(REAL, Linear(loss="logistic"), 5),
    "separable_samples needs classes": lambda: jlc.separable_samples(REAL, Linear()),
    "more than two classes": lambda: Task.from_clusters(np.ones(4), np.eye(3, 4)),
    "classes of its own": lambda: Task.from_clusters(np.ones(4), np.ones(4)).binary(),
    "LearnedFeatures does not cover classes": lambda: predict(CLASSES, jlc.LearnedFeatures([9]), 5),
    "SGD does not cover classes": lambda: predict(CLASSES, Linear(training=jlc.SGD(1, 0.1)), 5),
    "shifted test .* does not cover classes": lambda: predict(Task(2, test=jlc.Shift([1, 2])).binary(), Linear(), 5),
    "finite variance": lambda: predict(Task(9, jlc.PowerLaw(1.5)).binary(), Linear(), 5),
    "test_error has no meaning": lambda: jlc.samples_needed(CLASSES, Linear(), 1, metric="test_error"),
    "error_rate has no meaning": lambda: jlc.samples_needed(REAL, Linear(), 1, metric="error_rate"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises((ValueError, TypeError), match=message):
        REFUSED[message]()
