"""Keep the caller's thread free while a simulation runs, to show progress and to answer Ctrl-C.

Nothing can interrupt XLA while it compiles or runs a program. So other threads call it. An interrupted
caller leaves them behind, and they stop when they next report.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager
from typing import TypeVar

import jax

from jlc.numerics.arrays import precision

Result = TypeVar("Result")

_SECONDS_WITHOUT_BAR = 1.0
_SECONDS_BETWEEN_LOOKS = 0.1
_SHORTEST_PAUSE = 1e-4
_LONGEST_PAUSE = 2e-3


class Watch:
    """What the threads of one simulation share: the work that is done, and whether anyone still waits for it."""

    def __init__(self) -> None:
        self.done = 0.0
        self.abandoned = False
        self._counting = threading.Lock()

    def advance(self, trials: float) -> None:
        """Count finished trials, or parts of them. This is where an abandoned simulation stops."""
        if self.abandoned:
            raise CancelledError
        with self._counting:
            self.done += trials

    def wait_for(self, array: jax.Array) -> None:
        """Like `block_until_ready`, which only the main thread can leave early."""
        pause = _SHORTEST_PAUSE
        while not array.is_ready():
            if self.abandoned:
                threading.Thread(target=_hold, args=[array], daemon=True).start()
                raise CancelledError
            time.sleep(pause)
            pause = min(1.2 * pause, _LONGEST_PAUSE)


def _hold(array: jax.Array) -> None:
    """Keep XLA's client alive. If Python could destroy it at exit, it would first wait for this result."""
    while not array.is_ready():
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def watched(work: Callable[[Watch], Result], total: float) -> Result:
    """The result of `work`, which reports up to `total` trials. A long wait shows a bar on a terminal."""
    watch = Watch()
    try:
        future = _started(lambda: work(watch))
        if not _finishes(future, _SECONDS_WITHOUT_BAR):
            with _bar() as show:
                while not _finishes(future, _SECONDS_BETWEEN_LOOKS):
                    show(watch.done / total)
        return future.result()
    finally:
        watch.abandoned = True


def _started(work: Callable[[], Result]) -> Future[Result]:
    future: Future[Result] = Future()
    # JAX's context managers are local to a thread.
    x64 = precision().bits == 64
    device = jax.config.values["jax_default_device"]

    def run() -> None:
        try:
            with jax.enable_x64(x64), jax.default_device(device):
                future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run).start()
    return future


def _finishes(future: Future[Result], seconds: float) -> bool:
    return bool(wait([future], seconds).done)


@contextmanager
def _bar() -> Iterator[Callable[[float], None]]:
    """A function to call with the share that is done."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        line = bar.add_task("Simulating", total=1)
        yield lambda share: bar.update(line, completed=share)
