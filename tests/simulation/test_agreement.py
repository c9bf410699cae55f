"""`predict` against `simulate`: one table, through one helper.

The theory is the limit of large sizes at fixed ratios, so a simulated mean is off by a share c/p at p samples.
A row holds if the two differ by no more than four standard errors and that bias, or by the share that it states.
"""

from typing import NamedTuple

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_array_less
from tiers import exhaustive_except

import jlc
from jlc import (
    SGD,
    Empirical,
    GradientFlow,
    Isotropic,
    Layer,
    LearnedFeatures,
    Linear,
    PowerLaw,
    RandomFeatures,
    Shift,
    Task,
)


class Case(NamedTuple):
    """Rows of the same sizes share compiled code, whatever their numbers and spectra."""

    task: Task
    model: object
    n_samples: tuple = (24, 72, 240)
    bias: float = 3
    """The c of the relative bias c/p."""
    trials: int = 200
    metrics: tuple = ("excess_error", "gibbs_error", "train_error")
    within: float | None = None
    """The greatest relative gap, sampling error included."""
    points: float | None = None
    """The same for rates, as a plain difference."""


def assert_agreement(case, request):
    problem = case.task, case.model, case.n_samples
    theory = jlc.predict(*problem)
    if case.within or case.points:
        # These trials take longer to run than to compile, so they are optimised.
        request.getfixturevalue("optimised")
    result = jlc.simulate(jax.random.key(0), *problem, trials=case.trials)
    assert_array_equal(result.failed, 0)
    for metric in case.metrics:
        expected = getattr(theory, metric)
        mean = getattr(result, metric)
        error = getattr(result, f"{metric}_se")
        # Training errors are 0 where the samples are interpolated.
        rounding = 0 if theory.test_error is None else 1e-12 * theory.test_error
        if metric.endswith("rate"):
            allowed = np.full(expected.shape, case.points)
            greatest_error = allowed / 2
        elif case.within is None:
            greatest_error = 0.04 * expected
            allowed = 4 * error + case.bias / np.asarray(case.n_samples) * expected
        else:
            allowed = case.within * expected
            greatest_error = allowed / 2
        assert_array_less(error, greatest_error + rounding, f"{metric} needs more trials to be a sharp test")
        assert_array_less(abs(mean - expected), allowed + rounding, f"{metric} is {mean} and not {expected}")


DIM, RIDGES, MODES = 144, np.c_[[0, 0.3]], np.arange(1.0, 1001)
TWO_LEVELS = Empirical([4, 0.25], [1, 3])
WHITE = Task(DIM, Isotropic(2), 1, 0.25)
POWER_LAW = Task(DIM, Empirical(PowerLaw(1.2, 0.05).eigenvalues(DIM)), 1, 0.25)
WEAK_TEACHER = Task(DIM, TWO_LEVELS, [0.5, 2], 0.25)
SINGULAR = Task(96, Empirical([2, 0]), None, 0.25)
KERNEL = Task.from_kernel(MODES**-1.2, MODES**-1.5, 0.05)
BOTTLENECK = RandomFeatures([48, Layer(128, TWO_LEVELS, depth=2)], RIDGES, 2)
COUPLED = Shift([[1, 0.6], [0.6, 2]], [1.5, -1], 0.1)
SHIFTED, UNSEEN = (Task(DIM, Empirical([2, weak]), [1, 2], 0.25, COUPLED) for weak in (0.25, 0))

