"""The simulator, against direct fits and exact means."""

import itertools
import warnings
from functools import partial

import jax
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_array_less
from sklearn.linear_model import Ridge

import jlc
from jlc.runtime.calls import run
from jlc.simulation import averaging
from jlc.simulation.cholesky_fits import fit_by_cholesky
from jlc.simulation.drawing import draw
from jlc.simulation.fitting import measure
from jlc.simulation.jobs import run_jobs
from jlc.simulation.planning import plan
from jlc.simulation.qr_fits import fit_by_qr
from jlc.simulation.regression import Regression

KEY = jax.random.key(0)
# Unoptimised programs differ from each other in how they round the float32 variates.
pytestmark = pytest.mark.usefixtures("optimised")


def first_trial(task, model, sizes):
    """The features, labels, mixing matrix and target that `simulate` draws first."""
    group = plan(task, model, sizes).groups[0]
    setup = jax.tree.map(lambda leaf: leaf[0], group.setups)
    problem, target = run(draw, jax.random.fold_in(KEY, 0), setup, layout=group.layout)
    inputs, labels, mixing, target = (np.array(x, float) for x in (*problem[:2], problem.mixing_matrix(), target))
    return inputs @ mixing, labels, mixing, target


def svd_fit(features, labels, mixing, target, ridge, prior=1.0, rank=None):
    left, singular, right = np.linalg.svd(features, full_matrices=False)
    left, singular, right = left[:, :rank], singular[:rank], right[:rank]
    readout = right.T @ (singular / (singular**2 + ridge) * (labels @ left))
    excess = np.sum((mixing @ readout - target) ** 2)
    spread = np.sum(mixing**2) - np.sum((mixing @ right.T) ** 2, axis=0) @ (singular**2 / (singular**2 + ridge))
    return excess, excess + prior * spread, np.mean((features @ readout - labels) ** 2)


def errors(result):
    return np.transpose([result.excess_error, result.gibbs_error, result.train_error])


@pytest.mark.slow
@pytest.mark.parametrize(("widths", "rank"), [([], 18), ([30, 40], 18), ([30, 9, 40], 9)])
def test_same_fit_as_an_svd_and_as_scikit_learn(widths, rank):
    task = jlc.Task(24, jlc.Empirical([4, 0, 1, 0.01]), [1, 2, 3, 4], 0.25)
    sizes = np.array([60, 1, 5, 8, 9, 10, 17, 18, 19, 5, 400])
    for ridge in 0, 1e-3:
        model = jlc.RandomFeatures([jlc.Layer(n, jlc.PowerLaw(1)) for n in widths], ridge, 3)
        features, labels, *rest = first_trial(task, model, sizes)
        result = jlc.simulate(KEY, task, model, sizes, trials=1)
        expected = [svd_fit(features[:p], labels[:p], *rest, ridge, 3, rank) for p in sizes]
        assert_allclose(errors(result), expected, rtol=1e-8, atol=1e-14)
    fits = [Ridge(1e-3, fit_intercept=False, solver="svd").fit(features[:p], labels[:p]).coef_ for p in sizes]
    assert_allclose(result.excess_error, np.sum((fits @ rest[0].T - rest[1]) ** 2, axis=1), rtol=1e-8)


