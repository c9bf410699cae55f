"""What a training's optax step allows the simulator, read from the step's equations.

Two shortcuts do not hold for every optimiser. One run gives a whole curve only if the step does not depend on
the total number of steps, as it does under a schedule. And a linear network can be trained along its singular
vectors only if the step commutes with rotations, as momentum does and Adam does not.
"""

from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn, subjaxprs

from jlc.numerics.arrays import precision
from jlc.numerics.records import core_ndims
from jlc.problem.training import Training

_WIDTH = 1009
"""Of the readout whose step is traced. No other axis is likely to have this length."""
_SUMS = frozenset({"add", "add_any", "sub", "neg", "convert_element_type", "copy"})


class Traits(NamedTuple):
    """What the planner needs to know of a training."""

    is_flow: bool
    reads_clock: bool
    commutes_with_rotations: bool


def traits_of(training: Training) -> Traits:
    """They depend on the training's class and on which fields it has, and not on its numbers."""
    leaves, structure = jax.tree.flatten(training)
    at_one_point = tuple(
        jax.ShapeDtypeStruct(np.shape(leaf) if ndim is None else (), jax.dtypes.result_type(leaf))
        for leaf, ndim in zip(leaves, core_ndims(training), strict=True)
    )
    return _traits(structure, at_one_point, precision().dtype)


@lru_cache(maxsize=64)
def _traits(structure: Hashable, leaves: tuple[jax.ShapeDtypeStruct, ...], dtype: np.dtype) -> Traits:
    def step(training: Training, weight_decay: Array, gradient: Array, readout: Array) -> object:
        optimiser = training.optax(weight_decay)
        return None if optimiser is None else optimiser.update(gradient, optimiser.init(readout), readout)

    scalar = jax.ShapeDtypeStruct((), dtype)
    vector = jax.ShapeDtypeStruct((_WIDTH,), dtype)
    jaxpr = jax.make_jaxpr(step)(jax.tree.unflatten(structure, leaves), scalar, vector, vector).jaxpr

    variables = jax.tree.unflatten(structure, jaxpr.invars[: len(leaves)])
    clock = getattr(variables, variables.clock)
    return Traits(
        is_flow=not jaxpr.outvars,
        reads_clock=any(operand is clock for equation in jaxpr.eqns for operand in equation.invars),
        commutes_with_rotations=all(map(_combines_vectors_linearly, _innermost_equations(jaxpr))),
    )


def _innermost_equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    for equation in jaxpr.eqns:
        bodies = list(subjaxprs(jaxpr.replace(eqns=[equation])))
        if not bodies:
            yield equation
        for body in bodies:
            yield from _innermost_equations(body)


def _combines_vectors_linearly(equation: JaxprEqn) -> bool:
    """Whether it at most adds vectors, or scales one. Anything else is taken not to commute, which only costs time."""
    is_vector = [_WIDTH in getattr(operand.aval, "shape", ()) for operand in equation.invars]
    name = equation.primitive.name
    if not any(is_vector):
        return True
    if name == "mul":
        return not all(is_vector)
    if name == "div":
        return not is_vector[1]
    return name in _SUMS and all(is_vector)
