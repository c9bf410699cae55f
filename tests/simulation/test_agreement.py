"""`predict` against `simulate`: one table, through one helper.

The theory is the limit of large sizes at fixed ratios, so a simulated mean is off by a share c/p at p samples.
A row holds if the two differ by no more than four standard errors and that bias.
"""

from typing import NamedTuple

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_array_less

import jlc
from jlc import (
    SGD,
    Empirical,
    GradientFlow,
    Isotropic,
    Layer,
    LearnedFeatures,
    Linear,
    PowerLaw,
    RandomFeatures,
    Shift,
    Task,
)


class Case(NamedTuple):
    """Rows of the same sizes share compiled code, whatever their numbers and spectra."""

    task: Task
    model: object
    n_samples: tuple = (24, 72, 240)
    bias: float = 3
    """The c of the relative bias c/p."""
    trials: int = 200
    metrics: tuple = ("excess_error", "gibbs_error", "train_error")


def assert_agreement(task, model, n_samples, bias, trials, metrics):
    theory = jlc.predict(task, model, n_samples)
    result = jlc.simulate(jax.random.key(0), task, model, n_samples, trials=trials)
    assert_array_equal(result.failed, 0)
    for metric in metrics:
        expected, mean, error = getattr(theory, metric), getattr(result, metric), getattr(result, f"{metric}_se")
        # Training errors are 0 where the samples are interpolated.
        rounding = 1e-12 * theory.test_error
        assert_array_less(error, 0.04 * expected + rounding, f"{metric} needs more trials to be a sharp test")
        allowed = 4 * error + bias / np.asarray(n_samples) * expected + rounding
        assert_array_less(abs(mean - expected), allowed, f"{metric} is {mean} and not {expected}")


DIM, RIDGES, MODES = 144, np.c_[[0, 0.3]], np.arange(1.0, 1001)
TWO_LEVELS = Empirical([4, 0.25], [1, 3])
WHITE = Task(DIM, Isotropic(2), 1, 0.25)
POWER_LAW = Task(DIM, Empirical(PowerLaw(1.2, 0.05).eigenvalues(DIM)), 1, 0.25)
WEAK_TEACHER = Task(DIM, TWO_LEVELS, [0.5, 2], 0.25)
SINGULAR = Task(96, Empirical([2, 0]), None, 0.25)
KERNEL = Task.from_kernel(MODES**-1.2, MODES**-1.5, 0.05)
BOTTLENECK = RandomFeatures([48, Layer(128, TWO_LEVELS, depth=2)], RIDGES, 2)
COUPLED = Shift([[1, 0.6], [0.6, 2]], [1.5, -1], 0.1)
SHIFTED, UNSEEN = (Task(DIM, Empirical([2, weak]), [1, 2], 0.25, COUPLED) for weak in (0.25, 0))

# The first sample count is overparameterised, and the last is bottlenecked or overdetermined.
CASES = {
    "isotropic, linear": Case(WHITE, Linear(RIDGES, 2)),
    "weak teacher, linear": Case(WEAK_TEACHER, Linear(RIDGES, 2)),
    "singular covariance, random teacher": Case(SINGULAR, Linear(RIDGES), (24, 120)),
    "isotropic, wide layer": Case(WHITE, RandomFeatures([192], RIDGES, 2)),
    "power law, wide structured layer": Case(POWER_LAW, RandomFeatures([Layer(192, TWO_LEVELS)], RIDGES, 2)),
    "isotropic, bottleneck under two layers": Case(WHITE, BOTTLENECK),
    "power law, learned": Case(POWER_LAW, LearnedFeatures([96, 96], 0, 4), trials=100),
    "weak teacher, learned with a ridge": Case(WEAK_TEACHER, LearnedFeatures([96, 96], 0.3, 4), (24, 72), trials=100),
    "many modes, linear": Case(KERNEL, Linear(RIDGES), (24, 48)),
    "many modes, bottleneck": Case(KERNEL, RandomFeatures([48], RIDGES), (24, 120)),
    "endless power law, cut": Case(Task.from_power_law(1.2, 1.5, 0.05, 1000), Linear(RIDGES), (24, 48)),
    "shifted variances, random teacher": Case(Task(DIM, TWO_LEVELS, None, 0.25, Shift([1, 2])), Linear(RIDGES, 2)),
    "shifted covariance and teacher, bottleneck": Case(SHIFTED, RandomFeatures([48], RIDGES, 2)),
    "shifted into unseen directions, learned": Case(UNSEEN, LearnedFeatures([96, 96], 0, 4), (24, 240), trials=100),
    "shifted into unseen directions": Case(UNSEEN, RandomFeatures([192], RIDGES, 2), (24, 240)),
}
QUICK = "singular covariance, random teacher"


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name != QUICK)) for name in CASES])
def test_theory_agrees_with_simulation(name):
    assert_agreement(*CASES[name])


# Descent runs at about half of its largest rate, since single draws scatter around that.
TRAINED = {
    "gradient flow": (GradientFlow([10, 100, 1e4]), 240),
    "gradient descent": (SGD([1, 15, 300], 12), 240),
    "one pass": (SGD([10, 100, 600], 1.5, 2), np.inf),
    "many passes": (SGD([10, 100, 600], 1.5, 2), 240),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINED)
def test_training_agrees_with_real_runs(name):
    training, n_samples = TRAINED[name]
    problem = WEAK_TEACHER, RandomFeatures([96], 0.3, training=training), n_samples
    theory, result = jlc.predict(*problem), jlc.simulate(jax.random.key(0), *problem, trials=100)
    assert_array_equal(result.failed, 0)
    for metric in "excess_error", "train_error":
        assert_allclose(getattr(result, metric), getattr(theory, metric), rtol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("activation", "scale"), [("relu", 2), ("tanh", 1)])
def test_nonlinear_networks_agree_within_four_percent(activation, scale, monkeypatch):
    # These trials take longer to run than to compile, so they are optimised. XLA has read its own flags by now.
    jax.devices()
    monkeypatch.setenv("XLA_FLAGS", "")
    task, sizes = Task(200, Empirical([1.5, 0.5]), 1, 0.25), (100, 400)
    model = RandomFeatures([Layer(200, Isotropic(scale), np.c_[[1, 2, 3]], activation)], 0.1)
    result = jlc.simulate(jax.random.key(0), task, model, sizes, trials=60)
    monkeypatch.undo()
    theory = jlc.predict(task, model, sizes)
    assert_array_equal(result.failed, 0)
    for metric in "excess_error", "gibbs_error":
        assert_allclose(getattr(result, metric), getattr(theory, metric), rtol=0.04)
