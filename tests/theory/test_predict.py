"""`predict` and `decompose` against 60-digit solutions."""

import jax
import numpy as np
import pytest
import reference
import stored
from numpy.testing import assert_allclose, assert_array_equal
from reference import FLAT

import jlc

FIELDS = ("excess_error", "gibbs_error", "train_error", "zeta", "kappa", "mu")
PARTS = ("bias", "samples", "features", "samples_features", "noise", "noise_features")
VALUES, COUNTS, TEACHER = [900, 1, 0, 1e-4], [10, 30, 20, 40], [3, 0.5, 7, 2]
# Samples, widths, first depth, ridge: each phase, ties, and a billionth from a threshold.
CASES = [
    (50, 300, 90, 1, 0),
    (50, 300, 90, 2.5, 0.1),
    (50, 60, 90, 1, 0),
    (50, 60, 45, 0.4, 1e-6),
    (200, 300, 90, 3, 1e-3),
    (200, 300, 90, 1, 0),
    (80 - 2**-23, 300, 90, 1, 0),
    (80, 160, 80, 1, 1e-10),
    (1e-3, 300, 90, 100, 1e9),
    (1e8, 300, 90, 1, 0.1),
]


def check(result, expected, fields, rtol=1e-11, atol=1e-17):
    for name in fields:
        assert_allclose(getattr(result, name), np.array([e[name] for e in expected], float), rtol, atol, err_msg=name)


def listed():
    p, first, second, depth, ridge = np.array(CASES).T
    task = jlc.Task(100, jlc.Empirical(VALUES, COUNTS), TEACHER, 0.25)
    return task, jlc.RandomFeatures([jlc.Layer(first, jlc.Empirical([2, 0]), depth), second], ridge, 3), p


@pytest.fixture(scope="module")
def expected():
    data, half = ("list", VALUES, COUNTS), ("list", [2, 0], [1, 1])
    exact = (
        reference.fixed(p, 100, data, [(a, half, m), (b, FLAT, 1)], r, 0.25, 3, TEACHER) for p, a, b, m, r in CASES
    )
    return stored.solved("listed", exact)


def test_listed_spectra(expected):
    result = jlc.predict(*listed())
    check(result, expected, FIELDS)
    assert_array_equal(result.phase[:7], [0, 0, 1, 1, 2, 2, 0])
    assert not result.status.any()


def test_listed_spectra_in_float32(expected, float32):
    result = jlc.predict(*listed())
    assert result.excess_error.dtype == np.float32
    check(jax.tree.map(lambda leaf: np.delete(leaf, 6, 0), result), expected[:6] + expected[7:], FIELDS, 1e-4)


def test_decomposition(expected):
    parts = jlc.decompose(*listed())
    check(parts, expected, PARTS)
    assert_allclose(parts.ensemble_error(1), [float(e["excess_error"]) for e in expected], rtol=1e-11)
    assert_allclose(parts.ensemble_error(np.inf), parts.bias + parts.samples + parts.noise)
    with pytest.raises(ValueError, match=r"decompose does not cover LearnedFeatures.*fixed features"):
        jlc.decompose(jlc.Task(5), jlc.LearnedFeatures([5]), 3)


@pytest.mark.slow
def test_power_laws():
    cases = [
        (2, 100, 20, 0),
        (1, 100, 50, 0.1),
        (0.5, 100, 95, 0),
        (3, 1e9, 300, 0),
        (0.07, 100, 600, 1),
        (8, 1e3, 40, 1),
    ]
    decay, dim, p, ridge = np.array(cases).T
    result = jlc.predict(jlc.Task(dim, jlc.PowerLaw(decay, 2), None, 0.25), jlc.RandomFeatures([400], ridge), p)
    exact = (reference.fixed(p, n, ("power", a, 2), [(400, FLAT, 1)], r, 0.25) for a, n, p, r in cases)
    check(result, stored.solved("power_laws", exact), FIELDS)


@pytest.mark.parametrize(
    ("p", "width", "depth", "noise", "limit"),
    [
        (100, 300, 1, 1, np.inf),
        (100, 300, 1, 0, 0),
        (50, 50, 1, 0, np.inf),
        (150, 100, 1, 0.25, 0.5),
        (50, 30, 2, 0.25, 2.125),
        (100, 100, 1, 0, 1 / 3),
        (50, 50, 0, 0.25, 0.75),
        (50, 5, 0, 0.25, 0.75),
    ],
)
def test_boundaries_take_the_limit_of_a_small_ridge(p, width, depth, noise, limit):
    problem = jlc.Task(100, noise_variance=noise), jlc.RandomFeatures([jlc.Layer(width, depth=depth)]), p
    assert_allclose(jlc.predict(*problem).excess_error, limit, rtol=1e-14)
    assert_allclose(jlc.decompose(*problem).ensemble_error(1), limit, rtol=1e-14)


def test_learned_features_take_the_admissible_root_of_eq29():
    rng = np.random.default_rng(0)
    alpha, noise, prior = rng.uniform(0.05, 0.95, 60), rng.uniform(0, 1, 60), 10 ** rng.uniform(-4, 4, 60)
    gammas = 10 ** rng.uniform(-2, 1, (3, 60))
    result = jlc.predict(jlc.Task(1, noise_variance=noise), jlc.LearnedFeatures(list(gammas), 0, prior), alpha)
    for a, eta2, sigma2, widths, spread in zip(
        alpha, noise, prior, gammas.T, result.gibbs_error - result.excess_error, strict=True
    ):
        lines = [np.polynomial.Polynomial([a * (1 - a + eta2) / g, 1 - a / g]) for g in widths]
        roots = (np.polynomial.Polynomial.basis(4) - sigma2 * (1 - a) * lines[0] * lines[1] * lines[2]).roots()
        (z,) = [z.real for z in roots if z.imag == 0 and z.real > 0 and all(line(z.real) > 0 for line in lines)]
        assert_allclose(spread, z, rtol=1e-6)


@pytest.mark.exhaustive
def test_learned_features_take_the_most_probable_of_three_roots():
    """The density of log C is integrated here in closed form, on a fine grid."""
    values, p, n, ridge = np.array([1, 1e-3]), 200, 2, 0.1

    def solve(weak):
        return jlc.predict(
            jlc.Task(100, jlc.Empirical(values), jax.numpy.array([1, weak])), jlc.LearnedFeatures([n], ridge), p
        )

    def most_probable(weak):
        kappa = np.geomspace(1e-6, 1, 200_000)[:, None]
        zeta = 100 / p * (values / (values + kappa)).mean(1)
        scale = ridge * 100 / (p * kappa[:, 0] * (1 - zeta))
        remainder = (np.array([1, weak**2]) * values * kappa / (values + kappa)).mean(1)
        log_det = 100 * np.log1p(values / kappa).mean(1) - p * np.log1p(-zeta) - p * zeta
        return scale[(n * (np.log(scale) - scale) - log_det - p * remainder * (1 - zeta) / ridge).argmax()]

    weak = np.linspace(26, 28, 21)
    result = jax.vmap(solve)(weak)
    assert_allclose(result.prior_scale, [most_probable(w) for w in weak], rtol=1e-3)
    assert result.prior_scale[-1] > 10 * result.prior_scale[0]
    data = ("list", values, [1, 1])
    exact = (reference.learned(p, 100, data, [(n, FLAT, 1)], 35, ridge, teacher=[1, w]) for w in weak[-1:])
    check(jax.tree.map(lambda leaf: leaf[-1:], result), stored.solved("three_roots", exact), (*FIELDS, "prior_scale"))
