"""Eigenvalues j^−decay and target power j^−target_decay, for j = 1, 2, … up to any count, or without end.

A sum over j takes its first terms one by one, and the rest as an integral in log j, with the
Euler–Maclaurin correction at each end. An endless sum is followed to the edge of the precision.
There one last node carries all the remaining variance and power, which is exact to first order.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, namespace, on_host, precision
from jlc.numerics.measures import Measure
from jlc.numerics.nodes import Nodes, NodesAtEachPoint
from jlc.numerics.records import Record, broadcast, static
from jlc.problem.spectra import Spectrum

_FIRST_TERMS = 128
_PANEL = np.polynomial.legendre.leggauss(12)
_TRACED_PANELS = 64
_END_POINTS = np.arange(8) + 0.5
# Σ f(k + ½) − ∫ f over the positive axis is f′/24 − 7f‴/5760 + …, here from the eight terms before it.
_END_WEIGHTS = np.linalg.solve(
    np.vander(-_END_POINTS, increasing=True).T, [0, 1 / 24, 0, -7 / 960, 0, 31 / 8064, 0, -127 / 30720]
)


class PowerLawTarget(Record):
    """The teacher that puts the power j^−decay on mode j of a `PowerLawModes` spectrum."""

    decay: Numbers = broadcast()


class _Terms(NamedTuple):
    """Σ f(j) = Σ counts·f(exp(log_j)), up to j = `end`."""

    log_j: Numbers
    counts: Numbers
    end: Numbers


class PowerLawModes(Spectrum):
    """The eigenvalues of `Task.from_power_law`. As in `Task.from_kernel`, they are multiplied by their number."""

    decay: Numbers = broadcast()
    modes: float = static()

    def quadrature(self) -> tuple[Numbers, Numbers]:
        nodes = self._measure()[0]
        assert isinstance(nodes, Nodes)
        return nodes.nodes, nodes.weights

    def eigenvalues(self, n: int) -> Numbers:
        return self.modes * self._ranks(n) ** -on_host(self.decay)[..., None]

    def _listed_teacher(self, teacher: Any, n: int) -> Numbers:
        return self._ranks(n) ** (on_host(self.decay - teacher.decay)[..., None] / 2)

    def _ranks(self, n: int) -> np.ndarray:
        if n != self.modes:
            raise ValueError(f"this power law has {self.modes:g} modes, not {n}: pass that dim to Task.from_power_law")
        return np.arange(1.0, n + 1)

    def _compress(self, teacher: Any) -> tuple[Spectrum, Any]:
        return self, teacher

    def _size(self, dim: Numbers) -> Numbers:
        if self.modes < np.inf:
            return dim
        terms = self._terms()
        return terms.counts.sum(-1) + self._last_count(terms.end)

    def _reach(self) -> Numbers | None:
        return None if self.modes < np.inf else self._terms().end * precision().eps ** (0.6 / _frozen(self.decay))

    def _measure(self, teacher: Any = None) -> tuple[Measure, Numbers]:
        decay = on_host(self.decay)
        target = decay if teacher is None else on_host(teacher.decay)
        (log_j, counts, end), xp = self._terms(), namespace(decay, target)
        values, squares = xp.exp(-decay[..., None] * log_j), xp.exp((decay - target)[..., None] * log_j)
        counts, values, squares = xp.broadcast_arrays(counts, values, squares)
        if self.modes == np.inf:
            count = self._last_count(end)
            value = end**-decay * (end / count) / (decay - 1)
            last = xp.broadcast_arrays(count, value, end ** (decay - target) * (decay - 1) / (target - 1))
            counts, values, squares = (
                xp.concatenate([row, entry[..., None]], axis=-1)
                for row, entry in zip((counts, values, squares), last, strict=True)
            )
        size = counts.sum(-1, keepdims=True)
        return (NodesAtEachPoint if size.ndim > 1 else Nodes)(
            values * size, counts / size, counts / size * squares
        ), 1.0

    def _last_count(self, end: Numbers) -> Numbers:
        """So many equal eigenvalues have the tail's Σs and Σs²."""
        decay = _frozen(self.decay)
        return end * (2 * decay - 1) / (decay - 1) ** 2

    def _terms(self) -> _Terms:
        decay, first = _frozen(self.decay), np.arange(1.0, _FIRST_TERMS + 1)
        xp = namespace(decay)
        if self.modes <= 4 * _FIRST_TERMS:
            return _Terms(np.log(np.arange(1.0, self.modes + 1)), np.ones(int(self.modes)), self.modes)
        counts, start = 1 + np.pad(_END_WEIGHTS[::-1], (_FIRST_TERMS - _END_POINTS.size, 0)), math.log(first[-1] + 0.5)
        if self.modes < np.inf:
            stop = math.log(self.modes - _END_POINTS.size + 0.5) + 0 * decay
            first = np.append(first, self.modes - _END_POINTS.size + 0.5 + _END_POINTS)
            counts = np.append(counts, 1 + _END_WEIGHTS)
        else:
            most_modes, most_range = (1e32, 330) if precision().bits == 64 else (1e14, 70)
            stop = xp.clip(most_range / decay, start + 1, math.log(most_modes))

        # A panel spans at most about 4 in log s, which its rule integrates to 1e-13.
        panels = math.ceil(np.max((stop - start) * np.maximum(decay, 1)) / 4) if xp is np else _TRACED_PANELS
        width = ((stop - start) / panels)[..., None]
        log_j = start + width * (np.arange(panels)[:, None] + (_PANEL[0] + 1) / 2).ravel()
        weights = xp.exp(log_j) * width * np.tile(_PANEL[1] / 2, panels)

        def after(listed: np.ndarray, integrated: Numbers) -> Numbers:
            return xp.concatenate([xp.broadcast_to(listed, (*np.shape(stop), listed.size)), integrated], axis=-1)

        return _Terms(after(np.log(first), log_j), after(counts, weights), xp.exp(stop))


def _frozen(decay: Numbers) -> Numbers:
    """Where the sum is cut has no derivative."""
    return on_host(decay) if is_concrete(decay) else jax.lax.stop_gradient(decay)
