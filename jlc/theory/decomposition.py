"""`decompose`: where the error of a model with fixed features comes from."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide
from jlc.numerics.marks import mark
from jlc.numerics.records import Record
from jlc.problem.checks import Rule, numbers
from jlc.problem.models import LearnedFeatures, Model
from jlc.problem.tasks import Task
from jlc.runtime.batching import pointwise
from jlc.theory.errors import terms
from jlc.theory.fixed_point import solve
from jlc.theory.prediction import conclude, finish, prepare
from jlc.theory.system import System, assemble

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
        k = jnp.asarray(numbers("k", k, _ENSEMBLE_SIZE))
        from_features = self.features + self.samples_features + self.noise_features
        error = self.bias + self.samples + self.noise + divide(from_features, k, k < jnp.inf)
        return mark(error, k >= 1, jnp.nan)


def decompose(task: Task, model: Model, n_samples: Any) -> Decomposition:
    """Split `excess_error` into bias and variances. Arguments broadcast as in `predict`."""
    if isinstance(model, LearnedFeatures):
        raise TypeError("model must have fixed features (Linear or RandomFeatures), got LearnedFeatures")
    return _decompose(assemble(task, model, n_samples))


@jax.jit
def _decompose(system: System) -> Decomposition:
    return pointwise(_decompose_point, system, system.core_ndims())


def _decompose_point(system: System) -> Decomposition:
    """Each part is written as a sum of positive terms, so that a small one keeps its digits."""
    system, status = prepare(system)
    solution = solve(system)
    t, noise = terms(system, solution), system.noise_variance
    status = conclude(status, solution.converged & jnp.isfinite(t.denominator))

    moments, data = solution.moments[0], solution.factors[0]
    g = t.zeta * moments.aa / (1 + data.odds(solution.y))
    one_less_g = t.slack + t.zeta * t.mu
    of_features = t.layer_load / (t.unit + t.load)
    of_both = t.layer_load / t.denominator
    shared = t.remainder_less_bias * t.load / (t.unit + t.load) + t.bias * t.mu / one_less_g

    def report(value: Array, infinite: Any = False) -> Array:
        return finish(value, solution, status, infinite)

    def vanishing(value: Array) -> Array:
        return report(jnp.where(t.data_pole, 0, value))

    return Decomposition(
        bias=vanishing(t.bias),
        samples=vanishing(t.bias * g / one_less_g),
        features=vanishing(of_features * t.remainder_less_bias),
        samples_features=report(
            jnp.where(t.data_pole & ~t.layer_pole, 0, of_both * t.zeta * shared), t.signal_diverges
        ),
        noise=report(noise * g / one_less_g, t.data_pole & (noise > 0)),
        noise_features=report(noise * t.zeta * of_both * t.mu / one_less_g, t.layer_pole & (noise > 0)),
    )
