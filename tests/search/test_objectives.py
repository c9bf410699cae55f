"""Metrics that are functions, and the cost of training."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlc

pytestmark = pytest.mark.exhaustive


def test_the_worst_of_two_tasks():
    tasks = [jlc.Task(100, teacher=1, noise_variance=0.05), jlc.Task(100, teacher=0.3, noise_variance=1)]

    def worst(_, model, n_samples):
        return jnp.maximum(*(jlc.predict(task, model, n_samples).excess_error for task in tasks))

    best = jlc.optimize(tasks[0], jlc.Linear(1), 100, over={"ridge": (1e-3, 10)}, metric=worst)
    ridges = np.geomspace(1e-3, 10, 8000)
    errors = np.maximum(*(np.asarray(jlc.predict(task, jlc.Linear(ridges), 100).excess_error) for task in tasks))
    assert best.value <= errors.min()
    assert_allclose(best.model.ridge, ridges[errors.argmin()], rtol=2e-3)


def test_a_function_gets_each_point_of_the_task_and_may_be_negative():
    def metric(task, model, n_samples):
        return (jnp.log(model.ridge) - task.noise_variance) ** 2 - n_samples

    best = jlc.optimize(jlc.Task(9, noise_variance=[1, 2]), jlc.Linear(), 3, over={"ridge": (0.1, 50)}, metric=metric)
    assert_allclose(best.model.ridge, np.exp([1, 2]), rtol=1e-6)
    assert_allclose(best.value, -3)


def test_training_counts_only_the_readout():
    """Without noise the error is symmetric in width and samples, so the budget is their product."""
    over, budgets = {"width": (1, 1e9), "n_samples": (1, 1e9)}, np.array([1e8, 1e12])
    best = jlc.optimize(
        jlc.Task.from_power_law(2, 2),
        jlc.RandomFeatures([9]),
        9,
        over=over,
        metric="excess_error",
        cost="training",
        budget=budgets,
    )
    assert_allclose(best.model.layers[0].width * best.n_samples, budgets, rtol=1e-9)
    # The error is (π²/4)/n/(1 − n/p), which is least at p = 3n.
    assert_allclose(best.value, np.pi**2 / 4 * 1.5 * np.sqrt(3 / budgets), rtol=1e-3)
