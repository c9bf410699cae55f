"""The units of each nonlinear layer, as the linear gain a and the added noise b that they are equivalent to.

Nothing is centred. Let r and ρ be the variance and the squared mean of the features below. A unit whose
weights have variance s gets the input y ~ N(β, sr), where the bias β ~ N(0, sρ) differs between units:

    a = s·E[φ′(y)]²        b = Var φ(y) − a·r        r ← E_units[Var φ]        ρ ← E_units[(Eφ)²]

No size and no ridge enters, so one pass serves a whole curve. Each repeat of a layer is one *link* of the chain.

Test inputs of another variance go through the same pass, side by side with training's. The theory covers them if
the gains, the noises and the means of a link's units each change by a common factor.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, divide, dot, precision, select
from jlc.numerics.fusion import computed_once
from jlc.numerics.marks import mark
from jlc.numerics.records import broadcast, pytree, static
from jlc.problem.activations import ScalarFunction, elementwise
from jlc.problem.checks import POSITIVE
from jlc.theory.chain.arithmetic import weighted_sums
from jlc.theory.nonlinear.gaussian import Response, is_affine, relu_response, response
from jlc.theory.status import Status

_MOST_UNEVEN = 1e-6
"""The share of a link's variance by which its units may depart from a common factor under a shift."""
_PROBE = 1.5
"""Another ratio of test to training variance, which tells whether the theory has a derivative in that ratio."""


@pytree
class Block:
    """A nonlinear `Layer`, which takes up `links` links of the chain whatever its depth at a point."""

    activation: ScalarFunction | None
    """`None` is ReLU, which has closed forms."""
    weights: Floats
    """Of the positive `variances`. They sum to 1."""
    rank: Floats | float
    """The share of units whose variance is positive."""
    variances: Floats = broadcast(1)
    gain: Floats | float = broadcast()
    """Of the linear layers just below, or the inputs' own variance."""
    depth: Floats = broadcast()
    links: int = static()
    biases: int = static()
    """The size of the rule for β: 1 where ρ is known to be 0."""


@pytree
class Network:
    """The nonlinear layers, from the input up."""

    blocks: tuple[Block, ...]
    test_ratio: Floats | None = broadcast()
    """The variance of test inputs over that of training's, if they differ."""

    def saturates(self) -> bool:
        """Whether the gain of some unit may depend on the norm of its input. ReLU's does not."""
        return any(block.activation is not None for block in self.blocks)


class Kinds(NamedTuple):
    """Indexed by link, and then by kind of unit. `a` and `b` are divided by their means."""

    a: Array
    b: Array
    weights: Array


class NormResponse(NamedTuple):
    """What a link does to a row whose squared norm is off by the share δ."""

    gain: Array
    """d log E[φ′]/dδ"""
    transfer: Array
    """The δ that it hands on, for each δ that it receives."""
    scatter: Array
    """The variance of the δ that it adds, times its width."""


class Links(NamedTuple):
    """One number for each link. One beyond its layer's depth is the identity."""

    mean_a: Array
    mean_b: Array
    rounding: Array
    """The relative error of `mean_b`, which grows as an activation nears a straight line. 0 marks a straight one."""
    test_gain: Array
    """χ: the factor on E[φ′] for test inputs."""
    test_noise: Array
    """The factor on b."""
    norm: NormResponse | None
    test_norm: NormResponse | None
    """`None` unless the network saturates."""


class Outputs(NamedTuple):
    """The features of the last link."""

    variance: Array
    squared_mean: Array
    test_mean: Array
    """The factor on their means for test inputs."""
    status: Array


@pytree
class Units:
    """All that the chain needs to know of the activations."""

    kinds: Kinds
    links: Links
    outputs: Outputs


@pytree
class VaryingUnits(Units):
    """Units that differ from point to point."""

    kinds: Kinds = broadcast(2)
    links: Links = broadcast(1)
    outputs: Outputs = broadcast()


class _Signal(NamedTuple):
    """Features under each distribution of inputs: training's, and with a shift the test's and the probe's."""

    variance: Array
    mean_factor: Array
    """Relative to training's means."""
    squared_mean: Array
    """Training's."""
    uneven: Array
    """The greatest departure so far from a common factor."""


