"""Compiled programs are kept on disk, and never give a stale or a foreign answer."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlc
from jlc.numerics.arrays import divide
from jlc.problem.activations import as_program, elementwise
from jlc.runtime import compiling, shelf
from jlc.runtime.calls import run

SCRIPT = """
import json, os, jax, numpy as np, jlc
jax.config.update("jax_enable_x64", True)
traced = []
def listen(event, duration, fun_name="", **_):
    if "jlc_program" in fun_name:
        traced.append(fun_name)
jax.monitoring.register_event_duration_secs_listener(listen)
task = jlc.Task(100, noise_variance=0.25)
{}
print(json.dumps([np.asarray(answer).tolist(), bool(traced)]))
"""
CURVE = "answer = jlc.predict(task, jlc.Linear(), [50, 200]).excess_error"
EVERY_KIND = """
tanh = jlc.RandomFeatures([jlc.Layer(300, activation="tanh")], 0.1)
answer = [
    jlc.predict(task, tanh, 50).excess_error,
    jlc.simulate(jax.random.key(0), task, tanh, 50, trials=8).excess_error,
    jlc.optimize(task, jlc.Linear(), 50, over={"ridge": (0.01, 10)}, metric="test_error").model.ridge,
    jax.grad(lambda p: jlc.predict(task, jlc.Linear(), p).excess_error)(200.0),
]
"""


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """A folder of this test's own, as for a process that has compiled nothing."""
    monkeypatch.setenv("JLC_CACHE", str(tmp_path / "cache"))
    compiling._cached.cache_clear()
    return shelf.folder()


def start(code, **options):
    return subprocess.Popen([sys.executable, "-c", SCRIPT.format(code)], stdout=subprocess.PIPE, **options)


def finish(process):
    """Its answer, and whether it traced a program."""
    output, _ = process.communicate()
    assert process.returncode == 0
    return json.loads(output)


def halve_afresh(x=3.0):
    """As a new process would."""
    compiling._cached.cache_clear()
    return run(divide, x, 2.0, True)


@pytest.mark.slow
def test_a_second_process_traces_nothing(entries):
    first, first_traced = finish(start(EVERY_KIND))
    second, second_traced = finish(start(EVERY_KIND))
    assert (first_traced, second_traced) == (True, False)
    assert second == first
    assert_allclose(second[1], second[0], rtol=0.15)
    assert_allclose(second[2:], [0.25, -0.25 * 100 / 100**2], rtol=1e-4)


@pytest.mark.slow
def test_racing_processes_leave_one_sound_entry(entries):
    racers = [start(CURVE) for _ in range(2)]
    assert_allclose([finish(racer)[0] for racer in racers], [[0.75, 0.25]] * 2)
    assert len(list(entries.iterdir())) == 1
    answer, traced = finish(start(CURVE))
    assert_allclose(answer, [0.75, 0.25])
    assert not traced


@pytest.mark.slow
def test_an_edited_source_file_gives_the_new_answer(entries, tmp_path):
    """Even if the edit comes while a process runs, which then holds the old code."""
    shutil.copytree(Path(jlc.__file__).parent, tmp_path / "jlc")
    path = tmp_path / "jlc" / "numerics" / "arrays.py"
    path.write_text(path.read_text(encoding="utf-8") + "def probe(x):\n    return 2 * x\n", encoding="utf-8")
    imports = "from jlc.numerics.arrays import probe\nfrom jlc.runtime.calls import run\n"
    edit = "import pathlib\npath = pathlib.Path('jlc/numerics/arrays.py')\n"
    edit += "path.write_bytes(path.read_bytes().replace(b'return 2 * x', b'return 30 * x'))\n"
    call = "answer = run(probe, 1.0)"
    assert finish(start(imports + call, cwd=tmp_path)) == [2, True]
    assert finish(start(imports + edit + call, cwd=tmp_path)) == [2, True]
    assert finish(start(imports + call, cwd=tmp_path)) == [30, True]


def test_each_precision_has_its_own_program(entries, compilations):
    assert halve_afresh(1 + 1e-12) == 0.5 + 5e-13
    with jax.enable_x64(False):
        assert halve_afresh(1 + 1e-12).dtype == np.float32
    compilations.clear()
    assert halve_afresh(1 + 1e-12) == 0.5 + 5e-13
    assert not compilations


def test_a_stored_program_gives_arrays_like_any_other(entries):
    assert jax.typeof(halve_afresh()) == jax.typeof(halve_afresh())


