"""Inputs that break other solvers."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq

import jlc

FLAT = jlc.Task.from_kernel(np.ones(100), np.ones(100))


def kappa(p, ridge, task=FLAT):
    return jlc.predict(task, jlc.Linear(ridge), p).kappa[..., 0] / task.dim


def kernel_error(values, power, p, ridge, noise=0.0):
    """Kernel ridge regression's error, by sums over every eigenvalue."""
    k = np.exp(brentq(lambda x: (values / (values + np.exp(x))).sum() + ridge / np.exp(x) - p, -700, 40, xtol=1e-14))
    learned = values / (values + k)
    return (power @ (k / (values + k)) ** 2 + noise) / (1 - learned @ learned / p) - noise


@pytest.mark.slow
@pytest.mark.parametrize("mode", [jax.grad, jax.jacfwd])
def test_flat_kappa_and_its_derivatives(mode):
    assert_allclose(kappa(50, 1), 1.03924474489597, rtol=1e-13)
    assert_allclose(mode(kappa, (0, 1))(50.0, 1.0), [-0.0400433713348714, 0.0385312233057092], rtol=1e-11)


@pytest.mark.exhaustive
@pytest.mark.parametrize("nesting", ["jit vmap grad", "vmap jit grad", "vmap grad jit", "grad vmap jit"])
def test_a_traced_bad_size_marks_its_own_element(nesting):
    sizes = np.array([10, 99, 100, 101, 1000, -1.0])
    expected = np.array([9.00011111097, 0.0110271258747, 0.00316728161301, 0.000916144710519, 1.11111097394e-6, np.nan])

    def grad(f):
        def both(p):
            value, pull = jax.vjp(lambda q: f(q)[0], p)
            return value, pull(jnp.ones_like(value))[0]

        return both

    def function(p):
        return (kappa(p, 1e-3),)

    for name in reversed(nesting.split()):
        function = {"jit": jax.jit, "vmap": jax.vmap, "grad": grad}[name](function)
    value, slope = function(sizes)
    assert_allclose(value, expected, rtol=1e-10)
    assert_allclose(slope, -1 / (100 / (1 + expected) ** 2 + 1e-3 / expected**2), rtol=1e-9)


def test_a_bad_element_leaves_shared_gradients_alone():
    def errors(noise, sizes):
        result = jlc.predict(jlc.Task(100, noise_variance=noise), jlc.Linear(), sizes)
        return result.excess_error, result.status

    for mode in jax.jacrev, jax.jacfwd:
        slopes, status = jax.jit(mode(errors, has_aux=True))(0.25, np.array([50, -1, 100, 200.0]))
        assert_allclose(slopes, [1, np.nan, 0, 1])
        assert_array_equal(status, [0, jlc.Status.INVALID_INPUT, 0, 0])


@pytest.mark.parametrize("scale", [1, 1e12, 1e-12])
def test_steep_spectrum(scale):
    task = jlc.Task.from_kernel(scale * np.arange(1.0, 1001) ** -6, np.ones(1000))
    assert_allclose(kappa(500, 0, task), scale * 8.14896207049e-17, rtol=1e-10)


@pytest.mark.exhaustive
def test_zero_eigenvalues_in_two_phases_at_once():
    task, sizes = jlc.Task.from_kernel([1] * 100 + [0] * 20, np.ones(120)), np.array([50.0, 200.0])
    assert_allclose(kappa(sizes, 0, task), [1, 0], rtol=1e-13)
    assert_allclose(jax.grad(lambda r: kappa(sizes, r, task).sum())(np.zeros(2)), [0.04, 0.01], rtol=1e-10)
    gradients = jax.grad(lambda args: jlc.predict(*args).gibbs_error.sum())((task, jlc.Linear(), sizes))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


def test_the_threshold_is_infinite():
    task = jlc.Task.from_kernel(np.ones(100), np.ones(100), 1)
    assert jlc.predict(task, jlc.Linear(), 100).excess_error == np.inf


@pytest.mark.parametrize("ridge", [0, 1e-14])
def test_width_and_samples_above_the_dimension(ridge):
    result = jlc.predict(jlc.Task(100, noise_variance=0.25), jlc.RandomFeatures([150], ridge), 300)
    assert_allclose(result.excess_error, 0.125, rtol=1e-12)


@pytest.mark.exhaustive
def test_gradient_in_a_whole_long_task():
    j = np.arange(1.0, 10_001)
    values, power, direction = j**-1.5, j**-2, np.random.default_rng(0).normal(size=10_000)
    task = jlc.Task.from_kernel(values, power, 0.1)

    def error(task):
        return jlc.predict(task, jlc.Linear(1e-3), 300).excess_error

    def moved(step):
        factor = 1 + step * direction
        return kernel_error(values * factor, power * factor, 300, 1e-3, 0.1)

    slope = jax.grad(error)(task).spectrum.values @ (task.spectrum.values * direction)
    assert_allclose(slope, (moved(1e-5) - moved(-1e-5)) / 2e-5, rtol=1e-6)
    changed = eqx.tree_at(lambda t: t.spectrum.values, task, task.spectrum.values * (1 + 0.1 * direction))
    assert_allclose(error(changed), moved(0.1), rtol=1e-11)


