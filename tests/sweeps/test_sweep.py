import gc
import io
import sys
import threading
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import jlc
from jlc.runtime.chunks import Runner
from jlc.runtime.compiling import MOST_PROGRAMS
from jlc.runtime.programs import trace
from jlc.sweeps import sizing
from jlc.sweeps.evaluator import Evaluator
from jlc.sweeps.grid import Grid

SAMPLES = np.linspace(5, 60, 37)


def linear(n_samples, noise):
    return jlc.predict(jlc.Task(dim=100, noise_variance=noise), jlc.Linear(), n_samples)


class Rows:
    """Stands for a result, and keeps the rows that it is given."""

    def __init__(self):
        self.rows = {}

    def __setitem__(self, where, values):
        self.rows.update(zip(range(where.start, where.stop), values, strict=True))


def coordinates(grid):
    return Evaluator(trace(lambda point: point, grid.point()), grid, Runner("test", 1))


def between(grid, start, stop):
    results = [Rows() for _ in grid.axes]
    coordinates(grid).fill(results, start, stop)
    assert sorted(results[0].rows) == list(range(start, stop))
    return [[result.rows[row] for row in range(start, stop)] for result in results]


@settings(deadline=None, max_examples=25)
@given(st.lists(st.integers(2, 3), min_size=5, max_size=5), st.data())
def test_any_points_of_a_grid_are_in_row_major_order(shape, data):
    axes = {f"a{i}": np.arange(n) + 10.0 * i for i, n in enumerate(shape)}
    grid, meshes = Grid(axes), np.reshape(np.meshgrid(*axes.values(), indexing="ij"), (5, -1))
    start = data.draw(st.integers(0, grid.size - 1))
    stop = data.draw(st.integers(start + 1, grid.size))
    np.testing.assert_array_equal(between(grid, start, stop), meshes[:, start:stop])
    scattered = np.array(data.draw(st.lists(st.integers(0, grid.size - 1), min_size=1)))
    np.testing.assert_array_equal(coordinates(grid).at(scattered)[0], meshes[:, scattered])


def test_points_beyond_32_bits_are_found_in_float32(float32):
    grid = Grid(dict.fromkeys("abc", range(10_000)))
    expected = [[4321, 4321, 4322], [9999, 9999, 0], [9998, 9999, 0]]
    np.testing.assert_array_equal(between(grid, 4321_9999_9998, 4322_0000_0001), expected)


def test_with_an_accelerators_sizes_little_but_the_result_is_moved(float32, monkeypatch):
    moved, meeting = {"up": 0, "down": 0}, threading.Barrier(2, timeout=20)
    put, get = jax.device_put, jax.device_get

    def upload(tree, where=None):
        moved["up"] += sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(tree))
        return put(tree, where)

    def download(tree):
        # Each call waits here until the other is in flight too.
        if meeting.wait() == 0:
            moved["down"] += 2 * sum(leaf.nbytes for leaf in tree)
        return get(tree)

    monkeypatch.setattr(sizing, "for_cpu", sizing.for_accelerator)
    # So little memory that the grid takes four calls.
    monkeypatch.setattr(sizing, "device_memory", lambda: 2**26 // jax.local_device_count())
    monkeypatch.setattr(jax, "device_put", upload)
    monkeypatch.setattr(jax, "device_get", download)
    x = np.arange(1000.0)
    result = jlc.sweep(lambda x, y: 1000 * x + y, {"x": x, "y": x}).value
    np.testing.assert_array_equal(result.values.ravel(), np.arange(1e6))
    assert 0 < moved["up"] < 0.05 * result.nbytes and result.nbytes <= moved["down"] < 1.05 * result.nbytes


@pytest.mark.parametrize(("points", "entries"), [(3, 1), (10**6, 1), (10**9, 1), (10**6, 2**14)])
def test_an_accelerators_call_is_sized_to_the_grid_and_to_its_memory(points, entries, monkeypatch):
    memory = 2**36
    monkeypatch.setattr(sizing, "device_memory", lambda: memory)
    program = trace(lambda point: jnp.sin(point[0] * jnp.arange(entries)).sum(), [1.0])
    batch, batches_in_call, calls_in_flight = sizing.for_accelerator(program, points, 1)
    most_that_fit = memory / 64 / (8 * entries)
    assert min(points, 10**6, most_that_fit / 2) <= batch <= min(2 * points, most_that_fit)
    assert batches_in_call == 1 < calls_in_flight


def test_new_lambdas_lengths_and_arrays_do_not_compile(compilations):
    for length in (5000, 5001, 5050):
        compilations.clear()
        weights, x = np.full(3, float(length)), np.arange(float(length))
        np.testing.assert_array_equal(jlc.sweep(lambda x, w=weights: (x * w).sum(), {"x": x}).value, 3 * length * x)
        assert len(compilations) == (length == 5000)


@pytest.mark.exhaustive
def test_compiled_code_is_bounded():
    def executables_after(scales):
        for scale in scales:
            assert jlc.sweep(lambda x, scale=scale: scale * x, {"x": [2.0]}).value == 2 * scale
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    full = executables_after(range(MOST_PROGRAMS))
    assert executables_after(range(100, 105)) <= full


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 1, 5), (41, 53, 67)])
def test_every_point_lands_in_its_place(shape):
    z, y, x = (np.arange(n, dtype=float) for n in shape)
    result = jlc.sweep(lambda x, y, z: x + 1e3 * y + 1e6 * z, {"z": z, "y": y, "x": x})
    assert result.value.dims == ("z", "y", "x")
    np.testing.assert_array_equal(result.value, x + 1e3 * y[:, None] + 1e6 * z[:, None, None])


