"""Mixes of layers, shifts, links and optimisers, against the experiment written out in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_array_less

import jlc
from jlc import SGD, Empirical, GradientFlow, Isotropic, Layer, RandomFeatures, Shift, Task
from jlc.numerics.records import broadcast
from jlc.problem.training import Training

pytestmark = pytest.mark.exhaustive
KEY = jax.random.key(0)
TRIALS = 2000
SAMPLES = 12
RIDGE = 0.3
STEPS = [2, 9]

VARIANCES = np.array([0.5, 2, 0, 1])
TEACHER = np.array([1, -1, 2, 0.5])
NOISE = 0.2
TEST_COVARIANCE = np.array([[2, 0.5, 0.4, 0], [0.5, 1, 0, 0], [0.4, 0, 1, 0], [0, 0, 0, 0.3]])
TEST_TEACHER = np.array([1.5, -0.5, 1, 0.5])
TASK = Task(4, Empirical(VARIANCES), TEACHER, NOISE, Shift(TEST_COVARIANCE, TEST_TEACHER)).with_link(jnp.sin)


class Adam(Training):
    """Unlike descent, it has a memory, depends on the basis of the readout, and reads its total number of steps."""

    clock = "steps"
    steps: np.ndarray = broadcast()

    def __init__(self, steps):
        self.steps = np.asarray(steps, float)

    def optax(self, weight_decay):
        adam = optax.adam(lambda step: 0.3 * (1 - step / self.steps))
        return optax.chain(optax.add_decayed_weights(weight_decay), adam)


def gradient(features, labels, readout):
    residuals = np.einsum("tpn,tn->tp", features, readout) - labels
    return np.einsum("tpn,tp->tn", features, residuals) / labels.shape[1] + RIDGE / SAMPLES * readout


def converged(features, labels, random):
    gram = features.mT @ features + RIDGE * np.eye(features.shape[2])
    return [np.linalg.solve(gram, features.mT @ labels[..., None])[..., 0]]


def flow(features, labels, random):
    """Euler's steps, a thousandth of the time long."""
    readout = np.zeros((TRIALS, features.shape[2]))
    for _ in range(1000):
        readout -= 3 / 1000 * gradient(features, labels, readout)
    return [readout]


def batches(features, labels, random):
    readouts = [np.zeros((TRIALS, features.shape[2]))]
    for _ in range(max(STEPS)):
        rows = np.arange(TRIALS)[:, None], random.integers(SAMPLES, size=(TRIALS, 2))
        readouts.append(readouts[-1] - 0.1 * gradient(features[rows], labels[rows], readouts[-1]))
    return [readouts[steps] for steps in STEPS]


def adam(features, labels, random):
    def run(steps):
        readout, first, second = np.zeros((3, TRIALS, features.shape[2]))
        for step in range(steps):
            slope = gradient(features, labels, readout)
            first = 0.9 * first + 0.1 * slope
            second = 0.999 * second + 0.001 * slope**2
            direction = first / (1 - 0.9 ** (step + 1)) / (np.sqrt(second / (1 - 0.999 ** (step + 1))) + 1e-8)
            readout = readout - 0.3 * (1 - step / steps) * direction
        return readout

    return [run(steps) for steps in STEPS]


METHODS = {
    "converged": (None, converged),
    "flow": (GradientFlow(3), flow),
    "batches": (SGD(STEPS, 0.1, 2), batches),
    "a user's optimiser": (Adam(STEPS), adam),
}


def by_hand(is_nonlinear, find_readouts):
    """The excess and training errors of each readout, in each trial. Six units lie under five linear ones."""
    random = np.random.default_rng(0)
    lower = random.normal(size=(TRIALS, 4, 6)) * 2**0.5
    upper = random.normal(size=(TRIALS, 6, 5))

    def network(x):
        fields = x @ lower / 4**0.5
        hidden = np.maximum(fields, 0) if is_nonlinear else fields
        return hidden @ upper / 6**0.5 / 5**0.5

    x = random.normal(size=(TRIALS, SAMPLES, 4)) * VARIANCES**0.5
    labels = np.sin(x @ TEACHER / 4**0.5) + NOISE**0.5 * random.normal(size=(TRIALS, SAMPLES))
    test_x = random.multivariate_normal(np.zeros(4), TEST_COVARIANCE, (TRIALS, 100))
    test_labels = np.sin(test_x @ TEST_TEACHER / 4**0.5)

    def error(x, labels, readout):
        return ((np.einsum("tpn,tn->tp", network(x), readout) - labels) ** 2).mean(1)

    readouts = find_readouts(network(x), labels, random)
    return np.array([[error(*rows, readout) for readout in readouts] for rows in ((test_x, test_labels), (x, labels))])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("activation", [None, "relu"])
def test_a_link_under_a_shift(activation, method):
    training, find_readouts = METHODS[method]
    model = RandomFeatures([Layer(6, Isotropic(2), activation=activation), 5], RIDGE, training=training)
    result = jlc.simulate(KEY, TASK, model, [SAMPLES], trials=TRIALS)
    errors = by_hand(activation is not None, find_readouts)

    assert_array_equal(result.failed, 0)
    expected = errors.mean(-1)
    spread = np.hypot(errors.std(-1) / TRIALS**0.5, [result.excess_error_se, result.train_error_se])
    assert_array_less(spread, 0.04 * expected)
    assert_array_less(abs(np.array([result.excess_error, result.train_error]) - expected), 4 * spread)


def test_a_power_law_takes_a_test_and_an_array_of_dims():
    """With no steps taken, the error is the whole power of the test labels."""
    untrained = jlc.Linear(training=SGD(0, 0.1))
    j = np.arange(1.0, 7)
    shifted = Task.from_power_law(1.5, 2, 0.1, 6, Shift(covariance=1 / j, noise_variance=0.3))
    assert_allclose(jlc.simulate(KEY, shifted, untrained, 4, trials=1).test_error, (j**-1.5).sum() + 0.3)
    grid = Task.from_power_law(1.5, 2, 0.1, [3, 6], Shift(noise_variance=0.3))
    assert_allclose(jlc.simulate(KEY, grid, untrained, 4, trials=1).test_error, np.cumsum(j**-2)[[2, 5]] + 0.3)


def test_a_nonlinear_network_has_no_gradient_over_infinite_samples():
    model = RandomFeatures([Layer(6, activation="relu")], training=GradientFlow(1))
    with pytest.raises(ValueError, match="give a finite n_samples, or a batch_size"):
        jlc.simulate(KEY, Task(4), model, np.inf)
