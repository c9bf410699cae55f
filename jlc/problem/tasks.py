"""The data distribution and its target."""

from typing import Any

import numpy as np

from jlc.numerics.arrays import Numbers, namespace, precision
from jlc.numerics.records import Record
from jlc.problem.checks import FINITE, NON_NEGATIVE, POSITIVE, instance, number_list, numbers
from jlc.problem.covariance import diagonalise
from jlc.problem.spectra import Empirical, Isotropic, PowerLaw, Spectrum, compress_spectrum


class Task(Record):
    """Inputs x ~ N(0, Σ) in `dim` dimensions, with labels y = w·x/√dim + noise.

    Args:
        dim: The input dimension, any positive number.
        spectrum: The eigenvalues of Σ.
        teacher: The coordinate of w for each listed value of an `Empirical` spectrum, or one
            number for all directions. `None` averages over w ~ N(0, I).
        noise_variance: The variance of the label noise.
    """

    dim: Numbers
    spectrum: Spectrum
    teacher: Numbers | None
    noise_variance: Numbers

    def __init__(
        self, dim: Any, spectrum: Spectrum = Isotropic(), teacher: Any = None, noise_variance: Any = 0
    ) -> None:
        instance("spectrum", spectrum, Spectrum, "a Spectrum, such as Empirical(values) or PowerLaw(decay)")
        if teacher is not None:
            teacher = numbers("teacher", teacher, FINITE)
            if teacher.ndim and not isinstance(spectrum, Empirical):
                raise ValueError(
                    f"teacher must be one number for a spectrum that is not Empirical, got shape {teacher.shape}"
                )
            if teacher.ndim and isinstance(spectrum, Empirical):
                teacher = number_list("teacher", teacher, FINITE, spectrum.values.size)
        self.dim = numbers("dim", dim, POSITIVE)
        self.spectrum = spectrum
        self.teacher = teacher
        self.noise_variance = numbers("noise_variance", noise_variance, NON_NEGATIVE)

    def compress(self) -> "Task":
        """An equivalent task of a few hundred nodes, to reuse in many calls. It cannot be simulated."""
        if isinstance(self.spectrum, Isotropic | PowerLaw):
            return self
        if self.teacher is None or self.teacher.ndim == 0:
            return Task(self.dim, compress_spectrum(self.spectrum), self.teacher, self.noise_variance)
        return Task(self.dim, compress_spectrum(self.spectrum, self.teacher), None, self.noise_variance)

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
