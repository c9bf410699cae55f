"""What a trial is given, and what it measures.

A setup is one task and one model, with the sample counts, times or steps that make its curve. Setups of different
sizes are padded with zero variances to one shape, so that they share compiled code. Shapes are those of one setup.
The planner's arrays have a leading axis over several.
"""

from typing import Generic, NamedTuple, TypeVar

from jax import Array

from jlc.numerics.arrays import Floats
from jlc.problem.activations import ScalarFunction
from jlc.problem.labels import Binary, Clusters, Outliers
from jlc.problem.losses import Pointwise
from jlc.problem.training import Training
from jlc.simulation.network import Units
from jlc.simulation.scale_prior import ScalePrior


class TestDistribution(NamedTuple):
    """A shift, over all of the input's directions."""

    root: Floats
    """R with RᵀR = Σ′/dim, so that the mean square of a prediction is ‖R·w‖²."""
    teacher_change: Floats
    """What the test teacher adds to training's."""


class Data(NamedTuple):
    """Inputs x/√dim = scale·z for standard normal z, with labels link(teacher·x/√dim) + noise."""

    scale: Floats
    """√(eigenvalue/dim), largest first. Directions in which no setup has any variance are left out."""
    teacher: Floats
    """With a shift it also covers the directions that were left out, since test inputs can reach them."""
    noise_variance: Floats
    link: ScalarFunction | None
    test: TestDistribution | None
    outliers: Outliers | None = None
    classes: Binary | Clusters | None = None

    def mean_noise_variance(self) -> Floats:
        return self.noise_variance if self.outliers is None else self.outliers.mixed_with(self.noise_variance)


class FitSetup(NamedTuple):
    """A converged fit at each of a list of sample counts."""

    n_samples: Floats
    turning_point: Floats
    """The count from which fits are found by removing rows, not by adding them."""
    ridge: Floats
    prior_variance: Floats
    scale_prior: ScalePrior | None
    """For learned features."""


class FitLayout(NamedTuple):
    """What the fits of one compiled program have in common."""

    rank: int
    """The largest rank of the features, or the largest sample count if that is less."""
    full_rank: bool
    """Whether in every setup the features span all of the regression's inputs."""
    rows_added: int
    rows_removed: int | None
    """Bounds on the rows that any setup adds or removes. `None` if no count reaches a turning point."""
    tempered: bool
    """Whether these are learned features with a ridge that may be positive."""


class LossSetup(NamedTuple):
    """A convex fit at each of a rising list of sample counts."""

    n_samples: Floats
    ridge: Floats
    loss: Pointwise
    test_noise: Floats | None


class LossLayout(NamedTuple):
    """What the convex fits of one compiled program have in common."""

    intercept: bool


class RunSetup(NamedTuple):
    """One run of training, measured along the way."""

    stops: Floats
    """The times at which to measure, or the steps in rising order."""
    n_samples: Floats
    ridge: Floats
    batch_size: Floats | None
    training: Training


class RunLayout(NamedTuple):
    """What the runs of one compiled program have in common."""

    batch: int | None
    """The largest batch size."""
    rotates: bool
    """Whether the training commutes with rotations of the readout, so that any basis serves."""
    compensated: bool
    """Whether the steps are so many that rounding each would add up."""


Readout = TypeVar("Readout", bound=FitSetup | LossSetup | RunSetup)
ReadoutLayout = TypeVar("ReadoutLayout", bound=FitLayout | LossLayout | RunLayout)


class Setup(NamedTuple, Generic[Readout]):
    """The numbers of one task and model."""

    data: Data
    layers: tuple[Units, ...]
    """The fixed ones."""
    readout: Readout
    valid: Floats
    """False where a traced number is out of range."""


class Layout(NamedTuple, Generic[ReadoutLayout]):
    """What the setups of one compiled program have in common."""

    rows: int
    """The largest sample count, or 0 for infinite samples."""
    depths: tuple[int, ...]
    """The greatest of each layer."""
    random_teacher: bool
    readout: ReadoutLayout


class Errors(NamedTuple):
    """What a trial measures, at each point of its curve."""

    excess: Array
    gibbs: Array
    train: Array
    rounding: Array
    """An estimate of the mean square that rounding adds to each of the others."""


class LossErrors(NamedTuple):
    """What a convex fit measures. The first two are for real labels, and the rates for classes."""

    excess: Array
    train: Array
    error_rate: Array
    train_error_rate: Array
    test_loss: Array
    train_loss: Array
    unbounded: Array
    """1 where the weights grow without bound, and the test loss with them."""
