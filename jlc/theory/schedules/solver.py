"""The solver, which refines its blocks and modes until it can vouch for the error."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, is_concrete, padded_size, precision, select
from jlc.numerics.marks import mark
from jlc.numerics.measures import Measure
from jlc.numerics.roots import already_known
from jlc.numerics.vmapping import iterate
from jlc.problem.lists import WeightedList, compress_finely
from jlc.problem.models import Model
from jlc.problem.schedules import NamedSchedule, is_valid, sampled
from jlc.problem.spectra import Empirical, ListedTeacher, Spectrum
from jlc.problem.training import SGD
from jlc.runtime.batching import Batching
from jlc.runtime.wording import argument
from jlc.theory.chain.levels import Chain
from jlc.theory.schedules.modes import Modes, equivalent_modes
from jlc.theory.schedules.recursion import CHUNK, Run, excess_error
from jlc.theory.solver import Feature, Fit, refusal
from jlc.theory.status import Status
from jlc.theory.system import System
from jlc.theory.target import Target
from jlc.theory.training.readout import TrainedFit
from jlc.theory.training.solver import TrainingSolver, clock_of
from jlc.theory.training.stability import largest_rate
from jlc.theory.training.sums import Sum

_BLOCK_COUNTS = tuple(CHUNK * chunks for chunks in (3, 5, 8, 13, 23, 41, 72, 128))
"""No count divides the next, so that two do not miss a jump in the schedule by the same distance."""
_GOAL = 0.002
_WORST = 0.01
_RINGING = 128


@dataclass(frozen=True)
class ScheduleSolver(TrainingSolver):
    """Without a `batch_size`, each step follows the gradient of the test error."""

    requires: ClassVar[frozenset[str]] = frozenset({SGD.__name__, Feature.SCHEDULE})
    supports: ClassVar[frozenset[str]] = frozenset(
        {Feature.BATCHES, Feature.NONLINEAR, Feature.LINK, Feature.STABILITY}
    )
    batching: ClassVar[Batching] = Batching(least=1, cpu_batch=1, is_slow=True)
    sharp_top: ClassVar[bool] = True

    has_momentum: bool = False
    ringing: int = 0
    """How many more modes resolve the oscillations that momentum brings."""

    @classmethod
    def prepare(cls, model: Model, n_samples: Floats) -> Self:
        assert isinstance(model.training, SGD)
        if is_concrete(n_samples) and np.isfinite(n_samples).any():
            advice = f"for one pass, set {argument('n_samples', np.inf)}. Otherwise call jlc.simulate alone"
            raise refusal("the theory of many passes", [Feature.SCHEDULE], advice)
        momentum = model.training.momentum
        steps = model.training.steps
        has_died_down = momentum is None or (
            is_concrete(momentum, steps) and np.all(np.asarray(momentum) ** np.asarray(steps) < 1e-12)
        )
        return cls(has_momentum=momentum is not None, ringing=0 if has_died_down else _RINGING)

    def varying(self, names: Collection[str]) -> Self:
        may_ring = self.has_momentum and not {"momentum", "steps"}.isdisjoint(names)
        return replace(self, ringing=_RINGING) if may_ring else self

    def measure(self, spectrum: Spectrum, teacher: ListedTeacher | None = None) -> tuple[Measure, Floats]:
        if self.has_momentum and isinstance(spectrum, Empirical) and is_concrete(spectrum, teacher):
            nodes, rank = compress_finely(WeightedList(*spectrum._modes(teacher)))
            return nodes._padded(padded_size(nodes.nodes.size, 96, growth=2)), rank
        return super().measure(spectrum, teacher)

    def largest_rate(self, system: System) -> Array:
        """Momentum m acts as batches that are smaller by (1−m)/(1+m), and a rate that is smaller by 1 + m.

        The schedule's peak must stay below that rate.
        """
        run = _run_of(system)
        m = run.momentum
        assert isinstance(system.training, SGD)
        batch = None if system.training.batch_size is None else system.training.batch_size * (1 - m) / (1 + m)
        constant = largest_rate(Chain.of(system, converged=False), system.n_samples, jnp.zeros(()), batch)
        rate = (1 + m) * constant / sampled(run.schedule).max()
        return mark(rate, _is_valid(system, run), jnp.nan)

    def solve(self, system: System, status: Array) -> Fit:
        run = _run_of(system)
        status = jnp.where((status == Status.OK) & ~_is_valid(system, run), Status.INVALID_INPUT, status)
        rate, status = self.stable_rate(system, status)
        run = run._replace(rate=rate)

        chain = Chain.of(system, converged=False)
        both, found = equivalent_modes(
            system, chain, Target.of(system, chain), *jax.lax.stop_gradient(_scales(system, run)), self.ringing
        )
        last = _refined(*jax.lax.stop_gradient((both, run)), wanted=status == Status.OK)
        excess = already_known(_at_level, last.value, (both, run, last.level - 1))

        floor = _error_at_start(both) * (0 if precision().bits == 64 else 1e-8)
        is_accurate = last.error() + floor <= _WORST * last.value
        is_lost = ~is_accurate & (jnp.abs(last.value) + last.error() < _rounding(both))
        is_known = found & (is_accurate | is_lost)
        status = jnp.where((status == Status.OK) & ~is_known, Status.INACCURATE, status).astype(jnp.int32)
        excess = jnp.where(is_lost, 0, excess)
        return TrainedFit(system, chain, Sum.exact(excess), Sum.exact(excess + system.noise_variance), status)


def _run_of(system: System) -> Run:
    sgd = system.training
    assert isinstance(sgd, SGD)
    return Run(
        steps=jnp.asarray(sgd.steps),
        total_steps=jnp.asarray(sgd.steps if sgd.total_steps is None else sgd.total_steps),
        rate=jnp.asarray(sgd.learning_rate),
        inverse_batch=jnp.asarray(0.0 if sgd.batch_size is None else 1 / sgd.batch_size),
        momentum=jnp.asarray(0.0 if sgd.momentum is None else sgd.momentum),
        schedule=sgd.schedule or NamedSchedule("constant"),
        noise_variance=system.noise_variance,
    )


def _scales(system: System, run: Run) -> tuple[Array, Array]:
    """A bound on the sum of the run's rates, and the eigenvalue from which one mode alone would diverge."""
    peak = run.rate * sampled(run.schedule).max()
    m = run.momentum
    time = clock_of(system).scale * peak / (1 - m)
    unstable = 2 * (1 + m) / (peak * (1 + run.inverse_batch * (1 + m) / (1 - m)))
    return time, unstable


