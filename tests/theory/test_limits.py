"""No samples, endless samples and infinite widths, in one batch with finite ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jlc

INF = np.inf
SAMPLES, WIDTHS = np.array([0, 0, INF, INF, INF, 50, 50]), np.array([40, INF, 40, 300, INF, INF, 200])


def errors(noise, scale, dim, width, spectrum=jlc.Isotropic):
    model = jlc.RandomFeatures([jlc.Layer(width, spectrum(scale), 2)], 0, 3)
    return jlc.predict(jlc.Task(dim, spectrum(2.0), None, noise), model, SAMPLES)


def closed_form(noise, scale, dim, width):
    """Gibbs errors, from paper A's eq. 19 and 20 and their limits."""
    linear = 2 * (1 - 50 / dim) + noise * 50 / (dim - 50) + 0 * width[5]
    finite = linear + 100 / (width[6] - 50) * (2 * (1 - 50 / dim) + noise)
    prior = 6 * scale**2
    wide = [linear + prior * (1 - 50 / dim), finite + prior * (1 - 50 / dim) * (1 - 50 / width[6]) ** 2]
    return jnp.array([2 + prior, 2 + prior, 2 * (1 - width[2] / dim), 0, 0, *wide])


@pytest.mark.parametrize("spectrum", [jlc.Isotropic, lambda s: jlc.Empirical([s, s])])
def test_values(spectrum):
    result = errors(0.25, 1.5, 100, WIDTHS, spectrum)
    assert_allclose(result.gibbs_error, closed_form(0.25, 1.5, 100, np.nan_to_num(WIDTHS)), rtol=1e-12)
    assert_allclose(result.excess_error[:2], 2, rtol=1e-12)
    assert_allclose(result.train_error[2:5], result.test_error[2:5])
    assert_array_equal(result.phase, [0, 0, 1, 2, 2, 0, 0])
    assert not result.status.any()


@pytest.mark.exhaustive
@pytest.mark.parametrize("mode", [jax.jacrev, jax.jacfwd])
def test_gradients_in_the_other_numbers(mode):
    found = jax.jit(mode(lambda *x: errors(*x).gibbs_error, range(4)))(0.25, 1.5, 100.0, WIDTHS)
    expected = jax.jit(jax.jacfwd(closed_form, range(4)))(0.25, 1.5, 100.0, np.minimum(WIDTHS, 1e9))
    for ours, exact in zip(found, expected, strict=True):
        assert_allclose(ours, exact, rtol=1e-11, atol=1e-14)


def test_a_ridge_is_divided_by_an_infinite_layers_variance():
    model = jlc.RandomFeatures([jlc.Layer(INF, jlc.PowerLaw(0.5, 2))], 1.2)
    kappa = 0.8 + np.sqrt(0.64 + 0.6)  # the root of κ²/2 − 0.8κ − 0.3, for the ridge 1.2/4
    assert_allclose(jlc.predict(jlc.Task(100), model, 50).kappa, [kappa, INF], rtol=1e-12)
    with pytest.raises(ValueError, match="infinite variance"):
        jlc.Layer(INF, jlc.PowerLaw(1.5))


def test_predicting_zero_on_a_power_law():
    result = jlc.predict(jlc.Task(100, jlc.PowerLaw(np.array([0.5, 1, 2]), 3)), jlc.Linear(), 0)
    assert_allclose(result.excess_error, [6, INF, INF])


@pytest.mark.slow
def test_learned_features():
    result = jlc.predict(jlc.Task(100, noise_variance=0.25), jlc.LearnedFeatures([[5, 5, INF]], 0, 4), [0, INF, 50])
    assert_allclose(result.gibbs_error, [5, 0, 2.75], atol=1e-13)
    assert_allclose(result.prior_scale[::2], 1)


def test_numbers_too_extreme_for_the_precision_do_not_converge():
    result = jlc.predict(jlc.Task(100), jlc.RandomFeatures([jlc.Layer(200, jlc.Isotropic(1e-200), 2)], [0, 1]), 50)
    assert_array_equal(result.status, [jlc.Status.OK, jlc.Status.NOT_CONVERGED])
    assert_allclose(result.excess_error, [5 / 6, np.nan])
