"""Depths that no descent can follow, since a nonlinear layer's units change with them: each whole value is tried."""

import itertools
import math
from typing import NamedTuple

import equinox as eqx
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, is_concrete, namespace, precision
from jlc.problem.models import Layer, Model
from jlc.problem.spectra import Isotropic
from jlc.search.variables import Variable

MOST_COMBINATIONS = 256


class DepthGrid(NamedTuple):
    """Every combination of the depths that are `listed`, shallowest first."""

    variables: tuple[Variable, ...]
    listed: np.ndarray
    """Which of the variables."""
    values: np.ndarray
    """A row for each combination, and a column for each variable."""

    @staticmethod
    def of(
        model: Model, variables: tuple[Variable, ...], low: Floats, high: Floats, integer: bool
    ) -> "DepthGrid | None":
        """`None` if no such depth varies."""
        listed = np.array([name == "depth" and _shapes_units(model.layers[layer:]) for name, layer in variables])
        if not listed.any():
            return None
        if not integer:
            raise ValueError(
                "the depth of a nonlinear layer, or of a layer that rescales its inputs, is searched in whole "
                "numbers only: pass integer=True"
            )
        if not is_concrete(low, high):
            raise TypeError("the bounds in over cannot be traced where they include the depth of a nonlinear layer")
        first = np.where(listed, low.reshape(-1, listed.size).min(0), 0)
        last = np.where(listed, high.reshape(-1, listed.size).max(0), 0)
        ranges = [range(int(start), int(stop) + 1) for start, stop in zip(first, last, strict=True)]
        count = math.prod(map(len, ranges))
        if count > MOST_COMBINATIONS:
            raise ValueError(
                f"the depths of nonlinear layers can take at most {MOST_COMBINATIONS} combinations, got {count}: "
                "narrow their ranges"
            )
        return DepthGrid(variables, listed, np.array(sorted(itertools.product(*ranges), key=sum), float))

    def expand(self, model: Model, low: Floats, high: Floats, ndim: int) -> tuple[Model, Floats, Floats]:
        """The model and the bounds, with the combinations along an axis in front of `ndim` others."""
        values = np.clip(self.values.reshape(-1, *[1] * ndim, self.listed.size), low, high)
        return self.deepened(model, values), np.where(self.listed, values, low), np.where(self.listed, values, high)

    def deepened(self, model: Model, values: np.ndarray) -> Model:
        """The model with the listed depths set from the last axis of `values`."""
        layers = list(model.layers)
        for column in np.flatnonzero(self.listed):
            index = self.variables[column].layer or 0
            layer = layers[index]
            layers[index] = Layer(layer.width, layer.spectrum, values[..., column], layer.activation)
        return eqx.tree_at(lambda model: model.layers, model, tuple(layers))

    def at_bound(self, values: Array, flags: Array, low: Floats, high: Floats) -> Array:
        """The flags, with those of the listed depths set against the caller's own bounds."""
        xp = namespace(values, flags)
        return xp.where(self.listed, xp.where(values <= low, -1, values >= high), flags).astype(np.int32)

    @staticmethod
    def best(metrics: Array, field: Array) -> Array:
        """The entries of `field` at the first combination whose metric is least, to rounding."""
        xp = namespace(metrics, field)
        metrics = xp.where(xp.isnan(metrics), np.inf, metrics)
        least = metrics.min(0)
        index = (metrics <= least + 256 * precision().eps * xp.abs(least)).argmax(0)
        index = index.reshape(1, *index.shape, *[1] * (field.ndim - metrics.ndim))
        return xp.take_along_axis(field, index, 0)[0, ...]


def _shapes_units(layers: tuple[Layer, ...]) -> bool:
    """Whether the first layer is nonlinear, or may change the variance that reaches one that is."""
    if layers[0].activation is not None:
        return True
    spectrum = layers[0].spectrum
    neutral = isinstance(spectrum, Isotropic) and is_concrete(spectrum) and bool(np.all(spectrum.scale == 1))
    return not neutral and any(layer.activation is not None for layer in layers)
