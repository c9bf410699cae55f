"""Call a compiled program, also under a `grad` that has no `jit` around it.

There JAX would compile the derivative itself, without our options and in every process anew. So we linearise in a
program of our own, and apply the derivative or its transpose in another.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jlc.numerics.arrays import Treedef, is_concrete
from jlc.runtime.compiling import Static, compiled, settings
from jlc.runtime.linear_maps import LinearMap

Result = TypeVar("Result")

_MOST_TRACES = 12


def run(function: Callable[..., Result], *arrays: object, **static: Any) -> Result:
    """`jax.jit(function)(*arrays, **static)`, through `compiled`."""
    traced = [leaf for leaf in jax.tree.leaves(arrays) if not is_concrete(leaf)]
    if traced and is_concrete(jax.lax.stop_gradient(traced)):
        return _differentiated(function, tuple(static.items()), arrays)
    return compiled(function, *arrays, **static)(*arrays)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _differentiated(function: Callable[..., Result], static: Static, arrays: tuple[object, ...]) -> Result:
    options: dict[str, Any] = dict(static)
    return compiled(function, *arrays, **options)(*arrays)


@partial(_differentiated.defjvp, symbolic_zeros=True)
def _differentiated_jvp(
    function: Callable[..., object], static: Static, primals: tuple[object], tangents: tuple[object]
) -> tuple[object, object]:
    moving = {i: leaf for i, leaf in enumerate(jax.tree.leaves(tangents)) if not isinstance(leaf, SymbolicZero)}
    directions = list(moving.values())
    leaves, structure = jax.tree.flatten(primals[0])
    types = tuple((kind.shape, kind.dtype, kind.weak_type) for kind in map(jax.typeof, leaves))
    call = _Call(function, static, structure, types, tuple(moving), repr(settings()))
    if is_concrete(leaves):
        with jax.core.eval_context():
            result, residuals = run(_linearise, leaves, call=call)
        derivative = LinearMap(
            forward=partial(run, _push, residuals, call=call),
            transposed=partial(run, _pull, residuals, call=call),
            result_types=[jax.typeof(leaf).to_tangent_aval() for leaf in _floats(result)],
        )
        moved = iter(derivative(directions))
    else:
        # A higher derivative is JAX's to compile.
        result, residuals = compiled(_linearise, leaves, call=call)(leaves)
        moved = iter(compiled(_push, residuals, directions, call=call)(residuals, directions))
    return result, jax.tree.map(lambda x: next(moved) if _is_float(x) else np.zeros(x.shape, jax.dtypes.float0), result)


class _Call(NamedTuple):
    """All that decides a derivative's programs, so that they are found without tracing."""

    function: Callable[..., object]
    static: Static
    structure: Treedef
    types: tuple[tuple[tuple[int, ...], np.dtype, bool], ...]
    """The shape and dtype of each leaf of the arguments, and whether its type is weak."""
    moving: tuple[int, ...]
    """The leaves that have tangents."""
    settings: Hashable

    def examples(self) -> list[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct(shape, dtype, weak_type=is_weak) for shape, dtype, is_weak in self.types]


@lru_cache(maxsize=_MOST_TRACES)
def _trace(call: _Call) -> tuple[ClosedJaxpr, Treedef]:
    """From the leaves to the result and its derivative, which is a pytree of residuals. All three programs share it."""

    @jax.jit
    def linearised(leaves: list[Array]) -> tuple[object, Callable[..., object]]:
        def moved(*values: Array) -> object:
            changed = dict(enumerate(leaves)) | dict(zip(call.moving, values, strict=True))
            return call.function(*call.structure.unflatten(changed.values()), **dict(call.static))

        return jax.linearize(moved, *(leaves[index] for index in call.moving))

    jaxpr, results = jax.make_jaxpr(linearised, return_shape=True)(call.examples())
    return jaxpr, jax.tree.structure(results)


def _linearise(leaves: list[Array], call: _Call) -> tuple[object, list[Array]]:
    jaxpr, structure = _trace(call)
    result, derivative = structure.unflatten(jaxpr_as_fun(jaxpr)(*leaves))
    return result, jax.tree.leaves(derivative)


def _push(residuals: list[Array], tangents: list[Array], call: _Call) -> list[Array]:
    _, derivative = _trace(call)[1].children()
    return _floats(derivative.unflatten(residuals)(*tangents))


def _pull(residuals: list[Array], cotangents: list[Array], call: _Call) -> Sequence[Array]:
    tangents = [call.examples()[index] for index in call.moving]
    return jax.linear_transpose(partial(_push, residuals, call=call), tangents)(cotangents)[0]


def _floats(tree: object) -> list[Array]:
    return list(filter(_is_float, jax.tree.leaves(tree)))


def _is_float(array: Array) -> bool:
    return jnp.issubdtype(array.dtype, np.inexact)
