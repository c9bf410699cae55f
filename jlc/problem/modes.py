"""What a spectrum is: groups of equal eigenvalues, with a teacher's power on each, and all that follows from them."""

import dataclasses
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jlc.numerics.arrays import Floats, is_concrete, namespace, on_host, precision
from jlc.numerics.marks import mark
from jlc.numerics.measures import Measure
from jlc.numerics.nodes import Nodes
from jlc.numerics.records import Record, apply_rules
from jlc.problem.checks import NON_NEGATIVE, checked_length, count, number_list, numbers
from jlc.problem.lists import WeightedList, compress_list


class Modes(NamedTuple):
    """Groups of equal eigenvalues s, along a last axis."""

    eigenvalues: Floats
    weights: Floats
    """Each group's share of the dimension. They sum to 1."""
    power: Floats
    """weights·w²·s: the part of the noiseless labels' variance that lies in each group."""


class Summary(NamedTuple):
    """The moments of a spectrum. For a heavy tail they are infinite."""

    mean: Floats
    """E[s]"""
    concentration: Floats
    """E[s²]/E[s]²"""
    rank: Floats
    """The share of nonzero eigenvalues."""


class Directions(NamedTuple):
    """The groups of eigenvalues that the entries of a shift refer to. They equal `scale`·`values`."""

    values: Floats
    weights: Floats
    scale: Floats | float


class Target(Record):
    """A teacher in a form that only its own kind of spectrum can read."""


class OwnTarget(Target):
    """The teacher whose power is in the `modes` that a subclass of `Spectrum` gives."""


class TargetPower(Target):
    """A teacher given by w²s for each listed eigenvalue, which stays fixed when the eigenvalue changes.

    `Task.from_kernel` holds traced numbers in this form. It counts the power on zero eigenvalues as noise.
    """

    power: Floats
    test_power: Floats | None
    """The same for the teacher of the task's `Shift`, if that has one."""


ListedTeacher: TypeAlias = Floats | Target
"""A teacher that differs between eigenvalues. An array holds its coordinate along each."""


