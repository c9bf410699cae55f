"""Ctrl-C. Each of these programs would take hours, so ending at all is the test."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The child says when the simulation proper has begun: the first call that XLA has compiled is about to run.
ANNOUNCE = """
import signal, sys, jax, jlc
from jlc.runtime.compiling import Compiled
signal.signal(signal.SIGINT, signal.default_int_handler)
prepare, programs = Compiled.prepare, set()
def announce(program, *arrays):
    code = prepare(program, *arrays)
    programs.add(program)
    if len(programs) == {programs}:
        programs.add(None)
        print("running", flush=True)
    return code
Compiled.prepare = announce
"""
COMMAND = "curve --dim 200 --samples 100 --steps 1000000000 --learning-rate 0.05 --batch-size 2 --simulate 2"
SIMULATE = "jlc.simulate(jax.random.key(0), jlc.Task(200), {}, 100, trials={})"
LOOP = "jax.lax.fori_loop(0, 10**9, lambda _, x: jax.numpy.sin(x), x * jax.numpy.arange(10_000)).sum()"
SWEEP = f"jlc.sweep(lambda x: {LOOP}, dict(x=[1.0, 0.5]))"
# With the exit status, and the number of the program that takes long: a training's first one only draws.
PROGRAMS = {
    "the command": (f"from jlc.cli.app import main; sys.argv[1:] = {COMMAND.split()}; sys.exit(main())", 130, 2),
    "many steps": (SIMULATE.format("jlc.Linear(training=jlc.SGD(1e9, 0.05, 2))", 100), -signal.SIGINT, 2),
    "many trials": (SIMULATE.format("jlc.Linear()", 10**9), -signal.SIGINT, 1),
    "one long call": (SIMULATE.format("jlc.RandomFeatures([jlc.Layer(2000, depth=10**5)])", 2), -signal.SIGINT, 1),
    "a sweep": (SWEEP, -signal.SIGINT, 1),
}


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send Ctrl-C to one process")
@pytest.mark.parametrize("name", PROGRAMS)
def test_ctrl_c_ends_the_process(name):
    program, status, number = PROGRAMS[name]
    code = ANNOUNCE.format(programs=number) + program
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, **pipes) as child:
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
