"""Quadratures for Cauchy's integral, which turn a function of the Hessian into a sum over ridges.

Each lists half of its nodes, the others being their conjugates, in rows that are paths for `chain.paths`.
Nodes have no derivatives: a rule holds for all times near the one that placed it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import precision, select
from jlc.theory.chain.arithmetic import size
from jlc.theory.training.sums import Sum


class Contour(NamedTuple):
    """Rules f(u) = 2·Re Σ weights/(nodes − u), for each of a few functions f.

    Errors are the mean of those for each f, with the `shares`. So between whole steps they lie between the two ends.
    """

    nodes: Array
    weights: Array
    shares: Array

    def sum(self, terms: Sum) -> Sum:
        """The mean over the rules of 2·Re Σ weights·terms."""
        weighted = terms * (2 * self.shares[:, None, None] * self.weights)
        return Sum(weighted.value.real.sum(), weighted.magnitude.sum())

    def importance(self) -> Array:
        """How much each node counts, relative to the one that counts most."""
        sizes = size(self.weights).max(0)
        return sizes / sizes.max()


def node_count() -> int:
    """More would gain less in truncation than their larger weights lose to rounding."""
    return 12 if precision().bits == 64 else 6


def exponential(time: Array, fastest: Array) -> Contour:
    """For exp(u·time), with −fastest ≤ u ≤ 0.

    Talbot's contour recedes as 1/time, and derivatives in the time then cancel. So early on a circle takes its place.
    """
    early = 2 * time * fastest <= 1
    arm = 2 * fastest * _half_circle(node_count())
    nodes = arm - fastest / 2
    circle = nodes, jnp.exp(nodes * jnp.where(early, time, 0)) * arm / (2 * arm.size)
    nodes, weights = select(early, circle, _talbot_rule(jnp.where(early, 1, time)))
    return Contour(nodes[None], weights[None, None], jnp.ones(1))


def positive_power(steps: Array) -> Contour:
    """For (1 + u)^steps, with −1 ≤ u ≤ 0."""
    nodes, weights = _lobe(steps)
    lobe = Contour(nodes[None], jnp.stack([weights, weights])[:, None], jnp.array([1.0, 0]))
    return select(steps < node_count(), _circle(steps, 0.5, 1.5 * _half_circle(node_count())[None]), lobe)


def power(steps: Array) -> Contour:
    """For (1 + u)^steps, with −2 ≤ u ≤ 0.

    The modes near u = −2 alternate in sign. They have a lobe of their own, which the two rules add and subtract.
    """
    quarter = 1.75 * _half_circle(2 * node_count())[: node_count()]
    nodes, weights = _lobe(steps)
    even = (1 + jnp.cos(np.pi * (steps % 2))) / 2
    lobes = Contour(
        nodes=jnp.stack([nodes, -2 - nodes]),
        weights=jnp.array([[weights, -weights], [weights, weights]]),
        shares=jnp.stack([even, 1 - even]),
    )
    return select(steps < node_count(), _circle(steps, 0, np.stack([quarter, -quarter])), lobes)


def _half_circle(count: int) -> np.ndarray:
    return np.exp(1j * np.pi * (np.arange(count) + 0.5) / count)


def _talbot() -> tuple[np.ndarray, np.ndarray]:
    """Talbot's contour σ(θ) with Weideman's constants, and the midpoint rule's weights for dσ/2πi."""
    count = node_count()
    theta = (np.arange(count) + 0.5) * np.pi / count
    cot = 1 / np.tan(0.6407 * theta)
    sigma = 2 * count * (-0.6122 + 0.5017 * theta * cot + 0.2645j * theta)
    return sigma, 0.2645 - 0.5017j * (cot - 0.6407 * theta * (1 + cot**2))


def _talbot_rule(time: Array) -> tuple[Array, Array]:
    sigma, weights = map(jnp.asarray, _talbot())
    frozen = jax.lax.stop_gradient(time)
    return sigma / frozen, weights * jnp.exp(sigma * (time / frozen)) / frozen


def _lobe(steps: Array) -> tuple[Array, Array]:
    """Talbot's contour in log(1 + u)."""
    nodes, weights = _talbot_rule(jnp.where(steps < node_count(), node_count(), steps))
    moved = jnp.expm1(nodes)
    return moved, weights * (1 + moved)


def _circle(steps: Array, centre: float, arm: np.ndarray) -> Contour:
    """For so few steps that a lobe would wrap round the origin. The rules are those of the whole steps on each side."""
    few = jnp.minimum(steps, node_count())
    whole = jnp.floor(few)
    x = centre + arm
    weights = jnp.exp(whole * np.log(x)) * arm / (2 * arm.size)
    return Contour(jnp.asarray(x - 1), jnp.stack([weights, weights * x]), jnp.stack([1 - (few - whole), few - whole]))
