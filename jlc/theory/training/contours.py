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
from jlc.theory.training.sums import Sum


class Contour(NamedTuple):
    """Rules f(u) = 2·Re Σ weights/(nodes − u), for each of a few functions f.

    Errors are the mean of those for each f, with the `shares`. So between whole steps they lie between the two ends.
    """

    nodes: Array
    weights: Array
    shares: Array
    importance: Array
    """About how much each node of a row counts, relative to the one that counts most."""

    def sum(self, terms: Sum) -> Sum:
        """The mean over the rules of 2·Re Σ weights·terms."""
        weighted = terms * (2 * self.shares[:, None, None] * self.weights)
        return Sum(weighted.value.real.sum(), weighted.magnitude.sum())


class Clock(NamedTuple):
    """A time or a number of steps."""

    value: Array
    scale: Array
    """The one that places the contour. The value may be from 0.7 to 1.1 times this."""

    @staticmethod
    def of(value: Array | float) -> "Clock":
        """With a contour of its own."""
        value = jnp.asarray(value, float)
        return Clock(value, jax.lax.stop_gradient(value))

    def at_most(self, limit: Array) -> "Clock":
        return Clock(jnp.where(self.value <= limit, self.value, limit), jnp.minimum(self.scale, limit))


def node_count() -> int:
    """More would gain less in truncation than their larger weights lose to rounding."""
    return 12 if precision().bits == 64 else 6


def exponential(time: Clock, fastest: Array) -> Contour:
    """For exp(u·time), with −fastest ≤ u ≤ 0.

    Talbot's contour recedes as 1/time, and derivatives in the time then cancel. So early on a circle takes its place.
    """
    early = 2 * time.scale * fastest <= 1
    arm = 2 * fastest * _half_circle(node_count())
    nodes = arm - fastest / 2
    weights = jnp.exp(nodes * jnp.where(early, time.value, 0)) * arm / (2 * arm.size)
    circle = nodes, weights, jnp.ones(arm.size)
    nodes, weights, importance = select(early, circle, _talbot_rule(select(early, Clock.of(1.0), time)))
    return Contour(nodes[None], weights[None, None], jnp.ones(1), importance)


def positive_power(steps: Clock) -> Contour:
    """For (1 + u)^steps, with −1 ≤ u ≤ 0."""
    nodes, weights, importance = _lobe(steps)
    lobe = Contour(nodes[None], jnp.stack([weights, weights])[:, None], jnp.array([1.0, 0]), importance)
    return select(_are_few(steps), _circle(steps.value, 0.5, 1.5 * _half_circle(node_count())[None]), lobe)


def power(steps: Clock) -> Contour:
    """For (1 + u)^steps, with −2 ≤ u ≤ 0.

    The modes near u = −2 alternate in sign. They have a lobe of their own, which the two rules add and subtract.
    """
    quarter = 1.75 * _half_circle(2 * node_count())[: node_count()]
    nodes, weights, importance = _lobe(steps)
    even = (1 + jnp.cos(np.pi * (steps.value % 2))) / 2
    lobes = Contour(
        nodes=jnp.stack([nodes, -2 - nodes]),
        weights=jnp.array([[weights, -weights], [weights, weights]]),
        shares=jnp.stack([even, 1 - even]),
        importance=importance,
    )
    return select(_are_few(steps), _circle(steps.value, 0, np.stack([quarter, -quarter])), lobes)


def _are_few(steps: Clock) -> Array:
    return steps.scale < node_count()


def _half_circle(count: int) -> np.ndarray:
    return np.exp(1j * np.pi * (np.arange(count) + 0.5) / count)


def _talbot() -> tuple[np.ndarray, np.ndarray]:
    """Talbot's contour σ(θ) with Weideman's constants, and the midpoint rule's weights for dσ/2πi."""
    count = node_count()
    theta = (np.arange(count) + 0.5) * np.pi / count
    cot = 1 / np.tan(0.6407 * theta)
    sigma = 2 * count * (-0.6122 + 0.5017 * theta * cot + 0.2645j * theta)
    return sigma, 0.2645 - 0.5017j * (cot - 0.6407 * theta * (1 + cot**2))


def _talbot_rule(time: Clock) -> tuple[Array, Array, Array]:
    """Nodes, weights and importance."""
    sigma, weights = map(jnp.asarray, _talbot())
    importance = jnp.exp(0.7 * (sigma - sigma[0]).real)
    return sigma / time.scale, weights * jnp.exp(sigma * (time.value / time.scale)) / time.scale, importance


def _lobe(steps: Clock) -> tuple[Array, Array, Array]:
    """Talbot's contour in log(1 + u)."""
    nodes, weights, importance = _talbot_rule(select(_are_few(steps), Clock.of(node_count()), steps))
    moved = jnp.expm1(nodes)
    return moved, weights * (1 + moved), importance


def _circle(steps: Array, centre: float, arm: np.ndarray) -> Contour:
    """For so few steps that a lobe would wrap round the origin. The rules are those of the whole steps on each side."""
    few = jnp.minimum(steps, node_count())
    whole = jnp.floor(few)
    x = centre + arm
    weights = jnp.exp(whole * np.log(x)) * arm / (2 * arm.size)
    shares = jnp.stack([1 - (few - whole), few - whole])
    return Contour(jnp.asarray(x - 1), jnp.stack([weights, weights * x]), shares, jnp.ones(arm.shape[-1]))
