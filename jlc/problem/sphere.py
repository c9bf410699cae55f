"""Dot-product kernels on the unit sphere in d dimensions, after Bordelon, Canatar and Pehlevan (2020).

The cosine t between two uniform points has a density in proportion to (1 − t²)^((d−3)/2). With pₖ its orthonormal
polynomials, a kernel K(t) has one eigenvalue for all the Nₖ harmonics of degree k:

    λₖ = E[K(t)·pₖ(t)]/√Nₖ        Nₖ = C(k+d−1, k) − C(k+d−3, k−2)        Σ Nₖ·λₖ = K(1)

We integrate in the angle, where ReLU kernels are smooth. Rounding moves Nₖ·λₖ by about ε·√Nₖ, so the list of degrees
has to stop. The trace that is left acts as a ridge, and is kept as one last mode of huge multiplicity.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jlc.numerics.arrays import Floats, in_float64, is_concrete, matmul, namespace, precision
from jlc.numerics.marks import mark
from jlc.numerics.records import Record, static
from jlc.problem.functions import checked_function
from jlc.problem.spectra import Empirical

Kernel = Callable[[Array], Array]

_ROUNDINGS = 64
_TAIL_SIZE = 1e4
"""The last mode's multiplicity, over that of all the others."""


class ReluKernel(Record):
    """From Σ = Θ = t, each layer has the angle θ = arccos Σ, and gives

    Σ ← (sin θ + (π − θ)·cos θ)/π        Θ ← Σ + Θ·(π − θ)/π
    """

    depth: int = static()
    is_tangent: bool = static()

    def __call__(self, cosine: ArrayLike) -> Array:
        covariance = tangent = jnp.asarray(cosine, float)
        for _ in range(self.depth):
            is_inside = jnp.abs(covariance) < 1
            inside = jnp.arccos(jnp.where(is_inside, covariance, 0))
            angle = jnp.where(is_inside, inside, jnp.where(covariance > 0, 0, np.pi))
            both_active = 1 - angle / np.pi
            covariance = jnp.sin(angle) / np.pi + both_active * covariance
            tangent = covariance + tangent * both_active
        return tangent if self.is_tangent else covariance


class Sphere(Record):
    """What the simulator needs to draw a task of `Task.from_sphere`."""

    kernel: Kernel
    target_power: Floats
    unlearnable: Floats
    """The power in degrees that the kernel lacks, which the task counts as noise."""
    dim: int = static()  # pyright: ignore[reportGeneralTypeIssues]


class CutSpectrum(Empirical):
    """A list whose last entry stands for infinitely many smaller eigenvalues."""

    max_dof: Floats

    def _max_dof(self) -> Floats:
        return self.max_dof


class Harmonics(NamedTuple):
    """An entry for each degree, and a last one for all the higher degrees if those have any variance."""

    eigenvalues: Floats
    multiplicities: np.ndarray
    power: Floats
    """Of each harmonic."""
    max_dof: float | None


def checked_kernel(kernel: object) -> Kernel:
    """The kernel as a pytree."""
    return checked_function(kernel, "kernel must be a JAX function of one cosine, such as jlc.kernels.relu_ntk(2)")


def orthonormal_polynomials(cosines: Floats, dim: int) -> Iterator[Floats]:
    """p₀, p₁, … by t·pₖ = bₖ₊₁·pₖ₊₁ + bₖ·pₖ₋₁, with bₖ² = k·(k+d−3)/((2k+d−2)·(2k+d−4))."""
    before = 0 * cosines
    now = before + 1
    b = 0.0
    degree = 0
    while True:
        yield now
        degree += 1
        twice = 2 * degree + dim
        next_b = math.sqrt(1 / dim if degree == 1 else degree * (degree + dim - 3) / ((twice - 2) * (twice - 4)))
        before, now = now, (cosines * now - b * before) / next_b
        b = next_b


def multiplicity(degree: int, dim: int) -> int:
    """Nₖ"""
    return math.comb(degree + dim - 1, degree) - (math.comb(degree + dim - 3, degree - 2) if degree > 1 else 0)


