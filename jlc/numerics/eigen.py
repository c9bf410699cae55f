"""A symmetric eigendecomposition that can be differentiated at repeated eigenvalues."""

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide, matmul
from jlc.numerics.marks import mark


@jax.custom_jvp
def aligned_eigh(matrix: Array, weight: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues and their vectors, for sums of the form tr f(matrix) and tr weight·f(matrix).

    Among equal eigenvalues, the basis is the one that makes `weight` diagonal. Rotations inside
    that space then change neither sum to first order, and are left out of the derivative. To second
    order they matter, but no list of eigenvalues can follow them, so such a derivative is NaN.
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
    frozen = jax.lax.stop_gradient((values, vectors))
    cluster = _clusters(frozen[0])
    apart = cluster[:, None] != cluster
    # Eigenvalues of rounding size count as zero, and the callers keep them there.
    repeated = ~apart & ~jnp.eye(len(values), dtype=bool) & (frozen[0] > 2 * _resolution(frozen[0]))
    couplings = (matmul(frozen[1].T, matmul(matrix, frozen[1])) for matrix in primals)
    undefined = sum(jnp.where(repeated, mark(coupling, ~repeated, 0.0), 0).sum() for coupling in couplings)

    change = matmul(vectors.T, matmul((tangents[0] + tangents[0].T) / 2, vectors)) * (1 + undefined)
    mixing = divide(change, values - values[:, None], apart)
    return (values, vectors), (jnp.diagonal(change), matmul(vectors, mixing))


def has_repeats(matrix: Array) -> Array:
    """Whether two eigenvalues are too close for `aligned_eigh` to tell apart."""
    return _clusters(jnp.linalg.eigvalsh(jax.lax.stop_gradient(matrix)))[-1] < len(matrix) - 1


def _clusters(values: Array) -> Array:
    """Number the runs of eigenvalues that are too close for a divided difference."""
    return jnp.cumsum(jnp.diff(values, prepend=values[0]) > _resolution(values))


def _resolution(values: Array) -> Array:
    eps = jnp.finfo(values.dtype).eps
    return jnp.sqrt(eps) * jnp.abs(values) + 8 * eps * jnp.abs(values).max()
