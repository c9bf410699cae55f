"""The errors of a model with fixed features, from the solved equation.

With t = depth·(1−μ)/μ for each factor, T their sum, and S = (T−t₀)·R + B/μ₀:

    excess = (S + Tζη²)/(1 + T(1−ζ))

T is infinite where a gap closes, so `Terms` holds everything multiplied by that gap.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide, precision
from jlc.numerics.logarithm import log
from jlc.theory.fixed_point import Solution, total
from jlc.theory.system import System


class Terms(NamedTuple):
    """The ingredients of the error."""

    unit: Array
    """The factor on `data_load` and `layer_load`."""
    data_load: Array
    """unit·t₀"""
    layer_load: Array
    """unit·(T − t₀)"""
    zeta: Array
    slack: Array
    """1 − ζ"""
    mu: Array
    """μ₀"""
    remainder: Array
    """R(κ₀)"""
    bias: Array
    """B(κ₀)"""
    bias_over_mu: Array
    remainder_less_bias: Array
    data_pole: Array
    """Whether the samples equal the input's capacity, the least, without a ridge."""
    layer_pole: Array
    """The same for a hidden layer's."""

    @property
    def load(self) -> Array:
        return self.data_load + self.layer_load

    @property
    def denominator(self) -> Array:
        return self.unit + self.load * self.slack

    @property
    def signal_diverges(self) -> Array:
        return self.layer_pole & ~self.data_pole & (self.remainder > 0)


class Errors(NamedTuple):
    """Errors at one point. Where `diverges` is true they are large finite stand-ins."""

    excess: Array
    train: Array
    spread: Array
    """q: the posterior variance of a prediction, for a prior variance of 1."""
    diverges: Array


def terms(system: System, solution: Solution) -> Terms:
    """Collect the terms. A boundary at zero ridge is approached from a gap far below rounding."""
    samples, (data, *layers), moments = solution.samples, solution.factors, solution.moments[0]
    on_threshold = (solution.y == 0) & samples.least
    data_pole = on_threshold & data.gap.least
    layer_pole = on_threshold & (total(layer.gap.least for layer in layers) > 0)
    y = solution.y + jnp.where(data_pole | layer_pole, float(precision().eps) / 1024, 0)

    unit = jnp.where(samples.least, 1, y)
    loads = []
    for factor, own in zip(solution.factors, solution.moments, strict=True):
        cancels = (factor.gap.pinned | (factor.odds(y) == 0)) & ~samples.least
        ratio = divide(unit, factor.odds(y), ~cancels, 1)
        loads.append(jnp.where(factor.counts(y), factor.depth * own.aa / own.ab * ratio, 0))

    zeta = 1 / (1 + samples.odds(y))
    inside = 1 / (1 + data.odds(y))
    outside = data.odds(y) * inside
    power = system.teacher**2 * data.rank * moments.h * outside
    return Terms(
        unit=unit,
        data_load=loads[0],
        layer_load=total(loads[1:]),
        zeta=zeta,
        slack=samples.odds(y) * zeta,
        mu=outside * moments.ab,
        remainder=power * moments.tilted_a,
        bias=power * outside * moments.tilted_ab,
        bias_over_mu=power * moments.tilted_ab / moments.ab,
        remainder_less_bias=power * inside * moments.tilted_aa,
        data_pole=data_pole,
        layer_pole=layer_pole,
    )


def errors(system: System, solution: Solution) -> Errors:
    """The errors of the ridge fit, and the posterior's spread around it."""
    t, noise = terms(system, solution), system.noise_variance
    signal = t.layer_load * t.remainder + t.unit * t.bias_over_mu
    signal = jnp.where(t.data_pole & ~t.layer_pole, 0, signal)
    excess = (signal + t.load * t.zeta * noise) / t.denominator
    on_pole = t.data_pole | t.layer_pole
    return Errors(
        excess=excess,
        train=jnp.where(on_pole, 0, t.slack**2 * (excess + noise)),
        spread=_spread(system, solution, on_pole),
        diverges=(on_pole & (noise > 0)) | t.signal_diverges,
    )


def _spread(system: System, solution: Solution, on_pole: Array) -> Array:
    """q, as a product where 1−ζ can vanish, and as λζ/(1−ζ) where the product's factors can."""
    y, samples = solution.y, solution.samples
    by_product = samples.least & ~on_pole
    exponent = 0.0
    for factor, moments in zip(solution.factors, solution.moments, strict=True):
        used = by_product & factor.counts(y)
        odds = jnp.where(used, factor.odds(y), 1)
        exponent += jnp.sum(jnp.where(used, factor.depth * log(factor.rank * moments.h * (odds / (1 + odds))), 0))
    return jnp.where(by_product, jnp.exp(exponent), divide(system.ridge, samples.odds(y), ~samples.least))


def squared_norm(system: System, solution: Solution, excess: Array) -> Array:
    """‖ŵ‖² of a linear model's ridge fit."""
    data, moments = solution.factors[0], solution.moments[0]
    size = system.dim / (1 + data.odds(solution.y))
    fitted = system.teacher**2 * moments.tilted_aa / system.dim
    scattered = (excess + system.noise_variance) * moments.ab / (moments.h * system.n_samples)
    return data.rank * size**2 * (fitted + scattered)
