"""From covariance matrices to eigenvalues, by paper B's Lemma II.1.

With Γ = LLᵀ, weights of covariance Γ on data of covariance Σ act as white weights on data of
covariance LᵀΣL, which has the spectrum of Γ^½ΣΓ^½. The teacher w becomes L⁻¹w.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jlc.numerics.arrays import Floats, is_concrete, matmul, namespace, product
from jlc.numerics.eigen import aligned, has_repeats, negative_tolerance, semidefinite_eigh
from jlc.numerics.factorisations import cholesky, whitener
from jlc.numerics.marks import mark
from jlc.numerics.rounding import given_epsilon
from jlc.problem.checks import FINITE, NON_NEGATIVE, POSITIVE, check_some_positive, checked_length, numbers


class Diagonalised(NamedTuple):
    """A problem in the eigenbasis."""

    values: Floats
    teacher: Floats | None
    """Its coordinate, or root mean square, along each eigenvalue."""
    test_covariance: Floats | None
    test_teacher: Floats | None


class _Problem(NamedTuple):
    """In the original coordinates. Each matrix may be its diagonal."""

    covariance: Floats
    prior: Floats | None
    teacher: Floats | None
    test_covariance: Floats | None
    test_teacher: Floats | None


def checked_covariance(name: str, covariance: ArrayLike) -> Floats:
    """A positive semidefinite matrix, its diagonal, or one number for all of that."""
    if np.ndim(covariance) < 2:
        checked = numbers(name, covariance, NON_NEGATIVE)
        return checked_length(name, checked) if checked.ndim else checked
    matrix = _square(name, covariance)
    if is_concrete(matrix):
        _check_semidefinite(name, np.linalg.eigvalsh(matrix), given_epsilon(covariance))
    return matrix


def diagonalise(
    covariance: ArrayLike,
    teacher: ArrayLike | None,
    prior: ArrayLike | None,
    prior_name: str,
    test_covariance: Floats | None = None,
    test_teacher: Floats | None = None,
) -> Diagonalised:
    """Change to the eigenbasis. The test covariance and teacher are already checked, and are carried along."""
    epsilon = max(given_epsilon(covariance), given_epsilon(prior))
    covariance = _square("covariance", covariance)
    size = len(covariance)
    if covariance.ndim == 1:
        covariance = numbers("covariance", covariance, NON_NEGATIVE)
    if teacher is not None:
        teacher = checked_length("teacher", _listed(numbers("teacher", teacher, FINITE), size), size)
    if prior is not None:
        prior = _checked_prior(prior_name, prior, size)
    if test_covariance is not None:
        test_covariance = _listed(test_covariance, size)
    if test_teacher is not None:
        test_teacher = _listed(test_teacher, size)

    problem = _Problem(covariance, prior, teacher, test_covariance, test_teacher)
    is_diagonal = covariance.ndim == 1 and (prior is None or prior.ndim == 1)
    result = _rescale(problem) if is_diagonal else _rotate(problem, epsilon)
    check_some_positive("covariance", result.values)
    return result


def _rescale(problem: _Problem) -> Diagonalised:
    """For a diagonal Σ and Γ."""
    covariance, prior, teacher, test_covariance, test_teacher = problem
    if prior is None:
        return Diagonalised(covariance, teacher, test_covariance, test_teacher)
    root = prior**0.5
    if test_covariance is not None:
        if test_covariance.ndim == 1:
            test_covariance = test_covariance * prior
        elif teacher is None:
            # An averaged teacher sees only the diagonal.
            test_covariance = test_covariance.diagonal() * prior
        else:
            test_covariance = root[:, None] * test_covariance * root
    if test_teacher is not None:
        test_teacher = test_teacher / root
    teacher = (1 if teacher is None else teacher) / root
    return Diagonalised(covariance * prior, teacher, test_covariance, test_teacher)


def _rotate(problem: _Problem, epsilon: float) -> Diagonalised:
    """With V the eigenvectors of LᵀΣL, a teacher becomes VᵀL⁻¹w and a test covariance VᵀLᵀΣ′LV."""
    covariance, prior, teacher, test_covariance, test_teacher = problem
    covariance = _full(covariance)
    # Columns whose outer products sum to the teacher's second moment.
    columns = np.eye(len(covariance)) if teacher is None else teacher[:, None]
    root = None
    if prior is not None:
        root, inverse_root = _roots(_full(prior))
        columns = product(inverse_root, columns)
        if test_covariance is not None:
            test_covariance = _congruent(root, _full(test_covariance))
        if test_teacher is not None:
            test_teacher = product(inverse_root, test_teacher)

    known = semidefinite_eigh(covariance, root, epsilon)
    if is_concrete(covariance):
        as_given = known.values if root is None else np.linalg.eigvalsh(covariance)
        _check_semidefinite("covariance", np.asarray(as_given), epsilon)
    if is_concrete(known):
        values, vectors, _ = known
    else:
        matrix = jnp.asarray(covariance if root is None else _congruent(root, covariance))
        if test_covariance is not None or test_teacher is not None:
            # Among equal eigenvalues, a shift can tell the directions apart that the derivative leaves out.
            matrix = mark(matrix, ~has_repeats(known), matrix)
        values, vectors = aligned(matrix, matmul(columns, columns.T), known)
    values = values[::-1]
    vectors = vectors[:, ::-1]

    if test_covariance is not None:
        test_covariance = _congruent(vectors, _full(test_covariance))
    if test_teacher is not None:
        test_teacher = product(vectors.T, test_teacher)
    if teacher is None and prior is None:
        return Diagonalised(values, None, test_covariance, test_teacher)
    projected = product(vectors.T, columns)
    if teacher is not None:
        return Diagonalised(values, projected[:, 0], test_covariance, test_teacher)
    root_mean_squares = (projected**2).sum(1) ** 0.5
    if test_covariance is not None:
        # The averaged teacher's correlations, which its root mean squares alone would lose.
        correlations = product(projected, projected.T) / (root_mean_squares[:, None] * root_mean_squares)
        test_covariance = test_covariance * correlations
    return Diagonalised(values, root_mean_squares, test_covariance, test_teacher)


def _roots(prior: Floats) -> tuple[Floats, Floats]:
    """L and L⁻¹."""
    if is_concrete(prior):
        root = np.linalg.cholesky(prior)
        return root, np.linalg.inv(root)
    return _root(prior), whitener(prior)


@jax.custom_jvp
def _root(matrix: Array) -> Array:
    return cholesky(matrix)


@_root.defjvp
def _root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """dL = −L·d(L⁻¹)·L. JAX's own rule has triangular solves, which are not safe under `vmap`."""
    root = _root(*primals)
    _, change = jax.jvp(whitener, primals, tangents)
    return root, -matmul(root, matmul(change, root))


