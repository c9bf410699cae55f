"""The data distribution and its target."""

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jlc.numerics.arrays import Floats, is_concrete, namespace, on_host
from jlc.numerics.marks import mark
from jlc.numerics.records import Record, Rule, broadcast, rules
from jlc.problem.activations import Activation, checked_activation
from jlc.problem.checks import (
    FINITE,
    NON_NEGATIVE,
    POSITIVE,
    count,
    eigenvalue_list,
    instance,
    number_list,
    numbers,
    set_numbers,
)
from jlc.problem.covariance import diagonalise
from jlc.problem.labels import Binary, Clusters, Outliers, cluster_modes
from jlc.problem.modes import ListedTeacher, OwnTarget, Spectrum, Target, TargetPower, coordinates
from jlc.problem.power_laws import PowerLawModes, PowerLawTarget
from jlc.problem.shifts import CompressedShift, Shift, ShiftWeights, shift_weights
from jlc.problem.spectra import CompressedTeacher, Empirical, Isotropic, PowerLaw, compressed
from jlc.problem.sphere import CutSpectrum, Kernel, Sphere, checked_kernel, harmonics

_SUMMABLE = Rule("above 1 and finite, unless dim is finite", lambda x: (x > 1) & (x < np.inf))
_INFINITE = Rule("infinite, as the spectrum has no last mode", lambda x: x == np.inf)
_MODE_COUNT = Rule("at least 1, and finite if it is an array", lambda x: (x >= 1) & (x < np.inf))


