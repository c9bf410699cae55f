"""A caller's function as a pytree, so that compiled code is reused by what it computes.

The identity of the Python function would not do: each lambda is new, and what a function closes over
can change. So it is traced on every call, which takes about 5 ms for a `predict`, since the jitted
functions inside are not traced again.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun
from jax.typing import ArrayLike

from jlc.numerics.arrays import Treedef
from jlc.runtime.equations import apply, read, type_of
from jlc.runtime.keys import Key, key_of

Result = TypeVar("Result")


@dataclass(frozen=True)
class Computation:
    """Equal computations give the same results from the same constants and arguments."""

    key: Key = field(repr=False)
    arguments: Treedef
    results: Treedef
    """The structures of the two pytrees."""
    jaxpr: ClosedJaxpr = field(compare=False, repr=False)
    """Takes the constants, then the leaves of the arguments."""

    def input_types(self) -> tuple[list[jax.ShapeDtypeStruct], tuple[object, ...]]:
        """The constants and the arguments, with a `ShapeDtypeStruct` for each array."""
        types = [type_of(variable) for variable in self.jaxpr.jaxpr.invars]
        split = len(types) - self.arguments.num_leaves
        return types[:split], self.arguments.unflatten(types[split:])


class Program(eqx.Module, Generic[Result]):
    """A traced function. Its leaves are the arrays that it closes over; concrete scalars are part of its code."""

    constants: list[jax.Array | np.ndarray]
    computation: Computation = eqx.field(static=True)

    def __call__(self, *arguments: object) -> Result:
        """The function's result, for arguments with the shapes and dtypes of the examples."""
        leaves = self.computation.arguments.flatten_up_to(arguments)
        results = jaxpr_as_fun(self.computation.jaxpr)(*self.constants, *leaves)
        return self.computation.results.unflatten(map(jnp.asarray, results))

    def result_types(self) -> Result:
        """The result, with a `ShapeDtypeStruct` for each array."""
        return self.computation.results.unflatten(map(type_of, self.computation.jaxpr.jaxpr.outvars))


def trace(fn: Callable[..., Result], *examples: object, orders: int = 4) -> Program[Result]:
    """Run the Python of `fn` once, on pytrees of arrays or of `ShapeDtypeStruct`s.

    If `fn` has custom rules, the program can be differentiated `orders` times. Each order takes a trace of each rule.

    >>> one, other = (trace(lambda x, w=np.full(3, w): w @ x, np.ones(3)) for w in (1.0, 2.0))
    >>> one.computation == other.computation, float(other(np.ones(3)))
    (True, 6.0)
    """
    # JAX remembers the trace of a function that it has seen, and so would miss a change to what it closes over.
    closed, result = jax.make_jaxpr(lambda *arguments: fn(*arguments), return_shape=True)(*examples)
    key = key_of(closed.jaxpr, orders)

    def detached(*inputs: object) -> list[ArrayLike]:
        leaves = jax.tree.leaves(inputs)
        if key.orders is not None:
            leaves = [_up_to_order(key.orders, x) if jnp.issubdtype(x.dtype, np.inexact) else x for x in leaves]
        return _replay(closed.jaxpr, leaves)

    jaxpr = jax.make_jaxpr(detached)(closed.consts, examples)
    computation = Computation(key, jax.tree.structure(examples), jax.tree.structure(result), jaxpr)
    return Program(list(closed.consts), computation)


def _replay(jaxpr: Jaxpr, inputs: list[Array]) -> list[ArrayLike]:
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))
    for equation in jaxpr.eqns:
        results = apply(equation, [read(atom, values) for atom in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom, values) for atom in jaxpr.outvars]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _up_to_order(order: int, x: Array) -> Array:
    """The identity, with only so many derivatives. A higher one might be that of another function with this key."""
    return x


@_up_to_order.defjvp
def _up_to_order_jvp(order: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    if order == 0:
        raise ValueError(
            "too high a derivative of an activation, metric or cost that has a custom rule, as jax.nn.relu has: "
            "wrap it in jax.jit, once, and pass that function"
        )
    return _up_to_order(order - 1, *primals), tangents[0]
