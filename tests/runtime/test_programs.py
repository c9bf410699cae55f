import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jlc
from jlc.runtime.programs import trace

NUMBER = jax.ShapeDtypeStruct((), np.float64)


def scaled_slope(factor):
    identity = jax.custom_jvp(lambda x: x)
    if factor == 2:
        identity.defjvp(lambda x, dx: (x[0], 2 * dx[0]))
    else:
        identity.defjvp(lambda x, dx: (x[0], 3 * dx[0]))
    return identity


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


def test_the_static_part_keeps_no_array():
    def static_part_and_array():
        array = jnp.arange(5.0)
        return trace(lambda x: x * array, NUMBER).computation, weakref.ref(array)

    _computation, array = static_part_and_array()
    gc.collect()
    assert array() is None
