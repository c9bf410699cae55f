"""The self-consistent equation at complex ridges z = λ/p.

The unknowns are log y and every log c, with y as in `capacities` and c as in `factors`:

    textbook    df(κ) = D/N                    z = q·(1−ζ)/D
    solved      log(E[a]·(spare + y)/E[b]) = 0     log(1−ζ) − log(z·D) + Σ m·log(rank·c·E[a]) = 0

In this form no logarithm nears its cut. The equation has many roots. The right one is reached by
continuation from a real ridge, and has every arg κ between 0 and arg z.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.roots import implicit, tolerance
from jlc.numerics.vmapping import any_in_batch, batched_like
from jlc.theory.equation import Equation, solve
from jlc.theory.system import System
from jlc.theory.training.arithmetic import log
from jlc.theory.training.contours import importance
from jlc.theory.training.factors import Factors

_ARC_POINTS = 12
_ARC_TOLERANCE = 0.05
_LOOSEST = 0.003
_MOST_STEPS = 10


class Fit(NamedTuple):
    """The ridge fit at each z."""

    z: Array
    freedom: Array
    """D = pζ"""
    zeta: Array
    slack: Array
    """1 − ζ"""
    remainder: Array
    """R(κ₀)"""
    excess: Array

    @property
    def k(self) -> Array:
        return self.z / self.slack

    def paths(self, which: slice) -> "Fit":
        return jax.tree.map(lambda leaf: leaf[which], self)


def fit_along(system: System, equation: Equation, z: Array, arc: bool) -> tuple[Fit, Array]:
    """The fits along each row of `z`, and whether all were found.

    A row is a path in one half plane. With `arc` it may start anywhere, and otherwise it is the flow's contour.
    """
    factors = Factors.of(equation)
    root, found = _continue(*jax.lax.stop_gradient((equation, factors, z)), arc)
    root = implicit(_distance_from_root, root, (factors, z), _identity)
    unknowns = jnp.exp(root)
    y, c = unknowns[..., 0], unknowns[..., 1:]

    sums, tilted, (zeta, slack) = factors.sums(c), factors.tilted_sums(c), factors.samples.usage(y)
    loads = factors.depth * factors.fill * sums.aa / sums.ab
    load, power = loads.sum(-1), system.teacher**2 * factors.rank[0] * c[..., 0]
    remainder, bias = power * tilted.a, power * tilted.ab
    signal = loads[..., 1:].sum(-1) * remainder + (1 + loads[..., 0]) * bias
    excess = (signal + load * zeta * system.noise_variance) / (1 + load * slack)
    freedom = factors.least_capacity / (1 + y)
    if system.reach is not None:
        found &= (jnp.abs(freedom) <= system.reach).all()
    return Fit(z, freedom, zeta, slack, remainder, excess), found


def _distance_from_root(root: Array, parameters: tuple[Factors, Array]) -> Array:
    """Minus the Newton step, by elimination: each factor's equation couples to y alone."""
    factors, z = parameters
    unknowns = jnp.exp(root)
    y, c = unknowns[..., :1], unknowns[..., 1:]
    a, b, aa, ab = factors.sums(c)
    room, samples_room, share = factors.spare + y, factors.samples.spare + y, 1 / (1 + y)
    arguments = [
        a * room / b,
        factors.rank * c * a,
        samples_room * share,
        z[..., None] * factors.least_capacity * share,
    ]
    logs, count = log(jnp.concatenate(arguments, axis=-1)), c.shape[-1]

    stretch, weight = a * b / ab, factors.depth * factors.fill * aa / a
    miss, slope = logs[..., :count] * stretch, y / room * stretch
    value = (factors.depth * logs[..., count:-2] + weight * miss).sum(-1) + logs[..., -2] - logs[..., -1]
    distance = value[..., None] / (y / samples_room + (weight * slope).sum(-1, keepdims=True))
    return jnp.concatenate([distance, slope * distance - miss], axis=-1)


def _identity(_: Callable[[Array], Array], vector: Array) -> Array:
    """The linear solve: at a root, the Jacobian of the distance from it is the identity."""
    return vector


def _continue(equation: Equation, factors: Factors, z: Array, arc: bool) -> tuple[Array, Array]:
    """All paths advance together, so that the Newton step is compiled once."""
    radius, path, tolerances = jnp.abs(z[:, 0]), z.T, np.full(z.shape[1], tolerance())
    if arc:
        angle = jnp.angle(z[:, 0])
        # The angle from the negative axis, where the spectrum lies, shrinks geometrically.
        left = jnp.maximum(1 - jnp.abs(angle) / np.pi, 1e-3) ** np.linspace(0, 1, _ARC_POINTS + 1)[1:, None]
        path = jnp.concatenate([radius * jnp.exp(1j * np.pi * jnp.sign(angle) * (1 - left)), path])
        tolerances = np.append(np.full(_ARC_POINTS, _ARC_TOLERANCE), tolerances)
    else:
        # A root's error is the square of its last step, and counts only as much as its node.
        tolerances = np.minimum(tolerances * importance() ** -0.5, _LOOSEST)

    def advance(before: tuple[Array, Array], target: tuple[Array, Array]) -> tuple[tuple[Array, Array], Any]:
        def step(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
            distance = _distance_from_root(state[0], (factors, target[0]))
            return state[0] - distance, (jnp.abs(distance.real) + jnp.abs(distance.imag)).max(), state[2] + 1

        def unfinished(state: tuple[Array, Array, int]) -> Array:
            return any_in_batch(state[1] > target[1]) & (state[2] < _MOST_STEPS)

        # Far from the spectrum a root moves smoothly, and extrapolating saves a step.
        guess = before[1] if arc else 2 * before[1] - before[0]
        root, last, _ = jax.lax.while_loop(unfinished, step, (guess, batched_like(jnp.array(jnp.inf), guess.real), 0))
        return (before[1], root), (root, last < 40 * target[1])

    start = jax.vmap(lambda ridge: _real_root(equation, factors, ridge))(radius).astype(z.dtype)
    _, visited = jax.lax.scan(advance, (start, start), (path, jnp.asarray(tolerances)))
    roots, settled = (part[-z.shape[1] :] for part in visited)
    roots, slack = roots.swapaxes(0, 1), 4 * tolerances[-z.shape[1] :, None]
    turn = roots[..., 1:].imag * jnp.sign(z.imag)[..., None]
    on_branch = (turn > -slack) & (turn < jnp.abs(jnp.angle(z))[..., None] + slack)
    return roots, settled.all() & on_branch.all()


def _real_root(equation: Equation, factors: Factors, z: Array) -> Array:
    # The real solver reads λ only as λ·fill, which is z times the least capacity, for endless samples too.
    samples = equation.samples._replace(fill=jnp.ones(()))
    solution = solve(equation._replace(ridge=z * equation.least_capacity, samples=samples))
    h = jnp.hstack([moments.h for moments in solution.moments])
    return jnp.log(jnp.append(solution.y, h * (factors.spare + solution.y)))
