"""Every kind of spectrum takes every feature, and a new kind needs one method."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import jlc

VALUES = np.array([2.0, 1.0, 0.5])
WEIGHTS = np.array([0.25, 0.25, 0.5])
TEACHER = np.array([1.0, 2.0, 3.0])
DIM = 40


class ByQuadrature(jlc.Spectrum):
    def quadrature(self):
        return VALUES.tolist(), 4 * WEIGHTS


class ByModes(jlc.Spectrum):
    scale: float = 1.0

    def modes(self):
        return self.scale * VALUES, WEIGHTS, WEIGHTS * VALUES * TEACHER**2


LISTED = jlc.Empirical(VALUES, WEIGHTS)
KINDS = {
    "quadrature": lambda test=None: jlc.Task(DIM, ByQuadrature(), TEACHER, 0.1, test),
    "modes, with a teacher": lambda test=None: jlc.Task(DIM, ByModes(), TEACHER, 0.1, test),
    "modes, with its own": lambda test=None: jlc.Task(DIM, ByModes(), None, 0.1, test),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def ridge_error(values, counts, power, p, alpha, noise, test_values=None):
    """Kernel ridge regression's excess error in closed form. `power` is that of a whole group."""
    kappa = brentq(lambda k: counts @ (values / (values + k)) + alpha / k - p, 1e-14, 1e6, xtol=1e-300)
    missed = (kappa / (values + kappa)) ** 2
    gains = counts * (values / (values + kappa)) ** 2 / p
    residual = (power @ missed + noise) / (1 - gains.sum())
    ratio = 1 if test_values is None else test_values / values
    return (ratio * (power * missed + gains * residual)).sum()


@each_kind
def test_a_listed_teacher_and_a_shift(kind):
    given = (VALUES / DIM, DIM * WEIGHTS, WEIGHTS * VALUES * TEACHER**2, 20, 0.1, 0.1)
    test_values = np.array([1.0, 3.0, 2.0])
    for test, expected in (None, ridge_error(*given)), (jlc.Shift(test_values), ridge_error(*given, test_values / DIM)):
        for task in KINDS[kind](test), KINDS[kind](test).compress():
            assert_allclose(jlc.predict(task, jlc.Linear(0.1), 20).excess_error, expected, rtol=1e-10)
    # With no samples the error is the test labels' variance.
    relabelled = jlc.predict(KINDS[kind](jlc.Shift(teacher=[3, 0, 1])), jlc.Linear(), 0)
    assert_allclose(relabelled.excess_error, WEIGHTS @ (VALUES * [9, 0, 1]))


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:equivalence_ratio")
@each_kind
def test_nonlinear_layers_and_training_are_as_for_the_same_list(kind):
    def errors(task, spectrum):
        relu = jlc.RandomFeatures([jlc.Layer(20, spectrum, activation="relu")], 0.1)
        descent = jlc.Linear(0.1, training=jlc.SGD(30, 1.0))
        return [jlc.predict(task, model, 16).test_error for model in (relu, descent)]

    task = KINDS[kind]()
    assert_allclose(errors(task, task.spectrum), errors(jlc.Task(DIM, LISTED, TEACHER, 0.1), LISTED), rtol=1e-12)


@pytest.mark.slow
@each_kind
def test_simulation_is_as_for_the_same_list(kind):
    def error(task, spectrum):
        model = jlc.RandomFeatures([jlc.Layer(32, spectrum)], 0.1)
        return jlc.simulate(jax.random.key(0), task, model, 16, trials=4).excess_error

    shift = jlc.Shift([1.0, 3.0, 2.0])
    task = KINDS[kind](shift)
    assert_allclose(error(task, task.spectrum), error(jlc.Task(DIM, LISTED, TEACHER, 0.1, shift), LISTED), rtol=1e-10)


