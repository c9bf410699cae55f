"""Kernel regression from real rows, and other models beside it, against scikit-learn."""

import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel

import jlc

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3000, 5))
Y = np.sin(X[:, 0]) * X[:, 1] + abs(X[:, 2]) + 0.3 * RANDOM.normal(size=3000)


def real_error(gram, ridge):
    """A large constant in the kernel stands for an intercept."""
    size = gram.shape[1]
    fit = KernelRidge(ridge, kernel="precomputed").fit(gram[:size] + 1e4, Y[:size])
    return ((fit.predict(gram[size:] + 1e4) - Y[size:]) ** 2).mean()


@pytest.mark.slow
def test_forecasts_six_times_further():
    """One pilot of 250 rows can be a third off by luck, so this takes the median of five."""
    misses = []
    held = 0
    for rows in np.split(np.arange(1250), 5):
        pilot = jlc.Pilot(X[rows], Y[rows], kernel="rbf")
        result = pilot.forecast(1500)
        truth = real_error(rbf_kernel(X, X[:1500], gamma=pilot.gamma), result.ridge.item())
        misses.append(abs(result.test_error / truth - 1))
        held += result.lower < truth < result.upper
    assert np.median(misses) < 0.2
    assert held >= 3


@pytest.mark.parametrize(("name", "function"), [("rbf", rbf_kernel), ("laplacian", laplacian_kernel)])
def test_a_gram_matrix_gives_the_same_task_and_no_false_peak(name, function):
    gram = function(X[:200], gamma=0.2)
    sizes = np.geomspace(10, 1e8, 100)
    tasks = (
        jlc.Task.from_data(gram, Y[:200], kernel="precomputed"),
        jlc.Pilot(X[:200], Y[:200], kernel=name, gamma=0.2).task,
    )
    from_gram, from_rows = (jlc.predict(task, jlc.Linear(0.3), sizes).test_error for task in tasks)
    np.testing.assert_allclose(from_gram, from_rows, rtol=0.02)
    assert (np.diff(from_gram) < 0).all()


def test_a_linear_gram_matrix_has_the_rank_of_its_columns():
    y = X[:200].sum(1) + Y[:200]
    from_gram = jlc.Pilot(X[:200] @ X[:200].T, y, kernel="precomputed").forecast([20, 2000])
    np.testing.assert_allclose(from_gram.test_error, jlc.Pilot(X[:200], y).forecast([20, 2000]).test_error, rtol=0.01)


def test_measure_fits_the_kernel():
    """A polynomial kernel has explicit features."""
    features = (X[:150, :, None] * X[:150, None]).reshape(150, -1)
    model = jlc.Linear([0, 2])
    found = jlc.measure(KEY, (X[:150] @ X[:150].T) ** 2, Y[:150], model, 60, trials=3, kernel="precomputed")
    np.testing.assert_allclose(found.test_error, jlc.measure(KEY, features, Y[:150], model, 60, trials=3).test_error)


@pytest.mark.slow
def test_more_features_than_rows_promise_no_perfect_accuracy():
    images, digits = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(digits))
    noisy = images[order] + 5 * np.random.default_rng(1).normal(size=images.shape)
    features = Nystroem(gamma=4e-4, n_components=500, random_state=0).fit_transform(noisy)
    labels = digits[order]
    result = jlc.Pilot(features[:150], labels[:150], classes=True).forecast(1200)
    truth = (
        RidgeClassifier(result.ridge.item()).fit(features[:1200], labels[:1200]).score(features[1200:], labels[1200:])
    )
    assert result.accuracy_lower < truth < result.accuracy_upper
    assert result.accuracy == pytest.approx(truth, abs=0.05)


@pytest.mark.slow
def test_compare_names_a_better_model_only_where_there_is_one():
    nonlinear = jlc.Pilot(X[:300], Y[:300]).compare()
    assert (nonlinear.metric, nonlinear.better) == ("squared error", "an RBF kernel")
    assert nonlinear.scores[0].on_all == pytest.approx(Y[:300].var(), rel=0.1)
    assert jlc.Pilot(X[:300], X[:300].sum(1) + X[300:600, 0]).compare().better is None


@pytest.mark.slow
def test_compare_weights_a_rare_class():
    rare = jlc.Pilot(X[:600], X[:600, 0] + 0.5 * X[600:1200, 0] > 1.9).compare()
    assert (rare.metric, rare.better) == ("balanced accuracy", "class-weighted logistic regression")


@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        (X[:20], {"kernel": "poly"}, "kernel must be None, 'rbf'"),
        (X[:20], {"gamma": 1}, "needs kernel='rbf'"),
        (X[:20], {"kernel": "rbf", "gamma": -1}, "gamma must be one positive number"),
        (X[:20], {"kernel": "precomputed"}, "square Gram matrix"),
        (rbf_kernel(X[:20], X[20:40]), {"kernel": "precomputed"}, r"symmetric, but X\["),
        (1 - rbf_kernel(X[:20]), {"kernel": "precomputed"}, "positive semi-definite"),
    ],
)
def test_refusals(rows, arguments, message):
    with pytest.raises(ValueError, match=message):
        jlc.Pilot(rows, Y[:20], **arguments)
