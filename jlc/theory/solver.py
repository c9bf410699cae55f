"""What a solver is, which one a problem gets, and the one refusal when there is none.

A new solver subclasses `Solver`, declares the features that it `requires` and those that it also `supports`,
and is then chosen wherever it fits.
"""

import abc
import enum
import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, TypeVar

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Floats, precision
from jlc.numerics.measures import Measure
from jlc.problem.models import Model, is_least_squares
from jlc.problem.spectra import ListedTeacher, Spectrum
from jlc.problem.tasks import Task
from jlc.problem.training import SGD
from jlc.runtime.batching import Batching, over_points
from jlc.theory.status import Phase

if TYPE_CHECKING:
    from jlc.theory.system import System

Result = TypeVar("Result")


class Feature(enum.StrEnum):
    """What a problem can have, or be asked. A training is a feature too, by the name of its class."""

    LEARNED = "LearnedFeatures"
    NONLINEAR = "nonlinear layers"
    SHIFT = "a shifted test covariance or teacher"
    LINK = "a link"
    BATCHES = "a batch_size"
    SCHEDULE = "momentum or a schedule"
    LOSS = "classes, a loss or an intercept"
    POSTERIOR = "gibbs_error"
    PARTS = "decompose"
    STABILITY = "max_learning_rate"


_QUESTIONS = (Feature.POSTERIOR, Feature.PARTS, Feature.STABILITY)
_ADVICE: dict[str, str] = {
    Feature.LOSS: "these have a theory for the errors of a converged fit of fixed features only. Leave out "
    "any training, shift or link, and use predict with Linear or RandomFeatures",
    Feature.POSTERIOR: "gibbs_error needs a posterior, which only the converged fit has. Use excess_error",
    Feature.PARTS: "use predict for the whole error. Its parts need fixed features, and no batches or schedule",
    Feature.LEARNED: "use RandomFeatures",
}


class Details(NamedTuple):
    """The fields of a `Prediction` that only a fit at one ridge has."""

    gibbs_error: Array | None = None
    zeta: Array | None = None
    kappa: Array | None = None
    mu: Array | None = None
    prior_scale: Array | None = None


class Fit(abc.ABC):
    """A solved problem at one point. What it returns is NaN unless its status is `OK`."""

    status: Array
    phase: Array

    @abc.abstractmethod
    def error(self, metric: str) -> Array:
        """A field of `Prediction`."""

    def parts(self) -> tuple[Array, ...]:
        """The fields of `Decomposition`, if its solver supports `Feature.PARTS`."""
        raise NotImplementedError

    def details(self) -> Details:
        return Details()


@dataclass(frozen=True)
class Solver(abc.ABC):
    """A method. Its fields are what it has learned of a problem on the host, and select compiled code."""

    requires: ClassVar[frozenset[str]]
    supports: ClassVar[frozenset[str]]
    batching: ClassVar[Batching] = Batching()
    learns_layers: ClassVar[bool] = False
    pads_layers: ClassVar[bool] = False
    """Whether absent layers cost so little that models of nearby depths should share compiled code."""

    @classmethod
    def covers(cls, features: frozenset[str]) -> bool:
        return cls.requires <= features <= cls.requires | cls.supports

    @classmethod
    def prepare(cls, model: Model, n_samples: Floats) -> "Solver":
        """The solver for this model, or a `ValueError` if its numbers rule the method out."""
        return cls()

    def varying(self, names: Collection[str]) -> Self:
        """The solver for a search that changes the numbers with these names."""
        return self

    @abc.abstractmethod
    def measure(self, spectrum: Spectrum, teacher: ListedTeacher | None = None) -> tuple[Measure, Floats]:
        """The nonzero eigenvalues in the form that this method works with, and their share of all."""

    @abc.abstractmethod
    def solve(self, system: "System", status: Array) -> Fit:
        """At one point of valid numbers, which has had this `status` so far."""

    def over_points(self, function: Callable[["System"], Result], system: "System") -> Result:
        """`function` at each point of a system whose numbers broadcast."""
        return over_points(function, system, self.batching)

    def metrics(self, system: "System") -> tuple[str, ...]:
        """The errors that its fits have, besides that of a posterior."""
        return ("excess_error", "test_error", "train_error")

    def most_samples(self, system: "System") -> float:
        """How many times the least capacity the samples can be, within the precision."""
        return 1 / float(precision().eps)

    def largest_rate(self, system: "System") -> Array:
        """At one point, if it supports `Feature.STABILITY`."""
        raise NotImplementedError

    def has_plateaus(self, system: "System") -> bool:
        """Whether, past the threshold and without a ridge, only the least capacity counts."""
        return False


def features_of(task: Task, model: Model) -> frozenset[str]:
    """The one place that asks what a problem has."""
    present: dict[str, bool] = {
        Feature.LEARNED: model._learns_layers,
        Feature.NONLINEAR: model._is_nonlinear(),
        Feature.SHIFT: task.test is not None and task.test._moves_inputs_or_teacher(),
        Feature.LINK: task.link is not None,
        Feature.LOSS: not is_least_squares(task, model),
        Feature.BATCHES: getattr(model.training, "batch_size", None) is not None,
        Feature.SCHEDULE: isinstance(model.training, SGD) and not model.training._is_plain(),
        type(model.training).__name__: model.training is not None,
    }
    return frozenset(feature for feature, is_present in present.items() if is_present)


def solvers(base: type[Solver] = Solver) -> Iterator[type[Solver]]:
    """Every solver that declares what it requires."""
    for solver in base.__subclasses__():
        if "requires" in vars(solver):
            yield solver
        yield from solvers(solver)


def solver_for(features: frozenset[str]) -> type[Solver]:
    """The solver that covers these features and questions. If there is none, name the fewest that clash."""
    for solver in solvers():
        if solver.covers(features):
            return solver
    ordered = sorted(features, key=lambda feature: (feature not in _QUESTIONS, feature))
    subsets = (subset for size in range(1, len(ordered) + 1) for subset in itertools.combinations(ordered, size))
    first, *others = next((subset for subset in subsets if not combine(*subset)), ordered)
    advice = next((advice for feature, advice in _ADVICE.items() if feature in (first, *others)), "use simulate")
    raise refusal(first, others, advice) if others else refusal("the theory", [first], advice)


def combine(*features: str) -> bool:
    """Whether some solver takes all of these together."""
    return any(set(features) <= solver.requires | solver.supports for solver in solvers())


def require_plain(user: str, task: Task, model: Model, advice: str, allowed: Collection[str] = ()) -> None:
    """Refuse a problem that has features, other than those `allowed`, for which a closed formula does not hold."""
    if features := features_of(task, model) - set(allowed):
        raise refusal(user, sorted(features), advice)


def refusal(user: str, features: Collection[str], advice: str) -> ValueError:
    """The error for what does not combine."""
    return ValueError(f"{user} does not cover {' with '.join(features)}: {advice}")


def phase_of(by_input: Array, by_layer: Array) -> Array:
    """A `Phase`, from whether the input and whether a layer has the least capacity. A tie takes the later one."""
    phase = jnp.where(by_layer, Phase.BOTTLENECKED, Phase.OVERPARAMETERIZED)
    return jnp.where(by_input, Phase.OVERDETERMINED, phase).astype(jnp.int32)