@pytest.mark.slow
def test_a_field_of_a_new_kind_has_derivatives():
    def expected(scale):
        return ridge_error(scale * VALUES / DIM, DIM * WEIGHTS, WEIGHTS * VALUES * TEACHER**2, 20, 0.1, 0)

    slope = jax.jit(
        jax.grad(lambda scale: jlc.predict(jlc.Task(DIM, ByModes(scale)), jlc.Linear(0.1), 20).excess_error)
    )
    assert_allclose(slope(1.0), (expected(1 + 1e-5) - expected(1 - 1e-5)) / 2e-5, rtol=1e-7)


def test_what_a_new_kind_gets_wrong_is_named():
    class Empty(jlc.Spectrum):
        pass

    with pytest.raises(TypeError, match=r"Empty must define quadrature\(\) or modes\(\)"):
        Empty()
    with pytest.raises(ValueError, match=r"the nodes of ByModes.modes\(\) must be zero or positive"):
        jlc.predict(jlc.Task(DIM, ByModes(-1.0)), jlc.Linear(), 5)

    class PowerWithoutVariance(jlc.Spectrum):
        def modes(self):
            return [1, 0], [0.5, 0.5], [0.5, 0.5]

    with pytest.raises(ValueError, match="add it to the noise_variance"):
        jlc.predict(jlc.Task(DIM, PowerWithoutVariance()), jlc.Linear(), 5)


def test_a_power_law_takes_a_shift_of_one_number():
    """Its error is that of the long list (n/j)^decay."""
    values = ((np.arange(200_000) + 0.5) / 200_000) ** -0.3
    counts = np.full(values.size, 100 / values.size)
    expected = ridge_error(values / 100, counts, values / values.size, 50, 0.1, 0.25, np.full(values.size, 2 / 100))
    task = jlc.Task(100, jlc.PowerLaw(0.3), None, 0.25, jlc.Shift(2.0))
    assert_allclose(jlc.predict(task, jlc.Linear(0.1), 50).excess_error, expected, rtol=1e-5)


def power_law_error(dim, test_values=None):
    j = np.arange(1.0, dim + 1)
    return ridge_error(j**-1.5, np.ones(dim), j**-2, 30, 1e-3, 0.01, test_values)


@pytest.mark.slow
def test_power_law_modes_take_a_test():
    test_values = np.arange(1.0, 301) ** -1.2
    task = jlc.Task.from_power_law(1.5, 2, 0.01, 300, test=jlc.Shift(test_values, noise_variance=0.5))
    found = jlc.predict(task, jlc.Linear(1e-3), 30).test_error
    assert_allclose(found, power_law_error(300, test_values) + 0.5, rtol=1e-10)

    infinite = jlc.Task.from_power_law(2, 2, test=jlc.Shift(noise_variance=0.5))
    assert_allclose(jlc.predict(infinite, jlc.Linear(), 0).test_error, np.pi**2 / 6 + 0.5)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["an array", "traced"])
def test_power_law_modes_take_many_dims(transform):
    def error(dim):
        return jlc.predict(jlc.Task.from_power_law(1.5, 2, 0.01, dim), jlc.Linear(1e-3), 30).excess_error

    dims = np.array([1, 20, 135, 136, 137, 5000])
    assert_allclose(transform(error)(dims), [power_law_error(dim) for dim in dims], rtol=1e-10)


@pytest.mark.slow
def test_a_compressed_task_takes_large_steps():
    """On infinitely many samples, a step leaves 1 − rate·s of each mode's coefficient."""
    j = np.arange(1.0, 20_001)
    values = 1 / (1 + (j / 50) ** 2)
    task = jlc.Task.from_kernel(values, j**-2).compress()
    assert task.spectrum.nodes.size < 1000
    steps = np.array([10, 1000])
    found = jlc.predict(task, jlc.Linear(training=jlc.SGD(steps, 1.999)), np.inf).excess_error
    assert_allclose(found, (1 - 1.999 * values) ** (2 * steps[:, None]) @ j**-2, rtol=1e-6)
