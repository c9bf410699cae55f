import gc
import weakref
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jlc
from jlc.runtime.programs import trace

NUMBER = jax.ShapeDtypeStruct((), np.float64)


def scaled_slope(factor):
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(lambda x, dx: (x[0], factor * dx[0]))
    return identity


def scaled_slopes(factor):
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvps(lambda dx, *_: (jnp.ones(3) * np.full(3, factor)).mean() * dx)
    return identity


def scaled_cotangent(factor):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (identity(x), None), lambda _, cotangent: (factor * cotangent,))
    return identity


def scaled_if_perturbed_alone(factor):
    first = jax.custom_jvp(lambda x, y: x)

    def rule(primals, tangents):
        alone = isinstance(tangents[1], jax.custom_derivatives.SymbolicZero)
        return primals[0], (factor if alone else 1) * tangents[0]

    first.defjvp(rule, symbolic_zeros=True)
    return lambda x: first(x, 1.0)


def scaled_in_a_batch(factor):
    identity = jax.custom_batching.custom_vmap(lambda x: x)
    identity.def_vmap(lambda size, batched, x: (factor * x, True))
    return identity


def exponential(order, factor):
    """exp, but with its derivative of this order scaled. Up to there, the rules all look alike."""
    if order == 0:
        return lambda x: factor * jnp.exp(x)
    function = jax.custom_jvp(lambda x: jnp.exp(x))
    function.defjvp(lambda x, dx: (function(x[0]), exponential(order - 1, factor)(x[0]) * dx[0]))
    return function


def shared_derivative(order):
    """Compiled once for each computation, as jlc's own programs are."""

    def derivative(program, x):
        for _ in range(order):
            program = jax.grad(program)
        return program(x)

    return jax.jit(derivative)


def test_a_program_returns_the_pytree_and_derivatives_reach_what_it_closes_over():
    def total(a, x):
        program = trace(lambda pair: {"y": a * pair[0] ** 2, "z": (pair[1], 1.5)}, (NUMBER, np.ones(2)))
        result = jax.jit(lambda program: program((x, jnp.arange(2.0))))(program)
        return result["y"] + result["z"][0].sum() + result["z"][1]

    with jax.checking_leaks():
        assert jax.value_and_grad(total, (0, 1))(2.0, 3.0) == (20.5, (9, 12))


def test_a_new_lambda_with_other_arrays_does_not_compile(compilations):
    apply = jax.jit(lambda program, x: program(x))
    for scale in (1.0, 2.0):
        compilations.clear()
        weights = np.full(3, scale)
        program = trace(lambda x, w=weights: jax.nn.relu(jax.lax.fori_loop(0, 2, lambda _, y: y + w, x * w)), 0.0)
        np.testing.assert_array_equal(apply(program, 1.0), 3 * weights)
    assert not compilations


def test_new_lambdas_around_predict_are_equal():
    first, second = (trace(lambda n: jlc.predict(jlc.Task(100), jlc.Linear(), n), NUMBER) for _ in range(2))
    assert len({jax.tree.structure(first), jax.tree.structure(second)}) == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (lambda x: x * x, lambda x: x * jax.lax.stop_gradient(x)),
        (lambda x: x + 1, lambda x: x + (1 + 2.0**-50)),
        (lambda x: x * 0.0, lambda x: x * -0.0),
        (lambda x: x**2, lambda x: x**3),
        (lambda x: x - jnp.sin(x), lambda x: jnp.sin(x) - x),
        (lambda x: {"a": x}, lambda x: {"b": x}),
        (scaled_slope(2), scaled_slope(3)),
        tuple(jax.jit(lambda x, w=np.full(3, w): x * w) for w in (1.0, 2.0)),
    ],
)
def test_functions_that_differ_are_told_apart(one, other):
    one, other = trace(one, NUMBER), trace(other, NUMBER)
    assert one.computation != other.computation or not np.array_equal(one.constants, other.constants)


