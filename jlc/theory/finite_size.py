"""`finite_size`: exact mean errors at finite size, from the mean of an inverse Wishart matrix."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jlc.numerics.arrays import divide, is_concrete
from jlc.numerics.marks import mark
from jlc.numerics.records import Outcome
from jlc.problem.checks import counts
from jlc.problem.models import Model, problem_shape
from jlc.problem.spectra import Isotropic
from jlc.problem.tasks import Task
from jlc.runtime.batching import over_points
from jlc.theory.assembly import assemble_padded
from jlc.theory.solver import require_plain
from jlc.theory.status import Status
from jlc.theory.system import System
from jlc.theory.validity import sanitise


class FiniteSize(Outcome):
    """The means that `simulate` estimates."""

    excess_error: Array
    gibbs_error: Array


def finite_size(task: Task, model: Model, n_samples: ArrayLike) -> FiniteSize:
    """Exact means for isotropic spectra, fixed features and no ridge. Sizes are true counts.

    Within one sample of the threshold the mean is in general infinite.

    >>> finite_size(Task(dim=20, noise_variance=1), jlc.Linear(), 31).excess_error.item()
    2.0
    """
    advice = "use simulate, or predict for large sizes"
    problem_shape(task, model)
    require_plain("finite_size", task, model, advice)
    system, _ = assemble_padded(task, model, n_samples)
    for spectrum in (task.spectrum, *(layer.spectrum for layer in model.layers)):
        if not isinstance(spectrum, Isotropic):
            raise ValueError(f"finite_size covers Isotropic spectra only, got {type(spectrum).__name__}: {advice}")
    if is_concrete(system.ridge) and np.any(system.ridge):
        raise ValueError(f"finite_size covers ridge 0 only, got {np.max(system.ridge):g}: {advice}")
    sizes = {"n_samples": system.n_samples, "dim": system.dim, "width": system.widths, "depth": system.depths}
    for name, size in sizes.items():
        if is_concrete(size):
            counts(name, size, least=0 if name == "depth" else 1)
    return over_points(_means, system)


def _means(system: System) -> FiniteSize:
    system, status = sanitise(system)
    p, d, widths, depths, noise = system.n_samples, system.dim, system.widths, system.depths, system.noise_variance
    scale, *layer_scales = jax.tree.leaves([stack.measure for stack in (system.data, *system.stacks)])
    signal = system.teacher**2 * scale
    narrowest = jnp.where(depths > 0, widths, jnp.inf).min(initial=jnp.inf)
    rank = jnp.minimum(d, narrowest)

    # Below the threshold: the linear model's error, inflated by each layer.
    roomy = (depths > 0) & (widths > p + 1)
    inflation = jnp.expm1((depths * jnp.log1p(divide(1, widths - p - 1, roomy))).sum())
    variance = divide(noise * p, d - p - 1, p < d - 1)
    below = signal * (1 - p / d) + variance + (d - p) * inflation * (signal * p / d + variance)
    shrinkage = jnp.where(depths > 0, jnp.maximum(1 - p / widths, 0), 1) * system.join(layer_scales)
    spread = system.prior_variance * scale * (1 - p / d) * jnp.prod(jnp.where(p < rank, shrinkage, 1) ** depths)

    # Above it: least squares in `rank` directions, with the rest of the signal as noise.
    missed = signal * (1 - rank / d)
    above = missed + divide((missed + noise) * rank, p - rank - 1, p > rank + 1)

    excess = jnp.where(p < rank, below, above)
    layer_too_tight = (p < d) & (narrowest <= p + 1) & (signal > 0)
    diverges = (jnp.abs(p - rank) <= 1) & ((noise > 0) | (missed > 0) | layer_too_tight)
    covered = (status == Status.OK) & (system.ridge == 0) & (p > 0) & jnp.isfinite(p + widths.sum())
    errors = (excess, excess + jnp.where(p < rank, spread, 0))
    return FiniteSize(*(mark(jnp.where(diverges, jnp.inf, error), covered, jnp.nan) for error in errors))
