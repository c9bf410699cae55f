"""One trial's data, teacher and weight matrices.

The coordinates are whitened. Inputs are standard normal rows, X = inputs·Σ^½. The mixing matrix is
Σ^½·F/√dim, with F the product of the layers' weights, and the target is Σ^½·w/√dim. So the excess
error of a readout v is ‖mixing·v − target‖².
"""

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import matmul
from jlc.numerics.marks import mark
from jlc.simulation.experiment import Layout, Setup
from jlc.simulation.reduction import Source, is_reducible, reduced
from jlc.simulation.regression import Regression
from jlc.simulation.variates import normal, normal_entries


def draw(key: Array, setup: Setup, layout: Layout) -> tuple[Regression, Array]:
    """A trial's regression, and the weights that would predict without error."""
    keys = jax.random.split(key, 2 + len(layout.depths))
    scale, dim, rows = setup.scales[0], setup.scales[0].size, jnp.arange(layout.rows)[:, None]
    target = scale * setup.teacher * (normal(keys[1], 1, dim)[0] if layout.random_teacher else 1)

    def inputs_at(columns: Array) -> Array:
        return normal_entries(keys[0], dim + 1, rows, columns)

    def weights_at(coordinates: Array, units: Array) -> Array:
        return normal_entries(keys[2], setup.scales[1].size, coordinates, units) * setup.scales[1][units]

    width = setup.scales[1].size if layout.depths else None
    if setup.test is None and is_reducible(dim, width or layout.rows):
        inputs, mixing, target, hidden = reduced(Source(scale, target, inputs_at, weights_at, layout.rows, width))
        noise = inputs_at(jnp.array([dim]))[:, 0]
    else:
        table = inputs_at(jnp.arange(dim + 1))
        inputs, noise, hidden = table[:, :-1], table[:, -1], 0.0
        mixing = scale[:, None] * weights_at(jnp.arange(dim)[:, None], jnp.arange(width)) if width else scale

    for index, (width_scale, deepest) in enumerate(zip(setup.scales[1:], layout.depths, strict=True)):
        if index:
            mixing = matmul(mixing, normal(keys[2 + index], mixing.shape[1], width_scale.size) * width_scale)
        if deepest > 1:
            mixing = _deepen(keys[2 + index], mixing, width_scale, setup.depths[index], deepest)

    # One trial's error has a term in the root of the noise variance, so it has no derivative at 0.
    noiseless = setup.noise_variance == 0
    labels = matmul(inputs, target) + mark(jnp.sqrt(setup.noise_variance + noiseless), ~noiseless, 0.0) * noise
    rank = jnp.array([(s > 0).sum() for s in setup.scales]).min()
    return Regression(inputs, labels, mixing, rank, hidden_variance=hidden), target


def _deepen(key: Array, mixing: Array, scale: Array, depth: Array, deepest: int) -> Array:
    def multiply(product: Array, level: Array) -> tuple[Array, None]:
        weights = normal(jax.random.fold_in(key, level), scale.size, scale.size) * scale
        return jnp.where(level < depth, matmul(product, weights), product), None

    return jax.lax.scan(multiply, mixing, jnp.arange(1, deepest))[0]
