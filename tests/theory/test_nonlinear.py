"""Nonlinear layers. Stored values come from tests/reference/nonlinear.py."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import stored
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import jlc
from jlc import Isotropic, Layer, PowerLaw, RandomFeatures, Task
from jlc.cli.app import main
from jlc.problem.activations import as_program
from jlc.theory.nonlinear.gaussian import response

STORED = stored.load("nonlinear")
# The reference gives every input the same norm, which is right to 1/dim. Only ratios of sizes matter otherwise.
MAGNIFICATION = 1e12
TASK = Task(100, noise_variance=0.1)
SIZES = np.array([40, 80, 100, 130, 280, 300, 320, 2000])


def network(activation, width=300, scale=1, ridge=0, depth=1):
    return RandomFeatures([Layer(width, Isotropic(scale), depth, activation)], ridge)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pole with a tiny ridge", "mixed"])
def test_stored_errors(name):
    prediction = jlc.predict(*stored.problem(STORED[name], MAGNIFICATION))
    for field, value in STORED[name]["expected"].items():
        assert_allclose(getattr(prediction, field), value, rtol=1e-10, err_msg=field)


@pytest.mark.exhaustive
def test_stored_parts_in_float32_with_the_depth_traced(float32):
    parts = jax.jit(jlc.decompose)(*stored.problem(STORED["two ReLUs"], MAGNIFICATION))
    for field, value in STORED["two ReLUs"]["parts"].items():
        assert_allclose(getattr(parts, field), value, rtol=1e-4, err_msg=field)


@pytest.mark.slow
def test_one_layer_shows_triple_descent():
    sizes = np.array([50, 100, 200, 900, 1000, 1100, 5000])
    errors = jlc.predict(Task(100, noise_variance=1), network("tanh", 1000, 0.1), sizes).excess_error
    assert_array_equal(np.sign(np.diff(errors)), [1, -1, 1, 1, -1, -1])
    assert_array_equal(np.isinf(errors), sizes == 1000)


@pytest.mark.slow
def test_limits_of_no_samples_and_infinite_sizes():
    sizes, widths = [0, np.inf, 150], [300, 300, np.inf]
    limits = jlc.predict(TASK, network("tanh", widths, ridge=0.1), sizes).excess_error
    near = jlc.predict(TASK, network("tanh", [300, 300, 1e12], ridge=0.1), [1e-9, 1e12, 150]).excess_error
    assert_allclose(limits, near, rtol=1e-8)
    assert limits[0] == pytest.approx(1)


@pytest.mark.slow
def test_the_identity_as_a_function_is_a_linear_layer():
    widths, ridges = np.c_[[60, 100, 300]], np.array([0, 0.1])[:, None, None]
    ours, linear = (jlc.predict(TASK, network(f, widths, 2, ridges), SIZES) for f in (lambda x: x, None))
    for field in "excess_error", "gibbs_error", "train_error", "zeta", "kappa", "mu":
        assert_allclose(getattr(ours, field), getattr(linear, field), rtol=1e-10, atol=1e-14, err_msg=field)
    assert linear.equivalence_ratio is None


@pytest.mark.exhaustive
def test_second_derivatives_in_what_an_activation_closes_over():
    def error(slope):
        return jlc.predict(TASK, network(lambda x: jnp.maximum(x, slope * x)), 150).excess_error

    def closed_form(slope):
        """Without a ridge ζ = 1 at the top, and on isotropic data the input's q solves a quadratic."""
        a = (1 + slope) ** 2 / 4
        b = (1 - slope) ** 2 * (1 / 4 - 1 / (2 * np.pi))
        q = np.roots([a, b + a * (1.5 - 1), -b]).max()
        zeta = (1 - q) / 1.5
        z = zeta * q + (1 - zeta)
        u = z / (2 - 1)
        return (u * q + q**2 + 0.1 * (zeta * (1 - q) + u)) / z

    step, values = 1e-4, closed_form
    first, second = jax.jit(lambda slope: jax.jvp(jax.value_and_grad(error), (slope,), (1.0,)))(0.2)
    assert_allclose(first[0], values(0.2), rtol=1e-11)
    assert_allclose(first[1], (values(0.2 + step) - values(0.2 - step)) / (2 * step), rtol=1e-6)
    assert_allclose(second[1], (values(0.2 + step) - 2 * values(0.2) + values(0.2 - step)) / step**2, rtol=1e-5)


