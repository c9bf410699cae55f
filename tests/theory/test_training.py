"""Errors during training, against tests/reference/training.py, exact recursions and their own limits."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import stored
from numpy.testing import assert_allclose, assert_array_equal

import jlc
from jlc import SGD, Empirical, GradientFlow, Layer, Linear, PowerLaw, RandomFeatures, Status, Task, predict

STORED = stored.load("training")
THREE = Empirical([9, 1, 0.1], [10, 30, 60])
TASK = Task(100, THREE, noise_variance=0.25)
# Dense at its top, and long enough to be compressed. In these units a value is an eigenvalue of the Hessian.
VALUES = np.linspace(1, 0.05, 3000)
POWER = np.linspace(2, 1, 3000) / 3000
DENSE = Task.from_kernel(VALUES, POWER, 0.1)


def errors(training, width=150, ridge=0, n_samples=50):
    result = predict(TASK, RandomFeatures([width], ridge, training=training), n_samples)
    return np.array([result.excess_error, result.train_error])


def stored_errors(name):
    expected = STORED[name]["expected"]
    return np.array([expected["excess_error"], expected["train_error"]])


@pytest.mark.slow
def test_long_times_give_the_converged_fit_in_every_phase():
    sizes = {"width": np.c_[[40, 150]], "ridge": np.array([0, 0.3])[:, None, None], "n_samples": [20, 70, 300]}
    converged = errors(None, **sizes)
    assert_allclose(errors(GradientFlow(1e14), **sizes), converged, rtol=1e-9, atol=1e-11)
    assert_allclose(errors(GradientFlow(np.inf), **sizes), converged)


def test_a_layer_of_depth_zero_is_absent_at_any_width():
    model = RandomFeatures([Layer(np.linspace(20, 150, 64), depth=0)], training=GradientFlow(np.c_[[0.1, 30]]))
    found = predict(TASK, model, 50).excess_error
    assert_allclose(found, np.broadcast_to(errors(GradientFlow(np.c_[[0.1, 30]]), np.inf)[0], found.shape), rtol=1e-11)


def test_the_flow_starts_from_the_error_of_predicting_zero():
    # One small step moves the readout by time·Φᵀy/p. E[s] = 1.26 and E[s²] = 8.406.
    time = np.array([0, 1e-9, 1e-5])
    start, learned = 1.26, 2 * time * 8.406 / 100
    expected = [start - learned, start + 0.25 - learned - 2 * time * 1.26 * 1.51 / 50]
    assert_allclose(errors(GradientFlow(time)), expected, rtol=0, atol=2e-11)
    assert predict(TASK, RandomFeatures([150], training=GradientFlow(0)), 50).gibbs_error is None


@pytest.mark.exhaustive
def test_the_flow_on_power_laws_of_infinite_mean(float32):
    task, layer = Task(100, PowerLaw(2), noise_variance=0.25), Layer(400, PowerLaw(2))
    result = predict(task, RandomFeatures([layer], training=GradientFlow([0.01, 0])), 50)
    expected = np.c_[stored_errors("flow, infinite-mean power laws"), [np.inf, np.inf]]
    assert_allclose([result.excess_error, result.train_error], expected, rtol=1e-4)


@pytest.mark.exhaustive
def test_descent_near_the_edge_and_at_small_rates():
    found = errors(SGD([101, 12], [8.831, 8.602]), ridge=[0, 0.3])
    assert_allclose(found[:, 0], stored_errors("descent, odd step near the edge"), rtol=1e-10)
    assert_allclose(found[:, 1], stored_errors("descent, even step near the edge"), rtol=1e-10)
    rates = np.array([1e-2, 1e-4])
    gaps = errors(SGD(30 / rates, rates)) - errors(GradientFlow([30, 30]))
    assert_allclose(gaps[:, 1], gaps[:, 0] / 100, rtol=1e-2)


@pytest.mark.slow
def test_many_passes_and_their_limits():
    found = errors(SGD(1e7, 3.907, 10), 70, 0.2, 200)
    assert_allclose(found, stored_errors("many passes, with a ridge"), rtol=1e-10)
    assert_allclose(errors(SGD(3e8, 1e-7, 1), ridge=0.2), errors(GradientFlow(30), ridge=0.2), rtol=1e-6)
    one_pass = errors(SGD(3, 6.099, 8), 40, 0.2, [np.inf, 50])[:, 0]
    assert_allclose(one_pass, stored_errors("one pass, three steps"), rtol=1e-10)


@pytest.mark.slow
def test_one_pass_follows_the_exact_recursion_up_to_its_largest_rate():
    batch = 4
    limit = float(jlc.max_learning_rate(DENSE, Linear(training=SGD(1, 1, batch)), np.inf))
    # There the noise of a step just makes up for what it learns.
    assert_allclose((limit * VALUES / (2 * batch - (batch + 1) * limit * VALUES)).sum(), 1, rtol=1e-10)

    step, modes, curve = 0.99 * limit * VALUES, POWER, []
    for _ in range(2001):
        curve.append(modes.sum())
        modes = modes * (1 - 2 * step + (1 + 1 / batch) * step**2) + step**2 / batch * (curve[-1] + 0.1)
    steps = [0, 1, 11, 12, 2000]
    result = predict(DENSE, Linear(training=SGD(steps, np.c_[[0.99, 1.001]] * limit, batch)), np.inf)
    assert_allclose(result.excess_error[0], np.take(curve, steps), rtol=1e-8)
    assert_array_equal(result.status, np.broadcast_to(np.c_[[Status.OK, Status.UNSTABLE]], (2, 5)))
    assert np.isnan(result.excess_error[1]).all()


@pytest.mark.exhaustive
def test_compression_keeps_the_top_of_a_spectrum():
    steps = np.array([5, 100, 100.5, 1001])
    found = predict(DENSE, Linear(training=SGD(steps, 1.999)), np.inf).excess_error
    assert_allclose(found, (POWER * ((1 - 1.999 * VALUES) ** 2) ** steps[:, None]).sum(1), rtol=0, atol=1e-9)


@pytest.mark.exhaustive
def test_a_long_traced_list_has_the_derivative_of_every_eigenvalue():
    """A zero eigenvalue among them, and a tie at the top."""
    values, teacher = np.concatenate([[1], VALUES, [0]]), np.linspace(1, 2, 3002)

    def found(values):
        task = Task(values.size, Empirical(values), teacher)
        return predict(task, Linear(training=SGD(50, 1.98 * values.size)), np.inf).excess_error

    def exact(values):
        return (teacher**2 * values * (1 - 1.98 * values) ** 100).mean()

    for ours, expected in zip(*(jax.jit(jax.value_and_grad(f))(values) for f in (found, exact)), strict=True):
        assert_allclose(ours, expected, rtol=1e-6, atol=1e-9)


@pytest.mark.exhaustive
def test_the_largest_rate_of_white_data_is_at_the_edge_of_marchenko_pastur():
    def exact(p):
        return 2 / ((100**-0.5 + p**-0.5) ** 2 + 0.3 / p)

    def found(p):
        return jlc.max_learning_rate(Task(100), Linear(0.3), p)

    p = jnp.array([0.5, 100, 1e6])
    derivatives = [
        jax.jit(jax.vmap(lambda p, f=f: (f(p), *jax.value_and_grad(jax.grad(f))(p)))) for f in (found, exact)
    ]
    assert_allclose(derivatives[0](p), derivatives[1](p), rtol=1e-7)


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", ["flow", "batches"])
def test_first_and_second_derivatives_match_differences(method):
    def error(x):
        dim, scale, noise, width, depth, ridge, p, steps, rate, batch = x
        training = GradientFlow(steps * rate) if method == "flow" else SGD(steps, rate, batch)
        task = Task(dim, jlc.Isotropic(scale), noise_variance=noise)
        result = predict(task, RandomFeatures([Layer(width, depth=depth)], ridge, training=training), p)
        return result.excess_error + result.train_error / 3

    # Three sizes tie, where the converged fit has a kink or a pole.
    x, direction = np.array([100, 2, 0.25, 100, 1.5, 0.2, 100, 40.3, 0.7, 3]), np.linspace(-1, 1.3, 10)
    derivatives = jax.jit(lambda x, v: jax.jvp(jax.value_and_grad(error), (x,), (v,)))
    (_, gradient), (_, curvature) = derivatives(x, x * direction)

    def differences(move):
        above, below = (derivatives(x * (1 + sign * 1e-4 * move), x)[0] for sign in (1, -1))
        return [(a - b) / 2e-4 for a, b in zip(above, below, strict=True)]

    assert_allclose(x * gradient, [differences(move)[0] for move in np.eye(10)], rtol=1e-5, atol=1e-8)
    assert_allclose(x * curvature, x * differences(direction)[1], rtol=1e-5, atol=1e-8)


FLOW, STEPS = Linear(training=GradientFlow(1)), Linear(training=SGD(1, 0.1))
ROWS = np.random.default_rng(0).normal(size=(30, 3)), np.arange(30.0)
REFUSED = {
    "time must be zero or positive": lambda: GradientFlow(-1),
    "steps must be zero or positive, and finite": lambda: SGD(np.inf, 1),
    "learning_rate must be positive": lambda: SGD(1, 0),
    "batch_size must be at least 1": lambda: SGD(1, 1, 0.5),
    "training must be GradientFlow": lambda: Linear(training=100),
    "got LearnedFeatures": lambda: jlc.LearnedFeatures([9], training=GradientFlow(1)),
    "no stable learning rate on a PowerLaw": lambda: predict(Task(9, PowerLaw(0.5)), STEPS, 5),
    "n_samples must be positive": lambda: predict(TASK, FLOW, 0),
    r"steps has shape \(3,\)": lambda: predict(TASK, Linear(training=SGD([1, 2, 3], 1)), [5, 6]),
    "decompose does not cover a batch_size": lambda: jlc.decompose(TASK, Linear(training=SGD(1, 1, 2)), 5),
    "finite_size does not cover GradientFlow": lambda: jlc.finite_size(Task(9), FLOW, 5),
    "large_width does not cover GradientFlow": lambda: jlc.approximations.large_width(Task(9), FLOW, 5),
    "forecast covers the converged fit only": lambda: jlc.forecast(jax.random.key(0), *ROWS, FLOW, 50),
    "measure covers the converged fit only": lambda: jlc.measure(jax.random.key(0), *ROWS, FLOW, 5),
    "gibbs_error needs a posterior": lambda: jlc.samples_needed(TASK, FLOW, 1, metric="gibbs_error"),
    "over varies steps, but": lambda: jlc.optimize(TASK, FLOW, 5, over={"steps": (1, 9)}, metric="test_error"),
    "GradientFlow takes none": lambda: jlc.optimize(
        TASK, FLOW, 5, over={"time": (1, 9)}, metric="test_error", cost="training", budget=1
    ),
    "steps must be a whole number": lambda: jlc.simulate(jax.random.key(0), TASK, Linear(training=SGD(1.5, 1)), 5),
    "simulate takes every step": lambda: jlc.simulate(jax.random.key(0), TASK, Linear(training=SGD(1e12, 1)), 5),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_not_covered_is_refused_by_name(message):
    with pytest.raises((ValueError, TypeError), match=message):
        REFUSED[message]()


def test_a_converged_model_keeps_its_leaves_and_its_pickles():
    model = Linear(0.5)
    assert len(jax.tree.leaves(model)) == 2
    del vars(model)["training"]
    assert pickle.loads(pickle.dumps(model)).training is None


@pytest.mark.exhaustive
def test_the_largest_rate_of_an_endless_task_in_float32(float32):
    """Against the top eigenvalue of a real Hessian. Its 2,000 modes leave out little of it."""
    random, values = np.random.default_rng(0), np.arange(1.0, 2001) ** -1.5
    tops = []
    for _ in range(30):
        features = values[:, None] ** 0.5 * random.normal(size=(2000, 200)) / 200**0.5
        tops.append(np.linalg.norm(features, 2) ** 2)
    model = RandomFeatures([200], training=SGD(1, 1))
    assert_allclose(jlc.max_learning_rate(Task.from_power_law(1.5, 2), model, np.inf), 2 / np.mean(tops), rtol=0.2)


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", ["flow", "descent", "batches"])
def test_points_that_share_contours_along_curves_have_their_own_errors(method):
    """Two curves in no order, with repeats. For infinite samples each mode's second moment has a recursion."""
    steps = np.random.default_rng(0).permutation(np.r_[0, 0, 0:40, np.geomspace(40, 3000, 150).astype(int)])
    rates = np.c_[[0.5, 3]]
    training = {"flow": GradientFlow(rates * steps), "descent": SGD(steps, rates), "batches": SGD(steps, rates, 5)}
    found = predict(TASK, Linear(training=training[method]), np.inf).excess_error

    values = np.repeat([9, 1, 0.1], [10, 30, 60]) / 100
    step = rates * values
    modes = values + 0 * step
    curves = []
    for _ in range(steps.max() + 1):
        curves.append(modes.sum(1))
        noise = step**2 / 5 * (modes + modes.sum(1, keepdims=True) + 0.25) if method == "batches" else 0
        modes = modes * (np.exp(-2 * step) if method == "flow" else (1 - step) ** 2) + noise
    assert_allclose(found, np.array(curves)[steps].T, rtol=1e-10, atol=1e-12)
