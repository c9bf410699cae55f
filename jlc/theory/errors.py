"""The errors of a model with fixed linear features, from the solved equation.

Each factor has the load t = m·(1−μ)/μ. With T their sum, and t₀ and μ₀ the input's:

    textbook    excess = ((T−t₀)·R + B/μ₀ + Tζη²) / (1 + T(1−ζ))
    stable      the same, with the numerator and denominator times `unit`

T grows as 1/y where a factor's gap closes, and then `unit` is y. Otherwise it is 1.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide
from jlc.theory.capacities import total
from jlc.theory.equation import Solution
from jlc.theory.limits import Poles, infinite_variances
from jlc.theory.system import System


class Terms(NamedTuple):
    """The ingredients of the error."""

    unit: Array
    data_load: Array
    """unit·t₀"""
    layer_load: Array
    """unit·(T − t₀)"""
    zeta: Array
    slack: Array
    """1 − ζ"""
    mu: Array
    """μ₀"""
    one_less_mu: Array
    remainder: Array
    """R(κ₀)"""
    bias: Array
    """B(κ₀)"""
    bias_over_mu: Array
    remainder_less_bias: Array
    poles: Poles

    @property
    def load(self) -> Array:
        return self.data_load + self.layer_load

    @property
    def denominator(self) -> Array:
        return self.unit + self.load * self.slack


class Errors(NamedTuple):
    """Errors at one point. Where `diverges` is true they are large finite stand-ins."""

    excess: Array
    train: Array
    spread: Array
    """q: the posterior variance of a prediction, for a prior variance of 1."""
    diverges: Array


def loads(solution: Solution, y: Array, scaled: Array) -> tuple[Array, list[Array]]:
    """`unit`, which is y if `scaled` and otherwise 1, and unit·t for each factor."""
    unit, found = jnp.where(scaled, y, 1), []
    for factor, own in zip(solution.equation.factors, solution.moments, strict=True):
        gap, counts = factor.gap, factor.counts(y)
        cancels = (gap.pinned & scaled) | (gap.spare + y == 0)
        unit_over_odds = divide(unit * gap.fill, gap.spare + y, counts & ~cancels, 1)
        found.append(jnp.where(counts, factor.depth * own.aa / own.ab * unit_over_odds, 0))
    return unit, found


def terms(system: System, solution: Solution) -> Terms:
    """Collect the terms. `numerics.measures` has the table from its moments to μ, R and B."""
    samples, factors, poles = solution.equation.samples, solution.equation.factors, Poles.of(solution)
    y = poles.approach(solution.y)
    unit, (data_load, *layer_loads) = loads(solution, y, scaled=~samples.least)
    (zeta, slack), (used, free), moments = samples.usage(y), factors[0].gap.usage(y), solution.moments[0]
    power = system.teacher**2 * factors[0].rank * moments.h * free
    return Terms(
        unit=unit,
        data_load=data_load,
        layer_load=total(layer_loads),
        zeta=zeta,
        slack=slack,
        mu=free * moments.ab,
        one_less_mu=used * moments.aa,
        remainder=power * moments.tilted_a,
        bias=power * free * moments.tilted_ab,
        bias_over_mu=power * moments.tilted_ab / moments.ab,
        remainder_less_bias=power * used * moments.tilted_aa,
        poles=poles,
    )


def excess_error(t: Terms, noise: Array) -> Array:
    """The excess error of the ridge fit."""
    signal = t.poles.without_signal(t.layer_load * t.remainder + t.unit * t.bias_over_mu)
    return (signal + t.load * t.zeta * noise) / t.denominator


def errors(system: System, solution: Solution) -> Errors:
    """The errors of the ridge fit, and the posterior's spread around it."""
    t, noise = terms(system, solution), system.noise_variance
    excess, unbounded = excess_error(t, noise), infinite_variances(solution)[0] & (t.remainder > 0)
    return Errors(
        excess=excess,
        train=jnp.where(t.poles.either, 0, t.slack**2 * (excess + noise)),
        spread=_spread(solution, t.poles),
        diverges=(t.poles.either & (noise > 0)) | t.poles.of_signal(t.remainder) | unbounded,
    )


def _spread(solution: Solution, poles: Poles) -> Array:
    """q, as the product where 1−ζ can vanish, and as λζ/(1−ζ) where one of the product's factors can."""
    equation, y = solution.equation, solution.y
    samples = equation.samples
    by_product = samples.least & ~poles.either
    log_q = equation.log_q(jnp.where(by_product, y, 1), [moments.h for moments in solution.moments])
    by_ridge = divide(equation.ridge * samples.fill, samples.spare + y, ~samples.least)
    return jnp.where(by_product, jnp.exp(jnp.where(by_product, log_q, 0)), by_ridge)


def norm_per_freedom(system: System, solution: Solution, excess: Array) -> Array:
    """‖ŵ‖²/D, for a linear model's ‖ŵ‖² = n₀·(E[w²s²/(s+κ)²] + α₀·(excess + η²)·E[s/(s+κ)²])."""
    data, moments, y = solution.equation.factors[0], solution.moments[0], solution.y
    fitted = system.teacher**2 * data.gap.usage(y).used * moments.tilted_aa
    scattered = (excess + system.noise_variance) * solution.equation.samples.usage(y).used * moments.ab / moments.h
    return fitted + scattered / data.rank
