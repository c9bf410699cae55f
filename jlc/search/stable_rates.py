"""What keeps a search inside the stable region of `SGD`."""

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide, precision
from jlc.problem.training import SGD
from jlc.theory.system import System
from jlc.theory.training.rates import stable_limit


def stable_rate(system: System, low: Array, high: Array) -> Array:
    """The rate that lies as far through the stable part of its range as the system's does through all of it.

    So the edge of stability, which moves with the other variables, is a bound of the box like any other.
    """
    assert isinstance(system.training, SGD)
    top = jnp.clip(stable_limit(system) * _margin(), low, high)
    rate, span = system.training.learning_rate, jnp.log(high / low)
    return rate * (top / high) ** divide(jnp.log(rate / low), span, span > 0)


def instability(system: System) -> Array:
    """Positive at the edge of stability and beyond it."""
    assert isinstance(system.training, SGD)
    return system.training.learning_rate / stable_limit(system) - _margin()


def _margin() -> float:
    return 1 - float(precision().eps) ** 0.5