def propagate(network: Network) -> Units:
    """The units of all links, at one point."""
    valid = jnp.array(True)
    ratios = jnp.ones(1)
    if network.test_ratio is not None:
        valid = POSITIVE.holds(network.test_ratio)
        ratios = jnp.array([1, mark(network.test_ratio, valid, 1.0), _PROBE])
    signal = _Signal(ratios, jnp.ones_like(ratios), jnp.zeros(()), jnp.zeros_like(ratios))

    most_kinds = max(block.variances.size * block.biases for block in network.blocks)
    parts = []
    for block in network.blocks:
        gain = jnp.asarray(block.gain)
        allowed = POSITIVE.holds(gain) & POSITIVE.holds(block.variances).all() & jnp.isfinite(block.weights).all()
        valid &= allowed & (block.depth == jnp.round(block.depth)) & (block.depth <= block.links)
        gain = mark(gain, allowed, 1.0)
        signal = signal._replace(variance=gain * signal.variance, squared_mean=gain * signal.squared_mean)
        step = partial(_link, block, mark(block.variances, allowed, 1.0), most_kinds, network.saturates())
        signal, part = jax.lax.scan(step, signal, jnp.arange(block.links) < block.depth)
        parts.append(part)
    kinds, links, resolved = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)

    test = min(1, ratios.size - 1)
    if network.test_ratio is not None:
        valid &= signal.uneven[test] < _MOST_UNEVEN
        # Units that a change of variance treats unequally are covered at this ratio only.
        unknown = mark(ratios[test], signal.uneven[-1] < _MOST_UNEVEN, ratios[test]) - ratios[test]
        links = links._replace(test_gain=links.test_gain + unknown)
    status = jnp.where(valid, jnp.where(resolved.all(), Status.OK, Status.NOT_CONVERGED), Status.INVALID_INPUT)
    outputs = Outputs(signal.variance[0], signal.squared_mean, signal.mean_factor[test], status.astype(jnp.int32))
    return Units(kinds, links, outputs)


def _link(
    block: Block, variances: Array, most_kinds: int, saturates: bool, below: _Signal, present: Array
) -> tuple[_Signal, tuple[Kinds, Links, Array]]:
    """One repeat of a layer. Arrays have a row for each distribution, and a column for each kind of unit."""
    eps = float(precision().eps)
    rank = jnp.asarray(block.rank)
    biases, bias_weights = _biases(below, block.biases)
    weights = jnp.outer(block.weights, bias_weights).ravel()
    bias = jnp.outer(below.mean_factor, jnp.outer(jnp.sqrt(variances), biases))
    spread = jnp.sqrt(jnp.outer(below.variance, variances)).repeat(block.biases, axis=1)
    unit = jax.lax.stop_gradient(below.variance[0] * dot(block.weights, variances))
    units, at_zero, affine = _responses(block.activation, bias, spread, unit)

    units = computed_once(units)
    mean_linear, mean_noise, unresolved = weighted_sums(
        weights, units.linear**2, units.residual, jnp.where(units.resolved, 0, jnp.sign(weights))
    )
    variance = rank * (mean_linear + mean_noise)
    # The floors keep an even activation, a linear one and dead units within the range of logarithms.
    linear = mean_linear + eps**2 * mean_noise
    noise = mean_noise + eps**2 * mean_linear

    # Units with no incoming weights put out the constant φ(0).
    means = jnp.column_stack([units.mean, jnp.full(len(bias), at_zero)])
    mean_weights = jnp.append(rank * weights, 1 - rank)
    squared_mean = dot(mean_weights, means**2)
    slope_factor, uneven_slopes = _common_factor(weights, units.linear, variance)
    noise_factor, uneven_noises = _common_factor(weights, units.residual / variance[0], jnp.ones(()))
    mean_factor, uneven_means = _common_factor(mean_weights, means, variance)
    uneven = uneven_slopes + uneven_means + uneven_noises * (variance[0] / variance) ** 2
    above = _Signal(variance, mean_factor.at[0].set(1), squared_mean[0], jnp.maximum(below.uneven, uneven))

    power = variance + squared_mean
    bend, growth, scatter = weighted_sums(weights, units.linear * units.bend, units.growth, units.scatter)
    norm = NormResponse(
        gain=bend / linear, transfer=rank * growth / power, scatter=rank * scatter * (unit / power) ** 2
    )
    test = min(1, len(bias) - 1)
    links = Links(
        mean_a=linear[0] / below.variance[0],
        mean_b=noise[0],
        rounding=jnp.where(affine, 0, eps * jnp.sqrt(jax.lax.stop_gradient(1 + (linear + squared_mean) / noise)[0])),
        test_gain=(slope_factor * jnp.sqrt(below.variance[0] / below.variance))[test] if test else jnp.ones(()),
        test_noise=noise_factor[test] if test else jnp.ones(()),
        norm=NormResponse(*(row[0] for row in norm)) if saturates else None,
        test_norm=NormResponse(*(row[test] for row in norm)) if saturates else None,
    )

    # A constant activation varies by rounding alone.
    varies = (variance > (64 * eps) ** 2 * squared_mean) & POSITIVE.holds(variance)
    resolved = (unresolved < eps**0.5) & varies
    usable = present & resolved[: test + 1].all()

    def relative(values: Array, mean: Array, floored: Array) -> Array:
        values = jnp.where(usable, (values / floored + eps**2) / (mean / floored + eps**2), 1)
        return jnp.pad(values, (0, most_kinds - values.size), constant_values=1)

    kinds = Kinds(
        a=relative(units.linear[0] ** 2, mean_linear[0], linear[0]),
        b=relative(units.residual[0], mean_noise[0], noise[0]),
        weights=jnp.pad(weights, (0, most_kinds - weights.size)),
    )
    return select(usable, above, below), (kinds, select(usable, links, _identity(saturates)), usable | ~present)


