"""The inputs of the simulator's kernels.

A setup is one task and one model, to be fitted at a list of sample counts. Setups of different
sizes are padded with zero variances to one shape, so that they share compiled code.
"""

from typing import NamedTuple

import numpy as np
from jax import Array

from jlc.numerics.arrays import Numbers
from jlc.simulation.scale_prior import ScalePrior


class Errors(NamedTuple):
    """What a trial measures, at each point of its curve."""

    excess: Array
    gibbs: Array
    train: Array
    rounding: Array
    """An estimate of the mean square that rounding adds to each of the others."""


class TestSet(NamedTuple):
    """A shifted test distribution, over all of the input's directions."""

    root: Numbers
    """A root of Σ′/dim, so that the mean square of a prediction is ‖root·w‖²."""
    teacher: Numbers
    """Training's."""
    change: Numbers
    """What the test teacher adds to it."""


class Side(NamedTuple):
    """The input or a layer, with one row for each setup."""

    size: np.ndarray
    depth: np.ndarray
    variances: Numbers
    valid: Numbers


class Setup(NamedTuple):
    """The numbers of one setup. With a leading axis, those of several."""

    n_samples: Numbers
    turning_point: Numbers
    """The count from which fits are found by removing rows, not by adding them."""
    scales: tuple[Numbers, ...]
    """√(eigenvalue/size) for the input, largest first, and then for each fixed layer."""
    depths: Numbers
    teacher: Numbers
    noise_variance: Numbers
    ridge: Numbers
    prior_variance: Numbers
    valid: Numbers
    scale_prior: ScalePrior | None
    """For learned features."""
    test: TestSet | None = None


class Layout(NamedTuple):
    """What the setups of one compiled kernel have in common."""

    rows: int
    """The largest sample count."""
    rank: int
    """The largest rank of the features, or `rows` if that is less."""
    full_rank: bool
    """Whether the features span all of the input in every setup."""
    rows_added: int
    rows_removed: int | None
    """Bounds on the rows that any setup adds or removes. `None` if no count reaches a turning point."""
    depths: tuple[int, ...]
    random_teacher: bool
    tempered: bool
    """Whether these are learned features with a ridge that may be positive."""
