"""A task and a model as the few stacked arrays that the kernels work on."""

import enum
import math
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, namespace, on_host, precision
from jlc.numerics.marks import mark
from jlc.numerics.measures import Measure, Nodes, Point
from jlc.numerics.pareto import Pareto
from jlc.numerics.tables import Table, tabulate
from jlc.problem.checks import FINITE, NON_NEGATIVE, POSITIVE, Rule, numbers
from jlc.problem.models import LearnedFeatures, Model, problem_shape
from jlc.problem.spectra import Isotropic, PowerLaw, Spectrum, compress_spectrum
from jlc.problem.tasks import Task

_POINTS_WORTH_A_TABLE = 4096
_NODES_WORTH_A_TABLE = 16


class Status(enum.IntEnum):
    """Whether a result can be trusted. Anything but `OK` comes with NaN values and derivatives."""

    OK = 0
    INVALID_INPUT = 1
    """A traced number was outside its allowed range."""
    NOT_CONVERGED = 2
    """The problem is too ill-conditioned, or its numbers too extreme, for the precision."""
    SPECTRUM_TOO_WIDE = 3
    """A long list of traced eigenvalues spans more than 48 decades."""


class Stack(NamedTuple):
    """Factors with the same kind of spectrum: the input alone, or hidden layers along the last axis."""

    measure: Measure
    rank: Numbers


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class System:
    """Everything that determines a prediction."""

    n_samples: Numbers
    dim: Numbers
    teacher: Numbers
    """One factor on all of the teacher's coordinates."""
    noise_variance: Numbers
    ridge: Numbers
    prior_variance: Numbers
    widths: Numbers
    depths: Numbers
    data: Stack
    stacks: tuple[Stack, ...]
    members: tuple[tuple[int, ...], ...] = field(metadata={"static": True})
    """Which layers each stack holds."""
    learned: bool = field(metadata={"static": True})

    def split(self, per_layer: Numbers) -> list[Numbers]:
        """Share out one number for each layer among the stacks."""
        if len(self.members) == 1:
            return [per_layer]
        return [per_layer[np.array(indices)] for indices in self.members]

    def join(self, per_stack: list[Numbers]) -> Numbers:
        """The inverse of `split`."""
        if len(self.members) <= 1:
            return per_stack[0] if per_stack else jnp.zeros(0)
        return jnp.concatenate(per_stack)[np.argsort(np.concatenate(self.members))]

    def layer_ranks(self) -> Numbers:
        return self.join([stack.rank for stack in self.stacks])

    def core_ndims(self) -> "System":
        """How many trailing axes of each leaf belong to one point."""

        def of(stack: Stack, extra: int) -> Stack:
            closed_form = isinstance(stack.measure, Point | Pareto)
            return Stack(jax.tree.map(lambda x: extra if closed_form else jnp.ndim(x), stack.measure), extra)

        stacks = tuple(of(stack, 1) for stack in self.stacks)
        return System(0, 0, 0, 0, 0, 0, 1, 1, of(self.data, 0), stacks, self.members, self.learned)


def assemble(task: Task, model: Model, n_samples: Any, *, many_solves: bool = False) -> System:
    """Check, compress and stack. Concrete numbers stay on the host until the kernel is called."""
    n_samples = numbers("n_samples", n_samples, POSITIVE)
    shape = problem_shape(task, model, n_samples=n_samples)
    teacher = np.ones(()) if task.teacher is None else task.teacher
    data = _stack_of(task.spectrum, teacher if teacher.ndim else 1.0)

    measure = data.measure
    if isinstance(measure, Nodes) and measure.nodes.size >= _NODES_WORTH_A_TABLE and is_concrete(measure):
        # A traced call is compiled, and then likely to be run on many points.
        traced = not is_concrete(n_samples, task.dim, task.noise_variance, model)
        if many_solves or traced or math.prod(shape) >= _POINTS_WORTH_A_TABLE:
            data = data._replace(measure=tabulate(measure))

    singles = [_stack_of(layer.spectrum) for layer in model.layers]
    members: dict[type, list[int]] = {}
    for index, single in enumerate(singles):
        members.setdefault(type(single.measure), []).append(index)
    system = System(
        n_samples,
        task.dim,
        np.ones(()) if teacher.ndim else teacher,
        task.noise_variance,
        model.ridge,
        model.prior_variance,
        _side_by_side([layer.width for layer in model.layers]),
        _side_by_side([layer.depth for layer in model.layers]),
        data,
        tuple(_merge([singles[index] for index in indices]) for indices in members.values()),
        tuple(tuple(indices) for indices in members.values()),
        isinstance(model, LearnedFeatures) and bool(model.layers),
    )
    return on_host(system)


