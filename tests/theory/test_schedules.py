"""One pass with momentum and a schedule.

The values in fixtures/schedules.json are from a separate NumPy solver that takes every step.
"""

import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import stored
from numpy.testing import assert_allclose, assert_array_equal

import jlc
from jlc import SGD, Layer, Linear, RandomFeatures, Status, Task, predict

STORED = json.loads((stored.FOLDER / "schedules.json").read_text())
TASK = Task.from_power_law(1.5, 2, 0.1, dim=200)
KNOTS = np.linspace(0, 1, 201)
TABLES = {
    "constant": np.ones(KNOTS.size),
    "linear": 1 - KNOTS,
    "cosine": (1 + np.cos(np.pi * KNOTS)) / 2,
    "trapezoid": np.interp(KNOTS, [0, 0.05, 0.8, 1], [0, 1, 1, 0]),
}


def tabulated(table):
    """Tables share compiled code."""
    return lambda t: jnp.interp(t, KNOTS, table)


def error(*training, **options):
    return predict(TASK, Linear(training=SGD(*training, **options)), np.inf).excess_error


def every_step(rates, batch, momentum):
    """`TASK`'s errors along a run, from each mode's 2×2 second moments of the weight and the velocity."""
    j = np.arange(1.0, 201)
    h = j**-1.5
    moments = np.zeros((200, 2, 2))
    moments[:, 0, 0] = j**-2 / h
    errors = [h @ moments[:, 0, 0]]
    for rate in rates:
        step = np.array([[1 - rate * h, np.full(200, -rate * momentum)], [h, np.full(200, momentum)]]).transpose(
            2, 0, 1
        )
        gradient_variance = h * (h * moments[:, 0, 0] + errors[-1] + 0.1) / batch
        moments = step @ moments @ step.mT + gradient_variance[:, None, None] * np.outer([-rate, 1], [-rate, 1])
        errors.append(h @ moments[:, 0, 0])
    return np.array(errors)


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", STORED)
def test_stored_errors_and_rates(case):
    task = Task.from_power_law(case["decay"], case["target_decay"], case["noise_variance"], case["dim"])
    layers = [Layer(width) for width in case["widths"]] + [Layer(1e4, depth=0)] * (2 - len(case["widths"]))
    numbers = case["training"]
    training = SGD(**numbers | {"momentum": [numbers["momentum"]], "schedule": tabulated(TABLES[numbers["schedule"]])})
    problem = task, RandomFeatures(layers, training=training), np.inf
    assert_allclose(predict(*problem).excess_error, case["expected"]["excess_error"], rtol=2e-3, atol=1e-12)
    assert_allclose(jlc.max_learning_rate(*problem), case["expected"]["max_learning_rate"], rtol=2e-3)


@pytest.mark.parametrize("name", TABLES)
def test_the_named_schedules(name):
    assert_allclose(SGD(1, 1, schedule=name).schedule(KNOTS), TABLES[name], atol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rate", "batch", "momentum"), [(0.5, 2, 0.1), (0.1, 4, 0.9), (0.3, 32, 0.98), (0.1, 64, 0.995)]
)
def test_errors_along_one_run_follow_every_step(rate, batch, momentum):
    steps = np.array([0, 1, 7, 60, 150, 400, 1500, 3000])
    expected = every_step(rate * (1 + np.cos(np.pi * np.arange(3000) / 3000)) / 2, batch, momentum)
    assert_allclose(error(steps, rate, batch, momentum, "cosine", 3000), expected[steps], rtol=5e-3)


@pytest.mark.exhaustive
def test_an_optax_schedule_with_jumps():
    schedule = optax.piecewise_constant_schedule(1.0, {0.6: 0.1, 0.9: 0.1})
    expected = every_step(np.repeat([0.5, 0.05, 0.005], [3000, 1500, 500]), 2, 0)[-1]
    assert_allclose(error(5000, 0.5, 2, schedule=schedule), expected, rtol=5e-3)


@pytest.mark.exhaustive
def test_a_constant_schedule_is_plain_sgd():
    """That has another solver. ReLU features have a mean, and so do these labels."""
    task = Task(100, jlc.Empirical([1.5, 0.5]), [1, 2], 0.25).with_link("relu")
    layers = [Layer(150, jlc.Isotropic(2), activation="relu")]
    steps = [0, 2.5, 30, 1e3, 1e5, 1e12]
    plain, scheduled = (RandomFeatures(layers, training=SGD(steps, 0.5, 2, schedule=s)) for s in (None, "constant"))
    assert_allclose(predict(task, scheduled, np.inf).excess_error, predict(task, plain, np.inf).excess_error, rtol=1e-3)


