"""The moments of a Pareto distribution, whose tail no fixed quadrature reaches.

On each side of s = κ the integrands are 1/(1+r) and 1/(1+r)², with r = κ/s or s/κ in [0, 1].
Both are replaced by polynomials in r, and each power of r integrates in closed form.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jlc.numerics.arrays import Numbers, divide, precision
from jlc.numerics.measures import Spread, Sums


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pareto(Spread):
    """s = scale·u^(−decay), with u uniform on (0, 1)."""

    decay: Numbers
    scale: Numbers

    def support(self) -> tuple[Numbers, Numbers, Numbers]:
        return self.scale / 2, self.scale * (1 + self.decay), float(precision().max) ** 0.9

    def sums(self, unit: Numbers, ratio: Numbers, odds: Numbers) -> tuple[Sums, Sums]:
        h = unit / self.scale * ratio
        kappa = h * odds
        large = kappa > 1
        inverse = divide(1, kappa, large, 1)
        span = jnp.log(jnp.where(large, kappa, 1))[..., None]
        rate = (1 / self.decay)[..., None]

        single, double = _polynomials(26 if precision().bits == 64 else 14)
        power = np.arange(single.size + 2)
        upper = jnp.exp(-rate * span) * rate / (rate + power)
        lower = rate * _convolved_exponentials(rate, power, span)
        small = _powers(jnp.where(large, 1, kappa)[..., None], power[:-2])
        upper_same, upper_next = small * upper[..., :-2], small * upper[..., 1:-1]

        grow = 1 + odds
        sums = Sums(
            a=grow * (single * (upper_same + lower[..., 1:-1])).sum(-1),
            b=h * inverse * grow * (single * (upper_next + lower[..., :-2])).sum(-1),
            aa=grow * (grow * (double * (upper_same + lower[..., 2:])).sum(-1)),
            ab=h * inverse * grow * (grow * (double * (upper_next + lower[..., 1:-1])).sum(-1)),
        )
        return sums, sums


def _polynomials(degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients for 1/(1+r) and 1/(1+r)² on [0, 1], with errors that fall as 5.8^−degree.

    With T the Chebyshev polynomial of [0, 1], the first is (1 − T(r)/T(−1))/(1+r).
    """
    terms = [degree * math.comb(degree + k, 2 * k) * 4**k // (degree + k) for k in range(degree + 1)]
    single = np.array([(-1) ** k * sum(terms[k + 1 :]) / sum(terms) for k in range(degree)])
    return single, np.append(-np.polynomial.polynomial.polyder(single), 0)


def _convolved_exponentials(first: Numbers, second: Numbers, span: Numbers) -> Numbers:
    """∫ exp(−first·t − second·(span−t)) dt over [0, span], smooth where the rates meet."""
    half = (second - first) * span / 2
    near = jnp.abs(half) < 0.5
    square, sinhc = jnp.where(near, half, 0) ** 2, 0.0
    for order in range(17, 0, -2):
        sinhc = sinhc * square + 1 / math.factorial(order)
    apart = divide(jnp.exp(-first * span) - jnp.exp(-second * span), second - first, ~near)
    return jnp.where(near, span * jnp.exp(-(first + second) * span / 2) * sinhc, apart)


def _powers(base: Numbers, exponents: np.ndarray) -> Numbers:
    """base^exponents by squaring, so that every derivative is finite at 0."""
    result = 1.0
    for bit in range(int(exponents.max()).bit_length()):
        result, base = result * jnp.where((exponents >> bit) & 1 == 1, base, 1), base * base
    return result
