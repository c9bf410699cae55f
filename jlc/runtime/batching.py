"""Run a function that is written for one point over NumPy-style broadcast arguments."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

CPU_BATCH = 512
"""Points in one vectorised batch on a CPU, where more would spill out of the cache."""


def map_in_batches(function: Callable[[Any], Any], rows: Any, cpu_batch: int = CPU_BATCH) -> Any:
    """`vmap`, in cache-sized batches on a CPU. The function is traced once."""
    count = len(jax.tree.leaves(rows)[0])
    if count <= cpu_batch or jax.default_backend() != "cpu":
        return jax.vmap(function)(rows)
    batches = math.ceil(count / cpu_batch)
    size = math.ceil(count / batches)

    def fold(leaf: jax.Array) -> jax.Array:
        filler = jnp.broadcast_to(leaf[-1], (batches * size - count, *leaf.shape[1:]))
        return jnp.concatenate([leaf, filler]).reshape(batches, size, *leaf.shape[1:])

    results = jax.lax.map(jax.vmap(function), jax.tree.map(fold, rows))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], results)


def pointwise(function: Callable[[Any], Any], tree: Any, core_ndims: Any, cpu_batch: int = CPU_BATCH) -> Any:
    """Broadcast the leading axes of the leaves of `tree`, and call `function` at each point.

    `core_ndims` has the shape of `tree`, and says how many trailing axes one point keeps.
    """
    leaves, structure = jax.tree.flatten(tree)
    splits = [jnp.ndim(leaf) - core for leaf, core in zip(leaves, jax.tree.leaves(core_ndims), strict=True)]
    batched = {index: leaves[index].shape[:split] for index, split in enumerate(splits) if split}
    if not batched:
        return function(tree)
    shape = jnp.broadcast_shapes(*batched.values())

    def flatten(index: int) -> jax.Array:
        core = leaves[index].shape[splits[index] :]
        return jnp.broadcast_to(leaves[index], shape + core).reshape(math.prod(shape), *core)

    def at_point(row: dict[int, jax.Array]) -> Any:
        return function(structure.unflatten([row.get(index, leaf) for index, leaf in enumerate(leaves)]))

    results = map_in_batches(at_point, {index: flatten(index) for index in batched}, cpu_batch)
    return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), results)


@custom_vmap
def any_in_batch(flag: jax.Array) -> jax.Array:
    """`flag.any()` across enclosing `vmap`s too, so that a `lax.cond` on it can still skip its work."""
    return flag.any()


@any_in_batch.def_vmap
def _any_in_batch_vmap(size: int, batched: list[bool], flag: jax.Array) -> tuple[jax.Array, bool]:
    return any_in_batch(flag), False


def batched_like(x: jax.Array, tree: Any) -> jax.Array:
    """`x`, batched under `vmap` whenever a leaf of `tree` is. The compiler removes the extra work.

    A `custom_jvp` whose value is unbatched while its tangent is batched fails inside `jit`.
    """
    for leaf in jax.tree.leaves(tree):
        if jnp.size(leaf):
            x = jnp.where(False, jnp.ravel(leaf)[0].astype(x.dtype), x)
    return x
