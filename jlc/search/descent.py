"""Local descent: an active-set method, with BFGS steps in a trust region.

With the objective f and the budget's constraint c ≤ 0, a minimum meets the Karush–Kuhn–Tucker conditions

    ∇f + λ·∇c = 0 in each coordinate that is not at a bound        λ ≥ 0        λ·c = 0

Each step is tangent to the active constraints, and is followed by a return to the feasible set.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide, precision, select
from jlc.numerics.vmapping import batched_like
from jlc.search.landscape import Landscape, Region

_MOST_STEPS = 300
_MOST_RESTORATIONS = 40
_PATIENCE = 25
"""A descent has stalled if at its recent pace it would need more than this many steps to catch up with the best."""


class ActiveSet(NamedTuple):
    """A point, with the constraints that act on it."""

    x: Array
    objective: Array
    gradient: Array
    """Of the Lagrangian f + λ·c, and 0 in the `blocked` coordinates."""
    region: Region
    blocked: Array
    """Which coordinates a bound holds."""
    normal: Array
    """∇c if the budget binds, else zero."""
    multiplier: Array
    """λ"""

    def tangent(self, vector: Array) -> Array:
        """The projection of `vector` along the active constraints."""
        vector = jnp.where(self.blocked, 0, self.region.average_tied(vector))
        normal = jnp.where(self.blocked, 0, self.region.average_tied(self.normal))
        square = (normal**2).sum()
        return vector - normal * divide((normal * vector).sum(), square, square > 0)


class _Descent(NamedTuple):
    current: ActiveSet
    inverse_hessian: Array
    """Zero where nothing is known of the curvature."""
    step: Array
    radius: Array
    steps: Array
    pace: Array
    """The recent fall of the objective in a step."""
    stalled: Array


def resolution() -> float:
    """The step, in the coordinates, below which a descent ends."""
    return float(precision().eps) ** 0.56


def restore_feasibility(landscape: Landscape, x: Array) -> tuple[Array, Region]:
    """A nearby point in the box and, by Newton's steps on c = 0, within the budget if there is one."""
    if landscape.cost is None:
        return landscape.project(x)

    def over_budget(state: tuple[Array, Region, Array]) -> Array:
        x, _, count = state
        return (landscape.cost_at(landscape.decode(x)) > landscape.budget) & (count < _MOST_RESTORATIONS)

    def newton_step(state: tuple[Array, Region, Array]) -> tuple[Array, Region, Array]:
        x, region, count = state
        violation, normal = jax.value_and_grad(landscape.constraint)(x)
        normal = region.average_tied(normal)
        # Leaving a bound would undo the descent's choice of face, so the other coordinates pay if they can.
        interior = jnp.where(region.blocks(x, jnp.zeros_like(x)), 0, normal)
        normal = jnp.where((interior != 0).any(), interior, jnp.where(region.blocks(x, -normal), 0, normal))
        square = (normal**2).sum()
        margin = 8 * precision().eps * (1 + jnp.abs(x).max())
        moved = x - normal * divide(violation + margin, square, square > 0)
        return *landscape.project(moved), jnp.where(square > 0, count + 1, _MOST_RESTORATIONS)

    x, region, _ = jax.lax.while_loop(over_budget, newton_step, (*landscape.project(x), jnp.array(0, jnp.int32)))
    return x, region


def active_set(landscape: Landscape, x: Array, region: Region) -> ActiveSet:
    """Evaluate a point, and work out which constraints are active."""
    objective, gradient = jax.value_and_grad(lambda x: landscape.objective(landscape.decode(x)))(x)
    # An absent layer may have no derivative in its depth, which then stays at 0.
    gradient = jnp.nan_to_num(gradient, posinf=1, neginf=-1)
    gradient = region.average_tied(_keep_symmetry(x, gradient))
    normal = jnp.zeros_like(x)
    multiplier = jnp.zeros(())
    if landscape.cost is not None:
        violation, normal = jax.value_and_grad(landscape.constraint)(x)
        slack = max(precision().eps ** 0.6, 8192 * precision().eps)
        normal = jnp.where(violation > -slack, region.average_tied(normal), 0)
        multiplier = _lagrange_multiplier(x, region, gradient, normal)
    gradient += multiplier * normal
    blocked = region.blocks(x, -gradient)
    return ActiveSet(
        x=x,
        objective=objective,
        gradient=jnp.where(blocked, 0, gradient),
        region=region,
        blocked=blocked,
        normal=jnp.where(multiplier > 0, normal, 0),
        multiplier=multiplier,
    )


def _keep_symmetry(x: Array, gradient: Array) -> Array:
    """Give interchangeable layers one gradient, or near a tie rounding pushes them up a narrow valley's walls."""
    alike = (x[:, None] == x) & (jnp.abs(gradient[:, None] - gradient) <= precision().eps ** 0.5)
    return jnp.where(alike, gradient, 0).sum(1) / jnp.maximum(alike.sum(1), 1)


