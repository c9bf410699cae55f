"""Name arrays in a trace, so that whoever runs the traced program can find them, although it does not return them."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.typing import ArrayLike

from jlc.numerics.arrays import is_concrete

Results = TypeVar("Results")

STATUS_NAME = "jlc status"
RATIO_NAME = "jlc equivalence ratio"
FAILED_TRIALS_NAME = "jlc failed trials"
NAMES = (STATUS_NAME, RATIO_NAME, FAILED_TRIALS_NAME)


def with_notices(results: Results, notices: dict[str, ArrayLike]) -> Results:
    """The same results. In a trace they come to depend on the notices, each in an equation that bears its name.

    JAX drops an equation on which nothing depends when it differentiates a `jit` or a loop. XLA removes these ones.
    """
    # Inside a `jit`, even a constant is traced. Outside, there is no trace to read.
    if is_concrete(jax.lax.stop_gradient(0.0)):
        return results
    leaves, structure = jax.tree.flatten(results)
    tied = iter(_tied([leaf for leaf in leaves if not is_concrete(leaf)], notices))
    return structure.unflatten(leaf if is_concrete(leaf) else next(tied) for leaf in leaves)


@jax.jit
def _tied(arrays: list[Array], notices: dict[str, Array]) -> list[Array]:
    never = jnp.zeros((), bool)
    for name, notice in notices.items():
        never &= checkpoint_name(notice, name).any()
    return [jnp.where(never, jnp.zeros_like(array), array) for array in arrays]
