"""A test distribution that differs from the training one."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, matmul, namespace, on_host, padded_size
from jlc.numerics.compression import compress
from jlc.numerics.marks import mark
from jlc.numerics.records import Record, broadcast
from jlc.problem.checks import FINITE, NON_NEGATIVE, number_list, numbers
from jlc.problem.covariance import checked_covariance


class Shift(Record):
    """The test distribution, as `test=` of a `Task`. What is left out is as in training.

    Each number is in the coordinates and units of the call that takes the shift. For `Task` those
    are the listed eigenvalues, and where each is repeated, an entry stands for that multiple of an
    identity block. For `Task.from_kernel`, `teacher` is a list like its `target_power`.

    Args:
        covariance: The covariance of test inputs, as a matrix or its diagonal.
        teacher: The teacher that labels them.
        noise_variance: The variance of the noise on their labels.

    >>> task = jlc.Task(100, jlc.Empirical([1, 1]), test=Shift(covariance=[1, 3]))
    >>> jlc.predict(task, jlc.Linear(), 50).excess_error.round(6).item()
    1.0
    """

    covariance: Numbers | None
    teacher: Numbers | None
    noise_variance: Numbers | None = broadcast()

    def __init__(self, covariance: Any = None, teacher: Any = None, noise_variance: Any = None) -> None:
        if teacher is not None and (teacher := numbers("the test teacher", teacher, FINITE)).ndim:
            teacher = number_list("the test teacher", teacher, FINITE)
        if noise_variance is not None:
            noise_variance = numbers("the test noise_variance", noise_variance, NON_NEGATIVE)
        self.covariance = None if covariance is None else checked_covariance("the test covariance", covariance)
        self.teacher = teacher
        self.noise_variance = noise_variance

    def _moves_inputs_or_teacher(self) -> bool:
        return self.covariance is not None or self.teacher is not None

    def _length(self) -> int:
        """How many directions it lists, or 1 if it lists none."""
        return max(self._lengths().values(), default=1)

    def _check_length(self, count: int) -> None:
        for name, length in self._lengths().items():
            if length != count:
                raise ValueError(f"the test {name} must have size {count}, as training has, got {length}")

    def _lengths(self) -> dict[str, int]:
        parts: dict[str, Any] = {"covariance": self.covariance, "teacher": self.teacher}
        return {name: len(part) for name, part in parts.items() if np.ndim(part)}


class ShiftWeights(Record):
    """A shift as rows of weights, for averages of smooth functions of the training eigenvalue s.

    Each row has a weight for every node, then one for the value at s = 0, and one for the slope there.
    That last is zero, with derivatives. With f = κ/(s+κ), Δ = w′ − w, and s′ the diagonal of Σ′:

        (fw+Δ)ᵀΣ′(fw+Δ)/n₀ = squares·f² + 2·cross·f + constant,    or fᵀ·squares·f for a full Σ′
    """

    nodes: Numbers
    variances: Numbers
    """For E[s′·g(s)]."""
    squares: Numbers
    cross: Numbers
    constant: Numbers
    per_scale: Numbers
    """1 if Σ′ is the training covariance, and so is multiplied by `scale` too. Otherwise 0."""
    scale: Numbers = broadcast()
    """A factor on the nodes."""


class CompressedShift(Shift):
    """The shift of a compressed task."""

    weights: ShiftWeights  # pyright: ignore[reportGeneralTypeIssues]

    def __init__(self, weights: ShiftWeights, noise_variance: Any) -> None:
        super().__init__(noise_variance=noise_variance)
        self.weights = weights

    def _moves_inputs_or_teacher(self) -> bool:
        return True


def shift_weights(
    shift: Shift, values: Numbers, shares: Numbers, teacher: Numbers | None, scale: Numbers
) -> ShiftWeights:
    """For eigenvalues `scale·values`, in the `shares` that sum to 1. A `teacher` of `None` is averaged over."""
    shift, values, shares, teacher = on_host((shift, values, shares, teacher))
    xp = namespace(shift.covariance, shift.teacher, values, shares, teacher)
    covariance = values if shift.covariance is None else shift.covariance
    variances = shares * (xp.diagonal(covariance) if covariance.ndim == 2 else covariance)
    w = np.ones(values.size) * (1 if teacher is None else teacher)
    change = 0 * w if shift.teacher is None else shift.teacher - w
    if xp is not np:
        valid = (variances >= 0).all() & jnp.isfinite(covariance).all() & jnp.isfinite(change).all()
        variances = mark(variances, valid, np.nan)

    if covariance.ndim < 2 or teacher is None:
        pulled = variances * change
        nodes, (variances, squares, cross) = _interpolate(values, xp.stack([variances, variances * w * w, w * pulled]))
    else:
        blocks = covariance * (shares[:, None] * shares + (shares[:, None] * shares == 0)) ** 0.5
        blocks = blocks * (shares[:, None] * shares > 0)
        pulled = (blocks * change).sum(1)
        nodes, rows = _interpolate(values, xp.vstack([variances, w * pulled, w[:, None] * blocks * w]))
        variances, cross, squares = rows[0], rows[1], _interpolate(values, rows[2:].T)[1]
    return ShiftWeights(
        nodes, variances, squares, cross, (change * pulled).sum(), float(shift.covariance is None), scale
    )


def _interpolate(values: Numbers, rows: Numbers) -> tuple[Numbers, Numbers]:
    """Nodes for the positive values, and each row's weights on them and at zero."""
    xp, positive = namespace(values, rows), values > 0
    at_zero = xp.stack([~positive, xp.where(positive, 0, values)], axis=1)
    at_zero = rows @ at_zero if xp is np else matmul(rows, at_zero)
    largest = values.max() if is_concrete(values) else jax.lax.stop_gradient(values.max())
    nodes, rows = compress(namespace(values).where(positive, values, largest), rows * positive)
    extra = padded_size(nodes.size, 14) - nodes.size if xp is np else 0
    nodes = namespace(nodes).pad(nodes, (0, extra), mode="edge")
    return nodes, xp.hstack([xp.pad(rows, ((0, 0), (0, extra))), at_zero])
