"""A measure that is a weighted list."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import dot, for_kernel, is_concrete, namespace, padded_size, precision
from jlc.numerics.measures import Measure, Require, Usage
from jlc.numerics.records import broadcast, pytree
from jlc.numerics.spread import Spread, Sums
from jlc.numerics.tables import Samples, Table, fit_cells

_MOST_OCTAVES = 126


@pytree
class Nodes(Spread):
    """Positive `nodes` s, with two rows of weights. A weight may be negative, or zero in one row alone.

    E[f] = Σ weights·f(s)        E[w²s·f] = Σ power·f(s)

    Never divide `power` by the nodes: at fixed power, that makes a derivative a difference of huge terms.
    """

    nodes: Array
    weights: Array
    """They sum to 1."""
    power: Array
    """The teacher's share of E[y²] at each node."""
    origin: Array | None = None
    """[[E[s], E[s²]], [E[w²s], E[w²s²]]] over the eigenvalues at zero: zeros, with derivatives."""

    def support(self) -> tuple[Array, Array, Array]:
        typical = jnp.exp((self.weights * jnp.log(self.nodes)).sum(-1))
        return self.nodes.min(-1) / 2, typical, self.nodes.max(-1) * 2

    def miss(self, h: Array, usage: Usage) -> tuple[Array, Array]:
        return Spread.miss(replace(self, origin=None), h, usage)

    def sums(self, unit: Array, ratio: Array | float, usage: Usage) -> tuple[Sums, Sums]:
        df, one_minus_df = usage
        inverse_h = (1 / unit)[..., None] * jnp.asarray(1 / ratio)[..., None]
        a, b = _shares(inverse_h * self.nodes, df[..., None], one_minus_df[..., None])
        plain = Sums(*(dot(term, self.weights) for term in (a, b, a * a, a * b)))
        # w²·a = w²s·b/h. No error needs the teacher's mean of b.
        weighted = b * (self.power * inverse_h)
        teacher = Sums(weighted.sum(-1), jnp.zeros(()), dot(weighted, a), dot(weighted, b))
        if self.origin is None:
            return plain, teacher
        return self._with_origin(0, plain, inverse_h, usage), self._with_origin(1, teacher, inverse_h, usage)

    def _with_origin(self, row: int, sums: Sums, inverse_h: Array, usage: Usage) -> Sums:
        """Add the eigenvalues at zero, to second order. With x = s/(h·(1−df)), one that leaves zero has

            a = x − df·x²        b = (1 − df·a)/(1−df)

        Without a ridge 1 − df can be 0. The error then jumps as the rank does, and the derivative is at fixed rank.
        """
        assert self.origin is not None
        df, one_minus_df = usage
        counts = one_minus_df > float(precision().tiny) ** 0.5
        one_minus_df = jnp.where(counts, one_minus_df, 1)
        frozen = jax.lax.stop_gradient(one_minus_df)

        def over_one_minus_df(zero: Array) -> Array:
            """In two steps, so that no derivative multiplies the zero by a power of 1/(1−df) that has overflowed."""
            return jnp.where(counts, zero / frozen / (one_minus_df / frozen), 0)

        first = over_one_minus_df(inverse_h[..., 0] * self.origin[..., row, 0])
        second = over_one_minus_df(over_one_minus_df(inverse_h[..., 0] * self.origin[..., row, 1]) * inverse_h[..., 0])
        a = first - df * second
        ab = over_one_minus_df(a - df * second)
        return Sums(sums.a + a, sums.b - df * over_one_minus_df(a), sums.aa + second, sums.ab + ab)

    def validated(self, require: Require) -> "Nodes":
        nodes = self.nodes + jnp.where(self.nodes == 0, float(precision().tiny), 0)  # underflow in float32
        weights = require(self.weights, jnp.isfinite(self.weights))
        power = require(self.power, jnp.isfinite(self.power))
        return Nodes(require(nodes, (nodes > 0) & (nodes < np.inf)), weights, power, self.origin)

    def too_wide(self) -> Array:
        return jnp.isinf(self.nodes).all(-1).any()

    def tabulated(self) -> Measure:
        """A table, or the nodes if they are traced or no table matches them, as across a wide gap."""
        if not is_concrete(self):
            return self
        table = _tabulate(np.array([self.nodes, self.weights, self.power], np.float64).tobytes(), precision().max)
        if table is not None:
            return table
        # Fewer terms are quicker to sum, and gather less rounding.
        nodes, group = np.unique(self.nodes, return_inverse=True)
        weights, power = (for_kernel(np.bincount(group, row)) for row in (self.weights, self.power))
        return Nodes(for_kernel(nodes), weights, power, self.origin)._padded(padded_size(nodes.size, 64))

    @classmethod
    def stack(cls, measures: Sequence["Nodes"]) -> "Nodes":
        xp = namespace(measures)
        longest = max(measure.nodes.size for measure in measures)
        padded = [measure._padded(longest) for measure in measures]
        nodes = xp.stack([measure.nodes for measure in padded])
        weights = xp.stack([measure.weights for measure in padded])
        origin = None
        if any(m.origin is not None for m in measures):
            origin = xp.stack([np.zeros((2, 2)) if m.origin is None else m.origin for m in measures])
        return Nodes(nodes, weights, weights * nodes, origin)

    def _padded(self, size: int) -> "Nodes":
        xp = namespace(self)
        zeros = np.zeros(size - self.nodes.size)
        nodes = xp.concatenate([self.nodes, self.nodes[-1] + zeros])
        return Nodes(nodes, xp.concatenate([self.weights, zeros]), xp.concatenate([self.power, zeros]), self.origin)


