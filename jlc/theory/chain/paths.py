"""The chain at complex ridges.

Off the real axis the equations have many roots. The right one is reached by continuation from a positive ridge, and
has every arg κ between 0 and arg z: the equations are series and parallel sums, which map that cone into itself.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import divide
from jlc.numerics.tolerances import last_step
from jlc.numerics.vmapping import over_rows
from jlc.theory.chain.arithmetic import log, size
from jlc.theory.chain.levels import Chain
from jlc.theory.chain.roots import first_guess, newton, with_derivatives
from jlc.theory.chain.shares import State

_ON_THE_WAY = 0.05
"""The last Newton step at a ridge that is only passed."""
_LOOSEST = 0.003


class _Walker(NamedTuple):
    log_z: Array
    unknowns: Array
    tangent: Array
    last_move: Array
    last_turn: Array
    """The change in log z, and in the tangent, since the ridge before."""


def states_along(chain: Chain, z: Array, importance: Array, arc_points: int) -> tuple[State, Array]:
    """The chain at each entry of `z`, along one axis, and whether every root was found.

    A row of `z` is a path within one half plane, and `importance` says how much each entry counts in the sums
    that follow. With `arc_points` a path may start near the negative axis, where the spectrum lies.
    """
    frozen, fixed_z, importance = jax.lax.stop_gradient((chain, z, importance))
    # A root's error is the square of its last step.
    tolerances = jnp.minimum(last_step() * jax.lax.rsqrt(importance), _LOOSEST)
    roots, found = over_rows(partial(_walk, frozen, arc_points=arc_points), fixed_z, tolerances)

    def state(root: Array, z: Array, tolerance: Array) -> tuple[State, Array]:
        state = State.of(chain, with_derivatives(chain, root, z * chain.stages.capacity[-1]))
        return state, _is_in_cone(frozen, *jax.lax.stop_gradient((state, z)), 4 * tolerance)

    states, in_cone = over_rows(state, roots.reshape(z.size, -1), z.ravel(), tolerances.ravel())
    return states, found.all() & in_cone.all()


def _walk(chain: Chain, path: Array, tolerances: Array, arc_points: int) -> tuple[Array, Array]:
    """From the real root at |z|, round an arc, and along the path. One loop does it all, so it compiles once."""
    log_path = log(path)
    angle = log_path[0].imag
    # The angle from the negative axis shrinks geometrically.
    left = jnp.maximum(1 - jnp.abs(angle) / np.pi, 1e-3) ** (np.arange(arc_points + 1) / (arc_points + 1))
    arc = jax.lax.complex(jnp.full_like(left, log_path[0].real), np.pi * jnp.sign(angle) * (1 - left))

    def move(walker: _Walker, goal: tuple[Array, Array]) -> tuple[_Walker, tuple[Array, Array]]:
        log_z, tolerance = goal
        distance = log_z - walker.log_z
        ahead = divide(distance, walker.last_move, size(distance) < 3 * size(walker.last_move))
        guess = walker.unknowns + distance * (walker.tangent + walker.last_turn * ahead / 2)
        found = newton(chain, guess, jnp.exp(log_z) * chain.stages.capacity[-1], tolerance)
        walker = _Walker(log_z, found.unknowns, found.tangent, distance, found.tangent - walker.tangent)
        return walker, (found.unknowns, found.converged)

    start = first_guess(chain, jnp.exp(arc[0].real) * chain.stages.capacity[-1]).astype(path.dtype)
    walker = _Walker(arc[0], start, start * 0, arc[0] * 0, start * 0)
    goals = (jnp.append(arc, log_path), jnp.append(np.full(arc.size, _ON_THE_WAY), tolerances))
    _, (roots, converged) = jax.lax.scan(move, walker, goals)
    return roots[arc.size :], converged.all()


def _is_in_cone(chain: Chain, state: State, z: Array, slack: Array) -> Array:
    """κ = h·(spare + y)/fill, and a link's h has the factor E[a]/gain_share."""
    side = jnp.sign(z.imag)
    h = state.h
    if chain.units is not None:
        h = h.at[chain.links].divide(state.gain_share)
    turn = side * jnp.angle(h * (chain.gap.spare + chain.at_levels(state.y)) / z)
    of_kappa = jnp.abs(jnp.angle(z)) + turn
    of_q = side * state.log_q.imag
    return ((turn < slack) & (of_kappa > -slack)).all() & ((of_q > -slack) & (of_q < np.pi + slack)).all()