class Task(Record):
    """Inputs x ~ N(0, Σ) in `dim` dimensions, with labels y = w·x/√dim + noise.

    Because of the √dim, eigenvalues and a teacher of order 1 give labels of order 1, and `ridge`
    is scikit-learn's `alpha` divided by `dim`.

    Args:
        dim: The input dimension, any positive number.
        spectrum: The eigenvalues of Σ.
        teacher: The coordinate of w for each listed eigenvalue, or one number for all directions.
            `None` averages over w ~ N(0, I), unless the spectrum's class gives its own `modes`.
        noise_variance: The variance of the label noise.
        test: A `Shift`, if errors are to be measured on another distribution.
    """

    dim: Floats = broadcast(rule=POSITIVE)
    spectrum: Spectrum  # pyright: ignore[reportGeneralTypeIssues]
    teacher: ListedTeacher | None  # pyright: ignore[reportGeneralTypeIssues]
    noise_variance: Floats = broadcast(rule=NON_NEGATIVE)
    test: Shift | None = None
    link: Activation | None = None
    outliers: Outliers | None = None
    classes: Binary | Clusters | None = None
    sphere: Sphere | None = None

    def __init__(
        self,
        dim: ArrayLike,
        spectrum: Spectrum = Isotropic(),
        teacher: ArrayLike | Target | None = None,
        noise_variance: ArrayLike = 0,
        test: Shift | None = None,
    ) -> None:
        instance("spectrum", spectrum, Spectrum, "a Spectrum, such as Empirical(values) or PowerLaw(decay)")
        self.teacher = _checked_teacher(teacher, spectrum)
        self.dim = numbers("dim", dim, rules(Task)["dim"] if spectrum._max_dof() is None else _INFINITE)
        self.spectrum = spectrum
        set_numbers(self, noise_variance=noise_variance)
        if test is not None:
            _check_shift(test, has_teacher=self.teacher is not None)
            _check_directions(test, spectrum)
        vars(self).update(test=test, link=None, outliers=None, classes=None, sphere=None)

    def __setstate__(self, state: dict[str, object]) -> None:
        """Earlier versions compressed the squared teacher, and not its power. In 0.1 the spectrum held that."""
        super().__setstate__(state)
        squares = None
        if isinstance(self.teacher, CompressedTeacher):
            squares = vars(self.teacher).get("weights")
        elif self.teacher is None and "test" not in state:
            squares = vars(self.spectrum).get("_squares")
        if squares is not None:
            power = squares * vars(self.spectrum)["nodes"]
            vars(self)["teacher"] = CompressedTeacher._unchecked(power=power, origin=None)

    def with_link(self, function: str | Activation) -> "Task":
        """The task with a nonlinear teacher: y = function(w·x/√dim) + noise.

        `function` is "relu", "tanh", "erf", "gelu" or a JAX function of one number. It labels test inputs too.
        """
        return Task._unchecked(**vars(self) | {"link": checked_activation(function, "link")})

    def binary(self, threshold: ArrayLike = 0) -> "Task":
        """The task with two classes: y = sign(w·x/√dim + noise − threshold)."""
        self._require_teacher("binary")
        return Task._unchecked(**vars(self) | {"classes": Binary(threshold)})

    def with_outliers(self, share: ArrayLike, variance: ArrayLike) -> "Task":
        """The task in which this `share` of the samples has noise of this `variance` instead, in the test too."""
        self._require_teacher("with_outliers")
        return Task._unchecked(**vars(self) | {"outliers": Outliers(share, variance)})

    def _require_teacher(self, user: str) -> None:
        if isinstance(self.classes, Clusters):
            raise ValueError(f"{user} changes a teacher's labels, but a task from from_clusters has classes of its own")

    def _noise_variance(self) -> Floats:
        """Of all samples together. It is NaN where a traced number of the outliers is out of range."""
        if self.outliers is None:
            return self.noise_variance
        ordinary, outliers = on_host((self.noise_variance, self.outliers))
        mean = outliers.mixed_with(ordinary)
        if is_concrete(mean):
            return mean
        valid = rules(Outliers)["share"].holds(outliers.share) & (outliers.variance >= 0) & (ordinary >= 0)
        return mark(mean, valid, np.nan)

    def compress(self) -> "Task":
        """An equivalent task of a few hundred nodes, to reuse in many calls. It cannot be simulated."""
        spectrum, listed = compressed(self.spectrum, self._listed_teacher())
        if spectrum is self.spectrum:
            return self
        test = self.test
        weights = self._shift_weights()
        if test is not None and weights is not None:
            test = CompressedShift(weights, test.noise_variance)
        changes = {"spectrum": spectrum, "teacher": self.teacher if listed is None else listed, "test": test}
        return Task._unchecked(**vars(self) | changes)

    def _listed_teacher(self) -> ListedTeacher | None:
        """The teacher, if it differs from one eigenvalue to the next."""
        is_listed = isinstance(self.teacher, Target) or getattr(self.teacher, "ndim", 0) > 0
        return self.teacher if is_listed else None

    def _teacher_scale(self) -> Floats | float:
        """The teacher, if it is one number for all directions, and otherwise 1."""
        if self.teacher is None or self._listed_teacher() is not None:
            return 1.0
        assert not isinstance(self.teacher, Target)
        return on_host(self.teacher)

    def _signal_variance(self) -> Floats:
        """E[w²s], the variance of w·x/√dim."""
        listed = self._listed_teacher()
        if listed is None:
            return self._teacher_scale() ** 2 * on_host(self.spectrum._moments().mean)
        values, _, power = self.spectrum._modes(listed)
        if isinstance(listed, TargetPower):
            # Power on a zero eigenvalue is already counted as noise.
            power = power * (values > 0)
        return power.sum(-1)

    def _size(self) -> Floats:
        """`dim`, or the finite dimension that stands for an infinite spectrum."""
        return self.spectrum._size(self.dim)

    def _shift_weights(self) -> ShiftWeights | None:
        """`None` if the test inputs and teacher are training's."""
        if self.test is None or not self.test._moves_inputs_or_teacher():
            return None
        if isinstance(self.test, CompressedShift):
            return self.test.weights
        directions = self.spectrum._directions(self.test._listed())
        keeps_inputs = self.test.covariance is None
        if keeps_inputs and isinstance(self.spectrum, PowerLaw) and not is_concrete(self.spectrum.decay):
            # From decay 1 on, another teacher's error is infinite. A concrete one was refused.
            finite = self.spectrum.decay[..., None] < 1
            directions = directions._replace(values=mark(directions.values, finite, np.nan))
        teacher = self.spectrum._target_power(self.teacher) if isinstance(self.teacher, Target) else self.teacher
        return shift_weights(self.test, directions, teacher)

    def _test_noise(self) -> Floats | None:
        return None if self.test is None else self.test.noise_variance

    @staticmethod
    def from_covariance(
        covariance: ArrayLike,
        teacher: ArrayLike | None = None,
        noise_variance: ArrayLike = 0,
        weight_covariance: ArrayLike | None = None,
        test: Shift | None = None,
    ) -> "Task":
        """A task from Σ, and from the covariance Γ₁ of the first layer's weights. The units are `Task`'s.

        Each matrix may be given as its diagonal. `teacher` is w in the original coordinates,
        and `None` averages over w ~ N(0, I) there. Eigenvalues of rounding size count as zero.
        """
        if test is None:
            rotated = diagonalise(covariance, teacher, weight_covariance, "weight_covariance")
        else:
            _check_shift(test, has_teacher=teacher is not None)
            test._check_length(np.shape(covariance)[0] if np.ndim(covariance) else 0)
            rotated = diagonalise(
                covariance, teacher, weight_covariance, "weight_covariance", test.covariance, test.teacher
            )
            test = Shift(rotated.test_covariance, rotated.test_teacher, test.noise_variance)
        spectrum = Empirical._unchecked(values=rotated.values, multiplicities=None)
        return Task(rotated.values.size, spectrum, rotated.teacher, noise_variance, test)

    @staticmethod
    def from_kernel(
        eigenvalues: ArrayLike,
        target_power: ArrayLike,
        noise_variance: ArrayLike = 0,
        multiplicities: ArrayLike | None = None,
        test: Shift | None = None,
    ) -> "Task":
        """A task in the convention of kernel regression, where `ridge` is scikit-learn's `alpha`.

        There is no division by √dim, so the task holds the eigenvalues times the number of modes,
        and a prediction's `kappa` is the usual κ times that number too. `target_power` is each
        mode's share of E[y²], not each multiplet's. Power on a zero eigenvalue cannot be learned,
        so it counts as noise. An eigensolver's rounding errors count as zero, as in `Empirical`.
        """
        values, repeats = eigenvalue_list("eigenvalues", eigenvalues, multiplicities)
        power = number_list("target_power", target_power, NON_NEGATIVE, values.size)
        noise = numbers("noise_variance", noise_variance, rules(Task)["noise_variance"])
        dim = float(values.size) if repeats is None else repeats.sum()

        test_power = None
        if test is not None:
            _check_shift(test, has_teacher=True)
            test._check_length(values.size)
            if test.teacher is not None:
                test_power = number_list("the test teacher", test.teacher, NON_NEGATIVE, values.size)
            labelling_power = power if test_power is None else test_power
            covariance = None
            if test.covariance is not None:
                covariance = _kernel_test_covariance(test.covariance, values, power, labelling_power) * dim
            test_noise = None
            if test.noise_variance is not None or test.teacher is not None:
                test_noise = noise if test.noise_variance is None else test.noise_variance
                test_noise = test_noise + _unlearnable(labelling_power, values, repeats)
            test = Shift(covariance, None if test_power is None else coordinates(test_power, values), test_noise)

        if is_concrete(values, power):
            teacher = coordinates(power, values)
        else:
            # Through √(power/s), a derivative would be a difference of huge terms.
            teacher = TargetPower(power * dim, None if test_power is None else test_power * dim)
        spectrum = Empirical._unchecked(values=values * dim, multiplicities=repeats)
        return Task(dim, spectrum, teacher, noise + _unlearnable(power, values, repeats), test)

    @staticmethod
    def from_power_law(
        decay: ArrayLike,
        target_decay: ArrayLike,
        noise_variance: ArrayLike = 0,
        dim: ArrayLike = np.inf,
        test: Shift | None = None,
    ) -> "Task":
        """`from_kernel` with eigenvalues j^−decay and target power j^−target_decay, for j = 1 … dim.

        Without a `dim` the sums have no end, both exponents must exceed 1, and a prediction's
        `kappa` is the usual κ. Simulation needs a whole, concrete `dim`. So does a `test` with
        a covariance or a teacher, which lists every mode.

        >>> round(jlc.predict(Task.from_power_law(2, 2), jlc.Linear(), 0).excess_error.item(), 9)  # π²/6
        1.644934067
        """
        is_one_number = is_concrete(dim) and np.ndim(dim) == 0
        is_infinite = is_one_number and bool(np.asarray(dim) == np.inf)
        dim = numbers("dim", dim, _INFINITE if is_infinite else _MODE_COUNT)
        decay = numbers("decay", decay, _SUMMABLE if is_infinite else NON_NEGATIVE)
        target_decay = numbers("target_decay", target_decay, _SUMMABLE if is_infinite else FINITE)
        modes = float(dim) if is_one_number and dim == np.round(dim) else None

        if isinstance(test, Shift) and test._moves_inputs_or_teacher():
            if modes is None or is_infinite or decay.ndim or target_decay.ndim:
                raise ValueError(
                    "a test covariance or teacher lists every mode, so it needs one whole, finite, concrete dim and "
                    "one value of each exponent: give a dim, and batch exponents with jax.vmap"
                )
            j = np.arange(1.0, modes + 1)
            # With multiplicities, no eigenvalue is taken for an eigensolver's rounding.
            return Task.from_kernel(j**-decay, j**-target_decay, noise_variance, np.ones(j.size), test)

        if modes is None and not is_concrete(dim):
            dim = mark(dim, _MODE_COUNT.holds(dim), np.nan)
        if not is_concrete(decay, target_decay):
            valid = _SUMMABLE.holds(decay) & _SUMMABLE.holds(target_decay) if is_infinite else decay >= 0
            target_decay = mark(target_decay, valid, np.nan)
        spectrum = PowerLawModes(decay, modes, dim if modes is None else None)
        return Task(dim, spectrum, PowerLawTarget(target_decay), noise_variance, test)

    @staticmethod
    def from_sphere(kernel: Kernel, dim: int, target_power: ArrayLike, noise_variance: ArrayLike = 0) -> "Task":
        """Kernel regression on inputs that are uniform on the unit sphere in `dim` dimensions.

        `kernel` is a JAX function of the cosine between two inputs. `target_power` is the share of E[y²] in each
        degree from 0, for all of its harmonics together. The units are those of `from_kernel`, and power in a degree
        that the kernel lacks counts as noise. `simulate` draws real points, and fits the real kernel.

        >>> task = Task.from_sphere(lambda t: t, 100, [0, 1])
        >>> jlc.predict(task, jlc.Linear(), 25).excess_error.round(6).item()
        0.75
        """
        kernel = checked_kernel(kernel)
        dim = count("dim", dim, least=2)
        power = number_list("target_power", target_power, NON_NEGATIVE)
        modes = harmonics(kernel, dim, power)
        task = Task.from_kernel(modes.eigenvalues, modes.power, noise_variance, modes.multiplicities)
        unlearnable = _unlearnable(modes.power, modes.eigenvalues, modes.multiplicities)
        changes: dict[str, object] = {"sphere": Sphere(kernel, power, numbers("power", unlearnable, None), dim)}
        if modes.max_dof is not None:
            changes["spectrum"] = CutSpectrum._unchecked(**vars(task.spectrum), max_dof=np.array(modes.max_dof))
        return Task._unchecked(**vars(task) | changes)

    @staticmethod
    def from_clusters(covariance: ArrayLike, mean: ArrayLike, share: ArrayLike = 0.5) -> "Task":
        """Two classes y = ±1, with inputs x ~ N(y·mean, covariance). This `share` of them has y = 1.

        `covariance` is that within a class, as a matrix or its diagonal. The units are those of `from_kernel`,
        so `ridge` is the inverse of scikit-learn's `C`.
        """
        values, teacher = cluster_modes(covariance, mean)
        task = Task(values.size, Empirical._unchecked(values=values * values.size, multiplicities=None), teacher)
        return Task._unchecked(**vars(task) | {"classes": Clusters(share)})

    @staticmethod
    def from_data(X: ArrayLike, y: ArrayLike, *, kernel: str | None = None, gamma: float | None = None) -> "Task":
        """Estimate a task from independent rows `X` and their targets `y`. `ridge` is scikit-learn's `alpha`.

        `kernel` and `gamma` are as for `Pilot`, whose `task` this is.
        """
        from jlc.estimation.tasks import estimate_modes

        return Task.from_kernel(*estimate_modes(X, y, kernel, gamma)[:4])


