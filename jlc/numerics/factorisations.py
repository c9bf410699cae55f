"""Matrix factorisations that are safe under `vmap`.

On a CPU, two batched LAPACK calls that run at once can each wait for the other's threads.
So there a batch is factorised one matrix at a time.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap

from jlc.numerics.arrays import Tree, matmul


def unbatched_on_cpu(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`function` of matrices, which on a CPU takes a batch one matrix at a time."""

    @jax.custom_jvp
    def wrapped(*matrices: Array) -> Tree:
        return jax.lax.platform_dependent(*matrices, cpu=sequential_vmap(function), default=function)

    @wrapped.defjvp
    def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Tree, Tree]:
        # JAX's rule for QR leaves its products at the default precision, which on a GPU has ten bits.
        with jax.default_matmul_precision("highest"):
            return jax.jvp(function, primals, tangents)

    return wrapped


def _cholesky(matrix: Array) -> Array:
    return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)


def _solve_lower(triangle: Array, right: Array) -> Array:
    return jax.lax.linalg.triangular_solve(triangle, right, left_side=True, lower=True)


def _solve_positive_definite(matrix: Array, vector: Array) -> Array:
    triangle = _cholesky(matrix)
    halfway = _solve_lower(triangle, vector[:, None])
    return jax.lax.linalg.triangular_solve(triangle, halfway, left_side=True, lower=True, transpose_a=True)[:, 0]


cholesky = unbatched_on_cpu(_cholesky)
solve_positive_definite = unbatched_on_cpu(_solve_positive_definite)
solve_lower = unbatched_on_cpu(_solve_lower)
thin_qr = unbatched_on_cpu(lambda matrix: tuple(jnp.linalg.qr(matrix)))
triangular_factor = unbatched_on_cpu(lambda matrix: jnp.linalg.qr(matrix, mode="r"))
thin_svd = unbatched_on_cpu(lambda matrix: tuple(jnp.linalg.svd(matrix, full_matrices=False)))
symmetric_eigenvectors = unbatched_on_cpu(lambda matrix: tuple(jnp.linalg.eigh(matrix)))
_inverse_cholesky = unbatched_on_cpu(lambda matrix: _solve_lower(_cholesky(matrix), jnp.eye(len(matrix))))


@jax.custom_jvp
def whitener(matrix: Array) -> Array:
    """L⁻¹ for matrix = LLᵀ, or zeros if it is not positive definite. Its leading blocks whiten the matrix's."""
    inverse = _inverse_cholesky(matrix)
    return jnp.where(jnp.isfinite(inverse[-1, -1]), inverse, 0)


@whitener.defjvp
def _whitener_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = whitener(*primals)
    change = matmul(inverse, matmul(tangents[0], inverse.T))
    lower_half = jnp.tri(len(inverse)) - jnp.eye(len(inverse)) / 2
    return inverse, -matmul(change * lower_half, inverse)