@pytest.mark.parametrize(
    ("variances", "width"),
    [
        pytest.param(np.arange(1.0, 1201) ** -2, None, id="linear"),
        pytest.param(np.where(np.arange(1200) < 63, 1, 1e-30), None, id="a tail of rank 3", marks=pytest.mark.slow),
        pytest.param(np.arange(1.0, 1201) ** -2, 12, id="a narrow layer", marks=pytest.mark.slow),
        pytest.param(np.arange(1.0, 1601) ** -2, 260, id="a wide layer", marks=pytest.mark.slow),
    ],
)
def test_many_modes_give_the_fit_to_the_whole_matrices(variances, width):
    dim, sizes, keys = variances.size, [3, 30, 20], jax.random.split(jax.random.fold_in(KEY, 0), 3)
    table = run(jax.random.normal, keys[0], shape=(30, dim + 1), dtype=np.float32)
    weights = width and run(jax.random.normal, keys[2], shape=(dim, width), dtype=np.float32)
    inputs, target = np.array(table[:, :-1], float), np.sqrt(variances)
    mixing = np.diag(target) if width is None else target[:, None] * np.array(weights, float) / width**0.5
    features, labels = inputs @ mixing, inputs @ target + 0.5 * np.array(table[:, -1], float)
    model = jlc.RandomFeatures([width] if width else [], 1e-4)
    result = jlc.simulate(KEY, jlc.Task.from_kernel(variances, variances, 0.25), model, sizes, trials=1)
    expected = [svd_fit(features[:p], labels[:p], mixing, target, 1e-4) for p in sizes]
    assert_allclose(errors(result), expected, rtol=1e-8)


@pytest.mark.slow
def test_many_modes_take_less_memory_than_their_inputs():
    (group,), _ = plan(jlc.Task(200_000, jlc.PowerLaw(1.5)), jlc.Linear(1e-3), 50)
    jobs = KEY, np.zeros(1, np.int32), group.setups, group.wanted
    kernel = jax.jit(partial(run_jobs, **group.static(0, 1))).lower(*jobs).compile()
    assert kernel.memory_analysis().temp_size_in_bytes < 8 * 200_000 * 50


@pytest.mark.slow
@pytest.mark.parametrize("ridge", [0, 0.1])
@pytest.mark.parametrize("method", ["cholesky", "qr"])
def test_given_features_measured_on_given_rows(method, ridge):
    rng, sizes = np.random.default_rng(0), np.array([1, 5, 9, 10, 11, 25, 60, 90])
    features, labels, test, target = (rng.normal(size=shape) for shape in ((90, 10), 90, (7, 10), 7))
    (group,), _ = plan(jlc.Task(10), jlc.Linear(np.array([[ridge], [0]])), sizes)
    setup, layout = jax.tree.map(lambda leaf: leaf[0], group.setups.readout), group.layout.readout
    problem = Regression(features, labels, np.ones(10), np.array(10), test)
    if method == "qr":
        fits = run(fit_by_qr, problem, setup.ridge, sizes, sizes > 0, layout=layout)
    else:
        fits = run(fit_by_cholesky, problem, setup, layout=layout)
    values, ok = run(measure, problem, target, fits, setup)
    expected = [svd_fit(features[:p], labels[:p], test, target, ridge) for p in sizes]
    assert ok.all()
    assert_allclose(values[:3].T, expected, rtol=1e-8, atol=1e-14)


@pytest.mark.slow
def test_a_cholesky_fit_is_never_trusted_to_interpolate_two_equal_rows():
    """With two labels for one row there is no interpolation, but rounding can leave the kernel matrix a factor."""
    rng, sizes = np.random.default_rng(0), np.array([10])
    (group,), _ = plan(jlc.Task(30), jlc.Linear(), sizes)
    setup = jax.tree.map(lambda leaf: leaf[0], group.setups.readout)
    trusted = []
    for first, second in 8 * list(itertools.combinations(range(10), 2)):
        features = rng.normal(size=(10, 30))
        features[second] = features[first]
        problem = Regression(features, rng.normal(size=10), np.ones(30), np.array(30))
        if run(fit_by_cholesky, problem, setup, layout=group.layout.readout).accurate.any():
            trusted.append((first, second))
    assert not trusted


