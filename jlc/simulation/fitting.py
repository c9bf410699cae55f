"""The trials of converged fits: draw, fit at every sample count, and measure the errors."""

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Floats, matmul
from jlc.numerics.marks import mark
from jlc.simulation.cholesky_fits import fit_by_cholesky
from jlc.simulation.drawing import draw
from jlc.simulation.jobs import Method, Outcome
from jlc.simulation.learned import fit_tempered, rescale
from jlc.simulation.network import nonlinear_depth
from jlc.simulation.qr_fits import fit_by_qr
from jlc.simulation.regression import Fits, Regression, prefixes, squared_norms
from jlc.simulation.setups import Errors, FitLayout, FitSetup, Layout, Setup
from jlc.simulation.svd_fits import fit_by_svd

_MOST_ROUNDING = 0.02
"""Where rounding may be a larger share of a Cholesky fit's excess error, QR factors do better."""


def fit_methods(layout: FitLayout, is_nonlinear: bool) -> tuple[Method, ...]:
    """The ways to run one trial, cheapest first."""
    if layout.tempered:
        return (_tempered_trial,)
    if is_nonlinear:
        return (_cholesky_trial, _qr_trial, _svd_trial)
    return (_cholesky_trial, _qr_trial)


def measure(problem: Regression, truth: Floats, fits: Fits, readout: FitSetup) -> Outcome:
    """The `Errors` of each fit. `truth` holds the best predictions at the test rows."""
    weights = jnp.where(fits.accurate[:, None], fits.weights, 0)
    excess = squared_norms(problem.predictions(weights) - truth) + problem.unlearnable
    gibbs = excess + readout.prior_variance * jnp.where(fits.accurate, fits.spread, 0)

    residuals = matmul(weights, problem.inputs.T) - problem.labels
    train = squared_norms(residuals * prefixes(readout.n_samples, problem.labels.size)) / readout.n_samples

    label_variance = jnp.maximum(squared_norms(truth), squared_norms(problem.labels) / problem.labels.size)
    rounding = jax.lax.stop_gradient(jnp.where(fits.accurate, fits.rounding, 0) ** 2 * label_variance)
    return Outcome(jnp.stack(Errors(excess, gibbs, train, rounding)), fits.accurate & jnp.isfinite(gibbs))


def _cholesky_trial(key: Array, setup: Setup[FitSetup], wanted: Array, layout: Layout[FitLayout]) -> Outcome:
    problem, truth = draw(key, setup, layout)
    readout = _marked(setup)
    fits = fit_by_cholesky(problem, readout, layout.readout)
    values, ok = measure(problem, truth, rescale(fits, problem, readout), readout)

    errors = Errors(*values)
    resolved = errors.rounding <= _MOST_ROUNDING * errors.excess
    if setup.data.link is None and not nonlinear_depth(setup.layers):
        # These fits find the teacher itself, if they can reach it. No method would resolve an error of 0.
        resolved |= (setup.data.mean_noise_variance() == 0) & (readout.ridge == 0) & (readout.n_samples >= problem.rank)
    return Outcome(values, ok & resolved)


def _qr_trial(key: Array, setup: Setup[FitSetup], wanted: Array, layout: Layout[FitLayout]) -> Outcome:
    problem, truth = draw(key, setup, layout)
    readout = _marked(setup)
    fits = fit_by_qr(problem, readout.ridge, readout.n_samples, wanted, layout.readout)
    if nonlinear_depth(setup.layers):
        # Without a ridge, the readout of a unit that no training row activates keeps its prior, which these fits miss.
        activations = matmul(prefixes(readout.n_samples, layout.rows), (problem.inputs != 0).astype(float))
        all_active = (activations > 0).sum(1) >= problem.rank
        complete = all_active | (readout.n_samples < problem.rank) | (readout.ridge > 0)
        fits = fits._replace(accurate=fits.accurate & complete)
    return measure(problem, truth, rescale(fits, problem, readout), readout)


def _svd_trial(key: Array, setup: Setup[FitSetup], wanted: Array, layout: Layout[FitLayout]) -> Outcome:
    problem, truth = draw(key, setup, layout)
    readout = _marked(setup)
    return measure(problem, truth, fit_by_svd(problem, readout, wanted), readout)


def _tempered_trial(key: Array, setup: Setup[FitSetup], wanted: Array, layout: Layout[FitLayout]) -> Outcome:
    problem, truth = draw(key, setup, layout)
    readout = _marked(setup)
    return measure(problem, truth, fit_tempered(problem, readout, wanted), readout)


def _marked(setup: Setup[FitSetup]) -> FitSetup:
    """Traced numbers that are not valid become harmless, with NaN derivatives."""
    return setup.readout._replace(
        ridge=mark(setup.readout.ridge, setup.valid, 1.0),
        prior_variance=mark(setup.readout.prior_variance, setup.valid, 1.0),
    )
