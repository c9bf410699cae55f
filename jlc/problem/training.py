"""How the readout is trained, when it is not simply fitted to convergence.

It starts at 0, and descends ½·mean(φ·v − y)² + ½·δ·‖v‖², with the weight decay δ = ridge/n_samples.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jlc.numerics.arrays import Floats, divide, for_kernel, is_concrete
from jlc.numerics.records import Record, Rule, broadcast, broadcasting
from jlc.problem.checks import NON_NEGATIVE, POSITIVE, SAMPLES, common_shape, set_numbers
from jlc.problem.schedules import Schedule, as_program, checked_schedule

if TYPE_CHECKING:
    from optax import GradientTransformation


class Training(Record):
    """A method of training the readout.

    A subclass declares each of its numbers as a field `broadcast(rule=...)`, names its `clock`, and gives `optax`.
    The numbers then broadcast, and are checked whether they are concrete or traced.
    """

    clock: ClassVar[str]
    """The field that says how long it runs: "time" or "steps"."""

    def __check_init__(self) -> None:
        set_numbers(self, **broadcasting(self))

    def optax(self, weight_decay: Array | float) -> "GradientTransformation | None":
        """One step, as the simulator takes it, or `None` for a flow in continuous time."""
        return None

    def _numbers(self) -> dict[str, Floats]:
        """The fields that are set."""
        return {name: value for name, value in broadcasting(self).items() if value is not None}

    def _traced(self) -> Self:
        """With any function of the caller's as a program, whose leaves are the numbers that it closes over."""
        return self

    def _varying(self, names: Collection[str]) -> Self:
        """For a search that changes the numbers with these names, some of which may have been left out."""
        return self

    def _with(self, **changes: object) -> Self:
        """With some of `_numbers` replaced, unchecked."""
        return self._unchecked(**vars(self) | changes)


class GradientFlow(Training):
    """Gradient descent on all the samples, in the limit of small steps.

    `time` is learning rate × steps, and `inf` gives the converged fit.
    """

    clock: ClassVar[str] = "time"
    time: Floats = broadcast(rule=SAMPLES)

    if TYPE_CHECKING:

        def __init__(self, time: ArrayLike) -> None: ...


class SGD(Training):
    """`steps` of `optax.sgd(learning_rate, momentum)`, on batches that are drawn with replacement.

    Args:
        steps: How many are taken. An array gives as many separate runs, unless there is a `total_steps`.
        learning_rate: The size of a step, before the schedule's factor.
        batch_size: `None` means all the samples in every step. With `n_samples=inf` every batch is fresh.
        momentum: The share of the last direction that is added to the gradient. A plain 0 is kept as `None`.
        schedule: A factor on the rate: "linear", "cosine", "trapezoid", or a JAX function of the progress,
            which is k/`total_steps` at step k = 0, 1, …
        total_steps: The length of the schedule, which by default is `steps`. With it, an array of `steps`
            gives the errors along one run.
    """

    clock: ClassVar[str] = "steps"
    steps: Floats = broadcast(rule=NON_NEGATIVE)
    learning_rate: Floats = broadcast(rule=POSITIVE)
    batch_size: Floats | None = broadcast(
        rule=Rule("at least 1, and finite", lambda x: (x >= 1) & (x < np.inf)), default=None
    )
    momentum: Floats | None = broadcast(
        rule=Rule("at least 0, and below 1", lambda x: (x >= 0) & (x < 1)), default=None
    )
    schedule: Schedule | None = None
    total_steps: Floats | None = broadcast(rule=POSITIVE, default=None)

    def __init__(
        self,
        steps: ArrayLike,
        learning_rate: ArrayLike,
        batch_size: ArrayLike | None = None,
        momentum: ArrayLike | None = 0,
        schedule: str | Schedule | None = None,
        total_steps: ArrayLike | None = None,
    ) -> None:
        if callable(learning_rate):
            raise TypeError(
                "learning_rate must be a number, got a function: pass the peak rate, and its factor as schedule="
            )
        vars(self).update(batch_size=None, momentum=None, total_steps=None)
        set_numbers(
            self,
            steps=steps,
            learning_rate=learning_rate,
            batch_size=batch_size,
            momentum=momentum,
            total_steps=total_steps,
        )
        # As a leaf, a 0 would be traced with the rest of a model, and could then be any momentum.
        if isinstance(self.momentum, np.ndarray) and self.momentum.shape == () and self.momentum == 0:
            self.momentum = None
        self.schedule = None if schedule is None else checked_schedule(schedule)
        if self.total_steps is None:
            return
        if schedule is None:
            raise ValueError("total_steps is the length of a schedule, but there is none: leave it out")
        common_shape({"steps": self.steps, "total_steps": self.total_steps})
        if is_concrete(self.steps, self.total_steps) and np.any(self.steps > self.total_steps):
            raise ValueError(
                f"steps must not exceed total_steps, got {np.max(self.steps):g} and {np.min(self.total_steps):g}"
            )

    def optax(self, weight_decay: Array | float) -> "GradientTransformation":
        # Slow to import, and only simulation needs it.
        import optax

        rate = for_kernel(self.learning_rate) if self.schedule is None else self._rate_at
        momentum = None if self.momentum is None else for_kernel(self.momentum)
        return optax.chain(optax.add_decayed_weights(weight_decay), optax.sgd(rate, momentum))

    def _rate_at(self, step: ArrayLike) -> Array:
        assert self.schedule is not None
        total = for_kernel(self.steps if self.total_steps is None else self.total_steps)
        return for_kernel(self.learning_rate) * self.schedule(divide(jnp.asarray(step, float), total, total > 0))

    def _is_plain(self) -> bool:
        return self.momentum is None and self.schedule is None

    def _traced(self) -> Self:
        return self if self.schedule is None else self._with(schedule=as_program(self.schedule))

    def _varying(self, names: Collection[str]) -> Self:
        return self._with(momentum=np.zeros(())) if self.momentum is None and "momentum" in names else self