@jax.custom_jvp
def _shares(s: Array, df: Array, one_minus_df: Array) -> tuple[Array, Array]:
    """a and b of `measures`, for s in units of h."""
    b = 1 / (s * df + one_minus_df)
    return s * b, b


@_shares.defjvp
def _shares_jvp(
    primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """The product rule would give ∂a/∂s as b − df·a·b, which cancels for a mode that is learned."""
    _, df, one_minus_df = primals
    d_s, d_used, d_free = tangents
    a, b = _shares(*primals)
    by_s = b * (b * d_s)
    by_usage = a * d_used + b * d_free
    return (a, b), (one_minus_df * by_s - a * by_usage, -df * by_s - b * by_usage)


@pytree
class NodesAtEachPoint(Nodes):
    """Lists that differ from point to point."""

    nodes: Array = broadcast(1)
    weights: Array = broadcast(1)
    power: Array = broadcast(1)

    def tabulated(self) -> Measure:
        return self


@lru_cache(maxsize=64)
def _tabulate(packed: bytes, largest: float) -> Table | None:
    nodes, weights, power = np.frombuffer(packed).reshape(3, -1)
    with np.errstate(all="ignore"):
        unit = math.sqrt(nodes.min()) * math.sqrt(nodes.max()) if nodes.min() > 0 else np.nan
        s = nodes / unit
        # The moments are analytic in the odds up to `low`, and in their inverse from `high` on.
        low = s.min() * (weights @ (1 / s)) / 2
        high = 2 * s.max() / (weights @ s)
        if not 1 < high / low < 2.0**_MOST_OCTAVES:
            return None
        octaves = math.ceil(math.log2(high / low))
        high = low * 2.0**octaves
        of_inverse = np.array([weights * s, weights, power / unit])
        of_square = np.array([weights * s * s, weights * s, power / unit * s, power / unit])

        def sample(kappa: np.ndarray) -> Samples:
            inverse = np.add.outer(s, kappa)
            np.reciprocal(inverse, out=inverse)
            df, one_minus_df, teacher_a = of_inverse @ inverse
            aa, ab, teacher_aa, teacher_ab = of_square @ np.square(inverse, out=inverse) / df
            moments = [
                unit * df / one_minus_df,
                aa / df,
                ab / one_minus_df,
                teacher_a / df,
                teacher_aa / df,
                teacher_ab / one_minus_df,
            ]
            return Samples(kappa * one_minus_df / df, np.array(moments))

        cells = fit_cells(
            sample,
            log_kappa=np.arange(math.log(s.min()) - 6, math.log(s.max()) + 6, 0.25),
            argument=lambda odds: (1 + odds / low) / (1 + odds / high),
            odds=lambda w: (w - 1) / (1 / low - w / high),
            largest=2.0**octaves,
        )
    if cells is None or not np.abs(cells.coefficients).max() < largest:
        return None
    return Table(cells, for_kernel(np.array(1 / low)), for_kernel(np.array(1 / high)))