def _lagrange_multiplier(x: Array, region: Region, gradient: Array, normal: Array) -> Array:
    """The least λ for which the projected step along −(∇f + λ·∇c) does not raise the cost.

    The rise is piecewise linear in λ, with a corner where a bound lets go of a coordinate.
    """

    def rise_in_cost(multiplier: Array) -> Array:
        direction = -(gradient + multiplier * normal)
        return jnp.where(region.blocks(x, direction), 0, normal * direction).sum()

    corners = jnp.append(jnp.maximum(divide(-gradient, normal, normal != 0), 0), 0)
    rises = jax.vmap(rise_in_cost)(corners) > 0
    below = jnp.where(rises, corners, 0).max()
    above = jnp.where(rises, corners.max(), corners).min()
    free = ~region.blocks(x, -(gradient + (below + above) / 2 * normal))
    square = jnp.where(free, normal**2, 0).sum()
    return jnp.clip(divide(-jnp.where(free, normal * gradient, 0).sum(), square, square > 0), below, above)


def descend(landscape: Landscape, x: Array, axis_name: str) -> ActiveSet:
    """Follow the gradient from `x` to a local minimum.

    `axis_name` names a `vmap` over several descents. One that has stalled far behind the best gives up.
    """

    def unfinished(state: _Descent) -> Array:
        moving = (state.steps == 0) | (jnp.abs(state.step).max() > resolution())
        return moving & ~state.stalled & (state.steps < _MOST_STEPS)

    def advance(state: _Descent) -> _Descent:
        current = state.current
        trial = active_set(landscape, *restore_feasibility(landscape, current.x + state.step))
        accepted = _improves(trial, current) | (state.steps == 0)
        inverse_hessian, step = _next_step(state, trial)

        tried = _norm(state.step)
        radius = jnp.where(accepted, jnp.maximum(state.radius, 2 * tried), tried / 4)
        step = jnp.where(accepted, step, state.step)
        step *= jnp.minimum(1, divide(radius, _norm(step), _norm(step) > 0))
        inverse_hessian, new = select(accepted, (inverse_hessian, trial), (state.inverse_hessian, current))

        pace = 0.8 * state.pace + 0.2 * jnp.nan_to_num(current.objective - new.objective, posinf=0)
        behind = new.objective - jax.lax.pmin(new.objective, axis_name)
        stalled = (state.steps >= _PATIENCE) & (behind > _PATIENCE * pace)
        return _Descent(new, inverse_hessian, step, radius, state.steps + 1, pace, stalled)

    first = jax.tree.map(lambda leaf: batched_like(leaf, x), _before_the_first_step(x))
    return jax.lax.while_loop(unfinished, advance, first).current


def _before_the_first_step(x: Array) -> _Descent:
    """The first step is 0, so that the start is evaluated inside the loop and the solver is compiled once."""
    zeros = jnp.zeros_like(x)
    flags = jnp.zeros(x.shape, bool)
    unevaluated = ActiveSet(
        x=x,
        objective=jnp.full((), jnp.inf, x.dtype),
        gradient=zeros,
        region=Region(x, x, flags),
        blocked=flags,
        normal=zeros,
        multiplier=jnp.zeros(()),
    )
    return _Descent(
        current=unevaluated,
        inverse_hessian=jnp.zeros((x.size, x.size)),
        step=zeros,
        radius=jnp.full((), 0.5, x.dtype),
        steps=jnp.array(0, jnp.int32),
        pace=jnp.zeros(()),
        stalled=jnp.array(False),
    )


def _improves(trial: ActiveSet, current: ActiveSet) -> Array:
    """Changes of the objective can be lost in rounding, where those of its gradient are not.

    The gradient shrinks towards a minimum, and grows towards the end of a plateau.
    """
    rounding = 16 * float(precision().eps) * (1 + jnp.abs(current.objective))
    level = trial.objective <= current.objective + rounding
    flatter = _norm(trial.gradient) < 0.9 * _norm(current.gradient)
    steeper = (trial.gradient * current.gradient).sum() > 4 * (current.gradient**2).sum()
    return (trial.objective < current.objective) | (level & (flatter | steeper))


def _next_step(state: _Descent, trial: ActiveSet) -> tuple[Array, Array]:
    """The inverse Hessian and the step from `trial`: the quasi-Newton one if it descends, and else the steepest."""
    current = state.current
    s = trial.x - current.x
    y = trial.gradient - current.gradient
    same_face = (trial.blocked == current.blocked).all() & ((trial.multiplier > 0) == (current.multiplier > 0))
    convex = same_face & ((s * y).sum() > 0)
    inverse_hessian = jnp.where(convex, _bfgs(state.inverse_hessian, s, y), 0)
    newton = -trial.tangent((inverse_hessian * trial.gradient).sum(1))
    steepest = -divide(trial.gradient, _norm(trial.gradient), _norm(trial.gradient) > 0) * state.radius
    return inverse_hessian, jnp.where(convex & ((newton * trial.gradient).sum() < 0), newton, steepest)


def _bfgs(H: Array, s: Array, y: Array) -> Array:
    """The inverse Hessian H after a move s that changed the gradient by y:

        H ← H + ((1 + yᵀHy/sᵀy)·ssᵀ − s(Hy)ᵀ − (Hy)sᵀ)/sᵀy

    If the landscape has flattened, H is first scaled up by sᵀy/yᵀHy.
    """
    H = jnp.where((H == 0).all(), jnp.eye(s.size) * precision().eps, H)
    curvature = (s * y).sum()
    Hy = (H * y).sum(1)
    scale = jnp.maximum(curvature / (y * Hy).sum(), 1)
    H *= scale
    Hy *= scale
    row = (1 + (y * Hy).sum() / curvature) * s - Hy
    return H + (s[:, None] * row - Hy[:, None] * s) / curvature


def _norm(vector: Array) -> Array:
    return jnp.sqrt((vector**2).sum())
