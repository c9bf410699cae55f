"""Searches over training."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jlc
from jlc import SGD, Linear, RandomFeatures, Task

pytestmark = pytest.mark.exhaustive


def test_compute_optimal_exponents_are_those_of_paquette_and_co_workers():
    """Phases Ia, II and III, and the border of the last two, for eigenvalues j^−2a and a teacher j^−c."""
    a, c = np.c_[[1, 1.5, 1, 0.7]], np.c_[[0.3, 1, 1.5, 0.7]]
    best = jlc.optimize(
        Task.from_power_law(2 * a, 2 * (a + c)),
        RandomFeatures([100], training=SGD(100, 0.2, 1)),
        np.inf,
        over={"width": (10, 1e12), "steps": (10, 1e20)},
        metric="excess_error",
        cost="training",
        budget=np.array([1e14, 1e18]),
    )
    width = best.model.layers[0].width
    assert_allclose(np.log10(width[:, 1] / width[:, 0]) / 4, [1 / 3, 0.4, 0.5, 0.5], atol=0.01)
    assert_allclose(np.log10(best.value[:, 0] / best.value[:, 1]) / 4, [8 / 15, 0.8, 0.75, 9 / 14], atol=0.01)
    assert_allclose([width[1, 0], best.value[1, 0]], [2.1e5, 1.57e-11], rtol=0.01)
    assert_allclose(width * best.model.training.steps, np.broadcast_to([1e14, 1e18], (4, 2)))


@pytest.mark.filterwarnings("ignore:1 of 2 results are NaN")
def test_the_best_rate_and_batch_for_white_data_and_the_stable_region():
    """A step multiplies the error by 1 − 2h + (1 + 101/b)·h², with h = rate/100. So the best h is b/(b + 101)."""
    best = jlc.optimize(
        Task(100),
        Linear(training=SGD(1, 1, 1)),
        np.inf,
        over={"steps": (1, 1e6), "learning_rate": (np.array([1e-3, 1e3]), 1e4), "batch_size": (2, 50)},
        metric="excess_error",
        cost="training",
        budget=1e5,
    )
    sgd = best.model.training
    assert_allclose([sgd.steps[0], sgd.learning_rate[0], sgd.batch_size[0]], [500, 200 / 103, 2], rtol=1e-4)
    assert_allclose(best.value[0], (101 / 103) ** 500, rtol=1e-6)
    assert_array_equal(best.status, [jlc.Status.OK, jlc.Status.UNSTABLE])


def test_samples_needed_counts_unstable_training_as_missing_the_target():
    """Descent on white data is stable once (dim^−½ + p^−½)² falls to 2/rate."""
    needed = jlc.samples_needed(Task(100), Linear(training=SGD(10, 30)), 5, metric="excess_error")
    assert_allclose(needed, ((2 / 30) ** 0.5 - 0.1) ** -2, rtol=1e-7)


def test_full_batches_of_endless_samples_are_refused():
    model, options = Linear(training=SGD(1, 1)), {"metric": "test_error", "cost": "training", "budget": 1e5}
    with pytest.raises(ValueError, match="infinite with n_samples=inf, unless the model has SGD with a batch_size"):
        jlc.optimize(Task(100), model, np.inf, over={"steps": (1, 1e6)}, **options)