# The first sample count is overparameterised, and the last is bottlenecked or overdetermined.
CASES = {
    "isotropic, linear": Case(WHITE, Linear(RIDGES, 2)),
    "weak teacher, linear": Case(WEAK_TEACHER, Linear(RIDGES, 2)),
    "singular covariance, random teacher": Case(SINGULAR, Linear(RIDGES), (24, 120)),
    "isotropic, wide layer": Case(WHITE, RandomFeatures([192], RIDGES, 2)),
    "power law, wide structured layer": Case(POWER_LAW, RandomFeatures([Layer(192, TWO_LEVELS)], RIDGES, 2)),
    "isotropic, bottleneck under two layers": Case(WHITE, BOTTLENECK),
    "power law, learned": Case(POWER_LAW, LearnedFeatures([96, 96], 0, 4), trials=100),
    "weak teacher, learned with a ridge": Case(WEAK_TEACHER, LearnedFeatures([96, 96], 0.3, 4), (24, 72), trials=100),
    "many modes, linear": Case(KERNEL, Linear(RIDGES), (24, 48)),
    "many modes, bottleneck": Case(KERNEL, RandomFeatures([48], RIDGES), (24, 120)),
    "endless power law, cut": Case(Task.from_power_law(1.2, 1.5, 0.05, 1000), Linear(RIDGES), (24, 48)),
    "shifted variances, random teacher": Case(Task(DIM, TWO_LEVELS, None, 0.25, Shift([1, 2])), Linear(RIDGES, 2)),
    "shifted covariance and teacher, bottleneck": Case(SHIFTED, RandomFeatures([48], RIDGES, 2)),
    "shifted into unseen directions, learned": Case(UNSEEN, LearnedFeatures([96, 96], 0, 4), (24, 240), trials=100),
    "shifted into unseen directions": Case(UNSEEN, RandomFeatures([192], RIDGES, 2), (24, 240)),
}


def trained(task, layers, training, n_samples=(400,), trials=100):
    model = RandomFeatures(layers, 0.3, training=training)
    return Case(task, model, n_samples, trials=trials, metrics=("excess_error", "train_error"), within=0.05)


def converged(task, layers):
    return Case(task, RandomFeatures(layers, 0.1), (100, 500), trials=100, within=0.05)


def deep(activation, scale):
    model = RandomFeatures([Layer(200, Isotropic(scale), np.c_[[1, 2, 3]], activation)], 0.1)
    task = Task(200, Empirical([1.5, 0.5]), 1, 0.25)
    return Case(task, model, (100, 400), trials=60, metrics=("excess_error", "gibbs_error"), within=0.04)


def noiseless(eigenvalues, layer, n_samples):
    """Much of the error comes from the varying norm of the inputs. The equivalence ratio is below 0.1."""
    task = Task(eigenvalues.size, Empirical(eigenvalues / eigenvalues.mean()), teacher=1)
    return Case(task, RandomFeatures([layer]), n_samples, trials=40, metrics=("excess_error",), within=0.15)


PLAIN = Task(200, Empirical([1.5, 0.5]), [1, 2], 0.25)
MOVED = Task(200, Empirical([1.5, 0.5]), [1, 2], 0.25, COUPLED)
RELU = Layer(300, Isotropic(2), activation="relu")
TANH = Layer(300, activation="tanh")
FLOW = GradientFlow([30, 300, 3000])
# Descent runs at about half of its largest rate or less, since single draws scatter around that.
DESCENT = SGD([10, 100, 1000], 3)
BATCHES = SGD([20, 200, 1500], 1.5, 4)