def _checked_teacher(teacher: ArrayLike | Target | None, spectrum: Spectrum) -> ListedTeacher | None:
    if teacher is None:
        return OwnTarget() if spectrum._has_teacher() else None
    if isinstance(teacher, Target):
        return spectrum._checked_teacher(teacher)
    teacher = numbers("teacher", teacher, FINITE)
    return spectrum._checked_teacher(teacher) if teacher.ndim else teacher


def _check_shift(test: Shift, has_teacher: bool) -> None:
    instance("test", test, Shift, "a Shift, such as Shift(covariance=values)")
    if test.teacher is not None and not has_teacher:
        raise ValueError("a test teacher needs a fixed training teacher, but teacher is None, which averages over all")


def _check_directions(test: Shift, spectrum: Spectrum) -> None:
    """Refuse a shift whose entries do not match the spectrum's."""
    if test.covariance is None and test.teacher is None:
        return
    values, shares, _ = spectrum._directions(test._listed())
    test._check_length(values.shape[-1])
    if test.covariance is None:
        if isinstance(spectrum, PowerLaw) and is_concrete(spectrum.decay) and np.any(spectrum.decay >= 1):
            raise ValueError(
                "from decay 1 on a PowerLaw has infinite variance, so another teacher's error is infinite: "
                "list its eigenvalues with Empirical(spectrum.eigenvalues(dim))"
            )
    elif test.covariance.ndim == 2 and is_concrete(test.covariance, shares):
        unequal = ~np.isclose(shares[:, None], shares, atol=0)
        if np.asarray(test.covariance)[unequal].any():
            raise ValueError("the test covariance can couple only eigenvalues of equal multiplicity")


