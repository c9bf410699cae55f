"""Random hidden layers: the one place that says what a network computes.

A layer of n units with weight variances s takes the outputs h below it, and draws standard normal variates G:

    linear:     h·G·√(s/n)
    nonlinear:  φ(h·G·√s)/√n

So the outputs of a layer are always divided by the root of its width, as the inputs are by the root of `dim`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, matmul, namespace
from jlc.numerics.marks import mark
from jlc.problem.activations import ScalarFunction, elementwise
from jlc.simulation.variates import normal


class Units(NamedTuple):
    """The units of a layer and of its repeats."""

    deviations: Floats
    """Of each unit's incoming weights: √(s/n) if it is linear, and otherwise √s."""
    amplitudes: Floats | None
    """A factor on each nonlinear unit's output: 1/√n, or 0 for padding, or √(k/n) if it stands for k equal units."""
    depth: Floats
    activation: ScalarFunction | None

    @staticmethod
    def of(variances: Floats, width: np.ndarray, depth: np.ndarray, activation: ScalarFunction | None) -> "Units":
        """From s/n along a last axis, which is padded with zeros beyond the `width`."""
        depth = depth.astype(np.int32)
        if activation is None:
            return Units(standard_deviations(variances), None, depth, None)
        width = width[..., None]
        is_unit = np.arange(variances.shape[-1]) < width
        return Units(standard_deviations(variances * width), is_unit / np.sqrt(width), depth, activation)

    def weights(self, variates: Floats) -> Floats:
        """The incoming weights, from standard normal variates with a column for each unit."""
        return variates * self.deviations

    def outputs(self, fields: Floats, evaluate: Callable[..., Floats] = elementwise) -> Floats:
        """From the inputs times the weights. `evaluate` applies the activation to every entry."""
        if self.activation is None or self.amplitudes is None:
            return fields
        return evaluate(self.activation, fields) * self.amplitudes

    def rank(self) -> Floats:
        """How many of the outputs can be other than zero."""
        return ((self.deviations if self.amplitudes is None else self.amplitudes) > 0).sum(-1)


def standard_deviations(variances: Floats) -> Floats:
    """Their roots. One trial's error has a term in each, and so has no derivative in a variance of 0."""
    xp = namespace(variances)
    is_zero = variances == 0
    is_positive = (variances > 0) & xp.isfinite(variances)
    roots = xp.sqrt(xp.where(is_positive | is_zero, variances + is_zero, 1))
    return np.where(is_positive, roots, 0) if xp is np else mark(roots, is_positive, 0.0)


class RandomLayer(NamedTuple):
    """One trial's layer. Its weights follow from the key, so they need not be kept."""

    key: Array
    units: Units
    greatest_depth: int

    def __call__(self, rows: Floats) -> Floats:
        """The outputs for each row of inputs. A vector stands for the rows of its diagonal matrix."""
        return self.repeats(self._once(self.key, rows))

    def repeats(self, outputs: Floats) -> Floats:
        """From the outputs at depth 1 to those at the layer's depth."""

        def repeat(rows: Floats, level: Array) -> tuple[Array, None]:
            deeper = self._once(jax.random.fold_in(self.key, level), rows)
            return jnp.where(level < self.units.depth, deeper, rows), None

        if self.greatest_depth == 1:
            return outputs
        return jax.lax.scan(repeat, outputs, jnp.arange(1, self.greatest_depth))[0]

    def _once(self, key: Array, rows: Floats) -> Floats:
        weights = self.units.weights(normal(key, rows.shape[-1], self.units.deviations.size))
        return self.units.outputs(rows[:, None] * weights if rows.ndim == 1 else matmul(rows, weights))


def propagate(layers: Sequence[RandomLayer], rows: Floats) -> Floats:
    """The last layer's outputs for each row of inputs. A vector stands for the rows of its diagonal matrix."""
    for layer in layers:
        rows = layer(rows)
    return rows


def nonlinear_depth(layers: Sequence[Units]) -> int:
    """How many of the layers lie at or below the last nonlinear one."""
    return max((number for number, units in enumerate(layers, 1) if units.activation is not None), default=0)