CASES |= {
    "flow": trained(WEAK_TEACHER, [96], GradientFlow([10, 100, 1e4]), 240),
    "descent": trained(WEAK_TEACHER, [96], SGD([1, 15, 300], 12), 240),
    "one pass": trained(WEAK_TEACHER, [96], SGD([10, 100, 600], 1.5, 2), np.inf),
    "many passes": trained(WEAK_TEACHER, [96], SGD([10, 100, 600], 1.5, 2), 240),
    "one to three ReLU layers": deep("relu", 2),
    "one to three tanh layers": deep("tanh", 1),
    "ReLU, shift": converged(MOVED, [RELU]),
    "tanh, shift": converged(MOVED, [TANH]),
    "ReLU, flow": trained(PLAIN, [RELU], FLOW),
    "ReLU, descent": trained(PLAIN, [RELU], DESCENT),
    "ReLU, many passes": trained(PLAIN, [RELU], BATCHES),
    "ReLU, one pass": trained(PLAIN, [RELU], BATCHES, np.inf, trials=150),
    "shift, flow": trained(MOVED, [300], FLOW),
    "shift, descent": trained(MOVED, [300], SGD([2, 20, 200], 15)),
    "shift, many passes": trained(MOVED, [300], BATCHES),
    "link": converged(PLAIN.with_link("relu"), [300]),
    "link, ReLU": converged(PLAIN.with_link("relu"), [RELU]),
    "link, shift": converged(MOVED.with_link("tanh"), [300]),
    "link, many passes": trained(PLAIN.with_link("relu"), [300], BATCHES),
    "link, ReLU, shift, many passes": trained(MOVED.with_link("relu"), [RELU], BATCHES, trials=320),
    "no noise, one wide erf layer": noiseless(np.ones(60), Layer(2000, activation="erf"), (120, 340)),
    "no noise, erf bottleneck": noiseless(np.ones(60), Layer(200, activation="erf"), (100, 600)),
    "no noise, one to three tanh layers": noiseless(
        MODES[:100] ** -0.5, Layer(400, depth=np.c_[[1, 2, 3]], activation="tanh"), (60, 200)
    ),
}


def classified(task, layers, loss, intercept=True, ridge=0.1, trials=24):
    model = RandomFeatures(layers, ridge, loss=loss, intercept=intercept)
    return Case(task, model, (150, 600), trials=trials, metrics=("error_rate", "train_error_rate"), points=0.01)


UNEQUAL = PLAIN.binary(0.5)
SPOILT = PLAIN.with_outliers(0.1, 10)
CLUSTERS = Task.from_clusters(np.repeat([1.5, 0.5], 100), np.full(200, 0.08), share=0.3)

CASES |= {
    "logistic": classified(UNEQUAL, [300], "logistic"),
    "logistic, no ridge": classified(UNEQUAL, [300], "logistic", ridge=0),
    "hinge": classified(UNEQUAL, [300], "hinge"),
    "squared hinge": classified(UNEQUAL, [300], "squared_hinge"),
    "squared loss on classes": classified(UNEQUAL, [300], "squared"),
    "Huber loss on classes": classified(UNEQUAL, [300], jlc.Huber(0.5)),
    "logistic, ReLU, no intercept": classified(UNEQUAL, [RELU], "logistic", intercept=False),
    "hinge, tanh, outliers": classified(SPOILT.binary(), [TANH], "hinge", intercept=False),
    "logistic, clusters": classified(CLUSTERS, [], "logistic", ridge=10),
    "Huber, outliers": converged(SPOILT, [])._replace(
        model=Linear(0.1, loss=jlc.Huber(0.7)),
        n_samples=(400, 800),
        metrics=("excess_error", "train_error", "test_loss", "train_loss"),
    ),
    "squared, outliers": converged(SPOILT, [300])._replace(trials=400),
    **{
        f"{name} schedule, momentum": trained(PLAIN, [300], SGD([30, 200, 300], 0.3, 4, 0.9, name, 300), np.inf)
        for name in ("constant", "linear", "cosine", "trapezoid")
    },
    "link, ReLU, cosine schedule, momentum": trained(
        PLAIN.with_link("relu"), [RELU], SGD([30, 300, 600], 0.2, 4, 0.9, "cosine", 600), np.inf, trials=300
    ),
    "ReLU tangent kernel on the sphere": Case(
        Task.from_sphere(jlc.kernels.relu_ntk(3), 20, [0, 0.5, 0.5], 0.05),
        Linear(np.c_[[0, 0.5]]),
        (15, 60, 200, 600),
        within=0.07,
    ),
    "outliers, many passes": trained(SPOILT, [300], BATCHES),
}
ONE_OF_EACH_KIND = (
    "singular covariance, random teacher",
    "power law, learned",
    "shifted variances, random teacher",
    "many passes",
    "one to three ReLU layers",
    "logistic",
    "cosine schedule, momentum",
)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", exhaustive_except(CASES, *ONE_OF_EACH_KIND))
def test_theory_agrees_with_simulation(name, request):
    assert_agreement(CASES[name], request)