@pytest.mark.slow
def test_a_prediction_and_its_gradient_match_the_closed_form(compilations):
    def both(n_samples, noise):
        return {"slope": jax.grad(lambda n: linear(n, noise).excess_error)(n_samples), "at": linear(n_samples, noise)}

    for samples in (SAMPLES, SAMPLES[:-3] + 1):
        compilations.clear()
        result = jlc.sweep(both, {"n_samples": samples, "noise": [0.0, 0.25, 1.0]})
        p, noise = result.n_samples, result.noise
        np.testing.assert_allclose(result.at_excess_error, 1 - p / 100 + p / (100 - p) * noise, rtol=1e-12)
        np.testing.assert_allclose(result.slope, -1 / 100 + 100 / (100 - p) ** 2 * noise, atol=1e-13)
    assert result.at_kappa.dims == result.at_mu.dims == ("n_samples", "noise", "layer")
    assert not compilations


def test_float32_and_a_bad_point(float32):
    with pytest.warns(RuntimeWarning, match="1 of 3 results are NaN"):
        result = jlc.sweep(linear, {"n_samples": [50, -1, 100], "noise": [0.25]})
    assert result.excess_error.dtype == result.precision == "float32"
    np.testing.assert_allclose(result.excess_error[:, 0], [0.75, np.nan, np.inf], rtol=1e-5)
    assert (result.status[:, 0] != 0).values.tolist() == [False, True, False]


@pytest.mark.exhaustive
def test_simulations_over_seeds():
    def simulation(seed):
        return jlc.simulate(jax.random.key(seed), jlc.Task(dim=20), jlc.Linear(), [5, 10], trials=10)

    result = jlc.sweep(simulation, {"seed": range(40)})
    errors = result.excess_error
    assert errors.dims == ("seed", "dim_0") and np.unique(errors).size == 80 and not result.failed.any()
    assert (abs(errors.mean("seed") - [0.75, 0.5]) < 4 * errors.std("seed") / 40**0.5).all()


@pytest.mark.exhaustive
def test_optima_match_paper_a_equation_25():
    def best(n_samples, prior_variance):
        task, model = jlc.Task(dim=100), jlc.RandomFeatures([200], prior_variance=prior_variance)
        return jlc.optimize(task, model, n_samples, over={"width": (50, 1000)}, metric="gibbs_error")

    result = jlc.sweep(best, {"n_samples": [30.0, 40.0], "prior_variance": [2.0, 4.0]})
    sigma = np.sqrt(result.prior_variance)
    np.testing.assert_allclose(result.model_layers_0_width, result.n_samples * sigma / (sigma - 1), rtol=1e-5)
    np.testing.assert_array_equal(result.n_samples_result, [[30, 30], [40, 40]])


def test_two_factorisations_at_each_point():
    def solve_twice(x):
        factors = [jax.scipy.linalg.cho_factor(c * jnp.eye(100)) for c in (x, x + 1)]
        return sum(jax.scipy.linalg.cho_solve(factor, jnp.ones((100, 100))).mean() for factor in factors)

    x = np.arange(1.0, 200.0)
    np.testing.assert_allclose(jlc.sweep(solve_twice, {"x": x}).value, 1 / x + 1 / (x + 1))


def test_changes_to_what_fn_closes_over_are_seen(compilations):
    state = {"scalar": 1.0, "short": np.ones(2), "long": np.ones(100), "op": jnp.sum, "key": jax.random.key(0)}

    def fn(x):
        steps = jax.lax.fori_loop(0, 2, lambda _, total: total + state["scalar"], x)
        return steps + (x * state["short"]).sum() + state["op"](x * state["long"]), jax.random.uniform(state["key"])

    def run():
        return jlc.sweep(fn, {"x": [1.0]})

    assert run().value_0 == 3 + 2 + 100
    other_key = jax.random.key(1)
    compilations.clear()
    state["long"][:] = 2
    state["key"] = other_key
    result = run()
    assert not compilations
    assert result.value_0 == 3 + 2 + 200 and result.value_1 == jax.random.uniform(other_key)
    state["scalar"] = 1 + 2.0**-40
    assert run().value_0 == 3 + 2.0**-39 + 2 + 200
    state["scalar"], state["short"][0] = 1.0, 5
    assert run().value_0 == 3 + 6 + 200
    state["op"] = jnp.max
    assert run().value_0 == 3 + 6 + 2


