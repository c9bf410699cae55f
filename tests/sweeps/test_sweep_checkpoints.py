import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jlc
from benchmarks.baselines import Kernel
from jlc.sweeps.archives import read_archive

VERSION_1 = Path(__file__).parent / "fixtures" / "checkpoint-v1"
"""Holds points 0–3 and 7–9 of `product` on `AXES`. It must stay readable, so never regenerate it."""
AXES = {"x": [0.5, 1.5, 2.5], "k": [1, 2, 3, 4]}


def product(x, k, factor=1.0):
    return {"product": factor * x * k, "kappa": jnp.stack([x, x + k])}


def assert_complete(result):
    np.testing.assert_array_equal(result["product"], np.outer(*AXES.values()))
    np.testing.assert_array_equal(result.kappa[..., 1], np.add.outer(*AXES.values()))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def saved_points(folder):
    ranges = [range(*map(int, path.stem.split("-")[1:])) for path in folder.glob("chunk-*.npz")]
    return sorted(point for points in ranges for point in points)


def rewrite(path, **changes):
    with np.load(path) as archive:
        arrays = dict(archive)
    np.savez(path, **arrays | changes)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(VERSION_1, tmp_path / "checkpoint")


def test_version_1_resumes_and_only_the_gaps_are_computed(folder):
    before = contents(folder)
    (folder / "chunk-4-7.npz.123.partial").write_bytes(b"cut short")
    (folder / ".jlc-0123.npz").write_bytes(b"cut short")
    (folder / "notes.partial").write_text("the user's")
    assert_complete(jlc.sweep(product, AXES, checkpoint=folder))
    assert saved_points(folder) == list(range(12))
    assert before.items() <= contents(folder).items()
    assert [path.name for path in folder.glob("*.partial")] == ["notes.partial"]
    assert not list(folder.glob(".*"))


@pytest.mark.slow
def test_an_interrupted_prediction_of_the_first_release_resumes(tmp_path):
    folder = shutil.copytree(VERSION_1.with_name("checkpoint-v1-predict"), tmp_path / "checkpoint")
    before, j = contents(folder), np.arange(1.0, 301)
    task = jlc.Task.from_kernel(j**-1.5, j**-2.0, 0.1)
    axes = {"n_samples": [10.0, 30.0, 100.0, 300.0, 1000.0], "width": [20, 50, 100, 200, 400, 800]}

    def prediction(n_samples, width):
        return jlc.predict(task, jlc.RandomFeatures([width], 1e-3), n_samples)

    result = jlc.sweep(prediction, axes, checkpoint=folder)
    assert before.items() < contents(folder).items() and saved_points(folder) == list(range(30))
    expected = [[Kernel(300).errors(p, [width])[0] for width in axes["width"]] for p in axes["n_samples"]]
    np.testing.assert_allclose(result.excess_error, expected, rtol=1e-8)


def test_saved_values_are_the_ones_returned(folder):
    rewrite(folder / "chunk-7-10.npz", **{"variable:product": np.full(3, -1.0)})
    assert (jlc.sweep(product, AXES, checkpoint=str(folder))["product"].values.ravel()[7:10] == -1).all()


def test_other_code_with_other_rounding_is_the_same_sweep(folder):
    result = jlc.sweep(lambda x, k: product(jnp.exp(jnp.log(x)), k, 1 + 1e-13), AXES, checkpoint=folder)
    np.testing.assert_allclose(result["product"], np.outer(*AXES.values()), rtol=1e-12)


def test_poles_nans_and_rounded_zeros_are_recognised(tmp_path):
    for rounding in (1e-33, -3e-33):
        result = jlc.sweep(
            lambda x, r=rounding: (1 / x, jnp.log(x), r * x),
            {"x": [-1, 0, 1.0]},
            checkpoint=tmp_path,
            trust_checkpoint=True,
        )
    np.testing.assert_array_equal(result.value_2, [-1e-33, 0, 1e-33])


