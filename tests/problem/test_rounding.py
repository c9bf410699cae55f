"""Which eigenvalues are rounding errors, in lists and in matrices."""

import jax
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jlc

TREATMENTS = {"as found": np.positive, "clipped": lambda values: values.clip(0), "absolute": np.abs}


def gram_modes(rows, rank, dtype=np.float64):
    """The eigenvalues of a Gram matrix, and the power of noisy linear labels along each."""
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(rows, rank)) / rank**0.5).astype(dtype)
    y = X @ rng.normal(size=rank) + 0.5 * rng.normal(size=rows)
    values, vectors = np.linalg.eigh(X @ X.T / dtype(rows))
    return values, (vectors.T @ y) ** 2 / rows


@pytest.mark.parametrize("treatment", TREATMENTS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_gram_matrix_has_no_false_peak(treatment, dtype):
    values, power = gram_modes(500, 50, dtype)
    sizes = np.array([100, 275, 500, 1000])
    task = jlc.Task.from_kernel(TREATMENTS[treatment](values), power)
    # Least squares in 50 dimensions, with all the other power as noise.
    expected = power[:-50].sum() * sizes / (sizes - 50)
    assert_allclose(jlc.predict(task, jlc.Linear([[0], [1e-12]]), sizes).test_error, [expected] * 2, rtol=1e-9)


@pytest.mark.parametrize("treatment", TREATMENTS)
@pytest.mark.parametrize(("rows", "rank"), [(40, 1), (40, 39), (300, 200)])
def test_the_rank_of_a_list_traced_or_not(treatment, rows, rank):
    values = TREATMENTS[treatment](gram_modes(rows, rank)[0])
    for build in jlc.Empirical, jax.jit(jlc.Empirical):
        assert_array_equal(build(1e30 * values).values > 0, np.arange(rows) >= rows - rank)


@pytest.mark.parametrize("treatment", ["as found", "clipped"])
def test_the_rounding_of_float32_shows_in_a_float64_list(treatment):
    values = TREATMENTS[treatment](gram_modes(200, 20, np.float32)[0].astype(float) / 3)
    assert np.count_nonzero(jlc.Empirical(values).values) == 20


@pytest.mark.parametrize(
    "values",
    [
        np.arange(1.0, 1001) ** -8,
        np.float32(np.arange(1.0, 1001) ** -6),
        np.geomspace(1, 1e-45, 10),
        np.geomspace(1, 1e-15, 4),
        np.append(np.geomspace(1, 1e-30, 100), np.zeros(100)),
        np.repeat([1, 1e-16], 50),
        np.append(1, np.linspace(1e-9, 2e-9, 50)),
        np.array([1, 1e-30]),
    ],
)
def test_small_eigenvalues_that_are_meant_stay(values):
    assert_array_equal(jlc.Empirical(values).values, values)


def test_a_list_with_multiplicities_is_taken_at_its_word():
    assert jlc.Empirical([1, 2e-16, 1e-16], [1, 1, 1]).values.all()


def graded(rank, decades, dtype):
    """The covariance of 30 columns in very different units and in no order, and its eigenvalues at 80 digits."""
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(30, rank)) * rng.permutation(np.geomspace(1, 10.0**-decades, 30))[:, None]
    with mp.workdps(80):
        singular = mp.svd_r(mp.matrix(factor.T.tolist()), compute_uv=False)
    return (factor @ factor.T).astype(dtype), np.pad(np.array(singular.tolist(), float)[:, 0] ** 2, (0, 30))[:30]


@pytest.mark.parametrize("rank", [60, 12])
@pytest.mark.parametrize(("dtype", "decades", "tolerance"), [(np.float32, 6, 1e-4), (np.float64, 12, 1e-9)])
def test_units_do_not_change_the_rank(rank, dtype, decades, tolerance):
    covariance, expected = graded(rank, decades, dtype)
    assert_allclose(jlc.Task.from_covariance(covariance).spectrum.values, expected, rtol=tolerance)
    with jax.enable_x64(dtype is np.float64):
        assert_allclose(jax.jit(jlc.Empirical.from_covariance)(covariance).values, expected, rtol=100 * tolerance)


def test_the_breast_cancer_data_has_full_rank_in_float32():
    from sklearn.datasets import load_breast_cancer

    X = load_breast_cancer().data
    expected = np.linalg.svdvals(X - X.mean(0)) ** 2 / (len(X) - 1)
    values = jlc.Task.from_covariance(np.float32(np.cov(X, rowvar=False))).spectrum.values
    assert_allclose(values, expected, rtol=1e-3)


def test_a_constant_column_is_no_direction_but_one_in_tiny_units_is():
    X = np.random.default_rng(0).normal(size=(333, 6)) * [1, 1, 1, 1, 1e-15, 0] + [0, 0, 0, 0, 0, 0.1]
    covariance = np.cov(X, rowvar=False)
    assert covariance[5, 5] > 0
    assert np.count_nonzero(jlc.Empirical.from_covariance(covariance).values) == 5


def test_a_singular_covariance_in_its_own_eigenbasis_keeps_its_rank():
    for rank in 8, 19:
        factor = np.random.default_rng(rank).normal(size=(20, rank))
        _, vectors = np.linalg.eigh(factor @ factor.T)
        rotated = vectors.T @ (factor @ factor.T) @ vectors
        assert np.count_nonzero(jlc.Empirical.from_covariance(rotated).values) == rank
