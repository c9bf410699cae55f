"""One trial's teacher, network and data. A fit and a training run both start from here.

A nonlinear network is run on rows of inputs, for training and for testing. A linear one is a matrix, and its
test error is exact. Its coordinates are whitened: inputs are standard normal rows z, with x = Σ^½·z. The
mixing matrix is Σ^½·F/√dim, for the product F of the layers' weights, and the target is Σ^½·w/√dim. So

    features = z·mixing      labels = link(z·target) + noise      excess error = ‖mixing·v − target‖²,

the last for a readout v, without a link or a shift.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, divide, matmul
from jlc.numerics.factorisations import thin_svd
from jlc.numerics.marks import mark
from jlc.problem.activations import elementwise
from jlc.problem.labels import Binary, Clusters
from jlc.simulation.network import RandomLayer, nonlinear_depth, propagate, standard_deviations
from jlc.simulation.reduction import Source, is_reducible, reduced
from jlc.simulation.regression import Regression, squared_norms
from jlc.simulation.setups import Data, Layout, Setup
from jlc.simulation.variates import normal, normal_entries

FEWEST_TEST_ROWS = 512
_LINK_POINTS = 2048
_LINK_REACH = 12
"""The teacher's output is followed out to so many standard deviations."""


class Keys(NamedTuple):
    """For the draws of a trial that follow its teacher and network."""

    training_rows: Array
    test_rows: Array
    batches: Array


class Trial(NamedTuple):
    """One draw of a teacher and a network."""

    data: Data
    """With this trial's teacher."""
    layers: tuple[RandomLayer, ...]
    keys: Keys

    @staticmethod
    def draw(key: Array, setup: Setup, layout: Layout) -> "Trial":
        rows_key, teacher_key, *layer_keys, test_key, batch_key = jax.random.split(key, 4 + len(setup.layers))
        # Traced numbers that are not valid become harmless, with NaN derivatives.
        teacher = mark(setup.data.teacher, setup.valid, 1.0)
        noise_variance = mark(setup.data.noise_variance, setup.valid, 1.0)
        if layout.random_teacher:
            teacher = teacher * normal(teacher_key, 1, teacher.size)[0]
        return Trial(
            data=setup.data._replace(teacher=teacher, noise_variance=noise_variance),
            layers=tuple(map(RandomLayer, layer_keys, setup.layers, layout.depths)),
            keys=Keys(rows_key, test_key, batch_key),
        )

    def nonlinear_depth(self) -> int:
        """How many layers lie at or below the last nonlinear one."""
        return nonlinear_depth([layer.units for layer in self.layers])

    def rank(self) -> Array:
        """The rank of the features on infinitely many rows, or with nonlinear layers a bound on it."""
        ranks = [(self.data.scale > 0).sum(), *(layer.units.rank() for layer in self.layers)]
        return jnp.array(ranks[self.nonlinear_depth() :]).min()

    def noiseless_labels(self, signal: Floats) -> Floats:
        """From the teacher's outputs w·x/√dim."""
        return signal if self.data.link is None else elementwise(self.data.link, jnp.asarray(signal))

    def labels(self, signal: Array, variates: Array, key: Array) -> Floats:
        """From the teacher's outputs, a standard normal variate for each, and the key of their rows."""
        deviations = standard_deviations(self.data.noise_variance)
        if (outliers := self.data.outliers) is not None:
            is_outlier = _coin_flips(key, outliers.share, len(signal))
            deviations = jnp.where(is_outlier, standard_deviations(outliers.variance), deviations)
        labels = self.noiseless_labels(signal) + deviations * variates
        if isinstance(self.data.classes, Binary):
            return jnp.where(labels > self.data.classes.threshold, 1.0, -1.0)
        return labels

    def training_rows(self, key: Array, count: int) -> tuple[Array, Floats]:
        """Inputs x/√dim from the training distribution, and their noisy labels."""
        table = normal(key, count, self.data.teacher.size + 1)
        scale = self._scale_of_every_direction()
        inputs = table[:, :-1] * scale
        if isinstance(self.data.classes, Clusters):
            labels = jnp.where(_coin_flips(key, self.data.classes.share, count), 1.0, -1.0)
            return inputs + labels[:, None] * scale**2 * self.data.teacher, labels
        return inputs, self.labels(matmul(inputs, self.data.teacher), table[:, -1], key)

    def test_rows(self, count: int) -> tuple[Array, Floats]:
        """Inputs x/√dim from the test distribution, and their noiseless labels."""
        variates = normal(self.keys.test_rows, count, self.data.teacher.size)
        if self.data.test is None:
            inputs = variates * self.data.scale
            teacher = self.data.teacher
        else:
            inputs = matmul(variates, self.data.test.root)
            teacher = self.data.teacher + self.data.test.teacher_change
        return inputs, self.noiseless_labels(matmul(inputs, teacher))

    def target(self) -> Floats:
        """The teacher in whitened coordinates."""
        return self.data.scale * self.data.teacher[: self.data.scale.size]

    def test_target(self) -> Floats:
        """The test teacher in the test distribution's whitened coordinates."""
        if self.data.test is None:
            return self.target()
        return matmul(self.data.test.root, self.data.teacher + self.data.test.teacher_change)

    def linear_part(self, variance: Array) -> tuple[Array | float, Array | float]:
        """The slope a of the link on a Gaussian signal t of this variance, and the mean square that a·t leaves.

        A linear predictor u·z of labels link(t), with t = target·z, has the error ‖u − a·target‖² + E(link(t) − a·t)².
        The averages over t are sums on an even grid. Its offset is random, so that even a step leaves no bias.
        """
        if self.data.link is None:
            return 1.0, 0.0
        offset = jax.random.uniform(self.keys.test_rows, dtype=np.float32).astype(float)
        spacing = 2 * _LINK_REACH / _LINK_POINTS
        z = spacing * (jnp.arange(_LINK_POINTS) + offset) - _LINK_REACH
        weights = spacing * jnp.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        deviation = standard_deviations(variance)
        values = self.noiseless_labels(deviation * z)
        along = matmul(values * z, weights)
        return divide(along, deviation, variance > 0), matmul((values - along * z) ** 2, weights)

    def weight_product(self) -> Floats:
        """The product F of a linear network's weights, with a row for every direction, or a diagonal of ones."""
        return propagate(self.layers, jnp.ones(self.data.teacher.size))

    def mixing(self, product: Floats) -> Floats:
        """The mixing matrix of a `weight_product`, or its diagonal."""
        scale = self.data.scale
        return scale if product.ndim == 1 else scale[:, None] * product[: scale.size]

    def _scale_of_every_direction(self) -> Array:
        return jnp.pad(self.data.scale, (0, self.data.teacher.size - self.data.scale.size))


