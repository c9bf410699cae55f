"""`decompose`: where the error of a model with fixed features comes from."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide
from jlc.numerics.marks import mark
from jlc.numerics.records import Record
from jlc.problem.checks import Rule, numbers
from jlc.problem.models import Model
from jlc.problem.tasks import Task
from jlc.runtime.batching import over_points
from jlc.runtime.compiling import run
from jlc.theory.equation import Equation, solve
from jlc.theory.errors import terms
from jlc.theory.limits import finish, infinite_variances, is_steep, with_steep_ridge, within_reach
from jlc.theory.nonlinear.fit import fit_nonlinear
from jlc.theory.system import System, assemble_padded
from jlc.theory.validity import conclude, sanitise

_ENSEMBLE_SIZE = Rule("at least 1", lambda k: k >= 1)


class Decomposition(Record):
    """The bias, and the variance due to each source of randomness. They sum to `excess_error`."""

    bias: Array
    samples: Array
    features: Array
    samples_features: Array
    noise: Array
    noise_features: Array

    def ensemble_error(self, k: Any) -> Array:
        """The excess error of the mean of `k` models with independent features, on the same data.

        `k` may be infinite.
        """
        return run(_ensemble_error, self, numbers("k", k, _ENSEMBLE_SIZE))


def _ensemble_error(parts: Decomposition, k: Array) -> Array:
    from_features = parts.features + parts.samples_features + parts.noise_features
    error = parts.bias + parts.samples + parts.noise + divide(from_features, k, k < jnp.inf)
    return mark(error, k >= 1, jnp.nan)


def decompose(task: Task, model: Model, n_samples: Any) -> Decomposition:
    """Split `excess_error` into bias and variances. Arguments broadcast as in `predict`."""
    system, _ = assemble_padded(task, model, n_samples)
    model._require_converged("decompose")
    if model._learns_layers:
        raise TypeError("model must have fixed features (Linear or RandomFeatures), got LearnedFeatures")
    if system.shift is not None:
        raise ValueError("decompose does not cover a test covariance or teacher: use predict, or leave out the shift")
    if system.chain is None:
        return over_points(_decompose_point, system)
    return over_points(_decompose_nonlinear_point, system)


def _decompose_nonlinear_point(system: System) -> Decomposition:
    system, status = sanitise(system)
    fit = fit_nonlinear(with_steep_ridge(system))
    steep, status = is_steep(fit.solution), conclude(status, fit.converged)
    return Decomposition(
        **{name: finish(part, steep, status, infinite) for name, (part, infinite) in fit.parts.items()}
    )


def _decompose_point(system: System) -> Decomposition:
    """With g = ζ(1−μ₀), the samples add B·g/(1−g) to the bias B, and the noise η²·g/(1−g).

    The other parts are differences in the papers. Here each is a sum of positive terms, so that
    a small one keeps its digits.
    """
    system, status = sanitise(system)
    solution = solve(Equation.of(with_steep_ridge(system)))
    t, noise, steep = terms(system, solution), system.noise_variance, is_steep(solution)
    status = conclude(status, solution.converged & jnp.isfinite(t.denominator) & within_reach(system, solution))

    g, one_less_g = t.zeta * t.one_less_mu, t.slack + t.zeta * t.mu
    of_features = t.layer_load / (t.unit + t.load)
    of_both = t.layer_load / t.denominator
    shared = t.remainder_less_bias * t.load / (t.unit + t.load) + t.bias * t.mu / one_less_g

    def report(value: Array, infinite: Array | bool = False) -> Array:
        return finish(value, steep, status, infinite)

    def vanishing(value: Array, infinite: Array | bool = False) -> Array:
        return report(jnp.where(t.poles.data, 0, value), infinite)

    return Decomposition(
        bias=vanishing(t.bias, infinite_variances(solution)[0] & (t.bias > 0)),
        samples=vanishing(t.bias * g / one_less_g),
        features=vanishing(of_features * t.remainder_less_bias),
        samples_features=report(t.poles.without_signal(of_both * t.zeta * shared), t.poles.of_signal(t.remainder)),
        noise=report(noise * g / one_less_g, t.poles.data & (noise > 0)),
        noise_features=report(noise * t.zeta * of_both * t.mu / one_less_g, t.poles.layer & (noise > 0)),
    )
