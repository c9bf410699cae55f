"""The kinds of spectrum: one eigenvalue, a power law, a list, and the few nodes that stand for a list."""

import numpy as np
from numpy.typing import ArrayLike

from jlc.numerics.arrays import Floats, for_kernel, is_concrete, namespace, on_host, precision
from jlc.numerics.measures import Measure, Point
from jlc.numerics.nodes import Nodes
from jlc.numerics.pareto import Pareto
from jlc.numerics.records import broadcast, static
from jlc.problem.checks import POSITIVE, count, eigenvalue_list, set_numbers
from jlc.problem.covariance import diagonalise
from jlc.problem.modes import (
    Directions,
    ListedTeacher,
    Modes,
    Parametric,
    Spectrum,
    Summary,
    Target,
    foreign_teacher,
    normalised,
)


class Isotropic(Parametric):
    """All eigenvalues equal `scale`."""

    scale: Floats = broadcast(rule=POSITIVE)

    def __init__(self, scale: ArrayLike = 1) -> None:
        set_numbers(self, scale=scale)

    def quadrature(self) -> tuple[Floats, Floats]:
        return self.eigenvalues(1), np.ones(1)

    def eigenvalues(self, n: int) -> Floats:
        return on_host(self.scale)[..., None] * np.ones(count("n", n))

    def _directions(self, listed: int | None) -> Directions:
        size = listed or 1
        return Directions(np.ones(size), np.full(size, 1 / size), self.scale)

    def _moments(self) -> Summary:
        return Summary(self.scale, np.ones(()), np.ones(()))

    def _measure(self, teacher: ListedTeacher | None = None, sharp_top: bool = False) -> tuple[Measure, Floats]:
        return Point(for_kernel(self.scale)), np.ones(())


class PowerLaw(Parametric):
    """The large-n limit of the eigenvalues scale·(n/j)^decay, for j = 1 … n.

    `decay` is paper B's 1+ω, and `scale` is the smallest eigenvalue. From decay 1 on, the limit has
    infinite variance, so at a few samples its error exceeds that of any finite list: 50 against 29
    at one sample, dim 200 and decay 1.5. For a kernel's modes j^−decay, see `Task.from_power_law`.
    """

    decay: Floats = broadcast(rule=POSITIVE)
    scale: Floats = broadcast(rule=POSITIVE)

    def __init__(self, decay: ArrayLike, scale: ArrayLike = 1) -> None:
        set_numbers(self, decay=decay, scale=scale)

    def quadrature(self) -> tuple[Floats, Floats]:
        """A rule for bounded functions, down to j/n = e⁻⁴⁰. `predict` sums the whole tail exactly."""
        return self._at(_QUANTILES.copy()), _QUANTILE_WEIGHTS.copy()

    def eigenvalues(self, n: int) -> Floats:
        return self._at(np.arange(1, count("n", n) + 1) / n)

    def _at(self, quantiles: np.ndarray) -> Floats:
        """The eigenvalues at j/n = `quantiles`."""
        return on_host(self.scale)[..., None] * quantiles ** -on_host(self.decay)[..., None]

    def _directions(self, listed: int | None) -> Directions:
        """The quadrature, and one more node with the mass and any finite mean of the tail beyond it."""
        if listed is not None:
            raise ValueError(
                f"a shift on a PowerLaw takes single numbers, got {listed} entries: "
                "list its eigenvalues with Empirical(spectrum.eigenvalues(dim))"
            )
        decay = on_host(self.decay)[..., None]
        xp = namespace(decay)
        log_quantiles = np.append(np.log(_QUANTILES), -_DEEPEST)
        is_tail = np.arange(log_quantiles.size) == _QUANTILES.size
        values = xp.exp(xp.minimum(-decay * log_quantiles, 0.8 * np.log(precision().max)))
        values = values / xp.where(is_tail & (decay < 1), 1 - decay, 1)
        return Directions(values, np.append(_QUANTILE_WEIGHTS, np.exp(-_DEEPEST)), self.scale)

    def _moments(self) -> Summary:
        """E[sᵏ] = scaleᵏ/(1 − k·decay), which is infinite from decay 1/k on."""
        xp = namespace(self)
        has_mean = self.decay < 1
        mean = self.scale / (1 - xp.where(has_mean, self.decay, 0))
        has_variance = self.decay < 0.5
        decay = xp.where(has_variance, self.decay, 0)
        concentration = (1 - decay) ** 2 / (1 - 2 * decay)
        return Summary(xp.where(has_mean, mean, np.inf), xp.where(has_variance, concentration, np.inf), np.ones(()))

    def _measure(self, teacher: ListedTeacher | None = None, sharp_top: bool = False) -> tuple[Measure, Floats]:
        if sharp_top:
            raise ValueError(
                "there is no stable learning rate on a PowerLaw, whose eigenvalues are unbounded: use GradientFlow, "
                "Task.from_power_law, or a list such as Empirical(spectrum.eigenvalues(n))"
            )
        return Pareto(for_kernel(self.decay), for_kernel(self.scale)), np.ones(())


