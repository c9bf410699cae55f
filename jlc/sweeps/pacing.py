"""Cut the unfinished points into chunks by the clock, and a chunk into shares."""

import itertools
import math
import time
from collections.abc import Iterator

from jlc.sweeps.hosts import on_leader

_SECONDS = (1.0, 60.0)
"""A chunk aims to take a hundredth of the time so far, within these bounds."""
_GROWTH = 128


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


def split(start: int, stop: int, parts: int, unit: int) -> list[tuple[int, int]]:
    """Nearly equal ranges, cut at multiples of `unit` from the start. Some may be empty."""
    units = math.ceil((stop - start) / unit)
    return list(itertools.pairwise(min(stop, start + units * part // parts * unit) for part in range(parts + 1)))
