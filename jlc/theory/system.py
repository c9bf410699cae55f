"""A task and a model as the few stacked arrays that the kernels work on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Numbers, is_concrete, padded_size, side_by_side
from jlc.numerics.measures import Measure, Point
from jlc.numerics.nodes import Nodes
from jlc.numerics.records import broadcast, pytree, stacked, static
from jlc.problem.checks import SAMPLES, WIDTH, numbers
from jlc.problem.models import Layer, Model, problem_shape
from jlc.problem.shifts import ShiftWeights
from jlc.problem.tasks import Task
from jlc.problem.training import SGD, Training
from jlc.runtime.compiling import is_eager
from jlc.theory.nonlinear.chain import Chain, chain_of

_FEWEST_LAYERS = 4
_TRAINED = WIDTH._replace(wording="positive for a model with a training")


@pytree
class Stack:
    """Spectra of one kind: the input's alone, or those of hidden layers along the last axis."""

    measure: Measure
    """The nonzero eigenvalues."""
    rank: Numbers
    """Their share of all eigenvalues."""


@pytree
class System:
    """Everything that determines a prediction."""

    data: Stack
    teacher: Numbers
    """One factor on all of the teacher's coordinates."""
    n_samples: Numbers = broadcast()
    dim: Numbers = broadcast()
    noise_variance: Numbers = broadcast()
    ridge: Numbers = broadcast()
    prior_variance: Numbers = broadcast()
    widths: Numbers = broadcast(1)
    depths: Numbers = broadcast(1)
    stacks: tuple[Stack, ...] = stacked()
    members: tuple[tuple[int, ...], ...] = static()
    """Which layers each stack holds."""
    learned: bool = static()
    shift: ShiftWeights | None = None
    test_noise: Numbers | None = broadcast(default=None)
    reach: Numbers | None = broadcast(default=None)
    """For an endless spectrum, whose `dim` here is nominal: the most degrees of freedom at which it is exact."""
    training: Training | None = None
    one_pass: bool = static(default=False)
    no_decay: bool = static(default=False)
    """Promises that `n_samples` is infinite, and that ridge/n_samples is 0. They save `SGD` work."""
    chain: Chain | None = None
    """Nonlinear layers. Their stacks give only their ranks."""

    @property
    def noise_floor(self) -> Numbers:
        """The noise variance of test labels."""
        return self.noise_variance if self.test_noise is None else self.test_noise

    def split(self, per_layer: Array) -> list[Array]:
        """Share out one number for each layer among the stacks."""
        if len(self.members) == 1:
            return [per_layer]
        return [per_layer[np.array(indices)] for indices in self.members]

    def join(self, per_stack: list[Array]) -> Array:
        """The inverse of `split`."""
        if len(self.members) <= 1:
            return per_stack[0] if per_stack else jnp.zeros(0)
        return jnp.concatenate(per_stack)[np.argsort(np.concatenate(self.members))]

    def layer_ranks(self) -> Array:
        return self.join([stack.rank for stack in self.stacks])


class _Layer(NamedTuple):
    measure: Measure
    rank: Numbers
    width: Numbers
    depth: Numbers


def assemble(task: Task, model: Model, n_samples: Any) -> System:
    """Check, compress, tabulate and stack. Concrete numbers stay on the host until a kernel is called."""
    n_samples, layers = _checked(task, model, n_samples)
    return _system(task, model, n_samples, layers, _by_kind(layers))


def assemble_padded(task: Task, model: Model, n_samples: Any) -> tuple[System, list[int]]:
    """`assemble` for work in which the order of the layers plays no part, and where each layer went.

    In an eager call, layers of depth 0 fill each stack to one of a few sizes, which share compiled code.
    """
    n_samples, layers = _checked(task, model, n_samples)
    if not is_eager() or model._is_nonlinear() or model.training is not None:
        return _system(task, model, n_samples, layers, _by_kind(layers)), list(range(len(layers)))
    filled, members, places = [], [], {}
    for indices in _by_kind(layers):
        size, absent = padded_size(len(indices), _FEWEST_LAYERS, growth=2), layers[indices[0]]._replace(depth=0.0)
        members.append(tuple(range(len(filled), len(filled) + size)))
        places.update(zip(indices, members[-1], strict=False))
        filled += [layers[index] for index in indices] + [absent] * (size - len(indices))
    return _system(task, model, n_samples, filled, tuple(members)), [places[index] for index in range(len(layers))]


