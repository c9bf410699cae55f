"""A logarithm that CPUs vectorise."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import for_kernel


def log(x: Array) -> Array:
    """`jnp.log` of a positive, finite, normal number.

    XLA's CPU backend calls libm once for each float64 element, which keeps the whole
    surrounding loop scalar. This series is several times as fast there.
    """
    if isinstance(x, np.ndarray):
        return for_kernel(np.log(x))
    return _log64(x) if x.dtype == jnp.float64 else jnp.log(x)


@jax.custom_jvp
@jax.jit
def _log64(x: Array) -> Array:
    return jax.lax.platform_dependent(x, cpu=_series, default=jnp.log)


_log64.defjvps(lambda tangent, _, x: tangent / x)


def _series(x: Array) -> Array:
    """Split x = 2^k·m with √½ ≤ m < √2, then sum log m = 2·artanh((m−1)/(m+1))."""
    bits = jax.lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - np.float64(math.sqrt(0.5)).view(np.int64)) >> 52
    mantissa = jax.lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    total = 0.0
    for power in range(19, 0, -2):
        total = total * square + 2 / power
    return exponent.astype(jnp.int32) * math.log(2) + ratio * total
