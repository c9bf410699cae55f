"""The series and closed forms, against the papers' printed coefficients and the exact solver."""

import math

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar

import jlc
from jlc.approximations import large_width, optimal_depth, optimal_width, power_law

NOISY = jlc.Task(100, noise_variance=0.25)
WIDTHS = np.array([4000.0, 8000.0])


def remainder_order(task, model, order, metric):
    """How fast the series' gap to the exact error falls as the widths double."""
    exact, series = jlc.predict(task, model, 40), large_width(task, model, 40, order)
    gap = np.abs(getattr(exact, metric) - getattr(series, metric))
    return np.log2(gap[0] / gap[1])


@pytest.mark.parametrize("order", [0, 1, 2, 3])
@pytest.mark.parametrize("metric", ["excess_error", "gibbs_error"])
def test_remainder_for_random_features(order, metric):
    task = jlc.Task(100, jlc.Isotropic(1.7), teacher=0.8, noise_variance=0.25)
    layers = [WIDTHS, jlc.Layer(2 * WIDTHS, jlc.Isotropic(1.3), depth=2.5)]
    model = jlc.RandomFeatures(layers, prior_variance=3)
    assert remainder_order(task, model, order, metric) == pytest.approx(order + 1, abs=0.05)


@pytest.mark.exhaustive
@pytest.mark.parametrize("order", [0, 1, 2])
def test_remainder_for_learned_features(order):
    model = jlc.LearnedFeatures([WIDTHS, jlc.Layer(2 * WIDTHS, depth=2)], prior_variance=3)
    assert remainder_order(NOISY, model, order, "gibbs_error") == pytest.approx(order + 1, abs=0.05)


@pytest.mark.exhaustive
@pytest.mark.parametrize("metric", ["excess_error", "gibbs_error"])
def test_remainder_for_structured_data_and_weights(metric):
    task = jlc.Task(100, jlc.Empirical([3, 1, 0.2, 0]), teacher=[1, -2, 0.5, 1], noise_variance=0.1)
    layers = [jlc.Layer(WIDTHS, jlc.Empirical([4, 1, 0]), depth=2), jlc.Layer(WIDTHS, jlc.PowerLaw(0.2))]
    assert remainder_order(task, jlc.RandomFeatures(layers), 1, metric) == pytest.approx(2, abs=0.05)


def test_second_order_gap_is_paper_a_equation_35():
    alpha, gamma, depth, prior = 0.4, 9, 3, 2.0
    layers = [jlc.Layer(100 * gamma, depth=depth)]
    fixed, learned = (
        large_width(NOISY, kind(layers, 0, prior), 40, 2) for kind in (jlc.RandomFeatures, jlc.LearnedFeatures)
    )
    rescaled = prior / (1 + 0.25 / (1 - alpha))
    gap = (1 - alpha + 0.25) * depth * (depth + 1) / (2 * rescaled) * (alpha / gamma) ** 2
    assert_allclose(fixed.gibbs_error - learned.gibbs_error, gap, rtol=1e-10)
    assert_allclose(learned.excess_error, 1 - alpha + 0.25 * alpha / (1 - alpha), rtol=1e-12)


@pytest.mark.exhaustive
def test_series_and_its_slope_on_both_sides_of_the_pole():
    def error(width):
        return large_width(NOISY, jlc.RandomFeatures([width]), [50, 100, 200]).excess_error

    assert_allclose(error(1000.0), [0.75 + 0.75 * 0.05, np.inf, 0.25], rtol=1e-12)
    assert_allclose(jax.grad(lambda width: error(width)[0])(1000.0), -0.75 * 50 / 1000**2, rtol=1e-12)


def test_power_law_is_paper_b_equation_31_in_each_phase():
    def chi(z):  # For ω = 1, k = (π/2)².
        k = (math.pi / 2) ** 2
        return 3 * (k * (z - 1) + (3 - k) * (1 - 1 / z))

    task = jlc.Task(100, jlc.PowerLaw(2, scale=3), noise_variance=0.25)
    model = jlc.RandomFeatures([jlc.Layer([150, 40, 150, 50], jlc.PowerLaw(1.5), depth=2), 550])
    layers = 2 * (0.5 + 1 / 2) + 1 / 10
    expected = [(1 + layers) * chi(2) + (2 + layers) * 0.25, (chi(2.5) + 0.8 * 0.25) / 0.2, 0.25, np.inf]
    assert_allclose(power_law(task, model, [50, 50, 200, 50]), expected, rtol=1e-12)


