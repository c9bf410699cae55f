"""Averages over a distribution of positive numbers s, at the κ that puts a given share of it to use.

That share is df(κ) = E[s/(s+κ)]. The textbook averages vanish or overflow as it nears 0 or 1, so a
measure reports them divided by df and by 1 − df. With

    h = κ·df/(1−df)        a = s/(s+κ)/df        b = κ/(s+κ)/(1−df)

both a and b average to 1, h is a weighted mean of s, and everything is smooth up to both ends:

    κ     = h·(1−df)/df         R = E[w²sκ/(s+κ)]   = h·(1−df)·E[w²a]
    μ     = (1−df)·E[ab]        B = E[w²sκ²/(s+κ)²] = h·(1−df)²·E[w²ab]
    1 − μ = df·E[a²]            R − B               = h·(1−df)·df·E[w²a²]
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import for_kernel, side_by_side
from jlc.numerics.records import broadcast, pytree

Require = Callable[[Array, Array], Array]
"""Given numbers and which of them are allowed, takes note of any others and replaces them by harmless ones."""


class Usage(NamedTuple):
    """df and 1 − df, each to full relative accuracy."""

    df: Array
    one_minus_df: Array


class Moments(NamedTuple):
    """h, and the means of a² and ab. The `teacher_` means carry the weight w²."""

    h: Array
    aa: Array
    ab: Array
    teacher_a: Array
    teacher_aa: Array
    teacher_ab: Array


class Estimate(NamedTuple):
    """A guess at h."""

    h: Array
    odds: Array | float
    """(1−df)/df where the guess was made, or 0 if that is infinite."""
    stretch: Array | float
    """d log κ / d log odds, which is at least 1."""
    error_bound: Array | float
    """On log h."""


class Measure:
    """What a solver needs of a distribution. A last axis stacks several of one kind.

    Until a kernel is called, concrete numbers are NumPy arrays.
    """

    def start(self) -> Estimate | None:
        """What `improve` starts from, or `None` if h needs no iteration."""
        return None

    def improve(self, previous: Estimate | None, usage: Usage) -> Estimate:
        """One step towards h at a new usage. Repeating it converges from anywhere."""
        h, slope = jax.jvp(lambda u: self.moments(None, u).h, (usage,), (_log_odds_tangent(usage),))
        return Estimate(h, 0.0, 1 + slope / h, 0.0)

    def converge(self, usage: Usage) -> Estimate | None:
        """`improve`, to the end."""
        return None

    def h(self, converged: Estimate | None, usage: Usage) -> Array:
        """The first of the moments alone."""
        return self.moments(converged, usage).h

    def moments(self, converged: Estimate | None, usage: Usage) -> Moments:
        """The differentiable moments, at a usage within a last Newton step of the estimate's."""
        raise NotImplementedError

    def tail_decay(self) -> Array | float:
        """The exponent of a power-law tail, or 0. From 1 on the mean is infinite."""
        return 0.0

    def validated(self, require: Require) -> Self:
        """The measure with every leaf passed through `require`."""
        return jax.tree.map(lambda leaf: require(leaf, (leaf > 0) & (leaf < np.inf)), self)

    def too_wide(self) -> Array | bool:
        """Whether a list spanned too many decades to be compressed."""
        return False

    def tabulated(self) -> "Measure":
        """An equal measure that is as quick to evaluate, and as likely to share compiled code, as can be had."""
        return self

    @classmethod
    def stack(cls, measures: Sequence[Any]) -> "Measure":
        """Several of this kind in one."""
        return jax.tree.map(lambda *leaves: side_by_side(list(leaves)), *measures)


def _log_odds_tangent(usage: Usage) -> Usage:
    return Usage(-usage.df * usage.one_minus_df, usage.df * usage.one_minus_df)


@pytree
class Point(Measure):
    """All the mass at `scale`."""

    scale: Array = broadcast()

    def improve(self, previous: Estimate | None, usage: Usage) -> Estimate:
        return Estimate(self.scale, 0.0, 1.0, 0.0)

    def moments(self, converged: Estimate | None, usage: Usage) -> Moments:
        one = jnp.ones(())
        return Moments(self.scale, aa=one, ab=one, teacher_a=one, teacher_aa=one, teacher_ab=one)

    @classmethod
    def stack(cls, measures: Sequence["Point"]) -> "Point":
        return Point(for_kernel(side_by_side([point.scale for point in measures])))


def __getattr__(name: str) -> type:
    """A compressed task that version 0.1 pickled holds a `Nodes` from this module. Only its fields are read."""
    if name == "Nodes":
        return SimpleNamespace
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
