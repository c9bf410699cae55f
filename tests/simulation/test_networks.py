"""Real nonlinear networks, against fits made one at a time in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jlc
from jlc import Empirical, Layer, RandomFeatures, Task

KEY = jax.random.key(0)


@pytest.mark.slow
def test_a_network_learns_what_its_gaussian_equivalent_cannot():
    """In two dimensions, 30 units and 200 samples fit the teacher, and no noise of equivalent units is left."""
    result = jlc.simulate(KEY, Task(2, teacher=1), RandomFeatures([Layer(30, activation="tanh")], 1e-6), 200, trials=4)
    assert result.excess_error < 1e-3


@pytest.mark.slow
def test_dead_and_constant_units_match_numpy():
    def step(x):
        return 1.0 * (x > -1.5)

    layer, sizes, random = Layer(12, Empirical([1, 0], [3, 1]), activation=step), [6, 40], np.random.default_rng(0)
    result = jlc.simulate(KEY, Task(5, teacher=1), RandomFeatures([layer]), sizes, trials=600)
    errors = []
    for _ in range(600):
        rows, weights = random.normal(size=(400, 5)) / 5**0.5, random.normal(size=(5, 12)) * (np.arange(12) < 9)
        features, labels = step(rows @ weights), rows.sum(1)
        fits = [np.linalg.lstsq(features[:p], labels[:p])[0] for p in sizes]
        errors.append([np.mean((features[40:] @ fit - labels[40:]) ** 2) for fit in fits])
    assert_array_equal(result.failed, 0)
    spread = np.hypot(np.std(errors, 0) / 600**0.5, result.excess_error_se)
    assert (abs(result.excess_error - np.mean(errors, 0)) < 4 * spread).all() and (spread < 0.03).all()


def test_measure_fits_a_target_that_no_linear_model_can():
    X = np.random.default_rng(0).normal(size=(300, 2))
    y = np.abs(X[:, 0])
    errors = [
        jlc.measure(KEY, X, y, RandomFeatures([Layer(60, activation=activation)], 1e-4), 200, trials=2).test_error
        for activation in ("relu", jnp.abs, None)
    ]
    # Units have no bias, so their kinks miss the target's by the mean that was subtracted.
    assert max(errors[:2]) < 0.1 * y.var()
    assert_allclose(errors[2], y.var(), rtol=0.3)
