"""Where a method nears its limits, a value or a derivative is right, or else it is NaN with a status."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import jlc
from jlc import SGD, Empirical, GradientFlow, Isotropic, Layer, Linear, RandomFeatures, Status, Task, predict

pytestmark = pytest.mark.exhaustive


@pytest.fixture(params=[64, 32])
def bits(request):
    with jax.enable_x64(request.param == 64):
        yield request.param


def test_the_norm_of_the_inputs_sets_the_error_of_a_saturating_layer():
    """Real kernel regression with the arcsine kernel, which is that of infinitely many erf units."""
    dim, count = 100, 900
    random = np.random.default_rng(0)
    errors = []
    for _ in range(4):
        rows = random.normal(size=(2 * count, dim)) / dim**0.5
        scaled = rows / np.sqrt(0.5 + (rows**2).sum(1, keepdims=True))
        kernel = np.arcsin(scaled @ scaled[:count].T)
        labels = rows.sum(1)
        fitted = kernel[count:] @ np.linalg.solve(kernel[:count], labels[:count])
        errors.append(np.mean((fitted - labels[count:]) ** 2))
    found = predict(Task(dim, teacher=1), RandomFeatures([Layer(np.inf, activation="erf")]), count).excess_error
    assert_allclose(found, np.mean(errors), rtol=0.15)


def test_a_network_that_learns_products_of_its_inputs_is_out_of_range():
    task = Task.from_power_law(1.5, 2, 0.01, 100)
    model = RandomFeatures([Layer(300, Isotropic(2), activation="relu")], 1e-3)
    with pytest.warns(RuntimeWarning, match="1 of 2 results are NaN .OUT_OF_RANGE.*simulate") as caught:
        result = predict(task, model, [2, 600])
    assert len(caught) == 1
    assert_array_equal(result.status, [Status.OK, Status.OUT_OF_RANGE])
    assert_array_equal(np.isnan(result.excess_error), [False, True])
    values = np.arange(1, 101) ** -1.5
    assert_allclose(result.equivalence_ratio[1], 300 * ((values**2).sum() / values.sum() ** 2) ** 2, rtol=1e-6)


def test_the_place_of_a_step_has_a_derivative():
    """With infinite width and no ridge, the layer is a linear model with the ridge b/a."""
    task = Task(1e14, noise_variance=0.1)

    def error(c):
        layer = Layer(np.inf, activation=lambda x: jnp.where(x > c, x, 0))
        return predict(task, RandomFeatures([layer]), 1.5e14).excess_error

    def closed_form(c):
        slope = c * norm.pdf(c) + norm.sf(c)
        ridge = (slope - norm.pdf(c) ** 2 - slope**2) / slope**2
        kappa = np.roots([1.5, 1.5 - 1 - ridge, -ridge]).max()
        used = 1 / (1 + kappa) ** 2 / 1.5
        return ((kappa / (1 + kappa)) ** 2 + 0.1 * used) / (1 - used)

    value, slope = jax.jit(jax.value_and_grad(error))(0.6)
    assert_allclose(value, closed_form(0.6), rtol=1e-9)
    assert_allclose(slope, (closed_form(0.6001) - closed_form(0.5999)) / 2e-4, rtol=1e-6)


def test_a_zero_weight_variance_in_a_nonlinear_layer_has_no_derivative():
    def error(variances):
        layer = Layer(300, Empirical(variances), activation="relu")
        return predict(Task(100, noise_variance=0.1), RandomFeatures([layer], 0.1), 150).excess_error

    gradient = jax.jit(jax.grad(error))(jnp.array([1.0, 2, 0]))
    assert_array_equal(np.isnan(gradient), [False, False, True])


def test_a_flow_has_its_curvature_from_the_start(bits):
    """With infinite samples the error is E[s·exp(−2·s·time/dim)]."""
    values = np.array([3, 1, 0.2])

    def error(time):
        return predict(Task(3, Empirical(values)), Linear(training=GradientFlow(time)), np.inf).excess_error

    times = np.array([0, 1e-12, 1e-6, 0.01, 0.3, 2])
    expected = (values * (2 * values / 3) ** 2 * np.exp(-2 * values * times[:, None] / 3)).mean(1)
    found = jax.jit(jax.vmap(jax.jacfwd(jax.jacfwd(error))))(times)
    assert_allclose(found, expected, rtol=1e-8 if bits == 64 else 2e-3)


def test_fractional_steps_lie_between_whole_ones(bits):
    """At this rate the top mode changes sign in every step."""
    j = np.arange(1, 201)
    whole = np.arange(16)
    exact = (j**-2.0 * (1 - 1.9 * j**-1.5) ** (2 * whole[:, None])).sum(1)
    steps = whole[:-1, None] + np.array([0, 0.25, 0.5])
    found = predict(Task.from_power_law(1.5, 2, 0.01, 200), Linear(training=SGD(steps, 1.9)), np.inf).excess_error
    assert_allclose(found[:, 0], exact[:-1], rtol=1e-8 if bits == 64 else 1e-4)
    assert np.all((exact[1:, None] < found[:, 1:]) & (found[:, 1:] < exact[:-1, None]))


def test_a_tiny_error_of_a_flow_keeps_its_digits_in_float32(float32):
    sizes = np.array([1e6, 1.1e9, 1e10])
    found = predict(Task(100, noise_variance=0.25), Linear(training=GradientFlow(1000)), sizes).excess_error
    assert_allclose(found, 0.25 * 100 / sizes + np.exp(-20), rtol=0.02)


def test_an_error_that_is_lost_in_rounding_is_marked_in_float32_and_zero_in_float64(bits):
    steps = np.array([10, 300, 1500, 1e5])
    exact = (1 - 2 * 0.005 + 0.005**2 * (1 + 101 / 4)) ** steps
    model = Linear(training=SGD(steps, 0.5, 4))
    if bits == 64:
        assert_allclose(predict(Task(100), model, np.inf).excess_error, exact, rtol=1e-6, atol=0)
        return
    with pytest.warns(RuntimeWarning, match="2 of 4 results are NaN.*jax_enable_x64"):
        result = predict(Task(100), model, np.inf)
    assert_allclose(result.excess_error[:2], exact[:2], rtol=1e-3)
    assert_array_equal(result.status[2:], jlc.Status.NOT_CONVERGED)
