"""Tell zero eigenvalues from small ones in a list that an eigensolver may have made.

An eigensolver leaves the zeros of a singular matrix scattered around 0, at a few ε of the largest eigenvalue.
Taken at their word they are a second spectrum, with a false peak where the samples reach their count.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jlc.numerics.arrays import Floats, namespace

_SINGLE = 16 * float(np.finfo(np.float32).eps)
_DOUBLE = 512 * float(np.finfo(np.float64).eps)
"""How far from zero an eigensolver may leave an eigenvalue in each precision, as a share of the largest."""
_MOST_NEGATIVE = 1e-5
"""A share of the largest that no rounding explains."""
_LEAST_GAP = 1e3
"""The factor by which rounding must lie below all the rest."""


def given_epsilon(array: object) -> float:
    """The precision in which an array was given. Lists and whole numbers count as float64."""
    dtype = getattr(array, "dtype", np.dtype(np.float64))
    is_inexact = isinstance(dtype, np.dtype) and jnp.issubdtype(dtype, jnp.inexact)
    return float(jnp.finfo(dtype if is_inexact else np.float64).eps)


def without_rounding(values: Floats, epsilon: float) -> Floats:
    """The list with 0 for its rounding errors, which keep their derivatives. `epsilon` is its `given_epsilon`.

    Rounding is a cluster of that size far below the rest, or a value no larger than twice a slightly negative one.
    So a list that falls smoothly keeps its tiny values.
    """
    xp = namespace(values)
    frozen = values if xp is np else jax.lax.stop_gradient(values)
    least = frozen.min()
    largest = frozen.max()
    is_single = epsilon > _DOUBLE
    if xp is np and least > largest * (_SINGLE if is_single else _DOUBLE):
        return values

    # Negative values, or the zeros left by clipping them, can show float32's rounding in a float64 list.
    single = largest * _SINGLE
    tiny_count = ((frozen > 0) & (frozen <= single)).sum()
    shows_single = is_single | (4 * (frozen <= 0).sum() >= tiny_count)
    ceiling = xp.maximum(_top_of_cluster(frozen, largest * _DOUBLE), shows_single * _top_of_cluster(frozen, single))
    ceiling = xp.maximum(ceiling, -2 * least)

    is_rounding = (frozen <= ceiling) & (least >= -_MOST_NEGATIVE * largest) & (largest < np.inf)
    return values - xp.where(is_rounding, frozen, 0)


def _top_of_cluster(values: Floats, limit: Floats) -> Floats:
    """The largest value up to `limit` if it heads a cluster of rounding errors, and otherwise 0."""
    xp = namespace(values)
    top = xp.where(values <= limit, values, 0).max()
    below = xp.where(values < top, xp.abs(values), 0).max()
    rest = xp.where(values > limit, values, np.inf).min()
    above = xp.where(values > rest, values, values.max()).min()
    with np.errstate(all="ignore"):
        gap = rest / top
        # A list that falls fast but smoothly has neighbouring gaps of a like size.
        neighbouring_gap = xp.where(below > 0, top / below, above / rest)
        stands_out = (gap > _LEAST_GAP) & (gap > neighbouring_gap**2)
    # Equal values, and ones far below any rounding, were written on purpose.
    scattered = (below > 0) | ((values == top).sum() == 1)
    return xp.where(stands_out & scattered & (top > _DOUBLE**0.75 * limit), top, 0)
