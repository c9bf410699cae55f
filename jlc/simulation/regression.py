"""A Bayesian linear regression on given rows, and its fits. Nothing here knows where the rows came from."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Floats, matmul


class Regression(NamedTuple):
    """Labels ≈ inputs·w, for weights w = mixing·v and a readout v with a standard normal prior."""

    inputs: Floats
    labels: Floats
    mixing: Floats
    """A matrix whose first `rank` rows span the others, or its diagonal, with any zeros last."""
    rank: Array
    test: Array | None = None
    """Rows on which predictions are measured, so that a mean square is ‖test·w‖². `None` is the identity."""
    hidden_variance: Array | float = 0.0
    """The prior variance of a prediction along directions that `mixing` omits, since no input reaches them."""
    unlearnable: Array | float = 0.0
    """The part of the test error that no weights can change."""

    def features(self, rows: Floats) -> Floats:
        """rows·mixing"""
        return rows * self.mixing if self.mixing.ndim == 1 else matmul(rows, self.mixing)

    def weights(self, readouts: Floats) -> Floats:
        """mixing·v, for each row v."""
        return readouts * self.mixing if self.mixing.ndim == 1 else matmul(readouts, self.mixing.T)

    def predictions(self, weights: Floats) -> Floats:
        """test·w, for each row w."""
        return weights if self.test is None else matmul(weights, self.test.T)

    def mean_squares(self, weights: Floats) -> Array:
        """‖test·w‖², for each row w."""
        return squared_norms(self.predictions(weights))

    def prior_variance(self) -> Array:
        """The variance of a prediction before any data."""
        outputs = self.mixing if self.test is None else self.features(self.test)
        return squared_norms(outputs).sum() + self.hidden_variance

    def mixing_matrix(self) -> Floats:
        return jnp.diag(self.mixing) if self.mixing.ndim == 1 else self.mixing

    def leading_rows(self, count: int) -> tuple[Array, Array]:
        """The first `count` rows of `mixing` with zeros past its rank, and which are not zeros."""
        is_kept = jnp.arange(count) < self.rank
        rows = jnp.eye(count, len(self.mixing)) * self.mixing if self.mixing.ndim == 1 else self.mixing[:count]
        return is_kept[:, None] * rows, is_kept


class Fits(NamedTuple):
    """Ridge fits to prefixes of the rows, with one entry for each sample count."""

    weights: Floats
    spread: Floats
    """The posterior variance of a prediction, for a prior variance of 1."""
    norms: Array
    """‖v‖², at ridge 0 and below the rank. Elsewhere just some positive number."""
    rounding: Array
    """An estimate of the error that rounding leaves in a prediction, relative to the labels."""
    accurate: Array

    @staticmethod
    def missing(problem: Regression) -> "Fits":
        """Stands for one fit that was not made."""
        one = jnp.ones(())
        return Fits(jnp.zeros(len(problem.mixing)), spread=one, norms=one, rounding=one, accurate=jnp.array(False))


def squared_norms(rows: Floats) -> Array:
    """Over the last axis. On a CPU, XLA runs this product much faster than a sum.

    It is also safer. XLA 0.10.2 can fuse a sum with the product that feeds it, and then gets long sums wrong.
    """
    return matmul(rows**2, jnp.ones(rows.shape[-1]))


def prefixes(counts: Floats, length: int) -> Array:
    """For each count, a row of that many ones and then zeros."""
    return (jnp.arange(length) < counts[..., None]).astype(float)
