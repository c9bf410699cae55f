"""What a search minimises, and what it spends: by name, or as the caller's own function."""

import math
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jlc.numerics.arrays import Floats, is_concrete, on_host, precision
from jlc.numerics.records import broadcast, core_ndims, pytree, static
from jlc.problem.checks import POSITIVE, numbers
from jlc.problem.models import Model
from jlc.problem.tasks import Task
from jlc.runtime.programs import Program, trace
from jlc.search.variables import Variable
from jlc.theory.metrics import MetricName
from jlc.theory.prediction import metric_point
from jlc.theory.status import Status
from jlc.theory.system import System

Metric = MetricName | Callable[[Task, Model, Array], Array]
Cost = Literal["parameters", "compute", "training"] | Callable[[Model, Array], Array] | None
_SPECTRAL = {jax.tree_util.GetAttrKey(name) for name in ("spectrum", "teacher", "weights")}


@pytree
class Arguments:
    """The caller's own arguments."""

    task: Task
    model: Model
    n_samples: Array = broadcast()


class Quantity:
    """A number at each point of a search."""

    def evaluate(self, system: System, values: Array) -> tuple[Array, Array]:
        """The number less its `floor`, and a `Status`. `system` already holds the variables' `values`."""
        raise NotImplementedError

    def floor(self, system: System) -> Array | float:
        """A term that is the same everywhere. In a sum with it, a small remainder would lose its digits."""
        return 0.0

    def has_plateaus(self, system: System) -> bool:
        """Whether, past the threshold and without a ridge, only the least capacity counts."""
        return False


def signed_log(value: Array) -> Array:
    """The logarithm, finite at 0 and at a pole, and continued to negative values in their order."""
    limits = precision()
    size = jnp.log(jnp.clip(jnp.abs(value), limits.tiny**0.9, limits.max**0.9))
    return jnp.where(value < 0, 1.8 * math.log(limits.tiny) - size, size)


@pytree
class NamedError(Quantity):
    """A field of `Prediction`."""

    name: str = static()

    def evaluate(self, system: System, values: Array) -> tuple[Array, Array]:
        return metric_point(system, "excess_error" if self.name == "test_error" else self.name)

    def floor(self, system: System) -> Array | float:
        return system.noise_floor if self.name == "test_error" else 0.0

    def has_plateaus(self, system: System) -> bool:
        return system.solver.has_plateaus(system)


@pytree
class NamedCost(Quantity):
    """One of the costs that have a name."""

    name: str = static()

    def evaluate(self, system: System, values: Array) -> tuple[Array, Array]:
        return _COSTS[self.name](system), jnp.array(Status.OK, jnp.int32)


@pytree
class UserFunction(Quantity):
    """A caller's function of the `Arguments`. Two with the same body share compiled code."""

    program: Program
    arguments: list[Floats] = broadcast()
    places: tuple[int, ...] = static()
    """Which argument each variable is."""

    @staticmethod
    def of(
        name: str, function: Callable[[Arguments], ArrayLike], problem: Arguments, variables: tuple[Variable, ...]
    ) -> "UserFunction":
        """Spectra stay concrete where they can, so that they are tabulated. Other numbers are arguments."""
        paths, structure = jax.tree.flatten_with_path(on_host(problem))
        leaves = [leaf for _, leaf in paths]
        free = [
            index
            for index, ((path, leaf), ndim) in enumerate(zip(paths, core_ndims(problem), strict=True))
            if ndim is not None and (leaf.ndim or not _SPECTRAL.intersection(path))
        ]

        def at_point(arguments: list[Array]) -> Array:
            given = dict(zip(free, arguments, strict=True))
            result = jnp.asarray(function(structure.unflatten(given.get(i, leaf) for i, leaf in enumerate(leaves))))
            if result.size != 1:
                raise ValueError(f"{name} must return one number for one model, got shape {result.shape}")
            return result.reshape(()).astype(float)

        program = trace(at_point, [jax.ShapeDtypeStruct((), jnp.result_type(float))] * len(free))
        # The same tree, with each leaf's index in its place.
        indices = structure.unflatten(range(len(leaves)))
        places = [int(indices.n_samples if v.name == "n_samples" else v.in_model(indices.model)) for v in variables]
        return UserFunction(program, [leaves[index] for index in free], tuple(map(free.index, places)))

    def evaluate(self, system: System, values: Array) -> tuple[Array, Array]:
        given = dict(zip(self.places, values, strict=True))
        result = self.program([jnp.asarray(given.get(i, number), float) for i, number in enumerate(self.arguments)])
        return result, jnp.where(jnp.isnan(result), Status.NOT_CONVERGED, Status.OK).astype(jnp.int32)


