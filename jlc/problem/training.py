"""How the readout is trained, when it is not simply fitted to convergence.

It starts at 0, and descends ½·mean(φ·v − y)² + ½·δ·‖v‖², with the weight decay δ = ridge/n_samples.
"""

from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jlc.numerics.arrays import Floats, for_kernel
from jlc.numerics.records import Record, Rule, broadcast, broadcasting
from jlc.problem.checks import NON_NEGATIVE, POSITIVE, SAMPLES, set_numbers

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

    def _with(self, **changes: Floats | float) -> Self:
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
    """`steps` of `optax.sgd(learning_rate)`, on batches that are drawn with replacement.

    No `batch_size` means all the samples in every step. With `n_samples=inf` every batch is fresh.
    """

    clock: ClassVar[str] = "steps"
    steps: Floats = broadcast(rule=NON_NEGATIVE)
    learning_rate: Floats = broadcast(rule=POSITIVE)
    batch_size: Floats | None = broadcast(
        rule=Rule("at least 1, and finite", lambda x: (x >= 1) & (x < np.inf)), default=None
    )

    if TYPE_CHECKING:

        def __init__(self, steps: ArrayLike, learning_rate: ArrayLike, batch_size: ArrayLike | None = None) -> None: ...

    def optax(self, weight_decay: Array | float) -> "GradientTransformation":
        # Slow to import, and only simulation needs it.
        import optax

        return optax.chain(optax.add_decayed_weights(weight_decay), optax.sgd(for_kernel(self.learning_rate)))
