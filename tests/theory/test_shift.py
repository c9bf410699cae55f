"""A test distribution that differs from training's. Stored values come from tests/reference/shift.py."""

import equinox as eqx
import jax
import numpy as np
import pytest
import stored
from numpy.testing import assert_allclose
from scipy.linalg import sqrtm
from scipy.optimize import brentq

import jlc

CASES = list(stored.load("shift").values())


@pytest.mark.parametrize("case", [CASES[0], *(pytest.param(case, marks=pytest.mark.slow) for case in CASES[1:])])
def test_stored_solutions(case):
    task, model, p = stored.problem(case)
    for own in task, task.compress():
        result = jlc.predict(own, model, p)
        for name, value in case["expected"].items():
            assert_allclose(getattr(result, name), value, rtol=1e-11, atol=1e-17, err_msg=name)


@pytest.mark.exhaustive
def test_stored_gradient():
    task, model, p = stored.problem(CASES[0])
    by_task, by_model, by_samples = jax.grad(lambda given: jlc.predict(*given).gibbs_error)((task, model, p))
    found = {"n_samples": by_samples, "ridge": by_model.ridge, "test_value": by_task.test.covariance[0]}
    assert found == pytest.approx(CASES[0]["gibbs_error_gradient"], rel=1e-9)


def test_a_shift_to_the_training_distribution_changes_nothing():
    j, model, sizes = np.arange(1.0, 3001), jlc.RandomFeatures([[[200], [5000]]], [[[0]], [[1e-3]]]), [0, 50, 400, 4000]
    plain = jlc.predict(jlc.Task.from_kernel(j**-1.5, j**-2, 0.1), model, sizes)
    same = jlc.predict(jlc.Task.from_kernel(j**-1.5, j**-2, 0.1, test=jlc.Shift(j**-1.5, j**-2, 0.3)), model, sizes)
    assert_allclose(same.gibbs_error, plain.gibbs_error, rtol=1e-10)
    assert_allclose(same.test_error, plain.test_error + 0.2, rtol=1e-10)


@pytest.mark.parametrize("fixed", [True, False])
def test_matrices_in_their_own_coordinates(fixed):
    rng, p, ridge, noise = np.random.default_rng(0), 4, 0.1, 0.25
    covariance, prior, other = (m @ m.T for m in rng.normal(size=(3, 6, 6)))
    teacher, moved = rng.normal(size=(2, 6)) if fixed else (None, None)
    task = jlc.Task.from_covariance(covariance, teacher, noise, prior, jlc.Shift(other, moved))

    root = sqrtm(prior)
    matrix = root @ covariance @ root
    kappa = brentq(lambda k: np.trace(np.linalg.solve(matrix + k * np.eye(6), matrix)) + ridge * 6 / k - p, 1e-6, 1e6)
    inverse = np.linalg.inv(matrix + kappa * np.eye(6))
    missed, scatter = kappa * root @ inverse @ np.linalg.inv(root), root @ inverse @ matrix @ inverse @ root / p
    before, after = (missed @ teacher, missed @ teacher + moved - teacher) if fixed else (missed, missed)
    training = (np.sum(before * (covariance @ before)) / 6 + noise) / (1 - np.trace(covariance @ scatter))
    expected = np.sum(after * (other @ after)) / 6 + training * np.trace(other @ scatter)
    assert_allclose(jlc.predict(task, jlc.Linear(ridge), p).excess_error, expected, rtol=1e-9)


def test_a_layer_as_wide_as_the_rank_is_a_pole_for_unseen_directions():
    def error(unseen):
        task = jlc.Task(100, jlc.Empirical([1, 0]), [1, 1], test=jlc.Shift([1, unseen]))
        return jlc.predict(task, jlc.RandomFeatures([[50, 100, np.inf]]), 200).excess_error

    # The layer adds the variance ‖ŵ‖²/(width − rank) to each unseen coordinate's own error of 1.
    assert_allclose(error(1), [np.inf, 1, 0.5])
    assert_allclose(error(0), 0, atol=1e-15)


def test_isotropic_data_takes_any_list_and_scale():
    task = jlc.Task(100, jlc.Isotropic([1, 2]), 1, test=jlc.Shift(teacher=[1, 1, 3, 3]))
    assert_allclose(jlc.predict(task, jlc.Linear(), 50).excess_error, np.array([1, 2]) * (0.5 + 1 + 2))


@pytest.mark.slow
def test_a_traced_bad_shift_marks_its_point():
    task = jlc.Task(100, jlc.Empirical([1, 1]), test=jlc.Shift([1, 1]))
    result = jax.vmap(lambda s: jlc.predict(eqx.tree_at(lambda t: t.test.covariance, task, s), jlc.Linear(), 50))(
        np.array([[1.0, 3], [1, -3]])
    )
    assert_allclose(result.excess_error, [1, np.nan])
    assert result.status.tolist() == [0, jlc.Status.INVALID_INPUT]


SHIFTED = jlc.Task(4, test=jlc.Shift([1, 2]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jlc.Shift([[1, 2], [2, 1]]), "test covariance must be positive semidefinite"),
        (lambda: jlc.Task(3, jlc.Empirical([1, 2, 3]), test=jlc.Shift([1, 2])), "must have size 3"),
        (lambda: jlc.Task(3, test=jlc.Shift(teacher=1)), "needs a fixed training teacher"),
        (lambda: jlc.Task(3, jlc.PowerLaw(2), test=jlc.Shift([1, 2])), "takes single numbers"),
        (lambda: jlc.Task(3, jlc.Empirical([1, 2], [1, 2]), test=jlc.Shift(np.ones((2, 2)))), "equal multiplicity"),
        (lambda: jlc.Task.from_kernel([1, 0], [1, 1], test=jlc.Shift([1, 1])), "can have no test variance"),
        (lambda: jlc.finite_size(SHIFTED, jlc.Linear(), 2), "finite_size does not cover"),
        (lambda: jlc.approximations.large_width(SHIFTED, jlc.Linear(), 2), "large_width does not cover a shifted test"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
