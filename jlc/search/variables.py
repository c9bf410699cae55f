"""What a search may change, read from `over`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Numbers, is_concrete, namespace
from jlc.numerics.records import Rule, rules
from jlc.problem.checks import NON_NEGATIVE, POSITIVE, numbers
from jlc.problem.models import Model
from jlc.problem.training import SGD, GradientFlow
from jlc.theory.system import System

TRAINING_RULES = rules(SGD) | rules(GradientFlow)
_RULES = {
    "depth": NON_NEGATIVE,
    "width": POSITIVE,
    "n_samples": POSITIVE,
    "ridge": NON_NEGATIVE,
    "prior_variance": POSITIVE,
}
"""A training adds its own fields."""
SIZES = ("depth", "width", "n_samples", "batch_size", "steps")
"""What can be whole, in the order in which a search rounds it."""


class Variable(NamedTuple):
    """One free number: a field of the model, of one layer or of the training, or the sample count."""

    name: str
    layer: int | None = None

    @property
    def of_training(self) -> bool:
        return self.name not in _RULES

    @property
    def rule(self) -> Rule:
        return TRAINING_RULES[self.name] if self.of_training else _RULES[self.name]

    def in_model(self, model: Model) -> Numbers:
        if self.of_training:
            return getattr(model.training, self.name)
        return getattr(model if self.layer is None else model.layers[self.layer], self.name)

    def in_system(self, system: System) -> Array:
        if self.of_training:
            return getattr(system.training, self.name)
        if self.layer is None:
            return getattr(system, self.name)
        return (system.widths if self.name == "width" else system.depths)[self.layer]


def read_box(over: Any, model: Model, integer: bool) -> tuple[tuple[Variable, ...], Numbers, Numbers]:
    """The variables, sizes first, and their lower and upper bounds along a last axis."""
    if not isinstance(over, Mapping):
        raise TypeError(f'over must map names to ranges, such as {{"width": (10, 1000)}}, got {over!r:.80}')
    names = [*_RULES, *(() if model.training is None else model.training._numbers())]
    for name in over:
        if name in names:
            continue
        if name in TRAINING_RULES:
            raise ValueError(
                f"over varies {name}, but the model has none: give it a training that sets {name}, such as "
                "GradientFlow(time) or SGD(steps, learning_rate, batch_size)"
            )
        raise ValueError(f"over cannot vary {name!r}: choose from {', '.join(names)}")
    variables = []
    bounds = []
    for name in dict.fromkeys(name for name in (*SIZES, *names) if name in over):
        ranges = _for_each_layer(name, over[name], model) if name in ("width", "depth") else {None: over[name]}
        for layer, pair in ranges.items():
            variables.append(Variable(name, layer))
            bounds += _read_range(variables[-1], pair, whole=integer and name in SIZES)
    if not variables:
        raise ValueError("over is empty, so there is nothing to optimize: give at least one range")
    xp = namespace(bounds)
    stacked = xp.stack(xp.broadcast_arrays(*bounds), axis=-1)
    return tuple(variables), stacked[..., ::2], stacked[..., 1::2]


def is_box(variables: tuple[Variable, ...], low: Array, high: Array) -> Array:
    """Whether traced bounds are allowed."""
    pairs = jnp.stack([low, high], axis=1)
    allowed = jnp.stack([variable.rule.holds(pair) for variable, pair in zip(variables, pairs, strict=True)])
    return allowed.all() & (low <= high).all()


def _for_each_layer(name: str, ranges: Any, model: Model) -> dict[int | None, Any]:
    if not model.layers:
        raise ValueError(f"over varies {name}, but this {type(model).__name__} model has no hidden layers")
    if not isinstance(ranges, list | tuple) or not all(r is None or isinstance(r, list | tuple) for r in ranges):
        return dict.fromkeys(range(len(model.layers)), ranges)
    if len(ranges) != len(model.layers):
        raise ValueError(
            f"over[{name!r}] must list a range or None for each of the {len(model.layers)} layers, got {len(ranges)}"
        )
    return {index: pair for index, pair in enumerate(ranges) if pair is not None}


def _read_range(variable: Variable, pair: Any, whole: bool) -> list[Numbers]:
    label = variable.name if variable.layer is None else f"{variable.name} of layer {variable.layer + 1}"
    try:
        low, high = pair
    except (TypeError, ValueError):
        raise TypeError(f"the range for {label} must be a pair (low, high), got {pair!r:.80}") from None
    low, high = (numbers(f"the bounds on {label}", bound, variable.rule) for bound in (low, high))
    first, last = (namespace(low).ceil(low), namespace(high).floor(high)) if whole else (low, high)
    if is_concrete(low, high) and np.any(first > last):
        holds = "holds no whole number" if np.all(low <= high) else "is empty"
        raise ValueError(f"the range for {label} {holds}: got low {low} and high {high}")
    return [first, last]


def with_values(model: Model, variables: tuple[Variable, ...], values: Numbers) -> Model:
    """The model with its own variables set from the last axis of `values`."""
    own = [index for index, variable in enumerate(variables) if variable.name != "n_samples"]
    return eqx.tree_at(lambda m: [variables[i].in_model(m) for i in own], model, [values[..., i] for i in own])


def system_with(system: System, variables: tuple[Variable, ...], values: Array) -> System:
    """The system at one point, with the variables set."""
    changes = {}
    for index, variable in enumerate(variables):
        if variable.of_training:
            changes["training"] = changes.get("training", system.training)._with(**{variable.name: values[index]})
        elif variable.layer is None:
            changes[variable.name] = values[index]
        else:
            field = "widths" if variable.name == "width" else "depths"
            before = changes.get(field, getattr(system, field))
            changes[field] = jnp.where(np.arange(before.size) == variable.layer, values[index], before)
    return replace(system, **changes)
