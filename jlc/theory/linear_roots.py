"""The root of `equation`, by Newton's method in log y.

Each factor's h follows from y, with one exception. In a wide gap between clusters of eigenvalues, df hardly changes
with κ, so y cannot tell where κ lies. That factor is then the *pivot*: its h is taken from the equation, and its df
decides y. Only a list that is summed node by node can be one, since no table fits a wide gap.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide, precision
from jlc.numerics.logarithm import log
from jlc.numerics.measures import Estimate
from jlc.numerics.nodes import Nodes
from jlc.numerics.roots import Probe, already_known, find_root, implicit
from jlc.numerics.spread import estimate_at, safe_step
from jlc.theory.capacities import total
from jlc.theory.equation import Equation, Estimates, Solution, log_y_range
from jlc.theory.threshold import first_log_y

_PIVOT_STIFFNESS = 8
"""A factor can be the pivot once its log q moves so many times as fast as log y."""
_MOST_ROUNDING = 1e-3
"""A solution counts only if rounding leaves a smaller error than this in every log h."""


class _Pivots(NamedTuple):
    """Equal factors that tie for the pivot count as one."""

    chosen: dict[int, Array]
    """By the index of each factor that is a list: whether it is the pivot."""
    depth: Array

    @staticmethod
    def of(equation: Equation, y: Array, estimates: Estimates) -> "_Pivots":
        # About d log q / d log y.
        stiffnesses = {
            index: factor.depth * estimate.stretch * factor.growth(y)
            for index, (factor, estimate) in enumerate(zip(equation.factors, estimates, strict=True))
            if isinstance(factor.measure, Nodes) and estimate is not None
        }
        greatest = reduce(jnp.maximum, (stiffness.max() for stiffness in stiffnesses.values()), _PIVOT_STIFFNESS)
        chosen = {index: stiffness == greatest for index, stiffness in stiffnesses.items()}
        return _Pivots(chosen, total(equation.factors[index].depth * chosen[index] for index in chosen))

    def balanced(self, hs: list[Array], mismatch: Array) -> dict[int, Array]:
        """The h of each list, with the pivot's changed so as to remove a `mismatch` between the equation's logs."""
        change = divide(-mismatch, self.depth, self.depth > 0)
        return {index: hs[index] * jnp.exp(jnp.where(is_pivot, change, 0)) for index, is_pivot in self.chosen.items()}

    def solved(self, equation: Equation, y: Array, estimates: Estimates) -> dict[int, Array]:
        """The h of each list at the root y."""
        hs = equation.hs(y, estimates)
        # A lone pivot's h drops out of the result. Left in, its huge derivative would cancel itself.
        is_alone = total(is_pivot.astype(int) for is_pivot in self.chosen.values()) == 1
        for index, is_pivot in self.chosen.items():
            hs[index] = jnp.where(is_pivot & is_alone, jax.lax.stop_gradient(hs[index]), hs[index])
        return self.balanced(hs, equation.log_right(jnp.where(self.depth > 0, y, 1), hs) - equation.log_left())


def solve(equation: Equation) -> Solution:
    """Solve at one point, with implicit derivatives."""
    frozen = jax.lax.stop_gradient(equation)
    y, estimates, converged = _iterate(frozen)
    if not _has_lists(equation):
        y = implicit(_residual, y, (equation, estimates))
        return Solution(equation, y, equation.moments(y, estimates), converged)

    pivots = _Pivots.of(frozen, y, estimates)
    converged &= _is_resolved(frozen, y, estimates, pivots)
    # The last step in y would carry the pivot's h far along its tangent.
    hs = pivots.solved(frozen, y, estimates)
    for index, h in hs.items():
        estimates[index] = estimate_at(h, frozen.factors[index].usage(y), stretch=1.0, error_bound=0.0)
    y = implicit(_residual, y, (equation, estimates))
    # Its derivative would lose as many digits, so that too is taken from the equation.
    hs = already_known(_Pivots.solved, hs, (pivots, equation, y, estimates))

    moments = []
    for index, (factor, estimate) in enumerate(zip(equation.factors, estimates, strict=True)):
        if isinstance(factor.measure, Nodes):
            moments.append(factor.measure.moments_at(hs[index], factor.usage(y)))
        else:
            moments.append(factor.measure.moments(estimate, factor.usage(y)))
    return Solution(equation, y, moments, converged)


def _residual(y: Array, parameters: tuple[Equation, Estimates]) -> Array:
    equation, estimates = parameters
    return equation.residual(y, estimates)


def _has_lists(equation: Equation) -> bool:
    return any(isinstance(factor.measure, Nodes) for factor in equation.factors)


def _iterate(equation: Equation) -> tuple[Array, Estimates, Array]:
    """y, the estimates there, and whether they converged. Every h takes one step alongside each step in y."""
    low, high = log_y_range()
    ridgeless = equation.ridgeless
    log_left = equation.log_left()

    def probe(log_y: Array, previous: Estimates) -> Probe:
        y = jnp.where(ridgeless, 0, jnp.exp(log_y))
        mismatch, estimates = _improve(equation, log_left, y, previous)
        slope = y / (equation.samples.spare + y)
        error_bound = 0.0
        memory: Estimates = []
        for factor, guess, estimate in zip(equation.factors, previous, estimates, strict=True):
            # d log(h·(1−df)) / d log odds = stretch − (1−df)
            slope += total([factor.depth * (estimate.stretch - factor.usage(y).one_minus_df) * factor.growth(y)])
            if guess is not None:
                error_bound += total([jnp.maximum(factor.depth, 1) * estimate.error_bound])
            memory.append(None if guess is None else estimate)
        return Probe(jnp.where(ridgeless, 0, mismatch), jnp.where(ridgeless, 1, slope), error_bound, memory)

    root = find_root(probe, first_log_y(log_left), low, high, [factor.measure.start() for factor in equation.factors])
    y = jnp.where(ridgeless | (root.x < low + 1), 0, jnp.exp(root.x))
    return y, root.memory, root.converged & (root.x < high - 1)


def _improve(equation: Equation, log_left: Array, y: Array, previous: Estimates) -> tuple[Array, list[Estimate]]:
    """One Newton step in every h. Return the mismatch between the equation's logarithms after it, and the estimates."""
    estimates = []
    for factor, guess in zip(equation.factors, previous, strict=True):
        if isinstance(factor.measure, Nodes) and guess is not None:
            estimates.append(guess._replace(h=factor.measure.follow(guess, factor.usage(y))))
        else:
            estimates.append(factor.measure.improve(guess, factor.usage(y)))
    hs = [estimate.h for estimate in estimates]
    mismatch = equation.log_right(y, hs) - log_left
    if not _has_lists(equation):
        return mismatch, estimates

    # The pivot starts from the h that removes the mismatch. Then the sign of its miss says on which side the root lies.
    pivots = _Pivots.of(equation, y, previous)
    for index, h in pivots.balanced(hs, mismatch).items():
        factor = equation.factors[index]
        assert isinstance(factor.measure, Nodes)
        usage = factor.usage(y)
        is_pivot = pivots.chosen[index]
        least, _, greatest = factor.measure.support()
        h = jnp.clip(h, least, greatest)
        miss, stretch = factor.measure.miss(h, usage)
        newton = miss * stretch
        step = safe_step(miss, stretch)

        change = jnp.where(is_pivot, log(jnp.clip(h / hs[index], precision().tiny, precision().max)) + newton, step)
        mismatch += total([jnp.where(factor.is_active(y), factor.depth * change, 0)])
        error_bound = jnp.where(is_pivot, 0, jnp.where(step == newton, newton**2, jnp.inf))
        estimates[index] = estimate_at(h * jnp.exp(jnp.where(is_pivot, 0, step)), usage, stretch, error_bound)
    return mismatch, estimates


def _is_resolved(equation: Equation, y: Array, estimates: Estimates, pivots: _Pivots) -> Array:
    """Rounding in df moves log h by `stretch` times as much. For the pivot, it moves log y by 1/growth times."""
    samples_growth = divide(y, equation.samples.spare + y, y > 0)
    resolved = jnp.array(True)
    for index, is_pivot in pivots.chosen.items():
        factor = equation.factors[index]
        estimate = estimates[index]
        assert estimate is not None
        through_y = divide(samples_growth, factor.depth * factor.growth(y), is_pivot)
        magnification = jnp.where(is_pivot, through_y, estimate.stretch)
        resolved &= ((magnification * precision().eps < _MOST_ROUNDING) | (factor.depth == 0)).all()
    return resolved
