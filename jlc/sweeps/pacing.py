"""Cut the unfinished points into chunks by the clock, and show how far they have got."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

import jax

from jlc.sweeps.hosts import on_leader

_SECONDS = (1.0, 60.0)
"""A chunk aims to take a hundredth of the time so far, within these bounds."""
_GROWTH = 32


def gaps(finished: list[tuple[int, int]], size: int) -> list[tuple[int, int]]:
    """The ranges of 0 … size that the sorted ranges leave out."""
    missing, reached = [], 0
    for start, stop in [*finished, (size, size)]:
        if start > reached:
            missing.append((reached, start))
        reached = max(reached, stop)
    return missing


def paced_chunks(missing: list[tuple[int, int]], unit: int, most: int) -> Iterator[tuple[int, int]]:
    """Ranges of a multiple of `unit` points, up to `most`, sized by how long the caller took over the last."""
    length, began = unit, time.perf_counter()
    for start, end in missing:
        while start < end:
            stop, before = min(start + length, end), time.perf_counter()
            yield start, stop
            now = time.perf_counter()
            seconds = min(max((now - began) / 100, _SECONDS[0]), _SECONDS[1])
            wanted = min((stop - start) * seconds / max(now - before, 1e-9), _GROWTH * length, most)
            start, length = stop, on_leader(lambda wanted=wanted: max(1, int(wanted) // unit) * unit)


@contextlib.contextmanager
def progress(total: int, finished: int) -> Iterator[Callable[[int], None]]:
    """A function to call with each count of new points. It draws a bar, on process 0's terminal only."""
    if jax.process_index() or not (sys.stderr and sys.stderr.isatty()):
        yield lambda points: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as bar:
        task = bar.add_task("sweep", total=total, completed=finished)
        yield lambda points: bar.advance(task, points)
