"""The converged fit of linear layers. Their chain has one stage, and `equation` solves it in one unknown."""

from dataclasses import dataclass
from functools import reduce
from typing import ClassVar, TypeVar

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Floats
from jlc.numerics.measures import Measure
from jlc.problem.spectra import ListedTeacher, Spectrum
from jlc.theory.capacities import total
from jlc.theory.chain.overlaps import diagonal_run, scaled_odds, unseen_factor, with_test
from jlc.theory.chain.two_point import Input, scatter
from jlc.theory.converged import ConvergedFit, Shifted, Tails, diagonal_terms, ridge_and_mu, with_steep_ridge
from jlc.theory.equation import Equation, Solution
from jlc.theory.errors import Terms
from jlc.theory.linear_roots import solve
from jlc.theory.shift import TestInput
from jlc.theory.solver import Feature, Fit, Solver
from jlc.theory.system import System
from jlc.theory.target import Target
from jlc.theory.threshold import Threshold
from jlc.theory.validity import conclude


@dataclass(frozen=True)
class LinearSolver(Solver):
    """Tables stand in for the sums over each spectrum."""

    requires: ClassVar[frozenset[str]] = frozenset()
    supports: ClassVar[frozenset[str]] = frozenset({Feature.SHIFT, Feature.LINK, Feature.POSTERIOR, Feature.PARTS})
    pads_layers: ClassVar[bool] = True

    def measure(self, spectrum: Spectrum, teacher: ListedTeacher | None = None) -> tuple[Measure, Floats]:
        measure, rank = spectrum._measure(teacher)
        return measure.tabulated(), rank

    def solve(self, system: System, status: Array) -> Fit:
        system = with_steep_ridge(system)
        return linear_fit(LinearFit, system, Target.of(system), solve(Equation.of(system)), status)

    def has_plateaus(self, system: System) -> bool:
        return system.shift is None


@dataclass(frozen=True)
class LinearFit(ConvergedFit):
    """With the solved equation."""

    solution: Solution

    def ridges(self) -> tuple[Array, Array]:
        y = self.solution.y
        factors = zip(self.solution.equation.factors, self.solution.moments, strict=True)
        rows = [
            ridge_and_mu(factor.usage(y), moments.h, moments.ab, factor.is_active(y)) for factor, moments in factors
        ]
        kappa, mu = (
            [data, self.system.join(layers)] if layers else [data, jnp.zeros(0)]
            for data, *layers in zip(*rows, strict=True)
        )
        return jnp.append(*kappa), jnp.append(*mu)


SomeFit = TypeVar("SomeFit", bound=LinearFit)


def linear_fit(
    kind: type[SomeFit], system: System, target: Target, solution: Solution, status: Array, **fields: Array
) -> SomeFit:
    """Collect what the errors need, with any further `fields` of this `kind` of fit."""
    equation = solution.equation
    data = equation.factors[0]
    threshold = threshold_of(solution)
    shifted = None
    test = None
    if system.shift is not None:
        test = TestInput(
            system.shift, solution.moments[0].h, *data.gap.usage(threshold.y + threshold.offset), data.rank
        )
        shifted = Shifted(test, *test.spread(), (threshold.y == 0) & threshold.by_layer & threshold.by_input)
    terms = linear_terms(target, solution, threshold, test)

    # With infinite samples, a fit that learns every mode of an infinite spectrum is exact too.
    learns_all = (equation.samples.fill == 0) & data.gap.least
    resolved = learns_all | system.resolves(equation.least_capacity / (1 + solution.y))
    finite = jnp.isfinite(terms.bias + terms.variance(system.noise_variance))
    shows = [((f.gap.fill == 0) & (f.depth > 0) & (f.measure.tail_decay() >= 1)).any() for f in equation.factors]
    return kind(
        system=system,
        target=target,
        threshold=threshold,
        terms=terms,
        has_signal=target.teacher**2 * solution.moments[0].teacher_a > 0,
        tails=Tails(shows[0], reduce(jnp.logical_or, shows)),
        shifted=shifted,
        status=conclude(status, solution.converged & resolved & finite),
        solution=solution,
        **fields,
    )


def threshold_of(solution: Solution) -> Threshold:
    """Where the solution stands."""
    equation = solution.equation
    data, *layers = equation.factors
    return Threshold(
        y=solution.y,
        samples=equation.samples,
        by_input=data.gap.least,
        by_layer=total(layer.gap.least for layer in layers) > 0,
        order=equation.order - equation.samples.pinned,
        log_q=equation.log_q(solution.y, [moments.h for moments in solution.moments], without_pinned=True),
        ridge=equation.ridge,
    )


def linear_terms(target: Target, solution: Solution, threshold: Threshold, test: TestInput | None = None) -> Terms:
    """The two-point function at z′ = z, where the sums over units are the moments of `numerics.measures`."""
    data, *layers = solution.equation.factors
    moments, *layer_moments = solution.moments
    y = threshold.y + threshold.offset
    df, one_minus_df = data.gap.usage(y)
    power = target.teacher**2 * data.rank * moments.h
    level = Input(
        mu=moments.ab,
        source=power * df * moments.teacher_aa / moments.ab,
        samples=(df * moments.aa)[None],
        layers=(one_minus_df * moments.ab)[None],
    )
    if test is not None:
        level = with_test(level, test, test)
        level = level._replace(unseen=level.unseen * unseen_factor(data.gap, y, threshold.closes))

    load = total(
        jnp.where(layer.is_active(y), layer.depth * own.aa / own.ab * scaled_odds(layer.gap, y, threshold.closes), 0)
        for layer, own in zip(layers, layer_moments, strict=True)
    )
    run = diagonal_run(load, data.gap, y, threshold.closes)
    return diagonal_terms(
        scatter(level, run, None), power * one_minus_df * one_minus_df * moments.teacher_ab, target, threshold
    )
