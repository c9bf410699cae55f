"""Tasks and models as pytrees, as pickles and as text."""

import pickle
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlc


def test_pickles_of_version_1_open_whole():
    tasks, models = pickle.loads((Path(__file__).parent / "fixtures" / "problems-v1.pickle").read_bytes())
    assert eqx.tree_equal(
        (tasks, models),
        (
            [
                jlc.Task(100, jlc.Empirical([2, 2], [1, 3]), [1, 1], 0.25),
                jlc.Task(100, jlc.Isotropic(2), None, 0.25),
                jlc.Task(100, jlc.PowerLaw(1.5, 2)),
            ],
            [
                jlc.Linear(0.1, 2),
                jlc.RandomFeatures([jlc.Layer(150, jlc.Isotropic(2), 2), 75]),
                jlc.LearnedFeatures([90], 0, 4),
            ],
        ),
    )
    assert_allclose(jlc.predict(tasks[1], models[1], 200).excess_error, (200 * 0.5 + 75 * 0.25) / 125)


def test_a_compressed_spectrum_leaves_its_teacher_behind():
    compressed = jlc.Task(100, jlc.Empirical([1, 1]), [3, 3]).compress()
    for teacher, error in (None, 0.5), (2, 2), (compressed.teacher, 4.5):
        assert_allclose(jlc.predict(jlc.Task(100, compressed.spectrum, teacher), jlc.Linear(), 50).excess_error, error)
    with pytest.raises(ValueError, match="that task's spectrum only"):
        jlc.Task(100, jlc.Isotropic(), compressed.teacher)


@pytest.mark.parametrize("spectrum", [jlc.Isotropic(), jlc.Empirical([1, 1])])
def test_python_floats_may_replace_leaves(spectrum):
    task = eqx.tree_at(lambda t: (t.teacher, t.dim), jlc.Task(7, spectrum, 1), (2.0, 100.0))
    for own in task, task.compress():
        assert_allclose(jlc.predict(own, jlc.Linear(), 50).excess_error, 2)


def test_a_series_takes_a_quadrature_of_lists():
    class TwoPoint(jlc.Spectrum):
        def quadrature(self):
            return [1.0, 3.0], [0.5, 0.5]

    model = jlc.RandomFeatures([jlc.Layer(1000, TwoPoint())])
    assert_allclose(jlc.approximations.large_width(jlc.Task(100), model, 50).excess_error, 0.5 * (1 + 1.25 * 0.05))


def test_eigenvalues_from_a_general_eigensolver():
    assert jlc.Empirical(np.array([2 + 0j, 1])).values.tolist() == [2, 1]
    with pytest.raises(TypeError, match="eigvalsh"):
        jlc.Empirical(np.array([2 + 1j, 1]))
    assert jlc.Empirical(np.float32([1, -1e-6])).values.tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"set every entry up to 0.0001 to zero"):
        jlc.Empirical([1, -5e-5])


def test_results_are_jax_arrays_until_they_are_fetched():
    result = jlc.predict(jlc.Task(100), jlc.Linear(), [50, 200])
    assert type(jax.device_get(result).zeta) is np.ndarray
    assert jax.jit(lambda: result.excess_error[0])() == 0.5
    assert isinstance(result.excess_error, jax.Array) and result.phase.dtype == np.int32
    with jax.enable_x64(False):
        assert result.gibbs_error.dtype == np.float64


def test_printing_is_short_and_names_phases():
    task = jlc.Task(100, jlc.Empirical(np.arange(1.0, 10_001)), noise_variance=0.125)
    assert len(repr(task).splitlines()) <= 5 and "[1, 2, 3, …, 10000] of shape (10000,)" in repr(task)
    assert repr(jlc.Task(5)) == "Task(dim=5, spectrum=Isotropic(scale=1), noise_variance=0)"
    text = repr(jlc.predict(jlc.Task(100), jlc.Linear(), np.arange(1, 201)))
    assert "phase=OVERPARAMETERIZED ×99 + OVERDETERMINED ×101" in text and "status=OK" in text
    assert len(text.splitlines()) <= 12