def _is_valid(system: System, run: Run) -> Array:
    """What the constructors could not check of traced numbers."""
    return jnp.isinf(system.n_samples) & (run.steps <= run.total_steps) & is_valid(sampled(run.schedule))


def _at_level(both: Modes, run: Run, level: Array) -> Array:
    """Levels take turns between the two sets of modes, so a change of level shows the errors of modes and of blocks."""
    modes = jax.tree.map(lambda field: field[level % 2], both)
    return excess_error(modes, run, jnp.asarray(_BLOCK_COUNTS, float)[level])


class _Refinement(NamedTuple):
    level: Array
    """The next one."""
    value: Array
    change: Array
    change_before: Array
    ringing: Array
    """A bound on the oscillations that are left at the end. Blocks damp them alike, so no change would show them."""

    def error(self) -> Array:
        """For a method of first order, about 1.4 times the last change. The one before guards against chance."""
        return jnp.maximum(1.4 * self.change, 0.4 * self.change_before) + self.ringing


def _refined(both: Modes, run: Run, wanted: Array) -> _Refinement:
    def unfinished(last: _Refinement) -> Array:
        is_good = last.error() <= _GOAL * last.value
        return ~is_good & (wanted | (last.level == 0)) & (last.level < len(_BLOCK_COUNTS))

    def refine(last: _Refinement) -> _Refinement:
        value = _at_level(both, run, last.level)
        takes_every_step = run.steps <= jnp.asarray(_BLOCK_COUNTS)[last.level]
        ringing = jnp.where(takes_every_step, 0, _error_at_start(both) * run.momentum**run.steps)
        refined = _Refinement(last.level + 1, value, jnp.abs(value - last.value), last.change, ringing)
        return select(unfinished(last), refined, last)

    unknown = jnp.array(precision().max ** 0.5)
    first = _Refinement(jnp.zeros((), jnp.int32), unknown, unknown, unknown, unknown)
    return iterate(refine, first, unfinished, len(_BLOCK_COUNTS), like=(both, run, wanted))


def _rounding(both: Modes) -> Array:
    """An error that has decayed exponentially to below this may keep no digits, and then reads 0."""
    return _error_at_start(both) * (1e-9 if precision().bits == 64 else 0)


def _error_at_start(both: Modes) -> Array:
    return jax.lax.stop_gradient(both.power[0].sum() + both.unlearned[0])
