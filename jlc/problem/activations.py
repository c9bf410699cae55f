"""The elementwise function of a nonlinear layer."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, is_concrete
from jlc.problem.functions import checked_function, traced_function
from jlc.runtime.programs import Program

Activation = Callable[[Array], Array]

NAMED: dict[str, Activation] = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "erf": jax.lax.erf,
    "gelu": partial(jax.nn.gelu, approximate=False),
}
MOST_DEPTH = 1000


@jax.tree_util.register_static
class Named(str):
    """One of `NAMED`: a string that is part of a pytree's structure, and not a leaf."""

    def __call__(self, x: Array) -> Array:
        return NAMED[self](x)


ScalarFunction = Named | Program[Array]
"""An activation as compiled code takes it. Only a program that holds no caller's function can be stored."""


def checked_activation(activation: object, name: str = "activation") -> Activation:
    """The activation as a pytree."""
    allowed = f"{name} must be None, {', '.join(map(repr, NAMED))} or an elementwise JAX function"
    if isinstance(activation, str):
        if activation not in NAMED:
            raise ValueError(f"{allowed}, got {activation!r:.80}")
        return Named(activation)
    return checked_function(activation, allowed)


def greatest_depth(depth: Floats) -> int:
    """How many layers a nonlinear layer's `depth` can stand for."""
    if not is_concrete(depth):
        raise TypeError("the depth of a nonlinear layer cannot be traced: pass a whole number, or an array of them")
    depth = np.asarray(depth)
    wrong = (depth != np.rint(depth)) | (depth > MOST_DEPTH)
    if wrong.any():
        raise ValueError(
            f"the depth of a nonlinear layer must be a whole number up to {MOST_DEPTH}, got {depth[wrong].flat[0]:g}"
        )
    return int(depth.max(initial=0))


def as_program(activation: Activation) -> ScalarFunction:
    """The activation of one number as a pytree, with whatever it closes over as leaves."""
    return activation if isinstance(activation, Named) else traced_function(activation)


def elementwise(function: ScalarFunction, x: Array) -> Array:
    """The activation of every entry."""
    return jax.vmap(function)(x.ravel()).reshape(x.shape)
