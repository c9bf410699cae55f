"""Matrices of a few rows, in plain arithmetic that vectorises over a batch. LAPACK would take them one at a time."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def inverse(matrix: Array) -> Array:
    """By Gauss–Jordan elimination without pivoting, which suits a matrix whose leading minors are far from 0."""
    size = len(matrix)
    rows = jnp.hstack([matrix, jnp.eye(size)])
    for index in range(size):
        pivot_row = rows[index] / rows[index, index]
        rows = jnp.where(np.arange(size)[:, None] == index, pivot_row, rows - rows[:, index, None] * pivot_row)
    return rows[:, size:]


def growth_rate(matrix: Array) -> Array:
    """A bound, within a factor of 2, on the real parts of a 3×3 matrix's eigenvalues. It is 0 if all are negative.

    By Routh and Hurwitz, the roots of x³ + a·x² + b·x + c have negative real parts if a > 0, c > 0 and a·b > c.
    """
    (m11, m12, m13), (m21, m22, m23), (m31, m32, m33) = matrix
    rates = np.append(0, 2.0 ** np.arange(-20, 11))
    # The diagonal of rate·I − matrix, for each rate.
    d1 = rates - m11
    d2 = rates - m22
    d3 = rates - m33
    a = d1 + d2 + d3
    b = d1 * d2 + d1 * d3 + d2 * d3 - m12 * m21 - m13 * m31 - m23 * m32
    c = d1 * (d2 * d3 - m23 * m32) - d2 * m13 * m31 - d3 * m12 * m21 - m12 * m23 * m31 - m13 * m21 * m32
    return jnp.where((a > 0) & (c > 0) & (a * b > c), rates, rates[-1]).min()
