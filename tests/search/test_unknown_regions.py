"""Searches that meet regions where the error is NaN: beyond the theory, the precision, or a caller's function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jlc
from jlc import Status
from jlc.cli.app import main

pytestmark = pytest.mark.slow
# On 20 white inputs the equivalence ratio is min(samples, width)/400.
SMALL = jlc.Task(20, noise_variance=0.1)


def relus(width, ridge=0.1):
    return jlc.RandomFeatures([jlc.Layer(width, activation="relu")], ridge)


def said(record):
    """The only warning, which points at the caller."""
    (warning,) = record
    assert warning.filename == __file__
    return str(warning.message)


@pytest.mark.exhaustive
def test_the_best_network_within_the_theory():
    over = {"width": (np.array([10, 500]), 1e5), "ridge": (0, 100)}
    with pytest.warns(RuntimeWarning) as record:
        best = jlc.optimize(SMALL, relus(50), 2000, over=over, metric="excess_error")
    assert "1 of 2 results are NaN (OUT_OF_RANGE)" in said(record)
    assert "equivalence_ratio reaches 1," in said(record)
    assert_array_equal(best.status, [Status.OK, Status.OUT_OF_RANGE])
    assert_allclose(best.model.layers[0].width, [400, np.nan], rtol=1e-6)
    assert best.at_bound["width"][0] == 1

    with pytest.warns(RuntimeWarning, match="equivalence_ratio"):
        errors = jlc.predict(SMALL, relus(400 - 1e-6, np.geomspace(1e-3, 100, 3000)), 2000).excess_error
    assert_allclose(best.value, [errors.min(), np.nan], rtol=1e-5)


@pytest.mark.exhaustive
def test_a_search_follows_a_wall_and_has_no_derivative_there():
    def optimum(centre):
        def metric(task, model, n_samples):
            x = jnp.log(n_samples)
            y = jnp.log(model.ridge)
            return jnp.where(n_samples > 20, jnp.nan, 1 + (x - centre) ** 2 + (y - x) ** 2)

        over = {"n_samples": (1, 1e4), "ridge": (1e-3, 1e5)}
        best = jlc.optimize(SMALL, jlc.Linear(), 3, over=over, metric=metric)
        return best.model.ridge, best.at_bound["n_samples"]

    (ridge, side), slope = jax.jit(jax.vmap(jax.value_and_grad(optimum, has_aux=True)))(np.array([5.0, 2]))
    assert_allclose(ridge, [20, np.exp(2)], rtol=1e-6)
    assert_array_equal(side, [1, 0])
    assert_allclose(slope, [np.nan, np.exp(2)], rtol=1e-6)


def test_an_optimum_on_a_kink_has_no_derivative():
    def metric(task, model, n_samples):
        return jnp.maximum(model.ridge, task.noise_variance / model.ridge)

    def value(noise):
        task = jlc.Task(9, noise_variance=noise)
        return jlc.optimize(task, jlc.Linear(), 3, over={"ridge": (0.1, 10)}, metric=metric).value

    # The first optimum is where the two arguments meet, and the second on the upper bound.
    found = jax.jit(jax.vmap(jax.value_and_grad(value)))(np.array([4.0, 400]))
    assert_allclose(found, [[2, 40], [np.nan, 0.1]], rtol=1e-7)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("x64", "remedy"), [(False, "jax_enable_x64"), (True, "give an infinite task a dim")])
def test_an_optimum_beyond_the_precision_is_nan(x64, remedy):
    over = {"n_samples": (10, np.array([1e4, 1e35]))}
    with jax.enable_x64(x64), pytest.warns(RuntimeWarning) as record:
        best = jlc.optimize(jlc.Task.from_power_law(1.5, 2), jlc.Linear(), 10, over=over, metric="excess_error")
    assert remedy in said(record)
    assert_allclose(best.n_samples, [1e4, np.nan])
    assert_array_equal(best.status, [Status.OK, Status.NOT_CONVERGED])


@pytest.mark.exhaustive
def test_a_metric_that_is_always_nan_is_blamed():
    with pytest.warns(RuntimeWarning) as record:
        best = jlc.optimize(SMALL, jlc.Linear(), 3, over={"ridge": (1, 9)}, metric=lambda t, m, p: jnp.log(-m.ridge))
    assert "metric gave NaN" in said(record)
    assert np.isnan(best.value)


@pytest.mark.exhaustive
def test_two_causes_make_one_warning():
    model = jlc.RandomFeatures([jlc.Layer(100, activation="relu")], training=jlc.SGD(1, 1))
    over = {"learning_rate": (np.array([1, 50]), 99)}
    with pytest.warns(RuntimeWarning) as record:
        best = jlc.optimize(SMALL, model, 2000, over=over, metric=lambda task, model, _: model.training.learning_rate)
    assert_array_equal(best.status, [Status.OK, Status.UNSTABLE])
    assert "the least learning rate in over" in said(record)
    assert "equivalence_ratio reaches 0.25" in said(record)


@pytest.mark.exhaustive
def test_samples_needed_gives_no_answer_that_rests_on_an_unknown_region():
    """The wide network's peak, and its limit, are beyond the theory. The narrow one's are not."""
    with pytest.warns(RuntimeWarning) as record:
        needed = jlc.samples_needed(SMALL, relus(np.c_[[30, 5000]]), [1e-4, 0.9], metric="excess_error")
    assert "2 of 4 results are NaN (OUT_OF_RANGE)" in said(record)
    assert np.isinf(needed[0, 0])
    assert np.isnan(needed[1]).all()
    assert_allclose(jlc.predict(SMALL, relus(30), needed[0, 1]).excess_error, 0.9, rtol=1e-9)


@pytest.mark.exhaustive
def test_an_infinitely_wide_network_has_an_answer_within_the_range_of_the_theory():
    target = jlc.predict(SMALL, relus(np.inf), 30).excess_error.item()
    with pytest.warns(RuntimeWarning, match="1 of 2 results are NaN .OUT_OF_RANGE"):
        needed = jlc.samples_needed(SMALL, relus(np.inf), [target, 1e-4], metric="excess_error")
    assert_allclose(needed, [30, np.nan], rtol=1e-9)


@pytest.mark.exhaustive
def test_samples_needed_far_below_the_threshold(float32):
    task = jlc.Task.from_power_law(1.5, 2, dim=10**10)
    target = jlc.predict(task, jlc.Linear(), [0.5, 20]).excess_error
    assert_allclose(jlc.samples_needed(task, jlc.Linear(), target, metric="excess_error"), [0.5, 20], rtol=1e-3)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("widths", "status", "words"), [("500:900", 1, "error: "), ("10:900", 0, "warning: ")])
def test_the_command_says_each_thing_once(capsys, widths, status, words):
    flags = f"--dim 20 --width 300 --activation relu --ridge 0.1 --samples 2000 --over width={widths}"
    assert main(f"optimize {flags} --metric test_error".split()) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(words)
    assert "equivalence_ratio" in line
