"""Quadratures for Cauchy's integral, which turn a function of the Hessian into a sum over ridges.

Each lists half of its nodes, the others being their conjugates, in rows that are paths for `ridges`.
Nodes have no derivatives: a rule holds for all times near the one that placed it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import precision, select


class Contour(NamedTuple):
    """A rule f(m) = 2·Re Σ weights/(nodes − m)."""

    nodes: Array
    weights: Array


def node_count() -> int:
    """More would gain less in truncation than their larger weights lose to rounding."""
    return 12 if precision().bits == 64 else 6


def exponential(time: Array) -> Contour:
    """For exp(m·time), with m ≤ 0."""
    sigma, weights = map(jnp.asarray, _talbot())
    frozen = jax.lax.stop_gradient(time)
    return Contour((sigma / frozen)[None], (weights * jnp.exp(sigma * (time / frozen)) / frozen)[None])


def importance() -> np.ndarray:
    """About how much each node of `exponential` counts, relative to the first."""
    sigma = np.real(_talbot()[0])
    return np.exp(sigma - sigma[0])


def positive_power(steps: Array) -> Contour:
    """For (1 + m)^steps, with −1 ≤ m ≤ 0."""
    count = node_count()
    arm = 1.5 * np.exp(1j * np.pi * (np.arange(count)[None] + 0.5) / count)
    return select(steps < count, _circle(steps, 0.5, arm), _lobe(steps))


def power(steps: Array, right_steps: Array) -> tuple[Contour, Array]:
    """For (1 + m)^steps, with −2 ≤ m ≤ 0. The modes near m = 0 stop at `right_steps`, if they have settled by then.

    Those near m = −2 alternate, so the second row's weights need the sign that is returned with them.
    Between whole steps it is a cosine.
    """
    count = node_count()
    quarter = 1.75 * np.exp(0.5j * np.pi * (np.arange(count) + 0.5) / count)
    right, mirrored = _lobe(right_steps), _lobe(steps)
    left = Contour(-2 - mirrored.nodes, -mirrored.weights)
    lobes = jax.tree.map(lambda *rows: jnp.concatenate(rows), right, left)
    circle = _circle(steps, 0, np.stack([quarter, -quarter]))
    return select(steps < count, (circle, 1.0), (lobes, jnp.cos(np.pi * (steps % 2))))


def _talbot() -> tuple[np.ndarray, np.ndarray]:
    """Talbot's contour σ(θ) with Weideman's constants, and the midpoint rule's weights for dσ/2πi."""
    count = node_count()
    theta = (np.arange(count) + 0.5) * np.pi / count
    cot = 1 / np.tan(0.6407 * theta)
    sigma = 2 * count * (-0.6122 + 0.5017 * theta * cot + 0.2645j * theta)
    return sigma, 0.2645 - 0.5017j * (cot - 0.6407 * theta * (1 + cot**2))


def _lobe(steps: Array) -> Contour:
    """Talbot's contour in log(1 + m)."""
    nodes, weights = exponential(jnp.where(steps < node_count(), node_count(), steps))
    moved = jnp.expm1(nodes)
    return Contour(moved, weights * (1 + moved))


def _circle(steps: Array, centre: float, arm: np.ndarray) -> Contour:
    """For so few steps that a lobe would wrap round the origin. It is linear between whole steps."""
    few, x = jnp.minimum(steps, node_count()), centre + arm
    whole = jnp.floor(few)
    return Contour(
        jnp.asarray(x - 1), jnp.exp(whole * np.log(x)) * (1 + (few - whole) * (x - 1)) * arm / (2 * arm.size)
    )
