"""Newton's method on all the levels of a `Network` together.

In logarithms every residual is close to piecewise linear, and joins two neighbouring levels only.
So a step costs one sweep up the chain and one down, and few are needed.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import precision, select
from jlc.numerics.roots import MAX_STEPS, implicit, tolerance
from jlc.numerics.vmapping import any_in_batch, batched_like
from jlc.theory.equation import Estimates
from jlc.theory.nonlinear.network import Network

_LONGEST_STEP = 12.0


class Root(NamedTuple):
    """The unknowns at each level."""

    y: Array
    log_q: Array
    log_h: Array
    estimates: Estimates
    converged: Array


def solve_network(network: Network) -> Root:
    """Solve at one point, with implicit derivatives. They are taken in the top's y itself, which can be 0."""
    frozen = jax.lax.stop_gradient(network)
    unknowns, converged = _iterate(frozen)
    y = _y(frozen, unknowns[0])
    estimates = frozen.estimates(y)
    unknowns = implicit(
        _residual, unknowns.at[0].set(jnp.where(frozen.top, y, unknowns[0])), (network, estimates), _solve
    )
    return Root(_mixed_y(network, unknowns[0]), unknowns[1], unknowns[2], estimates, converged)


def _y(network: Network, log_y: Array) -> Array:
    return jnp.where(network.top & network.at_top(jnp.zeros(())).ridgeless, 0, jnp.exp(log_y))


def _mixed_y(network: Network, row: Array) -> Array:
    return jnp.where(network.top, row, jnp.exp(jnp.where(network.top, 0, row)))


def _completed(network: Network, unknowns: Array, rows: Array, of_ridge: Array) -> Array:
    return rows.at[0].set(jnp.append(of_ridge, jnp.where(network.flat, jnp.diff(unknowns[0]), rows[0, 1:])))


def _residual(unknowns: Array, parameters: tuple[Network, Estimates]) -> Array:
    (network, estimates), (_, log_q, log_h) = parameters, unknowns
    y = _mixed_y(network, unknowns[0])
    of_ridge = network.at_top(log_q[-1]).residual(y[-1], [None, None])
    return _completed(network, unknowns, network.rows(y, log_q, log_h, estimates), of_ridge)


def _log_residual(network: Network, unknowns: Array) -> Array:
    log_y, log_q, log_h = unknowns
    y, top = _y(network, log_y), network.at_top(jnp.zeros(()))
    target = jnp.log(jnp.where(top.ridgeless, 1, top.ridge)) + jnp.log(jnp.where(top.ridgeless, 1, top.samples.fill))
    of_ridge = log_y[-1] + log_q[-1] + top.log_ridge_over_y(y[-1], log_y[-1], [jnp.ones(())] * 2) - target
    rows = network.rows(y, log_q, log_h, network.estimates(y), first_order=True)
    return _completed(network, unknowns, rows, jnp.where(top.ridgeless, log_y[-1], of_ridge))


class _Search(NamedTuple):
    unknowns: Array
    norm: Array
    """Of the residual there."""
    step: Array
    fraction: Array
    """How much of the step to try next."""
    converged: Array
    steps: Array


def _iterate(network: Network) -> tuple[Array, Array]:
    """A step that does not shrink the residual is halved."""

    def advance(search: _Search) -> _Search:
        trial = search.unknowns + search.fraction * search.step
        residual, jacobian = jax.linearize(lambda unknowns: _log_residual(network, unknowns), trial)
        step, norm = _solve(jacobian, -residual), jnp.sqrt((residual**2).sum())
        length = jnp.abs(step).max()
        converged = length <= tolerance()
        better = ((norm < search.norm * (1 - search.fraction / 100)) | converged) & jnp.isfinite(length)
        moved = _Search(trial, norm, step, jnp.minimum(1, _LONGEST_STEP / length), converged, search.steps)
        found = select(better & ~search.converged, moved, search._replace(fraction=search.fraction / 2))
        return found._replace(steps=search.steps + 1)

    def unfinished(search: _Search) -> Array:
        return any_in_batch(~search.converged & (search.fraction > precision().eps ** 0.5)) & (search.steps < MAX_STEPS)

    start = batched_like(network.start(), network)
    zero = start[0, 0]
    first = _Search(start, zero + jnp.inf, start * 0, zero + 1, zero > 0, jnp.zeros((), jnp.int32))
    last = jax.lax.while_loop(unfinished, advance, first)
    return last.unknowns + jnp.where(last.converged, last.step, 0), last.converged


def _solve(jacobian: Callable[[Array], Array], vector: Array) -> Array:
    """Invert the linear map from changes in (y, q, h) to changes in the residuals.

    Going up, the change in each level's q is written as slope·dy + offset. The ridge's equation fixes the
    top's dy, and going down each level's fixes that of the one below.
    """
    # Levels two apart share no residual, so one product gives the derivatives in all the even levels.
    odd = np.arange(vector.shape[1]) % 2 == 1
    y, q, h = np.eye(3)[:, :, None]
    probes = jnp.array([y * ~odd, y * odd, q * ~odd, q * odd, h * (odd | ~odd)], vector.dtype)
    even_y, odd_y, even_q, odd_q, by_h = jax.vmap(jacobian)(probes)
    by_y, by_lower_y = jnp.where(odd, odd_y, even_y), jnp.where(odd, even_y, odd_y)
    by_lower_q = jnp.where(odd, even_q, odd_q)
    ridge_by_y, ridge_by_q = (odd_y[0, 0], odd_q[0, 0]) if odd[-1] else (even_y[0, 0], even_q[0, 0])

    # Each link's h is local to it.
    share = by_h[:2] / by_h[2]
    own, lower_q, right = (rows[:2] - share * rows[2] for rows in (by_y, by_lower_q, vector))

    def up(slope: Array, link: tuple[Array, Array, Array]) -> tuple[Array, tuple[Array, Array, Array]]:
        own, lower_y, lower_q = link
        pivot = lower_y + lower_q[0] * slope
        coupling = -own[0] / pivot
        return -own[1] - lower_q[1] * slope * coupling, (slope, pivot, coupling)

    def up_right(offset: Array, link: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        right, lower_q, slope, pivot = link
        lower = (right[0] - lower_q[0] * offset) / pivot
        return right[1] - lower_q[1] * (slope * lower + offset), (offset, lower)

    def down(change: Array, link: tuple[Array, Array]) -> tuple[Array, Array]:
        change = link[0] * change + link[1]
        return change, change

    # The right side has a sweep of its own, which is linear in it, so that JAX can transpose it.
    slope, (slopes, pivots, couplings) = jax.lax.scan(up, -own[1, 0], (own.T[1:], by_lower_y[0, 1:], lower_q.T[1:]))
    offset, (offsets, lowers) = jax.lax.scan(up_right, right[1, 0], (right.T[1:], lower_q.T[1:], slopes, pivots))
    top = (vector[0, 0] - ridge_by_q * offset) / (ridge_by_y + ridge_by_q * slope)
    dy = jnp.append(jax.lax.scan(down, top, (couplings, lowers), reverse=True)[1], top)
    dq = jnp.append(slopes, slope) * dy + jnp.append(offsets, offset)
    return jnp.stack([dy, dq, (vector[2] - by_y[2] * dy - by_lower_q[2] * jnp.roll(dq, 1)) / by_h[2]])
