"""Learned features: a linear model whose prior variance the hidden layers multiply by C.

    textbook    C = ∏ (1 + A/n)^m        A = ‖ŵ‖²/(σ²C) − D        at the ridge λ/C
    stable      n·eᵛ + D − n = ‖ŵ‖²/(σ²C), where eᵛ is the narrowest layer's 1 + A/n

In the second form every factor is positive, so the polynomial's spurious roots cannot be reached.
The linear model's equation gives λ/C from its own unknown y. So the search runs over
t = −log y, and needs no solve inside it. Without a ridge y is 0, and t is log C itself.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, precision
from jlc.numerics.roots import Probe, find_root, implicit, solve_coupled
from jlc.numerics.tolerances import last_step, least_accuracy
from jlc.problem.models import Model
from jlc.runtime.batching import Batching
from jlc.theory.converged import with_steep_ridge
from jlc.theory.equation import Equation, Estimates, Solution, log_y_range
from jlc.theory.learned_roots import Balance, Layers, most_probable_bracket
from jlc.theory.linear import LinearFit, LinearSolver, linear_fit, linear_terms, threshold_of
from jlc.theory.solver import Feature, Fit, Solver
from jlc.theory.system import System
from jlc.theory.target import Target
from jlc.theory.validity import conclude


@dataclass(frozen=True)
class LearnedSolver(LinearSolver):
    """An outer equation for C around the linear model's."""

    requires: ClassVar[frozenset[str]] = frozenset({Feature.LEARNED})
    supports: ClassVar[frozenset[str]] = frozenset({Feature.SHIFT, Feature.LINK, Feature.POSTERIOR})
    learns_layers: ClassVar[bool] = True
    batching: ClassVar[Batching] = Batching(cpu_batch=64, first_level=0)
    """Each point scans for its roots. The program is long, so optimising it would cost a curve more than it saves."""

    @classmethod
    def prepare(cls, model: Model, n_samples: Floats) -> Solver:
        return cls() if model.layers else LinearSolver()

    def solve(self, system: System, status: Array) -> Fit:
        system = with_steep_ridge(system)
        target = Target.of(system)
        # To the posterior, what it cannot learn is noise.
        as_seen = replace(system, teacher=target.teacher, noise_variance=system.noise_variance + target.unlearnable)
        solution, scale, found = solve_learned(as_seen)
        fit = linear_fit(LearnedFit, system, target, solution, status, scale=scale)
        return replace(fit, status=conclude(fit.status, found | fit.diverges()))

    def has_plateaus(self, system: System) -> bool:
        return False


@dataclass(frozen=True)
class LearnedFit(LinearFit):
    """The linear model's fit at the ridge λ/C."""

    scale: Array

    def prior_scale(self) -> tuple[Array, Array | bool]:
        rescales = ((self.system.depths > 0) & (self.system.widths < jnp.inf)).any()
        return self.scale, self.diverges() & rescales


class Learned(NamedTuple):
    """The linear model at the ridge λ/C, and C."""

    solution: Solution
    scale: Array
    found: Array


class _Nearby(NamedTuple):
    """The last point that the search tried, which lies within a small step of the root."""

    t: Array
    logs: Array
    """log C and v."""
    slopes: Array
    """Their derivatives in t."""
    fits_nothing: Array
    estimates: Estimates


def solve_learned(system: System) -> Learned:
    """Solve at one point, with implicit derivatives."""
    equation = Equation.of(system)
    frozen_system, frozen_equation = jax.lax.stop_gradient((system, equation))
    layers = Layers.of(frozen_system.widths, frozen_system.depths)
    t, converged, nearby, is_certain = _search(frozen_system, frozen_equation, layers)
    log_scale, v = nearby.logs + nearby.slopes * (t - nearby.t)

    bound = _largest_log_scale()
    interior = jnp.abs(log_scale) < bound - 1
    y = jnp.where(frozen_equation.ridgeless | (-t < log_y_range()[0]), 0, jnp.exp(-t))
    root = jnp.stack([y, jnp.where(interior, v, 0)])
    y, v = implicit(_residuals, root, (system, equation, nearby.estimates), solve_coupled)
    # The search gives C more accurately than v does, so v supplies only its derivatives.
    by_factors = Layers.of(system.widths, system.depths).log_scale(v)
    change = jnp.where(interior, by_factors - jax.lax.stop_gradient(by_factors), 0)
    scale = jnp.exp(jnp.where(layers.any, jnp.minimum(log_scale, bound), 0) + change)

    linear = equation._replace(ridge=equation.ridge / scale)
    solution = Solution(linear, y, linear.moments(y, nearby.estimates), converged)
    # With nothing to fit, a narrow network's posterior collapses onto zero weights.
    return Learned(solution, scale, (interior | nearby.fits_nothing) & is_certain)