@pytest.mark.exhaustive
def test_gradients_match_differences():
    start = np.array([[5000, 0.05, 4, 0.8, 120, 0.7], [40, 0.05, 4, 0.8, 120, 0.7]])

    def final(numbers):
        steps, rate, batch, momentum, width, decline = numbers
        training = SGD(steps, rate, batch, momentum, lambda t: 1 - decline * t**2)
        return predict(TASK, RandomFeatures([width], training=training), np.inf).excess_error

    with_gradient = jax.jit(jax.value_and_grad(final))
    for point in start:
        moves = np.diag(1e-3 * point)
        differences = [(with_gradient(point + move)[0] - with_gradient(point - move)[0]) / 2e-3 for move in moves]
        assert_allclose(with_gradient(point)[1] * point, differences, rtol=5e-3)


@pytest.mark.exhaustive
def test_the_best_momentum_is_that_of_a_grid():
    momenta = np.linspace(0.5, 0.97, 48)
    errors = error(2000, 0.05, 8, momenta, "cosine", 2000)
    model = Linear(training=SGD(2000, 0.05, 8, schedule="cosine"))
    best = jlc.optimize(TASK, model, np.inf, over={"momentum": (0, 0.97)}, metric="excess_error")
    assert_allclose(best.model.training.momentum, momenta[errors.argmin()], atol=0.01)


@pytest.mark.slow
def test_what_cannot_be_vouched_for_is_marked():
    training = SGD([100, 100, 1e20], [0.05, 5, 0.05], 4, 0.9, "cosine", [100, 100, 1e20])
    with pytest.warns(RuntimeWarning, match="could not be found to 1%"):
        found = predict(TASK, Linear(training=training), np.inf)
    assert_array_equal(found.status, [Status.OK, Status.UNSTABLE, Status.INACCURATE])
    assert_array_equal(np.isnan(found.excess_error), [False, True, True])


@pytest.mark.exhaustive
def test_float32(float32):
    expected = every_step(0.1 * (1 - np.arange(2000) / 2000), 4, 0.9)[-1]
    assert_allclose(error(2000, 0.1, 4, 0.9, "linear"), expected, rtol=5e-3)


def test_a_momentum_of_zero_is_no_leaf():
    """Under `jit` it would be traced, and many passes would be refused."""
    assert len(jax.tree.leaves(SGD(1, 0.1, 2, momentum=0.0))) == 3


@pytest.mark.parametrize(
    "make",
    [
        lambda steps: optax.cosine_decay_schedule(1.0, steps),
        lambda steps: optax.warmup_cosine_decay_schedule(0.0, 1.0, 0.05 * steps, steps),
        lambda steps: optax.piecewise_constant_schedule(1.0, {0.6 * steps: 0.1}),
        lambda steps: optax.exponential_decay(1.0, steps, 0.1),
    ],
)
def test_an_optax_schedule_that_counts_the_steps_of_the_run_is_refused_with_its_remedy(make):
    whole_run = make(5000)
    with pytest.raises(ValueError, match=r"lambda t: schedule\(t \* steps\)"):
        SGD(5000, 1, schedule=whole_run)
    progress = np.array([0, 0.02, 0.5, 0.9])
    for schedule in make(1), lambda t: whole_run(t * 5000):
        assert_allclose(SGD(5000, 1, schedule=schedule).schedule(progress), whole_run(progress * 5000), rtol=1e-6)


REFUSED = {
    "many passes does not cover momentum or a schedule": lambda: predict(TASK, Linear(training=SGD(9, 1, 2, 0.5)), 50),
    "momentum must be at least 0, and below 1": lambda: SGD(9, 1, momentum=1),
    "schedule must be None, 'constant'": lambda: SGD(9, 1, schedule="step"),
    "pass the peak rate": lambda: SGD(9, optax.cosine_decay_schedule(1, 9)),
    "jnp.interp": lambda: SGD(9, 1, schedule=[1, 0.5]),
    "ranges from -1 to 1": lambda: SGD(9, 1, schedule=lambda t: 1 - 2 * t),
    "fails on one traced number": lambda: SGD(9, 1, schedule=lambda t: 1 if t < 0.5 else 0.1),
    "steps must not exceed total_steps": lambda: SGD(9, 1, schedule="linear", total_steps=5),
    "total_steps is the length of a schedule": lambda: SGD(9, 1, total_steps=20),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises((ValueError, TypeError), match=message):
        REFUSED[message]()
