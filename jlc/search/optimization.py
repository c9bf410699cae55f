"""`optimize`: the best architecture in a box."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import is_concrete, namespace, precision
from jlc.numerics.marks import mark
from jlc.numerics.records import Record, placed
from jlc.problem.models import Model, problem_shape
from jlc.problem.tasks import Task
from jlc.runtime.batching import Batching, over_points
from jlc.runtime.compiling import is_eager
from jlc.search.depths import DepthGrid
from jlc.search.landscape import Landscape
from jlc.search.objectives import Cost, Error, Metric, Problem, read_cost, read_metric
from jlc.search.sensitivity import differentiable
from jlc.search.stable_rates import Scatter
from jlc.search.stages import Best, search
from jlc.search.variables import SIZES, Variable, is_box, read_box, with_values
from jlc.theory.assembly import assemble
from jlc.theory.nonlinear.equivalence import equivalence_ratio
from jlc.theory.prediction import check_metric
from jlc.theory.status import Status, warn_of
from jlc.theory.validity import conclude, sanitise


class Optimum(Record):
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
    spent: Array
    equivalence_ratio: Array | None


def optimize(
    task: Task,
    model: Model,
    n_samples: Any,
    *,
    over: Mapping[str, Any],
    metric: Metric,
    cost: Cost = None,
    budget: Any = None,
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
            `training` adds its fields, such as "time", "steps", "learning_rate" and "batch_size". A varied
            rate stays so far below `max_learning_rate` that at most 1 in 100 real runs diverge, and that
            counts as its upper bound.
        metric: "excess_error", "gibbs_error", "test_error", "train_error", or a differentiable
            function of `(task, model, n_samples)` that gives one number for one model.
        cost: "parameters" (all weights), "compute" (all weights × samples seen), "training" (trainable
            weights × samples seen), or a differentiable function of `(model, n_samples)`.
        budget: The most that `cost` may be.
        integer: Whether widths, depths, the sample count, steps and the batch size must be whole.
    """
    questions = () if callable(metric) else check_metric(metric, "a function of (task, model, n_samples)")
    system = assemble(task, model, n_samples, *questions)
    variables, low, high = read_box(over, model, integer)
    searched, box = model, (low, high)
    if grid := DepthGrid.of(model, variables, low, high, integer):
        shape = problem_shape(
            task, model, n_samples=system.n_samples, budget=np.empty(np.shape(budget)), over=low[..., 0]
        )
        searched, low, high = grid.spread(model, low, high, len(shape))
        system = assemble(task, searched, n_samples, *questions)
    system = replace(system, solver=system.solver.varying(over))
    problem = Problem(task, searched, system.n_samples)
    objective, (spending, budget) = read_metric(metric, problem, variables), read_cost(cost, budget, problem, variables)
    problem_shape(task, searched, n_samples=system.n_samples, budget=budget, over=low[..., 0])
    scatter = Scatter.of(model) if "learning_rate" in over else None
    landscape = Landscape(system, objective, spending, scatter, low, high, budget, variables)
    whole = bool(integer and landscape.named(*SIZES).any())
    found = over_points(
        _search_point, landscape, Batching(1, 32, first_level=int(model.training is not None)), integer=whole
    )
    if grid:
        ranking = found.value
        if isinstance(objective, Error):
            # A depth that is beyond the precision might be the best, so its failure stands for all.
            ranking = namespace(found).where(found.status == Status.NOT_CONVERGED, -1, ranking)
        best = jax.tree.map(lambda field: grid.best(ranking, field), found)
        found = best._replace(
            at_bound=grid.at_bound(best.values, best.at_bound, *box), spent=grid.best(found.spent, found.spent)
        )

    if cost is not None and is_concrete(found.spent, budget):
        spent, allowed = np.broadcast_arrays(found.spent, budget)
        if (impossible := ~(spent <= allowed * (1 + precision().eps))).any():
            raise ValueError(
                f"a budget of {allowed[impossible][0]:g} is impossible: the cheapest point found in the box costs "
                f"{spent[impossible][0]:g}. Raise the budget, or lower the bounds in over"
            )

    def flags(name: str) -> Array:
        if name not in ("width", "depth"):
            return found.at_bound[..., variables.index(Variable(name))]
        own = [Variable(name, layer) for layer in range(len(model.layers))]
        columns = np.array([variables.index(variable) if variable in variables else -1 for variable in own])
        return found.at_bound[..., columns] * (columns >= 0)

    at_bound = {name: placed(flags(name)) for name in over}
    # The deepest model has room for whichever depth is chosen.
    best = with_values(searched, variables, found.values)
    if grid and is_concrete(found) and is_eager() and (found.status == Status.OK).all():
        best = with_values(grid.deepened(model, np.asarray(found.values)), variables, found.values)
    _warn(found, landscape)
    return Optimum(best, found.n_samples, found.value, at_bound, found.status)


def _warn(found: _Found, landscape: Landscape) -> None:
    """Two failures of a search have other causes than the same status of a prediction."""
    explanations = {}
    if landscape.scatter is not None:
        explanations[Status.UNSTABLE] = (
            "real runs diverge even at the least learning rate in over. Lower it to well under max_learning_rate"
        )
    if not isinstance(landscape.metric, Error):
        explanations[Status.NOT_CONVERGED] = (
            "metric gave NaN at every point that was tried. Call it on one model of the box to see why"
        )
    status = found.status
    for cause, explanation in explanations.items():
        if is_concrete(status) and (failed := np.asarray(status) == cause).any():
            results = "the result is" if failed.size == 1 else f"{failed.sum():,} of {failed.size:,} results are"
            warnings.warn(f"{results} NaN ({cause.name}): {explanation}", RuntimeWarning, stacklevel=3)
            status = np.where(failed, Status.OK, status)
    warn_of(status, found.equivalence_ratio)


def _search_point(landscape: Landscape, integer: bool) -> _Found:
    system, validity = sanitise(landscape.system)
    landscape = replace(landscape, system=system)
    frozen = jax.lax.stop_gradient(landscape)
    best = search(frozen, integer)

    spent = frozen.spend(best.values)
    allowed = (spent <= frozen.budget) & is_box(frozen.variables, frozen.low, frozen.high)
    status = jnp.where(allowed, _status_of(frozen, best), Status.INVALID_INPUT)
    status = jnp.where(validity == Status.OK, status, validity).astype(jnp.int32)

    whole = landscape.named(*SIZES) & integer
    values, value = differentiable(landscape.pinned(best.values, whole), best.values, best.metric)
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
        spent=jnp.fmin(spent, frozen.spend(frozen.low)),
        equivalence_ratio=None if ratio is None else checked(jnp.asarray(ratio)),
    )


def _status_of(landscape: Landscape, best: Best) -> Array:
    """A search that ends where the precision does has not found the optimum, which lies beyond."""
    if not isinstance(landscape.metric, Error):
        return best.status
    inside = (best.values > landscape.low) & (best.values < landscape.high)
    return conclude(best.status, ~(inside & (best.walls == Status.NOT_CONVERGED)).any())


def _sides(landscape: Landscape, best: Best) -> Array:
    """−1 at a lower bound, +1 at an upper one, and else the same for a wall."""
    wall_below, wall_above = best.walls != Status.OK
    at_wall = jnp.where(wall_below, -1, wall_above)
    at_bound = jnp.where(best.values >= landscape.high, 1, at_wall)
    return jnp.where(best.values <= landscape.low, -1, at_bound).astype(jnp.int32)
