"""The runner behind sweeps and simulations: threads, interruption and progress."""

import io
import sys
import threading
from concurrent.futures import CancelledError

import jax
import numpy as np
import pytest
import scipy.linalg  # noqa: F401 (loads the LAPACK that JAX calls)
import threadpoolctl

from jlc.runtime import chunks
from jlc.runtime.chunks import Runner
from jlc.runtime.compiling import compiled


def third(x):
    return x / 3


@pytest.mark.parametrize("x64", [True, False])
def test_threads_share_one_compilation_and_the_callers_precision(x64, compilations):
    with jax.enable_x64(x64), Runner("test", 9) as runner:
        program = compiled(third, 1.0)
        compilations.clear()
        results = list(runner.map(lambda x: runner.call(program, float(x))[0], range(9), workers=3))
    assert len(compilations) == 1
    np.testing.assert_allclose(results, np.arange(9) / 3, rtol=1e-15 if x64 else 1e-6)
    assert results[0].dtype == (np.float64 if x64 else np.float32)


def test_blas_gets_its_threads_back():
    with threadpoolctl.threadpool_limits(2, user_api="blas"), Runner("test", 3) as runner:
        before = threadpoolctl.threadpool_info()
        during = list(runner.map(lambda _: threadpoolctl.threadpool_info(), range(3), workers=2))
        assert {pool["num_threads"] for pool in during[-1] if pool["user_api"] == "blas"} == {1}
        assert threadpoolctl.threadpool_info() == before


def test_interrupted_work_stops_in_a_process_that_goes_on(monkeypatch):
    started = threading.Event()
    stopped = threading.Event()

    def work(_):
        started.set()
        with pytest.raises(CancelledError):
            while True:
                runner.call(compiled(third, 1.0), 1.0)
        stopped.set()

    def interrupt(*_):
        started.wait(60)
        raise KeyboardInterrupt

    monkeypatch.setattr(chunks, "wait", interrupt)
    with pytest.raises(KeyboardInterrupt), Runner("test", 1) as runner:
        list(runner.map(work, [0], workers=1))
    assert stopped.wait(60)


@pytest.mark.parametrize(("is_terminal", "quiet_seconds"), [(True, 0.01), (True, 100), (False, 0.01)])
def test_a_long_wait_shows_its_progress_on_a_terminal(is_terminal, quiet_seconds, monkeypatch):
    shown = threading.Event()
    expected = is_terminal and quiet_seconds < 1

    class Screen(io.StringIO):
        def isatty(self):
            return is_terminal

        def write(self, text):
            if "Simulating" in text and "25%" in text:
                shown.set()
            return super().write(text)

    def work(_):
        runner.advance(1)
        return shown.wait(60 if expected else 0.3)

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Screen())
    with Runner("Simulating", 4, quiet_seconds=quiet_seconds) as runner:
        assert list(runner.map(work, [0], workers=1)) == [expected]
    assert bool(sys.stderr.getvalue()) == expected
