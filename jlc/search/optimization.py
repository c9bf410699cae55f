"""`optimize`: the best architecture in a box."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import is_concrete, precision
from jlc.numerics.marks import mark
from jlc.numerics.records import Record, placed
from jlc.problem.models import Model, problem_shape
from jlc.problem.tasks import Task
from jlc.runtime.batching import Batching, over_points
from jlc.runtime.compiling import is_eager
from jlc.search.depths import DepthGrid
from jlc.search.landscape import Landscape
from jlc.search.objectives import Cost, Metric, Problem, read_cost, read_metric
from jlc.search.sensitivity import differentiable
from jlc.search.stages import search
from jlc.search.variables import SIZES, Variable, is_box, read_box, with_values
from jlc.theory.assembly import assemble
from jlc.theory.nonlinear.equivalence import equivalence_ratio
from jlc.theory.status import Status, warn_of
from jlc.theory.validity import sanitise


class Optimum(Record):
    """The best point that `optimize` found."""

    model: Model
    n_samples: Array
    value: Array
    """The metric there."""
    at_bound: dict[str, Array]
    """Keyed like `over`: −1 at the lower bound, +1 at the upper, else 0. Layers lie along a last axis."""
    status: Array = eqx.field(metadata={"names": Status})


class _Found(NamedTuple):
    values: Array
    n_samples: Array
    value: Array
    at_bound: Array
    status: Array
    spent: Array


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
            `training` adds its "time", "steps", "learning_rate" and "batch_size". A varied rate stays
            below `max_learning_rate`, which then counts as its upper bound.
        metric: "excess_error", "gibbs_error", "test_error", "train_error", or a differentiable
            function of `(task, model, n_samples)` that gives one number for one model.
        cost: "parameters" (all weights), "compute" (all weights × samples seen), "training" (trainable
            weights × samples seen), or a differentiable function of `(model, n_samples)`.
        budget: The most that `cost` may be.
        integer: Whether widths, depths, the sample count, steps and the batch size must be whole.
    """
    system = assemble(task, model, n_samples)
    variables, low, high = read_box(over, model, integer)
    searched, box = model, (low, high)
    if grid := DepthGrid.of(model, variables, low, high, integer):
        shape = problem_shape(
            task, model, n_samples=system.n_samples, budget=np.empty(np.shape(budget)), over=low[..., 0]
        )
        searched, low, high = grid.spread(model, low, high, len(shape))
        system = assemble(task, searched, n_samples)
    problem = Problem(task, searched, system.n_samples)
    objective, (spending, budget) = read_metric(metric, problem, variables), read_cost(cost, budget, problem, variables)
    problem_shape(task, searched, n_samples=system.n_samples, budget=budget, over=low[..., 0])
    landscape = Landscape(system, objective, spending, low, high, budget, variables)
    whole = bool(integer and landscape.named(*SIZES).any())
    found = over_points(
        _search_point, landscape, Batching(1, 32, first_level=int(model.training is not None)), integer=whole
    )
    if grid:
        best = _Found(*(grid.best(found.value, field) for field in found))
        found = best._replace(
            at_bound=grid.at_bound(best.values, best.at_bound, *box), spent=grid.best(found.spent, found.spent)
        )

    if cost is not None and is_concrete(found.spent, budget):
        spent, allowed = np.broadcast_arrays(found.spent, budget)
        if (impossible := spent > allowed * (1 + precision().eps)).any():
            raise ValueError(
                f"a budget of {allowed[impossible][0]:g} is impossible: the cheapest point found in the box costs "
                f"{spent[impossible][0]:g}. Raise the budget, or lower the bounds in over"
            )

    def flags(name: str) -> Array:
        if name not in ("width", "depth"):
            return found.at_bound[..., variables.index(Variable(name, None))]
        own = [Variable(name, layer) for layer in range(len(model.layers))]
        columns = np.array([variables.index(variable) if variable in variables else -1 for variable in own])
        return found.at_bound[..., columns] * (columns >= 0)

    at_bound = {name: placed(flags(name)) for name in over}
    # The deepest model has room for whichever depth is chosen.
    best = with_values(searched, variables, found.values)
    ratio = None
    if system.chain is not None and is_concrete(found) and is_eager() and (found.status == Status.OK).all():
        best = with_values(grid.deepened(model, np.asarray(found.values)), variables, found.values) if grid else best
        ratio = equivalence_ratio(assemble(task, best, found.n_samples))
    warn_of(found.status, ratio)
    return Optimum(best, found.n_samples, found.value, at_bound, found.status)


def _search_point(landscape: Landscape, integer: bool) -> _Found:
    system, validity = sanitise(landscape.system)
    landscape = replace(landscape, system=system)
    frozen = jax.lax.stop_gradient(landscape)
    values, value, status = search(frozen, integer)

    spent = frozen.spend(values)
    allowed = (spent <= frozen.budget) & is_box(frozen.variables, frozen.low, frozen.high)
    status = jnp.where(validity == Status.OK, jnp.where(allowed, status, Status.INVALID_INPUT), validity).astype(
        jnp.int32
    )
    at_bound = jnp.where(values <= frozen.low, -1, jnp.where(values >= frozen.high, 1, 0)).astype(jnp.int32)
    values, value = differentiable(landscape.pinned(values, landscape.named(*SIZES) & integer), values, value)

    answers = (
        landscape.stabilised(values),
        landscape.at(values).n_samples,
        value + landscape.metric.floor(landscape.system),
    )
    values, n_samples, value = (mark(answer, status == Status.OK, jnp.nan) for answer in answers)
    return _Found(values, n_samples, value, at_bound, status, jnp.minimum(spent, frozen.spend(frozen.low)))