@pytest.mark.exhaustive
def test_qr_fits_have_their_one_sided_slope_at_ridge_0():
    rng, sizes = np.random.default_rng(0), np.array([4, 15, 20])
    features, labels, target = (rng.normal(size=shape) for shape in ((20, 10), 20, 10))
    problem = Regression(features, labels, np.ones(10), np.array(10))
    layout = plan(jlc.Task(10), jlc.Linear(), sizes).groups[0].layout.readout

    def gibbs(ridge):
        fits = fit_by_qr(problem, ridge, sizes, sizes > 0, layout)
        return (((fits.weights - target) ** 2).sum(1) + fits.spread).sum()

    expected = [sum(svd_fit(features[:p], labels[:p], np.eye(10), target, h)[1] for p in sizes) for h in (-1e-5, 1e-5)]
    assert_allclose(jax.jit(jax.grad(gibbs))(0.0), np.diff(expected)[0] / 2e-5, rtol=1e-6)


@pytest.mark.exhaustive
def test_means_agree_with_finite_size_on_a_grid():
    task = jlc.Task(20, jlc.Isotropic(2), noise_variance=0.25)
    layer = jlc.Layer(np.array([[10], [32]]), jlc.Isotropic(0.5), np.array([0, 1, 2])[:, None, None])
    problem = task, jlc.RandomFeatures([layer], prior_variance=3), [2, 4, 26, 60]
    result, exact = jlc.simulate(KEY, *problem, trials=1500), jlc.finite_size(*problem)
    assert_array_less(abs(result.excess_error - exact.excess_error), 4 * result.excess_error_se)
    assert_array_less(abs(result.gibbs_error - exact.gibbs_error), 4 * result.gibbs_error_se)
    assert_array_less(result.excess_error_se, 0.03 * exact.excess_error)


def test_finite_size_near_the_threshold_and_its_refusals():
    assert_array_equal(jlc.finite_size(jlc.Task(20, noise_variance=1), jlc.Linear(), [19, 20, 21]).excess_error, np.inf)
    assert_allclose(jlc.finite_size(jlc.Task(20), jlc.Linear(), [19, 20, 21]).excess_error, [0.05, 0, 0])
    for task, model, message in (
        (jlc.Task(20), jlc.Linear(0.1), "ridge 0 only"),
        (jlc.Task(20, jlc.PowerLaw(2)), jlc.Linear(), "Isotropic spectra only"),
        (jlc.Task(20), jlc.LearnedFeatures([5]), "does not cover LearnedFeatures"),
        (jlc.Task(20.5), jlc.Linear(), "whole number"),
    ):
        with pytest.raises(ValueError, match=message):
            jlc.finite_size(task, model, 5)


@pytest.mark.exhaustive
def test_gap_to_the_theory_falls_as_one_over_p():
    p = np.array([8, 16, 32])
    problem = jlc.Task(2 * p, teacher=1, noise_variance=1), jlc.RandomFeatures([2 * p]), p
    gap = jlc.simulate(KEY, *problem, trials=12_000).excess_error - jlc.predict(*problem).excess_error
    assert np.polyfit(np.log(p), np.log(gap), 1)[0] == pytest.approx(-1, abs=0.25)


@pytest.mark.exhaustive
def test_batch_size_and_tracing_do_not_change_the_result(monkeypatch):
    problem = jlc.Task(12, noise_variance=0.25), jlc.Linear(0.1), [5, 30]
    monkeypatch.setattr(averaging, "batch_size", lambda trial_bytes: 1)
    expected = errors(jlc.simulate(KEY, *problem, trials=23))
    monkeypatch.setattr(averaging, "batch_size", lambda trial_bytes: 7)
    assert_allclose(errors(jlc.simulate(KEY, *problem, trials=23)), expected, rtol=1e-12)
    traced = run(jax.vmap(lambda key: jlc.simulate(key, *problem, trials=23)), jax.vmap(jax.random.key)(np.arange(2)))
    assert_allclose(errors(traced)[:, 0], expected, rtol=1e-12)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", [jlc.RandomFeatures, jlc.LearnedFeatures])
