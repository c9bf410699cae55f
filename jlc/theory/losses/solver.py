"""The converged fit for classes, for a loss other than the squared one, or with an intercept."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import precision
from jlc.numerics.marks import mark
from jlc.numerics.vmapping import over_rows
from jlc.problem.losses import Logistic, unbounded
from jlc.runtime.batching import Batching
from jlc.theory.chain.arithmetic import weighted_sums
from jlc.theory.chain.levels import Chain
from jlc.theory.chain.solver import ChainSolver
from jlc.theory.losses.equations import Equations, least_variance
from jlc.theory.losses.margins import Margins, Noise, Score, panel_order
from jlc.theory.losses.roots import Solution, solve
from jlc.theory.losses.separability import Saturated, separable_up_to
from jlc.theory.losses.steps import Response
from jlc.theory.solver import Details, Feature, Fit, Solver
from jlc.theory.status import Phase, Status
from jlc.theory.system import System
from jlc.theory.target import Target
from jlc.theory.validity import conclude

_RATES = ("error_rate", "train_error_rate", "bayes_error_rate")
_SQUARED_ERRORS = ("excess_error", "test_error", "train_error")
_LOSSES = ("test_loss", "train_loss")


@dataclass(frozen=True)
class LossSolver(ChainSolver):
    """Three equations around the chain, and a fourth for an intercept."""

    requires: ClassVar[frozenset[str]] = frozenset({Feature.LOSS})
    supports: ClassVar[frozenset[str]] = frozenset({Feature.NONLINEAR})
    batching: ClassVar[Batching] = Batching(least=16, cpu_batch=16, is_slow=True)

    def metrics(self, system: System) -> tuple[str, ...]:
        assert system.loss is not None
        return (*(_RATES if system.loss.has_classes else _SQUARED_ERRORS), *_LOSSES)

    def most_samples(self, system: System) -> float:
        """Beyond this, the margins near the boundary between two classes are lost in rounding."""
        assert system.loss is not None
        return float(precision().eps) ** -0.5 if system.loss.has_classes else Solver.most_samples(self, system)

    def solve(self, system: System, status: Array) -> Fit:
        problem = system.loss
        assert problem is not None
        frozen = jax.lax.stop_gradient(system)
        saturated = Saturated.of(frozen)
        edge, found = saturated.capacity, saturated.converged
        if problem.loss.is_one_sided:
            edge, found = separable_up_to(frozen, saturated)
        phase = jnp.where((system.n_samples < edge) | jnp.isinf(edge), Phase.OVERPARAMETERIZED, saturated.phase())

        most_samples = saturated.chain.stages.capacity[-1] * self.most_samples(system)
        n_samples, ridge, is_pole = _solvable(system, edge, most_samples)
        fits_exactly = (ridge == 0) & (n_samples < edge)
        if isinstance(problem.loss, Logistic):
            # It nears the largest margin as the ridge's logarithm grows, so with an infinite slope.
            ridge = mark(ridge, ~fits_exactly, 0.0)
        is_closed = (ridge == 0) & ~(fits_exactly & problem.loss.is_one_sided)
        system = replace(system, n_samples=n_samples, ridge=ridge)
        chain = Chain.of(replace(system, ridge=jnp.where(is_closed, 0.0, 1.0)), converged=True)
        noise = Noise.of(problem).plus(Target.of(system, chain).unlearnable)
        equations = Equations(system, chain, noise, fits_exactly)
        solution = solve(equations, _first_t(equations, saturated, n_samples < edge))

        errors = _errors(equations, solution)
        is_finite = jnp.isfinite(sum(errors.values()))
        if problem.has_classes:
            status = jnp.where((status == Status.OK) & (chain.tail_decay[0] >= 1), Status.INVALID_INPUT, status)
        errors = _at_pole(equations, _with_exact_limits(equations, errors), is_pole, saturated)
        zeta = jnp.where(is_pole, saturated.capacity / edge, solution.half.zeta)
        return LossFit(errors, zeta, conclude(status, found & solution.converged & is_finite), phase.astype(jnp.int32))


@dataclass(frozen=True)
class LossFit(Fit):
    """Its `errors` are keyed by metric."""

    errors: dict[str, Array]
    zeta: Array
    status: Array
    phase: Array

    def error(self, metric: str) -> Array:
        return mark(self.errors[metric], self.status == Status.OK, jnp.nan)

    def details(self) -> Details:
        return Details(zeta=mark(self.zeta, self.status == Status.OK, jnp.nan))


def _solvable(system: System, edge: Array, most_samples: Array) -> tuple[Array, Array, Array]:
    """A sample count and a ridge that stand in for no samples, for infinitely many, and for the `edge` itself."""
    eps = float(precision().eps)
    is_infinite = jnp.isinf(system.n_samples)
    ridge = jnp.where(is_infinite, 0, system.ridge)
    n_samples = jnp.where(is_infinite, most_samples, mark(system.n_samples, system.n_samples > 0, eps))
    is_pole = (ridge == 0) & (jnp.abs(n_samples / edge - 1) < eps**0.6)
    return mark(n_samples, ~is_pole, edge * (1 - eps**0.3)), ridge, is_pole


def _first_t(equations: Equations, saturated: Saturated, is_below_edge: Array) -> Array:
    """The squared loss has V = ζ/(1−ζ), and at a large ridge y = λ·fill/q with q the features' variance."""
    samples = equations.chain.samples
    log_V = jnp.log(samples.fill / (samples.spare + 0.1))
    log_ridge = jnp.log(equations.system.ridge)
    at_large_ridge = log_ridge + jnp.log(samples.fill / equations.chain.variances()[0])
    at_small_ridge = jnp.where(is_below_edge, -2, jnp.minimum(saturated.log_y_at(log_ridge + log_V), 0))
    return jnp.where(equations.chain.closed, log_V, jnp.maximum(at_large_ridge, at_small_ridge))