@pytest.mark.parametrize(
    ("fn", "axes", "message"),
    [
        (product, AXES | {"x": [0.5, 1.5, 2.6]}, "axis 'x' has other values"),
        (product, AXES | {"k": [1, 2, 3]}, "axis 'k' has other values"),
        (product, dict(reversed(AXES.items())), "its axes are"),
        (lambda x, k: product(x, k, 1.000001), AXES, "at x=0.5, k=1 its product is 0.5"),
        (lambda x, k: product(x, k) | {"more": x}, AXES, "'more' is absent"),
        (lambda x, k: product(x, k) | {"kappa": x}, AXES, r"'kappa' is float64\[2\]"),
    ],
)
def test_a_different_sweep_is_refused_and_nothing_changes(folder, fn, axes, message):
    with pytest.raises(ValueError, match=f"different sweep.*{message}"):
        jlc.sweep(fn, axes, checkpoint=folder)
    assert contents(folder) == contents(VERSION_1)


MANY = {"x": np.arange(100_000.0)}


def spike(where):
    return lambda x: x + (x == where)


def looked_up(where):
    table = np.zeros(100_000)
    table[int(where)] = 1
    return lambda x: x + jnp.asarray(table)[x.astype(int)]


@pytest.mark.parametrize("edited", [spike, looked_up, lambda where: jax.jit(looked_up(where))])
def test_an_edit_that_touches_no_probe_is_refused_unless_trusted(tmp_path, edited):
    first = jlc.sweep(edited(12_345.0), MANY, checkpoint=tmp_path)
    assert not {12_345, 54_321} & set(read_archive(tmp_path / "manifest.npz")["probes"])
    assert jlc.sweep(edited(12_345.0), MANY, checkpoint=tmp_path).identical(first)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=r"has changed.*trust_checkpoint=True"):
        jlc.sweep(edited(54_321.0), MANY, checkpoint=tmp_path)
    assert contents(tmp_path) == before
    assert jlc.sweep(edited(54_321.0), MANY, checkpoint=tmp_path, trust_checkpoint=True).identical(first)
    with pytest.raises(ValueError, match="but now it is"):
        jlc.sweep(edited(0.0), MANY, checkpoint=tmp_path, trust_checkpoint=True)


