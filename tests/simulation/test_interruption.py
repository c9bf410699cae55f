"""Ctrl-C and progress. Each of these simulations would take hours, so ending at all is the test."""

import io
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from jlc.simulation import watching

ROOT = Path(__file__).parents[2]
# The child says when the simulation proper has begun: the first call that XLA has compiled is about to run.
ANNOUNCE = """
import signal, sys, jax, jlc
from jlc.simulation import jobs
signal.signal(signal.SIGINT, signal.default_int_handler)
compile_program = jobs._compile
def announce(arguments, static):
    program = compile_program(arguments, static)
    if len(arguments) != 4 or "start" not in static["method"].__name__:
        print("running", flush=True)
    return program
jobs._compile = announce
"""
COMMAND = "curve --dim 200 --samples 100 --steps 1000000000 --learning-rate 0.05 --batch-size 2 --simulate 2"
SIMULATE = "jlc.simulate(jax.random.key(0), jlc.Task(200), {}, 100, trials={})"
PROGRAMS = {
    "the command": (f"from jlc.cli.app import main; sys.argv[1:] = {COMMAND.split()}; sys.exit(main())", 130),
    "many steps": (SIMULATE.format("jlc.Linear(training=jlc.SGD(1e9, 0.05, 2))", 100), -signal.SIGINT),
    "many trials": (SIMULATE.format("jlc.Linear()", 10**9), -signal.SIGINT),
    "one long call": (SIMULATE.format("jlc.RandomFeatures([jlc.Layer(2000, depth=10**5)])", 2), -signal.SIGINT),
}


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send Ctrl-C to one process")
@pytest.mark.parametrize("name", PROGRAMS)
def test_ctrl_c_ends_the_process(name, tmp_path):
    program, status = PROGRAMS[name]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", ANNOUNCE + program], cwd=ROOT, env=environment, **pipes) as child:
        try:
            assert child.stdout.readline() == "running\n"
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(1)
            child.send_signal(signal.SIGINT)
            _, message = child.communicate(timeout=60)
        finally:
            child.kill()
    assert child.returncode == status
    assert message == "" if name == "the command" else message.endswith("KeyboardInterrupt\n")


def test_interrupted_work_stops_in_a_process_that_goes_on(monkeypatch):
    stopped = threading.Event()

    def work(watch):
        try:
            while True:
                watch.advance(0)
        finally:
            stopped.set()

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(watching, "wait", interrupt)
    with pytest.raises(KeyboardInterrupt):
        watching.watched(work, 1)
    assert stopped.wait(60)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_wait_shows_its_progress_on_a_terminal(is_terminal, monkeypatch):
    shown = threading.Event()

    class Screen(io.StringIO):
        def isatty(self):
            return is_terminal

        def write(self, text):
            if "Simulating" in text and "25%" in text:
                shown.set()
            return super().write(text)

    def work(watch):
        watch.advance(1)
        return shown.wait(60 if is_terminal else 0.3)

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Screen())
    monkeypatch.setattr(watching, "_SECONDS_WITHOUT_BAR", 0)
    assert watching.watched(work, 4) == is_terminal
    assert bool(sys.stderr.getvalue()) == is_terminal
