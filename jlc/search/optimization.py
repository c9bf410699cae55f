"""`optimize`: the best architecture in a box."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import is_concrete, on_host, precision
from jlc.numerics.marks import mark
from jlc.numerics.records import Record
from jlc.problem.models import Model, problem_shape
from jlc.problem.tasks import Task
from jlc.runtime.batching import pointwise
from jlc.search.choices import best_of, pinned, round_sizes, snap
from jlc.search.descent import descend
from jlc.search.landscape import Landscape
from jlc.search.sensitivity import differentiable
from jlc.search.starts import choose_starts
from jlc.search.variables import SIZES, Cost, Variable, read_box, read_budget, with_values
from jlc.theory.prediction import check_metric
from jlc.theory.system import Status, assemble


class Optimum(Record):
    """The best point that `optimize` found."""

    model: Model
    n_samples: Array
    value: Array
    """The metric there."""
    at_bound: dict[str, Array]
    """Keyed like `over`: −1 at the lower bound, +1 at the upper, else 0. Layers lie along a last axis."""
    status: Array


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
    metric: str,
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
            Widths and depths may instead list a range, or `None`, for each layer.
        metric: "excess_error", "gibbs_error", "test_error" or "train_error".
        cost: "parameters" (all weights), "compute" (weights × samples), or a differentiable
            function of `(model, n_samples)`.
        budget: The most that `cost` may be.
        integer: Whether widths, depths and the sample count must be whole.
    """
    check_metric(metric)
    system = assemble(task, model, n_samples, many_solves=True)
    variables, low, high = read_box(over, model, integer)
    budget = read_budget(cost, budget)
    problem_shape(task, model, n_samples=system.n_samples, budget=budget, over=low[..., 0])
    # The noise is the same everywhere, and in a sum with it a small excess would lose its digits.
    searched, floor = ("excess_error", task.noise_variance) if metric == "test_error" else (metric, 0)
    landscape = Landscape(system, on_host(model), low, high, budget, variables, searched, cost)
    found = _search(landscape, integer and bool(landscape.named(*SIZES).any()))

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

    best = with_values(model, variables, found.values)
    value = mark(found.value + floor, found.status == Status.OK, jnp.nan)
    return Optimum(best, found.n_samples, value, {name: flags(name) for name in over}, found.status)


@partial(jax.jit, static_argnums=1)
def _search(landscape: Landscape, integer: bool) -> _Found:
    return pointwise(partial(_search_point, integer=integer), landscape, landscape.core_ndims(), cpu_batch=32)


def _search_point(landscape: Landscape, integer: bool) -> _Found:
    frozen = jax.lax.stop_gradient(landscape)
    # A descent stops just short of a plateau's edge, so a little budget is kept for the last step.
    thrifty = replace(frozen, budget=frozen.budget * (1 - 2048 * precision().eps))
    ends = jax.vmap(partial(descend, thrifty, rivals="starts"), axis_name="starts")(choose_starts(thrifty))
    optima = jax.vmap(frozen.decode)(ends.x)
    values = round_sizes(frozen, optima) if integer else optima[best_of(frozen, optima, ends.score)]
    values, value, status = snap(frozen, values, integer)

    spent = frozen.spend(values)
    allowed = (spent <= frozen.budget) & (frozen.low <= frozen.high).all()
    status = jnp.where(allowed, status, Status.INVALID_INPUT).astype(jnp.int32)
    at_bound = jnp.where(values <= frozen.low, -1, jnp.where(values >= frozen.high, 1, 0)).astype(jnp.int32)
    values, value = differentiable(pinned(landscape, values, landscape.named(*SIZES) & integer), values, value)

    answers = (values, landscape.at(values).n_samples, value)
    values, n_samples, value = (mark(answer, status == Status.OK, jnp.nan) for answer in answers)
    return _Found(values, n_samples, value, at_bound, status, jnp.minimum(spent, frozen.spend(frozen.low)))