def test_a_float32_sweep_leaves_no_rounding_in_a_later_one():
    thirds = [np.full(shape, 1 / 3) for shape in [(), (2,), (100,)]]
    scale = jax.jit(lambda x, arrays: sum(x * array.max() for array in arrays))
    for x64, tolerance in [(False, 1e-6), (True, 1e-15), (False, 1e-6)]:
        with jax.enable_x64(x64):
            result = jlc.sweep(lambda x: scale(x, thirds), {"x": np.arange(1000.0)})
        assert result.value.dtype == result.precision
        np.testing.assert_allclose(result.value, result.x, rtol=tolerance)


def test_working_memory_does_not_grow_with_the_grid():
    def overhead(rows):
        tracemalloc.start()
        result = jlc.sweep(lambda x, y: x * y, {"x": np.arange(float(rows)), "y": np.arange(1000.0)})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / result.value.nbytes - 1

    overhead(1000)
    assert overhead(20_000) < 0.25


def test_names_dimensions_and_netcdf(tmp_path):
    def fn(seed, x):
        return {"x": x > 1, "a": x * jnp.ones((2, 3)), "b": (x * jnp.ones((2, 4)), seed + 1)}

    result = jlc.sweep(fn, {"seed": [1, 2**40], "x": [0.5, np.inf]})
    trailing = {name: array.dims[2:] for name, array in result.items()}
    assert trailing == {"x_result": (), "a": ("dim_0", "a_dim_1"), "b_0": ("dim_0", "b_0_dim_1"), "b_1": ()}
    result.to_netcdf(tmp_path / "result.nc", engine="scipy")
    loaded = xr.load_dataset(tmp_path / "result.nc", engine="scipy")
    xr.testing.assert_identical(loaded, result)
    assert loaded.b_1[1, 0] == 2**40 + 1


def test_an_integer_that_a_double_would_round_is_not_saved_as_one(tmp_path):
    result = jlc.sweep(lambda x: 2**60 + x, {"x": [1]})
    with pytest.raises(ValueError, match="could not safely cast"):
        result.to_netcdf(tmp_path / "result.nc", engine="scipy")


def test_progress_shows_on_a_terminal_only(monkeypatch):
    for terminal in (False, True):
        stream = io.StringIO()
        stream.isatty = lambda terminal=terminal: terminal
        monkeypatch.setattr(sys, "stderr", stream)
        jlc.sweep(lambda x: x, {"x": range(7)})
        assert ("7/7" in stream.getvalue()) == terminal


@pytest.mark.parametrize(
    ("fn", "axes", "error", "message"),
    [
        (3, {"x": [1]}, TypeError, "fn must be a function"),
        (None, [1, 2], TypeError, "axes must be a dict"),
        (None, {}, ValueError, "at least one name"),
        (None, {"x": []}, ValueError, "axis 'x'.*at least one value"),
        (None, {"x": 3}, ValueError, "axis 'x' must be a flat list"),
        (None, {"x": ["a"]}, TypeError, "axis 'x'.*real numbers"),
        (None, {"x": [1, np.nan]}, ValueError, r"nan at x\[1\]"),
        (None, {"y": [1]}, TypeError, "'y'"),
        (lambda x: None, {"x": [1]}, ValueError, "at least one array"),
        (lambda x: jax.random.key(x), {"x": [1]}, TypeError, "arrays of numbers"),
        (lambda x: {"a_b": x, "a": {"b": x}}, {"x": [1]}, ValueError, "'a_b'"),
        (lambda **point: point["a"], dict.fromkeys("abcde", range(1000)), ValueError, "GB of memory"),
    ],
)
def test_bad_input_is_named(fn, axes, error, message):
    with pytest.raises(error, match=message):
        jlc.sweep(fn or (lambda x: x), axes)


@pytest.mark.parametrize("value", [2**31, 1e39])
def test_values_that_32_bits_cannot_hold_are_refused(float32, value):
    with pytest.raises(ValueError, match="axis 'x' must hold numbers within"):
        jlc.sweep(lambda x: x, {"x": [value]})


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Explicit, jax.sharding.AxisType.Auto])
def test_the_callers_mesh_changes_nothing(kind):
    mesh = jax.make_mesh((jax.device_count(),), ("mine",), axis_types=(kind,))
    with jax.set_mesh(mesh):
        weights = jnp.arange(4.0)
        task = jlc.Task(jnp.asarray(100.0))

        def fn(n_samples):
            return jlc.predict(task, jlc.Linear(), n_samples).excess_error * weights

        result = jlc.sweep(fn, {"n_samples": SAMPLES})
        assert jax.sharding.get_abstract_mesh().axis_names == ("mine",)
    np.testing.assert_allclose(result.value, np.outer(1 - SAMPLES / 100, np.arange(4)), rtol=1e-12)


def test_a_sweep_cannot_be_traced():
    with pytest.raises(TypeError, match="inside fn"):
        jax.grad(lambda a: jlc.sweep(lambda x: a * x, {"x": [1.0]}))(1.0)
    with pytest.raises(TypeError, match="inside fn"):
        jax.jit(lambda: jlc.sweep(lambda x: x, {"x": [1.0]}))()
