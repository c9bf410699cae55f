"""Aids for code that is written for one point and may run under `vmap`."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

State = TypeVar("State")


@custom_vmap
def any_in_batch(flag: Array) -> Array:
    """`flag.any()` across enclosing `vmap`s too, so that a `lax.cond` on it can still skip its work."""
    return flag.any()


@any_in_batch.def_vmap
def _any_in_batch_vmap(size: int, batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return any_in_batch(flag), False


def batched_like(x: Array, tree: object) -> Array:
    """`x`, batched under `vmap` whenever a leaf of `tree` is. The compiler removes the extra work.

    A `custom_jvp` whose value is unbatched while its tangent is batched fails inside `jit`.
    """
    for leaf in jax.tree.leaves(tree):
        if jnp.size(leaf):
            x = _ignoring(x, leaf)
    return x


@jax.jit
def _ignoring(x: Array, other: Array) -> Array:
    return jnp.where(False, other.ravel()[0].real.astype(x.dtype), x)


def iterate(
    step: Callable[[State], State], first: State, unfinished: Callable[[State], Array], most: int, like: object
) -> State:
    """Repeat `step` until no point of a batch is `unfinished`, or `most` times. A finished point must stay finished.

    The state is batched whenever a leaf of `like` is. JAX would otherwise trace the loop once more for every
    part of it that only becomes batched later.
    """
    zero = batched_like(jnp.zeros(()), like)
    first = jax.tree.map(lambda leaf: batched_like(jnp.asarray(leaf), zero), first)
    return jax.lax.while_loop(
        lambda carried: any_in_batch(unfinished(carried[0])) & (carried[1] < most),
        lambda carried: (step(carried[0]), carried[1] + 1),
        (first, 0),
    )[0]


def over_rows(function: Callable[..., State], *arguments: object) -> State:
    """`jax.vmap(function)(*arguments)`, traced sooner where other `vmap`s enclose it.

    Without the `jit`, every operation of `jax.numpy` would be batched on its own, for each of them.
    """
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(jax.jit(function))(*arguments)
    return jax.tree.map(lambda leaf: leaf[None], jax.jit(function)(*jax.tree.map(lambda leaf: leaf[0], arguments)))
