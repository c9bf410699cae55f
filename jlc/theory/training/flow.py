"""Gradient flow, which leaves exp(−(h + δ)·time) of the way to go along a mode of eigenvalue h."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, is_concrete, precision, select
from jlc.numerics.marks import mark
from jlc.numerics.nodes import Nodes
from jlc.problem.models import Model
from jlc.problem.training import GradientFlow
from jlc.theory.chain.levels import Chain
from jlc.theory.nonlinear.solver import NonlinearSolver
from jlc.theory.solver import Feature, Fit
from jlc.theory.status import Status
from jlc.theory.system import System
from jlc.theory.training import contours
from jlc.theory.training.contours import Clock
from jlc.theory.training.readout import TrainedFit
from jlc.theory.training.solver import ANY_CHAIN, TrainingSolver, clock_of, solve_contour, weight_decay


@dataclass(frozen=True)
class FlowSolver(TrainingSolver):
    """Talbot's contour, or early on a circle."""

    requires: ClassVar[frozenset[str]] = frozenset({GradientFlow.__name__})
    supports: ClassVar[frozenset[str]] = ANY_CHAIN | {Feature.PARTS}

    reaches_end: bool = False
    """Whether some time is known to be infinite. A traced one cannot be, as that would double every program."""

    @classmethod
    def prepare(cls, model: Model, n_samples: Floats) -> Self:
        assert isinstance(model.training, GradientFlow)
        reaches_end = is_concrete(model.training) and bool(np.isinf(model.training.time).any())
        return replace(super().prepare(model, n_samples), reaches_end=reaches_end)

    def varying(self, names: Collection[str]) -> Self:
        return replace(self, reaches_end=self.reaches_end and "time" not in names)

    def solve(self, system: System, status: Array) -> Fit:
        time, scale = clock_of(system)
        at_end = jnp.isinf(scale)
        scale = jnp.where(at_end, 1, scale)
        if not self.reaches_end:
            clock = Clock(mark(time, ~at_end, 1.0), scale)
            return _during(system, clock, jnp.where(at_end, Status.INVALID_INPUT, status))
        during = _during(system, Clock(jnp.where(at_end, 1, time), scale), status)
        # Each of the two is `OK` where it is not used, so that its derivatives are not NaN there.
        during = replace(during, status=jnp.where(at_end, status, during.status))
        converged = NonlinearSolver().solve(system, status)
        converged = replace(converged, status=jnp.where(at_end, converged.status, status))
        return _UpToTheEnd(at_end, during, converged, jnp.where(at_end, converged.status, during.status), during.phase)


@dataclass(frozen=True)
class _UpToTheEnd(Fit):
    at_end: Array
    during: Fit
    converged: Fit
    status: Array
    phase: Array

    def error(self, metric: str) -> Array:
        return jnp.where(self.at_end, self.converged.error(metric), self.during.error(metric))

    def parts(self) -> tuple[Array, ...]:
        return select(self.at_end, self.converged.parts(), self.during.parts())


def _during(system: System, time: Clock, status: Array) -> TrainedFit:
    chain = Chain.of(system, converged=False)
    decay = weight_decay(system)
    at_start = time.scale == 0
    if chain.has_tails:
        # At the very start the slope is the second moment of a power law, which is infinite or beyond the precision.
        light = (chain.depth * chain.tail_decay).sum() < (0.5 if precision().bits == 64 else 0.1)
        time = time._replace(value=mark(time.value, ~at_start | light, 0.0))
    contour = contours.exponential(time, jax.lax.stop_gradient(_fastest_rate(system, chain) + decay))
    fit = solve_contour(system, chain, contour, 1, status, arc_points=0, at_start=at_start)
    return replace(fit, infinite=at_start & (chain.tail_decay[0] >= 1) & (system.teacher != 0))


def _fastest_rate(system: System, chain: Chain) -> Array:
    """A bound on the Hessian's eigenvalues. As in `stability`, for any n, with each level's largest x over its mean:

    h ≤ r·(1/n + 1/p)·∏ (1 + peak·n/capacity)^depth
    """

    def largest(stack: Nodes) -> list[Array]:
        return [jnp.where(stack.weights == 0, 0, stack.nodes).max(-1)]

    peak = chain.each_stack(largest)[0] / chain.mean_eigenvalues()
    if chain.units is not None:
        peak = jnp.append(peak, jnp.maximum(chain.units.kinds.a, chain.units.kinds.b).max(-1))
    n = 16.0 ** np.arange(12)
    growth = jnp.log1p(n[:, None] * (peak * chain.gap.fill / chain.at_levels(chain.stages.capacity)))
    log_bound = (jnp.log(1 / n + 1 / system.n_samples) + (chain.depth * growth).sum(1)).min()
    variance, squared_mean = chain.variances()
    return jnp.maximum(variance * jnp.exp(jnp.minimum(log_bound, math.log(precision().max) / 4)), squared_mean)
