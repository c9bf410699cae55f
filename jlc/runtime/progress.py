"""Signs of life on standard error, if that is a terminal: a command's spinner, and a bar for long work."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress, ProgressColumn


@contextmanager
def spinner() -> Iterator[None]:
    """A spinner and the time so far, below whatever is printed meanwhile."""
    if not _is_terminal(sys.stderr):
        yield
        return
    from rich.progress import SpinnerColumn, TimeElapsedColumn

    display = _display(SpinnerColumn("line"), "Working", TimeElapsedColumn(), transient=True)
    display.add_task("")
    with display:
        yield


@contextmanager
def bar(label: str, total: int, done: float, *, transient: bool) -> Iterator[Callable[[float], None]]:
    """A function to call with the units that are done. A `transient` bar is erased at the end."""
    if not _is_terminal(sys.stderr):
        yield lambda done: None
        return
    from rich.progress import MofNCompleteColumn, Progress

    with _display(*Progress.get_default_columns(), MofNCompleteColumn(), transient=transient) as display:
        line = display.add_task(label, total=total, completed=int(done))
        yield lambda done: display.update(line, completed=done)


def _display(*columns: "str | ProgressColumn", transient: bool) -> "Progress":
    from rich.progress import Progress

    # Left to itself, rich would take output that is meant for a file or a pipe to the terminal.
    return Progress(*columns, console=_console(), transient=transient, redirect_stdout=_is_terminal(sys.stdout))


@cache
def _console() -> "Console":
    """All displays share it, so that they stack. Text that passes through it stays as it is."""
    from rich.console import Console

    return Console(stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False)


def _is_terminal(stream: TextIO | None) -> bool:
    """Under a spinner, a stream is rich's proxy for the real one."""
    return stream is not None and getattr(stream, "rich_proxied_file", stream).isatty()
