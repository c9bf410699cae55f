"""How the readout is trained, when it is not simply fitted to convergence.

It starts at 0, and descends ½·mean(φ·v − y)² + ½·δ·‖v‖², with the weight decay δ = ridge/n_samples.
"""

from typing import TYPE_CHECKING, Any, ClassVar, Self

import equinox as eqx
import numpy as np
from jax.typing import ArrayLike

from jlc.numerics.arrays import Numbers
from jlc.numerics.measures import Measure
from jlc.numerics.records import Record, broadcast, broadcasting
from jlc.problem.checks import NON_NEGATIVE, POSITIVE, SAMPLES, Rule, numbers
from jlc.problem.spectra import Spectrum

if TYPE_CHECKING:
    from optax import GradientTransformation

RULES = {
    "time": SAMPLES,
    "steps": NON_NEGATIVE,
    "learning_rate": POSITIVE,
    "batch_size": Rule("at least 1, and finite", lambda x: (x >= 1) & (x < np.inf)),
}


class Training(Record):
    """A method of training the readout."""

    clock: ClassVar[str]
    """The field that says how long it runs: "time" or "steps"."""

    def optax(self, weight_decay: ArrayLike) -> "GradientTransformation | None":
        """One step, as the simulator takes it, or `None` for a flow in continuous time."""
        return None

    def _numbers(self) -> dict[str, Numbers]:
        """The fields that are set."""
        return {name: value for name, value in broadcasting(self).items() if value is not None}

    def _with(self, **changes: Numbers) -> Self:
        """With some of `_numbers` replaced, unchecked."""
        return eqx.tree_at(lambda own: [getattr(own, name) for name in changes], self, list(changes.values()))

    def _measure(self, spectrum: Spectrum, teacher: Any = None) -> tuple[Measure, Numbers]:
        """`Spectrum._measure`, as accurate as this method needs it."""
        return spectrum._measure(teacher)


class GradientFlow(Training):
    """Gradient descent on all the samples, in the limit of small steps.

    `time` is learning rate × steps, and `inf` gives the converged fit.
    """

    clock: ClassVar[str] = "time"
    time: Numbers = broadcast()

    def __init__(self, time: Any) -> None:
        self.time = numbers("time", time, SAMPLES)


class SGD(Training):
    """`steps` of `optax.sgd(learning_rate)`, on batches that are drawn with replacement.

    No `batch_size` means all the samples in every step. With `n_samples=inf` every batch is fresh.
    """

    clock: ClassVar[str] = "steps"
    steps: Numbers = broadcast()
    learning_rate: Numbers = broadcast()
    batch_size: Numbers | None = broadcast()

    def __init__(self, steps: Any, learning_rate: Any, batch_size: Any = None) -> None:
        self.steps = numbers("steps", steps, RULES["steps"])
        self.learning_rate = numbers("learning_rate", learning_rate, RULES["learning_rate"])
        self.batch_size = None if batch_size is None else numbers("batch_size", batch_size, RULES["batch_size"])

    def optax(self, weight_decay: ArrayLike) -> "GradientTransformation":
        # Slow to import, and only simulation needs it.
        import optax

        return optax.chain(optax.add_decayed_weights(weight_decay), optax.sgd(self.learning_rate))

    def _measure(self, spectrum: Spectrum, teacher: Any = None) -> tuple[Measure, Numbers]:
        return spectrum._measure(teacher, sharp_top=True)
