"""Distributions of eigenvalues."""

import abc
from typing import Any

import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, namespace, on_host
from jlc.numerics.measures import Measure, Point
from jlc.numerics.nodes import Nodes
from jlc.numerics.pareto import Pareto
from jlc.numerics.records import Record, broadcast
from jlc.problem.checks import NON_NEGATIVE, POSITIVE, count, number_list, numbers
from jlc.problem.covariance import diagonalise
from jlc.problem.lists import compress_list


class Spectrum(Record):
    """A distribution of eigenvalues. A subclass gives `quadrature` and inherits the rest."""

    @abc.abstractmethod
    def quadrature(self) -> tuple[Numbers, Numbers]:
        """Eigenvalues and their weights, as two flat arrays."""

    def eigenvalues(self, n: int) -> Numbers:
        """A list of `n` eigenvalues with this distribution: its quantiles, largest first."""
        n = count("n", n)
        nodes, weights = self.quadrature()
        xp = namespace(nodes, weights)
        nodes, weights = xp.asarray(nodes), xp.asarray(weights)
        order = xp.argsort(-nodes)
        cumulative = xp.cumsum(weights[order]) / weights.sum()
        return nodes[order][xp.searchsorted(cumulative, (np.arange(n) + 0.5) / n)]

    def _list(self) -> tuple[Numbers, Numbers]:
        """The checked quadrature."""
        values, weights = self.quadrature()
        name = f"{type(self).__name__}.quadrature()"
        values = number_list(f"the nodes of {name}", values, NON_NEGATIVE)
        return values, number_list(f"the weights of {name}", weights, NON_NEGATIVE, values.size)

    def _compress(self, teacher: Any) -> tuple["Spectrum", Any]:
        """An equal spectrum of few nodes, and a `teacher` with a coordinate for each node carried over to it."""
        values, weights = self._list()
        nodes, rows, origin, rank = compress_list(values, weights, [] if teacher is None else [teacher**2])
        plain, tilted = [None, None] if origin is None else [origin[0], origin[-1]]
        spectrum = Compressed._unchecked(nodes=nodes, weights=rows[0], rank=rank, origin=plain)
        return spectrum, None if teacher is None else CompressedTeacher._unchecked(weights=rows[1], origin=tilted)

    def _measure(self, teacher: Any = None) -> tuple[Measure, Numbers]:
        """The positive eigenvalues as a solver needs them, tilted by `teacher`, and their share of all."""
        compressed, teacher = self._compress(teacher)
        return compressed._measure(teacher)

    def _size(self, dim: Numbers) -> Numbers:
        """The dimension that a solver works with."""
        return dim

    def _reach(self) -> Numbers | None:
        """For an endless spectrum, the most degrees of freedom at which its measure is exact."""
        return None

    def _directions(self, count: int) -> tuple[Numbers, Numbers, Numbers]:
        """For a shift that lists `count` directions: their eigenvalues over a scale, their shares, and that scale."""
        raise ValueError(
            f"a test covariance or teacher needs listed or Isotropic eigenvalues, got {type(self).__name__}: "
            "use Empirical(spectrum.eigenvalues(dim)), before any compression"
        )

    def _listed_teacher(self, teacher: Any, n: int) -> Numbers:
        """A teacher that differs between eigenvalues, along each of `eigenvalues(n)`."""
        raise NotImplementedError

    def _moments(self) -> tuple[Numbers, Numbers, Numbers]:
        """E[s], E[s²]/E[s]², and the share of nonzero eigenvalues."""
        values, weights = self._list()
        weights = weights / weights.sum()
        mean = (weights * values).sum()
        return mean, (weights * (values / mean) ** 2).sum(), (weights * (values > 0)).sum()


class Isotropic(Spectrum):
    """All eigenvalues equal `scale`."""

    scale: Numbers = broadcast()

    def __init__(self, scale: Any = 1) -> None:
        self.scale = numbers("scale", scale, POSITIVE)

    def quadrature(self) -> tuple[Numbers, Numbers]:
        return self.eigenvalues(1), np.ones(1)

    def eigenvalues(self, n: int) -> Numbers:
        return on_host(self.scale)[..., None] * np.ones(count("n", n))

    def _compress(self, teacher: Any) -> tuple[Spectrum, Any]:
        return self, teacher

    def _measure(self, teacher: Any = None) -> tuple[Measure, Numbers]:
        return Point(self.scale), 1.0

    def _directions(self, count: int) -> tuple[Numbers, Numbers, Numbers]:
        return np.ones(count), np.full(count, 1 / count), self.scale

    def _moments(self) -> tuple[Numbers, Numbers, Numbers]:
        return self.scale, 1, 1


