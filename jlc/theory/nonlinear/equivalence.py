"""Whether Gaussian equivalence can be trusted: a network learns squares of its inputs once it has about d² samples."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Numbers, namespace, on_host
from jlc.theory.status import GREATEST_RATIO, Status
from jlc.theory.system import System


def equivalence_ratio(system: System) -> Numbers:
    """X = min(p, top width)/d², where 1/d sums E[s²]/(n·E[s]²) over all that lies below the last nonlinear layer."""
    assert system.chain is not None
    numbers = on_host((system.n_samples, system.dim, system.widths, system.depths, system.chain.concentrations))
    xp = namespace(numbers)
    p, dim, widths, depths, concentrations = numbers if xp is np else jax.lax.stop_gradient(numbers)
    index = np.arange(depths.shape[-1])
    last = xp.where((depths > 0) & (np.array(system.chain.links) > 0), index, -1).max(-1, keepdims=True)
    top = index == xp.where(depths > 0, index, 0).max(-1, keepdims=True)
    below = xp.where(index <= last, depths, 0) - (index == last)
    layers = xp.where((below > 0) & (widths < np.inf), concentrations[..., 1:], 0) * below / widths
    inverse = concentrations[..., 0] / dim + layers.sum(-1)
    size = xp.where(last[..., 0] >= 0, xp.minimum(p, xp.where(top, widths, 0).sum(-1)), 0)
    return size * xp.where(size > 0, inverse, 0) ** 2


def within_range(system: System, status: Array) -> Array:
    """The status at one point, given that the theory fails at a high ratio."""
    if system.chain is None:
        return status
    beyond = (status == Status.OK) & (equivalence_ratio(system) > GREATEST_RATIO)
    return jnp.where(beyond, Status.OUT_OF_RANGE, status).astype(jnp.int32)
