"""The data distribution and its target."""

from typing import Any

import numpy as np

from jlc.numerics.arrays import Numbers, namespace, precision
from jlc.numerics.measures import Measure
from jlc.numerics.records import Record, broadcast
from jlc.problem.checks import FINITE, NON_NEGATIVE, POSITIVE, instance, number_list, numbers
from jlc.problem.covariance import diagonalise
from jlc.problem.spectra import Compressed, CompressedTeacher, Empirical, Isotropic, Spectrum


class Task(Record):
    """Inputs x ~ N(0, Σ) in `dim` dimensions, with labels y = w·x/√dim + noise.

    Args:
        dim: The input dimension, any positive number.
        spectrum: The eigenvalues of Σ.
        teacher: The coordinate of w for each listed value of an `Empirical` spectrum, or one
            number for all directions. `None` averages over w ~ N(0, I).
        noise_variance: The variance of the label noise.
    """

    dim: Numbers = broadcast()
    spectrum: Spectrum
    teacher: Numbers | None
    noise_variance: Numbers = broadcast()

    def __init__(
        self, dim: Any, spectrum: Spectrum = Isotropic(), teacher: Any = None, noise_variance: Any = 0
    ) -> None:
        instance("spectrum", spectrum, Spectrum, "a Spectrum, such as Empirical(values) or PowerLaw(decay)")
        self.dim = numbers("dim", dim, POSITIVE)
        self.spectrum = spectrum
        self.teacher = _checked_teacher(teacher, spectrum)
        self.noise_variance = numbers("noise_variance", noise_variance, NON_NEGATIVE)

    def compress(self) -> "Task":
        """An equivalent task of a few hundred nodes, to reuse in many calls. It cannot be simulated."""
        spectrum, listed = self.spectrum._compress(self._listed_teacher())
        if spectrum is self.spectrum:
            return self
        return Task(self.dim, spectrum, self.teacher if listed is None else listed, self.noise_variance)

    def _listed_teacher(self) -> Any:
        """The teacher, if it differs from one eigenvalue to the next."""
        teacher = self.teacher
        return teacher if isinstance(teacher, CompressedTeacher) or getattr(teacher, "ndim", 0) else None

    def _measure(self) -> tuple[Measure, Numbers, Numbers]:
        """The spectrum's measure tilted by the teacher, its rank, and a factor on the whole teacher."""
        listed = self._listed_teacher()
        return *self.spectrum._measure(listed), 1.0 if listed is not None or self.teacher is None else self.teacher

    @staticmethod
    def from_covariance(
        covariance: Any, teacher: Any = None, noise_variance: Any = 0, weight_covariance: Any = None
    ) -> "Task":
        """A task from Σ, and from the covariance Γ₁ of the first layer's weights.

        Each matrix may be given as its diagonal. `teacher` is w in the original coordinates,
        and `None` averages over w ~ N(0, I) there. Eigenvalues of rounding size count as zero.
        """
        values, teacher = diagonalise(covariance, teacher, weight_covariance, "weight_covariance")
        return Task(values.size, Empirical(values), teacher, noise_variance)

    @staticmethod
    def from_kernel(eigenvalues: Any, target_power: Any, noise_variance: Any = 0, multiplicities: Any = None) -> "Task":
        """A task in the convention of kernel regression, where `ridge` is scikit-learn's `alpha`.

        `target_power` is each mode's share of E[y²], not each multiplet's. Power on a zero
        eigenvalue cannot be learned, so it counts as noise.
        """
        values = number_list("eigenvalues", eigenvalues, NON_NEGATIVE)
        power = number_list("target_power", target_power, NON_NEGATIVE, values.size)
        noise = numbers("noise_variance", noise_variance, NON_NEGATIVE)
        repeats = np.ones(values.size)
        if multiplicities is not None:
            multiplicities = repeats = number_list("multiplicities", multiplicities, NON_NEGATIVE, values.size)
        xp = namespace(values, power)
        zero = values == 0
        squared = xp.where(zero, 0, power) / xp.where(zero, 1, values)
        if xp is not np:
            # The root has an infinite slope at zero power, though the error's is finite.
            squared = squared + xp.where(squared == 0, float(precision().tiny) ** 0.5, 0)
        dim = repeats.sum()
        noise = noise + (xp.where(zero, power, 0) * repeats).sum()
        return Task(dim, Empirical(values * dim, multiplicities), xp.sqrt(squared), noise)

    @staticmethod
    def from_data(X: Any, y: Any) -> "Task":
        """Estimate a task from rows `X` and their targets `y`. `ridge` is scikit-learn's `alpha`."""
        from jlc.estimation.population import estimate_modes

        return Task.from_kernel(*estimate_modes(X, y)[:4])


def _checked_teacher(teacher: Any, spectrum: Spectrum) -> Any:
    if isinstance(teacher, CompressedTeacher):
        if not isinstance(spectrum, Compressed) or np.shape(spectrum.weights) != np.shape(teacher.weights):
            raise ValueError("the teacher of a compressed task goes with that task's spectrum only")
        return teacher
    if teacher is None or (teacher := numbers("teacher", teacher, FINITE)).ndim == 0:
        return teacher
    if not isinstance(spectrum, Empirical):
        raise ValueError(f"teacher must be one number for a spectrum that is not Empirical, got shape {teacher.shape}")
    return number_list("teacher", teacher, FINITE, spectrum.values.size)
