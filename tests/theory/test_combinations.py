"""Every cell of the manual's table of what combines.

Each feature is given in a form that changes nothing, so the answer must be that of the method without it.
"""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlc
from jlc.theory.solver import Feature

TABLE = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "combinations.py"))
METHODS = {
    (): lambda layers: jlc.RandomFeatures(layers, 0.1),
    ("LearnedFeatures",): lambda layers: jlc.LearnedFeatures(layers, 0.1),
    ("GradientFlow",): lambda layers: jlc.RandomFeatures(layers, 0.1, training=jlc.GradientFlow(30)),
    ("SGD",): lambda layers: jlc.RandomFeatures(layers, 0.1, training=jlc.SGD(30, 1)),
    ("SGD", "a batch_size"): lambda layers: jlc.RandomFeatures(layers, training=jlc.SGD(30, 1, 4)),
    ("SGD", Feature.SCHEDULE): lambda layers: jlc.RandomFeatures(layers, training=jlc.SGD(30, 1, 4, 0.5, "cosine")),
    (Feature.LOSS,): lambda layers: jlc.RandomFeatures(layers, 0.1, loss=jlc.Huber(1)),
}
VALUES = [2, 0.5]
SIZES = [60, 400]


def identity(x):
    return x


def excess_error(method, feature=None):
    shift = jlc.Shift(VALUES) if feature == Feature.SHIFT else None
    task = jlc.Task(100, jlc.Empirical(VALUES), [1, 2], 0.25, shift)
    if feature == Feature.LINK:
        task = task.with_link(identity)
    model = METHODS[method]([jlc.Layer(150, activation=identity if feature == Feature.NONLINEAR else None)])
    sizes = np.inf if Feature.SCHEDULE in method else SIZES
    if feature == Feature.PARTS:
        return jlc.decompose(task, model, sizes).ensemble_error(1)
    prediction = jlc.predict(task, model, sizes)
    if feature != Feature.POSTERIOR:
        return prediction.excess_error
    if prediction.gibbs_error is None:
        return jlc.samples_needed(task, model, 1, metric="gibbs_error")
    return prediction.gibbs_error


def cells(taken):
    return [
        pytest.param(method, feature, id=f"{' with '.join(method) or 'fit'}, {feature}")
        for method, row in TABLE["cells"]().items()
        for feature in row
        if row[feature] == taken
    ]


def test_the_manual_has_the_table_of_the_declarations():
    assert TABLE["table"]() in TABLE["PAGE"].read_text(encoding="utf-8"), "run python docs/combinations.py"


@pytest.mark.exhaustive
@pytest.mark.parametrize(("method", "feature"), cells(True))
def test_what_the_table_allows_runs(method, feature):
    found = excess_error(method, feature)
    if feature == Feature.POSTERIOR:
        assert np.all(found > excess_error(method))
    else:
        assert_allclose(found, excess_error(method), rtol=1e-8, equal_nan=False)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "feature"), cells(False))
def test_what_the_table_refuses_is_refused_by_name(method, feature):
    with pytest.raises(ValueError, match=f"{feature}.* does not cover|does not cover .*{feature}"):
        excess_error(method, feature)
