"""The two steps of evaluating a jaxpr: reading an operand, and applying an equation."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn, Literal, Var
from jax.typing import ArrayLike


def read(atom: Var | Literal, values: Mapping[Var, ArrayLike]) -> ArrayLike:
    """A variable's value, or a copy of a scalar, so that compiled code keeps nothing of the caller's.

    While JAX's conversion of a NumPy array is alive, JAX reuses it, even after the precision has changed.
    """
    if not isinstance(atom, Literal):
        return values[atom]
    return atom.val if jax.typeof(atom.val).weak_type else np.array(atom.val)


def apply(equation: JaxprEqn, operands: Sequence[ArrayLike]) -> list[Array]:
    """The equation's results for these operands."""
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return list(results) if primitive.multiple_results else [results]


def type_of(atom: Var | Literal) -> jax.ShapeDtypeStruct:
    """The shape and dtype of a variable or a scalar."""
    aval = atom.aval
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)  # pyright: ignore
