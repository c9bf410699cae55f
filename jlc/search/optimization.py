"""`optimize`: the best architecture in a box."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jlc.numerics.arrays import Floats, is_concrete, namespace, precision
from jlc.numerics.marks import mark
from jlc.numerics.records import Outcome, placed
from jlc.problem.models import Model, problem_shape
from jlc.problem.tasks import Task
from jlc.runtime.batching import Batching, over_points
from jlc.runtime.compiling import is_eager
from jlc.search.depths import DepthGrid
from jlc.search.landscape import Landscape
from jlc.search.objectives import Arguments, Cost, Metric, NamedError, Quantity, read_cost, read_metric
from jlc.search.sensitivity import differentiable
from jlc.search.stable_rates import RATE, Scatter
from jlc.search.stages import Best, search
from jlc.search.variables import SIZES, Ranges, Variable, is_box, read_box, with_values
from jlc.theory.assembly import assemble
from jlc.theory.nonlinear.equivalence import equivalence_ratio
from jlc.theory.prediction import check_metric, require_metric_of
from jlc.theory.status import Status, warn_of
from jlc.theory.validity import conclude, sanitise


class Optimum(Outcome):
    """The best point that `optimize` found."""

    model: Model
    n_samples: Array
    value: Array
    """The metric there."""
    at_bound: dict[str, Array]
    """Keyed like `over`: −1 at the lower bound, +1 at the upper, else 0. Layers lie along a last axis.

    The edge of a region where the metric is NaN counts as a bound.
    """
    status: Array = eqx.field(metadata={"names": Status})


class _Found(NamedTuple):
    values: Array
    n_samples: Array
    value: Array
    at_bound: Array
    status: Array
    least_cost: Array
    """Of the best point or of the lowest corner."""
    equivalence_ratio: Array | None


def optimize(
    task: Task,
    model: Model,
    n_samples: ArrayLike,
    *,
    over: Ranges,
    metric: Metric,
    cost: Cost = None,
    budget: ArrayLike | None = None,
    integer: bool = False,
) -> Optimum:
    """Minimise `metric` over a box, on both sides of every pole. Ties go to the smaller model.

    Arguments broadcast as in `predict`, `budget` and the bounds included. The value, and an
    optimum that is unique, have implicit derivatives.

    Args:
        task: The task.
        model: The model, which supplies every number that `over` does not vary.
        n_samples: The sample count, unless `over` varies it.
        over: Maps "width", "depth", "ridge", "prior_variance" or "n_samples" to `(low, high)`.
            Widths and depths may instead list a range, or `None`, for each layer. A model with a
            `training` adds its fields, such as "time", "steps", "learning_rate" and "momentum". The
            search keeps the rate so far below `max_learning_rate` that at most 1 in 100 real runs diverge,
            and that limit counts as a bound.
        metric: The name of an error of `Prediction`, such as "test_error" or "error_rate", or a differentiable
            function of `(task, model, n_samples)` that gives one number for one model.
        cost: "parameters" (all weights), "compute" (all weights × samples seen), "training" (trainable
            weights × samples seen), or a differentiable function of `(model, n_samples)`.
        budget: The most that `cost` may be.
        integer: Whether widths, depths, the sample count, steps and the batch size must be whole.
    """
    questions = () if callable(metric) else check_metric(metric, "a function of (task, model, n_samples)")
    if isinstance(model, Model) and model.training is not None and isinstance(over, Mapping):
        model = model._trained(model.training._varying(over))
    system = assemble(task, model, n_samples, *questions)
    if not callable(metric):
        require_metric_of(system, metric)
    variables, low, high = read_box(over, model, integer)
    grid = DepthGrid.of(model, variables, low, high, integer)
    searched = model
    box = low, high
    if grid:
        budgets = np.empty(np.shape(0 if budget is None else budget))
        shape = problem_shape(task, model, n_samples=system.n_samples, budget=budgets, over=low[..., 0])
        searched, low, high = grid.expand(model, low, high, len(shape))
        system = assemble(task, searched, n_samples, *questions)
    system = replace(system, solver=system.solver.varying(over))

    arguments = Arguments(task, searched, system.n_samples)
    minimised = read_metric(metric, arguments, variables)
    limited, budget = read_cost(cost, budget, arguments, variables)
    problem_shape(task, searched, n_samples=system.n_samples, budget=budget, over=low[..., 0])
    landscape = Landscape(system, minimised, limited, Scatter.of(model, system, over), low, high, budget, variables)
    found = _search_all(landscape, integer)
    if grid:
        found = _best_depths(found, grid, minimised, *box)
    if cost is not None:
        _require_affordable(found.least_cost, budget)

    # Where the depths are not known, the deepest model has room for whichever is chosen.
    if grid and is_concrete(found) and is_eager() and (found.status == Status.OK).all():
        searched = grid.deepened(model, np.asarray(found.values))
    at_bound = {name: placed(_flags_of(name, found.at_bound, variables, len(model.layers))) for name in over}
    _warn(found, landscape)
    return Optimum(with_values(searched, variables, found.values), found.n_samples, found.value, at_bound, found.status)


def _search_all(landscape: Landscape, integer: bool) -> _Found:
    """A fixed rate seldom limits the sizes, and to watch it doubles the work. So a first try checks it at the end."""
    batching = Batching(least=1, cpu_batch=32, first_level=int(landscape.system.training is not None))
    integer = bool(integer and landscape.named(*SIZES).any())
    has_fixed_rate = landscape.scatter is not None and not landscape.named(RATE).any()
    if has_fixed_rate and is_eager() and is_concrete(landscape):
        found = over_points(_search_point, replace(landscape, scatter=None), batching, integer=integer)
        stable = over_points(_is_stable_at_low, replace(landscape, low=found.values), batching._replace(first_level=0))
        if np.all(stable):
            return found
    return over_points(_search_point, landscape, batching, integer=integer)


def _is_stable_at_low(landscape: Landscape) -> Array | bool:
    return landscape.stabilised(jnp.asarray(landscape.low))[1]


def _best_depths(found: _Found, grid: DepthGrid, metric: Quantity, low: Floats, high: Floats) -> _Found:
    """From a result for each combination of depths."""
    ranking = found.value
    if isinstance(metric, NamedError):
        # A depth that is beyond the precision might be the best, so its failure stands for all.
        ranking = namespace(found).where(found.status == Status.NOT_CONVERGED, -1, ranking)
    best = jax.tree.map(lambda field: grid.best(ranking, field), found)
    return best._replace(
        at_bound=grid.at_bound(best.values, best.at_bound, low, high),
        least_cost=grid.best(found.least_cost, found.least_cost),
    )


def _require_affordable(least_cost: Floats, budget: Floats) -> None:
    if not is_concrete(least_cost, budget):
        return
    least_cost, budget = np.broadcast_arrays(least_cost, budget)
    impossible = ~(least_cost <= budget * (1 + precision().eps))
    if impossible.any():
        raise ValueError(
            f"a budget of {budget[impossible][0]:g} is impossible: the cheapest point found in the box costs "
            f"{least_cost[impossible][0]:g}. Raise the budget, or lower the bounds in over"
        )


def _flags_of(name: str, flags: Array, variables: tuple[Variable, ...], layers: int) -> Array:
    """The columns of one name. A layer that does not vary has 0."""
    if Variable(name) in variables:
        return flags[..., variables.index(Variable(name))]
    each = [Variable(name, layer) for layer in range(layers)]
    columns = np.array([variables.index(variable) if variable in variables else -1 for variable in each])
    return flags[..., columns] * (columns >= 0)


def _warn(found: _Found, landscape: Landscape) -> None:
    """Two failures of a search have other causes than the same status of a prediction."""
    explanations = {}
    if landscape.scatter is not None:
        rate = (
            "the least learning rate in over" if landscape.named(RATE).any() else "this learning rate, all over the box"
        )
        explanations[Status.UNSTABLE] = f"real runs diverge at {rate}. Lower it to well under max_learning_rate"
    if not isinstance(landscape.metric, NamedError):
        explanations[Status.NOT_CONVERGED] = (
            "metric gave NaN at every point that was tried. Call it on one model of the box to see why"
        )
    status = found.status if is_concrete(found.status) else jax.lax.stop_gradient(found.status)
    if not is_concrete(status) or not np.isin(status, list(explanations)).any():
        warn_of(status, found.equivalence_ratio)
        return

    sentences = []
    for cause, explanation in explanations.items():
        count = np.count_nonzero(np.asarray(status) == cause)
        if count:
            results = "the result is" if status.size == 1 else f"{count:,} of {status.size:,} results are"
            sentences.append(f"{results} NaN ({cause.name}): {explanation}")
    with warnings.catch_warnings(record=True, action="always") as others:
        warn_of(np.where(np.isin(status, list(explanations)), Status.OK, status), found.equivalence_ratio)
    sentences += [str(other.message) for other in others]
    warnings.warn(". ".join(sentences), RuntimeWarning, stacklevel=3)


def _search_point(landscape: Landscape, integer: bool) -> _Found:
    system, validity = sanitise(landscape.system)
    landscape = replace(landscape, system=system)
    frozen = jax.lax.stop_gradient(landscape)
    best = search(frozen, integer)

    cost = frozen.cost_at(best.values)
    allowed = (cost <= frozen.budget) & is_box(frozen.variables, system.training, frozen.low, frozen.high)
    status = jnp.where(allowed, _status_of(frozen, best), Status.INVALID_INPUT)
    status = jnp.where(validity == Status.OK, status, validity).astype(jnp.int32)

    whole = landscape.named(*SIZES) & integer
    values, value = differentiable(landscape.fixing(best.values, whole), best.values, best.metric)
    at_best = landscape.at(values)
    ratio = equivalence_ratio(at_best)

    def checked(answer: Array) -> Array:
        return mark(answer, status == Status.OK, jnp.nan)

    return _Found(
        values=checked(landscape.stabilised(values)[0]),
        n_samples=checked(at_best.n_samples),
        value=checked(value + landscape.metric.floor(landscape.system)),
        at_bound=_sides(frozen, best),
        status=status,
        least_cost=jnp.fmin(cost, frozen.cost_at(jnp.asarray(frozen.low))),
        equivalence_ratio=None if ratio is None else checked(jnp.asarray(ratio)),
    )


def _status_of(landscape: Landscape, best: Best) -> Array:
    """A search that ends where the precision does has not found the optimum, which lies beyond."""
    if not isinstance(landscape.metric, NamedError):
        return best.status
    inside = (best.values > landscape.low) & (best.values < landscape.high)
    return conclude(best.status, ~(inside & (best.walls == Status.NOT_CONVERGED)).any())


def _sides(landscape: Landscape, best: Best) -> Array:
    """−1 at a lower bound, +1 at an upper one, and else the same for a wall."""
    wall_below, wall_above = best.walls != Status.OK
    at_wall = jnp.where(wall_below, -1, wall_above)
    at_bound = jnp.where(best.values >= landscape.high, 1, at_wall)
    return jnp.where(best.values <= landscape.low, -1, at_bound).astype(jnp.int32)
