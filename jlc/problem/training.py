"""How the readout is trained, when it is not simply fitted to convergence.

It starts at 0, and descends ½·mean(φ·v − y)² + ½·δ·‖v‖², with the weight decay δ = ridge/n_samples.
"""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, namespace, on_host, precision
from jlc.numerics.measures import Measure
from jlc.numerics.nodes import Nodes
from jlc.numerics.records import Record, broadcast, broadcasting
from jlc.problem.checks import NON_NEGATIVE, POSITIVE, SAMPLES, Rule, numbers
from jlc.problem.lists import compress_list
from jlc.problem.power_laws import PowerLawModes
from jlc.problem.spectra import Compressed, Empirical, Isotropic, PowerLaw, Spectrum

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
    """Large steps probe a spectrum from just above its largest eigenvalue, which the usual cells would blur."""
    values, weights = on_host(spectrum._list())
    tilts = [] if teacher is None else [teacher**2]
    if is_concrete(values, weights):
        return _compress_odds(values, weights, tilts, float(precision().eps) ** 0.75)
    # Values that have no derivatives are compressed from a shorter length on.
    values = jnp.asarray(values) + 0 * weights
    plain, rank = Empirical(values, weights)._measure(teacher)
    if isinstance(plain, Nodes) and plain.nodes.size == values.size:
        return plain, rank
    # Derivatives lose the digits that the edge's gap has, so it is wider, and the top is a node of its own.
    top = jnp.where(weights > 0, values, 0).argmax()
    value, share = values[top], jnp.asarray(weights)[top] / (rank * weights.sum())
    others = jnp.where(np.arange(values.size) == top, 0, weights)
    rest, _ = _compress_odds(values, others, tilts, float(precision().eps) ** 0.3)
    tilt = jnp.asarray(tilts[0])[top] if tilts else 1
    return Nodes(
        jnp.append(rest.nodes, value),
        jnp.append(rest.weights * (1 - share), share),
        jnp.append(rest.tilted * (1 - share), share * tilt),
        None if rest.origin is None else rest.origin * (1 - share),
    ), rank


def _compress_odds(values: Numbers, weights: Numbers, tilts: list[Numbers], gap: float) -> tuple[Nodes, Numbers]:
    """Compress s/(edge − s), for an edge `gap` above the top. Cells then shrink towards it as they do towards 0."""
    xp = namespace(values, weights)
    top = xp.where(weights == 0, 0, values).max()
    edge = (top if xp is np else jax.lax.stop_gradient(top)) * (1 + gap)
    values = xp.where(values > top, top, values)
    odds, rows, origin, rank = compress_list(values / (edge - values), weights, tilts)
    if origin is not None:
        first, second = origin[np.array([0, -1])].T
        origin = xp.stack([edge * (first - second), edge**2 * second], axis=1)
    # Infinite nodes mark a list that was too wide.
    return Nodes(xp.where(odds == np.inf, np.inf, edge * (odds / (1 + odds))), rows[0], rows[-1], origin), rank