def _stack_of(spectrum: Spectrum, teacher: Numbers = 1.0) -> Stack:
    if isinstance(spectrum, Isotropic):
        return Stack(Point(spectrum.scale), np.ones(()))
    if isinstance(spectrum, PowerLaw):
        return Stack(Pareto(spectrum.decay, spectrum.scale), np.ones(()))
    compressed = compress_spectrum(spectrum, teacher)
    return Stack(compressed.measure, compressed.rank)


def _side_by_side(columns: list[Numbers]) -> Numbers:
    xp = namespace(columns)
    return xp.stack(xp.broadcast_arrays(*columns), axis=-1) if columns else np.zeros(0)


def _merge(singles: list[Stack]) -> Stack:
    lists = [single.measure for single in singles if isinstance(single.measure, Nodes)]
    if not lists:
        return jax.tree.map(lambda *leaves: _side_by_side(list(leaves)), *singles)
    xp = namespace(lists)
    longest = max(measure.nodes.size for measure in lists)
    nodes = xp.stack([xp.pad(m.nodes, (0, longest - m.nodes.size), mode="edge") for m in lists])
    weights = xp.stack([xp.pad(m.weights, (0, longest - m.nodes.size)) for m in lists])
    origin = None
    if any(m.origin is not None for m in lists):
        origin = xp.stack([np.zeros((2, 2)) if m.origin is None else m.origin for m in lists])
    return Stack(Nodes(nodes, weights, weights, origin), _side_by_side([single.rank for single in singles]))


def sanitise(system: System) -> tuple[System, Numbers]:
    """At one point: the system with harmless numbers in place of bad ones, and its `Status`."""
    verdicts: list[Numbers] = []
    too_wide: list[Numbers] = [False]

    def checked(value: Numbers, rule: Rule) -> Numbers:
        value = jnp.asarray(value, dtype=float)
        holds = rule.holds(value)
        verdicts.append(holds.all())
        return mark(value, holds, 1.0)

    def checked_stack(stack: Stack) -> Stack:
        measure = stack.measure
        if isinstance(measure, Nodes):
            too_wide.append(jnp.isinf(measure.nodes).all(-1).any())
            floor = jnp.where(measure.nodes == 0, float(precision().tiny), 0)  # underflow in float32
            measure = Nodes(
                checked(measure.nodes + floor, POSITIVE),
                checked(measure.weights, FINITE),
                checked(measure.tilted, FINITE),
                measure.origin,
            )
        elif not isinstance(measure, Table):
            measure = jax.tree.map(lambda leaf: checked(leaf, POSITIVE), measure)
        return Stack(measure, checked(stack.rank, POSITIVE))

    clean = replace(
        system,
        data=checked_stack(system.data),
        stacks=tuple(checked_stack(stack) for stack in system.stacks),
        **{name: checked(getattr(system, name), rule) for name, rule in _RULES.items()},
    )
    if system.learned:
        verdicts += [(leaf == 1).all() for leaf in jax.tree.leaves(system.stacks)]
    status = jnp.where(reduce(jnp.logical_and, verdicts), Status.OK, Status.INVALID_INPUT)
    return clean, jnp.where(reduce(jnp.logical_or, too_wide), Status.SPECTRUM_TOO_WIDE, status).astype(jnp.int32)


_RULES = {
    "n_samples": POSITIVE,
    "dim": POSITIVE,
    "teacher": FINITE,
    "noise_variance": NON_NEGATIVE,
    "ridge": NON_NEGATIVE,
    "prior_variance": POSITIVE,
    "widths": POSITIVE,
    "depths": NON_NEGATIVE,
}
