import errno
import os
import shutil
from pathlib import Path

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
    (folder / "notes.partial").write_text("the user's")
    assert_complete(jlc.sweep(product, AXES, checkpoint=folder))
    assert saved_points(folder) == list(range(12))
    assert before.items() <= contents(folder).items()
    assert [path.name for path in folder.glob("*.partial")] == ["notes.partial"]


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
        result = jlc.sweep(lambda x, r=rounding: (1 / x, jnp.log(x), r * x), {"x": [-1, 0, 1.0]}, checkpoint=tmp_path)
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