def _checked(task: Task, model: Model, n_samples: Any) -> tuple[Numbers, list[_Layer]]:
    n_samples = numbers("n_samples", n_samples, SAMPLES if getattr(model, "training", None) is None else _TRAINED)
    problem_shape(task, model, n_samples=n_samples)
    if task.link is not None:
        raise ValueError("the theory does not cover a link: use simulate")
    if task.test is not None:
        model._require_linear("a shift", "leave out the task's `test`")
    if model.training is not None:
        model._require_linear("training", "leave out training for the converged fit")
        if task.test is not None:
            raise ValueError("training does not cover a Shift: leave out the task's test, or the model's training")
    # Layers often share one spectrum, which is then compressed once.
    spectra = {id(layer.spectrum): layer.spectrum for layer in model.layers}
    training = model.training
    measures = {key: own._measure() if training is None else training._measure(own) for key, own in spectra.items()}
    tables = {
        key: _prepared(measures[key][0], training)
        for key in {id(x.spectrum) for x in model.layers if x.activation is None}
    }

    def summary(layer: Layer) -> _Layer:
        key = id(layer.spectrum)
        return _Layer(
            tables[key] if layer.activation is None else Point(1.0), measures[key][1], layer.width, layer.depth
        )

    return n_samples, list(map(summary, model.layers))


def _prepared(measure: Measure, training: Training | None) -> Measure:
    if training is None:
        return measure.tabulated()
    # Tables hold real ridges only, so the nodes stay. Lists of one padded size share compiled code.
    if type(measure) is not Nodes or not is_eager():
        return measure
    return measure._padded(min(padded_size(measure.nodes.size, least) for least in (12, 96)))


def _by_kind(layers: Sequence[_Layer]) -> tuple[tuple[int, ...], ...]:
    members: dict[str, list[int]] = {}
    for index, layer in enumerate(layers):
        members.setdefault(type(layer.measure).__name__, []).append(index)
    return tuple(tuple(members[kind]) for kind in sorted(members))


def _system(
    task: Task, model: Model, n_samples: Numbers, layers: list[_Layer], members: tuple[tuple[int, ...], ...]
) -> System:
    def stack(indices: tuple[int, ...]) -> Stack:
        measures = [layers[index].measure for index in indices]
        return Stack(measures[0].stack(measures), side_by_side([layers[index].rank for index in indices]))

    measure, rank, teacher = task._measure(model.training)
    system = System(
        data=Stack(_prepared(measure, model.training), rank),
        teacher=teacher,
        n_samples=n_samples,
        dim=task._size(),
        noise_variance=task.noise_variance,
        ridge=model.ridge,
        prior_variance=model.prior_variance,
        widths=side_by_side([layer.width for layer in layers]),
        depths=side_by_side([layer.depth for layer in layers]),
        stacks=tuple(map(stack, members)),
        members=members,
        learned=model._learns_layers and bool(model.layers),
        shift=task._shift_weights(),
        test_noise=task._test_noise(),
        reach=task.spectrum._reach(),
        chain=chain_of(task, model, n_samples) if model._is_nonlinear() else None,
        training=model.training,
    )
    if not isinstance(model.training, SGD) or model.training.batch_size is None:
        return system
    one_pass, ridgeless = _always(n_samples, np.inf), _always(model.ridge, 0)
    return replace(system, one_pass=one_pass, no_decay=one_pass or ridgeless)


def _always(number: Numbers, value: float) -> bool:
    return is_concrete(number) and bool(np.all(np.asarray(number) == value))
