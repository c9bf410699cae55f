"""A symmetric eigendecomposition that can be differentiated at repeated eigenvalues."""

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide, matmul


@jax.custom_jvp
def aligned_eigh(matrix: Array, weight: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues and their vectors, for sums of the form tr f(matrix) and tr weight·f(matrix).

    Among equal eigenvalues, the basis is the one that makes `weight` diagonal. Rotations inside
    that space then change neither sum to first order, and are left out of the derivative.
    """
    values, vectors = jnp.linalg.eigh(matrix)
    cluster = _clusters(values)
    projected = matmul(vectors.T, matmul(weight, vectors))
    blocks = jnp.where(cluster[:, None] == cluster, projected, 0)
    size = jnp.linalg.norm(blocks)
    # The offsets keep the clusters apart and in order.
    _, rotation = jnp.linalg.eigh(divide(blocks, size, size > 0) + jnp.diag(3.0 * cluster))
    rotation = jnp.where(cluster[:, None] == cluster, rotation, 0)
    return matmul(values, rotation**2), matmul(vectors, rotation)


@aligned_eigh.defjvp
def _aligned_eigh_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    values, vectors = aligned_eigh(*primals)
    change = matmul(vectors.T, matmul((tangents[0] + tangents[0].T) / 2, vectors))
    cluster = _clusters(jax.lax.stop_gradient(values))
    mixing = divide(change, values - values[:, None], cluster[:, None] != cluster)
    return (values, vectors), (jnp.diagonal(change), matmul(vectors, mixing))


def _clusters(values: Array) -> Array:
    """Number the runs of eigenvalues that are too close for a divided difference."""
    eps = jnp.finfo(values.dtype).eps
    resolution = jnp.sqrt(eps) * jnp.abs(values) + 8 * eps * jnp.abs(values).max()
    return jnp.cumsum(jnp.diff(values, prepend=values[0]) > resolution)