def _quantile_rule(deepest: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss–Legendre panels of unit width in log(j/n), down to −`deepest`."""
    points, weights = np.polynomial.legendre.leggauss(16)
    quantiles = np.exp(-(np.arange(deepest)[:, None] + (points + 1) / 2))
    return quantiles.ravel(), (quantiles * weights / 2).ravel()


_DEEPEST = 40
_QUANTILES, _QUANTILE_WEIGHTS = _quantile_rule(_DEEPEST)


class Empirical(Spectrum):
    """Listed eigenvalues, in any order and with zeros allowed.

    This is a distribution: the task or the layer sets the size. Without `multiplicities` the list may come from
    an eigensolver, so a cluster of rounding errors far below the rest counts as zero.
    """

    values: Floats
    multiplicities: Floats | None

    def __init__(self, values: ArrayLike, multiplicities: ArrayLike | None = None) -> None:
        self.values, self.multiplicities = eigenvalue_list("values", values, multiplicities)

    @staticmethod
    def from_covariance(covariance: ArrayLike, next_input_covariance: ArrayLike | None = None) -> "Empirical":
        """The spectrum of Γ^½ Σ Γ^½. Each matrix may be given as its diagonal."""
        values = diagonalise(covariance, None, next_input_covariance, "next_input_covariance").values
        return Empirical._unchecked(values=values, multiplicities=None)

    def quadrature(self) -> tuple[Floats, Floats]:
        return self._list()

    def eigenvalues(self, n: int) -> Floats:
        """The values in their listed order, each repeated by its share of `n`."""
        return self.values[self._indices(count("n", n))]

    def _list(self) -> tuple[Floats, Floats]:
        values = on_host(self.values)
        if self.multiplicities is None:
            return values, np.full(values.shape, 1 / values.size)
        return values, normalised(on_host(self.multiplicities))

    def _indices(self, n: int) -> np.ndarray:
        if not is_concrete(self.multiplicities):
            raise TypeError("multiplicities set the shape of an array, so they cannot be traced: close over them")
        repeats = np.asarray(self._list()[1]) * n
        whole = np.rint(repeats).astype(int)
        wrong = np.abs(repeats - whole) > 1e-9 * repeats
        if wrong.any():
            index = int(wrong.argmax())
            raise ValueError(
                f"a size of {n} would repeat values[{index}] {repeats[index]:g} times: choose a size that "
                "makes every multiplicity whole, or use predict, which takes any size"
            )
        return np.repeat(np.arange(whole.size), whole)


def listed_indices(spectrum: Spectrum, n: int) -> Floats:
    """Which of the spectrum's modes each of `n` eigenvalues belongs to."""
    return spectrum._indices(n)


class CompressedTeacher(Target):
    """A teacher's power on the nodes of a `Compressed` spectrum. The fields are as in `Nodes`."""

    power: Floats
    origin: Floats | None


class Compressed(Spectrum):
    """Nodes that stand for a list. Their weights may be negative, and NaN ones mark a list that was not valid."""

    nodes: Floats
    """For the positive eigenvalues."""
    weights: Floats
    rank: Floats
    """The share of eigenvalues that are positive."""
    origin: Floats | None
    """As in `Nodes`."""
    sharp_top: bool = static(default=False)
    """Whether the nodes keep the largest eigenvalues apart. Those in a pickle from version 0.2 do not."""

    def __setstate__(self, state: dict[str, object]) -> None:
        """Version 0.1 pickled one `measure`, with the teacher's squares in it. Its task takes those over."""
        if "measure" in state:
            old = vars(state["measure"])
            state = {"rank": state["rank"], "_squares": old["tilted"]}
            state |= {"nodes": old["nodes"], "weights": old["weights"], "origin": None}
        super().__setstate__(state)

    def quadrature(self) -> tuple[Floats, Floats]:
        return self._list()

    def _modes(self, teacher: ListedTeacher | None) -> Modes:
        nodes, rank = self._nodes(teacher, sharp_top=False)
        return Modes(*self._list(), namespace(nodes, rank).append(nodes.power * rank, 0))

    def _list(self) -> tuple[Floats, Floats]:
        nodes, weights, rank = on_host((self.nodes, self.weights, self.rank))
        xp = namespace(self)
        return xp.append(nodes, 0), xp.append(weights * rank, 1 - rank)

    def _indices(self, n: int) -> Floats:
        raise ValueError(
            "a compressed task has no list of eigenvalues, so it cannot be simulated: pass the original task"
        )

    def _checked_teacher(self, teacher: ListedTeacher) -> ListedTeacher:
        if isinstance(teacher, CompressedTeacher) and teacher.power.shape == self.weights.shape:
            return teacher
        if isinstance(teacher, Target):
            raise foreign_teacher()
        raise ValueError(
            "a compressed spectrum has no list for a teacher to follow: give the teacher before compress()"
        )

    def _directions(self, listed: int | None) -> Directions:
        raise ValueError("a compressed spectrum has no directions to shift: give the task its test before compress()")

    def _moments(self) -> Summary:
        nodes, weights, rank, origin = on_host((self.nodes, self.weights, self.rank, self.origin))
        first, second = (0, 0) if origin is None else origin
        mean = (weights * nodes).sum() + first
        relative = nodes / mean
        concentration = (weights * relative * relative).sum() + second / mean / mean
        return Summary(rank * mean, concentration / rank, rank)

    def _nodes(self, teacher: ListedTeacher | None, sharp_top: bool) -> tuple[Nodes, Floats]:
        if sharp_top and not self.sharp_top:
            raise ValueError("SGD needs the largest eigenvalues, which this task has lost: compress the original again")
        nodes, weights, plain_origin = on_host((self.nodes, self.weights, self.origin))
        if isinstance(teacher, CompressedTeacher):
            power, teacher_origin = on_host((teacher.power, teacher.origin))
        else:
            power = weights * nodes
            teacher_origin = plain_origin
        origin = None if plain_origin is None else namespace(self, teacher).stack([plain_origin, teacher_origin])
        return Nodes(for_kernel(nodes), for_kernel(weights), for_kernel(power), origin), self.rank


def compressed(spectrum: Spectrum, teacher: ListedTeacher | None) -> tuple[Spectrum, ListedTeacher | None]:
    """An equal spectrum of few nodes, and the teacher carried over to it."""
    if isinstance(spectrum, Parametric | Compressed) or spectrum._max_dof() is not None:
        return spectrum, teacher
    nodes, rank = spectrum._nodes(teacher, sharp_top=True)
    plain_origin, teacher_origin = (None, None) if nodes.origin is None else nodes.origin
    spectrum = Compressed._unchecked(
        nodes=nodes.nodes, weights=nodes.weights, rank=rank, origin=plain_origin, sharp_top=True
    )
    if teacher is None:
        return spectrum, None
    return spectrum, CompressedTeacher._unchecked(power=nodes.power, origin=teacher_origin)