def _identity(saturates: bool) -> Links:
    zero = jnp.zeros(())
    one = jnp.ones(())
    norm = NormResponse(gain=zero, transfer=one, scatter=zero) if saturates else None
    return Links(mean_a=one, mean_b=zero, rounding=zero, test_gain=one, test_noise=one, norm=norm, test_norm=norm)


def _responses(
    activation: ScalarFunction | None, bias: Array, spread: Array, unit: Array
) -> tuple[Response, Array, Array]:
    """Each unit's response, φ(0), and whether φ is a straight line."""
    if activation is None:
        return relu_response(bias, spread, unit), jnp.zeros(()), jnp.array(False)
    responses = jax.vmap(jax.vmap(lambda bias, spread: response(activation, bias, spread, unit)))(bias, spread)
    return responses, elementwise(activation, jnp.zeros(())), is_affine(activation)


def _common_factor(weights: Array, rows: Array, scale: Array) -> tuple[Array, Array]:
    """The factor by which each row is nearest to the first, and the mean square that is left, as a share of `scale`."""
    size = dot(weights, rows[0] ** 2)
    factor = divide(dot(weights * rows[0], rows), size, size > (64 * precision().eps) ** 2 * scale.ravel()[0])
    return factor, jax.lax.stop_gradient(dot(weights, (rows - factor[:, None] * rows[0]) ** 2) / scale)


def _biases(below: _Signal, count: int) -> tuple[Array, Array]:
    """A trapezoid rule for N(0, ρ), stretched by sinh so as to resolve √r as well, however small that is."""
    if count == 1:
        return jnp.zeros(1), jnp.ones(1)
    # The root has an infinite slope at ρ = 0, though the averages' is finite.
    squared_mean = below.squared_mean + precision().eps ** 0.8 * below.variance[0]
    reach = 4 * jax.lax.stop_gradient(jnp.minimum(jnp.sqrt(below.variance[0] / squared_mean), 2))
    steps = np.linspace(-1, 1, count) * jnp.arcsinh(8.5 / reach)
    z = reach * jnp.sinh(steps)
    weights = jnp.cosh(steps) * jnp.exp(-(z**2) / 2)
    return jnp.sqrt(squared_mean) * z, weights / weights.sum()
