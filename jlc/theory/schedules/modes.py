"""A few hundred modes that train as the chain's continuous spectrum does.

With infinitely many samples, the chain gives two sums over the Hessian's eigenvalues h:

    D(z) = Σ count·h/(h + z)        R(z)/z = Σ power/(h + z)

An error is a sum of some smooth F(h), which we interpolate from a grid by a windowed sinc in a coordinate x(h). The
count and the power at a grid point are then sums of its sinc over the spectrum, and may be negative. Cauchy's integral
gives them from D and R on a path beside the real axis, so no root is solved on the spectrum itself.

With u = logit(h/top), the coordinate is x = u/0.3 + ringing·arctan(exp(u/2)). Its second term is in proportion to the
frequency at which momentum makes a mode ring.
"""

from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import matmul, precision
from jlc.numerics.vmapping import over_rows
from jlc.theory.chain import overlaps
from jlc.theory.chain.levels import Chain
from jlc.theory.system import System
from jlc.theory.target import Target
from jlc.theory.training.solver import fits_at
from jlc.theory.training.stability import top_eigenvalue

_STEP = 0.3
_WINDOW = 2.2
_REACH = 14
"""The sinc's Gaussian window has that deviation in x, and is cut off at this distance."""
_LOWEST = -50
_HIGHEST = 11.5
"""The range of u. The spectrum ends by 6.9, which leaves room for the window."""
_MARGINS = (1.001, 1.2)
"""The least and the greatest ratio of `top` to the spectrum's edge.

Grid points crowd towards `top`, which magnifies the rounding of an eigenvalue there. But they must all be stable. So
`top` stays as far from the edge as stability allows.
"""
_ARC_POINTS = 6
_UNLEARNED = 12
"""A mode whose eigenvalue is exp(−this)/time stays as it is."""


class Modes(NamedTuple):
    """Each array has an entry for each mode."""

    eigenvalues: Array
    counts: Array
    power: Array
    kurtosis: Array
    """E[φ⁴]/E[φ²]² of the mode's feature: 3 if it is normal, and 1 for the features' mean."""
    unlearned: Array
    """The power that no mode holds."""


class _Grid(NamedTuple):
    """In units of `top`. The path has a point beside each of `eigenvalues`, and more at each end."""

    eigenvalues: np.ndarray
    path: np.ndarray
    dh: np.ndarray
    sinc: np.ndarray


def equivalent_modes(
    system: System, chain: Chain, target: Target, time: Array, unstable: Array, ringing: int
) -> tuple[Modes, Array]:
    """Two sets along a first axis, the second halfway between the first's points, and whether the chain was solved.

    They hold for a run in which the learning rates add up to no more than about this `time`, and in which a mode
    diverges if its eigenvalue is above `unstable`.
    """
    grid = _grid(ringing, precision().bits)
    # The grid moves with the edge. If the edge moved through it, a derivative would be a difference of large terms.
    edge = top_eigenvalue(chain, jnp.array(jnp.inf))
    top = edge * jnp.clip(jnp.sqrt(unstable / jax.lax.stop_gradient(edge)), *_MARGINS)
    slowest = jnp.minimum(1 / (time * jax.lax.stop_gradient(top)), 1) * np.exp(-_UNLEARNED)

    # Slower modes play no part, and their ridges might lie beyond what an infinite task resolves.
    first = jnp.argmax(grid.eigenvalues >= slowest)
    z = -top * jnp.asarray(grid.path)[jnp.maximum(np.arange(grid.path.size), first)]
    states, found, resolved = fits_at(system, chain, z[None], jnp.ones((1, z.size)), _ARC_POINTS)
    D = chain.stages.capacity[-1] / (1 + states.y[:, -1])
    R = target.teacher**2 * over_rows(lambda state: overlaps.remainder(chain, state), states)

    def summed_over_spectrum(transform: Array) -> Array:
        windows = np.arange(grid.eigenvalues.size)[:, None] + np.arange(grid.sinc.size)
        integrals = matmul((transform * (top * grid.dh))[windows], grid.sinc)
        return jnp.where(grid.eigenvalues >= slowest, -integrals.imag / np.pi, 0)

    h = top * grid.eigenvalues
    # The derivative of a quotient by h would square it, which underflows in float32.
    counts = summed_over_spectrum(D / top) / grid.eigenvalues
    power = summed_over_spectrum(R / z)
    h, counts, power = (numbers.reshape(-1, 2).T for numbers in (h, counts, power))

    # At a ridge far above the slowest mode and far below 1/time, R is the unlearned power and a sum over the modes.
    between = jnp.argmax(jnp.real(grid.path) >= slowest * np.exp(2 * _UNLEARNED / 3))
    unlearned = (R[between] - (power * (z[between] / (h + z[between]))).sum(1)).real
    modes = Modes(h, counts, power, jnp.full(h.shape, 3.0), unlearned + target.unlearnable)
    return _with_mean(modes, target), found & resolved & (slowest >= grid.eigenvalues[0])


def _with_mean(modes: Modes, target: Target) -> Modes:
    if (mean := target.mean) is None:
        return modes
    of_mean = (mean.eigenvalue, 1.0, mean.share * mean.label**2, 1.0)
    rows = (jnp.column_stack([old, jnp.full(2, new)]) for old, new in zip(modes, of_mean, strict=False))
    return Modes(*rows, unlearned=modes.unlearned)


@cache
def _grid(ringing: int, bits: int) -> _Grid:
    """Points at every half of x, where the rule errs by exp(−4π·offset). But the sinc grows as exp(π·offset)."""

    def coordinate(u: np.ndarray) -> np.ndarray:
        return u / _STEP + ringing * np.arctan(np.exp(u / 2))

    def slope(u: np.ndarray) -> np.ndarray:
        return 1 / _STEP + ringing / (4 * np.cosh(u / 2))

    def inverse(x: np.ndarray) -> np.ndarray:
        table = np.linspace(2 * _LOWEST, 2 * _HIGHEST, 2000)
        u = np.interp(np.real(x), coordinate(table), table).astype(x.dtype)
        for _ in range(10):
            u -= (coordinate(u) - x) / slope(u)
        return u

    offset = -2j if bits == 64 else -1.5j
    low, high = np.rint(coordinate(np.array([_LOWEST, _HIGHEST])))
    u = inverse(np.arange(low - _REACH, high + _REACH, 0.5) + offset)
    lag = np.arange(-_REACH, _REACH + 0.5, 0.5) + offset
    return _Grid(
        eigenvalues=1 / (1 + np.exp(-inverse(np.arange(low, high, 0.5)))),
        path=1 / (1 + np.exp(-u)),
        dh=0.5 / (slope(u) * (2 + 2 * np.cosh(u))),
        sinc=np.sinc(lag) * np.exp(-((lag / _WINDOW) ** 2) / 2),
    )
