"""The exact posterior of a deep linear network: a mixture of linear models over their scale C."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import precision
from jlc.simulation.scale_prior import ScalePrior

_ZOOMS = 4
_ZOOM_POINTS = 96
_POINTS = 384
_NEGLIGIBLE = 36
"""How far the log density is followed down from its peak."""


class Mixture(NamedTuple):
    """A quadrature over the posterior of C."""

    scales: Array
    weights: Array
    resolved: Array


def mixture(prior: ScalePrior, log_likelihood: Callable[[Array], Array]) -> Mixture:
    """Find where the posterior of log C lies, and lay a trapezoid rule over it.

    `log_likelihood` maps an array of scales to an array.
    """
    bound = precision().maxexp / 3

    def log_posterior(logs: Array) -> Array:
        likelihood = jnp.nan_to_num(log_likelihood(jnp.exp(jnp.clip(logs, -bound, bound))), nan=-jnp.inf)
        return prior.log_density(logs) + likelihood

    def zoom(ends: Array, _: None) -> tuple[Array, None]:
        logs = jnp.linspace(ends[0], ends[1], _ZOOM_POINTS)
        values = jnp.maximum(jax.lax.stop_gradient(log_posterior(logs)), -precision().max / 16)
        # A narrow peak between two points shows in their curvature.
        hidden = jnp.pad(jnp.clip(-jnp.diff(values, 2), 0, jnp.abs(values[1:-1] - values.max()) * 4) / 8, 1)
        # The mean of C counts too, and may lie far out in a tail.
        matters = jnp.any(jnp.stack([v + hidden >= v.max() - _NEGLIGIBLE for v in (values, values + logs)]), 0)
        first = matters.argmax()
        last = _ZOOM_POINTS - 1 - matters[::-1].argmax()
        return logs[jnp.clip(jnp.stack([first - 1, last + 1]), 0, _ZOOM_POINTS - 1)], None

    ends, _ = jax.lax.scan(zoom, jnp.stack([prior.low, prior.high]), length=_ZOOMS)
    logs = jnp.linspace(ends[0], ends[1], _POINTS)
    weights = jax.nn.softmax(log_posterior(logs))
    # Every other point alone must already be close; the full rule's error is about the fourth power of that.
    resolved = (jnp.abs(weights[::2].sum() - 0.5) < 1e-2) & (weights[-1] < 1e-6)
    return Mixture(jnp.exp(jnp.clip(logs, -bound, bound)), weights, resolved)
