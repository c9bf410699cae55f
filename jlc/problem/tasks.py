"""The data distribution and its target."""

from typing import Any

import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, namespace, precision
from jlc.numerics.measures import Measure
from jlc.numerics.records import Record, broadcast
from jlc.problem.activations import Activation, checked_activation
from jlc.problem.checks import FINITE, NON_NEGATIVE, POSITIVE, Rule, count, instance, number_list, numbers
from jlc.problem.covariance import diagonalise
from jlc.problem.power_laws import PowerLawModes, PowerLawTarget
from jlc.problem.shifts import CompressedShift, Shift, ShiftWeights, shift_weights
from jlc.problem.spectra import Compressed, CompressedTeacher, Empirical, Isotropic, Spectrum
from jlc.problem.training import Training

_ENDLESS_DECAY = Rule("above 1 and finite, unless dim is finite", lambda x: (x > 1) & (x < np.inf))
_ENDLESS = Rule("infinite, as the spectrum is endless", lambda x: x == np.inf)


class Task(Record):
    """Inputs x ~ N(0, Σ) in `dim` dimensions, with labels y = w·x/√dim + noise.

    Because of the √dim, eigenvalues and a teacher of order 1 give labels of order 1, and `ridge`
    is scikit-learn's `alpha` divided by `dim`.

    Args:
        dim: The input dimension, any positive number.
        spectrum: The eigenvalues of Σ.
        teacher: The coordinate of w for each listed value of an `Empirical` spectrum, or one
            number for all directions. `None` averages over w ~ N(0, I).
        noise_variance: The variance of the label noise.
        test: A `Shift`, if errors are to be measured on another distribution.
    """

    dim: Numbers = broadcast()
    spectrum: Spectrum  # pyright: ignore[reportGeneralTypeIssues]
    teacher: Numbers | None  # pyright: ignore[reportGeneralTypeIssues]
    noise_variance: Numbers = broadcast()
    test: Shift | None = None
    link: Activation | None = None

    def __init__(
        self,
        dim: Any,
        spectrum: Spectrum = Isotropic(),
        teacher: Any = None,
        noise_variance: Any = 0,
        test: Shift | None = None,
    ) -> None:
        instance("spectrum", spectrum, Spectrum, "a Spectrum, such as Empirical(values) or PowerLaw(decay)")
        self.teacher = _checked_teacher(teacher, spectrum)
        self.dim = numbers("dim", dim, POSITIVE if spectrum._reach() is None else _ENDLESS)
        self.spectrum = spectrum
        self.noise_variance = numbers("noise_variance", noise_variance, NON_NEGATIVE)
        self.test = _checked_shift(test, spectrum, teacher)
        self.link = None

    def with_link(self, function: str | Activation) -> "Task":
        """The task with a nonlinear teacher: y = function(w·x/√dim) + noise.

        `function` is "relu", "tanh", "erf", "gelu" or a JAX function of one number. It labels test inputs too.
        """
        return Task._unchecked(**vars(self) | {"link": checked_activation(function, "link")})

    def compress(self) -> "Task":
        """An equivalent task of a few hundred nodes, to reuse in many calls. It cannot be simulated."""
        spectrum, listed = self.spectrum._compress(self._listed_teacher())
        if spectrum is self.spectrum:
            return self
        weights, test = self._shift_weights(), self.test
        if weights is not None and test is not None:
            test = CompressedShift(weights, test.noise_variance)
        changes = {"spectrum": spectrum, "teacher": self.teacher if listed is None else listed, "test": test}
        return Task._unchecked(**vars(self) | changes)

    def _listed_teacher(self) -> Any:
        """The teacher, if it differs from one eigenvalue to the next."""
        teacher = self.teacher
        return teacher if isinstance(teacher, Record) or getattr(teacher, "ndim", 0) else None

    def _measure(self, training: Training | None = None) -> tuple[Measure, Numbers, Numbers]:
        """The spectrum's measure tilted by the teacher, its rank, and a factor on the whole teacher."""
        listed = self._listed_teacher()
        measure = self.spectrum._measure(listed) if training is None else training._measure(self.spectrum, listed)
        return *measure, 1.0 if listed is not None or self.teacher is None else self.teacher

    def _size(self) -> Numbers:
        """`dim`, or the finite dimension that stands for an endless spectrum."""
        return self.spectrum._size(self.dim)

    def _shift_weights(self) -> ShiftWeights | None:
        """`None` if the test inputs and teacher are training's."""
        if self.test is None or not self.test._moves_inputs_or_teacher():
            return None
        if isinstance(self.test, CompressedShift):
            return self.test.weights
        values, shares, scale = self.spectrum._directions(self.test._length())
        return shift_weights(self.test, values, shares, self.teacher, scale)

    def _test_noise(self) -> Numbers | None:
        return None if self.test is None else self.test.noise_variance

    @staticmethod
    def from_covariance(
        covariance: Any,
        teacher: Any = None,
        noise_variance: Any = 0,
        weight_covariance: Any = None,
        test: Shift | None = None,
    ) -> "Task":
        """A task from Σ, and from the covariance Γ₁ of the first layer's weights. The units are `Task`'s.

        Each matrix may be given as its diagonal. `teacher` is w in the original coordinates,
        and `None` averages over w ~ N(0, I) there. Eigenvalues of rounding size count as zero.
        """
        if (test := _checked_shift(test, None, teacher)) is None:
            values, teacher, *_ = diagonalise(covariance, teacher, weight_covariance, "weight_covariance")
            return Task(values.size, Empirical(values), teacher, noise_variance)
        test._check_length(np.shape(covariance)[0] if np.ndim(covariance) else 0)
        parts = test.covariance, test.teacher
        values, teacher, other, moved = diagonalise(covariance, teacher, weight_covariance, "weight_covariance", parts)
        return Task(values.size, Empirical(values), teacher, noise_variance, Shift(other, moved, test.noise_variance))

    @staticmethod
    def from_kernel(
        eigenvalues: Any,
        target_power: Any,
        noise_variance: Any = 0,
        multiplicities: Any = None,
        test: Shift | None = None,
    ) -> "Task":
        """A task in the convention of kernel regression, where `ridge` is scikit-learn's `alpha`.

        There is no division by √dim, so the task holds the eigenvalues times the number of modes,
        and a prediction's `kappa` is the usual κ times that number too. `target_power` is each
        mode's share of E[y²], not each multiplet's. Power on a zero eigenvalue cannot be learned,
        so it counts as noise.
        """
        values = number_list("eigenvalues", eigenvalues, NON_NEGATIVE)
        repeats = np.ones(values.size)
        if multiplicities is not None:
            multiplicities = repeats = number_list("multiplicities", multiplicities, NON_NEGATIVE, values.size)
        dim, noise = repeats.sum(), numbers("noise_variance", noise_variance, NON_NEGATIVE)
        teacher, unlearned = _from_power("target_power", target_power, values)
        if (test := _checked_shift(test, None, teacher)) is not None:
            test._check_length(values.size)
            moved, lost = (
                (None, unlearned) if test.teacher is None else _from_power("the test teacher", test.teacher, values)
            )
            covariance = None if test.covariance is None else test.covariance * dim
            variances = 0 if covariance is None else covariance.diagonal() if covariance.ndim == 2 else covariance
            if is_concrete(lost, variances) and np.any(lost * variances > 0):
                raise ValueError("a mode with target power and no training eigenvalue can have no test variance")
            own = noise if test.noise_variance is None else test.noise_variance
            same_noise = test.noise_variance is None and test.teacher is None
            test = Shift(covariance, moved, None if same_noise else own + (lost * repeats).sum())
        return Task(dim, Empirical(values * dim, multiplicities), teacher, noise + (unlearned * repeats).sum(), test)

    @staticmethod
    def from_power_law(decay: Any, target_decay: Any, noise_variance: Any = 0, dim: Any = np.inf) -> "Task":
        """`from_kernel` with eigenvalues j^−decay and target power j^−target_decay, for j = 1 … dim.

        Without a `dim` the sums have no end, both exponents must exceed 1, and a prediction's
        `kappa` is the usual κ. Simulation needs a finite `dim`, which must be concrete.

        >>> round(jlc.predict(Task.from_power_law(2, 2), jlc.Linear(), 0).excess_error.item(), 9)  # π²/6
        1.644934067
        """
        endless = is_concrete(dim) and np.ndim(dim) == 0 and dim == np.inf
        modes, rule = (np.inf, _ENDLESS_DECAY) if endless else (float(count("dim", dim)), NON_NEGATIVE)
        target = PowerLawTarget(numbers("target_decay", target_decay, rule if endless else FINITE))
        return Task(modes, PowerLawModes(numbers("decay", decay, rule), modes), target, noise_variance)

    @staticmethod
    def from_data(X: Any, y: Any) -> "Task":
        """Estimate a task from rows `X` and their targets `y`. `ridge` is scikit-learn's `alpha`."""
        from jlc.estimation.population import estimate_modes

        return Task.from_kernel(*estimate_modes(X, y)[:4])


