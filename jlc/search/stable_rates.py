"""What keeps a search at learning rates where real runs are stable.

`max_learning_rate` is the edge for large sizes, and the edge of a finite problem scatters around it. The samples and
each layer multiply the features by a Gaussian matrix. One of size n moves the Hessian's top eigenvalue h by a relative

    variance ≤ (2/n)·r        r = h∞/h, with h∞ the top eigenvalue once that size is infinite

This is the Lipschitz bound on a largest singular value. If one mode carries the top of the spectrum, then r is near 1
and this is the variance of χ²ₙ/n. If many do, r is small. A layer whose units have unequal variances s has, for r,

    min(r·max s/E[s], E[s²]/E[s]²)

Batches of b from p samples also diverge on a single sample of large norm, unless the other samples damp its direction
between its turns. If the batches' noise makes up a share w of h, that sample raises h by a relative

    z·√(2rw/(b + 4pr))        z² = 2·log(100p), for the largest of p normals in all but 1 run of 100

Both vanish as the sizes grow.
"""

from collections.abc import Collection
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, divide, namespace, on_host, precision, side_by_side
from jlc.numerics.records import broadcast, pytree, static
from jlc.problem.models import Model
from jlc.search.variables import SIZES
from jlc.theory.solver import Feature
from jlc.theory.system import System

RATE = "learning_rate"
_DEVIATIONS = 1.2
"""The 99th percentile is 2.33 deviations above the mean, and the limit of large sizes already lies 1.41 above it.
The rest is room for skew."""
_MEAN_VARIANCE = 5 * (2.33 / _DEVIATIONS) ** 2
"""In place of the 2 above, for a layer whose inputs may have a mean. That is an eigenvalue of its own, which the limit
does not overstate, and a squared ReLU has a relative variance of 5."""
_ENLARGEMENT = 1e6


@pytree
class Scatter:
    """What the scatter of the edge depends on, besides the sizes. Each field has an entry for each layer."""

    peaks: Floats = broadcast(1)
    """max s/E[s]."""
    concentrations: Floats = broadcast(1)
    """E[s²]/E[s]²."""
    nonlinear: tuple[bool, ...] = static()

    @staticmethod
    def of(model: Model, system: System, varied: Collection[str]) -> "Scatter | None":
        """`None` if the method has no edge of stability, or if varying these names does not lead a search to it."""
        decisive = {RATE, "momentum", *SIZES} - {"steps"}
        if Feature.STABILITY not in system.solver.supports or decisive.isdisjoint(varied):
            return None
        peaks = []
        concentrations = []
        for layer in model.layers:
            values, weights = on_host(layer.spectrum.quadrature())
            xp = namespace(values, weights)
            weights = weights / xp.sum(weights)
            relative = values / (weights * values).sum(-1, keepdims=True)
            peaks.append(xp.where(weights == 0, 0, relative).max(-1))
            concentrations.append((weights * relative**2).sum(-1))
        nonlinear = tuple(layer.activation is not None for layer in model.layers)
        return Scatter(side_by_side(peaks), side_by_side(concentrations), nonlinear)


@jax.jit
def safe_rate(system: System, scatter: Scatter) -> Array:
    """The rate at which at most 1 in 100 real runs diverge."""
    assert system.training is not None
    edges = _edges(system)
    edge = edges[0]
    r = edge / edges[1 : 2 + system.widths.size]
    variance = 2 * r[0] / system.n_samples + _variance_from_layers(system, scatter, r[1:])
    squared_margin = _DEVIATIONS**2 * variance

    batch_size = system.training._numbers().get("batch_size")
    if batch_size is not None:
        finite = jnp.isfinite(system.n_samples)
        p = jnp.where(finite, system.n_samples, 1)
        noise_share = jnp.maximum(1 - edge / edges[-1], 0)
        norm_variance = 2 * r[0] * noise_share / (batch_size + 4 * p * r[0])
        squared_margin += jnp.where(finite, 2 * jnp.log1p(100 * p) * norm_variance, 0)
    return edge * jnp.exp(-jnp.sqrt(squared_margin + _rounding_margin() ** 2))


def _variance_from_layers(system: System, scatter: Scatter, r: Array) -> Array:
    """After its first repeat, a layer has few enough modes below it for r = 1."""
    nonlinear = np.array(scatter.nonlinear, bool)
    above_nonlinear = np.cumsum(nonlinear) - nonlinear > 0
    first = np.where(above_nonlinear, _MEAN_VARIANCE, 2) * jnp.minimum(r * scatter.peaks, scatter.concentrations)
    later = np.where(above_nonlinear | nonlinear, _MEAN_VARIANCE, 2) * scatter.concentrations
    first_repeat = jnp.minimum(system.depths, 1)
    return ((first_repeat * first + (system.depths - first_repeat) * later) / system.widths).sum()


def _edges(system: System) -> Array:
    """The system's own edge; those for full batches and no ridge, with the samples and then each layer enlarged;
    and if there are batches, that for full ones at the system's own sizes."""
    training = system.training
    assert training is not None
    batch_size = training._numbers().get("batch_size")
    sizes = 1 + system.widths.size
    rows = 1 + sizes + (batch_size is not None)
    enlarged = np.eye(rows, sizes, k=-1, dtype=bool)

    def edge(factors: Array, ridge_factor: Array, batch_factor: Array) -> Array:
        changed = replace(
            system,
            n_samples=system.n_samples * factors[0],
            widths=system.widths * factors[1:],
            ridge=system.ridge * ridge_factor,
            training=training if batch_size is None else training._with(batch_size=batch_size * batch_factor),
        )
        return system.solver.largest_rate(changed)

    size_factors = np.where(enlarged, _ENLARGEMENT, 1)
    ridge_factors = np.where(enlarged.any(1), 0.0, 1.0)
    batch_factors = np.where(np.arange(rows) > 0, _ENLARGEMENT**2, 1)
    return jax.vmap(edge)(*map(jnp.asarray, (size_factors, ridge_factors, batch_factors)))


def rate_within(rate: Array, low: Array, high: Array, limit: Array) -> Array:
    """The rate that lies as far from `low` to `limit` as the given one does from `low` to `high`.

    So the limit, which moves with the other variables, is a bound of the box like any other.
    """
    span = jnp.log(high / low)
    return rate * (jnp.clip(limit, low, high) / high) ** divide(jnp.log(rate / low), span, span > 0)


def instability(system: System) -> Array:
    """Positive at the edge of stability and beyond it."""
    assert system.training is not None
    rate = jnp.asarray(system.training._numbers()[RATE])
    return rate / system.solver.largest_rate(system) - (1 - _rounding_margin())


def _rounding_margin() -> float:
    return float(precision().eps) ** 0.5
