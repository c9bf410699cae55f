"""A varied learning rate stays where at most 1 in 100 real runs diverge. The runs are plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jlc
from jlc import SGD, Empirical, Layer, Linear, RandomFeatures, Task

pytestmark = pytest.mark.exhaustive
RATES = {"learning_rate": (1e-6, 1e15)}
STEEP = np.arange(1.0, 31) ** -3
WHITE = np.ones(30)
SPIKE = np.append(1, np.full(29, 0.08))


def slowness(task, model, n_samples):
    return 1 / model.training.learning_rate


def largest_rate(values, n_samples, layers=(), batch_size=None):
    """The upper bound of a search. A layer is the variances of its units, and its depth."""
    layers = [Layer(len(variances), Empirical(variances), depth) for variances, depth in layers]
    model = RandomFeatures(layers, training=SGD(1, 1, batch_size))
    best = jlc.optimize(Task(len(values), Empirical(values)), model, n_samples, over=RATES, metric=slowness)
    assert_array_equal(best.at_bound["learning_rate"], 1)
    return np.asarray(best.model.training.learning_rate)


def draw_features(runs, values, n_samples, layers=()):
    random = np.random.default_rng(0)
    features = random.normal(size=(runs, n_samples, len(values))) * np.sqrt(values / len(values))
    for variances, depth in layers:
        for _ in range(depth):
            weights = random.normal(size=(runs, features.shape[-1], len(variances)))
            features = features @ (weights * np.sqrt(variances / len(variances)))
    return features


def edges_of_descent(features):
    """For each run, the rate above which descent on all the samples diverges."""
    return 2 * features.shape[1] / np.linalg.eigvalsh(features @ features.mT)[:, -1]


def test_descent_with_few_samples_ends_at_its_bound():
    task = Task.from_kernel(STEEP, 1 / np.arange(1.0, 31))
    best = jlc.optimize(task, Linear(training=SGD(1000, 1)), 30, over=RATES, metric="excess_error")
    assert best.at_bound["learning_rate"] == 1
    assert np.mean(edges_of_descent(draw_features(4000, 30 * STEEP, 30)) < best.model.training.learning_rate) <= 0.01


@pytest.mark.parametrize(
    ("values", "n_samples", "layers"),
    [
        (STEEP, 5, [(WHITE, 0)]),
        (WHITE, 30, [(WHITE, 0)]),
        (np.ones(300), 6, [(WHITE, 0)]),
        (STEEP, 40, [(np.ones(8), 1)]),
        (WHITE, 20, [(WHITE, 4)]),
        (WHITE, 60, [(SPIKE, 1)]),
        (STEEP, 30, [(STEEP, 1)]),
    ],
)
def test_the_margin_of_descent_is_enough_and_not_much_more(values, n_samples, layers):
    edges = edges_of_descent(draw_features(4000, values, n_samples, layers))
    assert 0.6 < largest_rate(values, n_samples, layers) / np.quantile(edges, 0.01) <= 1


@pytest.mark.parametrize(
    ("values", "n_samples", "batch_size"), [(STEEP, 20, 1), (STEEP, 20, 20), (WHITE, 8, 1), (np.ones(100), 20, 4)]
)
def test_the_margin_of_batches_is_enough(values, n_samples, batch_size):
    rate = largest_rate(values, n_samples, batch_size=batch_size)
    features = draw_features(1000, values, n_samples)
    kernels = features @ features.mT
    random = np.random.default_rng(1)
    runs = np.arange(len(features))[:, None]
    residuals = features.sum(2) + 0.3 * np.sqrt(values.mean()) * random.normal(size=features.shape[:2])
    most = 1000 * (residuals**2).sum(1)
    diverged = np.zeros(len(features), bool)
    for _ in range(1500):
        batch = random.integers(n_samples, size=(len(features), batch_size))
        residuals -= rate / batch_size * np.einsum("rb,rbp->rp", residuals[runs, batch], kernels[runs, batch])
        diverged |= (residuals**2).sum(1) > most
        residuals[diverged] = 0
    assert diverged.mean() <= 0.01


def test_the_margin_vanishes_for_large_problems():
    """White data has the edge of Marchenko and Pastur."""
    sizes = np.array([1e4, 1e8])
    best = jlc.optimize(Task(sizes), Linear(training=SGD(1, 1)), sizes, over=RATES, metric=slowness)
    margins = 1 - best.model.training.learning_rate / (sizes / 2)
    assert np.all((margins > 0) & (margins < 1 / np.sqrt(sizes)))


def test_a_range_of_rates_that_is_only_stable_on_average_is_refused():
    with pytest.warns(RuntimeWarning, match="least learning rate in over"):
        over = {"learning_rate": (np.array([1, 4.9]), 100)}
        best = jlc.optimize(Task([10, 10]), Linear(training=SGD(1, 1)), 10, over=over, metric=slowness)
    assert_array_equal(best.status, [jlc.Status.OK, jlc.Status.UNSTABLE])


def test_sizes_do_not_shrink_to_where_a_fixed_rate_diverges():
    def cheapness(task, model, n_samples):
        return n_samples

    model = Linear(training=SGD(1, np.array([1.5, 2.1])))
    with pytest.warns(RuntimeWarning, match="1 of 2 results are NaN .* at this learning rate"):
        best = jlc.optimize(Task.from_kernel(STEEP, STEEP), model, 1, over={"n_samples": (1, 1e4)}, metric=cheapness)
    assert best.at_bound["n_samples"][0] == -1
    edges = edges_of_descent(draw_features(4000, 30 * STEEP, int(np.ceil(best.n_samples[0]))))
    assert 0.001 < np.mean(edges < 1.5) <= 0.01


@pytest.mark.parametrize(("n_samples", "widths"), [(12, [40, 40]), (100, [40, 12])])
def test_the_margin_of_relus_is_enough(n_samples, widths):
    model = RandomFeatures([Layer(width, activation="relu") for width in widths], training=SGD(1, 1))
    best = jlc.optimize(Task(30), model, n_samples, over=RATES, metric=slowness)
    random = np.random.default_rng(0)
    features = random.normal(size=(2000, n_samples, 30))
    for width in widths:
        inputs = features.shape[-1]
        features = np.maximum(features @ random.normal(size=(2000, inputs, width)) / np.sqrt(inputs), 0)
    edges = edges_of_descent(features / np.sqrt(widths[-1]))
    assert 0.3 < best.model.training.learning_rate / np.quantile(edges, 0.01) <= 1
