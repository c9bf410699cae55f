"""From covariance matrices to eigenvalues, by paper B's Lemma II.1.

With Γ = LLᵀ, weights of covariance Γ on data of covariance Σ act as white weights on data of
covariance LᵀΣL, which has the spectrum of Γ^½ΣΓ^½. The teacher w becomes L⁻¹w.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, matmul, namespace, precision
from jlc.numerics.eigen import aligned_eigh, has_repeats
from jlc.numerics.marks import mark
from jlc.problem.checks import FINITE, NON_NEGATIVE, POSITIVE, number_list, numbers


class Diagonalised(NamedTuple):
    """A problem in the eigenbasis."""

    values: Numbers
    teacher: Numbers | None
    """Its coordinate, or root mean square, along each eigenvalue."""
    test_covariance: Numbers | None = None
    test_teacher: Numbers | None = None


def checked_covariance(name: str, covariance: Any) -> Numbers:
    """A positive semidefinite matrix, its diagonal, or one number for all of that."""
    if np.ndim(covariance) < 2:
        checked = numbers(name, covariance, NON_NEGATIVE)
        return number_list(name, checked, NON_NEGATIVE) if checked.ndim else checked
    matrix = _square(name, covariance)
    if is_concrete(matrix):
        _check_semidefinite(name, matrix, _rounding(covariance))
    return matrix


def diagonalise(
    covariance: Any, teacher: Any, prior: Any, prior_name: str, test: tuple[Any, Any] = (None, None)
) -> Diagonalised:
    """Change to the eigenbasis. `test` is a checked test covariance and teacher, to carry along."""
    rounding = max(_rounding(covariance), _rounding(prior))
    covariance = _square("covariance", covariance)
    size = len(covariance)
    test = (test[0], None if test[1] is None else test[1] * np.ones(size))
    if test[0] is not None and test[0].ndim == 0:
        test = (test[0] * np.ones(size), test[1])
    if teacher is not None:
        teacher = numbers("teacher", teacher, FINITE)
        teacher = teacher * np.ones(size) if teacher.ndim == 0 else number_list("teacher", teacher, FINITE, size)
    if prior is not None:
        prior = _square(prior_name, prior)
        if len(prior) != size:
            raise ValueError(f"{prior_name} must have the covariance's size, {size}, got {len(prior)}")
        if prior.ndim == 1:
            prior = numbers(prior_name, prior, POSITIVE)

    if covariance.ndim == 1:
        covariance = numbers("covariance", covariance, NON_NEGATIVE)
        if prior is None:
            return Diagonalised(covariance, teacher, *test)
        if prior.ndim == 1:
            root, (other, moved) = prior**0.5, test
            if other is not None and other.ndim == 2:
                # An averaged teacher sees only the diagonal.
                other = other.diagonal() * prior if teacher is None else root[:, None] * other * root
            elif other is not None:
                other = other * prior
            teacher = (1 if teacher is None else teacher) / root
            return Diagonalised(covariance * prior, teacher, other, None if moved is None else moved / root)

    covariance, prior = _full(covariance), None if prior is None else _full(prior)
    if is_concrete(covariance):
        _check_semidefinite("covariance", covariance, rounding)
    if prior is not None and is_concrete(prior):
        _check_definite(prior_name, prior)
    return _rotate(covariance, teacher, prior, test, rounding)


def _rotate(covariance: Numbers, teacher: Any, prior: Any, test: tuple[Any, Any], rounding: float) -> Diagonalised:
    concrete, (other, moved) = is_concrete(covariance, teacher, prior), test
    xp, dot = (np, np.matmul) if concrete else (jnp, matmul)
    # Columns whose outer products sum to the teacher's second moment.
    columns = np.eye(len(covariance)) if teacher is None else teacher[:, None]
    other, moved = None if other is None else _full(other), None if moved is None else moved[:, None]
    if prior is not None:
        root = xp.linalg.cholesky(prior)
        covariance, other = _congruent(root, covariance), None if other is None else _congruent(root, other)
        columns, moved = _solve(root, columns), None if moved is None else _solve(root, moved)
    if concrete:
        values, vectors = np.linalg.eigh(covariance)
    else:
        if other is not None or moved is not None:
            # Among equal eigenvalues, a shift can tell the directions apart that the derivative leaves out.
            covariance = mark(jnp.asarray(covariance), ~has_repeats(covariance), covariance)
        values, vectors = aligned_eigh(jnp.asarray(covariance), dot(columns, columns.T))

    # Rounding the entries moves an eigenvalue by a few ε·‖Σ‖, and the solver by a multiple of that.
    arithmetic = np.finfo(np.float64).eps if concrete else precision().eps
    floor = (4 * rounding + arithmetic * len(values) ** 0.5) * values.max()
    if concrete:
        # A matrix that was rounded more coarsely than its type shows it by negative eigenvalues.
        floor = max(floor, -2 * values[0])
    negligible = (values <= floor) & (concrete or values >= -16 * floor)
    values = values - xp.where(negligible, values if concrete else jax.lax.stop_gradient(values), 0)

    values, vectors = values[::-1], vectors[:, ::-1]
    other = None if other is None else _congruent(vectors, other)
    moved = None if moved is None else (vectors * moved).sum(0)
    if teacher is None and prior is None:
        return Diagonalised(values, None, other, moved)
    projected = dot(vectors.T, columns)
    if teacher is not None:
        return Diagonalised(values, projected[:, 0], other, moved)
    coordinates = xp.sqrt((projected**2).sum(1))
    if other is not None:
        # The averaged teacher's correlations, which its root mean squares alone would lose.
        other = other * dot(projected, projected.T) / (coordinates[:, None] * coordinates)
    return Diagonalised(values, coordinates, other, moved)


def _congruent(basis: Numbers, matrix: Numbers) -> Numbers:
    return basis.T @ matrix @ basis if is_concrete(basis, matrix) else matmul(basis.T, matmul(matrix, basis))


def _solve(lower: Numbers, columns: Numbers) -> Numbers:
    if is_concrete(lower, columns):
        return np.linalg.solve(lower, columns)
    return jax.scipy.linalg.solve_triangular(lower, columns, lower=True)


def _rounding(matrix: Any) -> float:
    """The precision in which a matrix was given."""
    dtype = getattr(matrix, "dtype", np.dtype(np.float64))
    return float(jnp.finfo(dtype if jnp.issubdtype(dtype, jnp.floating) else np.float64).eps)


def _square(name: str, matrix: Any) -> Numbers:
    tolerance = _rounding(matrix) ** 0.5
    matrix = numbers(name, matrix, FINITE)
    if matrix.size == 0 or matrix.shape not in ((matrix.size,), matrix.shape[:1] * 2) or matrix.ndim == 0:
        raise ValueError(f"{name} must be a square matrix or its diagonal, got shape {matrix.shape}")
    if matrix.ndim == 2 and is_concrete(matrix):
        skew = np.abs(matrix - matrix.T)
        if skew.max() > max(tolerance, 1e-4) * np.abs(matrix).max():
            i, j = np.unravel_index(skew.argmax(), skew.shape)
            raise ValueError(
                f"{name} must be symmetric, but {name}[{i}, {j}] is {matrix[i, j]:g} "
                f"and {name}[{j}, {i}] is {matrix[j, i]:g}"
            )
    return (matrix + matrix.T) / 2


def _full(matrix: Numbers) -> Numbers:
    return namespace(matrix).diag(matrix) if matrix.ndim == 1 else matrix


def _check_semidefinite(name: str, covariance: np.ndarray, rounding: float) -> None:
    values = np.linalg.eigvalsh(covariance)
    if values[0] < -max(64 * rounding, 1e-6) * abs(values[-1]):
        raise ValueError(f"{name} must be positive semidefinite, but it has the eigenvalue {values[0]:g}")


def _check_definite(name: str, matrix: np.ndarray) -> None:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        least = np.linalg.eigvalsh(matrix)[0]
        raise ValueError(f"{name} must be positive definite, but it has the eigenvalue {least:g}") from None
