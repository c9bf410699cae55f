"""Eigenvalues j^−decay and target power j^−target_decay, for j = 1, 2, … up to any count, or without end.

A sum over j takes its first terms one by one, and the rest as an integral in log j, with the
Euler–Maclaurin correction at each end of it:

    Σ f(j), for j from m to n  =  ∫ f from m − ½ to n + ½  +  [f′/24 − 7f‴/5760 + …] at m − ½, less that at n + ½

An infinite sum is followed to the edge of the precision. There one last node carries all the remaining
variance and power, which is exact to first order.
"""

import math
from typing import NamedTuple

import jax
import numpy as np

from jlc.numerics.arrays import Floats, for_kernel, is_concrete, namespace, on_host, precision
from jlc.numerics.measures import Measure
from jlc.numerics.nodes import Nodes, NodesAtEachPoint
from jlc.numerics.records import broadcast, static
from jlc.numerics.tolerances import least_accuracy
from jlc.problem.modes import Directions, ListedTeacher, Modes, Parametric, Target

_FIRST_TERMS = 128
_LAST_TERMS = 8
_PANEL_POINTS, _PANEL_WEIGHTS = np.polynomial.legendre.leggauss(12)
_TRACED_PANELS = 64
_INTEGRAL_START = math.log(_FIRST_TERMS + 0.5)

_END_WEIGHTS = np.linalg.solve(
    np.vander(-(np.arange(_LAST_TERMS) + 0.5), increasing=True).T,
    [0, 1 / 24, 0, -7 / 960, 0, 31 / 8064, 0, -127 / 30720],
)
"""The correction at an end of the integral, as weights on the terms next to it, the nearest first."""
_FIRST_COUNTS = 1 + np.pad(_END_WEIGHTS[::-1], (_FIRST_TERMS - _LAST_TERMS, 0))
_LAST_COUNTS = 1 + _END_WEIGHTS


class PowerLawTarget(Target):
    """The teacher that puts the power j^−decay on mode j of a `PowerLawModes` spectrum."""

    decay: Floats = broadcast()


class _Terms(NamedTuple):
    """Σ f(j) = Σ counts·f(exp(log_j)), along the last axis."""

    log_j: Floats
    counts: Floats