def _unlearnable(power: Floats, values: Floats, repeats: Floats | None) -> Floats | float:
    """The power on zero eigenvalues."""
    zero = values == 0
    if is_concrete(zero) and not zero.any():
        return 0.0
    return (namespace(zero, power).where(zero, power, 0) * (1 if repeats is None else repeats)).sum()


def _kernel_test_covariance(covariance: Floats, values: Floats, power: Floats, test_power: Floats) -> Floats:
    """The test covariance of `from_kernel`, if powers can describe the error under it. A traced one is NaN if not."""
    variances = covariance.diagonal() if covariance.ndim == 2 else covariance
    unbounded = ((values == 0) & (test_power > 0) & (variances > 0)).any()
    # The error has a term wᵢ·Σ′ᵢⱼ·wⱼ, whose sign the powers do not give.
    has_power = (power > 0) | (test_power > 0)
    needs_signs = np.zeros((), bool)
    if covariance.ndim == 2:
        needs_signs = has_power[:, None] & has_power & ~np.eye(values.size, dtype=bool)
    coupled = needs_signs & (covariance != 0)

    if is_concrete(unbounded) and unbounded:
        raise ValueError("a mode with target power and no training eigenvalue can have no test variance")
    if is_concrete(coupled) and coupled.any():
        i, j = np.argwhere(coupled)[0]
        raise ValueError(
            f"the test covariance couples modes {i} and {j}, so the error depends on the signs of the target's "
            "coefficients, which target_power does not give: pass them as the teacher of Task.from_covariance"
        )
    if is_concrete(unbounded, coupled):
        return covariance
    return mark(covariance, ~(needs_signs | unbounded), jnp.where(coupled | unbounded, np.nan, covariance))
