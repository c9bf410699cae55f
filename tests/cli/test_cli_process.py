"""What every command shares: a light start, JAX's settings, signs of life and errors."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import jlc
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


@pytest.mark.parametrize(("backend", "bits"), [("tpu", 32), ("gpu", 64)])
def test_commands_use_float64_except_on_a_tpu(monkeypatch, backend, bits):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    jax.config.update("jax_enable_x64", False)
    try:
        main(["phase", "samples=1:9", "width=1:9"])
        assert jax.numpy.ones(1).dtype.itemsize * 8 == bits
    finally:
        jax.config.update("jax_enable_x64", True)


def on_a_terminal(program, piped=False):
    """What a program writes to a terminal, and to its standard output if that is `piped`."""
    screen, device = pytest.importorskip("pty").openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "60"}
    output = subprocess.PIPE if piped else device
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=output, stderr=device, env=environment, cwd=ROOT
    ) as run:
        os.close(device)
        written = b""
        # Linux ends a terminal's output with an error.
        with contextlib.suppress(OSError):
            while part := os.read(screen, 4096):
                written += part
        os.close(screen)
        return written.decode(), run.stdout and run.stdout.read().decode()


def lines_left(written):
    """What stays on the screen, given the codes that rich erases and moves up with."""
    lines = [""]
    for part in re.split(r"(\x1b\[[?\d;]*\w|\n)", written.replace("\r", "")):
        if part == "\n":
            lines.append("")
        elif part == "\x1b[2K":
            lines[-1] = ""
        elif part == "\x1b[1A":
            lines.pop()
        elif not part.startswith("\x1b"):
            lines[-1] += part
    return [line.rstrip() for line in lines if line]


TEXT = "[bold]:smile: " + "long " * 20 + "line"
WAIT = f"""
from jlc.cli.reports import print_table
from jlc.runtime.progress import bar, spinner

with spinner():
    with bar("trials", 10, 3, transient=True):
        print({TEXT!r})
    print_table(["size"], [[5]])
"""
PRINTED = [TEXT, "size", "────", "   5"]


def test_a_wait_shows_on_a_terminal_and_leaves_only_the_results():
    written, _ = on_a_terminal(WAIT)
    assert "Working" in written and "trials" in written
    assert lines_left(written) == PRINTED


def test_a_spinner_takes_nothing_from_a_pipe_and_adds_nothing_to_one():
    written, piped = on_a_terminal(WAIT, piped=True)
    assert "Working" in written and lines_left(written) == []
    assert piped.splitlines() == PRINTED
    plain = subprocess.run([sys.executable, "-c", WAIT], capture_output=True, text=True, cwd=ROOT, check=True)
    assert (plain.stdout, plain.stderr) == (piped, "")


@pytest.mark.slow
@pytest.mark.filterwarnings("always")
def test_failed_points_are_reported_once_and_counted_as_in_the_table(capsys):
    assert main(["curve", "--dim", "20", "--samples", "40", "--steps", "10,100,1000", "--learning-rate", "100"]) == 0
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "NaN" in line]
    assert "3 of 3" in line
