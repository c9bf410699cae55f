"""Arithmetic on real or complex arrays, in forms that XLA compiles sooner and runs faster than its own."""

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import dot, matmul, precision


def scaled(real: Array, z: Array) -> Array:
    """real·z, in two products and not four."""
    return jax.lax.complex(real * z.real, real * z.imag) if jnp.iscomplexobj(z) else real * z


def reciprocal(z: Array) -> Array:
    """1/z. In float32 the squares could overflow, so there z is first brought near 1."""
    if not jnp.iscomplexobj(z):
        return 1 / z
    unit = jax.lax.stop_gradient(1 / (jnp.abs(z.real) + jnp.abs(z.imag))) if precision().bits < 64 else 1.0
    real = z.real * unit
    imag = z.imag * unit
    norm = unit / (real * real + imag * imag)
    return jax.lax.complex(real * norm, -imag * norm)


def log(z: Array) -> Array:
    """For complex z without the relative accuracy near 1, which a Newton step has no use for."""
    return jax.lax.complex(jnp.log(jnp.abs(z)), jnp.angle(z)) if jnp.iscomplexobj(z) else jnp.log(z)


def size(z: Array) -> Array:
    """Within √2 of |z|."""
    return jnp.abs(z.real) + jnp.abs(z.imag) if jnp.iscomplexobj(z) else jnp.abs(z)


def weighted_sums(weights: Array, *terms: Array) -> list[Array]:
    """Σ weights·term over the last axis, for terms of one shape and dtype, in one pass that stores none of them."""
    if not jnp.iscomplexobj(terms[0]):
        return _sums([weights * term for term in terms])
    parts = _sums([weights * part for term in terms for part in (term.real, term.imag)])
    return [jax.lax.complex(*parts[index : index + 2]) for index in range(0, len(parts), 2)]


def weighted_products(weights: Array, *pairs: tuple[Array, Array]) -> list[Array]:
    """Σ weights·left·right for each pair. Complex ones belong to two ridges, and under `vmap` are matrix products."""
    if jnp.iscomplexobj(pairs[0][1]) and weights.shape[-1] > 1:
        return [_complex_dot(scaled(weights, left), right) for left, right in pairs]
    return weighted_sums(weights, *(left * right for left, right in pairs))


def _complex_dot(left: Array, right: Array) -> Array:
    """As real products, which XLA runs sooner than a complex one. Stacked into one, they would not be vectorised."""
    left, right = jnp.broadcast_arrays(left, right)
    real = dot(left.real, right.real) - dot(left.imag, right.imag)
    return jax.lax.complex(real, dot(left.real, right.imag) + dot(left.imag, right.real))


def real_product(left: Array, right: Array) -> Array:
    """Re(left @ right), for a matrix on the left."""
    return matmul(left.real, right.real) - matmul(left.imag, right.imag)


@jax.custom_jvp
def _sums(terms: list[Array]) -> list[Array]:
    zeros = [jnp.zeros((), term.dtype) for term in terms]
    return jax.lax.reduce(terms, zeros, lambda a, b: list(map(jax.lax.add, a, b)), [terms[0].ndim - 1])


@_sums.defjvp
def _sums_jvp(primals: tuple[list[Array]], tangents: tuple[list[Array]]) -> tuple[list[Array], list[Array]]:
    """JAX's own rule for a joint reduction unrolls it into a tree of slices, and fails on a tangent of zero.

    A `scan` forgets custom rules after one derivative, so no joint reduction may be left for the next.
    """
    return [term.sum(-1) for term in primals[0]], [term.sum(-1) for term in tangents[0]]
