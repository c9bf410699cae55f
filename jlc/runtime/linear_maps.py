"""A linear function that JAX can transpose without tracing it, because its transpose is given.

`jax.custom_derivatives.linear_call` would trace both, which takes longer than all the rest of a stored gradient.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.core
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


@dataclass(frozen=True, eq=False)
class LinearMap:
    """Two functions between lists of arrays, which JAX must be able to trace should it need to."""

    forward: Callable[[list[Array]], list[Array]]
    transposed: Callable[[list[Array]], Sequence[Array]]
    result_types: list[jax.core.ShapedArray]

    def __call__(self, arrays: list[Array]) -> list[Array]:
        return _primitive.bind(*arrays, function=self)


def _apply(*arrays: Array, function: LinearMap) -> list[Array]:
    return function.forward(list(arrays))


def _transpose(cotangents: list[Array], *_: object, function: LinearMap) -> Sequence[Array]:
    return function.transposed(list(map(ad.instantiate_zeros, cotangents)))


def _batch(
    arrays: Sequence[Array], axes: Sequence[int | None], *, function: LinearMap
) -> tuple[list[Array], list[int]]:
    results = jax.vmap(function.forward, [list(axes)])(list(arrays))
    return results, [0] * len(results)


_primitive = Primitive("jlc_linear_map")
_primitive.multiple_results = True
_primitive.def_impl(_apply)
_primitive.def_abstract_eval(lambda *_, function: function.result_types)
ad.deflinear2(_primitive, _transpose)
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, mlir.lower_fun(_apply, multiple_results=True))
