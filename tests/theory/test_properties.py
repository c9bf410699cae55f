"""What the papers prove, and what symmetry demands, on drawn problems."""

from functools import partial

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import jlc

assert_allclose = partial(np.testing.assert_allclose, equal_nan=False)
seeded = settings(derandomize=True, deadline=None, max_examples=15, database=None)
COUNT = 32


def decades(low, high, shape=()):
    return arrays(float, shape, elements=st.floats(low, high), fill=st.nothing()).map(lambda exponents: 10**exponents)


# Samples, dimension and two widths, which fall in all phases. They differ, since a tie can be a pole.
distinct = st.lists(st.integers(100, 300), min_size=4, max_size=4, unique=True)
sizes = st.lists(distinct, min_size=COUNT, max_size=COUNT).map(lambda exponents: 10 ** (np.transpose(exponents) / 100))
three_spectra = decades(-3, 2, (3, 5))


def predict(p, dim, widths, spectra, noise=0.0, ridge=0.0):
    data, *rest = (jlc.Empirical(values) for values in spectra)
    layers = [jlc.Layer(n, s) for n, s in zip(widths, rest, strict=True)]
    return jlc.predict(jlc.Task(dim, data, None, noise), jlc.RandomFeatures(layers, ridge * np.ones(COUNT)), p)


@seeded
@given(sizes)
def test_corollary_iii2_and_a_eq20(sizes):
    p, dim, *widths = sizes
    result, least = predict(p, dim, widths, np.ones((3, 5)), 0.3), np.minimum(dim, np.minimum(*widths))
    load = sum(p / (n - p) for n in widths)
    wide = (1 + load) * (1 - p / dim) + (load + p / (dim - p)) * 0.3
    assert_allclose(result.excess_error, np.where(p < least, wide, (p * (1 - least / dim) + least * 0.3) / (p - least)))
    spread = np.where(p < least, np.prod([1 - p / n for n in (dim, *widths)], axis=0), 0)
    assert_allclose(result.gibbs_error, result.excess_error + spread)


@seeded
@given(sizes, three_spectra)
def test_corollaries_iii3_and_iii4_and_proposition_vi1(sizes, spectra):
    p, dim, *widths = sizes
    result, least = predict(p, dim, widths, spectra, 0.3), np.minimum(dim, np.minimum(*widths))
    kappa, mu = np.asarray(result.kappa).T, np.asarray(result.mu).T
    for n, values, own in zip((dim, *widths), spectra, kappa, strict=True):
        assert_allclose((values / (values + own[:, None])).mean(1), np.minimum(p, least) / n, rtol=1e-10)
    load = 1 / np.where(p < least, mu, 1) - 1
    wide = (1 + load[1:].sum(0)) * kappa[0] * p / dim + load.sum(0) * 0.3
    assert_allclose(result.excess_error, np.where(p < least, wide, (p * kappa[0] / dim + 0.3) * least / (p - least)))
    assert_allclose(result.gibbs_error, result.excess_error + (kappa * p / [dim, *widths]).prod(0))


@seeded
@given(sizes, three_spectra)
def test_corollary_iii1_is_the_wide_limit(sizes, spectra):
    (p, dim, *_), values = sizes, spectra[0]
    linear = jlc.predict(jlc.Task(dim, jlc.Empirical(values), None, 0.3), jlc.Linear(), p)
    wide = predict(p, dim, np.full((2, COUNT), 1e18), spectra, 0.3)
    assert_allclose(wide.excess_error, linear.excess_error, rtol=1e-9)


@seeded
@given(sizes, three_spectra)
def test_lemmas_iv1_iv2_and_vi1(sizes, spectra):
    p, dim, *widths = sizes
    flat = [np.full(5, values.mean()) for values in spectra]
    structured, flat_weights = predict(p, dim, widths, spectra), predict(p, dim, widths, [spectra[0], *flat[1:]])
    flat_data = predict(p, dim, widths, [flat[0], *spectra[1:]])
    assert np.all(structured.excess_error >= flat_weights.excess_error * (1 - 1e-12))
    assert np.all(structured.excess_error <= flat_data.excess_error * (1 + 1e-12))
    spreads = [r.gibbs_error - r.excess_error for r in (structured, flat_weights)]
    assert np.all(spreads[0] <= spreads[1] + 1e-12 * structured.gibbs_error)


@seeded
@given(sizes, three_spectra, decades(-8, 2, COUNT), decades(-6, 6))
def test_order_of_layers_and_overall_size_do_not_matter(sizes, spectra, ridge, factor):
    (p, dim, a, b), (s, t, u) = sizes, spectra
    plain = predict(p, dim, [a, b], [s, t, u], 0.3, ridge)
    other = predict(factor * p, factor * dim, [factor * b, factor * a], [s, u, t], 0.3, ridge)
    assert not plain.status.any()
    assert_allclose(other.gibbs_error, plain.gibbs_error, rtol=1e-9)
    assert_allclose(other.kappa, plain.kappa[:, [0, 2, 1]], rtol=1e-9)


@seeded
@given(sizes, three_spectra)
def test_continuity_as_the_ridge_vanishes(sizes, spectra):
    p, dim, *widths = sizes
    limit = predict(p, dim, widths, spectra, 0.3)
    for ridge in 1e-30, 1e-300:
        assert_allclose(predict(p, dim, widths, spectra, 0.3, ridge).gibbs_error, limit.gibbs_error, rtol=1e-9)
