"""The noiseless labels ψ(u), with u = w·x/√n₀ normal, as a mean, a part that is linear in u, and the rest.

No model here can learn the rest, so it acts as noise in training and stays in the excess error.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, is_concrete, namespace, on_host, precision, side_by_side
from jlc.numerics.records import broadcast, pytree
from jlc.problem.activations import ScalarFunction, as_program
from jlc.problem.shifts import ShiftWeights
from jlc.problem.tasks import Task
from jlc.runtime.batching import Batching, over_points
from jlc.theory.nonlinear.gaussian import relu_response, response


class Split(NamedTuple):
    """Each array has an entry for training, and under a shift another for the test."""

    variance: Floats
    """Of u."""
    mean: Floats
    slope: Floats
    """E[ψ′]"""
    rest: Floats
    """A variance, which is NaN if the quadrature did not converge."""


@pytree
class Labels:
    """What a `System` knows of its labels, where it needs more than their power along each mode."""

    split: Split = broadcast(1)


@pytree
class _Link:
    function: ScalarFunction | None
    """`None` is ReLU."""
    variance: Floats = broadcast(1)


def labels_of(task: Task, shift: ShiftWeights | None) -> Labels:
    """Split the labels of training and of the test."""
    variances = [task._signal_variance()]
    if shift is not None:
        variances.append(on_host(shift)._signal_variance())
    variance = side_by_side(variances)
    if task.link is None:
        zeros = np.zeros(variance.shape)
        return Labels(Split(variance, zeros, zeros + 1, zeros))
    if is_concrete(variance) and np.isinf(variance).any():
        raise ValueError(
            "a link needs a teacher of finite variance, but the task's PowerLaw has a decay of 1 or more: "
            "list its eigenvalues with Empirical, or use Task.from_power_law"
        )
    link = _Link(None if task.link == "relu" else as_program(task.link), variance)
    split = on_host(over_points(_split, link, Batching(least=1, cpu_batch=16)))
    if is_concrete(split) and namespace(split).isnan(split.rest).any():
        raise ValueError(
            "the variance of the link could not be found: it must be finite, and smooth but for a few kinks or steps"
        )
    return Labels(split)


def _split(link: _Link) -> Split:
    # A silent teacher's labels are the constant ψ(0).
    spread = jnp.sqrt(link.variance + jnp.where(link.variance == 0, precision().tiny ** 0.25, 0))

    def of_spread(spread: Array) -> Split:
        if link.function is None:
            found = relu_response(jnp.zeros(()), spread, spread**2)
        else:
            found = response(link.function, jnp.zeros(()), spread, spread**2)
        return Split(spread, found.mean, found.linear / spread, jnp.where(found.resolved, found.residual, jnp.nan))

    return jax.vmap(of_spread)(spread)._replace(variance=link.variance)
