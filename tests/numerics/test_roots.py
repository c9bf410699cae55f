"""The root finder and its rule for derivatives, on functions with known roots."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import lambertw

from jlc.numerics.roots import Probe, find_root, implicit


def solve(function, shifts):
    def one(shift):
        return find_root(lambda x, _: Probe(*jax.jvp(function, (x - shift,), (1.0,))), jnp.zeros(()), -100, 100)

    return jax.jit(jax.vmap(one))(np.array(shifts))


@pytest.mark.parametrize(
    "function", [jnp.expm1, jnp.arctan, lambda x: jnp.tanh(1e4 * x), lambda x: x + 0.99 * jnp.sin(x)]
)
def test_roots_where_newton_alone_crawls_diverges_or_cycles(function):
    root = solve(function, [0, 1e-3, 1.3917452, -37, 80])
    assert root.converged.all()
    assert_allclose(root.x, [0, 1e-3, 1.3917452, -37, 80], atol=1e-11)


def test_a_root_beyond_the_bracket_gives_its_nearer_end():
    assert_allclose(solve(jnp.arcsinh, [-500.0, 500.0]).x, [-100, 100], rtol=1e-12)


@pytest.mark.parametrize("function", [jnp.sign, lambda x: x * jnp.nan])
def test_a_jump_or_nan_is_no_root(function):
    assert_array_equal(solve(function, [0.3]).converged, False)


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_implicit_derivatives_of_lamberts_function(mode):
    w = lambertw(2.0).real

    def root(z):
        return implicit(lambda x, z: x * jnp.exp(x) - z, jnp.asarray(w), z)

    assert_allclose(jax.jit(mode(root))(2.0), w / (2 * (1 + w)), rtol=1e-14)
    assert_allclose(jax.jit(mode(mode(root)))(2.0), -(w**2) * (w + 2) / (4 * (1 + w) ** 3), rtol=1e-13)
