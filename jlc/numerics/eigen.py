"""The eigenvalues of a covariance: its rank whatever the units, and derivatives at repeated eigenvalues."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, divide, is_concrete, matmul, namespace, precision, product
from jlc.numerics.factorisations import unbatched_on_cpu
from jlc.numerics.marks import mark
from jlc.numerics.vmapping import any_in_batch

_traced_eigh = unbatched_on_cpu(lambda matrix: tuple(jnp.linalg.eigh(matrix)))
_traced_eigvalsh = unbatched_on_cpu(lambda matrix: jnp.linalg.eigvalsh(matrix))


@unbatched_on_cpu
def _traced_svd(matrix: Array) -> tuple[Array, ...]:
    """By the QR algorithm, which keeps the digits of small singular values. A TPU does not have it."""
    by_qr = partial(jax.lax.linalg.svd, algorithm=jax.lax.linalg.SvdAlgorithm.QR)
    return tuple(jax.lax.platform_dependent(matrix, tpu=jax.lax.linalg.svd, default=by_qr))


class Eigensystem(NamedTuple):
    """Ascending eigenvalues, and their vectors in columns."""

    values: Floats
    vectors: Floats
    error: Floats
    """The eigensolver's absolute error, or 0 if it kept the digits of small eigenvalues too."""


def semidefinite_eigh(covariance: Floats, root: Floats | None, epsilon: float) -> Eigensystem:
    """The eigensystem of Σ, or of rootᵀ·Σ·root, with rounding errors set to zero. It has no derivatives.

    `epsilon` is the precision of the entries. Each is rounded relative to its own size, so the rank is judged on the
    correlation matrix, where units play no part. An eigenvalue too negative for rounding stays as it is.
    """
    xp = namespace(covariance, root)
    if xp is not np:
        covariance, root = jax.lax.stop_gradient((jnp.asarray(covariance), root))
    matrix = covariance if root is None else product(root.T, product(covariance, root))
    values, vectors = _eigh(matrix)
    largest = values[-1]
    plain = Eigensystem(values, vectors, 8 * _arithmetic(matrix) * largest)

    scales = _scales(covariance, epsilon)
    correlation = covariance / scales[:, None] / scales
    plain_rank = _rank(values, epsilon)
    if xp is np and plain_rank == values.size and values[0] > _arithmetic(matrix) ** 0.5 * largest:
        return plain
    scaled_rank = _rank(np.linalg.eigvalsh(correlation) if xp is np else _traced_eigvalsh(correlation), epsilon)
    rank = xp.maximum(plain_rank, scaled_rank)

    # Where the units differ, the least true eigenvalue may have lost half its digits or more, and need not have.
    is_graded = (scales.max() > 2 * scales.min()) | (root is not None)
    is_blurred = values[values.size - xp.maximum(rank, 1)] < _arithmetic(matrix) ** 0.5 * largest
    refines = is_graded & is_blurred & (scaled_rank >= plain_rank)
    found = _replaced_if(refines, lambda: _by_factor(correlation, scales, root, rank), plain)

    is_zero = np.arange(values.size) < values.size - rank
    is_negative = values < -negative_tolerance(epsilon) * xp.abs(largest)
    return found._replace(values=xp.where(is_negative, values, xp.where(is_zero, 0, found.values)))


def negative_tolerance(epsilon: float) -> float:
    """The share of the largest eigenvalue by which rounding may make another negative."""
    return max(64 * epsilon, 1e-6)


def _eigh(matrix: Floats) -> tuple[Floats, Floats]:
    return np.linalg.eigh(matrix) if is_concrete(matrix) else _traced_eigh(matrix)


def _arithmetic(matrix: Floats) -> float:
    return float(np.finfo(np.float64).eps if is_concrete(matrix) else precision().eps)


def _rank(values: Floats, epsilon: float) -> Floats:
    """Rounding the entries moves an eigenvalue by a few ε·‖Σ‖, and the solver by a multiple of that."""
    floor = (4 * epsilon + _arithmetic(values) * values.size**0.5) * values[-1]
    # A matrix that was rounded more coarsely than its type shows it by negative eigenvalues.
    return (values > namespace(values).maximum(floor, -2 * values[0])).sum()


def _scales(covariance: Floats, epsilon: float) -> Floats:
    """The standard deviations, or the largest one for a column whose variance is itself rounding.

    Such is a constant column after centring. It differs from one in tiny units by correlations of rounding size.
    """
    xp = namespace(covariance)
    variances = covariance.diagonal()
    largest = xp.maximum(variances.max(), precision().tiny)
    scales = xp.sqrt(xp.where(variances > 0, variances, largest))
    is_tiny = variances <= 4 * epsilon * largest
    strongest = xp.where(is_tiny, 0, xp.abs(covariance) / scales[:, None] / scales).max(1)
    is_rounding = is_tiny & (strongest > 0) & (strongest < 4 * epsilon**0.5)
    return xp.where(is_rounding, xp.sqrt(largest), scales)


