"""A task and a model as the few stacked arrays that the solvers work on."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.measures import Measure
from jlc.numerics.records import broadcast, pytree, rules, stacked, static
from jlc.problem.checks import SAMPLES
from jlc.problem.models import Layer, Model
from jlc.problem.shifts import Shift, ShiftWeights
from jlc.problem.tasks import Task
from jlc.problem.training import Training
from jlc.theory.labels import Labels
from jlc.theory.losses.problem import LossProblem
from jlc.theory.nonlinear.layers import NonlinearLayers
from jlc.theory.solver import Solver


@pytree
class Stack:
    """Spectra of one kind: the input's alone, or those of hidden layers along the last axis."""

    measure: Measure
    """The nonzero eigenvalues."""
    rank: Array
    """Their share of all eigenvalues."""


@pytree
class System:
    """Everything that determines a prediction. Until a kernel is called, concrete numbers are NumPy arrays."""

    solver: Solver = static()
    data: Stack  # pyright: ignore[reportGeneralTypeIssues]
    teacher: Array  # pyright: ignore[reportGeneralTypeIssues]
    """One factor on all of the teacher's coordinates."""
    n_samples: Array = broadcast(rule=SAMPLES)
    dim: Array = broadcast(rule=rules(Task)["dim"])
    noise_variance: Array = broadcast(rule=rules(Task)["noise_variance"])
    """Of all training labels, outliers included."""
    ridge: Array = broadcast(rule=rules(Model)["ridge"])
    prior_variance: Array = broadcast(rule=rules(Model)["prior_variance"])
    widths: Array = broadcast(1, rule=rules(Layer)["width"])
    depths: Array = broadcast(1, rule=rules(Layer)["depth"])
    stacks: tuple[Stack, ...] = stacked()
    """That of the nonlinear layers, which comes last, gives only their ranks."""
    members: tuple[tuple[int, ...], ...] = static()
    """Which layers each stack holds."""
    shift: ShiftWeights | None = None
    test_noise: Array | None = broadcast(rule=rules(Shift)["noise_variance"], default=None)
    max_dof: Array | None = broadcast(default=None)
    """An infinite spectrum is cut off, and its `dim` is nominal. It is exact up to this many degrees of freedom."""
    training: Training | None = None
    clock_scale: Array | None = broadcast(default=None)
    """A time or a number of steps close to the training's, if its neighbours on a curve share their work."""
    nonlinear: NonlinearLayers | None = None
    labels: Labels | None = None
    loss: LossProblem | None = None

    @property
    def noise_floor(self) -> Array:
        """The noise variance of test labels."""
        return self.noise_variance if self.test_noise is None else self.test_noise

    def linear_stacks(self) -> list[tuple[Stack, tuple[int, ...]]]:
        """Each stack of linear layers, with its members."""
        stacks = list(zip(self.stacks, self.members, strict=True))
        return stacks if self.nonlinear is None else stacks[:-1]

    def split(self, per_layer: Array) -> list[Array]:
        """Share out one number for each layer among the stacks."""
        if len(self.members) == 1:
            return [per_layer]
        return [per_layer[np.array(indices)] for indices in self.members]

    def join(self, per_stack: list[Array]) -> Array:
        """The inverse of `split`."""
        if len(self.members) <= 1:
            return per_stack[0] if per_stack else jnp.zeros(0)
        return jnp.concatenate(per_stack)[np.argsort(np.concatenate(self.members))]

    def layer_ranks(self) -> Array:
        return self.join([stack.rank for stack in self.stacks])

    def resolves(self, freedom: Array) -> Array | bool:
        """Whether a fit with so many degrees of freedom at the input stays clear of an infinite spectrum's cut."""
        return True if self.max_dof is None else freedom <= self.max_dof
