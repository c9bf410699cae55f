"""A caller's function of one number: an activation, a link, a kernel or a schedule."""

from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import precision
from jlc.runtime.programs import Program, trace

Function = Callable[[Array], Array]


def checked_function(function: object, allowed: str) -> Function:
    """The function as a pytree. One that is a pytree already, such as an Equinox module, keeps its leaves.

    `allowed` begins the message of an error.
    """
    if not callable(function):
        raise TypeError(f"{allowed}, got {function!r:.80}")
    try:
        result = jax.eval_shape(lambda x: function(x), _one_number())
    except (TypeError, ValueError, IndexError) as error:
        raise TypeError(f"{allowed}, but {function!r:.80} fails on one traced number") from error
    if getattr(result, "shape", None) != () or result.dtype.kind == "c":
        raise TypeError(f"{allowed}, but {function!r:.80} turns one number into {result}")
    is_leaf = jax.tree_util.all_leaves([function])
    return cast(Function, jax.tree_util.Partial(function) if is_leaf else function)


def traced_function(function: Function) -> Program[Array]:
    """The function with whatever it closes over as leaves, and with floats as its results."""
    number = _one_number()
    return trace(lambda x: jnp.asarray(function(x)).astype(number.dtype), number)


def _one_number() -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((), precision().dtype)
