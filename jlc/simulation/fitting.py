"""One trial: fit at every sample count, and measure the errors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide, dot, matmul, precision, select
from jlc.numerics.factorisations import thin_svd
from jlc.numerics.vmapping import any_in_batch
from jlc.simulation.drawing import Draw, narrow
from jlc.simulation.experiment import Layout, Setup
from jlc.simulation.posterior import Mixture, mixture
from jlc.simulation.prefixes import fit_prefixes, largest_condition


class Outcome(NamedTuple):
    """Errors of the posterior mean and of a posterior sample, and whether they can be trusted."""

    excess: Array
    gibbs: Array
    train: Array
    ok: Array


def fit(problem: Draw, setup: Setup, layout: Layout) -> Outcome:
    """Use shared Cholesky factors where they are accurate, and an SVD for each other count."""
    if layout.tempered:
        return _fit_singly(problem, setup, layout, jnp.ones(setup.n_samples.shape, bool))
    quick = _fit_together(problem, setup, layout)
    careful = jax.lax.cond(
        any_in_batch(~quick.ok),
        lambda: _fit_singly(problem, setup, layout, ~quick.ok),
        lambda: jax.tree.map(jnp.zeros_like, quick),
    )
    return select(quick.ok, quick, careful)


def _fit_together(problem: Draw, setup: Setup, layout: Layout) -> Outcome:
    fits = fit_prefixes(problem, setup, layout)
    ok = fits.condition < largest_condition()
    weights = jnp.where(ok[:, None], fits.weights, 0)
    variance = setup.prior_variance * fits.spread

    if setup.scale_prior is not None:
        # Without a ridge the fit is the same at every scale.
        def mean_scale(fit: tuple[Array, Array]) -> tuple[Array, Array]:
            norm, constraints = (fit[0] ** 2).sum() / setup.prior_variance, jnp.minimum(fit[1], problem.rank)
            posterior = mixture(setup.scale_prior, lambda c: -(constraints * jnp.log(c) + norm / c) / 2)
            return matmul(posterior.weights, posterior.scales), posterior.resolved

        readouts = divide(weights, setup.scales[0], setup.scales[0] > 0)
        scale, resolved = jax.vmap(mean_scale)((readouts, setup.n_samples))
        variance, ok = variance * scale, ok & resolved
    excess, train = _errors(problem, weights, setup.n_samples)
    return Outcome(excess, excess + variance, train, ok)


def _errors(problem: Draw, weights: Array, n_samples: Array) -> tuple[Array, Array]:
    """The excess and training errors of end-to-end weights along the last axis."""
    misses, residuals = weights - problem.target, matmul(weights, problem.inputs.T) - problem.labels
    residuals = jnp.where(jnp.arange(problem.labels.size) < n_samples[..., None], residuals, 0)
    return dot(misses, misses), dot(residuals, residuals) / n_samples


def _fit_singly(problem: Draw, setup: Setup, layout: Layout, wanted: Array) -> Outcome:
    problem = narrow(problem, layout, quickly=False)
    features = matmul(problem.inputs, problem.mixing)
    skipped = Outcome(jnp.zeros(()), jnp.zeros(()), jnp.zeros(()), jnp.array(False))

    @jax.checkpoint
    def at(job: tuple[Array, Array]) -> Outcome:
        return jax.lax.cond(
            any_in_batch(job[1]), lambda: _fit_by_svd(problem, features, setup, job[0]), lambda: skipped
        )

    return jax.lax.map(at, (setup.n_samples, wanted))


def _fit_by_svd(problem: Draw, features: Array, setup: Setup, n_samples: Array) -> Outcome:
    rows, columns = features.shape
    # The labels are masked too: the left vectors of small singular values leak into rows of zeros.
    used = jnp.arange(rows) < n_samples
    taken, labels = features * used[:, None], problem.labels * used
    # Square at least, so that the right vectors also span the directions that no sample constrains.
    left, singular, right = thin_svd(jnp.pad(taken, ((0, max(columns - rows, 0)), (0, 0))))
    seen = jnp.arange(columns) < jnp.minimum(n_samples, problem.rank)
    projections = jnp.where(seen, matmul(labels, left[:rows]), 0)
    singular = jnp.where(seen, singular, 1)

    def log_likelihood(scales: Array) -> Array:
        variances = scales[:, None] * singular**2 + setup.ridge
        # Capped where the weight is zero anyway, so that its derivative cannot overflow.
        floor = projections**2 / setup.prior_variance * precision().eps ** 2
        terms = jnp.log(variances) + projections**2 / setup.prior_variance / jnp.maximum(variances, floor)
        return -matmul(terms, seen.astype(float)) / 2

    posterior = Mixture(jnp.ones(1), jnp.ones(1), jnp.array(True))
    if setup.scale_prior is not None:
        posterior = mixture(setup.scale_prior, log_likelihood)
    scales, weights = posterior.scales[:, None], posterior.weights
    ridges = setup.ridge / scales
    gains = 1 / (singular**2 + ridges)
    coordinates = singular * gains * projections
    mean = matmul(weights, coordinates)

    outputs = matmul(right, problem.mixing.T)
    within = matmul(scales * jnp.where(seen, ridges * gains, 1), (outputs**2).sum(1))
    between = (matmul(coordinates - mean, outputs) ** 2).sum(1)
    excess, train = _errors(problem, matmul(mean, outputs), n_samples)
    gibbs = excess + matmul(weights, setup.prior_variance * within + between)

    noise_floor = precision().eps * singular[0]
    error = noise_floor * jnp.where(seen, (singular + noise_floor) * matmul(weights, gains), 0).max()
    accurate = error < (1e-4 if precision().bits == 64 else 1e-2)
    return Outcome(excess, gibbs, train, accurate & posterior.resolved & jnp.isfinite(gibbs))
