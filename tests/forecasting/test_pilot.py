"""`Pilot`, against scikit-learn's fits to fresh rows."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import balanced_accuracy_score

import jlc
from jlc.estimation.population import modes_of


def regression(rows, columns=10, seed=0):
    """Unit weights on white columns, with noise variance 4, for which the best ridge is 4."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    return X, X.sum(1) + 2 * random.normal(size=rows)


def clusters(rows, shares, columns=60, spread=2.5):
    random = np.random.default_rng(0)
    centres, labels = random.normal(size=(len(shares), columns)), random.choice(len(shares), rows, p=shares)
    return centres[labels] + spread * random.normal(size=(rows, columns)), labels


def warnings_of(result):
    return " ".join(note for note in result.notes if note.startswith("Warning"))


@pytest.fixture(scope="module")
def pilot():
    return jlc.Pilot(*regression(400))


@pytest.fixture(scope="module")
def unbalanced():
    X, labels = clusters(9000, [0.7, 0.2, 0.1], columns=40, spread=3.5)
    return X, labels, jlc.Pilot(X[:400], labels[:400], classes=True)


def test_ridge_regression_is_predict_with_an_intercept(pilot):
    model, sizes = jlc.Linear([[0], [5]]), np.array([6, 30, 4000])
    expected = jlc.predict(pilot.task, model, sizes - 1).test_error * (1 + 1 / sizes)
    np.testing.assert_allclose(pilot.forecast(sizes, model).test_error, expected, rtol=1e-8)


def test_no_model_means_the_best_ridge_at_each_size(pilot):
    sizes = [11, 40, 400]
    tuned, grid = pilot.forecast(sizes), pilot.forecast(sizes, jlc.Linear(np.geomspace(0.01, 1000, 200)[:, None]))
    np.testing.assert_allclose(tuned.test_error, grid.test_error.min(0), rtol=1e-3)
    assert tuned.ridge == pytest.approx(4, rel=0.3)
    assert tuned.accuracy is None and tuned.notes == ()


def test_the_gain_is_better_known_than_the_error(pilot):
    result = pilot.forecast([400, 1e9])
    # Least squares has the error η²(1 + 1/n)(n − 2)/(n − d − 2), which falls to η².
    assert result.gain_lower[1] < 1 - 388 / 398 / (1 + 1 / 400) < result.gain_upper[1] < 0.05
    assert result.upper[1] / result.lower[1] > 1.15
    assert (result.gain[0], result.gain_lower[0], result.gain_upper[0]) == (0, 0, 0)


def test_samples_needed_is_where_each_curve_crosses(pilot):
    needed = pilot.samples_needed(error=6)
    # Least squares needs 35 samples, and the best ridge a few less.
    assert needed.lower < needed.estimate < needed.upper and 25 < needed.estimate < 40
    for name, size in zip(("test_error", "lower", "upper"), needed, strict=True):
        before, at = getattr(pilot.forecast([size - 1, size]), name)
        assert before > 6 >= at
    assert pilot.samples_needed(error=1) == (np.inf,) * 3
    assert pilot.samples_needed(error=1000) == (2,) * 3


def test_accuracies_are_the_ridge_classifiers(unbalanced):
    X, labels, pilot = unbalanced
    result = pilot.forecast(4000)
    guesses = RidgeClassifier(result.ridge.item()).fit(X[:4000], labels[:4000]).predict(X[4000:])
    accuracy, balanced = (guesses == labels[4000:]).mean(), balanced_accuracy_score(labels[4000:], guesses)
    assert accuracy > balanced + 0.1
    assert result.accuracy_lower < accuracy < result.accuracy_upper < result.accuracy_lower + 0.1
    assert result.balanced_accuracy_lower < balanced < result.balanced_accuracy_upper
    assert result.balanced_accuracy_upper < result.balanced_accuracy_lower + 0.2


def test_samples_needed_for_an_accuracy(unbalanced):
    pilot = unbalanced[2]
    wanted = pilot.forecast(150).accuracy.item()
    needed = pilot.samples_needed(accuracy=wanted)
    assert needed.lower < needed.estimate == pytest.approx(150, abs=2) and needed.estimate < needed.upper
    assert pilot.samples_needed(accuracy=0.99).lower == np.inf


