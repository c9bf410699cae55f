"""What compiles, and what stays compiled."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlc
from jlc.runtime import options
from jlc.runtime.calls import run
from jlc.runtime.compiling import MOST_PROGRAMS


def flat(length):
    return jlc.Task(100, jlc.Empirical(np.ones(length)))


def test_new_lengths_patterns_and_layers_share_one_kernel(compilations):
    jlc.predict(flat(3), jlc.RandomFeatures([200]), 50)
    compilations.clear()
    for length, widths, p in [
        (5000, [300], np.arange(1.0, 100)),
        (64, [300, 400], np.full(1000, 50.0)),
        (301, [np.c_[[200.0, 300]], 400, 500, 600], np.array([10.0, 20, 30])),
        (1, [np.arange(100.0, 110)], 50),
        (2, [300], np.zeros(0)),
    ]:
        result = jlc.predict(flat(length), jlc.RandomFeatures(widths), p)
        expected = (1 - p / 100) * (1 + sum(p / (n - p) for n in widths))
        assert_allclose(result.excess_error, expected, rtol=1e-12)
        assert result.kappa.shape == (*np.shape(expected), 1 + len(widths))
    for length in range(100, 130):
        jlc.predict(jlc.Task(100, jlc.Empirical(np.arange(1.0, length) ** -1.5)), jlc.RandomFeatures([200]), 50)
    assert not compilations


def test_many_points_come_back_in_their_places():
    p = np.linspace(1, 99, 20_001).reshape(3, -1)
    assert_allclose(jlc.predict(jlc.Task(100), jlc.Linear(), p).excess_error, 1 - p / 100, rtol=1e-12)


def test_layers_of_several_kinds_keep_their_order():
    layers = [
        jlc.Layer(100, jlc.Empirical([2, 2])),
        jlc.Layer(150, jlc.Isotropic(3)),
        jlc.Layer(250, jlc.Empirical([5])),
    ]
    assert_allclose(jlc.predict(jlc.Task(100), jlc.RandomFeatures(layers), 50).kappa, [1, 2, 6, 20])


@pytest.mark.slow
def test_a_new_lambda_with_the_same_body_does_not_compile(compilations):
    def best(dim, budget):
        options = {"cost": lambda model, p: model.layers[0].width * p, "budget": budget, "integer": True}
        found = jlc.optimize(
            jlc.Task(dim), jlc.RandomFeatures([60]), 50, over={"width": (51, 1e4)}, metric="excess_error", **options
        )
        return np.asarray(found.model.layers[0].width).tolist()

    assert best(100, 5025) == 100
    compilations.clear()
    assert [best(120, 7010), best(90, [4000, 6049])] == [140, [80, 120]]
    assert not compilations


def squared_lengths(matrix, rows):
    return ((matrix @ rows.T) ** 2).sum(0)


@pytest.mark.parametrize(("dtype", "count"), [(np.float64, 20_001), (np.float32, 40_001)])
def test_a_small_product_and_a_sum_are_right_over_many_rows(dtype, count):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(3, 3)).astype(dtype)
    rows = random.normal(size=(count, 3)).astype(dtype)
    expected = squared_lengths(matrix, rows)
    assert_allclose(run(squared_lengths, matrix, rows), expected, rtol=1e-4)
    swept = jlc.sweep(lambda scale: squared_lengths(scale.astype(dtype) * matrix, rows), {"scale": [1.0]})
    assert_allclose(swept.value[0], expected, rtol=1e-4)


def test_options_that_xla_has_dropped_are_left_out(monkeypatch):
    monkeypatch.setattr(options, "_LEVEL", "xla_no_such_level")
    monkeypatch.setitem(options._ALWAYS_ON_CPU, "xla_no_such_option", True)
    assert run(lambda x: 2 * x, 3.0) == 6


def test_compiled_code_is_bounded():
    def scaled(x, factor):
        return x * factor

    def programs_after(factors):
        assert [float(run(scaled, 1.0, factor=factor)) for factor in factors] == list(factors)
        return len(jax.devices()[0].client.live_executables())

    # Earlier programs only leave, so the count cannot grow once the cache is full.
    assert programs_after(range(2, 2 + MOST_PROGRAMS)) >= programs_after(range(100, 120))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "answer",
    [
        lambda p: jlc.samples_needed(jlc.Task(100), jlc.Linear(), 1 - p / 100, metric="excess_error"),
        lambda p: jlc.max_learning_rate(jlc.Task(100), jlc.Linear(), p),
        lambda p: jlc.predict(jlc.Task(100), jlc.Linear(training=jlc.GradientFlow(np.inf)), p).excess_error,
    ],
    ids=["samples_needed", "max_learning_rate", "endless_flow"],
)
def test_results_of_new_shapes_are_placed_without_compiling(answer, compilations):
    answer(np.array([10.0, 20]))
    compilations.clear()
    result = answer(np.linspace(10, 20, 7)[:, None])
    assert isinstance(result, jax.Array) and result.shape == (7, 1)
    assert not compilations


USUAL_LEVEL = """
import json, jax, numpy as np, jlc
jax.config.update("jax_enable_x64", True)

def error(width, p):
    task = jlc.Task(100, jlc.Empirical(np.ones(300)), noise_variance=0.25)
    return jlc.predict(task, jlc.RandomFeatures([width]), p).excess_error

sizes = np.array([20.0, 50, 60, 200])
value, slope = jax.jit(jax.vmap(jax.value_and_grad(error), (None, 0)))(60.0, sizes)
swept = jlc.sweep(error, {"width": [60.0], "p": sizes})["value"].values[0]
print(json.dumps(np.array([error(60, sizes), value, swept, slope]).tolist()))
"""


@pytest.mark.slow
def test_answers_under_the_compiler_settings_that_users_have():
    """Eagerly, under a caller's `jit` and in a sweep, which all choose different ones."""
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    *values, slope = np.array(json.loads(subprocess.check_output([sys.executable, "-c", USUAL_LEVEL], env=environment)))
    p = np.array([20, 50])
    narrow = (1 - p / 100) * 60 / (60 - p) + 0.25 * (p / (100 - p) + p / (60 - p))
    assert_allclose(values, [[*narrow, np.inf, (200 * 0.4 + 60 * 0.25) / 140]] * 3, rtol=1e-12)
    assert_allclose(slope[:2], -p * (1.25 - p / 100) / (60 - p) ** 2, rtol=1e-11)
