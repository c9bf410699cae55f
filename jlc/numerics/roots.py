"""One safeguarded Newton iteration, and one rule for differentiating what it finds."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Tree, select
from jlc.numerics.small_matrices import inverse
from jlc.numerics.tolerances import last_step
from jlc.numerics.vmapping import any_in_batch, batched_like

MAX_STEPS = 300
_FREE_STEPS = 8
"""Steps that Newton may take before it has to show progress."""


class Probe(NamedTuple):
    """An increasing function at one point."""

    value: Array
    slope: Array
    error_bound: Array | float = 0.0
    """A bound on the error of `value`, for a function that is itself still converging."""
    memory: Any = None
    """Handed to the next evaluation."""


class Root(NamedTuple):
    """Where a search ended. A root beyond the bracket converges onto its nearer end."""

    x: Array
    converged: Array
    memory: Any


class _Search(NamedTuple):
    x: Array
    low: Array
    high: Array
    last_move: Array
    steps: Array
    probe: Probe
    """The function at `x`. Carrying it keeps XLA from evaluating it once for each use."""


def find_root(
    probe: Callable[[Array, Any], Probe], start: Array, low: Array | float, high: Array | float, memory: object = None
) -> Root:
    """Find the zero of an increasing function of a logarithm, by Newton steps or bisection.

    The result has no derivatives: pass it to `implicit`.
    """

    # The whole batch goes on until its last point has converged. The others stay put, and find the same again.
    def unfinished(search: _Search) -> Array:
        return any_in_batch(~_converged(search)) & (search.steps < MAX_STEPS)

    def advance(search: _Search) -> _Search:
        converged = _converged(search)
        moved = _step(search, converged)
        found = probe(moved.x, search.probe.memory)
        return moved._replace(probe=select(converged, search.probe, found) if jax.tree.leaves(memory) else found)

    # Under `vmap`, JAX traces the loop once more for every part of its state that only becomes batched later.
    zero = batched_like(jnp.zeros_like(start), start)
    unknown = Probe(zero, zero + 1, zero + jnp.inf, jax.tree.map(lambda leaf: batched_like(leaf, zero), memory))
    first = _Search(start, zero + low, zero + high, zero + jnp.inf, jnp.zeros((), jnp.int32), unknown)
    last = jax.lax.while_loop(unfinished, advance, first)
    step = -last.probe.value / last.probe.slope
    genuine = (jnp.abs(step) <= last_step()) | (last.low == low) | (last.high == high)
    return Root(jnp.clip(last.x + step, last.low, last.high), _converged(last) & genuine, last.probe.memory)


def _converged(search: _Search) -> Array:
    tolerance = last_step()
    value, slope, error_bound, _ = search.probe
    is_short_step = jnp.abs(value) <= tolerance * slope
    # A steep function must also be small, unless rounding keeps it from shrinking.
    is_small = (jnp.abs(value) <= tolerance) | (search.last_move <= tolerance)
    is_enclosed = search.high - search.low <= tolerance**2 * (1 + jnp.abs(search.x))
    return (error_bound <= tolerance**2) & ((is_short_step & is_small) | is_enclosed)


def _step(search: _Search, converged: Array) -> _Search:
    x = search.x
    value, slope, error_bound, _ = search.probe
    sign_known = (error_bound <= jnp.maximum(jnp.abs(value) / 2, last_step() ** 2)) & ~converged
    low = jnp.where(sign_known & (value < 0), x, search.low)
    high = jnp.where(sign_known & (value > 0), x, search.high)

    step = -value / slope
    early = search.steps < _FREE_STEPS
    # Newton's method cycles by jumping between the ends of the bracket.
    cycling = ~early & (jnp.abs(step) > jnp.maximum(0.8 * search.last_move, (high - low) / 4))
    newton = (x + step >= low) & (x + step <= high) & ~cycling
    moves = sign_known | (early & newton & (step != 0) & ~converged)
    move = jnp.where(newton, step, (low + high) / 2 - x)
    last_move = jnp.where(moves, jnp.abs(move), search.last_move)
    return _Search(jnp.where(moves, x + move, x), low, high, last_move, search.steps + 1, search.probe)


Residual = Callable[[Array, Tree], Array]
LinearSolve = Callable[[Callable[[Array], Array], Array], Array]
"""Given a linear map and a vector, the vector that the map sends to it."""


def elementwise(jacobian: Callable[[Array], Array], vector: Array) -> Array:
    """The linear solve for equations that are not coupled."""
    return vector / jacobian(jnp.ones(vector.shape, vector.dtype))


def solve_coupled(jacobian: Callable[[Array], Array], vector: Array) -> Array:
    """The linear solve for a few equations."""
    return (inverse(jax.vmap(jacobian, out_axes=1)(jnp.eye(vector.size))) * vector).sum(1)


@partial(jax.custom_jvp, nondiff_argnums=(0, 3))
def implicit(residual: Residual[Tree], root: Array, parameters: Tree, linear_solve: LinearSolve = elementwise) -> Array:
    """Give a known root of `residual(root, parameters)` its derivatives.

    `residual` must not close over traced values. The rule calls itself, so it is right
    to every order, in both modes.
    """
    return batched_like(root, parameters)


@implicit.defjvp
def _implicit_jvp(
    residual: Residual[Tree], linear_solve: LinearSolve, primals: tuple[Array, Tree], tangents: tuple[Array, Tree]
) -> tuple[Array, Array]:
    parameters = primals[1]
    root = implicit(residual, *primals, linear_solve)
    _, push = jax.jvp(lambda p: residual(root, p), (parameters,), (tangents[1],))

    def jacobian(step: Array) -> Array:
        return jax.jvp(lambda x: residual(x, parameters), (root,), (step,))[1]

    # ∂residual/∂root · d root = −∂residual/∂parameters · d parameters
    return root, linear_solve(jacobian, -push)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def already_known(function: Callable[..., Tree], value: Tree, arguments: tuple[object, ...]) -> Tree:
    """`function(*arguments)`, given its `value`. The function is then compiled only for derivatives."""
    return jax.tree.map(lambda leaf: batched_like(leaf, arguments), value)


@already_known.defjvp
def _already_known_jvp(
    function: Callable[..., Tree], primals: tuple[Tree, tuple[object, ...]], tangents: tuple[Tree, tuple[object, ...]]
) -> tuple[Tree, Tree]:
    return already_known(function, *primals), jax.jvp(function, primals[1], tangents[1])[1]