def test_no_accuracy_is_given_where_it_cannot_be_told(unbalanced):
    X, labels, pilot = unbalanced
    assert np.isnan(pilot.forecast([41, 400], jlc.Linear()).accuracy).tolist() == [True, False]
    noise = jlc.Pilot(X[:100], labels[100:200], classes=True)
    assert noise.forecast(1000).accuracy is None
    assert noise.samples_needed(accuracy=0.9) == (np.inf, 100, np.inf)


def test_every_form_of_two_classes_has_the_same_accuracy():
    X, labels = clusters(150, [0.6, 0.4], columns=5)
    expected = jlc.Pilot(X, np.array(["no", "yes"])[labels]).forecast(1000).accuracy
    for y in labels == 1, 5 - 10 * labels, np.eye(3)[2 * labels]:
        assert jlc.Pilot(X, y).forecast(1000).accuracy == pytest.approx(expected, abs=2e-3)
    assert jlc.Pilot(X, labels, classes=False).forecast(1000).accuracy is None


@pytest.mark.slow
def test_accuracy_on_digits_five_times_further():
    X, labels = load_digits(return_X_y=True)
    orders = [np.random.default_rng(seed).permutation(len(X)) for seed in range(5)]
    results = [jlc.Pilot(X[i[:300]], labels[i[:300]], classes=True).forecast(1500) for i in orders]
    fits = [
        RidgeClassifier(r.ridge.item()).fit(X[i[:1500]], labels[i[:1500]]) for r, i in zip(results, orders, strict=True)
    ]
    truth = np.mean([fit.score(X[i[1500:]], labels[i[1500:]]) for fit, i in zip(fits, orders, strict=True)])
    assert np.median([abs(result.accuracy - truth) for result in results]) < 0.015


def test_noise_is_not_taken_for_signal_in_tight_clusters():
    """Rows of rare clusters have high leverage, so generalised cross-validation is far too low."""
    shares = 1 / np.arange(1, 61)
    X, labels = clusters(4000, shares / shares.sum(), columns=150, spread=0.4)
    y = np.random.default_rng(1).normal(size=(60, 8))[labels]
    result = jlc.Pilot(X[:120], y[:120]).forecast(119)
    misses = y[:120] - [
        Ridge(result.ridge.item()).fit(np.delete(X[:120], i, 0), np.delete(y[:120], i, 0)).predict(X[[i]])[0]
        for i in range(120)
    ]
    assert result.test_error == pytest.approx((misses**2).mean(), rel=0.15)


@pytest.mark.parametrize("weight", [0, 2])
@pytest.mark.parametrize("scale", [1e-9, 1e-3, 30, 1e4, 1e9])
def test_a_column_of_any_scale(scale, weight):
    X, y = regression(2000, columns=6)
    y += (weight - 1) * X[:, 0]
    X[:, 0] *= scale
    result = jlc.Pilot(X[:400], y[:400]).forecast(1000)
    measured = jlc.measure(jax.random.key(0), X, y, jlc.Linear(result.ridge), 1000, trials=5).test_error
    # A variance from 400 rows has a relative standard error of √(2/400).
    assert result.test_error == pytest.approx(measured, rel=2 * np.sqrt(2 / 400))
    assert measured == pytest.approx(4, rel=0.1)
    assert result.notes == ()


def test_standardizing_undoes_the_units_that_rounding_would_lose(pilot):
    X, y = regression(400)
    frame = pd.DataFrame(X).add_prefix("x").assign(x3=1e17 * X[:, 3], constant=0.1)
    assert "units, and 'x3' varies" in warnings_of(jlc.Pilot(frame, y).forecast(1000))
    result = jlc.Pilot(frame, y, standardize=True).forecast(1000)
    assert result.test_error == pytest.approx(pilot.forecast(1000).test_error, rel=0.01)


@pytest.mark.parametrize("jitter", [1e-4, 0.05])
def test_near_duplicates_are_named(jitter):
    random = np.random.default_rng(0)
    X = np.tile(random.normal(size=(30, 70)), (2, 1)) + jitter * random.normal(size=(60, 70))
    assert "100% of the rows are near-duplicates" in warnings_of(jlc.Pilot(X, np.tile(X[:30, 0] ** 2, 2)).forecast(600))


