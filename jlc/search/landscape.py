"""One search problem, in logarithmic coordinates."""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Numbers, precision
from jlc.numerics.marks import mark
from jlc.numerics.records import broadcast, pytree, static
from jlc.search.objectives import Function, Objective, parameter_count
from jlc.search.stable_rates import Scatter, rate_within
from jlc.search.variables import SIZES, Variable, system_with
from jlc.theory.capacities import threshold
from jlc.theory.status import Status
from jlc.theory.system import System

_EVEN_SPAN = 7.0
"""How far below its top, in the logarithm, a range that starts at 0 is covered about evenly."""


class Region(NamedTuple):
    """A box on which the error has no kink, provided that the `tied` coordinates move together."""

    low: Array
    high: Array
    tied: Array

    def even_out(self, vector: Array) -> Array:
        """Average over the tied coordinates."""
        return jnp.where(self.tied, jnp.where(self.tied, vector, 0).sum() / jnp.maximum(self.tied.sum(), 1), vector)

    def holds_back(self, x: Array, direction: Array) -> Array:
        """Which coordinates cannot follow `direction`."""
        held = ((x <= self.low) & (direction <= 0)) | ((x >= self.high) & (direction >= 0))
        return jnp.where(self.tied, (held & self.tied).any(), held)


@pytree
class Landscape:
    """A metric to minimise between `low` and `high`, within a budget."""

    system: System
    metric: Objective
    cost: Objective | None
    scatter: Scatter | None
    """Set if the learning rate varies."""
    low: Numbers = broadcast(1)
    high: Numbers = broadcast(1)
    budget: Numbers = broadcast()
    variables: tuple[Variable, ...] = static()

    def named(self, *names: str) -> np.ndarray:
        return np.array([variable.name in names for variable in self.variables])

    def start(self) -> Array:
        """The values that the caller's model and sample count had."""
        return jnp.clip(jnp.stack([v.in_system(self.system) for v in self.variables]), self.low, self.high)

    def at(self, values: Array) -> System:
        return system_with(self.system, self.variables, values)

    def stabilised(self, values: Array) -> tuple[Array, Array | bool]:
        """The values that a point of the box stands for, and whether any rate of its range is stable there.

        They are the same, but for a learning rate, which is kept stable.
        """
        if self.scatter is None:
            return values, True
        is_rate = self.named("learning_rate")
        index = is_rate.argmax()
        limit = self.scatter.safe_limit(self.at(values))
        rate = rate_within(values[index], self.low[index], self.high[index], limit)
        return jnp.where(is_rate, rate, values), ~(limit < self.low[index])

    def pinned(self, values: Array, which: Array | np.ndarray) -> "Landscape":
        """The landscape with some variables held at their values."""
        return replace(self, low=jnp.where(which, values, self.low), high=jnp.where(which, values, self.high))

    def evaluate(self, values: Array) -> tuple[Array, Array]:
        """The metric and its `Status`."""
        values, stable = self.stabilised(values)
        metric, status = self.metric.evaluate(self.at(values), values)
        if self.scatter is None:
            return metric, status
        return mark(metric, stable, jnp.nan), jnp.where(stable, status, Status.UNSTABLE).astype(jnp.int32)

    def score(self, values: Array) -> Array:
        return self.judge(values, self.evaluate(values)[0])

    def judge(self, values: Array, metric: Array) -> Array:
        """About the metric's logarithm: finite at a pole, and infinite over budget or where the solver fails."""
        return jnp.where(jnp.isnan(metric) | ~(self.spend(values) <= self.budget), jnp.inf, self.metric.score(metric))

    def spend(self, values: Array) -> Array:
        values = self.stabilised(values)[0] if isinstance(self.cost, Function) else values
        return jnp.zeros(()) if self.cost is None else self.cost.evaluate(self.at(values), values)[0]

    def parameters(self, values: Array) -> Array:
        return parameter_count(self.at(values))

    def overspend(self, x: Array) -> Array:
        """About log(cost/budget), which is close to linear in the coordinates."""
        return jnp.arcsinh(1e3 * self.spend(self.decode(x)) / self.budget) - math.asinh(1e3)

    def encode(self, values: Array) -> Array:
        """Coordinates, which are logarithms. A width's is that of its layer's capacity.

        The best ridge or time may lie any number of decades below the top of a range that starts at 0. So with
        d = log(high/value) the coordinate there is −c·log(1 + d/c): the logarithm near the top, and ever coarser
        down to the least float.
        """
        x = jnp.log((values + self._offsets()) * self._ranks())
        if not self._may_vanish().any():
            return x
        below_top = jnp.where(self._from_zero(), self._log_top() - x, 0)
        return jnp.where(self._from_zero(), -_EVEN_SPAN * jnp.log1p(below_top / _EVEN_SPAN), x)

    def decode(self, x: Array) -> Array:
        """Values, which meet their bounds exactly."""
        logarithm = x
        if self._may_vanish().any():
            below_top = _EVEN_SPAN * jnp.expm1(-x / _EVEN_SPAN)
            logarithm = jnp.where(self._from_zero(), self._log_top() - below_top, x)
        values = jnp.exp(logarithm) / self._ranks() - self._offsets()
        low, high = self.encode(jnp.stack([self.low, self.high]))
        margin = 4 * precision().eps * (1 + jnp.abs(x))
        exact = jnp.where(x >= high - margin, self.high, values)
        exact = jnp.where(x <= low + margin, self.low, exact)
        return jax.lax.stop_gradient(exact) + (values - jax.lax.stop_gradient(values))

    def _may_vanish(self) -> np.ndarray:
        """Which variables have no natural unit, and may be 0."""
        return np.array([variable.rule.holds(0) for variable in self.variables]) & ~self.named(*SIZES)

    def _from_zero(self) -> Array:
        return self._may_vanish() & (self.low == 0)

    def _log_top(self) -> Array:
        return jax.lax.stop_gradient(jnp.log(self.high + self._offsets()))

    def _offsets(self) -> Array:
        """What lets a variable reach 0 on a logarithmic scale. Depths and steps are counted in ones."""
        at_zero = np.where(self._may_vanish(), precision().tiny / precision().eps ** 0.25, 1.0)
        return jnp.where(self.named("depth") | (self.low == 0), at_zero, 0)

    def _ranks(self) -> Array:
        ranks = self.system.layer_ranks()
        return jnp.stack([ranks[layer] if name == "width" else 1.0 for name, layer in self.variables])

    def capacities(self, values: Array) -> tuple[Array, Array]:
        """The least capacity of all, and the least among the input and the layers of fixed width."""
        system = self.at(values)
        fixed = np.array([Variable("width", index) not in self.variables for index in range(system.widths.size)], bool)
        return threshold(system), threshold(system, fixed)

    def plateau_edges(self, values: Array) -> Array:
        """For each width and the sample count, where growing may stop making a difference."""
        least, fixed = self.capacities(values)
        return jnp.where(self.named("width"), fixed / self._ranks(), least)

    def settle(self, x: Array) -> tuple[Array, Region]:
        """Move into the box, and onto the smooth part of the landscape that has the same error.

        Past the threshold and without a ridge, only the least capacity counts. So wider layers
        shrink to it and stay tied to it, and none need exceed a capacity that cannot change.
        """
        low, high = self.encode(self.low), self.encode(self.high)
        x, widths = jnp.clip(x, low, high), self.named("width")
        if not (self.metric.has_plateaus(self.system) and widths.any()):
            return x, Region(low, high, jnp.zeros(x.shape, bool))
        values = self.decode(x)
        system, (least, fixed) = self.at(values), self.capacities(values)
        present = jnp.stack([system.depths[layer or 0] > 0 for _, layer in self.variables])
        kinked = widths & present & ((system.ridge == 0) | jnp.isinf(system.n_samples)) & (least < system.n_samples)
        # Just inside the edge, where the slope is still that of the bottleneck.
        edge = jnp.log(fixed) - 64 * precision().eps * (1 + jnp.abs(jnp.log(fixed)))
        high = jnp.where(kinked, jnp.clip(edge, low, high), high)
        common = jnp.minimum(jnp.where(kinked, x, jnp.inf).min(), edge)
        x = jnp.where(kinked, jnp.clip(common, low, high), x)
        return x, Region(low, high, kinked & (x == common))
