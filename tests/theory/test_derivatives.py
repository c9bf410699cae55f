"""First and second derivatives in every number, against differences of 60-digit solutions."""

from functools import partial

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
import reference
import stored
from numpy.testing import assert_allclose
from reference import FLAT

import jlc


def differences(function, point, direction):
    """One-sided, so that a ridge or an eigenvalue of 0 can be left."""
    h = mp.mpf("1e-10")
    f = [function(*(mp.mpf(x) + k * h * mp.mpf(v) for x, v in zip(point, direction, strict=True))) for k in (1, 2, 3)]
    return float((f[2] - f[0]) / (2 * h)), float((f[2] - 2 * f[1] + f[0]) / h**2)


def compare(name, ours, exact, points, outer):
    points = np.array(points, float)
    directions = np.random.default_rng(0).uniform(0.2, 1, points.shape) * np.where(points == 0, 0.1, points)

    def both(point, direction):
        def slope(x):
            if outer == "forward":
                value = jax.grad(lambda x: ours(*x))(x) @ direction
            else:
                value = jax.jvp(lambda x: ours(*x), (x,), (direction,))[1]
            return value, value

        if outer == "forward":
            return jax.jvp(lambda x: slope(x)[0], (point,), (direction,))
        curvature, first = jax.grad(slope, has_aux=True)(point)
        return first, curvature @ direction

    expected = stored.solved(f"derivatives_{name}", map(partial(differences, exact), points, directions))
    assert_allclose(np.transpose(jax.jit(jax.vmap(both))(points, directions)), expected, rtol=1e-6)


@pytest.mark.exhaustive
@pytest.mark.parametrize("outer", ["forward", "reverse"])
def test_listed_spectrum_in_every_phase(outer):
    def ours(p, dim, width, depth, scale, ridge, noise, prior, value, count, weight):
        task = jlc.Task(dim, jlc.Empirical([value, 1, 3], [count, 2, 1]), [1, weight, 2], noise)
        model = jlc.RandomFeatures([jlc.Layer(400, jlc.Isotropic(scale), depth), width], ridge, prior)
        return jlc.predict(task, model, p).gibbs_error

    def exact(p, dim, width, depth, scale, ridge, noise, prior, value, count, weight):
        layers = [(400, ("list", [scale], [1]), depth), (width, FLAT, 1)]
        data = ("list", [value, 1, 3], [count, 2, 1])
        return reference.fixed(p, dim, data, layers, ridge, noise, prior, [1, weight, 2])["gibbs_error"]

    # Each phase with and without a ridge, a tie of all sizes, a depth of 0, and an eigenvalue of 0.
    cases = [(p, n, 1.5, r, 0.2) for p, n in ((50, 150), (50, 30), (200, 150)) for r in (0, 0.03)]
    cases += [(100, 100, 1, 0.01, 0.2), (50, 150, 0, 0, 0.2), (50, 150, 1, 0.03, 0)]
    compare("listed", ours, exact, [(p, 100, n, m, 2, r, 0.25, 3, s, 1.5, 0.7) for p, n, m, r, s in cases], outer)


@pytest.mark.exhaustive
def test_power_law():
    def ours(p, decay, scale, ridge):
        return jlc.predict(jlc.Task(100, jlc.PowerLaw(decay, scale), None, 0.25), jlc.Linear(ridge), p).gibbs_error

    def exact(p, decay, scale, ridge):
        return reference.fixed(p, 100, ("power", decay, scale), (), ridge, 0.25)["gibbs_error"]

    compare("power_law", ours, exact, [(20, 1, 2, 0.1), (90, 2.3, 1, 0), (300, 0.7, 1, 0)], "forward")


@pytest.mark.exhaustive
def test_learned_features():
    def ours(p, width, depth, ridge, noise, prior):
        model = jlc.LearnedFeatures([jlc.Layer(width, depth=depth), 200], ridge, prior)
        return jlc.predict(jlc.Task(100, noise_variance=noise), model, p).gibbs_error

    def exact(p, width, depth, ridge, noise, prior):
        return reference.learned(p, 100, FLAT, [(width, FLAT, depth), (200, FLAT, 1)], 0.5, ridge, noise, prior)[
            "gibbs_error"
        ]

    compare(
        "learned",
        ours,
        exact,
        [(50, 60, 1, 0, 0.25, 4), (90, 60, 2, 0.1, 0.25, 3), (150, 80, 1, 0, 0.25, 3)],
        "forward",
    )


@pytest.mark.exhaustive
def test_second_derivatives_through_a_table():
    j = np.arange(1.0, 21)
    task = jlc.Task(100, jlc.Empirical(j**-1.5), j**-0.5, 0.25)

    def exact(p, ridge):
        return reference.fixed(p, 100, ("list", j**-1.5, [1] * 20), (), ridge, 0.25, 1, list(j**-0.5))["excess_error"]

    compare(
        "table", lambda p, r: jlc.predict(task, jlc.Linear(r), p).excess_error, exact, [(3, 0.1), (200, 0)], "forward"
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_at_a_tie_only_the_ridges_derivative_is_infinite(mode):
    def error(x):
        p, width, noise, ridge = x
        return jlc.predict(
            jlc.Task(100, noise_variance=noise), jlc.RandomFeatures([width, width], ridge), p
        ).excess_error

    def bottleneck(x):
        return (x[0] * (1 - x[1] / 100) + x[1] * x[2]) / (x[0] - x[1])

    point = jnp.array([50, 30, 0.25, 0])
    assert_allclose(jax.jit(mode(error))(point), jax.grad(bottleneck)(point).at[3].set(-jnp.inf), rtol=1e-12)


@pytest.mark.exhaustive
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_second_derivatives_in_a_ridge_of_0_are_right_or_nan(outer):
    """In a bottleneck of depth m the error moves as λ^(1/m), which only for m = 1 has a Taylor series."""

    def error(x):
        ridge, depth, p = x
        model = jlc.RandomFeatures([jlc.Layer(30, depth=depth)], ridge)
        return jlc.predict(jlc.Task(100, noise_variance=0.25), model, p).excess_error

    points = np.array([[0, depth, 50] for depth in (0.7, 1, 2)])
    shallow, plain, deep = jax.jit(jax.vmap(outer(jax.grad(error))))(points)
    assert np.isnan([shallow[0, 0], plain[0, 1], plain[1, 0], *deep[0], *deep[:, 0]]).all()
    assert shallow[0, 2] == 0 and np.isfinite([plain[0, 0], plain[0, 2]]).all()
    # Without a ridge the error is (0.7·p + 7.5)/(p − 30), at any depth.
    for hessian in shallow, plain, deep:
        assert_allclose(hessian[1:, 1:], [[0, 0], [0, 2 * 28.5 / 20**3]], atol=1e-12)
