"""The distribution of a fresh sample's margin h = y·f, and averages over it.

The score f is normal, with the intercept b, the variance Q, and the covariance m with the teacher's output ν. With z
standard normal, each class and each kind of noise adds one component:

    a threshold θ    h = y·b + √Q·z        with the weight Φ(x), x = (m·z/√Q − y·θ)/β, β² = Var(ν | f) + η²
    clusters         h = y·b + m + √Q·z
    real labels      f − y = √(Q + η²)·z, where Q is the variance of f − ν
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import divide, precision
from jlc.numerics.fusion import computed_once
from jlc.theory.losses.problem import LossProblem

_REACH = 10.0


class Noise(NamedTuple):
    """A mixture of normal distributions."""

    shares: Array
    variances: Array

    @staticmethod
    def of(problem: LossProblem) -> "Noise":
        """That of the training labels."""
        if problem.outlier_share is None or problem.outlier_variance is None:
            return Noise(jnp.ones(1), jnp.reshape(problem.noise_variance, 1))
        shares = jnp.stack([1 - problem.outlier_share, problem.outlier_share])
        return Noise(shares, jnp.stack([problem.noise_variance, problem.outlier_variance]))

    def plus(self, variance: Array | float) -> "Noise":
        return self._replace(variances=self.variances + variance)


class Score(NamedTuple):
    """The distribution of f."""

    intercept: Array
    covariance: Array
    variance: Array
    unexplained: Array
    """Var(ν | f)"""


class _Tilt(NamedTuple):
    """x = (slope·z − cut)/blur"""

    slope: Array
    cut: Array
    blur: Array


class Rule(NamedTuple):
    """Nodes and weights, with a row for each component."""

    z: Array
    shortfall: Array
    weights: Array
    pull: Array
    """The weights of a derivative along the teacher's output: ϕ(x)/β in place of Φ(x)."""


class Margins(NamedTuple):
    """Each array has an entry for each component."""

    sign: Array
    share: Array
    mean: Array
    deviation: Array
    goal: float
    """The margin at which the shortfall is 0."""
    tilt: _Tilt | None

    @staticmethod
    def of(problem: LossProblem, score: Score, noise: Noise) -> "Margins":
        """Two symmetric classes count as one."""
        if not problem.has_classes:
            deviation = jnp.sqrt(score.variance + noise.variances)
            return Margins(jnp.ones_like(deviation), noise.shares, jnp.zeros_like(deviation), deviation, 0.0, None)
        signs = jnp.array([1.0] if problem.is_symmetric else [1.0, -1.0])
        deviation = jnp.sqrt(score.variance)
        if problem.class_share is not None:
            share = (1 + signs * (2 * problem.class_share - 1)) / signs.size
            mean = signs * score.intercept + score.covariance
            return Margins(signs, share, mean, jnp.full(signs.size, deviation), 1.0, None)

        assert problem.threshold is not None
        sign = signs.repeat(noise.shares.size)
        share, variance = (jnp.tile(part, signs.size) for part in noise)
        blur = jnp.sqrt(score.unexplained + variance + precision().tiny ** 0.5)
        tilt = _Tilt(jnp.full(sign.size, score.covariance / deviation), sign * problem.threshold, blur)
        return Margins(sign, share * 2 / signs.size, sign * score.intercept, jnp.full(sign.size, deviation), 1.0, tilt)

    def z_of_margin(self, margin: Array) -> Array:
        """With a row for each component."""
        return (margin - self.mean[:, None]) / self.deviation[:, None]

    def z_of_shortfall(self, shortfall: Array) -> Array:
        return ((self.goal - self.mean)[:, None] - shortfall) / self.deviation[:, None]

    def rule(self, z_edges: Array, order: int) -> Rule:
        """Gauss–Legendre panels that end at `z_edges`. These keep their derivatives: an integrand may jump there."""
        # Neither grid has 0, where it could tie with an edge at which the integrand jumps.
        z_grid = np.linspace(-_REACH, _REACH, 10)
        x_grid = np.linspace(-7.7, 7.7, 8)
        edges = [jnp.broadcast_to(z_grid, (self.sign.size, z_grid.size)), z_edges]
        if self.tilt is not None:
            slope, cut, blur = (field[:, None] for field in jax.lax.stop_gradient(self.tilt))
            edges.append(divide(cut + blur * x_grid, slope, slope > 0, _REACH))
        edges = jnp.hstack(edges)
        edges = _sorted(jnp.where(jnp.abs(edges) < _REACH, edges, _REACH * jnp.sign(edges)))

        points, point_weights = np.polynomial.legendre.leggauss(order)
        half_width = (jnp.diff(edges) / 2)[:, None, :]
        z = (edges[:, None, :-1] + half_width * (1 + points[:, None])).reshape(len(edges), -1)
        weights = (half_width * point_weights[:, None]).reshape(z.shape) * self.share[:, None] * normal_density(z)
        shortfall = (self.goal - self.mean)[:, None] - self.deviation[:, None] * z
        if self.tilt is None:
            return Rule(z, shortfall, weights, weights)
        slope, cut, blur = (field[:, None] for field in self.tilt)
        x = slope * z - cut
        x = jnp.where(jnp.abs(x) < 4 * _REACH * blur, x, 4 * _REACH * jnp.sign(x) * blur) * (1 / blur)
        return Rule(z, shortfall, weights * normal_cdf(x), weights * normal_density(x) * (1 / blur))

    def share_below(self, z_edge: Array, rule: Rule) -> Array:
        """The probability below an edge of the rule. Without a tilt it keeps its digits however small it is."""
        if self.tilt is None:
            return (self.share * normal_cdf(jnp.clip(z_edge[:, 0], -4 * _REACH, 4 * _REACH))).sum()
        return jnp.where(rule.z < z_edge, rule.weights, 0).sum()


def panel_order() -> int:
    """The nodes in a panel, for about ten digits in float64 and six in float32."""
    return 8 if precision().bits == 64 else 6


def normal_density(x: Array) -> Array:
    return jnp.exp(-x * x / 2) * (2 * math.pi) ** -0.5


@jax.custom_jvp
def normal_cdf(x: Array) -> Array:
    """XLA would copy its long polynomials into the kernel of every sum and of every derivative."""
    return computed_once(jax.lax.erfc(x * -(0.5**0.5)) / 2)


normal_cdf.defjvps(lambda tangent, _, x: normal_density(x) * tangent)


def _sorted(rows: Array) -> Array:
    """By counting, which for a few dozen entries is far quicker than XLA's sort."""
    index = np.arange(rows.shape[-1])
    others = rows[:, :, None]
    own = rows[:, None, :]
    rank = ((others < own) | ((others == own) & (index[:, None] < index))).sum(1, dtype=np.int32)
    order = jnp.where(rank[:, :, None] == index, index[:, None], 0).sum(1, dtype=np.int32)
    return jnp.take_along_axis(rows, order, axis=1, mode="promise_in_bounds")
