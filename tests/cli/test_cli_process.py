"""What every command shares: a light start, JAX's settings, signs of life and errors."""

import io
import subprocess
import sys
import time
from pathlib import Path

import jax
import pytest

import jlc
from jlc.cli import waiting
from jlc.cli.app import main

ROOT = Path(__file__).parents[2]


def loaded(*commands):
    program = f"import sys; from jlc.cli.app import main; [main(c.split()) for c in {commands}]; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True, cwd=ROOT).splitlines()[-1].split())


def test_help_the_version_and_mistyped_flags_need_no_jax():
    modules = loaded("--help", "forecast --help", "--version", "curve --ridg 1")
    assert "typer" in modules
    assert not modules & {"jax", "scipy", "pandas", "matplotlib"}


@pytest.mark.slow
def test_a_curve_loads_no_other_feature():
    modules = loaded("curve --samples 5")
    assert "jax" in modules
    assert not modules & {"pandas", "matplotlib", "xarray", "optax", "jlc.simulation", "jlc.search", "jlc.sweeps"}


@pytest.fixture
def fail(monkeypatch, capsys):
    def fail(error, *flags):
        def predict(*_):
            raise error

        monkeypatch.setattr(jlc, "predict", predict)
        return main(["curve", *flags]), capsys.readouterr().err

    return fail


def test_an_internal_error_says_so_and_has_a_traceback_on_request(fail):
    status, line = fail(TypeError("bad operand"))
    assert (status, line.count("\n")) == (70, 1)
    assert "internal error" in line and "TypeError: bad operand" in line and "--debug" in line
    assert ", in predict\n" in fail(TypeError("bad operand"), "--debug")[1]


def test_full_device_memory_is_one_line(fail):
    error = jax.errors.JaxRuntimeError(
        "RESOURCE_EXHAUSTED: Out of memory while allocating 9 GiB.\nBuffer 1:\nBuffer 2:"
    )
    assert fail(error) == (1, "error: out of memory: choose smaller sizes. Out of memory while allocating 9 GiB.\n")


def test_usage_errors_need_not_derive_from_typers_class(fail):
    class ClickException(Exception):
        def format_message(self):
            return "No such option"

    assert fail(ClickException()) == (2, "error: No such option (see jlc --help)\n")


@pytest.mark.parametrize(("backend", "settings"), [("tpu", []), ("gpu", [("jax_enable_x64", True)])])
def test_the_cluster_is_joined_first_and_a_tpu_keeps_its_precision(monkeypatch, backend, settings):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda: calls.append("cluster"))
    monkeypatch.setattr(jax, "default_backend", lambda: calls.append("backend") or backend)
    monkeypatch.setattr(jax.config, "update", lambda *setting: calls.append(setting))
    main(["phase", "samples=1:9", "width=1:9", "--distributed"])
    assert calls == ["cluster", "backend", *settings]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_wait_shows_on_a_terminal_and_leaves_no_trace(monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stdout", screen)
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(waiting, "_QUIET_SECONDS", 0)
    with waiting.spinner():
        deadline = time.monotonic() + (30 if is_terminal else 0.25)
        while screen.getvalue().count("Working") < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        sys.stdout.write("result\n")
    assert screen.getvalue().count("Working") >= 2 if is_terminal else screen.getvalue() == "result\n"
    assert [line.split("\r")[-1] for line in screen.getvalue().split("\n")] == ["result", ""]


@pytest.mark.filterwarnings("always")
def test_failed_points_are_reported_once_and_counted_as_in_the_table(capsys):
    assert main(["curve", "--dim", "20", "--samples", "40", "--steps", "10,100,1000", "--learning-rate", "100"]) == 0
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "NaN" in line]
    assert "3 of 3" in line
