"""Gradient descent, which leaves (1 − rate·(h + δ))^steps of the way to go along a mode of eigenvalue h."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.marks import mark
from jlc.problem.training import SGD
from jlc.theory.chain.levels import Chain
from jlc.theory.solver import Feature, Fit
from jlc.theory.status import Status
from jlc.theory.system import System
from jlc.theory.training import contours
from jlc.theory.training.solver import ANY_CHAIN, TrainingSolver, clock_of, solve_contour, weight_decay
from jlc.theory.training.stability import largest_rate
from jlc.theory.validity import conclude

ARC_POINTS = 11
"""The ridges for modes that alternate in sign lie just beyond the spectrum, and are approached in this many moves."""


@dataclass(frozen=True)
class DescentSolver(TrainingSolver):
    """Two lobes of Talbot's contour, or for a few steps a circle."""

    requires: ClassVar[frozenset[str]] = frozenset({SGD.__name__})
    supports: ClassVar[frozenset[str]] = ANY_CHAIN | {Feature.PARTS, Feature.STABILITY}
    sharp_top: ClassVar[bool] = True

    def largest_rate(self, system: System) -> Array:
        return _limit(system, Chain.of(system, converged=False))

    def solve(self, system: System, status: Array) -> Fit:
        chain = Chain.of(system, converged=False)
        rate, status = stable_rate(system, chain, status)
        contour = contours.power(clock_of(system))
        return solve_contour(system, chain, contour, rate, status, arc_points=ARC_POINTS)


def stable_rate(system: System, chain: Chain, status: Array) -> tuple[Array, Array]:
    """The learning rate, or a harmless one in place of an unstable one, and the status.

    Above the limit the sums are finite and wrong, and every root passes its tests.
    """
    assert isinstance(system.training, SGD)
    limit = _limit(*jax.lax.stop_gradient((system, chain)))
    unstable = system.training.learning_rate > limit
    status = jnp.where((status == Status.OK) & unstable, Status.UNSTABLE, status)
    return mark(jnp.asarray(system.training.learning_rate), ~unstable, limit / 2), conclude(status, limit > 0)


def _limit(system: System, chain: Chain) -> Array:
    assert isinstance(system.training, SGD)
    return largest_rate(chain, system.n_samples, weight_decay(system), system.training.batch_size)
