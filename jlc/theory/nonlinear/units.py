"""The units of each nonlinear layer, as the linear gain a and the added noise b that they are equivalent to.

Nothing is centred. Let r and ρ be the variance and the squared mean of the features below. A unit whose
weights have variance s gets the input y ~ N(β, sr), where the bias β ~ N(0, sρ) differs between units:

    a = s·E[φ′(y)]²        b = Var φ(y) − a·r        r ← E_units[Var φ]        ρ ← E_units[(Eφ)²]

No size and no ridge enters, so one pass serves a whole curve.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Numbers, dot, precision
from jlc.numerics.marks import mark
from jlc.numerics.records import broadcast, pytree, static
from jlc.problem.activations import elementwise
from jlc.problem.checks import POSITIVE
from jlc.runtime.programs import Program
from jlc.theory.nonlinear.gaussian import is_affine, relu_response, response
from jlc.theory.status import Status


@pytree
class Block:
    """A nonlinear `Layer`, which takes up `links` links of the chain whatever its depth at a point."""

    activation: Program | None
    """`None` is ReLU, which has closed forms."""
    weights: Numbers
    """Of the positive `variances`. They sum to 1."""
    rank: Numbers
    variances: Numbers = broadcast(1)
    gain: Numbers = broadcast()
    """Of the linear layers just below, or the inputs' own variance."""
    depth: Numbers = broadcast()
    links: int = static()
    biases: int = static()
    """The size of the rule for β: 1 where ρ is known to be 0."""


@pytree
class Units:
    """Indexed by link, and then by unit. `a` and `b` are divided by their means."""

    a: Numbers
    b: Numbers
    weights: Numbers
    mean_a: Numbers
    mean_b: Numbers
    variance: Numbers
    """r, below each link."""
    rounding: Numbers
    """The relative error of `mean_b`, which grows as an activation nears a straight line. 0 marks a straight one."""
    status: Numbers


@pytree
class VaryingUnits(Units):
    """Units that differ from point to point. Shared ones are quicker, as their averages are matrix products."""

    a: Numbers = broadcast(2)
    b: Numbers = broadcast(2)
    weights: Numbers = broadcast(2)
    mean_a: Numbers = broadcast(1)
    mean_b: Numbers = broadcast(1)
    variance: Numbers = broadcast(1)
    rounding: Numbers = broadcast(1)
    status: Numbers = broadcast()


class _Signal(NamedTuple):
    variance: Array
    squared_mean: Array


def propagate(blocks: tuple[Block, ...]) -> Units:
    """The units of all links, at one point."""
    signal, valid, parts = _Signal(jnp.ones(()), jnp.zeros(())), jnp.array(True), []
    count = max(block.variances.size * block.biases for block in blocks)
    for block in blocks:
        allowed = POSITIVE.holds(block.gain) & POSITIVE.holds(block.variances).all() & jnp.isfinite(block.weights).all()
        valid &= allowed & (block.depth == jnp.round(block.depth)) & (block.depth <= block.links)
        gain, variances = mark(block.gain, allowed, 1.0), mark(block.variances, allowed, 1.0)
        signal = _Signal(gain * signal.variance, gain * signal.squared_mean)
        signal, part = jax.lax.scan(
            partial(_link, block, variances, count), signal, np.arange(block.links) < block.depth
        )
        parts.append(part)
    *fields, resolved = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)
    status = jnp.where(valid, jnp.where(resolved.all(), Status.OK, Status.NOT_CONVERGED), Status.INVALID_INPUT)
    return Units(*fields, status=status.astype(jnp.int32))


def _link(block: Block, variances: Array, count: int, below: _Signal, present: Array) -> tuple[_Signal, tuple]:
    r, eps = below.variance, float(precision().eps)
    bias, weights = _biases(below, block.biases)
    weights = jnp.outer(block.weights, weights).ravel()
    bias, spread = jnp.outer(jnp.sqrt(variances), bias).ravel(), jnp.sqrt(variances * r).repeat(block.biases)
    if block.activation is None:
        own, at_zero, affine = relu_response(bias, spread), 0.0, False
    else:
        activation = partial(elementwise, block.activation)
        own, at_zero = jax.vmap(partial(response, activation))(bias, spread), activation(jnp.zeros(()))
        affine = is_affine(activation)

    linear, noise, squared_mean = (dot(weights, x) for x in (own.linear**2, own.residual, own.mean**2))
    above = _Signal(block.rank * (linear + noise), block.rank * squared_mean + (1 - block.rank) * at_zero**2)
    # A constant activation varies by rounding alone.
    resolved = (jnp.where(own.resolved, 0, jnp.abs(weights)).sum() < eps**0.5) & (
        linear + noise > (64 * eps) ** 2 * squared_mean
    )
    usable = present & resolved & POSITIVE.holds(above.variance)

    # The floors keep an even activation, a linear one and dead units within the range of logarithms.
    linear, noise = linear + eps**2 * noise, noise + eps**2 * linear
    a, b = (own.linear**2 / linear + eps**2, own.residual / noise + eps**2)
    a, b = (jnp.pad(jnp.where(usable, x / dot(weights, x), 1), (0, count - x.size), constant_values=1) for x in (a, b))
    means = jnp.where(usable, linear / r, 1), jnp.where(usable, noise, 0)
    rounding = jnp.where(
        affine | ~usable, 0, eps * jnp.sqrt(jax.lax.stop_gradient(1 + (linear + squared_mean) / noise))
    )
    signal = _Signal(*(jnp.where(usable, new, old) for new, old in zip(above, below, strict=True)))
    return signal, (a, b, jnp.pad(weights, (0, count - weights.size)), *means, r, rounding, usable | ~present)


def _biases(below: _Signal, count: int) -> tuple[Array, Array]:
    """A trapezoid rule for N(0, ρ), stretched by sinh so as to resolve √r as well, however small that is."""
    if count == 1:
        return jnp.zeros(1), jnp.ones(1)
    # The root has an infinite slope at ρ = 0, though the averages' is finite.
    squared_mean = below.squared_mean + precision().eps ** 0.8 * below.variance
    reach = 4 * jax.lax.stop_gradient(jnp.minimum(jnp.sqrt(below.variance / squared_mean), 2))
    steps = np.linspace(-1, 1, count) * jnp.arcsinh(8.5 / reach)
    z = reach * jnp.sinh(steps)
    weights = jnp.cosh(steps) * jnp.exp(-(z**2) / 2)
    return jnp.sqrt(squared_mean) * z, weights / weights.sum()
