"""Local descent: BFGS along the active bounds and the budget, within a trust radius."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide, precision, select
from jlc.numerics.vmapping import batched_like
from jlc.search.landscape import Landscape, Region

_MOST_STEPS = 300
_MOST_RETREATS = 40
_PATIENCE = 25


class ActiveSet(NamedTuple):
    """A point, with the constraints that act on it."""

    x: Array
    score: Array
    slope: Array
    """The score's gradient, less the part that the constraints push back."""
    region: Region
    held: Array
    normal: Array
    """The gradient of the overspend if the budget binds, else zero."""
    multiplier: Array

    def along_constraints(self, vector: Array) -> Array:
        vector, normal = (jnp.where(self.held, 0, self.region.even_out(v)) for v in (vector, self.normal))
        square = (normal**2).sum()
        return vector - normal * divide((normal * vector).sum(), square, square > 0)


class _Descent(NamedTuple):
    here: ActiveSet
    inverse_hessian: Array
    """Zero where nothing is known of the curvature."""
    step: Array
    radius: Array
    steps: Array
    pace: Array
    """The recent fall of the score in a step."""
    outrun: Array


def feasible(landscape: Landscape, x: Array) -> tuple[Array, Region]:
    """A nearby point in the box and, if there is one, within the budget."""
    if landscape.cost is None:
        return landscape.settle(x)

    def over_budget(state: tuple[Array, Region, Array]) -> Array:
        return (landscape.spend(landscape.decode(state[0])) > landscape.budget) & (state[2] < _MOST_RETREATS)

    def retreat(state: tuple[Array, Region, Array]) -> tuple[Array, Region, Array]:
        x, region, count = state
        excess, normal = jax.value_and_grad(landscape.overspend)(x)
        normal = region.even_out(normal)
        # Leaving a bound would undo the descent's choice of face, so the other coordinates pay if they can.
        inner = jnp.where(region.holds_back(x, jnp.zeros_like(x)), 0, normal)
        normal = jnp.where((inner != 0).any(), inner, jnp.where(region.holds_back(x, -normal), 0, normal))
        square, margin = (normal**2).sum(), 8 * precision().eps * (1 + jnp.abs(x).max())
        moved = x - normal * divide(excess + margin, square, square > 0)
        return *landscape.settle(moved), jnp.where(square > 0, count + 1, _MOST_RETREATS)

    return jax.lax.while_loop(over_budget, retreat, (*landscape.settle(x), jnp.array(0, jnp.int32)))[:2]


def active_set(landscape: Landscape, x: Array, region: Region) -> ActiveSet:
    """Evaluate a point, and work out which constraints are active."""
    score, gradient = jax.value_and_grad(lambda x: landscape.score(landscape.decode(x)))(x)
    gradient = region.even_out(_keep_symmetry(x, jnp.nan_to_num(gradient, posinf=1, neginf=-1)))
    normal, multiplier = jnp.zeros_like(x), jnp.zeros(())
    if landscape.cost is not None:
        excess, normal = jax.value_and_grad(landscape.overspend)(x)
        slack = max(precision().eps ** 0.6, 8192 * precision().eps)
        normal = jnp.where(excess > -slack, region.even_out(normal), 0)
        multiplier = _multiplier(x, region, gradient, normal)
    slope = gradient + multiplier * normal
    held = region.holds_back(x, -slope)
    return ActiveSet(
        x, score, jnp.where(held, 0, slope), region, held, jnp.where(multiplier > 0, normal, 0), multiplier
    )


def _keep_symmetry(x: Array, gradient: Array) -> Array:
    """Give interchangeable layers one gradient, or near a tie rounding pushes them up a narrow valley's walls."""
    alike = (x[:, None] == x) & (jnp.abs(gradient[:, None] - gradient) <= precision().eps ** 0.5)
    return jnp.where(alike, gradient, 0).sum(1) / jnp.maximum(alike.sum(1), 1)