def test_derivatives_in_noise_ridge_and_prior(kind):
    def error(x):
        return jlc.simulate(
            KEY, jlc.Task(8, noise_variance=x[0]), kind([12], x[1], x[2]), [5, 20], trials=3
        ).gibbs_error.sum()

    point, both = np.array([0.25, 0.1, 2]), jax.jit(jax.value_and_grad(error))
    differences = [(both(point + h)[0] - both(point - h)[0]) / 2e-6 for h in 1e-6 * np.eye(3)]
    assert_allclose(both(point)[1], differences, rtol=1e-6)
    assert np.isnan(both(-point)[0]) and np.isnan(both(-point)[1]).all()


@pytest.mark.exhaustive
def test_no_derivative_at_zero_noise():
    def error(noise, prior):
        return jlc.simulate(KEY, jlc.Task(8, noise_variance=noise), jlc.Linear(0, prior), 4, trials=1).gibbs_error

    # Half of a prior of unit variance is left, whatever the samples are.
    for jacobian in jax.jacrev, jax.jacfwd:
        in_noise, in_prior = jax.jit(jacobian(error, (0, 1)))(np.array([0, 0.25]), 1.0)
        assert_array_equal(np.isnan(in_noise), [[True, False], [False, False]])
        assert_allclose(in_prior, 0.5)


@pytest.mark.slow
def test_new_numbers_trials_and_lengths_do_not_compile(compilations):
    def simulate(noise, ridge, trials, sizes):
        jlc.simulate(KEY, jlc.Task(11, noise_variance=noise), jlc.Linear(ridge), sizes, trials=trials)

    simulate(0.25, 0.1, 1000, np.arange(1, 31))
    before = len(compilations)
    assert before > 0
    simulate(0, 3, 1, np.arange(2, 31, 2))
    simulate(0.5, np.c_[[0.1, 0.2, 0.3]], 77, np.arange(10, 31))
    assert len(compilations) == before


@pytest.mark.exhaustive
@pytest.mark.parametrize("tempered", [False, True])
def test_one_learned_layer_has_the_bessel_ratio(tempered):
    task, widths, p = jlc.Task(30, teacher=1, noise_variance=0.25), np.array([1, 2, 17, 300, 10_000]), 20
    features, labels, *rest = first_trial(task, jlc.Linear(), p)
    excess, gibbs, _ = svd_fit(features, labels, *rest, 0, 4)
    norm = labels @ np.linalg.solve(features @ features.T, labels) / 4
    scales = []
    for n in widths.tolist():
        q, order = mp.sqrt(n * norm), mp.mpf(n - p) / 2
        scales.append(float(q / n * mp.besselk(order + 1, q) / mp.besselk(order, q)))
    result = jlc.simulate(KEY, task, jlc.LearnedFeatures([widths], 1e-30 * tempered, 4), p, trials=1)
    assert_allclose((result.gibbs_error - excess) / (gibbs - excess), scales, rtol=1e-8)


def test_two_learned_layers_far_in_the_priors_tail():
    task, (n, m), p, prior = jlc.Task(30, teacher=1), (3, 40), 20, 1e-6
    features, labels, *rest = first_trial(task, jlc.Linear(), p)
    excess, gibbs, _ = svd_fit(features, labels, *rest, 0, prior)
    norm = labels @ np.linalg.solve(features @ features.T, labels) / prior
    # A product of two χ² has a Bessel density.
    scales = np.geomspace(8e3, 3e4, 200)
    weights = [
        c ** ((n + m) / 4 - p / 2) * mp.besselk((n - m) / 2, mp.sqrt(n * m * c)) * mp.exp(-norm / (2 * c))
        for c in scales
    ]
    result = jlc.simulate(KEY, task, jlc.LearnedFeatures([n, m], 0, prior), p, trials=1)
    assert_allclose(
        (result.gibbs_error - excess) / (gibbs - excess), float(mp.fdot(weights, scales) / mp.fsum(weights)), rtol=1e-8
    )


