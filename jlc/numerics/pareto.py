"""The moments of a Pareto distribution, whose tail no fixed quadrature reaches.

On each side of s = κ the integrands are 1/(1+r) and 1/(1+r)², with r = κ/s or s/κ in [0, 1].
Both are replaced by polynomials in r, and each power of r integrates in closed form.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, divide, for_kernel, is_concrete, namespace, precision, select, side_by_side
from jlc.numerics.logarithm import log
from jlc.numerics.measures import Estimate, Measure, Moments, Require, Usage
from jlc.numerics.records import broadcast, pytree
from jlc.numerics.spread import Spread, Sums
from jlc.numerics.tables import Cells, Samples, fit_cells

Logs = TypeVar("Logs", Array, np.ndarray)

_DEGREES = {32: 14, 64: 26}
"""Of the polynomials, by the bits of a float."""


@pytree
class Pareto(Spread):
    """s = scale·u^(−decay), with u uniform on (0, 1)."""

    decay: Array = broadcast()
    scale: Array = broadcast()

    def tail_decay(self) -> Array:
        return self.decay

    def support(self) -> tuple[Array, Array, float]:
        return self.scale / 2, self.scale * (1 + self.decay), float(precision().max) ** 0.9

    def sums(self, unit: Array, ratio: Array | float, usage: Usage) -> tuple[Sums, Sums]:
        h = unit / self.scale * ratio
        learns_nothing = usage.df == 0
        odds = divide(usage.one_minus_df, usage.df, ~learns_nothing, 1)
        finite = _sums(self.decay, h, odds, _DEGREES[precision().bits])
        a = _mean(self.decay) / h
        one = jnp.ones(())
        sums = select(learns_nothing, Sums(a=a, b=one, aa=one, ab=a), finite)
        return sums, sums

    def tabulated(self) -> Measure:
        one_decay = is_concrete(self.decay) and np.ndim(self.decay) == 0 and 0 < self.decay < np.inf
        cells = _tabulate(float(self.decay)) if one_decay else None
        return self if cells is None else ParetoTable(cells, self.decay, self.scale)


@pytree
class ParetoTable(Measure):
    """`Pareto` for a concrete decay. The logarithms of its moments are close to linear in log(1 + odds)."""

    cells: Cells
    decay: Array
    scale: Array = broadcast()

    def tail_decay(self) -> Array:
        return self.decay

    def moments(self, converged: Estimate | None, usage: Usage) -> Moments:
        learns_nothing = usage.df < precision().tiny
        logs = self.cells.evaluate(_argument(self.decay, -log(jnp.where(learns_nothing, 1, usage.df))))
        highest = 0.9 * math.log(precision().max)
        h, aa, ab = (jnp.exp(jnp.minimum(value, highest)) for value in logs)
        h = self.scale * jnp.where(learns_nothing, _mean(self.decay), h)
        ab = jnp.where(learns_nothing, 1, ab)
        return Moments(h, aa, ab, jnp.ones(()), aa, ab)

    def validated(self, require: Require) -> "ParetoTable":
        return replace(self, scale=require(self.scale, (self.scale > 0) & (self.scale < np.inf)))

    @classmethod
    def stack(cls, measures: Sequence["ParetoTable"]) -> "ParetoTable":
        decays = side_by_side([m.decay for m in measures])
        scales = side_by_side([m.scale for m in measures])
        return ParetoTable(Cells.stack([m.cells for m in measures]), for_kernel(decays), for_kernel(scales))


def _mean(decay: Floats) -> Array:
    """At scale 1, with a large finite stand-in for an infinite one."""
    return divide(1, 1 - decay, decay < 1, float(precision().max) ** 0.25)


def _argument(decay: Logs | float, log_one_plus_odds: Logs) -> Logs:
    return 1 + 2 * (1 + decay) * log_one_plus_odds


@lru_cache(maxsize=64)
def _tabulate(decay: float) -> Cells | None:
    def sample(kappa: np.ndarray) -> Samples:
        a, b, aa, ab = map(np.asarray, _sums(np.array(decay), kappa, np.ones(()), _DEGREES[64]))
        return Samples(b / a, np.log([kappa * a / b, aa / a / a, ab / a / b]))

    # As far as a² can be told from zero. Further out the logarithms are straight lines.
    highest = math.exp(680 / np.clip(1 / decay, 1, 2))
    with np.errstate(all="ignore"):
        cells = fit_cells(
            sample,
            log_kappa=np.sinh(np.arange(-3, math.asinh(math.log(highest)) + 0.02, 0.02)),
            argument=lambda odds: _argument(decay, np.log1p(odds)),
            odds=lambda t: np.expm1((t - 1) / (2 * (1 + decay))),
            largest=_argument(decay, np.log1p(sample(np.array([highest])).odds)).item(),
            floor=1,
        )
    if cells is not None:
        cells.coefficients[:, cells.size - 1, 2:] = 0
    return cells


def _sums(decay: Floats, h: Floats, odds: Floats, degree: int) -> Sums:
    """At scale 1. `upper` and `lower` are the means of each power of r over s above κ, and over s below it."""
    xp = namespace(decay, h, odds)
    kappa = h * odds
    large = kappa > 1
    beyond = xp.where(large, kappa, 1)
    span = xp.log(beyond)[..., None]
    rate = (1 / decay)[..., None]

    single, double = _polynomials(degree)
    power = np.arange(single.size + 2)
    upper = xp.exp(-rate * span) * rate / (rate + power)
    lower = rate * _convolved_exponentials(rate, power, span)
    small = _powers(xp.where(large, 1, kappa)[..., None], power[:-2])
    upper_same = small * upper[..., :-2]
    upper_next = small * upper[..., 1:-1]

    grow = 1 + odds
    return Sums(
        a=grow * (single * (upper_same + lower[..., 1:-1])).sum(-1),
        b=h * (1 / beyond) * grow * (single * (upper_next + lower[..., :-2])).sum(-1),
        aa=grow * (grow * (double * (upper_same + lower[..., 2:])).sum(-1)),
        ab=h * (1 / beyond) * grow * (grow * (double * (upper_next + lower[..., 1:-1])).sum(-1)),
    )


@cache
def _polynomials(degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients for 1/(1+r) and 1/(1+r)² on [0, 1], with errors that fall as 5.8^−degree.

    With T the Chebyshev polynomial of [0, 1], the first is (1 − T(r)/T(−1))/(1+r).
    """
    terms = [degree * math.comb(degree + k, 2 * k) * 4**k // (degree + k) for k in range(degree + 1)]
    single = np.array([(-1) ** k * sum(terms[k + 1 :]) / sum(terms) for k in range(degree)])
    return single, np.append(-np.polynomial.polynomial.polyder(single), 0)


def _convolved_exponentials(first: Floats, second: Floats, span: Floats) -> Floats:
    """∫ exp(−first·t − second·(span−t)) dt over [0, span], smooth where the rates meet."""
    xp = namespace(first, span)
    half = (second - first) * span / 2
    near = xp.abs(half) < 0.5
    square = xp.where(near, half, 0) ** 2
    sinhc = 0.0
    for order in range(17, 0, -2):
        sinhc = sinhc * square + 1 / math.factorial(order)
    apart = (xp.exp(-first * span) - xp.exp(-second * span)) / xp.where(near, 1, second - first)
    return xp.where(near, span * xp.exp(-(first + second) * span / 2) * sinhc, apart)


def _powers(base: Floats, exponents: np.ndarray) -> Floats:
    """base^exponents by squaring, so that every derivative is finite at 0."""
    xp = namespace(base)
    result = np.ones(())
    for bit in range(int(exponents.max()).bit_length()):
        result = xp.where((exponents >> bit) & 1 == 1, base, 1) * result
        base = base * base
    return result