def _from_power(name: str, power: Any, values: Numbers) -> tuple[Numbers, Numbers]:
    """The teacher that puts this power on each mode, and the power on zero eigenvalues."""
    power = number_list(name, power, NON_NEGATIVE, values.size)
    xp, zero = namespace(values, power), values == 0
    if xp is np and not zero.any():
        return np.sqrt(power / values), np.zeros(())
    squared = xp.where(zero, 0, power) / xp.where(zero, 1, values)
    if xp is not np:
        # The root has an infinite slope at zero power, though the error's is finite.
        squared = squared + xp.where(squared == 0, float(precision().tiny) ** 0.5, 0)
    return xp.sqrt(squared), xp.where(zero, power, 0)


def _checked_teacher(teacher: Any, spectrum: Spectrum) -> Any:
    if isinstance(teacher, CompressedTeacher | PowerLawTarget):
        if isinstance(teacher, PowerLawTarget):
            fits = isinstance(spectrum, PowerLawModes)
        else:
            fits = isinstance(spectrum, Compressed) and np.shape(spectrum.weights) == np.shape(teacher.weights)
        if not fits:
            raise ValueError("the teacher of a compressed or power-law task goes with that task's spectrum only")
        return teacher
    if teacher is None or (teacher := numbers("teacher", teacher, FINITE)).ndim == 0:
        return teacher
    if not isinstance(spectrum, Empirical):
        raise ValueError(f"teacher must be one number for a spectrum that is not Empirical, got shape {teacher.shape}")
    return number_list("teacher", teacher, FINITE, spectrum.values.size)


def _checked_shift(test: Shift | None, spectrum: Spectrum | None, teacher: Any) -> Shift | None:
    if test is None:
        return None
    instance("test", test, Shift, "a Shift, such as Shift(covariance=values)")
    if test.teacher is not None and teacher is None:
        raise ValueError("a test teacher needs a fixed training teacher, but teacher is None, which averages over all")
    if spectrum is not None and (test.covariance is not None or test.teacher is not None):
        values, shares, _ = spectrum._directions(test._length())
        test._check_length(values.size)
        full = getattr(test.covariance, "ndim", 0) == 2 and is_concrete(test.covariance, shares)
        if full and np.any(np.asarray(test.covariance)[~np.isclose(shares[:, None], shares, atol=0)]):
            raise ValueError("the test covariance can couple only eigenvalues of equal multiplicity")
    return test