def _congruent(basis: Floats, matrix: Floats) -> Floats:
    return product(basis.T, product(matrix, basis))


def _listed(entries: Floats, size: int) -> Floats:
    """One number stands for a list of equal ones."""
    return entries * np.ones(size) if entries.ndim == 0 else entries


def _full(matrix: Floats) -> Floats:
    return namespace(matrix).diag(matrix) if matrix.ndim == 1 else matrix


def _square(name: str, given: ArrayLike) -> Floats:
    """A symmetric matrix, or its diagonal."""
    matrix = numbers(name, given, FINITE)
    is_square = matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1]
    if matrix.size == 0 or not (is_square or matrix.ndim == 1):
        raise ValueError(f"{name} must be a square matrix or its diagonal, got shape {matrix.shape}")
    if is_square and is_concrete(matrix):
        skew = np.abs(matrix - matrix.T)
        if skew.max() > max(given_epsilon(given) ** 0.5, 1e-4) * np.abs(matrix).max():
            i, j = np.unravel_index(skew.argmax(), skew.shape)
            raise ValueError(
                f"{name} must be symmetric, but {name}[{i}, {j}] is {matrix[i, j]:g} "
                f"and {name}[{j}, {i}] is {matrix[j, i]:g}"
            )
    return (matrix + matrix.T) / 2


def _checked_prior(name: str, given: ArrayLike, size: int) -> Floats:
    prior = _square(name, given)
    if len(prior) != size:
        raise ValueError(f"{name} must have the covariance's size, {size}, got {len(prior)}")
    if prior.ndim == 1:
        return numbers(name, prior, POSITIVE)
    if is_concrete(prior):
        try:
            np.linalg.cholesky(prior)
        except np.linalg.LinAlgError:
            least = np.linalg.eigvalsh(prior)[0]
            raise ValueError(f"{name} must be positive definite, but it has the eigenvalue {least:g}") from None
    return prior


def _check_semidefinite(name: str, ascending: np.ndarray, epsilon: float) -> None:
    if ascending[0] < -negative_tolerance(epsilon) * abs(ascending[-1]):
        raise ValueError(f"{name} must be positive semidefinite, but it has the eigenvalue {ascending[0]:g}")