class PowerLawModes(Parametric):
    """The eigenvalues of `Task.from_power_law`. As in `Task.from_kernel`, they are multiplied by their number."""

    decay: Floats = broadcast()
    count: float | None = static()
    """The number of modes, if that is one whole or infinite number, known before any tracing."""
    dim: Floats | None = broadcast(default=None)
    """The number of modes otherwise."""

    def __setstate__(self, state: dict[str, object]) -> None:
        """Pickles from version 0.2 call the count `modes`."""
        super().__setstate__({"count" if name == "modes" else name: value for name, value in state.items()})

    def quadrature(self) -> tuple[Floats, Floats]:
        return self._modes(None)[:2]

    def _modes(self, teacher: ListedTeacher | None) -> Modes:
        decay = on_host(self.decay)[..., None]
        target_decay = on_host(teacher.decay)[..., None] if isinstance(teacher, PowerLawTarget) else decay
        log_j, counts = self._terms()
        xp = namespace(decay, target_decay, counts)
        values = xp.exp(-decay * log_j)
        power = counts * xp.exp(-target_decay * log_j)
        if self.count == np.inf:
            # The tail's sums are integrals: Σ j^−a = end^(1−a)/(a − 1).
            end = xp.exp(self._log_end())[..., None]
            tail_count = self._tail_count()[..., None]
            counts = _joined(counts, tail_count)
            values = _joined(values, end**-decay * (end / tail_count) / (decay - 1))
            power = _joined(power, end ** (1 - target_decay) / (target_decay - 1))
        size = counts.sum(-1, keepdims=True)
        return Modes(*xp.broadcast_arrays(values * size, counts / size, power))

    def eigenvalues(self, n: int) -> Floats:
        return n * self._ranks(n) ** -on_host(self.decay)[..., None]

    def _ranks(self, n: int) -> np.ndarray:
        if self.count is not None and n != self.count:
            raise ValueError(f"this power law has {self.count:g} modes, not {n}: pass that dim to Task.from_power_law")
        return np.arange(1.0, n + 1)

    def _checked_teacher(self, teacher: ListedTeacher) -> ListedTeacher:
        return teacher if isinstance(teacher, PowerLawTarget) else super()._checked_teacher(teacher)

    def _listed_teacher(self, teacher: ListedTeacher, n: int) -> Floats:
        assert isinstance(teacher, PowerLawTarget)
        exponent = (on_host(self.decay) - on_host(teacher.decay)) / 2
        return self._ranks(n) ** exponent[..., None]

    def _directions(self, listed: int | None) -> Directions:
        raise ValueError("a power-law task's spectrum has no list to shift: pass test to Task.from_power_law")

    def _measure(self, teacher: ListedTeacher | None = None, sharp_top: bool = False) -> tuple[Measure, Floats]:
        values, weights, power = self._modes(teacher)
        kind = NodesAtEachPoint if values.ndim > 1 else Nodes
        return kind(for_kernel(values), for_kernel(weights), for_kernel(power)), np.ones(())

    def _size(self, dim: Floats) -> Floats:
        if self.count != np.inf:
            return dim
        return self._terms().counts.sum(-1) + self._tail_count()

    def _max_dof(self) -> Floats | None:
        if self.count != np.inf:
            return None
        decay = _frozen(self.decay)
        # The last node is exact to first order in s/κ, and there that ratio is (df/end)^decay.
        return namespace(decay).exp(self._log_end()) * (precision().eps / least_accuracy()) ** (1 / decay)

    def _log_end(self) -> Floats:
        """log j at the last term of an infinite sum, before j or the eigenvalue leaves the float's range."""
        decay = _frozen(self.decay)
        is_double = precision().bits == 64
        most_modes = 1e32 if is_double else 1e14
        most_range = 330 if is_double else 70
        return namespace(decay).clip(most_range / decay, _INTEGRAL_START + 1, math.log(most_modes))

    def _tail_count(self) -> Floats:
        """So many equal eigenvalues have the Σs and Σs² of all that lie beyond the last term."""
        decay = _frozen(self.decay)
        return namespace(decay).exp(self._log_end()) * (2 * decay - 1) / (decay - 1) ** 2

    def _terms(self) -> _Terms:
        decay = _frozen(self.decay)
        first = np.arange(1.0, _FIRST_TERMS + 1)
        if self.count == np.inf:
            integral = _integral(self._log_end(), decay)
            return _Terms(_joined(np.log(first), integral.log_j), _joined(on_host(_FIRST_COUNTS), integral.counts))
        if self.count is not None and self.count <= 4 * _FIRST_TERMS:
            return _Terms(np.log(np.arange(1.0, self.count + 1)), np.ones(int(self.count)))

        dim = on_host(self.dim) if self.count is None else np.asarray(self.count)
        assert dim is not None
        xp = namespace(dim)
        is_short = dim < _FIRST_TERMS + _LAST_TERMS
        end = xp.where(is_short, _FIRST_TERMS + _LAST_TERMS, dim)
        j = _joined(first, end[..., None] - np.arange(_LAST_TERMS)[::-1])
        # A short sum has no integral, and its last term may count in part.
        partial_counts = xp.clip(dim[..., None] - j + 1, 0, 1)
        counts = xp.where(is_short[..., None], partial_counts, np.append(_FIRST_COUNTS, _LAST_COUNTS))
        integral = _integral(xp.log(end - _LAST_TERMS + 0.5), decay)
        integral_counts = integral.counts * ~is_short[..., None]
        log_j = _joined(xp.log(j), integral.log_j)
        # Terms that do not count stay next to those that do, so that none underflows.
        log_j = namespace(log_j).minimum(log_j, _frozen(xp.log(dim + 2))[..., None])
        return _Terms(log_j, _joined(counts, integral_counts))


def _integral(log_end: Floats, decay: Floats) -> _Terms:
    """Gauss–Legendre panels in log j. Each spans at most about 4 in log s, which its rule integrates to 1e-13."""
    span = log_end - _INTEGRAL_START
    panels = _TRACED_PANELS
    if is_concrete(span, decay):
        panels = max(1, math.ceil(np.max(span * np.maximum(decay, 1)) / 4))
    width = (span / panels)[..., None]
    log_j = _INTEGRAL_START + width * (np.arange(panels)[:, None] + (_PANEL_POINTS + 1) / 2).ravel()
    return _Terms(log_j, namespace(log_j).exp(log_j) * width * np.tile(_PANEL_WEIGHTS / 2, panels))


def _joined(left: Floats, right: Floats) -> Floats:
    """One after the other along the last axis, with the other axes broadcast."""
    xp = namespace(left, right)
    shape = np.broadcast_shapes(left.shape[:-1], right.shape[:-1])
    return xp.concatenate([xp.broadcast_to(part, (*shape, part.shape[-1])) for part in (left, right)], axis=-1)


def _frozen(number: Floats) -> Floats:
    """Where a sum is cut has no derivative."""
    return on_host(number) if is_concrete(number) else jax.lax.stop_gradient(number)