def harmonics(kernel: Kernel, dim: int, target_power: Floats) -> Harmonics:
    """`target_power` has an entry for each degree from 0, for all of its harmonics together."""
    cosines, projections, counts = _quadrature(dim, most_modes=1e16 if precision().bits == 64 else 1e9)
    values, epsilon = _values(kernel, np.append(cosines, 1))
    xp = namespace(values)
    traces = projections @ values[:-1] if xp is np else matmul(projections, values[:-1])
    rounding = _ROUNDINGS * epsilon * np.sqrt(np.append(counts, counts.sum())) * xp.abs(values).max()
    traces = xp.append(traces, values[-1] - traces.sum())
    is_zero = xp.abs(traces) <= rounding
    if is_concrete(traces):
        _require_positive(np.asarray(traces), np.asarray(is_zero))
        traces = np.where(is_zero, 0, traces)
    else:
        traces -= jnp.where(is_zero, jax.lax.stop_gradient(traces), 0)
        traces = mark(traces, (traces >= 0).all(), np.nan)

    # Degrees beyond the list are too many to be learned, and their power goes to the last mode.
    xp = namespace(target_power)
    power = xp.pad(target_power, (0, max(counts.size + 1 - target_power.size, 0)))
    power = xp.append(power[: counts.size], power[counts.size :].sum())
    modes = counts.sum()
    counts = np.append(counts, _TAIL_SIZE * modes)
    if is_concrete(traces) and traces[-1] == 0:
        kept = max(np.flatnonzero(traces)[-1] + 1, min(target_power.size, counts.size))
        return Harmonics((traces / counts)[:kept], counts[:kept], (power / counts)[:kept], None)
    # A ReLU kernel's tail falls as j^(−d/(d−1)). The last mode then errs by about (df/modes)^((d+1)/(d−1)).
    return Harmonics(traces / counts, counts, power / counts, modes * 0.003 ** ((dim - 1) / (dim + 1)))


def _values(kernel: Kernel, cosines: np.ndarray) -> tuple[Floats, float]:
    """The kernel's values and their relative rounding. One that holds no traced number is evaluated in float64."""
    closed = jax.make_jaxpr(lambda t: kernel(t))(jax.ShapeDtypeStruct((), precision().dtype))
    if not is_concrete(closed.consts):
        return jax.vmap(kernel)(jnp.asarray(cosines, float)), float(precision().eps)
    with in_float64():
        values = np.asarray(jax.vmap(kernel)(jnp.asarray(cosines)))
    return values.astype(float), float(np.finfo(np.result_type(values, np.float32)).eps)


def _require_positive(traces: np.ndarray, is_zero: np.ndarray) -> None:
    if not np.isfinite(traces).all() or is_zero.all():
        raise ValueError("kernel must be finite for every cosine from −1 to 1, and not always 0")
    negative = np.flatnonzero((traces < 0) & ~is_zero)
    if negative.size:
        raise ValueError(
            f"kernel must be positive semi-definite on the sphere, but its eigenvalues of degree {negative[0]} "
            f"sum to {traces[negative[0]]:.3g}"
        )


@lru_cache(maxsize=2)
def _quadrature(dim: int, most_modes: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cosines, a row of weights on them for each Nₖ·λₖ, and each Nₖ."""
    counts = [1.0, float(dim)]
    while len(counts) < max(2048 // (dim - 1), 128) and multiplicity(len(counts), dim) <= most_modes:
        counts.append(float(multiplicity(len(counts), dim)))
    panels = len(counts) // 3 + 2 * math.isqrt(dim) + 16
    points, weights = np.polynomial.legendre.leggauss(16)
    angles = np.pi / panels * (np.arange(panels)[:, None] + (points + 1) / 2).ravel()
    cosines = np.cos(angles)
    weights = np.tile(weights, panels) * np.sin(angles) ** (dim - 2)
    # Where the density underflows, high polynomials would overflow.
    cosines = cosines[weights > 1e-200]
    weights = weights[weights > 1e-200] / weights.sum()
    rows = [
        math.sqrt(count) * weights * p for count, p in zip(counts, orthonormal_polynomials(cosines, dim), strict=False)
    ]
    return cosines, np.array(rows), np.array(counts)
