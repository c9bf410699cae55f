"""The trials of converged fits: draw, fit at every sample count, and measure the errors."""

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import matmul
from jlc.numerics.marks import mark
from jlc.simulation.cholesky_fits import fit_by_cholesky
from jlc.simulation.experiment import Errors, Layout, Setup
from jlc.simulation.jobs import Outcome, Trial
from jlc.simulation.learned import fit_by_svd, rescale
from jlc.simulation.qr_fits import fit_by_qr
from jlc.simulation.regression import Fits, Regression, prefixes, squared_norms
from jlc.simulation.shifted import draw_trial


def methods(layout: Layout) -> tuple[Trial, ...]:
    """The ways to run one trial, cheapest first."""
    return (_svd_trial,) if layout.tempered else (_cholesky_trial, _qr_trial)


def measure(problem: Regression, target: Array, fits: Fits, setup: Setup) -> Outcome:
    """The excess, Gibbs and training errors. `target` holds the true values at the test rows."""
    weights = jnp.where(fits.accurate[:, None], fits.weights, 0)
    excess = squared_norms(problem.predictions(weights) - target)
    gibbs = excess + setup.prior_variance * jnp.where(fits.accurate, fits.spread, 0)
    residuals = (matmul(weights, problem.inputs.T) - problem.labels) * prefixes(setup.n_samples, problem.labels.size)
    rounding = jax.lax.stop_gradient(jnp.where(fits.accurate, fits.rounding, 0) ** 2 * squared_norms(target))
    errors = Errors(excess, gibbs, squared_norms(residuals) / setup.n_samples, rounding)
    return Outcome(jnp.stack(errors), fits.accurate & jnp.isfinite(gibbs))


def _cholesky_trial(key: Array, setup: Setup, wanted: Array, layout: Layout) -> Outcome:
    setup = _marked(setup)
    problem, target = draw_trial(key, setup, layout)
    return measure(problem, target, _rescaled(fit_by_cholesky(problem, setup, layout), problem, setup), setup)


def _qr_trial(key: Array, setup: Setup, wanted: Array, layout: Layout) -> Outcome:
    setup = _marked(setup)
    problem, target = draw_trial(key, setup, layout)
    fits = fit_by_qr(problem, setup.ridge, setup.n_samples, wanted, layout)
    return measure(problem, target, _rescaled(fits, problem, setup), setup)


def _svd_trial(key: Array, setup: Setup, wanted: Array, layout: Layout) -> Outcome:
    assert setup.scale_prior is not None
    marked = _marked(setup)
    problem, target = draw_trial(key, marked, layout)
    return measure(problem, target, fit_by_svd(problem, marked, setup.scale_prior, wanted), marked)


def _rescaled(fits: Fits, problem: Regression, setup: Setup) -> Fits:
    return fits if setup.scale_prior is None else rescale(fits, problem.rank, setup, setup.scale_prior)


def _marked(setup: Setup) -> Setup:
    """Traced numbers that are not valid become harmless, with NaN derivatives."""
    names = ("teacher", "noise_variance", "ridge", "prior_variance")
    return setup._replace(**{name: mark(getattr(setup, name), setup.valid, 1.0) for name in names})
