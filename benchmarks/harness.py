"""Timing, memory, and the rows of the report."""

import ctypes
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike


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


class Report:
    """A JSON file and a Markdown file, written again with each result so that an interrupted run keeps them."""

    def __init__(self, stem: Path, hardware: dict[str, Any]) -> None:
        stem.parent.mkdir(parents=True, exist_ok=True)
        self._stem = stem
        self._content: dict[str, Any] = {"format_version": 1, "machine": hardware, "results": []}
        self._lines = [", ".join(f"{name}: {value}" for name, value in hardware.items())]
        print(self._lines[0])

    def heading(self, lines: list[str]) -> None:
        self._lines += ["", *lines]
        print("", *lines, sep="\n", flush=True)

    def add(self, entry: dict[str, Any], line: str) -> None:
        self._content["results"].append(entry)
        self._lines.append(line)
        print(line, flush=True)
        self._stem.with_suffix(".json").write_text(json.dumps(self._content, indent=1) + "\n")
        self._stem.with_suffix(".md").write_text("\n".join(self._lines) + "\n", encoding="utf-8")


def machine() -> dict[str, Any]:
    """The hardware and the versions."""
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return {
        "backend": jax.default_backend(),
        "devices": f"{jax.device_count()} × {jax.devices()[0].device_kind}",
        "processor": named[1] if named else platform.processor(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
    } | {package: version(package) for package in ("jax", "numpy", "scipy")}


def quantity(value: float, unit: str) -> str:
    for prefix in ("", "m", "µ", "n", "p"):
        if value >= 1 or prefix == "p":
            break
        value *= 1e3
    return f"{float(f'{value:.3g}'):,g} {prefix}{unit}"


def keep_freed_memory() -> None:
    """glibc returns large temporaries to the system, and the page faults that follow would double a baseline's time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)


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


def difference(ours: ArrayLike, baseline: ArrayLike) -> float:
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