def read_metric(metric: Metric, problem: Arguments, variables: tuple[Variable, ...]) -> Quantity:
    """What `metric` names."""
    if callable(metric):
        return UserFunction.of("metric", lambda at: metric(at.task, at.model, at.n_samples), problem, variables)
    return NamedError(metric)


def read_cost(
    cost: Cost, budget: ArrayLike | None, problem: Arguments, variables: tuple[Variable, ...]
) -> tuple[Quantity | None, Floats]:
    """What `cost` names, and the checked budget, which is never used if there is no cost."""
    if (cost is None) != (budget is None):
        raise ValueError(f"cost and budget go together, but got cost={cost!r} and budget={budget!r:.80}")
    if cost is None:
        return None, np.ones(())
    budget = numbers("budget", budget, POSITIVE)
    if callable(cost):
        return UserFunction.of("cost", lambda at: cost(at.model, at.n_samples), problem, variables), budget
    if not isinstance(cost, str) or cost not in _COSTS:
        names = ", ".join(f'"{name}"' for name in _COSTS)
        raise ValueError(f"cost must be {names} or a function of (model, n_samples), got {cost!r:.80}")
    _require_finite(cost, problem, variables)
    return NamedCost(cost), budget


def _require_finite(cost: str, problem: Arguments, variables: tuple[Variable, ...]) -> None:
    model = problem.model
    if cost == "training" and model.training is not None and model.training.clock != "steps":
        raise ValueError(
            f'cost="training" counts steps, and {type(model.training).__name__} takes none: use SGD, or a function '
            "as the cost"
        )
    reads_out_a_layer = cost == "training" and bool(model.layers) and not model._learns_layers
    if problem.task.spectrum._max_dof() is not None and not reads_out_a_layer:
        raise ValueError(f'cost="{cost}" is infinite for this model on an infinite task: give the task a dim')
    fixed = Variable("n_samples") not in variables and is_concrete(problem.n_samples)
    sees_every_sample = cost != "parameters" and getattr(model.training, "batch_size", None) is None
    if sees_every_sample and fixed and np.isinf(problem.n_samples).any():
        raise ValueError(f'cost="{cost}" is infinite with n_samples=inf, unless the model has SGD with a batch_size')


def parameter_count(system: System) -> Array:
    """All weights, the readout's included."""
    hidden, readout = _weight_counts(system)
    return hidden + readout


def _weight_counts(system: System) -> tuple[Array | float, Array]:
    """The hidden weights, and the readout's. A depth below 1 counts as that share of a layer."""
    count = 0.0
    inputs = system.dim
    for width, depth in zip(system.widths, system.depths, strict=True):
        # An infinite width is only huge here, so that it drops out where the next layer replaces it.
        width = jnp.minimum(width, float(precision().max) ** 0.45)
        first = jnp.where(depth < 1, depth, 1)
        count += first * inputs * width + (depth - first) * width**2
        inputs = first * width + (1 - first) * inputs
    return count, inputs


def _training_cost(system: System) -> Array:
    """Trainable weights times samples seen."""
    hidden, readout = _weight_counts(system)
    trainable = hidden + readout if system.solver.learns_layers else readout
    return trainable * _samples_seen(system)


def _samples_seen(system: System) -> Array:
    if system.training is None or system.training.clock != "steps":
        return system.n_samples
    numbers = system.training._numbers()
    return jnp.multiply(numbers["steps"], numbers.get("batch_size", system.n_samples))


_COSTS: dict[str, Callable[[System], Array]] = {
    "parameters": parameter_count,
    "compute": lambda system: parameter_count(system) * _samples_seen(system),
    "training": _training_cost,
}