def _coin_flips(key: Array, probability: Floats, count: int) -> Array:
    """One for each of the rows that were drawn with this key."""
    return jax.random.uniform(jax.random.fold_in(key, 1), (count,), np.float32) < probability


def count_test_rows(training_rows: int) -> int:
    """How many fresh rows measure the error of a nonlinear network."""
    return max(training_rows, FEWEST_TEST_ROWS)


def draw(key: Array, setup: Setup, layout: Layout) -> tuple[Regression, Floats]:
    """A trial as a regression, and the test predictions that would have the least error."""
    trial = Trial.draw(key, setup, layout)
    if trial.nonlinear_depth():
        return _nonlinear_regression(trial, layout.rows)

    span = trial.layers[0].units.deviations.size if trial.layers else layout.rows
    if trial.data.test is None and is_reducible(trial.data.scale.size, span):
        problem, truth = _reduced_regression(trial, layout.rows)
    else:
        problem = _linear_regression(trial, layout.rows)
        truth = trial.test_target()
    slope, unlearnable = trial.linear_part(squared_norms(truth))
    return problem._replace(unlearnable=unlearnable), slope * truth


def _nonlinear_regression(trial: Trial, rows: int) -> tuple[Regression, Floats]:
    """The regression's inputs are the outputs of the last nonlinear layer, and any layers above make its mixing."""
    lower = trial.layers[: trial.nonlinear_depth()]
    upper = trial.layers[trial.nonlinear_depth() :]
    inputs, labels = trial.training_rows(trial.keys.training_rows, rows)
    test_inputs, truth = trial.test_rows(count_test_rows(rows))
    outputs = propagate(lower, jnp.vstack([inputs, test_inputs]))

    is_live = jnp.arange(outputs.shape[1]) < lower[-1].units.rank()
    mixing = propagate(upper, is_live.astype(float))
    root = len(truth) ** 0.5
    return Regression(
        outputs[:rows], labels, mixing, trial.rank(), test=jnp.asarray(outputs[rows:]) / root
    ), truth / root


def _linear_regression(trial: Trial, rows: int) -> Regression:
    table = normal(trial.keys.training_rows, rows, trial.data.scale.size + 1)
    inputs = table[:, :-1]
    labels = trial.labels(matmul(inputs, trial.target()), table[:, -1], trial.keys.training_rows)
    if trial.data.test is None:
        return Regression(inputs, labels, propagate(trial.layers, trial.data.scale), trial.rank())
    product = trial.weight_product()
    test, hidden_variance = _shifted_test(trial, trial.data.test.root, product)
    return Regression(inputs, labels, trial.mixing(product), trial.rank(), test, hidden_variance)


def _shifted_test(trial: Trial, root: Floats, product: Floats) -> tuple[Array, Array]:
    """The matrix from whitened weights to test predictions, and the prior variance that no training row can reduce."""
    seen = trial.data.scale.size
    test = jnp.asarray(root[:, :seen])
    unseen = root[:, seen:]
    if unseen.size and trial.layers:
        # A fit's readout lies in the span of the seen directions' rows of F, so their weights fix the others'.
        left, singular, right = thin_svd(product[:seen])
        kept = jnp.arange(singular.size) < trial.rank()
        unseen = matmul(unseen, product[seen:])
        along = matmul(unseen, right.T) * kept
        test += matmul(divide(along, singular, kept), left.T)
        unseen -= matmul(along, right)
    return test / trial.data.scale, squared_norms(unseen.ravel())


def _reduced_regression(trial: Trial, rows: int) -> tuple[Regression, Array]:
    """The same draws as `_linear_regression`, and their target, in fewer coordinates."""
    dim = trial.data.scale.size
    width = trial.layers[0].units.deviations.size if trial.layers else None

    def inputs_at(columns: Array) -> Array:
        return normal_entries(trial.keys.training_rows, dim + 1, jnp.arange(rows)[:, None], columns)

    def weights_at(coordinates: Array, units: Array) -> Array:
        first = trial.layers[0]
        deviations = first.units.deviations
        return normal_entries(first.key, deviations.size, coordinates, units) * deviations[units]

    source = Source(trial.data.scale, trial.target(), inputs_at, weights_at, rows, width)
    inputs, mixing, target, hidden_variance = reduced(source)
    if trial.layers:
        mixing = propagate(trial.layers[1:], trial.layers[0].repeats(mixing))
    labels = trial.labels(matmul(inputs, target), inputs_at(jnp.array([dim]))[:, 0], trial.keys.training_rows)
    return Regression(inputs, labels, mixing, trial.rank(), hidden_variance=hidden_variance), target
