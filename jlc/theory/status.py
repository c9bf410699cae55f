"""What a result says of itself.

One rule holds everywhere: a value or derivative that cannot be vouched for is NaN, its `Status` says why, and a
concrete call says so once in words, with a remedy.
"""

import enum
import inspect
import warnings
from collections.abc import Sequence

import jax
import numpy as np
from jax.typing import ArrayLike

from jlc.numerics.arrays import is_concrete, precision
from jlc.runtime.notices import RATIO_NAME, STATUS_NAME, Results, with_notices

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
    INACCURATE = 6
    """With momentum or a schedule, the error could not be found to 1%."""


class Phase(enum.IntEnum):
    """What limits the fit: the samples, a hidden layer, or the input."""

    OVERPARAMETERIZED = 0
    BOTTLENECKED = 1
    OVERDETERMINED = 2


def warn_of(status: ArrayLike, equivalence_ratio: ArrayLike | None = None, results: Results = None) -> Results:
    """Tell the caller of a public function, in one warning, which results are NaN or doubtful and what to do.

    A traced call cannot, so it leaves notices for a sweep. Return `results` through here, which ties them together.
    """
    if not is_concrete(status, equivalence_ratio):
        # Under `grad` without `jit` the values are known.
        status, equivalence_ratio = jax.lax.stop_gradient((status, equivalence_ratio))
        if not is_concrete(status, equivalence_ratio):
            ratio = 0.0 if equivalence_ratio is None else equivalence_ratio
            return with_notices(results, {STATUS_NAME: status, RATIO_NAME: ratio})
    status = np.asarray(status)
    highest = 0.0
    if equivalence_ratio is not None:
        ratios = np.asarray(equivalence_ratio)
        highest = float(ratios.max(initial=0, where=doubtful(ratios)))
    if highest or np.count_nonzero(status):
        warn_of_counts(np.bincount(status.ravel()).tolist(), status.size, highest)
    return results


def warn_of_counts(counts: Sequence[int], total: int, ratio: float, failed_simulations: int = 0) -> None:
    """That warning, from how many of `total` results have each status, and their highest `doubtful` ratio or 0.

    A simulation has no status, so the results that failed trials have spoilt are counted apart.
    """

    def are_nan(count: int) -> str:
        return "the result is NaN" if total == 1 else f"{count:,} of {total:,} results are NaN"

    sentences = []
    for cause, count in zip(Status, counts, strict=False):
        if count and cause != Status.OK:
            sentences.append(f"{are_nan(count)} ({cause.name}): {_explanation(cause)}")
    if failed_simulations:
        sentences.append(
            f"{are_nan(failed_simulations)}: simulated trials failed, from a number out of range, too high a learning "
            "rate, or too small a ridge for the precision. Given that point's concrete numbers, simulate says which"
        )
    if ratio:
        sentences.append(_doubt(ratio))
    if sentences:
        warnings.warn(". ".join(sentences), RuntimeWarning, stacklevel=_callers_level())


def doubtful(ratio: np.ndarray | jax.Array) -> np.ndarray | jax.Array:
    """Where an `equivalence_ratio` gives a value with a warning."""
    return (ratio > TRUSTED_RATIO) & (ratio <= GREATEST_RATIO)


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
        "products of its inputs, which the theory takes for noise. Use simulate, or measure on real rows. For "
        "infinitely wide ReLU layers, Task.from_sphere with jlc.kernels.relu_nngp has a theory that holds",
        Status.INACCURATE: "the error of this run could not be found to 1%. Use float64, a lower momentum, a smoother "
        "schedule or fewer than 1e15 steps, or use simulate",
    }[cause]


def _beyond_precision() -> str:
    if jax.default_backend() == "tpu":
        # A TPU's float64 is a pair of float32s: it has their range, and no complex type.
        return "the numbers are beyond a TPU's floats. Run on the CPU, with JAX_PLATFORMS=cpu and JAX_ENABLE_X64=1"
    if precision().bits < 64:
        return "the numbers are beyond float32. Call jax.config.update('jax_enable_x64', True) first"
    return (
        "the numbers are beyond float64. Bring the scales, sizes and ridge nearer to 1, "
        "give an infinite task a dim, or use simulate"
    )


def _doubt(ratio: float) -> str:
    return (
        f"equivalence_ratio reaches {ratio:.3g}, above {TRUSTED_RATIO}: the inputs of a nonlinear layer span "
        "too few directions for so many samples and units, so the prediction can be off by 20% or more. Check it "
        "with simulate, or with measure on real rows"
    )


def _callers_level() -> int:
    """The `stacklevel` of the first frame outside this package, seen from the function that asks."""
    level = 0
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("jlc."):
        level += 1
        frame = frame.f_back
    return level
