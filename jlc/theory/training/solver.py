"""What the solvers for training share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Floats, is_concrete
from jlc.numerics.marks import mark
from jlc.numerics.vmapping import over_rows
from jlc.problem.checks import WIDTH, numbers
from jlc.problem.models import Model
from jlc.runtime.batching import Batching
from jlc.runtime.compiling import is_eager
from jlc.theory.chain.levels import Chain
from jlc.theory.chain.paths import states_along
from jlc.theory.chain.shares import State
from jlc.theory.chain.solver import ChainSolver, is_resolved
from jlc.theory.solver import Feature, Result
from jlc.theory.status import Status
from jlc.theory.system import System
from jlc.theory.target import Target
from jlc.theory.training.contours import Clock, Contour
from jlc.theory.training.curves import along_curves
from jlc.theory.training.readout import Readout, TrainedFit, are_trusted
from jlc.theory.validity import conclude

SOME_SAMPLES = WIDTH._replace(wording="positive for a model with a training")
ANY_CHAIN = frozenset({Feature.NONLINEAR, Feature.SHIFT, Feature.LINK})


@dataclass(frozen=True)
class TrainingSolver(ChainSolver):
    """A method that sums fits at complex ridges."""

    batching: ClassVar[Batching] = Batching(least=16, cpu_batch=16, is_slow=True)
    """A point takes about a hundred times as long as a converged fit."""

    @classmethod
    def prepare(cls, model: Model, n_samples: Floats) -> Self:
        numbers("n_samples", n_samples, SOME_SAMPLES)
        return cls()

    def over_points(self, function: Callable[[System], Result], system: System) -> Result:
        shared = along_curves(function, system) if is_eager() and is_concrete(system) else None
        return super().over_points(function, system) if shared is None else shared

    def stable_rate(self, system: System, status: Array) -> tuple[Array, Array]:
        """The learning rate, or a harmless one in place of one above `largest_rate`, and the status.

        Above the limit the sums are finite and wrong, and every root passes its tests.
        """
        assert system.training is not None
        rate = jnp.asarray(system.training._numbers()["learning_rate"])
        limit = self.largest_rate(jax.lax.stop_gradient(system))
        unstable = rate > limit
        status = jnp.where((status == Status.OK) & unstable, Status.UNSTABLE, status)
        return mark(rate, ~unstable, limit / 2), conclude(status, limit > 0)


def clock_of(system: System) -> Clock:
    """The time or the steps of the system's training."""
    assert system.training is not None
    clock = Clock.of(getattr(system.training, system.training.clock))
    return clock if system.clock_scale is None else clock._replace(scale=system.clock_scale)


def weight_decay(system: System) -> Array:
    """δ = λ/p"""
    return system.ridge / system.n_samples


def fits_at(system: System, chain: Chain, z: Array, importance: Array, arc_points: int) -> tuple[State, Array, Array]:
    """`states_along`, and then whether all the fits stay clear of what the levels only approximate."""
    states, found = states_along(chain, z, importance, arc_points)
    frozen_system, frozen_chain, frozen_states = jax.lax.stop_gradient((system, chain, states))
    resolved = over_rows(partial(is_resolved, frozen_system, frozen_chain), frozen_states)
    return states, found, resolved.all()


def solve_contour(
    system: System,
    chain: Chain,
    contour: Contour,
    rate: Array | float,
    status: Array,
    *,
    arc_points: int,
    at_start: Array | bool = False,
) -> TrainedFit:
    """The errors of a training that leaves the share g(u) of the way to go, where `contour` is a rule for g.

    A mode of eigenvalue h has u = −rate·(h + δ). `at_start` nothing is learned, so no spectrum needs to be resolved.
    """
    z = weight_decay(system) + contour.nodes / rate
    states, found, resolved = fits_at(system, chain, z, jnp.broadcast_to(contour.importance, z.shape), arc_points)
    readout = Readout.of(system, chain, Target.of(system, chain), contour, z, states)
    excess = readout.excess()
    train = readout.train()
    status = conclude(status, found & (resolved | at_start) & are_trusted(excess, train))
    return TrainedFit(system, chain, excess, train, status, readout)
