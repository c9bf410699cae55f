"""How the degrees of freedom of a fit fill the samples, the input and the layers.

Each has a capacity N: its size, times its share of nonzero eigenvalues. The fit takes the same
D = pζ from all of them, so D stays below the least capacity:

    textbook    df = D/N                1 − df = 1 − D/N
    stable      df = fill/(1+y)         1 − df = (spare + y)/(1+y)

We solve for y = least/D − 1, with fill = least/N and spare = (N − least)/N. This avoids cancellation in 1 − D/N near
the interpolation threshold, and lets a capacity be infinite.
"""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import precision
from jlc.numerics.measures import Usage
from jlc.theory.system import System


class Gap(NamedTuple):
    """Where a capacity lies, relative to the least."""

    fill: Array
    spare: Array
    least: Array
    """Whether it attains the least capacity."""
    pinned: Array
    """Whether it is the only least one, or tied ones are differentiated together. Its `spare` is then exactly 0."""

    @staticmethod
    def infinite() -> "Gap":
        return Gap(fill=jnp.zeros(()), spare=jnp.ones(()), least=jnp.array(False), pinned=jnp.array(False))

    def usage(self, y: Array) -> Usage:
        share = 1 / (1 + y)
        return Usage(self.fill * share, (self.spare + y) * share)


def total(terms: Iterable[Array]) -> Array:
    """The sum over all factors."""
    sums = [term.sum() if term.ndim else term for term in terms]
    return reduce(jnp.add, sums) if sums else jnp.zeros(())


def capacity(size: Array, rank: Array) -> Array:
    """size·rank, without the rounding that would move a count of eigenvalues off a threshold."""
    infinite = jnp.isinf(size)
    product = jnp.where(infinite, 1, size) * rank
    error = jax.lax.stop_gradient(jnp.round(product) - product)
    product += jnp.where((rank < 1) & (jnp.abs(error) <= 32 * precision().eps * product), error, 0)
    return jnp.where(infinite, jnp.inf, product)


def threshold(system: System, among: Array | bool = True) -> Array:
    """The least capacity of the input and of the fixed layers `among`: the sample count at the pole."""
    found = all_capacities(system, among)
    if system.nonlinear is None:
        return found.min()
    # Nothing below the last nonlinear layer counts.
    counts = jnp.arange(found.size) > system.nonlinear.last_layer(system.depths)
    return jnp.where(counts, found, jnp.inf).min()


def all_capacities(system: System, among: Array | bool = True) -> Array:
    """The input's, and then each layer's. That of a layer that is learned, absent or not `among` is infinite."""
    layers = capacity(system.widths, system.layer_ranks())
    layers = jnp.where((system.depths > 0) & among & (not system.solver.learns_layers), layers, jnp.inf)
    return jnp.append(capacity(system.dim, system.data.rank), layers)


def gaps(capacities: list[Array], present: list[Array | bool], merge_ties: Array) -> tuple[Array, list[Gap]]:
    """The least of the capacities that are `present`, and the gap of each.

    At a tie the minimum has a kink, and its derivative is the mean of the tied capacities'.
    With `merge_ties` they also count as moving together.
    """
    frozen = [jnp.where(here, jax.lax.stop_gradient(n), jnp.inf) for n, here in zip(capacities, present, strict=True)]
    lowest = reduce(jnp.minimum, (n.min() for n in frozen))
    tied = [n == lowest for n in frozen]
    ties = total(is_least.astype(float) for is_least in tied)
    least = lowest + total(jnp.where(t, n - lowest, 0) for n, t in zip(capacities, tied, strict=True)) / ties

    def gap(n: Array, is_least: Array) -> Gap:
        # n − least would send huge opposite cotangents into a capacity that is itself the least.
        pinned = is_least & (merge_ties | (ties == 1))
        infinite = jnp.isinf(n)
        n = jnp.where(pinned | infinite, 1, n)
        fill = jnp.where(pinned, 1, jnp.where(infinite, 0, least / n))
        spare = jnp.where(pinned, 0, jnp.where(infinite, 1, (n - least) / n))
        return Gap(fill, spare, is_least, pinned)

    return least, [gap(n, is_least) for n, is_least in zip(capacities, tied, strict=True)]