class Spectrum(Record):
    """A distribution of eigenvalues.

    A subclass gives `quadrature`, or `modes` if it comes with a teacher of its own. From either follow its moments,
    its compression, its lists for simulation, and teachers and shifts with an entry for each node.
    """

    def __check_init__(self) -> None:
        if type(self).quadrature is Spectrum.quadrature and not self._has_teacher():
            raise TypeError(f"{type(self).__name__} must define quadrature() or modes()")
        self._check_numbers()

    def _check_numbers(self) -> None:
        """An array in place of one number could broadcast against the nodes, and would mean nothing."""
        fields = vars(self)
        fields.update(apply_rules(type(self), fields, numbers))
        for field in dataclasses.fields(self):
            is_one_number = field.type in (float, "float") or "core_ndim" in field.metadata
            if is_one_number and np.ndim(fields[field.name]) > 0:
                raise ValueError(
                    f"{type(self).__name__}.{field.name} must be one number, got shape {np.shape(fields[field.name])}: "
                    "batch it with jax.vmap"
                )

    def quadrature(self) -> tuple[ArrayLike, ArrayLike]:
        """Eigenvalues and their weights, as two flat arrays."""
        eigenvalues, weights, _ = self.modes()
        return eigenvalues, weights

    def modes(self) -> Modes:
        """The eigenvalues, their weights, and the power of the teacher that a `Task` has if it is given none.

        >>> jlc.Empirical([4, 1], multiplicities=[1, 3]).modes().power.tolist()
        [1.0, 0.75]
        """
        return self._modes(None)

    def eigenvalues(self, n: int) -> Floats:
        """A list of `n` eigenvalues with this distribution: its quantiles, largest first."""
        values, _ = self._list()
        indices = self._indices(count("n", n))
        return namespace(values, indices).asarray(values)[indices]

    def _list(self) -> tuple[Floats, Floats]:
        """The checked quadrature, with weights that sum to 1."""
        values, weights = self.quadrature()
        name = f"{type(self).__name__}.{'modes' if self._has_teacher() else 'quadrature'}()"
        values = number_list(f"the nodes of {name}", values, NON_NEGATIVE)
        weights = number_list(f"the weights of {name}", weights, NON_NEGATIVE, values.size)
        return values, normalised(weights)

    def _indices(self, n: int) -> Floats:
        """Which of the modes each of `eigenvalues(n)` belongs to."""
        values, weights = self._list()
        xp = namespace(values, weights)
        order = xp.argsort(-values)
        cumulative = xp.cumsum(xp.asarray(weights)[order])
        return order[xp.searchsorted(cumulative, (np.arange(n) + 0.5) / n)]

    def _has_teacher(self) -> bool:
        return type(self).modes is not Spectrum.modes

    def _modes(self, teacher: ListedTeacher | None) -> Modes:
        """With the power of this teacher, or else of w = 1."""
        values, weights = self._list()
        if teacher is None:
            return Modes(values, weights, weights * values)
        if isinstance(teacher, Target):
            return Modes(values, weights, weights * on_host(self._target_power(teacher).power))
        return Modes(values, weights, weights * values * on_host(teacher) ** 2)

    def _target_power(self, teacher: Target) -> TargetPower:
        """w²s for each mode."""
        if isinstance(teacher, TargetPower):
            return teacher
        values, weights = self._list()
        name = f"the power of {type(self).__name__}.modes()"
        power = number_list(name, self.modes()[2], NON_NEGATIVE, values.size)
        is_possible = (power == 0) | ((values > 0) & (weights > 0))
        if not is_concrete(is_possible):
            power = mark(power, is_possible, np.nan)
        elif not is_possible.all():
            raise ValueError(f"{name} must be 0 where the eigenvalue or weight is: add it to the noise_variance")
        return TargetPower._unchecked(power=power / (weights + (weights == 0)), test_power=None)

    def _checked_teacher(self, teacher: ListedTeacher) -> ListedTeacher:
        """Refuse a teacher that does not have an entry for each mode."""
        size = self._list()[0].size
        if isinstance(teacher, TargetPower) and teacher.power.size == size:
            return teacher
        if isinstance(teacher, OwnTarget) and self._has_teacher():
            return teacher
        if isinstance(teacher, Target):
            raise foreign_teacher()
        return checked_length("teacher", teacher, size)

    def _listed_teacher(self, teacher: ListedTeacher, n: int) -> Floats:
        """The teacher's coordinate along each of `eigenvalues(n)`."""
        if isinstance(teacher, Target):
            teacher = coordinates(on_host(self._target_power(teacher).power), self._list()[0])
        indices = self._indices(n)
        return namespace(teacher, indices).asarray(teacher)[indices]

    def _directions(self, listed: int | None) -> Directions:
        """For a shift that has `listed` entries, or single numbers for all directions."""
        return Directions(*self._list(), scale=1.0)

    def _moments(self) -> Summary:
        values, weights, power = self._modes(None)
        mean = power.sum(-1)
        relative = values / mean[..., None]
        return Summary(mean, (weights * relative * relative).sum(-1), (weights * (values > 0)).sum(-1))

    def _measure(self, teacher: ListedTeacher | None = None, sharp_top: bool = False) -> tuple[Measure, Floats]:
        """The positive eigenvalues as a solver needs them, with the teacher's power, and their share of all.

        `sharp_top` is for gradient descent, whose large steps tell the largest eigenvalues apart.
        """
        return self._nodes(teacher, sharp_top)

    def _nodes(self, teacher: ListedTeacher | None, sharp_top: bool) -> tuple[Nodes, Floats]:
        """`_measure`, as a list."""
        given = WeightedList(*self._list(), None) if teacher is None else WeightedList(*self._modes(teacher))
        return compress_list(given, sharp_top=sharp_top, fixed_power=isinstance(teacher, Target))

    def _size(self, dim: Floats) -> Floats:
        """The dimension that a solver works with."""
        return dim

    def _max_dof(self) -> Floats | None:
        """An infinite spectrum is cut off. Its measure is exact up to this many degrees of freedom."""
        return None


class Parametric(Spectrum):
    """A spectrum with a few numbers that broadcast. It has nothing to compress, and no list for a teacher to follow."""

    def _check_numbers(self) -> None:
        """Its constructor does that."""

    def _list(self) -> tuple[Floats, Floats]:
        xp = namespace(self)
        values, weights = self.quadrature()
        return xp.asarray(values), xp.asarray(weights)

    def _checked_teacher(self, teacher: ListedTeacher) -> ListedTeacher:
        if isinstance(teacher, Target):
            raise foreign_teacher()
        raise ValueError(
            f"teacher must be one number for {type(self).__name__} eigenvalues, got shape {teacher.shape}: "
            "list them with Empirical(spectrum.eigenvalues(dim))"
        )


def coordinates(power: Floats, values: Floats) -> Floats:
    """The teacher w = √(power/s) that puts this power on each eigenvalue, or 0 on a zero one."""
    xp = namespace(power, values)
    zero = values == 0
    if xp is np and not zero.any():
        return np.sqrt(power / values)
    squared = xp.where(zero, 0, power) / xp.where(zero, 1, values)
    if xp is not np:
        # The root has an infinite slope at zero power, though the error's is finite.
        squared = squared + xp.where(squared == 0, float(precision().tiny) ** 0.5, 0)
    return xp.sqrt(squared)


def normalised(weights: Floats) -> Floats:
    """Weights that sum to 1, unless all are 0."""
    total = weights.sum()
    return weights / (total + (total == 0))


def foreign_teacher() -> ValueError:
    """The error for a `Target` on another spectrum."""
    return ValueError("the teacher of a compressed, kernel or power-law task goes with that task's spectrum only")
