"""NaN and infinite derivatives that stay where they belong.

Multiplying a tangent by NaN or ∞ also spoils the zero tangents of other directions and of
neighbours in a batch. Overflow does not: t·big·big is 0 for t = 0 and ±∞ otherwise, and it
is linear, so JAX can transpose it.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jlc.numerics.arrays import precision


@jax.custom_jvp
def mark(x: ArrayLike, ok: ArrayLike, otherwise: ArrayLike) -> Array:
    """`where(ok, x, otherwise)`, with NaN for any derivative that passes where `ok` is false."""
    return jnp.where(ok, x, otherwise)


@mark.defjvp
def _mark_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    ok = primals[1]
    big = jnp.where(ok, 1.0, float(precision().max))
    keep = jnp.where(ok, 1.0, 0.0)
    # A tangent other than 0 overflows, and ∞·0 is NaN.
    return mark(*primals), tangents[0] * big * big * keep * big * big


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def truncation(x: Array, where: Array, order: int) -> Array:
    """Zero, to add to a Taylor series in x that stops at `order`. Higher derivatives are then NaN, `where` it does."""
    return jnp.where(where, 0 * x, 0)


@truncation.defjvp
def _truncation_jvp(order: int, primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    x, where = primals
    slope = truncation(x, where, order - 1) if order > 1 else jnp.where(where, mark(x, ~where, 0.0), 0)
    return truncation(x, where, order), slope * tangents[0]


def undefined_product(zero: Array, other: Array, where: Array) -> Array:
    """Zero, with first derivatives of zero. The mixed second derivative in `zero` and `other` is ∞ − ∞, `where` so."""
    # Were this a constant, XLA would multiply it by itself first.
    big = jnp.where(where, float(precision().max) ** 0.6, 0)
    change = other - jax.lax.stop_gradient(other)

    def overflowing() -> Array:
        # Each term selects for itself, which keeps a fused multiply-add from skipping its overflow.
        return jnp.where(where, (jnp.where(where, zero, 0) * big) * jnp.where(where, change, 0) * big, 0)

    return overflowing() - overflowing()


def vertical() -> float:
    """A finite stand-in for an infinite slope, which `saturate` turns into ±∞."""
    return float(precision().max) ** 0.7


def saturate(x: Array, where: Array, *, output: bool) -> Array:
    """The identity, except that derivatives as large as `vertical()` become infinite.

    Forward mode needs it on an output, and reverse mode on the input.
    """
    big = 2.0 ** (precision().maxexp // 2)
    up = jnp.where(where, big, 1.0)
    down = jnp.where(where, 1 / big, 1.0)
    return _rescale(x, up, down) if output else _rescale(x, down, up)


@jax.custom_jvp
def _rescale(x: Array, first: Array, second: Array) -> Array:
    return x * (first * second)


_rescale.defjvps(lambda tangent, _, x, first, second: tangent * first * second, None, None)
