"""Keep XLA from compiling one computation many times.

It copies a chain of cheap operations into every kernel that uses the result, but stops at a barrier or a quotient.
jaxlib 0.10 drops barriers before it fuses, so a number is divided by 1 instead.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Tree


def computed_once(tree: Tree) -> Tree:
    """The same arrays, each from a kernel of its own."""
    return jax.tree.map(_leaf, tree)


def _leaf(x: Array) -> Array:
    x = jnp.asarray(x)
    if x.dtype.kind == "f":
        return _divided_by_one(x)
    if x.dtype.kind == "c":
        return jax.lax.complex(_divided_by_one(x.real), _divided_by_one(x.imag))
    if x.dtype.kind == "i":
        # A status, which a float holds exactly.
        return _divided_by_one(x.astype(jnp.float32)).astype(x.dtype)
    return jax.lax.optimization_barrier(x)


@jax.custom_jvp
def _divided_by_one(x: Array) -> Array:
    return jax.lax.div(x, _opaque_one(x))


@_divided_by_one.defjvp
def _divided_by_one_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    x = _divided_by_one(*primals)
    return x, jax.lax.div(tangents[0], _opaque_one(x))


def _opaque_one(x: Array) -> Array:
    """1 unless x is NaN, which the compiler cannot rule out."""
    return jax.lax.select(jax.lax.ne(x, x), jax.lax.full_like(x, 2), jax.lax.full_like(x, 1))