def _by_factor(correlation: Floats, scales: Floats, root: Floats | None, rank: Floats) -> Eigensystem:
    """From the SVD of a factor F, with FFᵀ the matrix. With its largest rows first, that keeps small values' digits."""
    xp = namespace(correlation, root)
    values, vectors = _eigh(correlation)
    kept = np.arange(values.size) >= values.size - rank
    factor = (scales[:, None] * vectors * xp.sqrt(xp.where(kept, xp.abs(values), 0)))[:, ::-1]
    if root is not None:
        factor = product(root.T, factor)
    order = xp.argsort(-xp.abs(factor).max(1))
    left, singular, _ = np.linalg.svd(factor[order]) if xp is np else _traced_svd(factor[order])
    return Eigensystem(singular[::-1] ** 2, left[xp.argsort(order), ::-1], xp.zeros((), singular.dtype))


def _replaced_if(condition: Floats, other: Callable[[], Eigensystem], found: Eigensystem) -> Eigensystem:
    """`other()` is computed only if some matrix of a batch needs it."""
    if is_concrete(condition):
        return other() if condition else found

    def replace() -> Eigensystem:
        return jax.tree.map(lambda new, old: jnp.where(condition, new, old), other(), found)

    return jax.lax.cond(any_in_batch(condition), replace, lambda: found)


@jax.custom_jvp
def aligned(matrix: Array, weight: Array, known: Eigensystem) -> tuple[Array, Array]:
    """Give the `known` eigenvalues and vectors derivatives, for sums of the form tr f(matrix) and tr weight·f(matrix).

    Among equal eigenvalues, the basis is the one that makes `weight` diagonal. Rotations inside
    that space then change neither sum to first order, and are left out of the derivative. To second
    order they matter, but no list of eigenvalues can follow them, so such a derivative is NaN.
    """
    cluster = _clusters(known)
    together = cluster[:, None] == cluster
    blocks = jnp.where(together, matmul(known.vectors.T, matmul(weight, known.vectors)), 0)
    size = jnp.linalg.norm(blocks)
    # The offsets keep the clusters apart and in order.
    _, rotation = _traced_eigh(divide(blocks, size, size > 0) + jnp.diag(3.0 * cluster))
    rotation = jnp.where(together, rotation, 0)
    return matmul(known.values, rotation**2), matmul(known.vectors, rotation)


@aligned.defjvp
def _aligned_jvp(
    primals: tuple[Array, Array, Eigensystem], tangents: tuple[Array, Array, Eigensystem]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    matrix, weight, known = primals
    values, vectors = aligned(*primals)
    cluster = _clusters(known)
    apart = cluster[:, None] != cluster

    # Zero, with NaN for its derivatives in the entries that couple equal nonzero eigenvalues.
    repeated = ~apart & ~np.eye(len(values), dtype=bool) & (known.values > 0)
    basis = jax.lax.stop_gradient(vectors)
    undefined = 0.0
    for operand in matrix, weight:
        coupling = matmul(basis.T, matmul(operand, basis))
        undefined += jnp.where(repeated, mark(coupling, ~repeated, 0.0), 0).sum()

    # First-order perturbation theory: dλᵢ = vᵢᵀ·dΣ·vᵢ, and dvⱼ = Σᵢ vᵢ·(vᵢᵀ·dΣ·vⱼ)/(λⱼ − λᵢ).
    symmetric = (tangents[0] + tangents[0].T) / 2
    change = matmul(vectors.T, matmul(symmetric, vectors)) * (1 + undefined)
    mixing = divide(change, values - values[:, None], apart)
    return (values, vectors), (jnp.diagonal(change), matmul(vectors, mixing))


def has_repeats(known: Eigensystem) -> Array:
    """Whether two eigenvalues are too close for `aligned` to tell apart."""
    return _clusters(known)[-1] < known.values.size - 1


def _clusters(known: Eigensystem) -> Array:
    """Number the runs of eigenvalues that are too close for a divided difference. Zeros are a run of their own."""
    values = known.values
    previous = jnp.append(values[0], values[:-1])
    resolution = precision().eps ** 0.5 * jnp.abs(values) + jnp.where(previous > 0, known.error, 0)
    return jnp.cumsum(values - previous > resolution)