@pytest.mark.exhaustive
def test_three_learned_layers_against_sampling_every_weight():
    task, ridge, prior, rng = jlc.Task(3, teacher=1, noise_variance=0.25), 0.2, 2, np.random.default_rng(0)
    features, labels, mixing, target = first_trial(task, jlc.Linear(), 4)
    weights = rng.normal(size=(2_000_000, 2, 1)) / 2**0.5
    for rows, columns in (2, 2), (3, 2), (3, 3):
        weights = rng.normal(size=(len(weights), rows, columns)) @ weights / (1 if columns == 3 else rows**0.5)
    weights = weights[..., 0] * prior**0.5
    likelihood = np.exp(-np.sum((weights @ features.T - labels) ** 2, axis=1) / (2 * ridge * prior))
    mean = np.average(weights, 0, likelihood)
    gibbs = np.average(np.sum((weights @ mixing.T - target) ** 2, axis=1), 0, likelihood)
    expected = np.sum((mixing @ mean - target) ** 2), gibbs, np.mean((features @ mean - labels) ** 2)
    result = jlc.simulate(KEY, task, jlc.LearnedFeatures([3, jlc.Layer(2, depth=2)], ridge, prior), 4, trials=1)
    assert_allclose(errors(result), expected, rtol=0.01)


@pytest.mark.exhaustive
def test_ill_conditioning_is_handled_or_reported():
    task, sizes = jlc.Task(40, jlc.Empirical(np.geomspace(1, 1e-16, 40)), noise_variance=0.01), np.array([3, 20, 38])
    features, labels, *rest = first_trial(task, jlc.Linear(), sizes)
    expected = np.array([svd_fit(features[:p], labels[:p], *rest, 0)[0] for p in sizes])
    assert_allclose(jlc.simulate(KEY, task, jlc.Linear(), sizes, trials=1).excess_error, expected, rtol=1e-6)
    with jax.enable_x64(False), pytest.warns(RuntimeWarning, match="switch on float64"):
        result = jlc.simulate(KEY, task, jlc.Linear(), sizes, trials=1)
    assert_array_equal(result.failed, [0, 0, 1])
    assert_allclose(result.excess_error, [*expected[:2], np.nan], rtol=1e-2)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("task", "model"),
    [
        pytest.param(jlc.Task(200, jlc.PowerLaw(4)), jlc.Linear(), id="steep, with rows held out"),
        pytest.param(
            jlc.Task(60, noise_variance=0.1), jlc.RandomFeatures([jlc.Layer(60, depth=4)], 1e-3), id="square layers"
        ),
    ],
)
def test_hard_float32_fits(task, model):
    sizes = np.array([100, 300])
    features, labels, *rest = first_trial(task, model, sizes)
    with jax.enable_x64(False), warnings.catch_warnings(action="ignore"):
        result = jlc.simulate(KEY, task, model, sizes, trials=1)
    assert_allclose(result.excess_error[0], svd_fit(features[:100], labels[:100], *rest, model.ridge)[0], rtol=1e-2)


@pytest.mark.parametrize(
    ("task", "model", "n_samples", "message"),
    [
        (jlc.Task(10**7), jlc.RandomFeatures([10**7]), 10, r"needs about [\d,.]+ GB"),
        (jlc.Task(10), jlc.Linear(), 2.5, "round it, or use predict"),
        (jlc.Task(10), jlc.RandomFeatures([jlc.Layer(5, depth=1.5)]), 2, "depth of layer 1 must be a whole number"),
        (jlc.Task(10, jlc.Empirical([1, 2, 3])), jlc.Linear(), 2, "makes every multiplicity whole"),
        (jlc.Task(3, jlc.Empirical([1, 2, 3])).compress(), jlc.Linear(), 2, "pass the original task"),
    ],
)
def test_refusals(task, model, n_samples, message):
    with pytest.raises(ValueError, match=message):
        jlc.simulate(KEY, task, model, n_samples)


def test_traced_sizes_are_refused():
    with pytest.raises(TypeError, match="cannot be traced: close over it"):
        jax.jit(lambda p: jlc.simulate(KEY, jlc.Task(10), jlc.Linear(), p))(5)
