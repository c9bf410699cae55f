"""One safeguarded Newton iteration, and one rule for differentiating what it finds."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Numbers, precision

MAX_STEPS = 200
_FREE_STEPS = 8
"""Steps that Newton may take before it has to show progress."""


class Probe(NamedTuple):
    """An increasing function at one point."""

    value: Array
    slope: Array
    doubt: Numbers = 0.0
    """A bound on the error of `value`, for a function that is itself still converging."""
    memory: Any = None
    """Handed to the next evaluation."""


class Root(NamedTuple):
    """Where a search ended. A root beyond the bracket converges onto its nearer end."""

    x: Array
    converged: Array
    memory: Any


class _Search(NamedTuple):
    root: Root
    low: Array
    high: Array
    last_move: Array
    steps: Array


def tolerance() -> float:
    """The Newton step after which the error, its square, is close to rounding."""
    return float(precision().eps) ** 0.42


def find_root(
    probe: Callable[[Array, Any], Probe], start: Array, low: Numbers, high: Numbers, memory: Any = None
) -> Root:
    """Find the zero of an increasing function of a logarithm, by Newton steps or bisection.

    The result has no derivatives: pass it to `implicit`.
    """
    tol = tolerance()

    def unfinished(search: _Search) -> Array:
        return ~search.root.converged & (search.steps < MAX_STEPS)

    def advance(search: _Search) -> _Search:
        x = search.root.x
        value, slope, doubt, memory = probe(x, search.root.memory)
        exact = doubt <= tol**2
        sign_known = exact | (doubt < jnp.abs(value) / 2)
        low = jnp.where(sign_known & (value < 0), x, search.low)
        high = jnp.where(sign_known & (value > 0), x, search.high)

        step = -value / slope
        early = search.steps < _FREE_STEPS
        shrinking = early | (jnp.abs(step) <= jnp.maximum(0.8 * search.last_move, tol))
        newton = (x + step >= low) & (x + step <= high) & shrinking
        moves = sign_known | (early & newton)
        move = jnp.where(moves, jnp.where(newton, step, (low + high) / 2 - x), 0)

        settled = newton & (jnp.abs(step) <= tol) & ((jnp.abs(value) <= tol) | (search.last_move <= tol))
        converged = exact & (settled | (high - low <= tol**2 * (1 + jnp.abs(x))))
        last_move = jnp.where(moves, jnp.abs(move), search.last_move)
        return _Search(Root(x + move, converged, memory), low, high, last_move, search.steps + 1)

    first = _Search(
        Root(start, jnp.array(False), memory),
        jnp.full_like(start, low),
        jnp.full_like(start, high),
        jnp.full_like(start, jnp.inf),
        jnp.array(0, jnp.int32),
    )
    return jax.lax.while_loop(unfinished, advance, first).root


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def implicit(residual: Callable[[Array, Any], Array], root: Array, parameters: Any) -> Array:
    """Give a known root of the elementwise `residual(root, parameters)` its derivatives.

    `residual` must not close over traced values. The rule calls itself, so it is right
    to every order, in both modes.
    """
    return root


@implicit.defjvp
def _implicit_jvp(
    residual: Callable[[Array, Any], Array], primals: tuple[Array, Any], tangents: tuple[Array, Any]
) -> tuple[Array, Array]:
    parameters = primals[1]
    root = implicit(residual, *primals)
    _, slope = jax.jvp(lambda x: residual(x, parameters), (root,), (jnp.ones_like(root),))
    _, push = jax.jvp(lambda p: residual(root, p), (parameters,), (tangents[1],))
    return root, -push / slope
