"""The input's sums under a test distribution, with s̃ the diagonal of the test covariance Σ̃.

In `chain.two_point` the input's y = s/(s+κ) becomes s̃·f/κ in the last equation, and the bias becomes

    B̃ = vᵀΣ̃v/n₀        v = S·w̃ − A·w·(1 − f)

where S is the test labels' slope in w̃·x, and A is the training labels' slope times the features' gain on test inputs.
Both are 1 for linear layers and a linear teacher. Where s = 0, f is 1.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide, dot, matmul
from jlc.problem.shifts import ShiftWeights
from jlc.theory.chain.shares import eigenvalue_shares, has_ridge


class TestInput(NamedTuple):
    """The input level at one ridge, on the nodes of a shift. Its κ is h·(1−df)/df."""

    weights: ShiftWeights
    h: Array
    df: Array
    one_minus_df: Array
    rank: Array

    def shares(self) -> tuple[Array, Array]:
        """Q and H of `chain.levels`."""
        share, inverse = eigenvalue_shares(self.weights.nodes * self.weights.scale, self.df, self.h * self.one_minus_df)
        return share, self.h * inverse

    def inverse_kappa(self) -> Array:
        """In the units of the nodes. It multiplies only the derivatives in zero eigenvalues."""
        return divide(self.df * self.weights.scale, self.h * self.one_minus_df, has_ridge(self.one_minus_df))

    def unlearned(self) -> Array:
        """f, laid out as a row of `ShiftWeights`."""
        return jnp.append(
            self.one_minus_df * self.shares()[1], jnp.stack([jnp.ones_like(self.h), -self.inverse_kappa()])
        )

    def variances(self) -> tuple[Array, Array, Array]:
        """The weights for E[s̃·g(s)]/(rank·h): at the nodes, on g(0) and on g′(0)."""
        row = jnp.asarray(self.weights.variances) * (self.weights._factor() / (self.rank * self.h))
        return row[:-2], row[-2], row[-1]

    def mixture(self, second: "TestInput") -> tuple[Array, Array, Array]:
        """`samples`, `layers` and `unseen` of `two_point.Input`."""
        at_nodes, at_zero, slope = self.variances()
        weighted = at_nodes * self.shares()[1]
        second_Q, second_H = second.shares()
        from_zero = divide(slope * second.inverse_kappa(), self.one_minus_df, has_ridge(self.one_minus_df))
        return (
            second.df * dot(weighted, second_Q) + from_zero,
            second.one_minus_df * dot(weighted, second_H),
            at_zero - slope * (self.inverse_kappa() + second.inverse_kappa()),
        )

    def spread(self) -> tuple[Array, Array]:
        """E[s̃·f]/(κ·df): its part along directions that training sees, and `one_minus_df` times the rest."""
        at_nodes, at_zero, slope = self.variances()
        return dot(at_nodes, self.shares()[1]), at_zero - slope * self.inverse_kappa()


def teacher_product(weights: ShiftWeights, first: Array, second: Array) -> Array:
    """(first·w)ᵀΣ̃(second·w)/n₀, for two functions of s that are laid out as rows."""
    if weights.squares.ndim == 2:
        return dot(matmul(weights.squares, first), second) * weights._factor()
    slope = first[-1] * second[-2] + first[-2] * second[-1]
    return dot(weights.squares, jnp.append((first * second)[:-1], slope)) * weights._factor()


def constant_row(weights: ShiftWeights) -> Array:
    """The function 1."""
    return jnp.append(jnp.ones(weights.cross.size - 1), 0)


def shifted_bias(weights: ShiftWeights, unlearned: Array, gain: Array | float, test_slope: Array | float) -> Array:
    """B̃ for a real f, with A as `gain` and S as `test_slope`. With Δ = w̃ − w, v = (A·f + S − A)·w + S·Δ."""
    missed = gain * unlearned + (test_slope - gain) * constant_row(weights)
    moved = test_slope * (2 * dot(weights.cross, missed) + test_slope * weights.constant)
    return jnp.maximum(teacher_product(weights, missed, missed) + weights._factor() * moved, 0)
