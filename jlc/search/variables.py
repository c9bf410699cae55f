"""What a search may change, read from `over`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Numbers, is_concrete, namespace
from jlc.problem.checks import NON_NEGATIVE, POSITIVE, numbers
from jlc.problem.models import Model
from jlc.problem.training import RULES as TRAINING
from jlc.theory.system import System

# In the order in which a search for whole numbers rounds them.
_RULES = {
    "depth": NON_NEGATIVE,
    "width": POSITIVE,
    "n_samples": POSITIVE,
    "batch_size": TRAINING["batch_size"],
    "steps": TRAINING["steps"],
    "ridge": NON_NEGATIVE,
    "prior_variance": POSITIVE,
    "time": TRAINING["time"],
    "learning_rate": TRAINING["learning_rate"],
}
SIZES = ("depth", "width", "n_samples", "batch_size", "steps")


class Variable(NamedTuple):
    """One free number. `layer` is an index for a width or a depth."""

    name: str
    layer: int | None

    def in_model(self, model: Model) -> Numbers:
        if self.name in TRAINING:
            return getattr(model.training, self.name)
        return getattr(model if self.layer is None else model.layers[self.layer], self.name)

    def in_system(self, system: System) -> Array:
        if self.name in TRAINING:
            return getattr(system.training, self.name)
        return getattr(system, self.name) if self.layer is None else getattr(system, self.name + "s")[self.layer]


def read_box(over: Any, model: Model, integer: bool) -> tuple[tuple[Variable, ...], Numbers, Numbers]:
    """The variables, and their lower and upper bounds along a last axis."""
    if not isinstance(over, Mapping):
        raise TypeError(f'over must map names to ranges, such as {{"width": (10, 1000)}}, got {over!r:.80}')
    for name in over:
        if name not in _RULES:
            raise ValueError(f"over cannot vary {name!r}: choose from {', '.join(_RULES)}")
        if name in TRAINING and getattr(model.training, name, None) is None:
            example = "GradientFlow(time)" if name == "time" else "SGD(steps, learning_rate, batch_size)"
            raise ValueError(f"over varies {name}, but the model has none: give it training={example}")
    variables, bounds = [], []
    for name in (name for name in _RULES if name in over):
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
    bounds = jnp.stack([low, high], axis=1)
    return (
        jnp.stack([_RULES[v.name].holds(pair) for v, pair in zip(variables, bounds, strict=True)]).all()
        & (low <= high).all()
    )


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
    low, high = (numbers(f"the bounds on {label}", bound, _RULES[variable.name]) for bound in (low, high))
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
    for index, (name, layer) in enumerate(variables):
        if name in TRAINING:
            changes["training"] = changes.get("training", system.training)._with(**{name: values[index]})
        elif layer is None:
            changes[name] = values[index]
        else:
            before = changes.get(name + "s", getattr(system, name + "s"))
            changes[name + "s"] = jnp.where(np.arange(before.size) == layer, values[index], before)
    one_pass = system.one_pass and "n_samples" not in changes
    no_decay = one_pass or (system.no_decay and not system.one_pass and "ridge" not in changes)
    return replace(system, **changes, one_pass=one_pass, no_decay=no_decay)
