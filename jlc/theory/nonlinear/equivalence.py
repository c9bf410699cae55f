"""How far the inputs of nonlinear layers are from normal, which Gaussian equivalence takes them to be.

A level with n units and eigenvalues s spans d = n·E[s]²/E[s²] directions. Both measures here are sums of 1/d.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, namespace, on_host
from jlc.theory.nonlinear.units import NormResponse
from jlc.theory.system import System


def equivalence_ratio(system: System) -> Floats | None:
    """X = min(p, top width)/d², where 1/d is summed over all that lies below the last nonlinear layer.

    A network learns squares of its inputs once it has about d² samples and units. Linear layers have no ratio.
    """
    if system.nonlinear is None:
        return None
    xp = namespace(system.n_samples, system.dim, system.widths, system.depths, system.nonlinear.spreads)
    system = on_host(system) if xp is np else jax.lax.stop_gradient(system)
    assert system.nonlinear is not None
    of_input, of_layers = system.nonlinear.inverse_dimensions(system.dim, system.widths)

    index = np.arange(system.depths.shape[-1])
    last = system.nonlinear.last_layer(system.depths)[..., None]
    repeats_below = xp.where(index <= last, system.depths, 0) - (index == last)
    inverse = of_input + (repeats_below * of_layers).sum(-1)
    top = index == xp.where(system.depths > 0, index, 0).max(-1, keepdims=True)
    size = xp.minimum(system.n_samples, xp.where(top, system.widths, 0).sum(-1))
    return xp.where(last[..., 0] >= 0, size, 0) * inverse**2


def gain_variance(system: System) -> Array:
    """ε for training and for the test: the variance, from row to row, of the logarithm of the network's gain.

    The input and each linear layer add the variance 2/d to δ, the relative error of a row's squared norm. A link's
    gain follows the δ that it receives. It hands on a multiple of that δ, with some scatter of its own:

        log gain ← log gain + gain·δ        δ ← transfer·δ + a new term of variance scatter/n
    """
    layers = system.nonlinear
    if layers is None or not layers.saturates:
        return jnp.zeros(2)
    of_input, of_layers = layers.inverse_dimensions(system.dim, system.widths)
    # The linear layers just below each link.
    is_linear = np.array(layers.links) == 0
    feeds = is_linear & (np.cumsum(layers.links) == np.arange(sum(layers.links))[:, None])
    from_below = 2 * jnp.where(feeds, system.depths * of_layers, 0).sum(1)
    widths = system.widths[layers.layers()]

    def link(moments: Array, numbers: tuple[NormResponse, Array, Array]) -> tuple[Array, None]:
        of_norm, joint, of_gain = moments
        (gain, transfer, scatter), added, width = numbers
        of_norm += added
        of_gain += gain * (2 * joint + gain * of_norm)
        joint = transfer * (joint + gain * of_norm)
        return jnp.stack([transfer**2 * of_norm + scatter / width, joint, of_gain]), None

    links = layers.units.links
    norms = jax.tree.map(lambda *columns: jnp.stack(columns, 1), links.norm, links.test_norm)
    of_norm = 2 * jnp.stack([of_input, of_input * layers.test_concentration])
    start = jnp.stack([of_norm, 0 * of_norm, 0 * of_norm])
    return jax.lax.scan(link, start, (norms, from_below, widths))[0][2]