def test_after_an_upgrade_the_probes_decide_and_later_edits_are_noticed(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(jax, "__version__", "0.0.1")
        jlc.sweep(spike(12_345.0), MANY, checkpoint=tmp_path)
    next(tmp_path.glob("chunk-0-*")).unlink()
    result = jlc.sweep(lambda x: (x == 12_345) + x, MANY, checkpoint=tmp_path)
    np.testing.assert_array_equal(result.value, MANY["x"] + (MANY["x"] == 12_345))
    with pytest.raises(ValueError, match="has changed"):
        jlc.sweep(spike(54_321.0), MANY, checkpoint=tmp_path)


IN_A_NEW_PROCESS = """
import sys, jax, numpy as np, jlc
jax.config.update("jax_enable_x64", True)
task = jlc.Task.from_kernel(np.arange(1.0, 300) ** -1.5, np.arange(1.0, 300) ** -2.0, 0.1)

def slope(width):
    return jax.grad(lambda width: jlc.predict(task, jlc.RandomFeatures([width], 1e-3), 50).test_error)(width)

jlc.sweep(slope, {"width": [20.0, 90.0]}, checkpoint=sys.argv[1])
"""


@pytest.mark.exhaustive
def test_a_program_is_recognised_in_a_new_process_with_other_devices(tmp_path):
    for number in "1", "2":
        environment = os.environ | {"PYTHONHASHSEED": number, "JAX_NUM_CPU_DEVICES": number}
        subprocess.run([sys.executable, "-c", IN_A_NEW_PROCESS, tmp_path], env=environment, check=True)
        assert saved_points(tmp_path) == [0, 1]


def test_a_lock_left_by_another_host_is_named(folder, monkeypatch):
    monkeypatch.setattr(filelock, "FileLock", filelock.SoftFileLock)
    (folder / "sweep.lock").write_text("12345\nanother-host\n")
    with pytest.raises(ValueError, match=r"If none is running, delete .*sweep\.lock$") as raised:
        jlc.sweep(product, AXES, checkpoint=folder)
    Path(str(raised.value).split("delete ")[-1]).unlink()
    assert_complete(jlc.sweep(product, AXES, checkpoint=folder))


@pytest.mark.filterwarnings("ignore:flock not supported")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_resumes(folder, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    assert_complete(jlc.sweep(product, AXES, checkpoint=folder))
    assert saved_points(folder) == list(range(12)) and not (folder / "sweep.lock").exists()


def test_another_precision_is_refused(folder):
    with jax.enable_x64(False), pytest.raises(ValueError, match="computed in float64, and this is float32"):
        jlc.sweep(product, AXES, checkpoint=folder)


@pytest.mark.parametrize("name", ["manifest.npz", "chunk-7-10.npz"])
def test_a_later_format_is_refused(folder, name):
    rewrite(folder / name, format_version=2)
    before = contents(folder)
    with pytest.raises(ValueError, match="format 2"):
        jlc.sweep(product, AXES, checkpoint=folder)
    assert contents(folder) == before


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_chunks_without_a_manifest_are_refused(folder, damage):
    damage(folder / "manifest.npz")
    with pytest.raises(ValueError, match="damaged or missing"):
        jlc.sweep(product, AXES, checkpoint=folder)
    assert saved_points(folder) == [0, 1, 2, 3, 7, 8, 9]


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:500]),
        lambda path: path.write_bytes(path.read_bytes().replace(np.float64(6).tobytes(), np.float64(7).tobytes())),
        lambda path: path.write_bytes(path.read_bytes().replace(b"'<f8'", b"'<f4'")),
        lambda path: path.rename(path.with_name("chunk-8-11.npz")),
        lambda path: rewrite(path, run="another", **{"variable:product": np.zeros(3)}),
    ],
    ids=["empty", "cut short", "changed value", "changed header", "renamed", "of another run"],
)
def test_a_damaged_chunk_is_computed_again(folder, damage):
    damage(folder / "chunk-7-10.npz")
    with pytest.warns(RuntimeWarning, match="1 of the 2 chunks"):
        assert_complete(jlc.sweep(product, AXES, checkpoint=folder))
    assert saved_points(folder) == list(range(12))


def test_no_flipped_bit_of_a_long_arrays_header_passes(tmp_path):
    path = tmp_path / "chunk.npz"
    np.savez(path, format_version=1, values=np.arange(2000.0))
    whole = path.read_bytes()
    header = whole.rindex(b"\x93NUMPY")
    for bit in range(8 * header, 8 * (header + 80)):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        assert read_archive(path) is None


def test_a_folder_serves_one_sweep_at_a_time(folder, monkeypatch):
    refusals = []

    def interfere(descriptor):
        before = contents(folder)
        with pytest.raises(ValueError, match="another sweep is using") as raised:
            jlc.sweep(product, AXES, checkpoint=folder)
        refusals.append(raised)
        assert contents(folder) == before

    monkeypatch.setattr(os, "fsync", interfere)
    assert_complete(jlc.sweep(product, AXES, checkpoint=folder))
    assert len(refusals) >= 2 and saved_points(folder) == list(range(12))


def test_a_full_disk_loses_no_chunk(folder, monkeypatch):
    written = []

    def fill_up(descriptor):
        if written:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written.append(descriptor)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left.*intact") as raised:
        patch.setattr(os, "fsync", fill_up)
        jlc.sweep(product, AXES, checkpoint=folder)
    kept = contents(folder)
    assert raised.value.errno == errno.ENOSPC
    assert len(kept) == 4 and contents(VERSION_1).items() < kept.items()
    assert_complete(jlc.sweep(product, AXES, checkpoint=folder))
    assert kept.items() < contents(folder).items()


def test_a_checkpoint_must_be_a_folder(folder):
    with pytest.raises(ValueError, match="is a file"):
        jlc.sweep(product, AXES, checkpoint=folder / "manifest.npz")
    with pytest.raises(TypeError, match="checkpoint must be"):
        jlc.sweep(product, AXES, checkpoint=True)
