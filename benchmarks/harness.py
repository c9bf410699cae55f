"""Timing, memory, and the rows of the report."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np


@dataclass
class Row:
    """One comparison. `ours` and `baseline` are in `unit`, and their ratio is the result."""

    case: str
    against: str
    ours: float
    baseline: float
    unit: str = "s"
    first_call: float | None = None
    """Seconds, compilation included."""
    difference: float | None = None
    """The largest relative difference between the two answers."""


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def first_call(function: Callable[[], Any]) -> tuple[float, Any]:
    """`timed`, with nothing traced or compiled beforehand."""
    jax.clear_caches()
    return timed(function)


def race(*functions: Callable[[], Any], rounds: int = 5, seconds: float = 0.2) -> list[float]:
    """The median warm time of each. They take turns, so that a busy spell slows all alike."""
    samples: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds):
        for function, times in zip(functions, samples, strict=True):
            spent = 0.0
            while spent < seconds:
                times.append(timed(function)[0])
                spent += times[-1]
    return [statistics.median(times) for times in samples]


def difference(ours: Any, baseline: Any) -> float:
    """The largest relative difference."""
    return float(np.max(np.abs(np.asarray(ours, float) / np.asarray(baseline, float) - 1)))


def peak_memory(module: str, function: str, *arguments: Any) -> float:
    """Peak resident megabytes of a new process that calls a function of the benchmarks."""
    script = (
        f"import jax; jax.config.update('jax_enable_x64', {jax.config.jax_enable_x64})\n"
        f"from benchmarks.{module} import {function}; {function}(*{arguments!r})\n"
        "from benchmarks.harness import own_peak_memory; print(own_peak_memory())"
    )
    return float(subprocess.check_output([sys.executable, "-c", script], text=True).split()[-1])


def own_peak_memory() -> float:
    """Megabytes. Linux's `ru_maxrss` is inherited from the parent process, so it is not used there."""
    if sys.platform == "linux":
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
