"""Remember a function of concrete arrays by their contents, since one task often serves many calls."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import numpy as np

from jlc.numerics.arrays import precision

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_MOST_CALLS = 16
_MOST_ENTRIES = 1 << 17
"""In one array. Keeping a longer one would cost too much memory."""
_PLAIN_TYPES = (np.ndarray, np.generic, float, int)


class _Content(bytes):
    """Comparing all the bytes is several times as quick as hashing them."""

    def __hash__(self) -> int:
        return hash(self[:64] + self[-64:])


def remembered(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The function, which runs once for equal NumPy arguments. The arrays that it returns become read-only."""

    @functools.lru_cache(maxsize=_MOST_CALLS)
    def slot(key: object) -> list[Result]:
        return []

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        leaves, structure = jax.tree.flatten((arguments, options))
        if not all(isinstance(leaf, _PLAIN_TYPES) and np.size(leaf) <= _MOST_ENTRIES for leaf in leaves):
            return function(*arguments, **options)
        contents = tuple((array.shape, array.dtype, _Content(array.tobytes())) for array in map(np.asarray, leaves))
        known = slot((structure, contents, precision().bits))
        if known:
            return known[0]
        result = function(*arguments, **options)
        # Inside a caller's `jit`, even constants can give traced results.
        if all(isinstance(leaf, _PLAIN_TYPES) for leaf in jax.tree.leaves(result)):
            result = jax.tree.map(_read_only, result)
            known.append(result)
        return result

    return call


def _read_only(leaf: np.ndarray) -> np.ndarray:
    """A copy, since it may be the caller's own array."""
    copy = np.array(leaf)
    copy.flags.writeable = False
    return copy
