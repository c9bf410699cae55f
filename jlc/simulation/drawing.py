"""One trial's data, teacher and weight matrices."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import matmul
from jlc.numerics.factorisations import cholesky, triangular_factor
from jlc.simulation.experiment import Layout, Setup


class Draw(NamedTuple):
    """A regression problem in whitened coordinates.

    A readout v predicts inputs·mixing·v, and its excess error is ‖mixing·v − target‖².
    """

    inputs: Array
    """Standard normal rows: X = inputs·Σ^½."""
    mixing: Array
    """Σ^½·F/√dim, with F the product of the layers' weights."""
    target: Array
    """Σ^½·w/√dim"""
    labels: Array
    rank: Array
    """The rank of `mixing`."""


def draw(key: Array, setup: Setup, layout: Layout) -> Draw:
    """Draw a trial."""
    keys = jax.random.split(key, 2 + len(layout.depths))
    scale = setup.scales[0]
    table = _normal(keys[0], layout.rows, scale.size + 1)
    inputs, noise = table[:, :-1], table[:, -1]
    target = scale * setup.teacher * (_normal(keys[1], scale.size) if layout.random_teacher else 1)

    mixing = jnp.diag(scale)
    for index, (width_scale, deepest) in enumerate(zip(setup.scales[1:], layout.depths, strict=True)):
        weights = _normal(keys[2 + index], mixing.shape[1], width_scale.size) * width_scale
        mixing = matmul(mixing, weights) if index else scale[:, None] * weights
        if deepest > 1:
            mixing = _deepen(keys[2 + index], mixing, width_scale, setup.depths[index], deepest)

    # The root has an infinite slope at zero noise, where the mean error's is finite.
    noise_scale = jnp.sqrt(setup.noise_variance + jnp.finfo(target.dtype).tiny)
    labels = matmul(inputs, target) + noise_scale * noise
    return Draw(inputs, mixing, target, labels, jnp.array([(s > 0).sum() for s in setup.scales]).min())


def _deepen(key: Array, mixing: Array, scale: Array, depth: Array, deepest: int) -> Array:
    def multiply(product: Array, level: Array) -> tuple[Array, None]:
        weights = _normal(jax.random.fold_in(key, level), scale.size, scale.size) * scale
        return jnp.where(level < depth, matmul(product, weights), product), None

    return jax.lax.scan(multiply, mixing, jnp.arange(1, deepest))[0]


def _normal(key: Array, *shape: int) -> Array:
    """Drawn in float32 always: it is faster, and a key then gives the same problem in both precisions."""
    return jax.random.normal(key, shape, jnp.float32).astype(float)


def narrow(problem: Draw, layout: Layout, *, quickly: bool) -> Draw:
    """The same problem with as many features as their rank. Only mixing·mixingᵀ matters to a fit."""
    mixing = problem.mixing
    if not layout.depths:
        return problem
    used = jnp.arange(layout.rank) < problem.rank
    if quickly and layout.full_rank:
        factor = jnp.nan_to_num(cholesky(matmul(mixing, mixing.T) + jnp.diag(~used)))
    else:
        factor = triangular_factor(mixing.T)[: layout.rank].T
    return problem._replace(mixing=factor * used)
