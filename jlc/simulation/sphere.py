"""The trials of `Task.from_sphere`: real points on the sphere, and ridge regression with the real kernel.

Let W be the inverse Cholesky factor of the training points' Gram matrix plus the ridge. Its leading blocks whiten those
of that matrix, so one factor gives the fit at every sample count n:

    prediction = Σ over i < n of (W·y)ᵢ·(W·k)ᵢ        posterior variance = K(1) − Σ over i < n of (W·k)ᵢ²
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Floats, matmul, precision
from jlc.numerics.factorisations import whitener
from jlc.numerics.marks import mark
from jlc.problem.activations import elementwise
from jlc.problem.sphere import multiplicity, orthonormal_polynomials
from jlc.runtime.programs import Program
from jlc.simulation.drawing import count_test_rows
from jlc.simulation.jobs import Outcome
from jlc.simulation.network import standard_deviations
from jlc.simulation.regression import prefixes, squared_norms
from jlc.simulation.setups import Errors
from jlc.simulation.variates import normal

_POLES = 64


class SphereSetup(NamedTuple):
    """One task and model, with the sample counts of its curve."""

    kernel: Program
    target_power: Floats
    unlearnable: Floats
    noise_variance: Floats
    """With the `unlearnable` power."""
    ridge: Floats
    prior_variance: Floats
    n_samples: Floats


class SphereLayout(NamedTuple):
    """What the setups of one compiled program have in common."""

    dim: int
    rows: int


def sphere_trial(key: Array, setup: SphereSetup, wanted: Array, layout: SphereLayout) -> Outcome:
    """The `Errors` at each sample count."""
    training_key, test_key, target_key, noise_key = jax.random.split(key, 4)
    training = _points(training_key, layout.rows, layout.dim)
    test = _points(test_key, count_test_rows(layout.rows), layout.dim)
    targets = _target(target_key, jnp.vstack([training, test]), setup.target_power)
    label_noise = standard_deviations(jnp.maximum(setup.noise_variance - setup.unlearnable, 0))
    labels = targets[: layout.rows] + label_noise * normal(noise_key, layout.rows, 1)[:, 0]

    # Many kernels are steep at a cosine of 1, so the diagonal must not be left to rounding.
    ridge = mark(setup.ridge, wanted.any(), 1.0)
    is_diagonal = jnp.eye(layout.rows, dtype=bool)
    gram = elementwise(setup.kernel, jnp.where(is_diagonal, 0, jnp.clip(matmul(training, training.T), -1, 1)))
    variance = setup.kernel(jnp.ones(()))
    W = whitener(jnp.where(is_diagonal, variance + ridge, gram))
    whitened_test = matmul(W, elementwise(setup.kernel, jnp.clip(matmul(training, test.T), -1, 1)))

    taken = prefixes(setup.n_samples, layout.rows)
    innovations = taken * matmul(W, labels)
    excess = squared_norms(matmul(innovations, whitened_test) - targets[layout.rows :]) / len(test) - setup.unlearnable
    spread = variance - matmul(taken, squared_norms(whitened_test)) / len(test)
    train = squared_norms(ridge * matmul(innovations, W)) / setup.n_samples

    condition = variance * matmul(taken, squared_norms(W))
    is_accurate = (condition > 0) & (condition * precision().eps < 0.03) & jnp.isfinite(excess)
    errors = Errors(excess, excess + setup.prior_variance * spread, train, rounding=jnp.zeros_like(excess))
    return Outcome(jnp.stack(errors), is_accurate)


def _points(key: Array, count: int, dim: int) -> Array:
    variates = normal(key, count, dim)
    return variates / jnp.sqrt(squared_norms(variates))[:, None]


def _target(key: Array, points: Array, power: Floats) -> Array:
    """In each degree, a random sum of zonal harmonics with just that power. E[pₖ(x·u)·pₖ(x·v)] = pₖ(u·v)/√Nₖ."""
    dim = points.shape[1]
    pole_key, weight_key = jax.random.split(key)
    poles = _points(pole_key, _POLES, dim)
    polynomials = orthonormal_polynomials(matmul(jnp.vstack([poles, points]), poles.T), dim)
    target = jnp.zeros(len(points))
    for degree, (weights, zonal) in enumerate(zip(normal(weight_key, power.size, _POLES), polynomials, strict=False)):
        harmonic = matmul(zonal, weights)
        variance = matmul(harmonic[:_POLES], weights) / float(multiplicity(degree, dim)) ** 0.5
        target += standard_deviations(power[degree]) * harmonic[_POLES:] / jnp.sqrt(variance)
    return target
