"""What a sweep notices although its results do not show it."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jlc
from jlc.cli.app import main
from jlc.theory.status import warn_of

SAMPLES = {"n_samples": [-1.0, 20, -2, 50, -3]}


def said(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        call()
    assert all(warning.filename == __file__ for warning in caught)
    return [str(warning.message) for warning in caught]


def prediction(n_samples):
    return jlc.predict(jlc.Task(100), jlc.Linear(), n_samples)


def error(n_samples):
    return prediction(n_samples).test_error


with_a_rule = jax.custom_jvp(error)
with_a_rule.defjvps(lambda tangent, *_: tangent)


@pytest.mark.parametrize(
    "fn",
    [
        prediction,
        error,
        jax.jit(error),
        lambda n_samples: jax.grad(error)(n_samples),
        lambda n_samples: jax.checkpoint(error)(n_samples),
        lambda n_samples: with_a_rule(n_samples),
        lambda n_samples: jax.vmap(error)(jnp.array([n_samples, 10, n_samples])).sum(),
        lambda n_samples: jax.lax.map(error, jnp.array([n_samples, 10])),
        lambda n_samples: jax.lax.cond(n_samples < 30, error, jnp.sin, n_samples),
        lambda n_samples: jax.lax.while_loop(lambda total: total < 1, lambda total: total + error(n_samples), 0.0),
    ],
    ids=["whole", "field", "jit", "grad", "checkpoint", "rule", "vmap", "map", "cond", "while"],
)
def test_failed_points_are_told_once(fn):
    (message,) = said(lambda: jlc.sweep(fn, SAMPLES))
    assert message.startswith("3 of 5 results are NaN (INVALID_INPUT)")
    assert not said(lambda: jlc.sweep(fn, {"n_samples": [10.0, 20, 30, 40, 50]}))


def square(n_samples):
    return warn_of(jnp.where(n_samples < 0, jlc.Status.UNSTABLE, jlc.Status.OK), n_samples / 100, n_samples**2)


@pytest.mark.parametrize(
    "fn",
    [jax.jit(square), jax.checkpoint(square), lambda x: jax.lax.map(square, x[None]).sum()],
    ids=["jit", "checkpoint", "map"],
)
def test_notices_outlive_the_gradient_of_what_encloses_them(fn):
    def check():
        result = jlc.sweep(lambda n_samples: jax.grad(fn)(n_samples), SAMPLES)
        np.testing.assert_array_equal(result.value, 2 * result.n_samples)

    (message,) = said(check)
    assert message.startswith("3 of 5 results are NaN (UNSTABLE)") and "equivalence_ratio reaches 0.5," in message


def test_a_call_that_is_not_made_and_a_nan_of_the_callers_are_not_told():
    assert not said(
        lambda: jlc.sweep(lambda n_samples: jax.lax.cond(n_samples > 0, error, jnp.log, n_samples), SAMPLES)
    )


def test_every_point_of_a_long_sweep_counts_once():
    (message,) = said(lambda: jlc.sweep(error, {"n_samples": np.arange(100_003, -1234, -1) - 0.5}))
    assert message.startswith("1,234 of 101,237 results")


@pytest.mark.parametrize("recorded", [True, False])
def test_a_resumed_sweep_tells_of_its_saved_points(tmp_path, recorded):
    first = said(lambda: jlc.sweep(error, SAMPLES, checkpoint=tmp_path))
    for path in [] if recorded else tmp_path.glob("chunk-*"):
        with np.load(path) as chunk:
            arrays = {name: chunk[name] for name in ("format_version", "run", "range", "variable:value")}
        np.savez(path, **arrays)
    assert len(first) == 1 and said(lambda: jlc.sweep(error, SAMPLES, checkpoint=tmp_path)) == first


@pytest.mark.exhaustive
@pytest.mark.parametrize("sizes", [[5.0, 40, 6], [5.0, 40, 600, 6]])
def test_a_high_ratio_gives_the_eager_warning(sizes, tmp_path):
    task = jlc.Task.from_power_law(1.5, 2, 0.01, 100)
    model = jlc.RandomFeatures([jlc.Layer(300, jlc.Isotropic(2), activation="relu")], ridge=1e-3)

    def error(n_samples):
        return jlc.predict(task, model, n_samples).test_error

    (eager,) = said(lambda: error(np.array(sizes)))
    assert "equivalence_ratio" in eager
    for _ in "first", "resumed":
        assert said(lambda: jlc.sweep(error, {"n_samples": sizes}, checkpoint=tmp_path)) == [eager]


@pytest.mark.exhaustive
def test_points_that_a_search_only_tries_are_not_told():
    def best(n_samples):
        def metric(task, model, n_samples):
            return jlc.predict(task, model, n_samples - 10).excess_error

        return jlc.optimize(jlc.Task(100), jlc.Linear(), 30, over={"n_samples": (1, n_samples)}, metric=metric).value

    assert not said(lambda: jlc.sweep(best, {"n_samples": [50.0, 60]}))


@pytest.mark.slow
def test_failed_simulations_are_told_and_remembered(tmp_path):
    def simulated(rate):
        model = jlc.Linear(training=jlc.SGD(300, rate))
        return jlc.simulate(jax.random.key(0), jlc.Task(4), model, 20, trials=2).test_error

    for _ in "first", "resumed":
        (message,) = said(lambda: jlc.sweep(simulated, {"rate": [0.1, 1000, 0.2]}, checkpoint=tmp_path))
        assert message.startswith("1 of 3 results are NaN: simulated trials failed")


@pytest.mark.exhaustive
def test_the_command_line_says_it_once(tmp_path, capsys):
    flags = ["--dim", "20", "--steps", "100", "--output", str(tmp_path / "grid.nc")]
    assert main(["phase", "samples=30:60:3", "learning-rate=0.01:100:2", *flags]) == 0
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "NaN" in line]
    assert "3 of 6 results are NaN (UNSTABLE)" in line


ARITHMETIC = {
    "product": lambda a, b: a * b,
    "float after": lambda a, b: a * b / 2.0,
    "sum": lambda a, b: a * 20_000 + b * 20_000,
    "difference": lambda a, b: -a * 20_000 - b * 20_000,
    "power": lambda a, b: a**2,
    "exponent": lambda a, b: 2 ** (a // 2500),
    "shift": lambda a, b: a << 15,
    "comparison": lambda a, b: a * b > 5,
    "reduction": lambda a, b: jnp.array([a, b]).prod(),
    "dot": lambda a, b: jnp.array([a, 1]) @ jnp.array([b, 1]),
    "jit": jax.jit(lambda a, b: a * b),
    "cond": lambda a, b: jax.lax.cond(a > 0, lambda: a * b, lambda: a),
    "scan": lambda a, b: jax.lax.scan(lambda total, x: (total * x, total + a), a, jnp.array([b, 1]))[1][1],
    "while": lambda a, b: jax.lax.while_loop(lambda s: s[0] < a // a, lambda s: (s[0] + 1, s[1] * b), (0, a))[1],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ARITHMETIC)
def test_integer_arithmetic_is_right_or_refused(name):
    fn = ARITHMETIC[name]
    result = jlc.sweep(fn, {"a": [3, 100_000], "b": [100_000]})
    np.testing.assert_array_equal(result.value[:, 0], [fn(a, 100_000) for a in (3, 100_000)])
    with jax.enable_x64(False):
        result = jlc.sweep(fn, {"a": [3, 30_000], "b": [7]})
        np.testing.assert_array_equal(result.value[:, 0], [fn(a, 7) for a in (3, 30_000)])
        with pytest.raises(ValueError, match=r"overflows 32-bit integers: pass floats for the axis 'a' or 'b'"):
            jlc.sweep(fn, {"a": [3, 100_000, 4], "b": [100_000]})


def test_integers_that_fn_makes_overflow_too(float32):
    with pytest.raises(ValueError, match="overflows 32-bit integers: use floats"):
        jlc.sweep(lambda a: a.astype(int) ** 2, {"a": [1.0, 1e5]})


def test_64_bits_overflow_too_and_nothing_is_saved(tmp_path):
    with pytest.raises(ValueError, match="overflows 64-bit"):
        jlc.sweep(lambda a: a**4, {"a": [1, 100_000]}, checkpoint=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_largest_integer_a_discarded_overflow_and_unsigned_seeds_pass(float32):
    def fn(a):
        return a + (2**31 - 100_001), jnp.where(a < 10, a * a + 1, 0), a.astype(np.uint32) * 100_000

    result = jlc.sweep(fn, {"a": [3, 100_000]}).isel(a=1)
    assert [int(value) for value in result.values()] == [2**31 - 1, 0, 10**10 % 2**32]
