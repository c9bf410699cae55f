"""How the readout is trained, when it is not simply fitted to convergence.

It starts at 0, and descends ½·mean(φ·v − y)² + ½·δ·‖v‖², with the weight decay δ = ridge/n_samples.
"""

from typing import Any, Self

import equinox as eqx
import jax
import numpy as np

from jlc.numerics.arrays import Numbers, namespace, on_host, precision
from jlc.numerics.measures import Measure
from jlc.numerics.nodes import Nodes
from jlc.numerics.records import Record, broadcast, broadcasting
from jlc.problem.checks import NON_NEGATIVE, POSITIVE, SAMPLES, Rule, numbers
from jlc.problem.lists import compress_list
from jlc.problem.power_laws import PowerLawModes
from jlc.problem.spectra import Compressed, Isotropic, PowerLaw, Spectrum

RULES = {
    "time": NON_NEGATIVE,
    "steps": NON_NEGATIVE,
    "learning_rate": POSITIVE,
    "batch_size": Rule("at least 1, and finite", lambda x: (x >= 1) & (x < np.inf)),
}


class Training(Record):
    """What the methods of training share."""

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

    time: Numbers = broadcast()

    def __init__(self, time: Any) -> None:
        self.time = numbers("time", time, SAMPLES)


class SGD(Training):
    """`steps` of `optax.sgd(learning_rate)`, on batches that are drawn with replacement.

    No `batch_size` means all the samples in every step. With `n_samples=inf` every batch is fresh.
    """

    steps: Numbers = broadcast()
    learning_rate: Numbers = broadcast()
    batch_size: Numbers | None = broadcast()

    def __init__(self, steps: Any, learning_rate: Any, batch_size: Any = None) -> None:
        self.steps = numbers("steps", steps, RULES["steps"])
        self.learning_rate = numbers("learning_rate", learning_rate, RULES["learning_rate"])
        self.batch_size = None if batch_size is None else numbers("batch_size", batch_size, RULES["batch_size"])

    def _measure(self, spectrum: Spectrum, teacher: Any = None) -> tuple[Measure, Numbers]:
        if isinstance(spectrum, PowerLaw):
            raise ValueError(
                "SGD has no stable learning rate on a PowerLaw, whose eigenvalues are unbounded: use GradientFlow, "
                "Task.from_power_law, or a list such as Empirical(spectrum.eigenvalues(n))"
            )
        if isinstance(spectrum, Compressed):
            raise ValueError("SGD needs the largest eigenvalues, which a compressed task has lost: pass the original")
        exact_at_top = isinstance(spectrum, Isotropic | PowerLawModes)
        return spectrum._measure(teacher) if exact_at_top else _with_sharp_top(spectrum, teacher)


def _with_sharp_top(spectrum: Spectrum, teacher: Any) -> tuple[Measure, Numbers]:
    """Compress the odds s/(edge − s), for an edge just above the largest eigenvalue.

    Large steps probe the spectrum from just beyond that edge. In the odds, cells shrink towards it as towards 0.
    """
    values, weights = on_host(spectrum._list())
    xp = namespace(values, weights)
    values = xp.where(weights == 0, xp.minimum(values, xp.where(weights == 0, 0, values).max()), values)
    top = values.max() if xp is np else jax.lax.stop_gradient(values.max())
    edge = top * (1 + float(precision().eps) ** 0.75)
    odds, rows, origin, rank = compress_list(values / (edge - values), weights, [] if teacher is None else [teacher**2])
    if origin is not None:
        first, second = origin[np.array([0, -1])].T
        origin = xp.stack([edge * (first - second), edge**2 * second], axis=1)
    nodes = namespace(odds, edge).where(odds == np.inf, np.inf, edge * (odds / (1 + odds)))
    return Nodes(nodes, rows[0], rows[-1], origin), rank