class PowerLaw(Spectrum):
    """The large-n limit of the eigenvalues scale·(n/j)^decay, for j = 1 … n.

    `decay` is paper B's 1+ω, and `scale` is the smallest eigenvalue. From decay 1 on, the limit has
    infinite variance, so at a few samples its error exceeds that of any finite list: 50 against 29
    at one sample, dim 200 and decay 1.5. For a kernel's modes j^−decay, see `Task.from_power_law`.
    """

    decay: Numbers = broadcast()
    scale: Numbers = broadcast()

    def __init__(self, decay: Any, scale: Any = 1) -> None:
        self.decay = numbers("decay", decay, POSITIVE)
        self.scale = numbers("scale", scale, POSITIVE)

    def quadrature(self) -> tuple[Numbers, Numbers]:
        """A rule for bounded functions, down to j/n = e⁻⁴⁰. `predict` sums the whole tail exactly."""
        points, weights = np.polynomial.legendre.leggauss(16)
        share = np.exp(-(np.arange(40)[:, None] + (points + 1) / 2))
        return self._at(share.ravel()), (share * weights / 2).ravel()

    def eigenvalues(self, n: int) -> Numbers:
        return self._at(np.arange(1, count("n", n) + 1) / n)

    def _at(self, share: np.ndarray) -> Numbers:
        return on_host(self.scale)[..., None] * share ** -on_host(self.decay)[..., None]

    def _compress(self, teacher: Any) -> tuple[Spectrum, Any]:
        return self, teacher

    def _measure(self, teacher: Any = None) -> tuple[Measure, Numbers]:
        return Pareto(self.decay, self.scale), 1.0

    def _moments(self) -> tuple[Numbers, Numbers, Numbers]:
        xp = namespace(self)
        first, second = (xp.where(self.decay < most, self.decay, 0) for most in (1, 0.5))
        mean = xp.where(self.decay < 1, self.scale / (1 - first), np.inf)
        return mean, xp.where(self.decay < 0.5, (1 - second) ** 2 / (1 - 2 * second), np.inf), 1


class Empirical(Spectrum):
    """Listed eigenvalues, in any order and with zeros allowed.

    This is a distribution: the task or the layer sets the size.
    """

    values: Numbers
    multiplicities: Numbers | None

    def __init__(self, values: Any, multiplicities: Any = None) -> None:
        self.values = number_list("values", values, NON_NEGATIVE)
        if multiplicities is not None:
            multiplicities = number_list("multiplicities", multiplicities, NON_NEGATIVE, self.values.size)
        self.multiplicities = multiplicities
        present = self.values if multiplicities is None else (self.values > 0) & (multiplicities > 0)
        if is_concrete(present) and not present.max() > 0:
            raise ValueError("values must include a positive eigenvalue with a positive multiplicity")

    @staticmethod
    def from_covariance(covariance: Any, next_input_covariance: Any = None) -> "Empirical":
        """The spectrum of Γ^½ Σ Γ^½. Each matrix may be given as its diagonal."""
        return Empirical(diagonalise(covariance, None, next_input_covariance, "next_input_covariance")[0])

    def quadrature(self) -> tuple[Numbers, Numbers]:
        return self._list()

    def eigenvalues(self, n: int) -> Numbers:
        """The values in their listed order, each repeated by its share of `n`."""
        return self.values[listed_indices(self, count("n", n))]

    def _list(self) -> tuple[Numbers, Numbers]:
        values, repeats = on_host((self.values, self.multiplicities))
        if repeats is None:
            return values, np.full(values.shape, 1 / values.size)
        return values, repeats / (repeats.sum() + (repeats.sum() == 0))

    def _directions(self, count: int) -> tuple[Numbers, Numbers, Numbers]:
        return *self._list(), 1.0

    def _listed_teacher(self, teacher: Any, n: int) -> Numbers:
        return teacher[listed_indices(self, n)]


def listed_indices(spectrum: Empirical, n: int) -> np.ndarray:
    """Which of the values each of `n` eigenvalues is."""
    if not is_concrete(spectrum.multiplicities):
        raise TypeError("multiplicities set the shape of an array, so they cannot be traced: close over them")
    repeats = spectrum.quadrature()[1] * n
    whole = np.rint(repeats).astype(int)
    wrong = np.abs(repeats - whole) > 1e-9 * repeats
    if wrong.any():
        index = int(wrong.argmax())
        raise ValueError(
            f"a size of {n} would repeat values[{index}] {repeats[index]:g} times: choose a size that "
            "makes every multiplicity whole, or use predict, which takes any size"
        )
    return np.repeat(np.arange(whole.size), whole)


class CompressedTeacher(Record):
    """A teacher's squared coordinates, as weights on the nodes of a `Compressed` spectrum."""

    weights: Numbers
    origin: Numbers | None


class Compressed(Spectrum):
    """Nodes that stand for a list. NaN weights mark a list that was not valid."""

    nodes: Numbers
    """For the positive eigenvalues."""
    weights: Numbers
    rank: Numbers
    """The share of eigenvalues that are positive."""
    origin: Numbers | None
    """As in `Nodes`."""

    def quadrature(self) -> tuple[Numbers, Numbers]:
        xp = namespace(self)
        return xp.append(self.nodes, 0), xp.append(self.weights * self.rank, 1 - self.rank)

    def eigenvalues(self, n: int) -> Numbers:
        raise ValueError(
            "a compressed task has no list of eigenvalues, so it cannot be simulated: pass the original task"
        )

    def _compress(self, teacher: Any) -> tuple[Spectrum, Any]:
        return self, teacher

    def _measure(self, teacher: Any = None) -> tuple[Measure, Numbers]:
        tilt = self if teacher is None else teacher
        origin = None if self.origin is None else namespace(self, tilt).stack([self.origin, tilt.origin])
        return Nodes(self.nodes, self.weights, tilt.weights, origin), self.rank
