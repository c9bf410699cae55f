"""`decompose`: where the error of a model with fixed features comes from."""

import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from jlc.numerics.arrays import divide
from jlc.numerics.marks import mark
from jlc.numerics.records import Outcome
from jlc.problem.checks import Rule, numbers
from jlc.problem.models import Model
from jlc.problem.tasks import Task
from jlc.runtime.calls import run
from jlc.theory.assembly import assemble_padded
from jlc.theory.nonlinear.equivalence import equivalence_ratio
from jlc.theory.prediction import fit_point
from jlc.theory.solver import Feature
from jlc.theory.status import warn_of
from jlc.theory.system import System
from jlc.theory.validity import sanitise

_ENSEMBLE_SIZE = Rule("at least 1", lambda k: k >= 1)


class Decomposition(Outcome):
    """The bias, and the variance due to each source of randomness. They sum to `excess_error`."""

    bias: Array
    samples: Array
    features: Array
    samples_features: Array
    noise: Array
    noise_features: Array

    def ensemble_error(self, k: ArrayLike) -> Array:
        """The excess error of the mean of `k` models with independent features, on the same data.

        `k` may be infinite.
        """
        return run(_ensemble_error, self, numbers("k", k, _ENSEMBLE_SIZE))


def _ensemble_error(parts: Decomposition, k: Array) -> Array:
    from_features = parts.features + parts.samples_features + parts.noise_features
    error = parts.bias + parts.samples + parts.noise + divide(from_features, k, k < jnp.inf)
    return mark(error, k >= 1, jnp.nan)


def decompose(task: Task, model: Model, n_samples: ArrayLike) -> Decomposition:
    """Split `excess_error` into bias and variances. Arguments broadcast as in `predict`.

    What no model here can learn of a task with a link counts as bias, and adds to the variance from the samples.
    """
    system, _ = assemble_padded(task, model, n_samples, Feature.PARTS)
    parts, status, ratio = system.solver.over_points(_decompose_point, system)
    return warn_of(status, ratio, parts)


def _decompose_point(system: System) -> tuple[Decomposition, Array, Array | None]:
    system, status = sanitise(system)
    fit = fit_point(system, status)
    ratio = equivalence_ratio(system)
    return Decomposition(*fit.parts()), fit.status, None if ratio is None else jnp.asarray(ratio)
