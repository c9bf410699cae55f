"""A field states its range once, for concrete and for traced numbers."""

from typing import ClassVar

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlc
from jlc.numerics.records import Rule, broadcast
from jlc.problem.checks import NON_NEGATIVE
from jlc.problem.training import Training

GOOD = {
    "n_samples": 50,
    "dim": 100,
    "scale": 1,
    "teacher": 1,
    "noise_variance": 0.25,
    "width": np.inf,
    "depth": 1,
    "ridge": 0,
    "prior_variance": 1,
    "the test noise_variance": 0,
}


def predict(x):
    shift = jlc.Shift(noise_variance=x["the test noise_variance"])
    task = jlc.Task(x["dim"], jlc.Isotropic(x["scale"]), x["teacher"], x["noise_variance"], shift)
    model = jlc.RandomFeatures([jlc.Layer(x["width"], depth=x["depth"])], x["ridge"], x["prior_variance"])
    return jlc.predict(task, model, x["n_samples"])


def test_what_is_refused_when_concrete_is_marked_when_traced():
    bad = [(name, value) for name in GOOD for value in (-np.inf, np.nan, -1) if (name, value) != ("teacher", -1)]
    for name, value in bad:
        with pytest.raises(ValueError, match=f"^{name} must be"):
            predict(GOOD | {name: value})

    points = [GOOD, *(GOOD | {name: value} for name, value in bad)]
    result = jax.jit(jax.vmap(predict))({name: np.array([x[name] for x in points], float) for name in GOOD})
    assert result.status.tolist() == [jlc.Status.OK] + [jlc.Status.INVALID_INPUT] * len(bad)
    assert_allclose(result.excess_error, [0.75] + [np.nan] * len(bad))


class HeavyBall(Training):
    clock: ClassVar[str] = "steps"
    steps: jax.Array = broadcast(rule=NON_NEGATIVE)
    momentum: jax.Array = broadcast(rule=Rule("in [0, 1)", lambda x: (x >= 0) & (x < 1)), default=0.9)


def test_a_new_training_only_declares_its_fields():
    training = HeavyBall([1, 2, 3])
    assert training.steps.dtype == training.momentum.dtype == np.float64
    with pytest.raises(ValueError, match=r"momentum must be in \[0, 1\), got 1 at momentum\[1\]"):
        HeavyBall(3, [0.5, 1])
    with pytest.raises(TypeError, match="steps must be a real number"):
        HeavyBall(None)
    with pytest.raises(ValueError, match=r"steps has shape \(3,\)"):
        jlc.predict(jlc.Task([10, 20]), jlc.Linear(training=training), 5)


def test_only_a_number_with_a_default_of_none_may_be_none():
    assert eqx.tree_equal(jlc.SGD(1, 0.1, None), jlc.SGD(steps=1.0, learning_rate=np.array(0.1)))
    with pytest.raises(TypeError, match="ridge must be a real number"):
        jlc.Linear(None)


class Geometric(jlc.Spectrum):
    ratio: float
    top: jax.Array = broadcast(rule=NON_NEGATIVE, default=1.0)

    def quadrature(self):
        return self.top * self.ratio ** np.arange(3), np.ones(3)


def test_the_numbers_of_a_new_spectrum_are_checked():
    assert_allclose(Geometric(0.5, 4).eigenvalues(3), [4, 2, 1])
    with pytest.raises(ValueError, match="top must be zero or positive"):
        Geometric(0.5, -1)
    for fields in ((np.array([0.1, 0.2, 0.3]),), (0.5, [1, 2, 3])):
        with pytest.raises(ValueError, match=r"must be one number, got shape \(3,\)"):
            Geometric(*fields)
