"""Labels other than a teacher's output with Gaussian noise: outliers, and two kinds of classes."""

import numpy as np
from numpy.typing import ArrayLike

from jlc.numerics.arrays import Floats, namespace, precision
from jlc.numerics.records import Record, Rule, broadcast
from jlc.problem.checks import FINITE, NON_NEGATIVE, checked_length, numbers, set_numbers
from jlc.problem.covariance import diagonalise

_SHARE = Rule("from 0 to 1", lambda x: (x >= 0) & (x <= 1))
_CLASS_SHARE = Rule("above 0 and below 1", lambda x: (x > 0) & (x < 1))


class Outliers(Record):
    """This `share` of the samples has noise of this `variance`, in place of the task's."""

    share: Floats = broadcast(rule=_SHARE)
    variance: Floats = broadcast(rule=NON_NEGATIVE)

    def __init__(self, share: ArrayLike, variance: ArrayLike) -> None:
        set_numbers(self, share=share, variance=variance)

    def mixed_with(self, noise_variance: Floats) -> Floats:
        """The variance of the noise over all samples."""
        return (1 - self.share) * noise_variance + self.share * self.variance


class Binary(Record):
    """The class is the sign of the noisy label less the `threshold`."""

    threshold: Floats = broadcast(rule=FINITE)

    def __init__(self, threshold: ArrayLike) -> None:
        set_numbers(self, threshold=threshold)


class Clusters(Record):
    """The class y = ±1 comes first, and moves the input's mean to y·Σw/√dim. This `share` of the samples has y = 1."""

    share: Floats = broadcast(rule=_CLASS_SHARE)

    def __init__(self, share: ArrayLike) -> None:
        set_numbers(self, share=share)


def cluster_modes(covariance: ArrayLike, mean: ArrayLike) -> tuple[Floats, Floats]:
    """The eigenvalues s of the covariance, and the coordinates of w = Σ⁻¹·mean along them."""
    mean = numbers("mean", mean, FINITE)
    if mean.ndim > 1:
        raise ValueError(
            f"mean must be one vector, got shape {mean.shape}: the theory does not cover more than two classes, "
            "which lie at ±mean. For two class means, centre the inputs between them and pass half their difference"
        )
    if mean.ndim and np.ndim(covariance):
        checked_length("mean", mean, np.shape(covariance)[0])
    values, along, _, _ = diagonalise(covariance, mean, None, "")
    assert along is not None

    # The part of the mean that lies where the inputs do not vary gets one direction, of a variance too small to count.
    xp = namespace(values, along)
    is_null = values == 0
    outside = xp.where(is_null, along**2, 0).sum()
    is_chosen = is_null & (xp.cumsum(is_null) == 1) & (outside > precision().eps * (along**2).sum())
    along = xp.where(is_chosen, xp.sqrt(xp.where(is_chosen, outside, 1)), xp.where(is_null, 0, along))
    least = xp.minimum(xp.where(is_null, np.inf, values).min(), precision().eps * values.max())
    values = xp.where(is_chosen, least, values)
    return values, along / xp.where(values == 0, 1, values)
