"""Rows that belong together, or that follow each other in time."""

import jax
import numpy as np
import pytest
from sklearn.linear_model import Ridge

import jlc
from jlc.estimation.components import principal_components
from jlc.estimation.dependence import alarm
from jlc.estimation.rows import checked_rows, class_labels


def patients(random, count=30, rows=8, columns=30, signal=0):
    group = np.repeat(np.arange(count), rows)
    X = random.normal(size=(count, columns))[group] + 0.6 * random.normal(size=(group.size, columns))
    return X, signal * X[:, 0] + random.normal(size=count)[group] + 0.3 * random.normal(size=group.size), group


def walks(random):
    Z = random.normal(size=(300, 13)).cumsum(0)
    return Z[:, 1:], Z[:, 0]


def independent(random):
    X = random.normal(size=(200, 8)) @ random.normal(size=(8, 8))
    return X, X[:, 0] + 0.3 * X[:, 2] ** 2 + 0.3 * random.normal(size=200)


def sorted_by(column):
    def draw(random):
        X, y = independent(random)
        order = np.argsort(y if column is None else X[:, column])
        return X[order], y[order]

    return draw


def sorted_by_class(random):
    labels = np.sort(random.integers(0, 5, 200))
    return 2 * random.normal(size=(5, 10))[labels] + random.normal(size=(200, 10)), labels.astype(str)


def sorted_by_category(random):
    shop = np.sort(random.integers(0, 20, 300))
    x = random.normal(size=300)
    return np.c_[np.eye(20)[shop], x], random.normal(size=20)[shop] + x + 0.3 * random.normal(size=300)


def alarms(draw):
    def is_raised(seed):
        rows = checked_rows(*draw(np.random.default_rng(seed))[:2])
        return alarm(rows, class_labels(rows.y), {}, principal_components(rows).best_ridge) is not None

    return sum(map(is_raised, range(20)))


@pytest.mark.parametrize("draw", [patients, walks])
def test_dependent_rows_raise_the_alarm(draw):
    assert alarms(draw) >= 17


@pytest.mark.parametrize("draw", [independent, sorted_by(None), sorted_by(2), sorted_by_class, sorted_by_category])
def test_independent_rows_do_not_in_any_order(draw):
    assert alarms(draw) <= 2


def test_no_number_comes_from_dependent_rows_without_the_users_word():
    X, y = walks(np.random.default_rng(0))
    pilot = jlc.Pilot(X, y)
    assert pilot.check().agrees is False
    for ask in (
        lambda: pilot.forecast(900),
        lambda: pilot.samples_needed(error=1),
        lambda: pilot.task,
        pilot.compare,
        lambda: jlc.Task.from_data(X, y),
        lambda: jlc.forecast(jax.random.key(0), X, y, jlc.Linear(1), 900),
    ):
        with pytest.raises(ValueError, match=r"neighbouring rows are alike.* groups=.* independent=True"):
            ask()
    assert jlc.Pilot(X, y, independent=True).forecast(900).test_error < 0.5 * y.var()


def test_with_groups_errors_are_for_new_ones_and_sizes_count_them():
    X, y, group = patients(np.random.default_rng(0), count=2000, rows=5, columns=20, signal=1.5)
    pilot = jlc.Pilot(X[:400], y[:400], groups=group[:400])
    result = pilot.forecast([80, 800])
    assert (pilot.n_samples, pilot.unit, pilot.check().agrees) == (80, "groups", True)
    for size, ridge, lower, upper in zip([80, 800], result.ridge, result.lower, result.upper, strict=True):
        fit = Ridge(ridge).fit(X[: 5 * size], y[: 5 * size])
        assert lower < ((fit.predict(X[4000:]) - y[4000:]) ** 2).mean() < upper < 2.5 * lower


def test_with_times_errors_are_for_later_rows_in_whatever_order_they_come():
    X, y = walks(np.random.default_rng(0))
    order = np.random.default_rng(1).permutation(300)
    result = jlc.Pilot(X[order], y[order], time=order).forecast(210)
    fits = {start: Ridge(result.ridge.item()).fit(X[:start], y[:start]) for start in range(150, 300, 30)}
    later = [((fit.predict(X[at : at + 30]) - y[at : at + 30]) ** 2).mean() for at, fit in fits.items()]
    assert result.test_error == pytest.approx(np.mean(later), rel=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": np.arange(5)}, "an entry for each of the 200 rows"),
        ({"groups": np.arange(200) % 4}, "at least 10 of them, got 4"),
        ({"groups": [None, *range(199)]}, r"missing entries, got one at groups\[0\]"),
        ({"groups": np.arange(200), "independent": True}, "only one of the three"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        jlc.Pilot(*independent(np.random.default_rng(0)), **arguments)
