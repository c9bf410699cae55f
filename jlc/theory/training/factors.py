"""The input and the layers side by side, as sums over nodes that take a complex κ.

A factor's κ enters as c = κ·fill, which stays finite at an infinite width. With

    a = s/(fill·s + c)        b = c/(fill·s + c)

it has df = fill·E[a], 1 − df = E[b] and κ·df = c·E[a], over its nonzero eigenvalues.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Numbers, dot, precision
from jlc.numerics.marks import mark
from jlc.numerics.measures import Measure, Point
from jlc.numerics.nodes import Nodes
from jlc.numerics.pareto import Pareto
from jlc.numerics.spread import Sums
from jlc.theory.capacities import Gap, capacity, gaps
from jlc.theory.equation import Equation, Factor
from jlc.theory.system import System
from jlc.theory.training.arithmetic import reciprocal, scaled, weighted_sums

Columns = TypeVar("Columns")
_PANELS = 40


class Factors(NamedTuple):
    """Arrays with an entry for each factor, the input first."""

    stacks: list[Nodes]
    rank: Array
    depth: Array
    fill: Array
    spare: Array
    least_capacity: Array
    samples: Gap

    @staticmethod
    def of(equation: Equation) -> "Factors":
        rows = [jnp.broadcast_arrays(f.rank, f.depth, f.gap.fill, f.gap.spare) for f in equation.factors]
        rank, depth, fill, spare = (jnp.hstack(column) for column in zip(*rows, strict=True))
        stacks = [_stacked(factor.measure) for factor in equation.factors]
        return Factors(stacks, rank, depth, fill, spare, equation.least_capacity, equation.samples)

    def each(self, function: Callable[..., Columns], *columns: Array) -> Columns:
        """`function(stack, *its part of each column)`, joined along the last axis."""
        results, start = [], 0
        for stack in self.stacks:
            stop = start + len(stack.nodes)
            results.append(function(stack, *(column[..., start:stop] for column in columns)))
            start = stop
        return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-1), *results)

    def sums(self, c: Array) -> Sums:
        return self.each(lambda stack, fill, own: _sums(stack, fill, own, tilted=False), self.fill, c)

    def tilted_sums(self, c: Array) -> Sums:
        """The input's, weighted by the teacher."""
        return jax.tree.map(lambda mean: mean[..., 0], _sums(self.stacks[0], self.fill[:1], c[..., :1], tilted=True))

    def means(self) -> Array:
        """The mean eigenvalue of each factor."""
        return self.rank * self.each(lambda stack: dot(stack.weights, stack.nodes) + at_origin(stack, tilted=False)[0])


def equation_of(system: System) -> Equation:
    """The equation of the converged fit, with a ridge of 0, and nodes in place of power laws."""
    stacks = [system.data, *system.stacks]
    sizes, depths = [system.dim, *system.split(system.widths)], [jnp.ones(()), *system.split(system.depths)]
    least, (samples, *others) = gaps(
        [system.n_samples, *(capacity(size, stack.rank) for stack, size in zip(stacks, sizes, strict=True))],
        [True, *(depth > 0 for depth in depths)],
        merge_ties=jnp.array(False),
    )
    factors = []
    for stack, depth, gap in zip(stacks, depths, others, strict=True):
        # Nothing keeps D off the cuts of a layer of depth 0, so an infinite one stands in for it.
        counts = depth > 0
        gap = gap._replace(fill=jnp.where(counts, gap.fill, 0), spare=jnp.where(counts, gap.spare, 1))
        measure = _quadrature(stack.measure) if isinstance(stack.measure, Pareto) else stack.measure
        factors.append(Factor(measure, stack.rank, mark(depth, counts, 0.0), gap))
    return Equation(jnp.zeros(()), least, samples, factors)


def at_origin(stack: Nodes, tilted: bool) -> tuple[Numbers, Numbers]:
    """Σws and Σws² over the zero eigenvalues, which have derivatives."""
    return (
        (0.0, 0.0) if stack.origin is None else (stack.origin[..., int(tilted), 0], stack.origin[..., int(tilted), 1])
    )


def _quadrature(law: Pareto) -> Nodes:
    """Gauss–Legendre panels no wider than 3 in log s, and one node for the tail, at its mean if it has one."""
    decay, scale = (number[..., None] for number in jnp.broadcast_arrays(law.decay, law.scale))
    points, weights = np.polynomial.legendre.leggauss(16)
    width = jax.lax.stop_gradient(jnp.minimum(1, (3 if precision().bits == 64 else 0.9) / decay))
    depth = width * np.append(np.arange(_PANELS)[:, None] + (points + 1) / 2, _PANELS)
    is_tail = np.arange(depth.shape[-1]) == _PANELS * points.size
    nodes = scale * jnp.exp(decay * depth) / jnp.where(is_tail & (decay < 1), 1 - decay, 1)
    weights = jnp.exp(-depth) * jnp.where(is_tail, 1, width * np.append(np.tile(weights / 2, _PANELS), 0))
    return Nodes(nodes, weights, weights * nodes)


def _stacked(measure: Measure) -> Nodes:
    if isinstance(measure, Point):
        nodes = jnp.reshape(measure.scale, (-1, 1))
        return Nodes(nodes, jnp.ones(nodes.shape), nodes)
    assert isinstance(measure, Nodes)
    return measure if measure.nodes.ndim == 2 else jax.tree.map(lambda leaf: leaf[None], measure)


def _sums(stack: Nodes, fill: Array, c: Array, tilted: bool) -> Sums:
    s = stack.nodes
    inverse = reciprocal(fill[:, None] * s + c.real[..., None], c.imag[..., None], guard=precision().bits < 64)
    a, b = scaled(s, inverse), c[..., None] * inverse
    if tilted:
        # w²·a = w²s/(fill·s + c). No error needs the teacher's mean of b.
        sums = Sums(*weighted_sums(stack.power, inverse, inverse, inverse * a, inverse * b))
    else:
        sums = Sums(*weighted_sums(stack.weights, a, b, a * a, a * b))
    if stack.origin is None:
        return sums
    first, second = at_origin(stack, tilted)
    aa = second / c / c
    a = first / c - fill * aa
    return Sums(sums.a + a, sums.b - fill * a, sums.aa + aa, sums.ab + a - fill * aa)
