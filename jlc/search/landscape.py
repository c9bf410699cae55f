"""One search problem, in logarithmic coordinates x:

    minimise log metric(x)        subject to        low ≤ x ≤ high        log(cost(x)/budget) ≤ 0

`values` are the caller's own numbers, and `x` their coordinates.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, precision
from jlc.numerics.marks import mark
from jlc.numerics.records import broadcast, pytree, static
from jlc.search.objectives import Quantity, UserFunction, parameter_count, signed_log
from jlc.search.stable_rates import RATE, Scatter, rate_within, safe_rate
from jlc.search.variables import SIZES, Variable, searchable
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

    def average_tied(self, vector: Array) -> Array:
        mean = jnp.where(self.tied, vector, 0).sum() / jnp.maximum(self.tied.sum(), 1)
        return jnp.where(self.tied, mean, vector)

    def blocks(self, x: Array, direction: Array) -> Array:
        """Which coordinates a bound keeps from following `direction`."""
        blocked = ((x <= self.low) & (direction <= 0)) | ((x >= self.high) & (direction >= 0))
        return jnp.where(self.tied, (blocked & self.tied).any(), blocked)


@pytree
class Landscape:
    """A metric to minimise between `low` and `high`, within a budget."""

    system: System
    metric: Quantity
    cost: Quantity | None
    scatter: Scatter | None
    """Set if the variables decide whether training is stable."""
    low: Floats = broadcast(1)
    high: Floats = broadcast(1)
    budget: Floats = broadcast()
    variables: tuple[Variable, ...] = static()

    def named(self, *names: str) -> np.ndarray:
        """Which variables have one of these names."""
        return np.array([variable.name in names for variable in self.variables])

    def start(self) -> Array:
        """The values that the caller's model and sample count had."""
        return jnp.clip(
            jnp.stack([variable.in_system(self.system) for variable in self.variables]), self.low, self.high
        )

    def at(self, values: Array) -> System:
        system = self.system
        for variable, value in zip(self.variables, values, strict=True):
            system = variable.set_in(system, value)
        return system

    def fixing(self, values: Array, which: Array | np.ndarray) -> "Landscape":
        """The landscape with some variables fixed at their values."""
        return replace(self, low=jnp.where(which, values, self.low), high=jnp.where(which, values, self.high))

    def stabilised(self, values: Array) -> tuple[Array, Array | bool]:
        """The values that a point of the box stands for, and whether real runs are stable there.

        They are the same values, but for a learning rate, whose range is squeezed into its stable part.
        """
        if self.scatter is None:
            return values, True
        is_rate = self.named(RATE)
        if not is_rate.any():
            limit = safe_rate(*jax.lax.stop_gradient((self.at(values), self.scatter)))
            return values, ~(limit < Variable(RATE).in_system(self.system))
        index = is_rate.argmax()
        limit = safe_rate(self.at(values), self.scatter)
        rate = rate_within(values[index], self.low[index], self.high[index], limit)
        return jnp.where(is_rate, rate, values), ~(limit < self.low[index])

    def evaluate(self, values: Array) -> tuple[Array, Array]:
        """The metric and its `Status`."""
        values, stable = self.stabilised(values)
        metric, status = self.metric.evaluate(self.at(values), values)
        if self.scatter is None:
            return metric, status
        # No rate helps where the theory does not hold.
        status = jnp.where(stable | (status == Status.OUT_OF_RANGE), status, Status.UNSTABLE)
        return mark(metric, jnp.asarray(stable), jnp.nan), status.astype(jnp.int32)

    def objective(self, values: Array) -> Array:
        return self.penalised(values, self.evaluate(values)[0])

    def penalised(self, values: Array, metric: Array) -> Array:
        """The objective for a known metric: its logarithm, or infinity over budget and where the metric is NaN."""
        infeasible = jnp.isnan(metric) | ~(self.cost_at(values) <= self.budget)
        return jnp.where(infeasible, jnp.inf, signed_log(metric))

    def cost_at(self, values: Array) -> Array:
        if self.cost is None:
            return jnp.zeros(())
        if isinstance(self.cost, UserFunction):
            # Only such a cost can depend on the learning rate.
            values = self.stabilised(values)[0]
        return self.cost.evaluate(self.at(values), values)[0]

    def constraint(self, x: Array) -> Array:
        """About log(cost/budget), which is close to linear in the coordinates. It stays finite at a cost of 0."""
        return jnp.arcsinh(1e3 * self.cost_at(self.decode(x)) / self.budget) - math.asinh(1e3)

    def parameters(self, values: Array) -> Array:
        return parameter_count(self.at(values))

    def encode(self, values: Floats) -> Array:
        """Coordinates, which are logarithms. A width's is that of its layer's capacity.

        The best ridge or time may lie any number of decades below the top of a range that starts at 0. So with
        d = log(high/value) the coordinate there is −c·log(1 + d/c): the logarithm near the top, and ever coarser
        down to the least float.
        """
        x = jnp.log((values + self._offsets()) * self._ranks())
        if not self.may_vanish().any():
            return x
        below_top = jnp.where(self._from_zero(), self._log_top() - x, 0)
        return jnp.where(self._from_zero(), -_EVEN_SPAN * jnp.log1p(below_top / _EVEN_SPAN), x)

    def bounds(self) -> Array:
        """The coordinates of `low` and of `high`."""
        return self.encode(jnp.stack([self.low, self.high]))

    def decode(self, x: Array) -> Array:
        """Values, which meet their bounds exactly."""
        logarithm = x
        if self.may_vanish().any():
            below_top = _EVEN_SPAN * jnp.expm1(-x / _EVEN_SPAN)
            logarithm = jnp.where(self._from_zero(), self._log_top() - below_top, x)
        values = jnp.exp(logarithm) / self._ranks() - self._offsets()
        low, high = self.bounds()
        margin = 4 * precision().eps * (1 + jnp.abs(x))
        exact = jnp.where(x >= high - margin, self.high, values)
        exact = jnp.where(x <= low + margin, self.low, exact)
        return jax.lax.stop_gradient(exact) + (values - jax.lax.stop_gradient(values))

    def may_vanish(self) -> np.ndarray:
        """Which variables have no natural unit, and may be 0."""
        allowed = searchable(self.system.training)
        may_be_zero = np.array([allowed[variable.name].holds(np.zeros(())) for variable in self.variables])
        return may_be_zero & ~self.named(*SIZES)

    def _from_zero(self) -> Floats:
        return self.may_vanish() & (self.low == 0)

    def _log_top(self) -> Array:
        return jax.lax.stop_gradient(jnp.log(self.high + self._offsets()))

    def _offsets(self) -> Array:
        """What lets a variable reach 0 on a logarithmic scale. Depths and steps are counted in ones."""
        # Far enough above the least float that derivatives, which divide by it, do not overflow.
        negligible = precision().tiny / precision().eps ** 0.25
        at_zero = np.where(self.may_vanish(), negligible, 1.0)
        return jnp.where(self.named("depth") | (self.low == 0), at_zero, 0)

    def _ranks(self) -> Array:
        ranks = self.system.layer_ranks()
        return jnp.stack([ranks[layer] if name == "width" else 1.0 for name, layer in self.variables])

    def capacities(self, values: Array) -> tuple[Array, Array]:
        """The least capacity of all, and the least among the input and the layers of fixed width."""
        system = self.at(values)
        fixed = [Variable("width", index) not in self.variables for index in range(system.widths.size)]
        return threshold(system), threshold(system, np.array(fixed, bool))  # pyright: ignore[reportArgumentType]

    def plateau_edges(self, values: Array) -> Array:
        """For each width and the sample count, where growing may stop making a difference."""
        least, least_fixed = self.capacities(values)
        return jnp.where(self.named("width"), least_fixed / self._ranks(), least)

    def project(self, x: Array) -> tuple[Array, Region]:
        """Move into the box, and onto the smooth part of the landscape that has the same error.

        Past the threshold and without a ridge, only the least capacity counts. So wider layers
        shrink to it and stay tied to it, and none need exceed a capacity that cannot change.
        """
        low, high = self.bounds()
        x = jnp.clip(x, low, high)
        widths = self.named("width")
        if not (self.metric.has_plateaus(self.system) and widths.any()):
            return x, Region(low, high, jnp.zeros(x.shape, bool))

        values = self.decode(x)
        system = self.at(values)
        least, least_fixed = self.capacities(values)
        present = jnp.stack([system.depths[layer or 0] > 0 for _, layer in self.variables])
        ridgeless = (system.ridge == 0) | jnp.isinf(system.n_samples)
        kinked = widths & present & ridgeless & (least < system.n_samples)
        # Just inside the edge, where the slope is still that of the bottleneck.
        edge = jnp.log(least_fixed)
        edge -= 64 * precision().eps * (1 + jnp.abs(edge))
        high = jnp.where(kinked, jnp.clip(edge, low, high), high)
        common = jnp.minimum(jnp.where(kinked, x, jnp.inf).min(), edge)
        x = jnp.where(kinked, jnp.clip(common, low, high), x)
        return x, Region(low, high, (x == common) & kinked)