class _Averages(NamedTuple):
    wrong: Array
    """The probability of the wrong class."""
    loss: Array
    squared: Array


def _averages(margins: Margins, response: Response) -> _Averages:
    """After training on each sample with this response."""
    boundary = margins.z_of_margin(response.misfitted_below())
    edges = jnp.hstack([margins.z_of_shortfall(response.edges(margins.deviation[0])), boundary])
    rule = margins.rule(edges, panel_order() + 2)
    shortfall = rule.shortfall - response.step(rule.shortfall).r
    loss, squared = weighted_sums(rule.weights, response.loss.value(shortfall), shortfall**2)
    return _Averages(margins.share_below(boundary, rule), loss.sum(), squared.sum())


def _errors(equations: Equations, solution: Solution) -> dict[str, Array]:
    """A test sample is a training sample at V = 0, and the Bayes error is the test error of the teacher."""
    system = equations.system
    problem = equations.problem
    half = solution.half
    training = equations.margins(half, solution.unknowns)
    test_problem = problem
    if system.test_noise is not None:
        outliers = None if problem.outlier_variance is None else system.test_noise
        test_problem = replace(problem, noise_variance=system.test_noise, outlier_variance=outliers)
    unlearnable = Target.of(system, equations.chain).unlearnable
    test_noise = Noise.of(test_problem)
    test = equations._replace(system=replace(system, loss=test_problem), noise=test_noise.plus(unlearnable))
    cases = [training, test.margins(half, solution.unknowns)]
    if problem.has_classes:
        cases.append(Margins.of(problem, _best_score(equations, half.rho + unlearnable), test_noise))

    trained = equations.response(half, solution.unknowns[0])
    is_training = jnp.arange(len(cases)) == 0
    inverse_V = jnp.where(is_training, trained.inverse_V, unbounded() ** 1.5)

    def averages(margins: Margins, inverse_V: Array, is_hard: Array) -> _Averages:
        return _averages(margins, Response(problem.loss, inverse_V, is_hard))

    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *cases)
    wrong, loss, squared = over_rows(averages, stacked, inverse_V, is_training & trained.is_hard)
    errors = {"train_loss": loss[0], "test_loss": loss[1]}
    if problem.has_classes:
        return errors | {"train_error_rate": wrong[0], "error_rate": wrong[1], "bayes_error_rate": wrong[2]}
    excess = equations.score(half, solution.unknowns).variance
    return errors | {"train_error": squared[0], "excess_error": excess, "test_error": excess + system.noise_floor}


def _best_score(equations: Equations, rho: Array) -> Score:
    """The teacher's output, with the intercept that makes the fewest errors."""
    problem = equations.problem
    if problem.class_share is not None:
        intercept = jnp.log(problem.class_share / (1 - problem.class_share)) / 2
    else:
        assert problem.threshold is not None
        intercept = -jnp.asarray(problem.threshold)
    return Score(intercept, rho, rho + least_variance(), jnp.zeros(()))


def _with_exact_limits(equations: Equations, errors: dict[str, Array]) -> dict[str, Array]:
    """The zeros and infinities that were kept out of the arithmetic."""
    problem = equations.problem
    errors = dict(errors)
    for name in sorted(errors.keys() & {"train_loss", "train_error", "train_error_rate"}):
        errors[name] = jnp.where(equations.fits_exactly, 0, errors[name])
    if isinstance(problem.loss, Logistic):
        errors["test_loss"] = jnp.where(equations.fits_exactly, jnp.inf, errors["test_loss"])
    if problem.threshold is not None:
        errors["bayes_error_rate"] = jnp.where(equations.system.noise_floor == 0, 0, errors["bayes_error_rate"])
    return errors


def _at_pole(equations: Equations, errors: dict[str, Array], is_pole: Array, saturated: Saturated) -> dict[str, Array]:
    """At the edge the weights are infinite, unless the features can match noiseless real labels."""
    problem = equations.problem
    errors = dict(errors)
    if not problem.has_classes:
        is_perfect = (saturated.phase() == Phase.OVERDETERMINED) & (equations.system.noise_variance == 0)
        errors["excess_error"] = jnp.where(is_pole & is_perfect, 0, errors["excess_error"])
        errors["test_error"] = jnp.where(is_pole & is_perfect, equations.system.noise_floor, errors["test_error"])
        is_pole &= ~is_perfect
    elif not problem.loss.is_one_sided:
        errors["error_rate"] = jnp.where(is_pole, 0.5, errors["error_rate"])
    for name in sorted(errors.keys() & {"test_loss", "test_error", "excess_error"}):
        errors[name] = jnp.where(is_pole, jnp.inf, errors[name])
    return errors
