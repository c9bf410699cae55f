"""Gradient descent, which leaves (1 − rate·(h + δ))^steps of the way to go along a mode of eigenvalue h."""

from dataclasses import dataclass
from typing import ClassVar

from jax import Array

from jlc.problem.training import SGD
from jlc.theory.chain.levels import Chain
from jlc.theory.solver import Feature, Fit
from jlc.theory.system import System
from jlc.theory.training import contours
from jlc.theory.training.solver import ANY_CHAIN, TrainingSolver, clock_of, solve_contour, weight_decay
from jlc.theory.training.stability import largest_rate

ARC_POINTS = 11
"""The ridges for modes that alternate in sign lie just beyond the spectrum, and are approached in this many moves."""


@dataclass(frozen=True)
class DescentSolver(TrainingSolver):
    """Two lobes of Talbot's contour, or for a few steps a circle."""

    requires: ClassVar[frozenset[str]] = frozenset({SGD.__name__})
    supports: ClassVar[frozenset[str]] = ANY_CHAIN | {Feature.PARTS, Feature.STABILITY}
    sharp_top: ClassVar[bool] = True

    def largest_rate(self, system: System) -> Array:
        assert isinstance(system.training, SGD)
        chain = Chain.of(system, converged=False)
        return largest_rate(chain, system.n_samples, weight_decay(system), system.training.batch_size)

    def solve(self, system: System, status: Array) -> Fit:
        rate, status = self.stable_rate(system, status)
        contour = contours.power(clock_of(system))
        chain = Chain.of(system, converged=False)
        return solve_contour(system, chain, contour, rate, status, arc_points=ARC_POINTS)