@pytest.mark.slow
def test_quadrature_finds_a_kink_anywhere():
    activation = as_program(lambda y: jnp.maximum(y - 0.83, 0))
    found = jax.jit(lambda: response(activation, jnp.array(0.3), jnp.array(1.7), jnp.array(1.0)))()
    t = (0.3 - 0.83) / 1.7
    mean, square = t * norm.cdf(t) + norm.pdf(t), (1 + t**2) * norm.cdf(t) + t * norm.pdf(t)
    expected = 1.7 * mean, 1.7 * norm.cdf(t), 1.7**2 * (square - mean**2 - norm.cdf(t) ** 2)
    assert_allclose(found[:3], expected, rtol=1e-11)
    assert found.resolved


@pytest.mark.slow
def test_a_high_equivalence_ratio_warns():
    with pytest.warns(RuntimeWarning, match="equivalence_ratio reaches 0.75.*simulate"):
        prediction = jlc.predict(Task(20), network("tanh"), [20, 500])
    assert_allclose(prediction.equivalence_ratio, [20 / 400, 300 / 400])


@pytest.mark.slow
def test_the_program_does_not_grow_with_depth():
    def length(depth):
        traced = jax.make_jaxpr(lambda p: jlc.predict(TASK, network("relu", depth=depth), p).excess_error)(50.0)
        return str(traced).count(" = ")

    assert length(41) == length(5)


ROWS = np.random.default_rng(0).normal(size=(60, 3))
REFUSED = {
    "whole number": lambda: Layer(10, depth=1.5, activation="relu"),
    "cannot be traced": lambda: jax.jit(lambda depth: Layer(10, depth=depth, activation="relu").width)(2.0),
    "'relu', 'tanh'": lambda: Layer(10, activation="swish"),
    "elementwise": lambda: Layer(10, activation=np.tanh),
    "LearnedFeatures does not cover": lambda: jlc.LearnedFeatures(network("relu").layers),
    "infinite variance": lambda: jlc.predict(Task(100, PowerLaw(1.5)), network("relu"), 50),
    "both be infinite": lambda: jlc.predict(TASK, network("relu", np.inf), np.inf),
    "finite_size does not cover": lambda: jlc.finite_size(TASK, network("relu"), 50),
    "large_width does not cover": lambda: jlc.approximations.large_width(TASK, network("relu"), 50),
    "real rows": lambda: jlc.forecast(jax.random.key(0), ROWS, ROWS[:, 0], network("relu"), 100),
    "integer=True": lambda: jlc.optimize(TASK, network("relu"), 50, over={"depth": (1, 3)}, metric="test_error"),
}


@pytest.mark.parametrize("wording", REFUSED)
def test_what_lies_outside_the_theory_is_refused_by_name(wording):
    with pytest.raises((TypeError, ValueError), match=wording):
        REFUSED[wording]()


def test_only_the_numbers_of_an_activation_are_leaves():
    assert len(jax.tree.leaves(Layer(3, activation="relu"))) == len(jax.tree.leaves(Layer(3))) == 3
    assert len(jax.tree.leaves(Layer(3, activation=jax.tree_util.Partial(jnp.maximum, 0.5)))) == 4
    assert Layer(3, activation="relu").activation == "relu"
    assert eqx.tree_equal(Layer(3, activation="relu"), Layer(3, activation="relu"))


@pytest.mark.exhaustive
def test_a_search_tries_every_whole_depth_within_the_budget():
    def distance(task, model, n_samples):
        return 1 + (model.layers[0].depth - 3.4) ** 2

    cost = {"cost": lambda model, n_samples: model.layers[0].depth, "budget": [2, 9]}
    best = jlc.optimize(TASK, network("relu"), 50, over={"depth": (2, 6)}, metric=distance, integer=True, **cost)
    assert_array_equal(best.model.layers[0].depth, [2, 3])
    assert_array_equal(best.at_bound["depth"], [[-1], [0]])


@pytest.mark.slow
def test_the_command_line_takes_an_activation(tmp_path, capsys):
    path = tmp_path / "curve.csv"
    assert main(f"curve --dim 20 --width 300 --activation tanh --samples 20,500 --output {path}".split()) == 0
    assert "equivalence_ratio reaches 0.75" in capsys.readouterr().err
    assert_allclose(np.genfromtxt(path, delimiter=",", names=True)["equivalence_ratio"], [0.05, 0.75])
