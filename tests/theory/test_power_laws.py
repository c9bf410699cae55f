"""`Task.from_power_law`, against sums that mpmath closes with Hurwitz's zeta function."""

import jax
import mpmath as mp
import numpy as np
import pytest
import stored
from numpy.testing import assert_allclose

import jlc


def total(decay, exponent, kappa, power):
    """Σ j^−exponent·(κ/(j^−decay + κ))^power. Beyond the modes that are learned, the series in s/κ converges."""
    first = int((8 / kappa) ** (1 / decay)) + 1
    j = np.arange(1.0, first)
    tail = (mp.binomial(-power, k) * mp.mpf(kappa) ** -k * mp.zeta(exponent + k * decay, first) for k in range(16))
    return np.sum(j**-exponent * (kappa / (j**-decay + kappa)) ** power) + float(mp.fsum(tail))


def exact(decay, target, kappa, ridge, noise):
    """The sample count that has this κ, and the excess error there."""
    p = (total(decay, decay, kappa, 1) + ridge) / kappa
    share = total(decay, 2 * decay, kappa, 2) / kappa**2 / p
    return p, (total(decay, target, kappa, 2) + share * noise) / (1 - share)


@pytest.mark.parametrize(("decay", "target"), [(1.05, 1.05), (1.5, 2), (3, 1.2), (6, 14)])
def test_the_whole_tail_counts(decay, target):
    kappas, ridges = np.array([0.3, 300.0**-decay, 2e4**-decay]), np.array([0, 1e-3, 0])
    cases = (exact(decay, target, *case, 0.01) for case in zip(kappas, ridges, strict=True))
    sizes, errors = np.transpose(stored.solved(f"tail_{decay}_{target}", cases))
    result = jlc.predict(jlc.Task.from_power_law(decay, target, 0.01), jlc.Linear(ridges), sizes)
    assert_allclose(result.kappa[:, 0], kappas, rtol=1e-9)
    assert_allclose(result.excess_error, errors, rtol=1e-9)


@pytest.mark.parametrize(("decay", "target"), [(1.5, 2), (2, 7)])
def test_scaling_exponents_with_no_peak_or_phase(decay, target):
    sizes = np.geomspace(1e10, 1e22, 4)
    result = jlc.predict(jlc.Task.from_power_law(decay, target), jlc.Linear(), [*sizes, np.inf])
    assert_allclose(np.diff(np.log(result.excess_error[:-1])) / np.log(1e4), -min(target - 1, 2 * decay), rtol=1e-6)
    assert result.excess_error[-1] == 0 and not result.phase.any()
    assert jlc.predict(jlc.Task.from_power_law(decay, target), jlc.Linear(), 1e40).status == jlc.Status.NOT_CONVERGED


@pytest.mark.slow
def test_the_exponent_at_the_best_ridge():
    task, sizes = jlc.Task.from_power_law(1.5, 2.5, 0.1), np.array([1e8, 1e12])
    best = jlc.optimize(task, jlc.Linear(1), sizes, over={"ridge": (1e-3, 1e9)}, metric="excess_error")
    assert_allclose(np.diff(np.log(best.value)) / np.log(1e4), -1.5 / 2.5, rtol=1e-3)


@pytest.mark.parametrize("dim", [40, 30_000])
def test_a_finite_dim_is_the_list(dim):
    j, sizes = np.arange(1.0, dim + 1), dim * np.array([0.01, 0.9, 1, 2])
    ours, listed = jlc.Task.from_power_law(0.8, 1.3, 0.1, dim), jlc.Task.from_kernel(j**-0.8, j**-1.3, 0.1)
    ours, listed = (jlc.predict(task, jlc.Linear(), sizes) for task in (ours, listed))
    assert_allclose(ours.gibbs_error, listed.gibbs_error, rtol=1e-11)
    assert_allclose(ours.kappa, listed.kappa, rtol=1e-11)


@pytest.mark.exhaustive
def test_exponents_broadcast_and_have_derivatives():
    def error(decay, target):
        return jlc.predict(jlc.Task.from_power_law(decay, target, 0.01), jlc.Linear(), p).excess_error

    def along(decay, target):
        kappa = float(mp.findroot(lambda k: exact(decay, target, float(k), 0, 0.01)[0] - p, (0.01, 0.0101), tol=1e-22))
        return exact(decay, target, kappa, 0, 0.01)[1]

    p, h = exact(1.5, 2, 0.01, 0, 0.01)[0], 1e-5
    around = np.array([[1.5 + h, 2], [1.5 - h, 2], [1.5, 2 + h], [1.5, 2 - h]])
    expected = np.array(stored.solved("tail_exponents", map(along, *around.T)))
    assert_allclose(error(*around.T), expected, rtol=1e-9)
    assert_allclose(jax.grad(error, (0, 1))(1.5, 2.0), (expected[::2] - expected[1::2]) / (2 * h), rtol=1e-6)


@pytest.mark.exhaustive
def test_samples_needed():
    p, error = exact(2, 3, 1e-6, 0, 0)
    assert_allclose(jlc.samples_needed(jlc.Task.from_power_law(2, 3), jlc.Linear(), error, metric="test_error"), p)


def test_refusals():
    endless = jlc.Task.from_power_law(2, 2)
    with pytest.raises(ValueError, match="target_decay must be above 1"):
        jlc.Task.from_power_law(2, 1)
    with pytest.raises(ValueError, match="finite dim"):
        jlc.simulate(jax.random.key(0), endless, jlc.Linear(), 5)
    with pytest.raises(ValueError, match="infinite for this model"):
        jlc.optimize(endless, jlc.Linear(), 5, over={"ridge": (0, 1)}, metric="test_error", cost="training", budget=9)


def test_float32_says_when_it_falls_short(float32):
    with pytest.warns(RuntimeWarning, match="jax_enable_x64"):
        result = jlc.predict(jlc.Task.from_power_law(1.5, 2), jlc.Linear(), [1e3, 1e20])
    assert result.status.tolist() == [jlc.Status.OK, jlc.Status.NOT_CONVERGED]
