"""`measure`, against scikit-learn and exact means."""

import jax
import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import LeaveOneOut, ShuffleSplit, cross_val_score

import jlc

KEY = jax.random.key(0)


@pytest.mark.parametrize("size", [8, 60])
def test_matches_scikit_learn_on_sorted_rows(size):
    X, y = load_diabetes(return_X_y=True)
    splits = ShuffleSplit(200, train_size=size, random_state=0)
    scores = -cross_val_score(Ridge(0.05), X, y, cv=splits, scoring="neg_mean_squared_error")
    result = jlc.measure(KEY, X[y.argsort()], np.sort(y), jlc.Linear(0.05), size, trials=200)
    assert abs(result.test_error - scores.mean()) < 3 * np.sqrt(2) * result.test_error_se
    assert result.test_error_se == pytest.approx(scores.std() / np.sqrt(200), rel=0.4)


@pytest.mark.parametrize("columns", [4, 40])
@pytest.mark.parametrize("ridge", [0, 1e-13, 0.5])
def test_each_fit_is_scikit_learns(columns, ridge):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(12, columns)) + 5, random.normal(size=(12, 2))
    estimator = Ridge(ridge) if ridge > 1e-9 else LinearRegression()
    left_out = -cross_val_score(estimator, X, y, cv=LeaveOneOut(), scoring="neg_mean_squared_error")
    error = jlc.measure(KEY, X, y, jlc.Linear(ridge), 11, trials=1).test_error
    assert np.abs(error / left_out - 1).min() < 1e-8


@pytest.mark.parametrize(
    "layers", [[20], [90, jlc.Layer(30, depth=2)], [jlc.Layer(60, jlc.Empirical([0.2, 3.0])), jlc.Layer(9, depth=0)]]
)
def test_random_layers_have_the_scale_of_the_simulators(layers):
    random = np.random.default_rng(0)
    X, model = random.normal(size=(4000, 40)), jlc.RandomFeatures(layers, ridge=100)
    result = jlc.measure(KEY, X, X[:, 0], model, 200, trials=100)
    expected = jlc.predict(jlc.Task.from_kernel(np.ones(40), np.ones(40) / 40), model, 200).test_error
    assert result.test_error == pytest.approx(float(expected), rel=0.1)


def test_copies_of_training_rows_are_not_tested_on():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(40, 200)), random.normal(size=40)
    left_out = -cross_val_score(Ridge(1), X, y, cv=LeaveOneOut(), scoring="neg_mean_squared_error").mean()
    twice = jlc.measure(KEY, np.tile(X, (2, 1)), np.tile(y, 2), jlc.Linear(1), [70, 79], trials=200)
    assert (abs(twice.test_error - left_out) < 3 * twice.test_error_se).all()


def test_a_point_does_not_depend_on_its_batch():
    X, y = load_diabetes(return_X_y=True)
    grid = jlc.measure(KEY, X, y, jlc.RandomFeatures([[[3], [6]]], [0.1, 1]), [50, 90])
    assert grid.test_error[1, 1] == pytest.approx(jlc.measure(KEY, X, y, jlc.RandomFeatures([6], 1), 90).test_error)
    learned = jlc.measure(KEY, X, y, jlc.LearnedFeatures([3]), 90)
    assert learned.test_error == jlc.measure(KEY, X, y, jlc.Linear(), 90).test_error


@pytest.mark.parametrize(
    ("model", "size", "message"),
    [
        (jlc.Linear(), 442, "below the 442 rows"),
        (jlc.Linear(), 10.5, "whole number"),
        (jlc.RandomFeatures([2.5]), 10, "width must be a whole number"),
        (jlc.RandomFeatures([1e13]), 10, "GB of memory"),
        (jlc.LearnedFeatures([5], ridge=1), 10, "ridge 0 only"),
    ],
)
def test_refusals(model, size, message):
    with pytest.raises(ValueError, match=message):
        jlc.measure(KEY, *load_diabetes(return_X_y=True), model, size)