def test_the_check_fails_an_estimate_that_misses_the_signal(monkeypatch):
    """At the huge ridge that such an estimate picks, real fits learn nothing either."""
    X, y = regression(200)

    def without_signal(sample):
        modes = modes_of(sample)
        return modes._replace(target_power=0 * modes.target_power, noise_variance=y.var())

    monkeypatch.setattr("jlc.forecasting.estimate.modes_of", without_signal)
    check = jlc.Pilot(X, y).check()
    assert check.test_error == pytest.approx(y.var() * (1 + 1 / check.n_samples), rel=0.05)
    assert check.agrees is False and "for a leave-one-out error of" in check.notes[0]


def test_the_check_says_when_it_compared_nothing():
    pilot = jlc.Pilot(*regression(20, columns=9))
    assert pilot.check(jlc.Linear()).agrees is None
    assert pilot.forecast(200, jlc.Linear()).notes[-1].startswith("Not checked against real fits")


def test_the_gain_allows_for_rows_of_high_leverage_and_high_noise():
    """With the noise |x₁|·ξ, least squares has the excess Σ E[xⱼ²·x₁²]/n over a floor of 1."""

    def gain(seed):
        random = np.random.default_rng(seed)
        X = random.laplace(size=(200, 1)) * random.normal(size=(200, 10)) / 2**0.5
        return jlc.Pilot(X, 3 * X.sum(1) + X[:, 0] * random.normal(size=200)).forecast(1e9).gain

    # Here E[x₁⁴] = 18 and E[xⱼ²·x₁²] = 6. Gaussian theory would give 11/200 for that excess.
    excess = (1 + 18 + 9 * 6) / 200
    assert np.median([gain(seed) for seed in range(5)]) == pytest.approx(excess / (1 + excess), abs=0.1)


def test_a_table_is_standardised_if_that_lowers_the_error():
    X, y = regression(60, columns=20)
    frame = pd.DataFrame(X * np.geomspace(1e-3, 1e3, 20)).add_prefix("x").assign(y=y + 3 * X[::-1, 0])
    chosen, told = (jlc.Pilot.from_table(frame, "y", standardize=choice) for choice in (None, True))
    assert chosen.notes[0].startswith("Standardised each column")
    assert chosen.forecast(100).test_error == told.forecast(100).test_error
    in_units = pd.DataFrame(X / np.arange(1, 21) ** 2).add_prefix("x").assign(y=X[:, 0] + X[::-1, 0])
    assert jlc.Pilot.from_table(in_units, "y").notes[0].startswith("Kept the columns")


def test_notes_on_class_codes_and_on_few_rows():
    X, labels = clusters(120, np.ones(25) / 25, columns=5)
    assert "pass classes=True" in jlc.Pilot(X, labels).notes[0]
    assert "120 rows are few for 25 classes" in jlc.Pilot(X, labels, classes=True).notes[-1]
    with pytest.raises(ValueError, match="too few: label at least"):
        jlc.Pilot(X[:20], labels[:20], classes=True)


def test_a_data_frame_is_cleaned_as_a_file_is(pilot):
    X, y = regression(400)
    frame = pd.DataFrame(X).add_prefix("x").assign(id=np.arange(400), leak=y, price=y)
    cleaned = jlc.Pilot.from_table(frame, "price", drop="leak", standardize=False)
    assert (cleaned.shape, cleaned.target) == ((400, 10), "price")
    assert cleaned.forecast(900).test_error == pytest.approx(pilot.forecast(900).test_error)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either error or accuracy"),
        ({"error": 1, "accuracy": 0.5}, "either error or accuracy"),
        ({"error": -1}, "error must be positive"),
        ({"accuracy": 90}, "between 0 and 1"),
        ({"accuracy": 0.9}, "needs classes"),
        ({"error": [1, 2]}, "one target and one model"),
    ],
)
def test_bad_targets_are_named(pilot, arguments, message):
    with pytest.raises(ValueError, match=message):
        pilot.samples_needed(**arguments)


def test_a_target_among_the_columns_and_a_name_for_a_target():
    X, y = regression(100)
    assert "give the target exactly" in " ".join(jlc.Pilot(np.c_[X, y], y).forecast(200).notes)
    with pytest.raises(TypeError, match=r"use Pilot\.from_table"):
        jlc.Pilot(X, "price")
