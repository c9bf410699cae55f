"""Nonlinear layers, a shift, a link and training, searched together and compared with grids of `predict`."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jlc
from jlc import SGD, GradientFlow, Layer, RandomFeatures, Task
from jlc.cli.app import main
from jlc.numerics.records import Rule, broadcast
from jlc.problem.checks import NON_NEGATIVE
from jlc.problem.training import Training
from jlc.theory.linear import LinearSolver

pytestmark = pytest.mark.slow
VALUES = np.array([2, 1, 0.5, 0.2])
TASK = Task(200, jlc.Empirical(VALUES), noise_variance=0.1, test=jlc.Shift(VALUES[::-1])).with_link("tanh")


def relus(width, ridge=0.0, training=None):
    return RandomFeatures([Layer(width, activation="relu")], ridge, training=training)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("model", "over"),
    [
        (lambda ridge: relus(300, ridge), {"ridge": (1e-3, 1e3)}),
        (lambda steps: relus(300, training=SGD(steps, 1, 8)), {"steps": (1, 1e6)}),
    ],
)
def test_optimize_finds_the_least_of_a_grid(model, over):
    ((name, (low, high)),) = over.items()
    best = jlc.optimize(TASK, model(1), 250, over=over, metric="test_error")
    errors = np.asarray(jlc.predict(TASK, model(np.geomspace(low, high, 200)), 250).test_error)
    assert best.at_bound[name] == 0
    assert 1 - 1e-4 < best.value / errors.min() <= 1


@pytest.mark.exhaustive
@pytest.mark.parametrize("training", [None, GradientFlow(3e4)])
def test_samples_needed_is_where_a_grid_last_misses(training):
    model = relus(300, 1e-3, training)
    sizes = np.geomspace(10, 1e6, 200)
    errors = np.asarray(jlc.predict(TASK, model, sizes).excess_error)
    target = 0.8 * errors.max()
    assert errors[0] < target
    needed = jlc.samples_needed(TASK, model, target, metric="excess_error")
    last = np.flatnonzero(errors > target)[-1]
    assert sizes[last] < needed < sizes[last + 1]
    assert_allclose(jlc.predict(TASK, model, needed).excess_error, target, rtol=1e-9)


@pytest.mark.exhaustive
def test_the_command_stops_relus_early_under_a_shift(tmp_path):
    for name, values in ("train", VALUES), ("test", VALUES[::-1]):
        np.savetxt(tmp_path / f"{name}.txt", values)
    files = f"--spectrum {tmp_path}/train.txt --test-spectrum {tmp_path}/test.txt --output {tmp_path}/best.csv"
    flags = "--dim 200 --noise-variance 0.1 --width 300 --activation relu --samples 250 --over time=1:1e6"
    assert main(f"optimize {files} {flags} --metric test_error".split()) == 0
    task = Task(200, jlc.Empirical(VALUES), noise_variance=0.1, test=jlc.Shift(VALUES[::-1]))
    errors = jlc.predict(task, relus(300, training=GradientFlow(np.geomspace(1, 1e6, 200))), 250).test_error
    best = pd.read_csv(tmp_path / "best.csv", index_col="name")["best"]
    assert 1 - 1e-4 < best["test_error"] / errors.min() <= 1


@pytest.mark.exhaustive
def test_a_layer_that_is_best_left_out_spoils_no_derivative():
    """A narrow layer has no derivative in its depth at 0. Without it, and with endless samples, the error is known."""

    def least_error(teacher):
        model = RandomFeatures([20], training=GradientFlow(50))
        best = jlc.optimize(Task(100, teacher=teacher), model, np.inf, over={"depth": (0, 3)}, metric="excess_error")
        return best.value, best.model.layers[0].depth

    (value, depth), slope = jax.jit(jax.value_and_grad(least_error, has_aux=True))(2.0)
    assert_array_equal(depth, 0)
    assert_allclose([value, slope], 4 * np.exp(-1), rtol=1e-8)


class Damped(Training):
    clock: ClassVar[str] = "steps"
    steps: float = broadcast(rule=NON_NEGATIVE)
    momentum: float = broadcast(rule=Rule("from 0 to under 1", lambda x: (x >= 0) & (x < 1)))


@dataclass(frozen=True)
class DampedSolver(LinearSolver):
    """It is known only while a test gives it its requirements."""


def test_a_new_optimiser_has_its_fields_varied(monkeypatch):
    def metric(task, model, n_samples):
        return 1 / model.training.steps + (jnp.log(model.training.momentum) + 1) ** 2

    def optimize(momenta):
        over = {"momentum": momenta, "steps": (1, 1e6)}
        model = jlc.Linear(training=Damped(1, 0))
        return jlc.optimize(Task(10), model, 5, over=over, metric=metric, cost="training", budget=5000).model.training

    monkeypatch.setattr(DampedSolver, "requires", frozenset({"Damped"}))
    best = optimize((0, 0.99))
    assert_allclose([best.steps, best.momentum], [100, np.exp(-1)], rtol=1e-6)
    with pytest.raises(ValueError, match="bounds on momentum must be from 0 to under 1, got 1"):
        optimize((0, 1))
