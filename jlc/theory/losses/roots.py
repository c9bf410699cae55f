"""The root of `equations`, by implicit Euler steps along dx/dt = residuals(x).

Newton's method with a line search fails on the hinge. So with the Jacobian J we step by (damping·I − J)⁻¹·residuals,
where the damping exceeds any growth rate of J, and vanishes with the residuals. The last steps are then Newton's.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import precision, select
from jlc.numerics.roots import Probe, already_known, find_root, implicit, solve_coupled
from jlc.numerics.small_matrices import growth_rate, inverse
from jlc.numerics.tolerances import last_step
from jlc.numerics.vmapping import iterate, over_rows
from jlc.theory.chain.roots import first_guess, newton
from jlc.theory.chain.shares import State
from jlc.theory.chain.solver import is_resolved
from jlc.theory.losses.equations import Equations
from jlc.theory.losses.ridge_half import RidgeHalf

_MOST_STEPS = 150
_LONGEST_STEP = 2.0


class Solution(NamedTuple):
    """With implicit derivatives."""

    unknowns: Array
    half: RidgeHalf
    converged: Array


class _Search(NamedTuple):
    unknowns: Array
    chain_root: Array
    half: RidgeHalf
    """Those two follow t along their tangents, between solves of the chain."""
    is_first: Array
    is_over: Array
    converged: Array
    has_collapsed: Array
    last_step: Array
    reach: Array
    """The longest step. It shrinks when a step turns back, which breaks any cycle."""


def solve(equations: Equations, first_t: Array) -> Solution:
    """Solve at one point."""
    frozen, first_t = jax.lax.stop_gradient((equations, first_t))
    chain = frozen.chain
    chain_root = first_guess(chain, jnp.ones(()))
    is_top = jnp.pad(chain.stages.top & ~chain.closed, (0, chain_root.size - chain.stages.top.size))
    first = _Search(
        unknowns=jnp.append(first_t, jnp.zeros(3)),
        chain_root=jnp.where(is_top, first_t, chain_root),
        half=RidgeHalf(*jnp.zeros(len(RidgeHalf._fields))),
        is_first=jnp.array(True),
        is_over=jnp.array(False),
        converged=jnp.array(False),
        has_collapsed=jnp.array(False),
        last_step=jnp.zeros(3),
        reach=jnp.array(_LONGEST_STEP),
    )

    def advance(search: _Search) -> _Search:
        return select(search.is_over, search, _advance(frozen, search))

    last = iterate(advance, first, lambda search: ~search.is_over, _MOST_STEPS, like=(frozen, first_t))
    resolved = is_resolved(frozen.system, chain, State.of(chain, last.chain_root))
    unknowns = implicit(_residuals, last.unknowns, (equations, last.chain_root, last.has_collapsed), solve_coupled)
    half = already_known(Equations.ridge_half, last.half, (equations, unknowns[0], last.chain_root))
    return Solution(unknowns, half, last.converged & resolved)


def _residuals(unknowns: Array, parameters: tuple[Equations, Array, Array]) -> Array:
    equations, chain_root, has_collapsed = parameters
    residuals = equations.residuals(equations.ridge_half(unknowns[0], chain_root), unknowns)
    # A fit that has collapsed stays so under a small change.
    return jnp.where(has_collapsed, unknowns, residuals)


def _advance(equations: Equations, search: _Search) -> _Search:
    t = search.unknowns[0]
    (chain_root, half), tangents, chain_converged = _ridge_half_near(equations, t, search.chain_root)

    def moved(change: Array) -> tuple[Array, RidgeHalf]:
        return jax.tree.map(lambda value, tangent: value + change * tangent, (chain_root, half), tangents)

    x = search.unknowns
    x = x.at[1:3].set(jnp.where(search.is_first, equations.first_deviations(half), x[1:3]))
    if equations.has_intercept:
        x = x.at[3].set(_intercept(equations, half, x))
    count = 4 if equations.has_intercept else 3

    def residuals(change: Array) -> tuple[Array, Array]:
        found = equations.residuals(moved(change[0])[1], x + jnp.pad(change, (0, 4 - count)))[:count]
        return found, found

    jacobian, values = jax.jacfwd(residuals, has_aux=True)(jnp.zeros(count))
    step = _step(values, jacobian, search.reach)
    length = jnp.abs(step[:3]).max()
    has_collapsed = equations.has_collapsed(half, x)
    converged = ((length <= last_step()) & chain_converged) | has_collapsed
    step = jnp.where(has_collapsed, 0, step)
    is_over = converged | ~jnp.isfinite(length)
    turns_back = (step[:3] * search.last_step).sum() < 0
    reach = jnp.clip(search.reach * jnp.where(turns_back, 0.5, 1.5), _LONGEST_STEP / 32, _LONGEST_STEP)
    return _Search(x + step, *moved(step[0]), jnp.array(False), is_over, converged, has_collapsed, step[:3], reach)


def _ridge_half_near(
    equations: Equations, t: Array, start: Array
) -> tuple[tuple[Array, RidgeHalf], tuple[Array, RidgeHalf], Array]:
    """The chain's root and the ridge half at t, their slopes, and whether the chain converged.

    The slopes only steer the search. A difference gives them with no more code to compile.
    """
    spacing = float(precision().eps) ** 0.3

    def at(t: Array) -> tuple[tuple[Array, RidgeHalf], Array]:
        root = newton(equations.chain, start, equations.given(t), last_step())
        return (root.unknowns, RidgeHalf.of(equations.system, equations.chain, root.unknowns)), root.converged

    both, converged = over_rows(at, t + np.array([0, spacing]))
    values = jax.tree.map(lambda pair: pair[0], both)
    return values, jax.tree.map(lambda pair: (pair[1] - pair[0]) / spacing, both), converged[0]


def _intercept(equations: Equations, half: RidgeHalf, unknowns: Array) -> Array:
    """Its equation can be flat on either side of a narrow root, so it has a bracketed search of its own."""
    unit = equations.intercept_unit(half, unknowns)
    start = unknowns[3]

    def probe(change: Array, _: None) -> Probe:
        value, slope = equations.intercept_equation(half, unknowns.at[3].set(start + unit * change))
        return Probe(-value / unit, -slope)

    reach = (jnp.abs(start) + 40 * (1 + unit)) / unit
    return start + unit * find_root(probe, 0 * reach, -reach, reach).x


def _step(residuals: Array, jacobian: Array, reach: Array) -> Array:
    """The intercept's equation already holds, so b follows the other three unknowns."""
    follows = jnp.zeros(3)
    if residuals.size == 4:
        follows = jnp.where(jacobian[3, 3] < 0, -jacobian[3, :3] / jacobian[3, 3], 0)
        jacobian = jacobian[:3, :3] + jacobian[:3, 3:] * follows
    residuals = residuals[:3]
    damping = 0.1 * jnp.minimum(jnp.abs(residuals).max(), 1) + 2 * growth_rate(jacobian)
    step = (inverse(damping * np.eye(3) - jacobian) * residuals).sum(1)
    # Far from the root, the first equation is close to a straight line in t.
    longest = reach * jnp.ones(3).at[0].max(jnp.abs(residuals[0]) / _LONGEST_STEP)
    step /= jnp.maximum((jnp.abs(step) / longest).max(), 1)
    return jnp.append(step, (follows * step).sum())
