"""Sweeps in real processes. Each child runs this file, with the name of a role and its arguments."""

import os
import socket
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
import xarray as xr

import jlc

AXES = {"n_samples": np.linspace(5, 60, 151), "noise": np.linspace(0, 1, 67)}
pytestmark = pytest.mark.slow


def linear(n_samples, noise):
    return jlc.predict(jlc.Task(dim=100, noise_variance=noise), jlc.Linear(), n_samples)


def watched(callback):
    def look(x):
        callback(np.asarray(x))
        return x

    return lambda x: 2 * jax.pure_callback(look, jax.ShapeDtypeStruct((), x.dtype), x, vmap_method="expand_dims")


def four_devices(folder):
    assert jax.local_device_count() == 4
    jlc.sweep(linear, AXES).to_netcdf(f"{folder}/result.nc", engine="scipy")
    assert jlc.sweep(lambda x: x, {"x": range(3)}).value.values.tolist() == [0, 1, 2]
    for kind in jax.sharding.AxisType.Explicit, jax.sharding.AxisType.Auto:
        with jax.set_mesh(jax.make_mesh((4,), ("mine",), axis_types=(kind,))):
            weights = jax.device_put(np.arange(8.0), jax.P("mine"))
            assert jlc.sweep(lambda x, w=weights: (x * w).sum(), {"x": [1, 2.0]}).value.values.tolist() == [28, 56]


def one_of_two_hosts(folder, port, index):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, int(index), coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    checkpoint = Path(folder) / f"disk-{index}"
    jlc.sweep(linear, AXES, checkpoint=checkpoint)
    if index == "0":
        next(checkpoint.glob("chunk-0-*")).unlink()
    jlc.sweep(linear, AXES, checkpoint=checkpoint).to_netcdf(f"{folder}/result-{index}.nc", engine="scipy")

    owners = jlc.sweep(lambda x: x * 0 + int(index), {"x": range(64)}).value
    assert owners.sum() == 32
    assert jlc.sweep(lambda x: x, {"x": [7]}).value == 7
    with pytest.raises(ValueError, match="different sweep"):
        jlc.sweep(lambda x: x, {"x": [7]}, checkpoint=checkpoint)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        jlc.sweep(linear, {"n_samples": [50.0, 50, -1, -1], "noise": [0.0]})
    assert [str(warning.message)[:6] for warning in caught] == (["2 of 4"] if index == "0" else [])
    with pytest.raises(ValueError, match="overflows"):
        jlc.sweep(lambda x: x * x, {"x": [1, 1, 1, 2**40]})
    with mock.patch("jlc.sweeps.sweep.host_memory", return_value=1e6), pytest.raises(ValueError, match="of memory"):
        jlc.sweep(lambda x: x, {"x": np.arange(100_000.0)})
    with pytest.raises(ValueError, match="same axes"):
        jlc.sweep(lambda x: x, {"x": [int(index)]})


def one_of_two_slurm_tasks(folder, port, index):
    from jlc.cli.app import main
    from jlc.sweeps import hosts, netcdf

    def save_slowly(data, path, save=netcdf.save_netcdf):
        time.sleep(6)
        save(data, path)

    # The file takes longer to write than JAX lets the others wait at their exit.
    netcdf.save_netcdf = save_slowly
    jax.distributed.initialize = partial(jax.distributed.initialize, shutdown_timeout_seconds=3)
    hosts._HEARTBEAT_SECONDS = 0.5
    job = {"JOB_ID": "1", "STEP_NODELIST": "127.0.0.1", "NTASKS": "2", "PROCID": index, "LOCALID": index}
    os.environ.update({f"SLURM_{name}": value for name, value in job.items()})
    os.environ.update(dict.fromkeys(["JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS"], f"127.0.0.1:{port}"))
    axes = ["samples=5:60:12", "noise-variance=0:1:5"]
    assert main(["phase", *axes, "--distributed", "--output", f"{folder}/result-{index}.nc"]) == 0
    assert jax.process_count() == 2 and Path(folder, "result-0.nc").exists()


def stall_in_mid_run(folder):
    def stall(x):
        if list(Path(folder).glob("chunk-*.npz")):
            print("stalled", flush=True)
            time.sleep(300)

    jlc.sweep(watched(stall), {"x": np.arange(200_000.0)}, checkpoint=folder)


@pytest.fixture
def start():
    children = []

    def run(role, *arguments, devices):
        settings = {"JAX_ENABLE_X64": "1", "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        environment |= settings | {"PYTHONPATH": str(Path(jlc.__file__).parents[1])}
        command = [sys.executable, __file__, role.__name__, *map(str, arguments)]
        children.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True))
        return children[-1]

    yield run
    for child in children:
        child.kill()
        child.communicate()


def assert_same_as_on_one_device(path):
    result = xr.load_dataset(path, engine="scipy")
    p = result.n_samples
    np.testing.assert_allclose(result.excess_error, 1 - p / 100 + p / (100 - p) * result.noise, rtol=1e-12)
    xr.testing.assert_allclose(result, jlc.sweep(linear, AXES), rtol=1e-14, atol=0)


def test_four_devices(start, tmp_path):
    assert start(four_devices, tmp_path, devices=4).wait(200) == 0
    assert_same_as_on_one_device(tmp_path / "result.nc")


def run_two_hosts(start, role, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    hosts = [start(role, folder, port, index, devices=2) for index in range(2)]
    assert [host.wait(200) for host in hosts] == [0, 0]


def test_two_hosts_without_a_shared_disk(start, tmp_path):
    run_two_hosts(start, one_of_two_hosts, tmp_path)
    for index in range(2):
        assert_same_as_on_one_device(tmp_path / f"result-{index}.nc")
    assert not (tmp_path / "disk-1").exists()


@pytest.mark.exhaustive
def test_the_command_line_joins_a_slurm_job(start, tmp_path):
    run_two_hosts(start, one_of_two_slurm_tasks, tmp_path)
    (path,) = tmp_path.iterdir()
    result = xr.load_dataset(path, engine="scipy")
    p = result.samples
    np.testing.assert_allclose(result.excess_error, 1 - p / 100 + p / (100 - p) * result.noise_variance, rtol=1e-12)


def test_killed_on_four_devices_and_resumed_on_one(start, tmp_path):
    child = start(stall_in_mid_run, tmp_path, devices=4)
    assert "stalled" in child.stdout.readline()
    with pytest.raises(ValueError, match="another sweep is using"):
        jlc.sweep(lambda x: 2 * x, {"x": np.arange(200_000.0)}, checkpoint=tmp_path)
    child.kill()
    assert child.wait() == -9
    (chunk,) = tmp_path.glob("chunk-*.npz")
    finished = int(chunk.stem.split("-")[2])

    seen, x = [], np.arange(200_000.0)
    result = jlc.sweep(watched(lambda points: seen.append(points.copy())), {"x": x}, checkpoint=tmp_path)
    np.testing.assert_array_equal(result.value, 2 * x)
    with np.load(tmp_path / "manifest.npz") as manifest:
        assert set(np.concatenate(seen)) == set(x[finished:]) | set(manifest["probes"])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
