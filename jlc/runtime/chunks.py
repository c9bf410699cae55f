"""Run long work in chunks on threads, while the caller's thread shows the progress and answers Ctrl-C.

XLA runs one small program on one core, but programs from different threads side by side. And nothing can interrupt
it while it compiles or runs one. So an interrupted caller leaves the threads behind, and they stop at their next call.
"""

import contextlib
import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import Self, TypeVar

import jax

from jlc.numerics.arrays import precision
from jlc.runtime import progress
from jlc.runtime.compiling import Compiled
from jlc.runtime.hardware import serial_blas

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")

_SECONDS_BETWEEN_LOOKS = 0.1
_BRIEF_SECONDS = 0.1
"""A program whose last call took less is simply waited for."""
_SHORTEST_PAUSE = 1e-4
_LONGEST_PAUSE = 2e-3


class Runner:
    """A context for one piece of work, of `total` units.

    On process 0's terminal it draws a bar. One that waits `quiet_seconds` to appear is erased at the end.
    """

    def __init__(self, label: str, total: int, *, quiet_seconds: float = 0) -> None:
        self.done = 0.0
        self._label = label
        self._total = total
        self._quiet_seconds = quiet_seconds
        self._began = time.perf_counter()
        self._abandoned = False
        self._counting = threading.Lock()
        self._seconds: dict[object, float] = {}
        self._display = contextlib.ExitStack()
        self._update_bar: Callable[[float], None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._abandoned = True
        with self._display:
            if self._update_bar:
                self._update_bar(self.done)

    def map(
        self, function: Callable[[Chunk], Result], chunks: Iterable[Chunk], workers: int, *, lapack: bool = True
    ) -> Iterator[Result]:
        """The results in order, with only a few chunks in flight. `lapack` says whether `function` may call it.

        joblib's threads would do, but it polls for results, which adds 10 ms or more to every call.
        """
        # JAX's context managers are local to a thread.
        x64 = precision().bits == 64
        device = jax.config.values["jax_default_device"]

        def compute(chunk: Chunk) -> Result:
            with jax.enable_x64(x64), jax.default_device(device):
                return function(chunk)

        chunks = iter(chunks)
        pool = ThreadPoolExecutor(workers)
        try:
            with serial_blas() if lapack and workers > 1 else contextlib.nullcontext():
                pending = deque(pool.submit(compute, chunk) for chunk in itertools.islice(chunks, 2 * workers))
                while pending:
                    result = self._result(pending.popleft())
                    pending.extend(pool.submit(compute, chunk) for chunk in itertools.islice(chunks, 1))
                    yield result
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def call(self, program: Compiled[Result], *arrays: object) -> tuple[Result, float]:
        """For a function that `map` runs: the program's finished result, and the seconds that it ran."""
        self._stop_if_abandoned()
        program.prepare(*arrays)
        self._stop_if_abandoned()
        began = time.perf_counter()
        result = program(*arrays)
        if self._seconds.get(program, math.inf) > _BRIEF_SECONDS:
            self._wait_for(jax.tree.leaves(result)[0])
        jax.block_until_ready(result)
        self._seconds[program] = seconds = time.perf_counter() - began
        return result, seconds

    def advance(self, units: float) -> None:
        """Count finished work, from any thread."""
        with self._counting:
            self.done += units

    def _stop_if_abandoned(self) -> None:
        if self._abandoned:
            raise CancelledError

    def _wait_for(self, array: jax.Array) -> None:
        """Like `block_until_ready`, which only the main thread can leave early."""
        pause = _SHORTEST_PAUSE
        while not _is_ready(array):
            if self._abandoned:
                threading.Thread(target=_hold, args=[array], daemon=True).start()
                raise CancelledError
            time.sleep(pause)
            pause = min(1.2 * pause, _LONGEST_PAUSE)

    def _result(self, future: Future[Result]) -> Result:
        self._show()
        while not wait([future], _SECONDS_BETWEEN_LOOKS).done:
            self._show()
        return future.result()

    def _show(self) -> None:
        if self._update_bar:
            self._update_bar(self.done)
        elif time.perf_counter() - self._began >= self._quiet_seconds and jax.process_index() == 0:
            bar = progress.bar(self._label, self._total, self.done, transient=self._quiet_seconds > 0)
            self._update_bar = self._display.enter_context(bar)


def _hold(array: jax.Array) -> None:
    """Keep XLA's client alive. If Python could destroy it at exit, it would first wait for this result."""
    while not _is_ready(array):
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _is_ready(array: jax.Array) -> bool:
    return array.is_ready()  # pyright: ignore[reportAttributeAccessIssue] (JAX's stubs lack it)
