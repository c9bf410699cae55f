"""Trials of a nonlinear network: run it on training rows and on fresh ones, and fit its readout.

A layer's outputs are kept divided by the root of its width. The fit sees the outputs of the last nonlinear
layer as its inputs, and any linear layers above as its mixing matrix, so all prefixes share one factorisation.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Numbers, divide, matmul, precision
from jlc.numerics.factorisations import thin_svd
from jlc.numerics.marks import mark
from jlc.problem.activations import elementwise
from jlc.runtime.programs import Program
from jlc.simulation.cholesky_fits import fit_by_cholesky
from jlc.simulation.experiment import Layout, Setup
from jlc.simulation.fitting import _marked, measure
from jlc.simulation.jobs import Outcome
from jlc.simulation.qr_fits import fit_by_qr
from jlc.simulation.regression import Fits, Regression, prefixes, squared_norms
from jlc.simulation.variates import normal


class Hidden(NamedTuple):
    """A layer and its repeats, with the units of largest variance first."""

    deviations: Numbers
    """Of each unit's incoming weights."""
    amplitudes: Numbers
    """1/√width, or 0 for padding. Units without weights are all alike, so one stands for them all."""
    depth: Numbers
    activation: Program | None


class NetworkSetup(NamedTuple):
    """The numbers of one network. With a leading axis, those of several."""

    readout: Setup
    """Its first scales are those of the last nonlinear layer, and its teacher is the task's."""
    input_scale: Numbers
    layers: tuple[Hidden, ...]


class NetworkLayout(NamedTuple):
    """What the networks of one compiled kernel have in common."""

    readout: Layout
    depths: tuple[int, ...]
    last_nonlinear: int
    test_rows: int


def _draw(key: Array, setup: NetworkSetup, layout: NetworkLayout) -> tuple[Regression, Array, Setup]:
    readout, rows, dim = _marked(setup.readout), layout.readout.rows, setup.input_scale.size
    keys = jax.random.split(key, 4 + len(setup.layers))
    outputs = jnp.vstack([normal(keys[0], rows, dim), normal(keys[1], layout.test_rows, dim)]) * setup.input_scale
    values = matmul(outputs, readout.teacher * (normal(keys[2], 1, dim)[0] if layout.readout.random_teacher else 1))
    noiseless = readout.noise_variance == 0
    noise = mark(jnp.sqrt(readout.noise_variance + noiseless), ~noiseless, 0.0) * normal(keys[3], 1, rows)[0]

    layers, split = list(zip(keys[4:], setup.layers, layout.depths, strict=True)), layout.last_nonlinear + 1
    for own in layers[:split]:
        outputs = _through(*own, outputs)
    mixing = (readout.scales[0] > 0).astype(float)
    outputs = outputs[:, : mixing.size]
    for own in layers[split:]:
        mixing = _through(*own, jnp.diag(mixing) if mixing.ndim == 1 else mixing)

    rank, root = jnp.array([(scale > 0).sum() for scale in readout.scales]).min(), layout.test_rows**0.5
    problem = Regression(outputs[:rows], values[:rows] + noise, mixing, rank, outputs[rows:] / root)
    return problem, values[rows:] / root, readout


def _through(key: Array, layer: Hidden, deepest: int, inputs: Array) -> Array:
    def once(rows: Array, level: Array | int) -> Array:
        weights = normal(jax.random.fold_in(key, level), rows.shape[1], layer.deviations.size) * layer.deviations
        fields = matmul(rows, weights)
        return (fields if layer.activation is None else elementwise(layer.activation, fields)) * layer.amplitudes

    def repeat(rows: Array, level: Array) -> tuple[Array, None]:
        return jnp.where(level < layer.depth, once(rows, level), rows), None

    first = once(inputs, 0)
    return jax.lax.scan(repeat, first, jnp.arange(1, deepest))[0] if deepest > 1 else first


def _cholesky_trial(key: Array, setup: NetworkSetup, wanted: Array, layout: NetworkLayout) -> Outcome:
    problem, target, readout = _draw(key, setup, layout)
    return measure(problem, target, fit_by_cholesky(problem, readout, layout.readout), readout)


def _qr_trial(key: Array, setup: NetworkSetup, wanted: Array, layout: NetworkLayout) -> Outcome:
    problem, target, readout = _draw(key, setup, layout)
    fits = fit_by_qr(problem, readout.ridge, readout.n_samples, wanted, layout.readout)
    # Without a ridge, the readout of a unit that no training row activates keeps its prior, which these fits miss.
    active = matmul(prefixes(readout.n_samples, layout.readout.rows), (problem.inputs != 0).astype(float)) > 0
    complete = (active.sum(1) >= problem.rank) | (readout.n_samples < problem.rank) | (readout.ridge > 0)
    return measure(problem, target, fits._replace(accurate=fits.accurate & complete), readout)


def _svd_trial(key: Array, setup: NetworkSetup, wanted: Array, layout: NetworkLayout) -> Outcome:
    """One fit for each count, for features of less than full rank, as where units are dead."""
    problem, target, readout = _draw(key, setup, layout)
    features, tests = problem.features(problem.inputs), problem.predictions(problem.mixing_matrix().T)

    def fit(size: Array) -> tuple[Array, Array]:
        taken = prefixes(size, len(features))
        left, singular, right = thin_svd(features * taken[:, None])
        kept = singular > singular[0] * precision().eps * max(features.shape) ** 0.5
        gains = divide(singular, singular**2 + readout.ridge, kept)
        weights = problem.weights(matmul(gains * matmul(problem.labels * taken, left), right))
        along = matmul(right, tests) * kept[:, None]
        unseen = squared_norms(tests - matmul(right.T, along)).sum()
        return weights, unseen + matmul(divide(readout.ridge, singular**2 + readout.ridge, kept), squared_norms(along))

    def fit_if_wanted(point: tuple[Array, Array]) -> tuple[Array, Array]:
        return jax.lax.cond(point[1], fit, lambda _: (jnp.zeros(len(problem.mixing)), jnp.zeros(())), point[0])

    weights, spread = jax.lax.map(fit_if_wanted, (readout.n_samples, wanted))
    return measure(
        problem, target, Fits(weights, spread, jnp.ones(wanted.shape), jnp.zeros(wanted.shape), wanted), readout
    )


METHODS = (_cholesky_trial, _qr_trial, _svd_trial)