def _multiplier(x: Array, region: Region, gradient: Array, normal: Array) -> Array:
    """The least price on the budget at which steepest descent spends no more.

    The spending is piecewise linear in the price, with a corner where a bound lets go of a coordinate.
    """

    def spending(price: Array) -> Array:
        direction = -(gradient + price * normal)
        return jnp.where(region.holds_back(x, direction), 0, normal * direction).sum()

    prices = jnp.append(jnp.maximum(divide(-gradient, normal, normal != 0), 0), 0)
    spent = jax.vmap(spending)(prices)
    below = jnp.where(spent > 0, prices, 0).max()
    above = jnp.where(spent > 0, prices.max(), prices).min()
    free = ~region.holds_back(x, -(gradient + (below + above) / 2 * normal))
    square = jnp.where(free, normal**2, 0).sum()
    return jnp.clip(divide(-jnp.where(free, normal * gradient, 0).sum(), square, square > 0), below, above)


def resolution() -> float:
    """The step, in the coordinates, below which a descent ends."""
    return float(precision().eps) ** 0.56


def descend(landscape: Landscape, x: Array, axis_name: str) -> ActiveSet:
    """Follow the gradient from `x` to a local minimum.

    `axis_name` names a `vmap` over several descents. One that creeps along far behind the best gives up.
    """
    eps = float(precision().eps)

    def unfinished(state: _Descent) -> Array:
        moving = (state.steps == 0) | (jnp.abs(state.step).max() > resolution())
        return moving & ~state.outrun & (state.steps < _MOST_STEPS)

    def advance(state: _Descent) -> _Descent:
        here = state.here
        there = active_set(landscape, *feasible(landscape, here.x + state.step))
        # Close to a minimum the score is lost in rounding, but its slope is not.
        level = there.score <= here.score + 16 * eps * (1 + jnp.abs(here.score))
        better = (there.score < here.score) | (level & (_length(there.slope) < 0.9 * _length(here.slope)))
        better |= state.steps == 0

        same_face = (there.held == here.held).all() & ((there.multiplier > 0) == (here.multiplier > 0))
        curved = same_face & (((there.x - here.x) * (there.slope - here.slope)).sum() > 0)
        inverse = jnp.where(curved, _bfgs(state.inverse_hessian, there.x - here.x, there.slope - here.slope), 0)
        newton = -there.along_constraints((inverse * there.slope).sum(1))
        steepest = -divide(there.slope, _length(there.slope), _length(there.slope) > 0) * state.radius
        step = jnp.where(curved & ((newton * there.slope).sum() < 0), newton, steepest)

        tried = _length(state.step)
        radius = jnp.where(better, jnp.maximum(state.radius, 2 * tried), tried / 4)
        step = jnp.where(better, step, state.step)
        step *= jnp.minimum(1, divide(radius, _length(step), _length(step) > 0))
        inverse, new = select(better, (inverse, there), (state.inverse_hessian, here))

        pace = 0.8 * state.pace + 0.2 * jnp.nan_to_num(here.score - new.score, posinf=0)
        behind = new.score - jax.lax.pmin(new.score, axis_name)
        outrun = (state.steps >= _PATIENCE) & (behind > _PATIENCE * pace)
        return _Descent(new, inverse, step, radius, state.steps + 1, pace, outrun)

    zeros, flags = jnp.zeros_like(x), jnp.zeros(x.shape, bool)
    nowhere = ActiveSet(x, jnp.full((), jnp.inf, x.dtype), zeros, Region(x, x, flags), flags, zeros, jnp.zeros(()))
    radius, steps = jnp.full((), 0.5, x.dtype), jnp.array(0, jnp.int32)
    first = _Descent(nowhere, jnp.zeros((x.size, x.size)), zeros, radius, steps, jnp.zeros(()), jnp.array(False))
    return jax.lax.while_loop(unfinished, advance, jax.tree.map(lambda leaf: batched_like(leaf, x), first)).here


def _bfgs(inverse: Array, move: Array, change: Array) -> Array:
    """The update for a move and its change of slope. It grows first if the landscape has flattened."""
    inverse = jnp.where((inverse == 0).all(), jnp.eye(move.size) * precision().eps, inverse)
    curvature, image = (move * change).sum(), (inverse * change).sum(1)
    growth = jnp.maximum(curvature / (change * image).sum(), 1)
    inverse, image = growth * inverse, growth * image
    along = (1 + (change * image).sum() / curvature) * move - image
    return inverse + (move[:, None] * along - image[:, None] * move) / curvature


def _length(vector: Array) -> Array:
    return jnp.sqrt((vector**2).sum())
