"""Distributions of eigenvalues."""

import abc
from typing import Any

import jax
import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, namespace, on_host
from jlc.numerics.compression import compress
from jlc.numerics.marks import mark
from jlc.numerics.measures import Nodes
from jlc.numerics.records import Record
from jlc.problem.checks import FINITE, NON_NEGATIVE, POSITIVE, count, number_list, numbers
from jlc.problem.covariance import diagonalise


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


class Isotropic(Spectrum):
    """All eigenvalues equal `scale`."""

    scale: Numbers

    def __init__(self, scale: Any = 1) -> None:
        self.scale = numbers("scale", scale, POSITIVE)

    def quadrature(self) -> tuple[Numbers, Numbers]:
        return self.eigenvalues(1), np.ones(1)

    def eigenvalues(self, n: int) -> Numbers:
        return self.scale[..., None] * np.ones(count("n", n))


class PowerLaw(Spectrum):
    """The large-n limit of the eigenvalues scale·(n/j)^decay, for j = 1 … n.

    `decay` is paper B's 1+ω, and `scale` is the smallest eigenvalue.
    """

    decay: Numbers
    scale: Numbers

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
        return self.scale[..., None] * share ** -self.decay[..., None]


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
        repeats = 1 if multiplicities is None else multiplicities
        if is_concrete(self.values, repeats) and not ((self.values > 0) & (repeats > 0)).any():
            raise ValueError("values must include a positive eigenvalue with a positive multiplicity")

    @staticmethod
    def from_covariance(covariance: Any, next_input_covariance: Any = None) -> "Empirical":
        """The spectrum of Γ^½ Σ Γ^½. Each matrix may be given as its diagonal."""
        return Empirical(diagonalise(covariance, None, next_input_covariance, "next_input_covariance")[0])

    def quadrature(self) -> tuple[Numbers, Numbers]:
        if self.multiplicities is None:
            return self.values, np.full(self.values.shape, 1 / self.values.size)
        total = self.multiplicities.sum()
        return self.values, self.multiplicities / (total + (total == 0))

    def eigenvalues(self, n: int) -> Numbers:
        """The values in their listed order, each repeated by its share of `n`."""
        return self.values[listed_indices(self, count("n", n))]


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


class Compressed(Spectrum):
    """Nodes that stand for a list and its teacher. NaN weights mark a list that was not valid."""

    measure: Nodes
    """The positive eigenvalues. Its tilted weights carry the squared teacher."""
    rank: Numbers
    """The share of eigenvalues that are positive."""

    def quadrature(self) -> tuple[Numbers, Numbers]:
        xp = namespace(self)
        return xp.append(self.measure.nodes, 0), xp.append(self.measure.weights * self.rank, 1 - self.rank)

    def eigenvalues(self, n: int) -> Numbers:
        raise ValueError(
            "a compressed task has no list of eigenvalues, so it cannot be simulated: pass the original task"
        )


def compress_spectrum(spectrum: Spectrum, teacher: Numbers = 1.0) -> Compressed:
    """Reduce any spectrum's quadrature, with a teacher coordinate for each node, to few nodes."""
    if isinstance(spectrum, Compressed):
        return spectrum
    values, weights = spectrum.quadrature()
    name = f"{type(spectrum).__name__}.quadrature()"
    if not isinstance(spectrum, Empirical):
        values = number_list(f"the nodes of {name}", values, NON_NEGATIVE)
        weights = number_list(f"the weights of {name}", weights, NON_NEGATIVE, values.size)
    values, weights, teacher = on_host((values, weights, teacher))
    xp = namespace(values, weights, teacher)

    positive = values > 0
    kept = xp.where(positive, weights, 0).sum()
    valid = (NON_NEGATIVE.holds(values) & NON_NEGATIVE.holds(weights) & FINITE.holds(teacher)).all() & (kept > 0)
    if xp is np and not valid:
        raise ValueError(f"{name} must give finite, non-negative nodes and weights, not all of them zero")
    if xp is not np:
        weights, teacher = (mark(x, valid, 1.0) for x in (weights, teacher))
        values = values if is_concrete(values) else mark(values, valid, 1.0)
        positive = (values > 0) if is_concrete(values) else (values > 0) | ~valid
        kept = xp.where(positive, weights, 0).sum()
    rank = kept / (kept + xp.where(positive, 0, weights).sum())
    rows = xp.stack([weights, weights * teacher**2]) / kept

    origin = None
    if is_concrete(values):
        if not positive.all():
            values, rows = values[positive], rows[:, positive]
    else:
        origin = xp.where(positive, 0, rows[:, None] * xp.stack([values, values**2])).sum(-1)
        values = xp.where(positive, values, jax.lax.stop_gradient(values.max()))
        rows = xp.where(positive, rows, 0)
    nodes, rows = compress(values, rows)
    if xp is not np:
        rows = rows + xp.where(valid, 0, np.nan)
    return Compressed(Nodes(nodes, rows[0], rows[1], origin), xp.asarray(rank))
