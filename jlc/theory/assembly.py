"""Check a task and a model, choose their solver, and compress, tabulate and stack their spectra."""

from typing import Any, NamedTuple

from numpy.typing import ArrayLike

# Importing a solver is what makes it known.
import jlc.theory.learned
import jlc.theory.linear
import jlc.theory.losses.solver
import jlc.theory.nonlinear.solver
import jlc.theory.schedules.solver
import jlc.theory.training.batches
import jlc.theory.training.descent
import jlc.theory.training.flow  # noqa: F401
from jlc.numerics.arrays import Floats, for_kernel, padded_size, side_by_side
from jlc.numerics.measures import Measure, Point
from jlc.problem.checks import SAMPLES, numbers
from jlc.problem.models import Layer, Model, problem_shape
from jlc.problem.tasks import Task
from jlc.runtime.compiling import is_eager
from jlc.theory.labels import labels_of
from jlc.theory.losses.problem import loss_problem
from jlc.theory.nonlinear.layers import nonlinear_layers
from jlc.theory.solver import Feature, Solver, features_of, solver_for
from jlc.theory.system import Stack, System

_FEWEST_LAYERS = 4
Members = tuple[tuple[int, ...], ...]


class _Summary(NamedTuple):
    """A layer as a solver needs it."""

    measure: Measure
    rank: Floats
    width: Floats
    depth: Floats | float
    is_nonlinear: bool


def assemble(task: Task, model: Model, n_samples: ArrayLike, *questions: Feature) -> System:
    """The system, with a solver that can also answer `questions`. Concrete numbers stay on the host."""
    return _assemble(task, model, n_samples, questions, pad=False)[0]


def assemble_padded(task: Task, model: Model, n_samples: ArrayLike, *questions: Feature) -> tuple[System, list[int]]:
    """`assemble` for work in which the order of linear layers plays no part, and where each layer went.

    In an eager call, layers of depth 0 may fill each stack to one of a few sizes, which share compiled code.
    """
    return _assemble(task, model, n_samples, questions, pad=is_eager())


def _assemble(
    task: Task, model: Model, n_samples: ArrayLike, questions: tuple[Feature, ...], pad: bool
) -> tuple[System, list[int]]:
    samples = numbers("n_samples", n_samples, SAMPLES)
    problem_shape(task, model, n_samples=samples)
    features = features_of(task, model)
    solver = solver_for(features.union(questions)).prepare(model, samples)

    layers = _summaries(model.layers, solver)
    members = _by_kind(layers)
    places = list(range(len(layers)))
    if pad and solver.pads_layers:
        layers, members, places = _padded(layers, members)

    def stack(indices: tuple[int, ...]) -> Stack:
        measures = [layers[index].measure for index in indices]
        return Stack(measures[0].stack(measures), for_kernel(side_by_side([layers[index].rank for index in indices])))

    shift = task._shift_weights()
    nonlinear = nonlinear_layers(task, model, samples, shift) if Feature.NONLINEAR in features else None
    needs_labels = Feature.LINK in features or (nonlinear is not None and nonlinear.saturates)
    measure, rank = solver.measure(task.spectrum, task._listed_teacher())
    # Only compiled code computes with these, so `System` declares them as the JAX arrays that they are there.
    given: dict[str, Any] = {
        "teacher": task._teacher_scale(),
        "n_samples": samples,
        "dim": task._size(),
        "noise_variance": task._noise_variance(),
        "ridge": model.ridge,
        "prior_variance": model.prior_variance,
        "widths": side_by_side([layer.width for layer in layers]),
        "depths": side_by_side([layer.depth for layer in layers]),
        "test_noise": task._test_noise(),
        "max_dof": task.spectrum._max_dof(),
    }
    system = System(
        solver=solver,
        data=Stack(measure, for_kernel(rank)),
        stacks=tuple(map(stack, members)),
        members=members,
        shift=shift,
        training=None if model.training is None else model.training._traced(),
        nonlinear=nonlinear,
        labels=labels_of(task, shift) if needs_labels else None,
        loss=loss_problem(task, model) if Feature.LOSS in features else None,
        **given,
    )
    return system, places


def _summaries(layers: tuple[Layer, ...], solver: Solver) -> list[_Summary]:
    # Layers often share one spectrum, which is then compressed once.
    spectra = {id(layer.spectrum): layer.spectrum for layer in layers}
    measures = {key: solver.measure(spectrum) for key, spectrum in spectra.items()}

    def summary(layer: Layer) -> _Summary:
        measure, rank = measures[id(layer.spectrum)]
        is_nonlinear = layer.activation is not None
        return _Summary(
            Point(for_kernel(1.0)) if is_nonlinear else measure, rank, layer.width, layer.depth, is_nonlinear
        )

    return list(map(summary, layers))


def _by_kind(layers: list[_Summary]) -> Members:
    members: dict[tuple[bool, str], list[int]] = {}
    for index, layer in enumerate(layers):
        members.setdefault((layer.is_nonlinear, type(layer.measure).__name__), []).append(index)
    return tuple(tuple(members[kind]) for kind in sorted(members))


def _padded(layers: list[_Summary], members: Members) -> tuple[list[_Summary], Members, list[int]]:
    filled: list[_Summary] = []
    new_members = []
    places = {}
    for indices in members:
        size = padded_size(len(indices), _FEWEST_LAYERS, growth=2)
        absent = layers[indices[0]]._replace(depth=0.0)
        new_members.append(tuple(range(len(filled), len(filled) + size)))
        places.update(zip(indices, new_members[-1], strict=False))
        filled += [layers[index] for index in indices] + [absent] * (size - len(indices))
    return filled, tuple(new_members), [places[index] for index in range(len(layers))]
