"""What a result says of itself."""

import enum
import warnings

import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, precision


class Status(enum.IntEnum):
    """Whether a result can be trusted. Anything but `OK` comes with NaN values and derivatives."""

    OK = 0
    INVALID_INPUT = 1
    """A traced number was outside its allowed range."""
    NOT_CONVERGED = 2
    """The problem is too ill-conditioned, or its numbers too extreme, for the precision."""
    SPECTRUM_TOO_WIDE = 3
    """A long list of traced eigenvalues spans more than 48 decades."""
    UNSTABLE = 4
    """The learning rate is above `max_learning_rate`."""


class Phase(enum.IntEnum):
    """What limits the fit: the samples, a hidden layer, or the input."""

    OVERPARAMETERIZED = 0
    BOTTLENECKED = 1
    OVERDETERMINED = 2


def warn_if_float32_fails(status: Numbers) -> None:
    """JAX's default precision is seldom a choice, so tell the caller of a public function where it falls short."""
    if precision().bits < 64 and is_concrete(status) and (np.asarray(status) == Status.NOT_CONVERGED).any():
        warnings.warn(
            "some results are NaN, since they are beyond float32: call jax.config.update('jax_enable_x64', True) first",
            RuntimeWarning,
            stacklevel=3,
        )
