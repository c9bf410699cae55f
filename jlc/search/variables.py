"""What a search may change: the sample count, and each field of a layer, a model or a training that has a rule."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jlc.numerics.arrays import Floats, is_concrete, namespace
from jlc.numerics.records import Rule, Unplaced, placed, rules
from jlc.problem.checks import NON_NEGATIVE, POSITIVE, numbers
from jlc.problem.models import Layer, Model
from jlc.problem.training import Training
from jlc.theory.system import System

Range: TypeAlias = Sequence[ArrayLike] | Floats
"""`(low, high)`"""
Ranges: TypeAlias = Mapping[str, Range | Sequence[Range | None]]

SIZES = ("depth", "width", "n_samples", "batch_size", "steps")
"""What can be whole, in the order in which a search rounds it."""


def searchable(training: Training | None) -> dict[str, Rule]:
    """The allowed values of each name that can vary in a model with this training."""
    common = rules(Layer) | {"n_samples": POSITIVE} | rules(Model)
    if training is None:
        return common
    return common | {name: rule for name, rule in rules(type(training)).items() if getattr(training, name) is not None}


class Variable(NamedTuple):
    """One free number."""

    name: str
    layer: int | None = None

    @property
    def of_training(self) -> bool:
        return self.name not in searchable(None)

    def in_model(self, model: Model) -> Floats:
        if self.of_training:
            return getattr(model.training, self.name)
        return getattr(model if self.layer is None else model.layers[self.layer], self.name)

    def in_system(self, system: System) -> Array:
        if self.of_training:
            return getattr(system.training, self.name)
        if self.layer is None:
            return getattr(system, self.name)
        return (system.widths if self.name == "width" else system.depths)[self.layer]

    def set_in(self, system: System, value: Array) -> System:
        """The system at one point, with this number replaced."""
        if self.of_training:
            assert system.training is not None
            return replace(system, training=system.training._with(**{self.name: value}))
        if self.layer is None:
            return replace(system, **{self.name: value})
        is_layer = np.arange(system.widths.size) == self.layer
        if self.name == "width":
            return replace(system, widths=jnp.where(is_layer, value, system.widths))
        return replace(system, depths=jnp.where(is_layer, value, system.depths))


def with_values(model: Model, variables: tuple[Variable, ...], values: Floats) -> Model:
    """The model with its variables set from the last axis of `values`."""
    columns = [index for index, variable in enumerate(variables) if variable.name != "n_samples"]

    def fields(model: Model) -> list[Floats]:
        return [variables[index].in_model(model) for index in columns]

    chosen = [values[..., index] for index in columns]
    return eqx.tree_at(fields, model, [placed(value) if type(value) is Unplaced else value for value in chosen])


def read_box(over: Ranges, model: Model, integer: bool) -> tuple[tuple[Variable, ...], Floats, Floats]:
    """The variables, sizes first, and their lower and upper bounds along a last axis."""
    if not isinstance(over, Mapping):
        raise TypeError(f'over must map names to ranges, such as {{"width": (10, 1000)}}, got {over!r:.80}')
    allowed = searchable(model.training)
    for name in over:
        if name not in allowed:
            raise _not_searchable(name, allowed)
    variables = []
    bounds = []
    for name in dict.fromkeys(name for name in (*SIZES, *allowed) if name in over):
        ranges = _for_each_layer(name, over[name], model) if name in rules(Layer) else {None: over[name]}
        for layer, pair in ranges.items():
            variables.append(Variable(name, layer))
            bounds += _read_range(variables[-1], pair, allowed[name], whole=integer and name in SIZES)
    if not variables:
        raise ValueError("over is empty, so there is nothing to optimize: give at least one range")
    xp = namespace(bounds)
    stacked = xp.stack(xp.broadcast_arrays(*bounds), axis=-1)
    return tuple(variables), stacked[..., ::2], stacked[..., 1::2]


def is_box(variables: tuple[Variable, ...], training: Training | None, low: Floats, high: Floats) -> Array:
    """Whether traced bounds are allowed."""
    allowed = searchable(training)
    pairs = jnp.stack([low, high], axis=1)
    holds = [allowed[variable.name].holds(pair) for variable, pair in zip(variables, pairs, strict=True)]
    return (jnp.stack(holds) & NON_NEGATIVE.holds(pairs)).all() & (low <= high).all()


def _not_searchable(name: str, allowed: Mapping[str, Rule]) -> ValueError:
    for kind in Training.__subclasses__():
        if name in rules(kind):
            example = f"{kind.__name__}({', '.join(rules(kind))})"
            return ValueError(f"over varies {name}, but the model has none: give it training={example}")
    return ValueError(f"over cannot vary {name!r}: choose from {', '.join(allowed)}")


def _for_each_layer(name: str, ranges: object, model: Model) -> dict[int | None, object]:
    if not model.layers:
        raise ValueError(f"over varies {name}, but this {type(model).__name__} model has no hidden layers")
    if not isinstance(ranges, list | tuple) or not all(isinstance(pair, list | tuple | None) for pair in ranges):
        return dict.fromkeys(range(len(model.layers)), ranges)
    if len(ranges) != len(model.layers):
        raise ValueError(
            f"over[{name!r}] must list a range or None for each of the {len(model.layers)} layers, got {len(ranges)}"
        )
    return {index: pair for index, pair in enumerate(ranges) if pair is not None}


def _read_range(variable: Variable, pair: object, rule: Rule, whole: bool) -> list[Floats]:
    label = variable.name if variable.layer is None else f"{variable.name} of layer {variable.layer + 1}"
    try:
        low, high = pair  # pyright: ignore[reportGeneralTypeIssues]
    except (TypeError, ValueError):
        raise TypeError(f"the range for {label} must be a pair (low, high), got {pair!r:.80}") from None

    def checked(bound: object) -> Floats:
        # Whatever else the field allows, the coordinates of a search are logarithms.
        return numbers(f"the bounds on {label}", numbers(f"the bounds on {label}", bound, rule), NON_NEGATIVE)

    low = checked(low)
    high = checked(high)
    first = namespace(low).ceil(low) if whole else low
    last = namespace(high).floor(high) if whole else high
    if is_concrete(low, high) and np.any(first > last):
        problem = "holds no whole number" if np.all(low <= high) else "is empty"
        raise ValueError(f"the range for {label} {problem}: got low {low} and high {high}")
    return [first, last]