def test_a_custom_derivative_is_kept():
    assert jax.grad(trace(scaled_slope(3), NUMBER))(1.0) == 3


@pytest.mark.parametrize("factory", [scaled_slope, scaled_slopes, scaled_cotangent, scaled_if_perturbed_alone])
@pytest.mark.parametrize(
    "wrap",
    [lambda f: f, jax.jit, lambda f: lambda x: jax.lax.map(f, x[None])[0]],
    ids=["bare", "in a jit", "in a loop"],
)
def test_rules_from_one_factory_keep_their_own_numbers(factory, wrap):
    slope = shared_derivative(1)
    assert [slope(trace(wrap(factory(factor)), NUMBER), 1.0) for factor in (2.0, 6.0)] == [2, 6]


def test_a_rule_sees_a_change_to_what_it_closes_over():
    state, slope = {}, shared_derivative(1)
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(lambda x, dx: (identity(x[0]), state["factor"] * dx[0]))
    for state["factor"] in (2.0, 6.0):
        assert slope(trace(identity, NUMBER), 1.0) == state["factor"]


def test_batching_rules_keep_their_own_numbers():
    for factor in (2.0, 6.0):
        result = jlc.sweep(lambda x, factor=factor: scaled_in_a_batch(factor)(x), {"x": np.ones(4096)})
        np.testing.assert_array_equal(result.value, factor)


@pytest.mark.parametrize("order", [2, 3, 4])
def test_rules_that_differ_only_at_a_higher_order_are_told_apart(order):
    derivative = shared_derivative(order)
    assert [derivative(trace(exponential(order, factor), NUMBER), 0.0) for factor in (2.0, 6.0)] == [2, 6]


def test_an_order_that_was_not_compared_is_refused_with_a_remedy_that_works():
    derivative = shared_derivative(5)
    with pytest.raises(ValueError, match=r"wrap it in jax\.jit"):
        derivative(trace(exponential(5, 2.0), NUMBER), 0.0)
    assert [derivative(trace(jax.jit(exponential(5, factor)), NUMBER), 0.0) for factor in (2.0, 6.0)] == [2, 6]


def test_a_rule_that_raises_spoils_no_value():
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(lambda x, dx: 1 / 0)
    assert trace(identity, NUMBER)(3.0) == 3


@pytest.mark.parametrize(
    "factory", [scaled_slope, scaled_slopes, scaled_cotangent, scaled_in_a_batch, partial(exponential, 9)]
)
def test_new_rules_that_compute_the_same_are_equal(factory):
    assert trace(factory(2.0), NUMBER).computation == trace(factory(2.0), NUMBER).computation


@pytest.mark.exhaustive
def test_activations_from_one_factory_have_their_own_gradients():
    def slope(factor):
        """In the activation's gain, which reaches the error through the custom rule alone."""

        def error(gain):
            identity = scaled_slope(factor)
            layer = jlc.Layer(200, activation=lambda x: jnp.tanh(identity(gain * x)))
            return jlc.predict(jlc.Task(1000), jlc.RandomFeatures([layer], ridge=0.1), 100).test_error

        return jax.grad(error)(1.0)

    def plain(gain):
        layer = jlc.Layer(200, activation=lambda x: jnp.tanh(gain * x))
        return jlc.predict(jlc.Task(1000), jlc.RandomFeatures([layer], ridge=0.1), 100).test_error

    expected = (plain(1 + 1e-5) - plain(1 - 1e-5)) / 2e-5
    np.testing.assert_allclose([slope(2.0), slope(6.0)], [2 * expected, 6 * expected], rtol=1e-5)


@pytest.mark.slow
def test_the_static_part_keeps_no_array():
    def static_part_and_array():
        array = jnp.arange(5.0)
        return trace(lambda x: x * array, NUMBER).computation, weakref.ref(array)

    _computation, array = static_part_and_array()
    gc.collect()
    assert array() is None
