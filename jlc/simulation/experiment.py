"""The inputs of the simulator's kernels.

A setup is one task and one model, to be fitted at a list of sample counts. Setups of different
sizes are padded with zero variances to one shape, so that they share compiled code.
"""

from typing import NamedTuple

from jlc.numerics.arrays import Numbers


class Schedule(NamedTuple):
    """How a setup's sample counts are shared among factorisations."""

    few: Numbers
    """Counts below the rank of the features."""
    many: Numbers
    """The others, in rows of nearby counts."""
    order: Numbers
    """Where each requested count lies in `few` followed by the flattened `many`."""


class Setup(NamedTuple):
    """The numbers of one setup. With a leading axis, those of several."""

    n_samples: Numbers
    schedule: Schedule
    scales: tuple[Numbers, ...]
    """√(eigenvalue/size) for the input, largest first, and then for each fixed layer."""
    depths: Numbers
    teacher: Numbers
    noise_variance: Numbers
    ridge: Numbers
    prior_variance: Numbers
    valid: Numbers
    scale_prior: Numbers
    """For learned features, a `ScalePrior`. Otherwise `None`."""


class Layout(NamedTuple):
    """What the setups of one compiled kernel have in common."""

    rows: int
    """The largest sample count."""
    rank: int
    """The largest rank of the features."""
    full_rank: bool
    """Whether the features span all of the input in every setup."""
    few_rows: int
    """The largest count in any `Schedule.few`."""
    span: int
    """The widest range of counts in a row of any `Schedule.many`."""
    depths: tuple[int, ...]
    random_teacher: bool
    tempered: bool
    """Whether these are learned features with a ridge that may be positive."""
