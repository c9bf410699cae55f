"""What a result says of itself.

One rule holds everywhere: a value or derivative that cannot be vouched for is NaN, its `Status` says why, and a
concrete call says so once in words, with a remedy.
"""

import enum
import inspect
import warnings

import jax
import numpy as np
from jax.typing import ArrayLike

from jlc.numerics.arrays import is_concrete, precision

TRUSTED_RATIO = 0.1
"""Above this `equivalence_ratio` a prediction can be a fifth off, and comes with a warning."""
GREATEST_RATIO = 1.0
"""Above this one it can be off by any factor, and is `OUT_OF_RANGE`."""


class Status(enum.IntEnum):
    """Whether a result can be trusted. Anything but `OK` comes with NaN values and derivatives."""

    OK = 0
    INVALID_INPUT = 1
    """A traced number was outside its allowed range."""
    NOT_CONVERGED = 2
    """The problem is too ill-conditioned, or its numbers too extreme, for the precision."""
    SPECTRUM_TOO_WIDE = 3
    """A long list of traced eigenvalues spans more than 48 decades."""
    UNSTABLE = 4
    """The learning rate is above `max_learning_rate`."""
    OUT_OF_RANGE = 5
    """The theory does not hold here: nonlinear layers have an `equivalence_ratio` above 1."""


class Phase(enum.IntEnum):
    """What limits the fit: the samples, a hidden layer, or the input."""

    OVERPARAMETERIZED = 0
    BOTTLENECKED = 1
    OVERDETERMINED = 2


def warn_of(status: ArrayLike, equivalence_ratio: ArrayLike | None = None) -> None:
    """Tell the caller of a public function, in one warning, which results are NaN or doubtful and what to do."""
    if not is_concrete(status, equivalence_ratio):
        # Under `grad` without `jit` the values are known.
        status, equivalence_ratio = jax.lax.stop_gradient((status, equivalence_ratio))
        if not is_concrete(status, equivalence_ratio):
            return
    sentences = _failures(np.asarray(status))
    if equivalence_ratio is not None:
        sentences += _doubts(np.asarray(equivalence_ratio))
    if sentences:
        warnings.warn(". ".join(sentences), RuntimeWarning, stacklevel=_callers_level())


def _failures(status: np.ndarray) -> list[str]:
    if not status.any():
        return []
    sentences = []
    for code, count in zip(*np.unique(status[status != Status.OK], return_counts=True), strict=True):
        cause = Status(int(code))
        results = "the result is" if status.size == 1 else f"{count:,} of {status.size:,} results are"
        sentences.append(f"{results} NaN ({cause.name}): {_explanation(cause)}")
    return sentences


def _explanation(cause: Status) -> str:
    if cause == Status.NOT_CONVERGED:
        return _beyond_precision()
    return {
        Status.INVALID_INPUT: "a traced number is outside its allowed range. Pass that point's numbers as "
        "concrete ones, and the error will name it",
        Status.SPECTRUM_TOO_WIDE: "a long list of traced eigenvalues spans more than 48 decades. Set the least "
        "to zero, or build the task from concrete numbers",
        Status.UNSTABLE: "training diverges at this learning rate. Choose one below max_learning_rate",
        Status.OUT_OF_RANGE: f"equivalence_ratio is above {GREATEST_RATIO:g}, where a nonlinear network learns "
        "products of its inputs, which the theory takes for noise. Use simulate, or measure on real rows",
    }[cause]


def _beyond_precision() -> str:
    if jax.default_backend() == "tpu":
        # A TPU's float64 is a pair of float32s: it has their range, and no complex type.
        return "the numbers are beyond a TPU's floats. Run on the CPU, with JAX_PLATFORMS=cpu and JAX_ENABLE_X64=1"
    if precision().bits < 64:
        return "the numbers are beyond float32. Call jax.config.update('jax_enable_x64', True) first"
    return (
        "the numbers are beyond float64. Bring the scales, sizes and ridge nearer to 1, "
        "give an endless task a dim, or use simulate"
    )


def _doubts(ratio: np.ndarray) -> list[str]:
    doubtful = ratio[(ratio > TRUSTED_RATIO) & (ratio <= GREATEST_RATIO)]
    if not doubtful.size:
        return []
    return [
        f"equivalence_ratio reaches {doubtful.max():.3g}, above {TRUSTED_RATIO}: the inputs of a nonlinear layer span "
        "too few directions for so many samples and units, so the prediction can be off by 20% or more. Check it "
        "with simulate, or with measure on real rows"
    ]


def _callers_level() -> int:
    """The `stacklevel` of the first frame outside this package, seen from the function that asks."""
    level = 0
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("jlc."):
        level += 1
        frame = frame.f_back
    return level
