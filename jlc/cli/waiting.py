"""Show that a command is working, whenever it has printed nothing for a while."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

_QUIET_SECONDS = 0.7
_FRAME_SECONDS = 0.1


class _Spinner:
    def __init__(self, terminal: TextIO) -> None:
        self.terminal, self.lock, self.finished = terminal, threading.RLock(), threading.Event()
        self.began = self.last_output = time.monotonic()
        self.shown = ""

    def spin(self) -> None:
        while not self.finished.wait(_FRAME_SECONDS):
            with self.lock:
                if time.monotonic() - self.last_output > _QUIET_SECONDS:
                    self.draw()

    def draw(self) -> None:
        seconds = time.monotonic() - self.began
        self.shown = "|/-\\"[int(seconds / _FRAME_SECONDS) % 4] + f" Working, {seconds:.0f} s"
        print("\r" + self.shown, end="", file=self.terminal, flush=True)

    def erase(self) -> None:
        if self.shown:
            print("\r" + " " * len(self.shown) + "\r", end="", file=self.terminal, flush=True)
        self.shown, self.last_output = "", time.monotonic()


class _Stream:
    """Erases the spinner before each write, so that results and progress bars need not know of it."""

    def __init__(self, stream: TextIO, spinner: _Spinner) -> None:
        self._stream, self._spinner = stream, spinner

    def write(self, text: str) -> int:
        with self._spinner.lock:
            self._spinner.erase()
            return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def spinner() -> Iterator[None]:
    """A spinner and the time so far, on standard error if that is a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    state = _Spinner(sys.stderr)
    streams: list[Any] = [_Stream(stream, state) for stream in (sys.stdout, sys.stderr)]
    thread = threading.Thread(target=state.spin, daemon=True)
    # Loading JAX can keep every other thread waiting for seconds.
    state.draw()
    thread.start()
    try:
        with redirect_stdout(streams[0]), redirect_stderr(streams[1]):
            yield
    finally:
        state.finished.set()
        thread.join()
        state.erase()
