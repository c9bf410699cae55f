"""The prior of a deep linear network's scale C = ∏ χ²ₙ/n, far into both tails.

Given its later layers, the network is a linear model whose prior variance is multiplied by C.
The density of log C is a convolution, but its Mellin transform is a product of gamma functions.
That is inverted on a contour through the saddle point, which keeps the relative accuracy.
"""

from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from jlc.numerics.arrays import Floats

_CELLS = 80
_ORDER = 16
_HIGHEST = 60.0


class ScalePrior(NamedTuple):
    """The log density of log C, as Chebyshev series on equal cells."""

    low: Floats | float
    high: Floats | float
    coefficients: Floats

    def log_density(self, log_scale: Array) -> Array:
        """By Clenshaw's recurrence."""
        position = (log_scale - self.low) / (self.high - self.low) * _CELLS
        cell = jnp.clip(position.astype(jnp.int32), 0, _CELLS - 1)
        x = 2 * (position - cell) - 1
        series = jnp.asarray(self.coefficients)[cell]
        current = previous = 0.0
        for degree in range(_ORDER - 1, 0, -1):
            current, previous = series[..., degree] + 2 * x * current - previous, current
        return series[..., 0] + x * current - previous


@lru_cache(maxsize=1024)
def scale_prior(widths: tuple[int, ...], depths: tuple[int, ...]) -> ScalePrior:
    """Tabulate the prior of a network with these layers."""
    shapes, index = np.unique(np.array(widths) / 2, return_inverse=True)
    counts = np.bincount(index, weights=depths)
    mean = counts @ (scipy.special.digamma(shapes) - np.log(shapes))
    low = min(-100.0, mean - 15 * np.sqrt(counts @ scipy.special.polygamma(1, shapes)))

    points = np.polynomial.chebyshev.chebpts1(_ORDER)
    logs = low + (_HIGHEST - low) / _CELLS * (np.arange(_CELLS)[:, None] + (points + 1) / 2)
    if counts.sum() == 1:
        density = -shapes[0] * (np.expm1(logs) - logs)
    else:
        density = _invert_mellin(logs.ravel(), shapes, counts).reshape(logs.shape)
    return ScalePrior(low, _HIGHEST, np.polynomial.chebyshev.chebfit(points, density.T, _ORDER - 1).T)


def _invert_mellin(logs: np.ndarray, shapes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The log density, up to a constant. The transform's variable is measured from its first pole."""
    offsets = shapes - shapes[0]
    target = logs + counts @ np.log(shapes)
    # The saddle point solves Σ counts·ψ(z + offsets) = target. We bisect in log z.
    below = np.full(logs.shape, -15.0)
    above = np.full(logs.shape, 100.0)
    for _ in range(56):
        middle = (below + above) / 2
        beyond = scipy.special.digamma(np.exp(middle)[:, None] + offsets) @ counts > target
        below = np.where(beyond, below, middle)
        above = np.where(beyond, middle, above)
    saddle = np.exp(above)
    width = (scipy.special.polygamma(1, saddle[:, None] + offsets) @ counts) ** -0.5

    def exponent(z: np.ndarray) -> np.ndarray:
        gammas = sum(count * scipy.special.loggamma(z + offset) for count, offset in zip(counts, offsets, strict=True))
        return gammas - z * target[:, None] + shapes[0] * logs[:, None]

    # A hyperbola that bends towards the poles, along which the integrand dies quickly.
    tau = 0.08 * (np.arange(72) + 0.5)
    path = 1j * np.sinh(tau) - 0.4 * (np.cosh(tau) - 1)
    velocity = np.cosh(tau) + 0.4j * np.sinh(tau)
    peak = exponent(saddle[:, None])
    # Far out the integrand is Gaussian, and differences of log Γ are lost to rounding.
    relative = np.where(saddle[:, None] > 1e7, path**2 / 2, exponent(saddle[:, None] + width[:, None] * path) - peak)
    return peak[:, 0] - counts @ scipy.special.gammaln(shapes) + np.log(width * (np.exp(relative) @ velocity).real)