def test_each_matmul_precision_has_its_own_program(entries):
    """In memory and on disk. Newer releases of XLA round the operands, on a CPU too, when they are allowed to."""
    x = np.full((2, 2), 1 + 2**-12, np.float32)
    for _ in range(2):
        with jax.default_matmul_precision("BF16_BF16_F32"):
            assert_allclose(run(jax.lax.dot, x, x), 2, rtol=1e-3)
        with jax.default_matmul_precision("highest"):
            assert_allclose(run(jax.lax.dot, x, x), 2 + 2**-10, rtol=2e-7)
        compiling._cached.cache_clear()
    assert len(list(entries.iterdir())) == 2


@pytest.mark.parametrize("damage", ["flip", "cut", "empty"])
def test_a_damaged_entry_costs_one_compilation(entries, compilations, damage):
    halve_afresh()
    (path,) = entries.iterdir()
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes({"flip": content, "cut": content[:100], "empty": b""}[damage])
    compilations.clear()
    assert [halve_afresh(), halve_afresh()] == [1.5, 1.5]
    assert len(compilations) == 1


def test_an_entry_under_the_name_of_another_is_not_run(entries):
    halve_afresh()
    (path,) = entries.iterdir()
    path.rename(entries / "other")
    assert shelf.read(entries / "other") is None


@pytest.mark.skipif(os.name == "nt", reason="needs owners and modes")
@pytest.mark.parametrize("fault", ["open folder", "open file", "other owner", "link"])
def test_only_what_this_user_wrote_is_read(entries, monkeypatch, fault):
    path = entries / "entry"
    shelf.write(path, b"code")
    assert shelf.read(path) == b"code"
    if fault == "open folder":
        entries.chmod(0o770)
    elif fault == "open file":
        path.chmod(0o602)
    elif fault == "other owner":
        monkeypatch.setattr(os, "geteuid", lambda: entries.stat().st_uid + 1)
    else:
        entries.symlink_to(entries.rename(entries.with_name("elsewhere")))
    assert shelf.read(path) is None


def test_a_callers_code_is_not_stored(entries):
    class Doubled(jlc.Spectrum):
        def quadrature(self):
            return np.array([2.0]), np.ones(1)

    assert run(tripled, 1.0) == 3
    assert run(lambda x: 4 * x, 1.0) == 4
    assert run(jax.tree.leaves, {"spectrum": Doubled(), "x": 5.0}) == [5]
    program = as_program(jnp.sin)
    assert run(elementwise, program, np.zeros(1)) == 0
    assert not entries.exists()


def tripled(x):
    return 3 * x


def test_the_entries_used_longest_ago_make_room(entries, monkeypatch):
    monkeypatch.setattr(shelf, "MOST_BYTES", 3500)
    for age, name in enumerate("abc"):
        shelf.write(entries / name, bytes(1000))
        os.utime(entries / name, (age, age))
    shelf.read(entries / "a")
    shelf.write(entries / "d", bytes(1000))
    assert sorted(path.name for path in entries.iterdir()) == ["a", "c", "d"]


def test_a_disk_that_takes_nothing_costs_only_the_compilation(entries, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        assert halve_afresh() == 1.5
    assert not list(entries.iterdir())
    (tmp_path / "file").touch()
    monkeypatch.setenv("JLC_CACHE", str(tmp_path / "file"))
    assert halve_afresh() == 1.5


def test_it_can_be_turned_off_and_leaves_jax_as_it_was(entries, tmp_path, monkeypatch):
    before = dict(jax.config.values)
    halve_afresh()
    assert jax.config.values == before
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "default"))
    monkeypatch.setenv("JLC_CACHE", "off")
    assert halve_afresh(np.float32(3)) == 1.5
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) == 1


@pytest.mark.parametrize(
    "derivative",
    [
        jax.jacfwd,
        jax.jacrev,
        lambda f: lambda x: jax.vmap(jax.jit(jax.linearize(f, x)[1]))(np.eye(2)).T,
        lambda f: lambda x: jax.vmap(jax.jit(jax.vjp(f, x)[1]))(np.eye(2))[0],
        lambda f: lambda x: jax.jacrev(jax.linearize(f, x)[1])(x),
    ],
    ids=["forward", "reverse", "linearize", "vjp", "of the linearisation"],
)
def test_derivatives_without_a_jit_in_every_mode(derivative):
    def ratios(x):
        return run(divide, x, x[::-1], True)

    assert_allclose(derivative(ratios)(jnp.array([2.0, 4])), [[1 / 4, -1 / 8], [-1, 1 / 2]])
    assert_allclose(jax.hessian(lambda x: ratios(x)[0])(jnp.array([2.0, 4])), [[0, -1 / 16], [-1 / 16, 1 / 16]])