@pytest.mark.slow
def test_power_law_is_exact_far_below_the_dimension():
    task = jlc.Task(1e7, jlc.PowerLaw(2.5))
    assert_allclose(power_law(task, jlc.Linear(), 10), jlc.predict(task, jlc.Linear(), 10).excess_error, rtol=1e-4)


def gibbs_error(width, depth, prior):
    """Paper A's eq. 22 for `NOISY` with 40 samples, less the linear model's error."""
    return prior * 0.6 * ((1 - 40 / width) ** depth - 1) + 0.85 * depth * 40 / (width - 40)


def test_optimal_width_minimises_the_error():
    depths = np.arange(1, 6)
    found = [minimize_scalar(gibbs_error, bounds=(41, 2000), args=(depth, 4)).x for depth in depths]
    model = jlc.RandomFeatures([jlc.Layer(7, depth=depths)], prior_variance=[[4], [1]])
    assert_allclose(optimal_width(NOISY, model, 40), [found, [np.inf] * 5], rtol=1e-6)


def test_optimal_width_is_differentiable():
    def width(prior):
        return optimal_width(jlc.Task(100), jlc.RandomFeatures([1], prior_variance=prior), 50)

    # The width is 50σ/(σ − 1), whose slope in σ² is −25/(σ(σ − 1)²).
    assert_allclose(jax.jit(jax.vmap(jax.grad(width)))(np.array([4.0, 9.0])), [-12.5, -25 / 12], rtol=1e-12)


def test_optimal_depth_minimises_the_error():
    widths, priors = np.array([[60], [150], [900]]), np.array([0.5, 1.5, 4, 30])
    best = gibbs_error(widths, np.arange(200)[:, None, None], priors).argmin(0)
    assert_allclose(optimal_depth(NOISY, jlc.RandomFeatures([widths], 0, priors), 40), best)


def test_a_tie_goes_to_the_shallower_model():
    assert optimal_depth(jlc.Task(100), jlc.RandomFeatures([100], prior_variance=8), 50) == 2


STEEP = jlc.Task(100, jlc.PowerLaw(2))


@pytest.mark.parametrize(
    ("formula", "task", "model", "arguments", "message"),
    [
        (large_width, NOISY, jlc.RandomFeatures([500], ridge=0.1), [40], "ridge 0, got 0.1"),
        (large_width, NOISY, jlc.RandomFeatures([30]), [40], "above n_samples or dim.*got 30"),
        (large_width, NOISY, jlc.LearnedFeatures([500]), [40, 3], "order 2 or less"),
        (large_width, NOISY, jlc.Linear(), [40, 1.5], "order must be a whole number"),
        (large_width, STEEP, jlc.RandomFeatures([500]), [40, 2], "Isotropic.*got PowerLaw"),
        (large_width, NOISY, jlc.RandomFeatures([jlc.Layer(500, jlc.PowerLaw(2))]), [40], "finite variance"),
        (power_law, NOISY, jlc.Linear(), [40], "PowerLaw.*got Isotropic"),
        (power_law, jlc.Task(100, jlc.PowerLaw(0.8)), jlc.Linear(), [40], "decay above 1, got 0.8"),
        (power_law, STEEP, jlc.LearnedFeatures([500]), [40], "fixed features"),
        (power_law, STEEP, jlc.RandomFeatures([100]), [100], "are equal"),
        (optimal_width, NOISY, jlc.LearnedFeatures([500]), [40], "RandomFeatures, got LearnedFeatures"),
        (optimal_width, NOISY, jlc.RandomFeatures([500]), [[40, 120]], "below dim, got 120"),
        (optimal_width, STEEP, jlc.RandomFeatures([500]), [40], "Isotropic"),
        (optimal_depth, NOISY, jlc.RandomFeatures([500, 600]), [40], "one width.*got 600"),
        (optimal_depth, NOISY, jlc.RandomFeatures([30]), [40], "above n_samples, got 30"),
    ],
)
def test_cases_outside_a_formula_are_refused(formula, task, model, arguments, message):
    with pytest.raises(ValueError, match=message):
        formula(task, model, *arguments)


@pytest.mark.parametrize(
    ("formula", "task"),
    [
        (lambda *problem: large_width(*problem).gibbs_error, NOISY),
        (power_law, STEEP),
        (optimal_width, NOISY),
        (optimal_depth, NOISY),
    ],
)
def test_traced_cases_outside_a_formula_are_marked_alone(formula, task):
    traced = jax.jit(lambda ridge, width: formula(task, jlc.RandomFeatures([width], ridge, 4), 40))
    values = traced(np.array([0, 0.1, 0]), np.array([500.0, 500, -1]))
    assert np.isnan(values).tolist() == [False, True, True]