@pytest.mark.parametrize("decay", [1.5, 9])
def test_compression_and_tables_match_full_sums(decay):
    j = np.random.default_rng(0).permutation(np.arange(1.0, 30_001))
    task, sizes = jlc.Task.from_kernel(j**-decay, j**-2, 0.1).compress(), np.geomspace(0.01, 1e7, 12)
    assert task.spectrum.quadrature()[0].size < 700
    expected = [kernel_error(j**-decay, j**-2, p, 1e-9, 0.1) for p in sizes]

    def curve(p):
        return jlc.predict(task, jlc.Linear(1e-9), p).excess_error

    assert_allclose(curve(sizes), expected, rtol=1e-10)
    assert_allclose(jax.jit(curve)(sizes), expected, rtol=1e-10)
    for ordered in np.sort(j), np.sort(j)[::-1]:
        other = jlc.Task.from_kernel(ordered**-decay, ordered**-2, 0.1)
        assert_allclose(jlc.predict(other, jlc.Linear(1e-9), sizes).excess_error, expected, rtol=1e-10)


@pytest.mark.exhaustive
def test_traced_spectra_that_are_too_wide_or_invalid_say_so():
    rows = np.stack([np.geomspace(1, 1e-40, 2000), np.geomspace(1, 1e-90, 2000), np.linspace(-1e-3, 1, 2000)])
    result = jax.vmap(lambda s: jlc.predict(jlc.Task(2000, jlc.Empirical(s)), jlc.Linear(), 100))(rows)
    assert_array_equal(result.status, [0, jlc.Status.SPECTRUM_TOO_WIDE, jlc.Status.INVALID_INPUT])
    assert_allclose(result.excess_error, [kernel_error(rows[0], rows[0] / 2000, 100, 0), np.nan, np.nan], rtol=1e-10)


def test_sizes_of_any_type_give_one_result_from_one_compilation(caplog):
    def error(kind):
        return jlc.predict(jlc.Task(kind(100)), jlc.RandomFeatures([kind(200)]), [kind(50)]).excess_error.item()

    first = error(float)
    with jax.log_compiles():
        assert [error(kind) for kind in (int, np.int64, np.uint8, np.float32)] == [first] * 4
        jlc.predict(jlc.Task(7), jlc.RandomFeatures([3], ridge=2), [11])
    assert first == pytest.approx(2 / 3)
    assert "Compiling" not in caplog.text


def test_a_users_spectrum():
    class TwoPoint(jlc.Spectrum):
        ratio: float

        def quadrature(self):
            return [1.0, self.ratio], [0.25, 0.75]

    values = np.repeat([1, 0.1], [25, 75])
    result = jlc.predict(jlc.Task(100, TwoPoint(0.1)), jlc.Linear(0.2), 60)
    assert_allclose(result.excess_error, kernel_error(values / 100, values / 100, 60, 0.2), rtol=1e-12)
    assert_array_equal(TwoPoint(0.1).eigenvalues(100), values)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: jlc.Empirical([1, 0.5, -0.2]), r"-0.2 at values\[2\]"),
        (lambda: jlc.Empirical([1, np.nan]), r"nan at values\[1\]"),
        (lambda: jlc.Empirical([]), "empty"),
        (lambda: jlc.Empirical([0, 0]), "positive eigenvalue"),
        (lambda: jlc.Task(3, jlc.Empirical([1, 2, 3]), [1, 2]), "teacher must have one entry for each of the 3"),
        (lambda: jlc.Task(3, [1, 2, 3]), "spectrum must be a Spectrum"),
        (lambda: jlc.Task("3"), "dim must be a real number"),
        (lambda: jlc.RandomFeatures([5, -3]), "width must be positive.*-3 in layer 2"),
        (lambda: jlc.RandomFeatures(np.array([5, 3])), "list or tuple"),
        (lambda: jlc.LearnedFeatures([jlc.Layer(5, jlc.PowerLaw(2))]), "isotropic layers"),
        (lambda: jlc.predict(jlc.Task([1, 2]), jlc.Linear(), [1, 2, 3]), r"dim has shape \(2,\)"),
        (lambda: jlc.predict(jlc.Linear(), jlc.Task(1), 1), "task must be a Task"),
        (lambda: jlc.Task.from_covariance([[1, 2], [0, 1]]), "symmetric"),
        (lambda: jlc.Task.from_covariance([[1, 2], [2, 1]]), "semidefinite"),
        (lambda: jlc.Task.from_covariance(np.ones((2, 3))), "square"),
        (lambda: jlc.Task.from_covariance(np.eye(2), weight_covariance=np.ones((2, 2))), "positive definite"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_one_task_serves_both_precisions_under_jit():
    task = jlc.Task(100, jlc.Empirical(np.ones(20)), noise_variance=1 / 3)
    error = jax.jit(lambda p: jlc.predict(task, jlc.RandomFeatures([300]), p).excess_error)
    for x64, tolerance in (False, 1e-6), (True, 1e-13):
        with jax.enable_x64(x64):
            assert_allclose(error(200.0), 1 / 3, rtol=tolerance)


@pytest.mark.exhaustive
def test_a_task_of_jax_arrays_can_be_closed_over():
    task, model = jax.device_put((jlc.Task(4, jlc.Empirical([2, 2], [1, 3]), [1, 1], 1), jlc.Linear()))
    assert jax.jit(lambda p: jlc.predict(task, model, p).excess_error)(8.0) == pytest.approx(1)
    simulated = jax.jit(lambda key: jlc.simulate(key, task, model, 13, trials=400))(jax.random.key(0))
    assert abs(simulated.excess_error - 0.5) < 4 * simulated.excess_error_se
