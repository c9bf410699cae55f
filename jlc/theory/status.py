"""What a result says of itself."""

import enum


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
