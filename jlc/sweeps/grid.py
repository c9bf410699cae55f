"""The points of a sweep, numbered in row-major order and never all built at once."""

import math
from collections.abc import Mapping

import jax
import numpy as np
from numpy.typing import ArrayLike

from jlc.numerics.arrays import is_concrete
from jlc.problem.checks import instance


class Grid:
    """The product of named axes. Whole numbers stay whole, so that they can be seeds or indices."""

    def __init__(self, axes: Mapping[str, ArrayLike]) -> None:
        instance("axes", axes, Mapping, "a dict from names to lists of values")
        if not axes:
            raise ValueError("axes must have at least one name with its values, got an empty dict")
        self.axes = {name: _axis(name, values) for name, values in axes.items()}
        self.shape = tuple(values.size for values in self.axes.values())
        self.size = math.prod(self.shape)
        self.values = [values.astype(jax.dtypes.canonicalize_dtype(values.dtype)) for values in self.axes.values()]
        """The axes in the precision that `fn` sees."""

    def point(self) -> list[jax.ShapeDtypeStruct]:
        """The types of the arguments at one point."""
        return [jax.ShapeDtypeStruct((), values.dtype) for values in self.values]

    def at(self, points: np.ndarray) -> list[np.ndarray]:
        """Each axis's value at these points."""
        return [values[i] for values, i in zip(self.values, np.unravel_index(points, self.shape), strict=True)]


def _axis(name: str, values: ArrayLike) -> np.ndarray:
    instance("the name of an axis", name, str, "a string")
    if not is_concrete(values):
        raise TypeError(f"axis {name!r} cannot be traced: put jit, grad or vmap inside fn, not around sweep")
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise TypeError
    except (TypeError, ValueError):
        raise TypeError(f"axis {name!r} must be a list of real numbers, got {values!r:.80}") from None
    if array.ndim != 1 or array.size == 0:
        raise ValueError(f"axis {name!r} must be a flat list of at least one value, got shape {array.shape}")
    if array.dtype.kind == "b":
        return array.copy()
    if array.dtype.kind == "f":
        limit, wide = np.finfo(jax.dtypes.canonicalize_dtype(float)).max, np.float64
    else:
        # netCDF stores large integers as doubles.
        limit, wide = min(np.iinfo(jax.dtypes.canonicalize_dtype(int)).max, 2**53 - 1), np.int64
    wrong = ~(np.abs(array.astype(np.float64)) <= limit) & ~np.isinf(array)
    if wrong.any():
        index = wrong.argmax()
        raise ValueError(f"axis {name!r} must hold numbers within ±{limit}, got {array[index]} at {name}[{index}]")
    return array.astype(wide)
