"""Up to how many samples two classes can be separated.

Let n be the features' least capacity, and u the margin of the best score that they can form, scaled to variance 1.
With ξ standard normal, the classes are separable below p*:

    n/p* = min over c and b of E[G(c·u + y·b)]        G(t) = E[(ξ − t)₊²] = (1 + t²)·Φ(−t) − t·ϕ(t)

Labels that the features know nothing of have c = b = 0, which gives Cover's p* = 2n.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import precision
from jlc.numerics.roots import MAX_STEPS, implicit, solve_coupled
from jlc.numerics.small_matrices import inverse
from jlc.numerics.tolerances import last_step, least_accuracy
from jlc.numerics.vmapping import iterate
from jlc.theory.capacities import threshold
from jlc.theory.chain.levels import Chain
from jlc.theory.chain.roots import first_guess, newton, vanishing_order, with_derivatives
from jlc.theory.chain.shares import State
from jlc.theory.losses.margins import Margins, Noise, Score, normal_cdf, normal_density, panel_order
from jlc.theory.losses.ridge_half import teacher_shares
from jlc.theory.solver import phase_of
from jlc.theory.system import System
from jlc.theory.target import Target


class Saturated(NamedTuple):
    """The features when all of their capacity is in use."""

    chain: Chain
    state: State
    target: Target
    capacity: Array
    converged: Array

    @staticmethod
    def of(system: System) -> "Saturated":
        """An infinite capacity is never used up, and one sample stands in for the limit."""
        capacity = threshold(system)
        n_samples = jnp.where(jnp.isinf(capacity), 1, jnp.inf)
        chain = Chain.of(replace(system, n_samples=n_samples, ridge=jnp.zeros(())), converged=True)
        frozen = jax.lax.stop_gradient(chain)
        zero = jnp.zeros(())
        root = newton(frozen, first_guess(frozen, zero), zero, last_step())
        state = State.of(chain, with_derivatives(chain, root.unknowns, zero))
        if system.max_dof is not None:
            capacity = jnp.where(capacity < system.dim, capacity, jnp.inf)
        return Saturated(chain, state, Target.of(system, chain), capacity, root.converged | jnp.isinf(capacity))

    def phase(self) -> Array:
        """That of a fit which cannot interpolate its samples."""
        return phase_of(*self.chain.limits())

    def log_y_at(self, log_q: Array) -> Array:
        """About where the features hand on so small a q."""
        return (log_q - self.state.log_q[-1]) / jnp.maximum(vanishing_order(self.chain), 0.1)


def mean_eigenvalue(chain: Chain) -> Array:
    """The top features' squared mean, along which the fit has an intercept. One of rounding size counts as none."""
    variance, squared_mean = chain.variances()
    return jnp.where(squared_mean * chain.stages.capacity[-1] > least_accuracy() * variance, squared_mean, 0)


def separable_up_to(system: System, saturated: Saturated) -> tuple[Array, Array]:
    """p*, and whether it was found."""
    problem = system.loss
    assert problem is not None
    _, M, R = teacher_shares(saturated.chain, saturated.target, saturated.state)
    noise = Noise.of(problem).plus(saturated.target.unlearnable)
    has_intercept = (problem.intercept | (mean_eigenvalue(saturated.chain) > 0)) & (not problem.is_symmetric)
    root_M = jnp.sqrt(M + precision().tiny ** 0.5)

    # Classes that the features tell apart without fail are always separable.
    if problem.threshold is None:
        is_certain = root_M > 8
        scale = root_M
        offset = jnp.zeros(())
    else:
        blur = R + (noise.shares * noise.variances).sum()
        misfit = blur + jnp.where(has_intercept, 0, problem.threshold**2)
        is_certain = misfit < precision().eps * M
        scale = jnp.sqrt(M / jnp.where(is_certain, M, misfit)) / 2
        offset = jnp.where(has_intercept, -problem.threshold * root_M / (M + blur), 0)
    score = Score(jnp.zeros(()), jnp.where(is_certain, 1, root_M), jnp.ones(()), jnp.where(is_certain, 1, R))
    parameters = (Margins.of(problem, score, noise), has_intercept)

    start = jnp.where(is_certain, 0, scale * jnp.stack([jnp.ones(()), offset]))
    root, converged = _minimise(*jax.lax.stop_gradient((start, parameters)))
    least, _, _ = _objective(implicit(_gradient, root, parameters, solve_coupled), parameters)
    is_finite = jnp.isfinite(saturated.capacity) & ~is_certain
    samples = jnp.where(is_finite, jnp.where(is_finite, saturated.capacity, 1) / least, jnp.inf)
    return samples, (converged & saturated.converged) | ~is_finite


def _objective(root: Array, parameters: tuple[Margins, Array]) -> tuple[Array, Array, Array]:
    """E[G], with its gradient and Hessian in (c, b). Without an intercept, those keep b at 0."""
    margins, has_intercept = parameters
    c, b = root
    shift = (margins.sign * b)[:, None]
    edges = (np.linspace(-7.7, 7.7, 8) - shift) / jnp.maximum(c, precision().eps)
    rule = margins.rule(jax.lax.stop_gradient(margins.z_of_margin(edges)), panel_order())
    u = margins.mean[:, None] + rule.z
    t = c * u + shift
    tail = normal_cdf(-t)
    half_slope = t * tail - normal_density(t)
    terms = (tail + t * half_slope, half_slope * u, half_slope, tail * u * u, tail * u, tail)
    value, by_c, by_b, by_cc, by_cb, by_bb = ((rule.weights * term).sum(-1) for term in terms)
    by_b = jnp.where(has_intercept, (margins.sign * by_b).sum(), b)
    by_cb = jnp.where(has_intercept, (margins.sign * by_cb).sum(), 0)
    by_bb = jnp.where(has_intercept, by_bb.sum(), 1)
    return value.sum(), 2 * jnp.stack([by_c.sum(), by_b]), 2 * jnp.array([[by_cc.sum(), by_cb], [by_cb, by_bb]])


def _gradient(root: Array, parameters: tuple[Margins, Array]) -> Array:
    return _objective(root, parameters)[1]


def _minimise(start: Array, parameters: tuple[Margins, Array]) -> tuple[Array, Array]:
    """Newton's method on a convex function. It ends where a step would lower the value by no more than rounding."""

    def advance(search: tuple[Array, Array]) -> tuple[Array, Array]:
        root, converged = search
        value, gradient, hessian = _objective(root, parameters)
        step = -(inverse(hessian) * gradient).sum(1)
        is_last = -(gradient * step).sum() <= last_step() ** 2 * value
        return jnp.where(converged, root, root + step), converged | is_last

    def unfinished(search: tuple[Array, Array]) -> Array:
        return ~search[1] & jnp.isfinite(search[0]).all()

    return iterate(advance, (start, jnp.array(False)), unfinished, MAX_STEPS, like=(start, parameters))
