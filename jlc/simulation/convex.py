"""The minimum of Σℓ(d) + ridge·‖v‖²/2, for shortfalls d = goals − rows·w and weights w = (v, intercept).

Only the pointwise loss is known here. Newton's method runs with an exact line search. A loss with a corner is handled
by the method of multipliers: each round minimises the loss smoothed over a width τ, at the shortfalls d + τ·g, and then
sets the multipliers g to the slopes that it found. The rounds converge to the fit of the unsmoothed loss.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import matmul, precision, select
from jlc.numerics.factorisations import solve_positive_definite
from jlc.numerics.tolerances import least_accuracy
from jlc.numerics.vmapping import iterate
from jlc.problem.losses import Pointwise

_BISECTIONS = 32
_LONGEST_STEP = 1e4
_SHRINKAGE = 0.2
"""Of the smoothing, from one round to the next."""


class Objective(NamedTuple):
    """The last of the rows' columns is the intercept's."""

    rows: Array
    goals: Array
    taken: Array
    """1 for each row that counts, and 0 for the others."""
    loss: Pointwise
    ridge: Array

    def shortfalls(self, weights: Array) -> Array:
        return self.goals - matmul(self.rows, weights)

    def penalties(self) -> Array:
        return jnp.full(self.rows.shape[1], self.ridge).at[-1].set(0)

    def value(self, weights: Array, smoothing: Array | float = 0.0) -> Array:
        losses = self.loss.value(self.shortfalls(weights), smoothing)
        return matmul(self.taken, losses) + matmul(self.penalties(), weights**2) / 2

    def separates(self, weights: Array) -> Array:
        """Whether a multiple of these weights would bring the loss as close to 0 as one likes."""
        return ((self.shortfalls(weights) < self.goals) | (self.taken == 0)).all() & self.loss.is_one_sided


class Minimum(NamedTuple):
    """It can start the search for another."""

    weights: Array
    multipliers: Array

    @staticmethod
    def zero(rows: Array) -> "Minimum":
        return Minimum(jnp.zeros(rows.shape[1]), jnp.zeros(len(rows)))


class _Search(NamedTuple):
    point: Minimum
    smoothing: Array
    is_over: Array


def minimise(objective: Objective, start: Minimum, wanted: Array) -> tuple[Minimum, Array]:
    """The minimum, and whether it was found. Without a ridge, weights that separate the rows also end the search."""

    def advance(search: _Search) -> _Search:
        return select(search.is_over, search, _advance(objective, search))

    first = _Search(start, jnp.where(objective.loss.has_corner, 1.0, 0.0), ~wanted)
    most_steps = 200 + 4 * objective.rows.shape[1]
    last = iterate(advance, first, lambda search: ~search.is_over, most_steps, like=(objective, start, wanted))
    return last.point, last.is_over & jnp.isfinite(last.point.weights).all()


def damping() -> float:
    """The share of its diagonal that is added to the Hessian, so that its Cholesky factor exists."""
    return 64 * float(precision().eps)


def _advance(objective: Objective, search: _Search) -> _Search:
    """One Newton step, and the end of a round if that step was small."""
    rows = objective.rows
    weights, multipliers = search.point
    penalties = objective.penalties()
    shortfalls = objective.shortfalls(weights) + search.smoothing * multipliers

    def slopes_at(shortfalls: Array) -> Array:
        return objective.taken * objective.loss.slope(shortfalls, search.smoothing)

    slopes, curvatures = jax.jvp(slopes_at, (shortfalls,), (jnp.ones_like(shortfalls),))
    descent = matmul(slopes, rows) - penalties * weights
    diagonal = matmul(curvatures + jnp.abs(slopes).max() * objective.taken, rows**2)
    regular = penalties + damping() * diagonal
    hessian = matmul(rows.T * curvatures, rows) + jnp.diag(jnp.where(regular > 0, regular, 1))
    step = solve_positive_definite(hessian, descent)
    moves = matmul(rows, step)

    def is_falling(length: Array) -> Array:
        return matmul(slopes_at(shortfalls - length * moves), moves) > matmul(penalties * step, weights + length * step)

    # The search ends where a step would lower the objective by no more than rounding does.
    rounding = 8 * precision().eps * (jnp.abs(objective.goals) + jnp.sqrt(matmul(rows**2, weights**2)))
    least_gain = least_accuracy() ** 2 * objective.value(weights, search.smoothing)
    least_gain += matmul(curvatures + jnp.abs(slopes), rounding**2)
    is_small = ~(matmul(step, descent) > least_gain)
    length = _line_search(is_falling)
    weights += length * step

    # When a round no longer moves the multipliers, the constraints at the corner hold.
    new_multipliers = slopes_at(shortfalls - length * moves)
    violation = search.smoothing * jnp.abs(new_multipliers - objective.taken * multipliers)
    is_minimum = is_small & (violation <= least_accuracy() + rounding).all()
    narrower = jnp.clip(damping(), _SHRINKAGE * search.smoothing, search.smoothing)
    return _Search(
        point=Minimum(weights, jnp.where(is_small, new_multipliers, multipliers)),
        smoothing=jnp.where(is_small, narrower, search.smoothing),
        is_over=is_minimum | ((objective.ridge == 0) & objective.separates(weights)),
    )


def _line_search(is_falling: Callable[[Array], Array]) -> Array:
    """Bisection in the logarithm, since a singular Hessian can make a step far too long."""

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        return select(is_falling(jnp.exp(middle)), (middle, high), (low, middle))

    bracket = jnp.array(2 * math.log(precision().eps)), jnp.array(math.log(_LONGEST_STEP))
    return jnp.exp(jax.lax.fori_loop(0, _BISECTIONS, halve, bracket)[1])
