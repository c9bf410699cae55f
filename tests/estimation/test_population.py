"""The estimate's parts, against scikit-learn and populations that are known."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from jlc.estimation.cliffs import cliff_depths
from jlc.estimation.components import principal_components
from jlc.estimation.diagnosis import traits
from jlc.estimation.rows import checked_rows
from jlc.estimation.tasks import estimate_modes


@pytest.mark.parametrize("columns", [4, 40])
def test_leave_one_out_residuals_are_scikit_learns(columns):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(15, columns)) + 3, random.normal(size=(15, 2))
    expected = y - cross_val_predict(Ridge(0.7), X, y, cv=LeaveOneOut())
    np.testing.assert_allclose(principal_components(checked_rows(X, y)).left_out.residuals(0.7), expected, atol=1e-10)


def test_only_cliffs_are_taken_out_of_a_spectrum():
    ranks = np.arange(1.0, 30)
    assert not cliff_depths(ranks**-2, np.log(ranks)).any()
    depths = cliff_depths(ranks**-2 * np.where(ranks <= 5, 1e18, 1), np.log(ranks))
    assert depths == pytest.approx(np.where(ranks <= 5, 0, np.log(1e18)), abs=0.5)


def test_modes_hold_the_variances_of_the_population():
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 3)) * [3, 2, 1]
    values, power, noise, sizes = estimate_modes(X, X @ [1, -1, 2] + random.normal(size=4000))[:4]
    assert values[sizes > 0] == pytest.approx([9, 4, 1], rel=0.1)
    assert [*power[sizes > 0], noise] == pytest.approx([9, 4, 4, 1], rel=0.15)


def described(X):
    rows = checked_rows(X, X[:, 0] + np.random.default_rng(1).normal(size=len(X)))
    return [trait.description for trait in traits(rows, principal_components(rows))]


@pytest.mark.parametrize("shape", [(12, 1), (20, 2), (30, 5), (60, 50), (40, 200), (2000, 1), (2000, 10)])
def test_gaussian_rows_have_no_bad_traits(shape):
    assert described(np.random.default_rng(0).normal(size=shape)) == []


def test_rows_of_few_categories_are_not_near_duplicates():
    random = np.random.default_rng(0)
    assert described(np.hstack([np.eye(4)[random.integers(4, size=200)] for _ in range(3)])) == []


def test_a_column_in_large_units_is_named():
    [description] = described(np.random.default_rng(0).normal(size=(500, 4)) * [1, 1, 1e6, 1])
    assert "different units, and X[:, 2] varies 1e+06 times" in description
