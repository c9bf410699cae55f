"""Small helpers for code that serves both concrete and traced numbers."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any, Protocol, TypeAlias, TypeVar, cast

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from jax.typing import ArrayLike

Floats: TypeAlias = jax.Array | np.ndarray
"""A NumPy array while its value is known, a JAX array or tracer otherwise."""

Tree = TypeVar("Tree")


class Treedef(Protocol):
    """JAX's `PyTreeDef`, which is compiled, and so has no types of its own."""

    @property
    def num_leaves(self) -> int: ...

    def unflatten(self, leaves: Iterable[object], /) -> Any: ...  # noqa: ANN401 (only the caller knows the tree)

    def flatten_up_to(self, tree: object, /) -> list[object]: ...

    def children(self) -> list["Treedef"]: ...


def is_concrete(*trees: object) -> bool:
    """Whether no leaf is being traced by a JAX transformation."""
    return not any(map(_is_tracer_type, map(type, jax.tree_util.tree_leaves(trees))))


@cache
def _is_tracer_type(kind: type) -> bool:
    return issubclass(kind, Tracer)


def namespace(*trees: object) -> ModuleType:
    """NumPy for concrete numbers, so that they stay concrete inside `jit`; else `jax.numpy`."""
    return np if is_concrete(*trees) else jnp


def on_host(tree: Tree) -> Tree:
    """The tree with a new NumPy view in place of each concrete leaf.

    Arithmetic on a concrete JAX array would be traced inside a caller's `jit`. And JAX remembers
    how it converted a NumPy array, even after the precision has changed.
    """
    return jax.tree.map(
        lambda leaf: leaf if isinstance(leaf, Tracer) or is_key(leaf) else np.asarray(leaf).view(), tree
    )


def for_kernel(value: ArrayLike) -> Array:
    """The value as it is, for a field that only compiled code computes with. There it will be a JAX array."""
    return cast(Array, value)


def is_key(leaf: object) -> bool:
    """Whether it is an array of typed random keys."""
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def precision() -> np.finfo:
    """The limits of the float type that the caller's JAX configuration selects."""
    return np.finfo(np.float64 if jax.dtypes.canonicalize_dtype(float) == np.float64 else np.float32)


def matmul(left: Floats, right: Floats) -> Array:
    """A traced product at full precision: accelerators otherwise round float32 operands."""
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def product(left: Floats, right: Floats) -> Floats:
    """A matrix product that stays on the host while both operands are concrete."""
    return np.matmul(left, right) if is_concrete(left, right) else matmul(left, right)


def dot(left: Floats, right: Floats) -> Array:
    """Σ left·right over the last axis. XLA runs this much faster than a product and a sum."""
    if is_concrete(left, right):
        return for_kernel(np.vecdot(left, right))
    return jnp.einsum("...k,...k->...", left, right, precision=jax.lax.Precision.HIGHEST)


def divide(numerator: ArrayLike, denominator: ArrayLike, where: ArrayLike, otherwise: float = 0) -> Array:
    """A quotient whose unused entries leave no NaN in any derivative."""
    return jnp.where(where, numerator / jnp.where(where, denominator, 1), otherwise)


def select(condition: ArrayLike, chosen: Tree, otherwise: object) -> Tree:
    """`jnp.where` on each leaf of two trees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def padded_size(count: int, least: int, growth: int = 4) -> int:
    """The first of `least`, `growth`·`least`, … that holds `count`. Arrays of one size share compiled code."""
    while least < count:
        least *= growth
    return least


def side_by_side(columns: Sequence[ArrayLike]) -> Floats:
    """The columns, broadcast against each other, along a new last axis."""
    if not is_concrete(columns):
        return jnp.stack(jnp.broadcast_arrays(*columns), axis=-1)
    if all(getattr(column, "ndim", 0) == 0 for column in columns):
        return np.array(columns)
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


@contextmanager
def in_float64() -> Iterator[None]:
    """For work on the host: whatever the caller's precision, and at once even inside a caller's `jit`."""
    with jax.core.eval_context(), jax.enable_x64(True):
        yield
