"""`Task.from_data` and `forecast`, against known tasks and real fits."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import jlc

KEY = jax.random.key(0)


def gaussian(seed, rows, dim, targets=1, noise=0.2):
    """Rows from a power-law task, and that task."""
    random = np.random.default_rng(seed)
    values = np.arange(1, dim + 1) ** -1.2
    teacher = np.random.default_rng(99).normal(size=(dim, targets))
    X = random.normal(size=(rows, dim)) * np.sqrt(values)
    y = X @ teacher + np.sqrt(noise) * random.normal(size=(rows, targets))
    return X, y, jlc.Task.from_kernel(values, values * (teacher**2).mean(1), noise)


def warned(result):
    return any(note.startswith("Warning") for note in result.notes)


@pytest.fixture(scope="module")
def digits():
    X, labels = load_digits(return_X_y=True)
    return X, labels, np.eye(10)[labels]


@pytest.mark.parametrize(("rows", "dim", "targets"), [(6000, 80, 1), (500, 800, 8)])
def test_recovers_the_curve_of_a_known_task(rows, dim, targets):
    X, y, task = gaussian(0, rows, dim, targets)
    model, sizes = jlc.Linear([[0.1], [3]]), rows * np.array([0.02, 0.1, 0.3, 0.8])
    estimated = jlc.predict(jlc.Task.from_data(X, y), model, sizes).test_error
    np.testing.assert_allclose(estimated, jlc.predict(task, model, sizes).test_error, rtol=0.05)


@pytest.mark.exhaustive
def test_intervals_hold_the_truth_without_being_wide():
    held = []
    for dim, widest in (60, 0.3), (300, 0.6):
        widths = []
        for seed in range(20):
            X, y, task = gaussian(seed, 150, dim)
            truth = float(jlc.predict(task, jlc.Linear(3), 1500).test_error)
            result = jlc.Pilot(X, y).forecast(1500, jlc.Linear(3))
            lower, upper = result.lower, result.upper
            held.append(lower <= truth <= upper)
            widths.append((upper - lower) / (2 * truth))
        assert np.median(widths) < widest
    assert np.mean(held) >= 0.8


@pytest.mark.slow
def test_agrees_with_real_fits_on_digits(digits):
    X, _, y = digits
    ridges, sizes = X.var(0).sum() * np.array([[1], [0.03]]), [100, 300, 890]
    for model, tolerance in (jlc.Linear(ridges), 0.05), (jlc.RandomFeatures([32], ridges), 0.08):
        result = jlc.forecast(KEY, X, y, model, sizes)
        np.testing.assert_allclose(result.test_error, jlc.measure(KEY, X, y, model, sizes).test_error, rtol=tolerance)
        assert (result.lower < result.test_error).all() and (result.test_error < result.upper).all()
        assert not warned(result)


def test_forecasts_five_times_further_than_a_pilot(digits):
    X, _, y = digits
    model = jlc.Linear(X.var(0).sum())
    truth = jlc.measure(KEY, X, y, model, 1500).test_error
    pilots = (np.random.default_rng(seed).permutation(len(X))[:300] for seed in range(5))
    assert np.median([abs(jlc.forecast(KEY, X[i], y[i], model, 1500).test_error / truth - 1) for i in pilots]) < 0.1


@pytest.mark.parametrize("form", ["as is", "centred", "twice"])
@pytest.mark.parametrize("seed", range(2))
def test_noise_promises_no_gain(form, seed):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(40, 200)), random.normal(size=40)
    if form == "centred":
        X, y = X - X.mean(0), y - y.mean()
    if form == "twice":
        X, y = np.tile(X, (2, 1)), np.tile(y, 2)
    result = jlc.forecast(KEY, X, y, jlc.Linear(2000), [40, 400, 4000])
    assert (result.test_error > 0.99 * y.var()).all() and (result.test_error < 1.15 * y.var()).all()
    assert any("40 of 80 rows as duplicates" in note for note in result.notes) == (form == "twice")


@pytest.mark.parametrize("dtype", ["float64", "int64", "bool", "Int64", "Float32", "boolean", "object"])
def test_numeric_targets_from_a_data_frame(dtype):
    X = np.random.default_rng(0).normal(size=(40, 3))
    y = (X[:, 0] > 0).astype(float)
    frame = pd.DataFrame(X, columns=list("abc"), index=np.arange(40)[::-1]).assign(y=y).astype({"y": dtype})
    expected = jlc.measure(KEY, X, y, jlc.Linear(1), 20).test_error
    for target in frame.y, frame[["y"]], frame[["y", "y"]]:
        assert jlc.measure(KEY, frame[list("abc")], target, jlc.Linear(1), 20).test_error == pytest.approx(expected)


def test_masked_entries_are_refused():
    with pytest.raises(ValueError, match="masked"):
        jlc.Task.from_data(np.ma.masked_equal(np.eye(12), 1), np.arange(12))


def test_numbers_as_text_are_classes_with_a_warning():
    X = np.random.default_rng(0).normal(size=(60, 3))
    with pytest.warns(UserWarning, match="taken as 20 classes"):
        jlc.measure(KEY, X, (np.arange(60) % 20 / 4).astype(str), jlc.Linear(1), 20)


@pytest.mark.exhaustive
def test_small_gaussian_tables_seldom_get_a_warning():
    tables = [np.random.default_rng(seed).normal(size=(40, 201)) for seed in range(12)]
    assert sum(warned(jlc.forecast(KEY, t[:, 1:], t[:, 0], jlc.Linear(1), 400)) for t in tables) <= 1


def test_from_data_reports_copies():
    X, y, _ = gaussian(0, 40, 5)
    with pytest.warns(UserWarning, match="40 of 80 rows"):
        twice = jlc.Task.from_data(np.tile(X, (2, 1)), np.tile(y, (2, 1)))
    assert twice.noise_variance == jlc.Task.from_data(X, y).noise_variance


def test_rows_that_coincide_by_chance_are_kept():
    random = np.random.default_rng(0)
    X = random.integers(0, 2, (2000, 3))
    result = jlc.forecast(KEY, X, X[:, 0] ^ (random.random(2000) < 0.1), jlc.Linear(1), 20_000)
    assert result.test_error == pytest.approx(0.1 * 0.9, rel=0.15)
    assert result.notes == ()


def test_the_form_of_the_data_does_not_matter(digits):
    X, labels, y = (part[:400] for part in digits)

    def error(X, y):
        return jlc.forecast(KEY, X, y, jlc.Linear(100), 4000).test_error

    expected, by_label = error(X, y), np.argsort(labels)
    assert error(X.astype(np.uint8), y.astype(bool)) == expected
    assert error(pd.DataFrame(X), pd.Series([f"class {label}" for label in labels])) == expected
    assert error(pd.DataFrame(X).astype("Int64"), pd.Series(labels, dtype="category")) == expected
    assert error(X + 1e6, y + 1000) == pytest.approx(expected, rel=1e-3)
    assert error(X[by_label], y[by_label]) == pytest.approx(expected, rel=1e-3)
    assert error(np.column_stack([X, np.full(400, 0.1)]), y * 1e-9) == pytest.approx(expected * 1e-18, rel=1e-3, abs=0)


@pytest.mark.parametrize("columns", [1, 2, 20])
def test_an_exact_relation_has_no_error(columns):
    X = np.random.default_rng(0).normal(size=(100, columns))
    result = jlc.forecast(KEY, X, X.sum(1), jlc.Linear(), 1000)
    assert 0 <= result.upper < 1e-8
    assert not warned(result)


def test_heavy_tails_get_a_warning():
    random = np.random.default_rng(0)
    X = random.lognormal(sigma=2, size=(1000, 10))
    result = jlc.forecast(KEY, X, X[:, :3].sum(1) > 10, jlc.Linear(1), 10_000)
    assert any(note.startswith("Warning: the forecast disagrees with real fits") for note in result.notes)


def test_broadcasts_over_widths_ridges_and_sizes():
    X, y, _ = gaussian(0, 200, 20)
    grid = jlc.forecast(KEY, X, y, jlc.RandomFeatures([[[[5]], [[10.5]]]], [[0.1], [1], [9]]), [50, 100, 500, 900])
    assert grid.test_error.shape == grid.lower.shape == grid.upper.shape == (2, 3, 4)
    one = jlc.forecast(KEY, X, y, jlc.RandomFeatures([10.5], 9), 500)
    assert grid.upper[1, 2, 2] == pytest.approx(one.upper)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_forecast_that_is_nan_says_why(float32):
    X = np.random.default_rng(0).normal(size=(60, 4))
    model = jlc.RandomFeatures([jlc.Layer(10, jlc.Isotropic(np.array([1, 1e60])))], ridge=1)
    with pytest.warns(RuntimeWarning, match=r"1 of 2 results are NaN"):
        errors = jlc.forecast(jax.random.key(0), X, X[:, 0], model, 100).test_error
    assert np.isnan(errors).tolist() == [False, True]


def test_float32(float32):
    X, y, task = gaussian(0, 3000, 30)
    result = jlc.forecast(KEY, X, y, jlc.Linear(1), 300)
    assert result.test_error == pytest.approx(float(jlc.predict(task, jlc.Linear(1), 300).test_error), rel=0.06)


@pytest.mark.slow
def test_an_estimated_task_serves_the_searches():
    X, y, task = gaussian(0, 6000, 30)
    estimated, model = jlc.Task.from_data(X, y), jlc.Linear(0.1)
    needed = jlc.samples_needed(estimated, model, 0.4, metric="test_error")
    assert jlc.predict(task, model, needed).test_error == pytest.approx(0.4, rel=0.08)


GOOD = np.random.default_rng(0).normal(size=(20, 3))


@pytest.mark.parametrize(
    ("X", "y", "error", "message"),
    [
        (GOOD, np.full(20, 0.1), ValueError, "target y is constant"),
        (GOOD, ["a"] * 20, ValueError, "target is constant"),
        (GOOD, [f"id{i}" for i in range(20)], ValueError, "20 classes in 20 rows"),
        (GOOD, ["a", "b", None, "a"] * 5, ValueError, r"missing labels, got None at y\[2\]"),
        (GOOD, GOOD[:19, 0], ValueError, "each of the 20 rows"),
        (GOOD[:, 0], GOOD[:, 0], ValueError, r"got shape \(20,\)"),
        (GOOD[:5], GOOD[:5, 0], ValueError, "at least 10 distinct rows, got 5"),
        (np.full((20, 3), 0.1), GOOD[:, 0], ValueError, "every column of X is constant"),
        (np.where(GOOD[4, 1] == GOOD, np.nan, GOOD), GOOD[:, 0], ValueError, r"got nan at X\[4, 1\]"),
        (pd.DataFrame({"a": pd.array([None, *range(19)], "Int64")}), GOOD[:, 0], ValueError, "nan .* column 'a'"),
        (pd.DataFrame({"a": GOOD[:, 0], "b": ["u", "v"] * 10}), GOOD[:, 0], TypeError, "get_dummies"),
        (GOOD * 1j, GOOD[:, 0], TypeError, "real numbers"),
    ],
)
def test_bad_rows_are_named(X, y, error, message):
    with pytest.raises(error, match=message):
        jlc.Task.from_data(X, y)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="n_samples must be at least 2"):
        jlc.forecast(KEY, GOOD, GOOD[:, 0], jlc.Linear(), 1)
    with pytest.raises(TypeError, match="cannot be traced"):
        jax.grad(lambda ridge: jlc.forecast(KEY, GOOD, GOOD[:, 0], jlc.Linear(ridge), 50).test_error)(1.0)