def _search(system: System, equation: Equation, layers: Layers) -> tuple[Array, Array, _Nearby, Array]:
    """The root t, whether it converged, the last point tried, and whether the root is surely the most probable."""
    balance = partial(_balance_at, system, _with_ties_pinned(equation))

    def imbalance(t: Array) -> tuple[tuple[Array, Array], tuple[Array, Estimates]]:
        at, estimates = balance(t)
        logs = jnp.stack([at.log_scale, layers.narrowest_log_factor(at)])
        return (layers.imbalance(at), logs), (at.norm == 0, estimates)

    def probe(t: Array, _: _Nearby) -> Probe:
        (value, logs), (slope, slopes), others = jax.jvp(imbalance, (t,), (jnp.ones(()),), has_aux=True)
        # In a wide gap between eigenvalues the slope is so steep that a short step says nothing of the distance to go.
        is_deceptive = (jnp.abs(value) <= last_step() * slope) & (value**2 > least_accuracy())
        error_bound = jnp.where(is_deceptive, jnp.abs(value) / 4, 0)
        return Probe(value, slope, error_bound, memory=_Nearby(t, logs, slopes, *others))

    bound = _largest_log_scale()
    ends = jnp.where(equation.ridgeless, np.array([-bound, bound]), np.array([-log_y_range()[1], 8 * bound]))
    # Without a ridge the root is unique.
    (low, high), is_certain = most_probable_bracket(lambda t: balance(t)[0], layers, ends, unique=equation.ridgeless)
    nowhere = _Nearby(low, ends, ends, jnp.array(False), [factor.measure.start() for factor in equation.factors])
    root = find_root(probe, (low + high) / 2, low, high, nowhere)
    return root.x, root.converged, root.memory, is_certain


def _largest_log_scale() -> float:
    return math.log(precision().max) / 3


def _with_ties_pinned(equation: Equation) -> Equation:
    """The same values, with every power of y taken out of the product. Then y may underflow."""
    factors = [factor._replace(gap=factor.gap._replace(pinned=factor.gap.least)) for factor in equation.factors]
    return equation._replace(samples=equation.samples._replace(pinned=equation.samples.least), factors=factors)


def _balance(system: System, solution: Solution, log_scale: Array) -> Balance:
    """‖ŵ‖² = n₀·(E[w²s²/(s+κ)²] + α₀·(excess + η²)·E[s/(s+κ)²])"""
    equation = solution.equation
    data = equation.factors[0]
    moments = solution.moments[0]
    residual = linear_terms(Target(system.teacher), solution, threshold_of(solution)).residual(system.noise_variance)
    fitted = system.teacher**2 * data.gap.usage(solution.y).df * moments.teacher_aa
    scattered = residual * equation.samples.usage(solution.y).df * moments.ab / (moments.h * data.rank)
    norm = equation.least_capacity / (1 + solution.y) * (fitted + scattered) / system.prior_variance
    return Balance(log_scale, jnp.minimum(norm, precision().max / 4), solution.y, solution.equation.least_capacity)


def _balance_at(system: System, equation: Equation, t: Array) -> tuple[Balance, Estimates]:
    """The linear model at y = exp(−t), or without a ridge at C = exp(t)."""
    y = jnp.where(equation.ridgeless, 0, jnp.exp(jnp.clip(-t, *log_y_range())))
    estimates = [factor.measure.converge(factor.usage(y)) for factor in equation.factors]
    moments = equation.moments(y, estimates)
    # (λ/C)·fill = rest·y^order
    log_rest = equation.log_rest(y, [means.h for means in moments])
    log_scale = jnp.where(equation.ridgeless, t, equation.log_left() + equation.order * t - log_rest)
    solution = Solution(equation, y, moments, jnp.array(True))
    return _balance(system, solution, jnp.maximum(log_scale, -_largest_log_scale())), estimates


def _residuals(root: Array, parameters: tuple[System, Equation, Estimates]) -> Array:
    """The linear model's equation at the ridge λ/C, and the layers'."""
    y, v = root
    system, equation, estimates = parameters
    layers = Layers.of(system.widths, system.depths)
    log_scale = layers.log_scale(v)
    linear = equation._replace(ridge=equation.ridge * jnp.exp(-log_scale))
    balance = _balance(system, Solution(linear, y, linear.moments(y, estimates), jnp.array(True)), log_scale)
    return jnp.stack([linear.residual(y, estimates), layers.residual(v, balance)])
