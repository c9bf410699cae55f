"""The points that `simulate` is asked for, arranged as setups and their curves."""

import math
from typing import NamedTuple

import numpy as np

from jlc.numerics.arrays import Floats, namespace


class Grid(NamedTuple):
    """One trial of a setup gives all the points of its curve."""

    shape: tuple[int, ...]
    setup_shape: tuple[int, ...]
    """`shape`, with 1 along the axes that make curves."""
    points: np.ndarray
    """The flat index of each point, with a row for each setup."""

    @staticmethod
    def of(shape: tuple[int, ...], setup_shape: tuple[int, ...]) -> "Grid":
        setup_shape = (1,) * (len(shape) - len(setup_shape)) + setup_shape
        curves_last = np.argsort([size == 1 for size in setup_shape], kind="stable")
        points = np.arange(math.prod(shape)).reshape(shape).transpose(curves_last)
        return Grid(shape, setup_shape, points.reshape(math.prod(setup_shape), -1))

    def sorted_by(self, values: Floats) -> "Grid":
        order = np.argsort(np.broadcast_to(values, self.shape).ravel()[self.points], axis=1)
        return self._replace(points=np.take_along_axis(self.points, order, axis=1))

    def is_point(self) -> np.ndarray:
        """For each column of a curve. Curves are padded to a few lengths, so that others share their code."""
        length = self.points.shape[1]
        return np.arange(8 if length <= 8 else 32 * math.ceil(length / 32)) < length

    def curves(self, values: Floats) -> Floats:
        """A row for each setup, padded with its last value."""
        columns = np.cumsum(self.is_point()) - 1
        return namespace(values).broadcast_to(values, self.shape).ravel()[self.points[:, columns]]

    def rows(self, values: Floats, core_ndim: int = 0) -> Floats:
        """A row for each setup, of numbers that are the same along its curve. The last `core_ndim` axes are kept."""
        core = np.shape(values)[np.ndim(values) - core_ndim :]
        return namespace(values).broadcast_to(values, self.setup_shape + core).reshape(len(self.points), *core)

    def positions(self, setups: np.ndarray) -> np.ndarray:
        """Of each point among the flattened curves, if the setups come in this order."""
        setup, column = np.divmod(np.argsort(self.points[setups].ravel()), self.points.shape[1])
        return (setup * self.is_point().size + column).reshape(self.shape)
