"""A trial as a training run sees it: a source of features and labels, and the errors to measure."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Floats, matmul
from jlc.simulation.drawing import FEWEST_TEST_ROWS, Trial, count_test_rows
from jlc.simulation.network import propagate, standard_deviations
from jlc.simulation.regression import prefixes, squared_norms
from jlc.simulation.setups import Layout, RunLayout
from jlc.simulation.svd_fits import truncated_svd
from jlc.simulation.variates import normal


class Rows(NamedTuple):
    """The squared error Σ weights·(features·v − labels)² + constant, as a function of the readout v."""

    features: Floats
    """A matrix, or its diagonal."""
    labels: Floats
    weights: Floats
    constant: Floats | float = 0.0

    def error(self, readouts: Floats) -> Array:
        """Of one readout, or of each in a row."""
        return matmul(self._residuals(readouts) ** 2, self.weights) + self.constant

    def gradient(self, readout: Array) -> Floats:
        """Of half the error."""
        weighted = self.weights * self._residuals(readout)
        return weighted * self.features if self.features.ndim == 1 else matmul(weighted, self.features)

    def _residuals(self, readouts: Floats) -> Floats:
        if self.features.ndim == 1:
            return readouts * self.features - self.labels
        outputs = matmul(self.features, readouts) if readouts.ndim == 1 else matmul(readouts, self.features.T)
        return outputs - self.labels


def mean_of_first(count: Floats | int, features: Floats, labels: Floats) -> Rows:
    """The mean squared error on the first `count` rows. The others are padding."""
    return Rows(features, labels, prefixes(jnp.asarray(count), len(labels)) / count)


class LinearFeatures(NamedTuple):
    """Features z·mixing, and a teacher's output z·target + √beyond·z′, for standard normal z and z′."""

    mixing: Floats
    """A matrix, or its diagonal."""
    target: Floats
    beyond: Floats


class Learner(NamedTuple):
    """What a run keeps of its trial."""

    training: Rows
    """The training set. For infinite samples, rows whose error is that on the training distribution."""
    test: Rows
    linear: LinearFeatures | None
    """`None` for a nonlinear network."""


def draw_learner(trial: Trial, n_samples: Floats, layout: Layout[RunLayout]) -> Learner:
    """The training set and the test."""
    linear, test = _nonlinear_test(trial, layout) if trial.nonlinear_depth() else _linear_test(trial, layout)
    if layout.rows:
        training = mean_of_first(n_samples, *sample(trial, linear, trial.keys.training_rows, layout.rows))
    else:
        unshifted = test if trial.data.test is None else _unshifted_test(trial, linear)
        training = unshifted._replace(constant=unshifted.constant + trial.data.mean_noise_variance())
    return Learner(training, test, linear)


def sample(trial: Trial, linear: LinearFeatures | None, key: Array, count: int) -> tuple[Floats, Floats]:
    """The features and the noisy labels of fresh rows from the training distribution."""
    if linear is None:
        inputs, labels = trial.training_rows(key, count)
        return propagate(trial.layers, inputs), labels
    table = normal(key, count, linear.target.size + 2)
    z = table[:, 2:]
    features = z * linear.mixing if linear.mixing.ndim == 1 else matmul(z, linear.mixing)
    signal = matmul(z, linear.target) + standard_deviations(linear.beyond) * table[:, 1]
    return features, trial.labels(signal, table[:, 0], key)


def _nonlinear_test(trial: Trial, layout: Layout[RunLayout]) -> tuple[None, Rows]:
    inputs, labels = trial.test_rows(count_test_rows(layout.rows))
    return None, mean_of_first(len(labels), propagate(trial.layers, inputs), labels)


def _linear_test(trial: Trial, layout: Layout[RunLayout]) -> tuple[LinearFeatures, Rows]:
    """Gaussian inputs keep their law under rotations. If the training commutes with those of the readout, it can
    run along the singular vectors of the mixing matrix, where a fresh row costs one width and not width × dim.
    """
    product = trial.weight_product()
    linear = LinearFeatures(trial.mixing(product), trial.target(), beyond=jnp.zeros(()))
    if product.ndim == 2 and layout.readout.rotates:
        left, singular, right = truncated_svd(linear.mixing)
        along = matmul(linear.target, left)
        linear = LinearFeatures(singular, along, beyond=squared_norms(linear.target - matmul(left, along)))
        product = matmul(product, right.T)
    if trial.data.test is None:
        return linear, _unshifted_test(trial, linear)

    root = trial.data.test.root
    features = root[:, : linear.target.size] if product.ndim == 1 else matmul(root, product)
    truth = trial.test_target()
    slope, unlearnable = trial.linear_part(squared_norms(truth))
    return linear, Rows(features, slope * truth, jnp.ones(truth.size), unlearnable)


def _unshifted_test(trial: Trial, linear: LinearFeatures | None) -> Rows:
    """The excess error on the training distribution."""
    if linear is None:
        noiseless = trial._replace(data=trial.data._replace(noise_variance=jnp.zeros(()), outliers=None))
        return mean_of_first(FEWEST_TEST_ROWS, *sample(noiseless, None, trial.keys.training_rows, FEWEST_TEST_ROWS))
    slope, unlearnable = trial.linear_part(squared_norms(linear.target) + linear.beyond)
    unreachable = slope**2 * linear.beyond + unlearnable
    return Rows(linear.mixing, slope * linear.target, jnp.ones(linear.target.size), unreachable)
