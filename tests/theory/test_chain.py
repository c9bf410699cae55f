"""Nonlinear layers, a shift, a link and training together.

The values in fixtures/chain.json are from a separate NumPy solver of the same chain, and are good to 1e-9. They give
every input the same norm, so they hold to about 1% where a layer saturates. The other tests use closed forms.
"""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import stored
from numpy.testing import assert_allclose, assert_array_equal
from tiers import exhaustive_except

import jlc
from jlc import SGD, Empirical, GradientFlow, Isotropic, Layer, Linear, RandomFeatures, Shift, Status, Task, predict

pytestmark = pytest.mark.slow

STORED = json.loads((stored.FOLDER / "chain.json").read_text())
VALUES = np.array([4, 1, 0.25, 0])
TEACHER = np.array([1, -2, 0.5, 1])
TEST_VALUES = np.array([1, 3, 0.5, 2])
TEST_TEACHER = np.array([0.5, -2, 1, 1])


@pytest.mark.parametrize(
    "name",
    exhaustive_except(STORED, "mixed layers under a full shift", "flow on ReLUs", "descent on ReLUs, with a ridge"),
)
def test_stored_errors(name):
    case = STORED[name]
    saturates = any(layer.get("activation") in ("tanh", "erf") for layer in case["layers"])
    prediction = predict(*stored.problem(case))
    for field, value in case["expected"].items():
        assert_allclose(getattr(prediction, field), value, rtol=2e-3 if saturates else 1e-8, err_msg=field)


@pytest.mark.exhaustive
def test_one_pass_under_a_shift_follows_the_exact_recursion():
    """Each mode's mean error decays on its own, and its second moment gains the noise of the batch."""
    rate, batch, noise = 0.6, 3, 0.2
    step = rate * VALUES / 4
    mean = TEACHER.copy()
    square = TEACHER**2
    expected = []
    for _ in range(41):
        moved = TEST_TEACHER - TEACHER
        expected.append((TEST_VALUES * (square + 2 * moved * mean + moved**2)).mean())
        loss = (VALUES * square).mean() + noise
        square = square * (1 - 2 * step + (1 + 1 / batch) * step**2) + rate * step * loss / batch
        mean = mean * (1 - step)

    steps = [0, 1, 5, 13, 40]
    task = Task(4, Empirical(VALUES), TEACHER, noise, Shift(TEST_VALUES, TEST_TEACHER))
    found = predict(task, Linear(training=SGD(steps, rate, batch)), np.inf).excess_error
    assert_allclose(found, np.take(expected, steps), rtol=1e-9)


def test_a_link_is_a_scaled_teacher_and_more_noise():
    """For u ~ N(0, 1), u² + 2u + 3 has the mean 4, the slope 2 and the further variance 2. No feature has a mean."""
    model = RandomFeatures([150], 0.1)
    linked = predict(Task(100, noise_variance=0.25).with_link(lambda u: u**2 + 2 * u + 3), model, [50, 400])
    plain = predict(Task(100, teacher=2, noise_variance=0.25 + 18), model, [50, 400])
    assert_allclose(linked.excess_error, plain.excess_error + 18, rtol=1e-10)
    assert_allclose(linked.train_error, plain.train_error, rtol=1e-10)


@pytest.mark.exhaustive
def test_the_parts_of_a_flow_under_a_shift_end_at_those_of_least_squares():
    """With p > n₀ the fit is unbiased, and its noise has the covariance η²·Σ⁻¹/(p − n₀)."""
    values = VALUES[:3]
    task = Task(90, Empirical(values), TEACHER[:3], 0.3, Shift(TEST_VALUES[:3], TEST_TEACHER[:3]))
    model = Linear(training=GradientFlow([20, 1e7, np.inf]))
    parts = jlc.decompose(task, model, 240)
    bias = (TEST_VALUES * (TEST_TEACHER - TEACHER) ** 2)[:3].mean()
    assert_allclose(parts.bias[1:], bias, rtol=1e-9)
    assert_allclose(parts.noise[1:], 0.3 * 90 * (TEST_VALUES[:3] / values).mean() / 150, rtol=1e-9)
    assert_allclose([parts.features, parts.samples_features, parts.noise_features], 0, atol=1e-12)
    assert_allclose(parts.ensemble_error(1), predict(task, model, 240).excess_error, rtol=1e-10)


@pytest.mark.exhaustive
def test_the_mean_of_relu_features_limits_the_rate():
    """He's ReLUs on inputs of unit variance have the squared mean 1/π, which is an eigenvalue of the Hessian."""
    model = RandomFeatures([Layer(400, Isotropic(2), activation="relu")], training=SGD(1, 1))
    assert_allclose(jlc.max_learning_rate(Task(200), model, 300), 2 * np.pi, rtol=1e-10)


@pytest.mark.exhaustive
def test_a_shift_that_treats_units_unequally_is_refused():
    model = RandomFeatures([Layer(300, Empirical([0.5, 4]), activation="tanh")])
    with pytest.raises(ValueError, match="keeps the trace"):
        predict(Task(200, test=Shift(2.0)), model, 100)
    traced = jax.jit(lambda scale: predict(Task(200, test=Shift(scale)), model, 100))(jnp.array(2.0))
    assert_array_equal(traced.status, Status.INVALID_INPUT)
    assert np.isnan(traced.excess_error)


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", ["fit", "flow", "descent", "batches"])
def test_gradients_of_everything_at_once_match_differences(method):
    def error(x):
        dim, value, weight, noise, test_value, test_weight, bend, width, scale, ridge, p, steps, rate, batch = x
        shift = Shift(jnp.array([test_value, 1]), jnp.array([test_weight, 1]))
        task = Task(dim, Empirical(jnp.array([value, 0.5])), jnp.array([weight, 1]), noise, shift)
        task = task.with_link(lambda u: u + bend * u**2)
        training = {"flow": GradientFlow(steps * rate), "descent": SGD(steps, rate), "batches": SGD(steps, rate, batch)}
        layers = [Layer(width, Isotropic(scale), activation="relu"), Layer(500)]
        result = predict(task, RandomFeatures(layers, ridge, training=training.get(method)), p)
        return result.excess_error + result.train_error / 3

    x = np.array([200, 2, 0.7, 0.25, 1.2, 0.9, 0.3, 300, 1.5, 0.2, 250, 140.3, 1.1, 4])
    value_and_gradient = jax.jit(jax.value_and_grad(error))

    def difference(move):
        above, below = (value_and_gradient(x * (1 + sign * 1e-4 * move))[0] for sign in (1, -1))
        return (above - below) / 2e-4

    value, gradient = value_and_gradient(x)
    assert np.isfinite(value)
    assert_allclose(x * gradient, list(map(difference, np.eye(x.size))), rtol=1e-5, atol=1e-8, equal_nan=False)
