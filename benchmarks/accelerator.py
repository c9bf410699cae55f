"""Check the device against the CPU, then time both, within eight minutes.

Each backend and precision has a process of its own, so that all compile at once, and so that a case
that crashes or hangs costs that case alone. This process never touches the device.
"""

import contextlib
import multiprocessing
import os
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import psutil

from benchmarks.accelerator_cases import Call, Case, cases
from benchmarks.harness import Report, machine, quantity, race, timed

SECONDS = 450
_CASE_SECONDS = 150
_HEADER = [
    "| Case | Bits | Outcome | Difference | First call | Device | CPU | CPU ÷ device | Each second | Peak memory |",
    "|---|--:|---|--:|--:|--:|--:|--:|--:|--:|",
]

Result = TypeVar("Result")


class Worker:
    """A process on one backend, in one precision, that starts when it is first needed."""

    def __init__(self, platform: str | None, bits: int) -> None:
        self._settings = platform, bits
        self._pool: ProcessPoolExecutor | None = None

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._pid = self._pool.submit(_configure, *self._settings)
        return self._pool.submit(function, *arguments)

    def stop(self) -> None:
        """End the process, whatever it is doing."""
        if self._pool is not None:
            if self._pid.exception() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    psutil.Process(self._pid.result()).kill()
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


def run(folder: Path, precision: int | None) -> bool:
    """Write accelerator.json and accelerator.md as the cases end. Returns whether every case passed."""
    deadline, scout = time.monotonic() + SECONDS, Worker(None, 32)
    try:
        hardware = scout.submit(machine).result(_CASE_SECONDS)
    finally:
        scout.stop()
    on_cpu = hardware["backend"] == "cpu"
    precisions = [precision] if precision else [32] if hardware["backend"] == "tpu" else [64, 32]
    devices = {bits: Worker(None, bits) for bits in precisions}
    # On a CPU the run only shows that the cases work, so nothing is compiled twice.
    pairs = {bits: (device, device if on_cpu else Worker("cpu", bits)) for bits, device in devices.items()}
    report, passed = Report(folder / "accelerator", hardware), True
    report.heading(_HEADER)
    try:
        for case in cases(small=on_cpu):
            if case.timed and not on_cpu:
                # A process knows only its highest use of the device's memory so far.
                for device in devices.values():
                    device.stop()
            for entry in measure(case, pairs, min(deadline, time.monotonic() + _CASE_SECONDS)):
                report.add(entry, _table_row(entry))
                passed &= entry["outcome"] == "agrees"
    finally:
        for pair in pairs.values():
            for worker in pair:
                worker.stop()
    return passed


def measure(case: Case, pairs: dict[int, tuple[Worker, Worker]], deadline: float) -> list[dict[str, Any]]:
    """A result for each precision. First calls overlap, and warm ones take turns."""
    entries = [{"case": case.name, "precision": bits, "count": case.count, "outcome": "no time left"} for bits in pairs]
    if time.monotonic() >= deadline:
        return entries
    firsts = [[worker.submit(_first_call, case) for worker in pair] for pair in pairs.values()]
    wait([future for pair in firsts for future in pair], deadline - time.monotonic())

    def answer(future: Future[Result]) -> Result:
        return future.result(max(0, deadline - time.monotonic()))

    for entry, pair, futures in zip(entries, pairs.values(), firsts, strict=True):
        try:
            (entry["first_call"], ours), (_, theirs) = map(answer, futures)
            entry["difference"] = disagreement(ours, theirs)
            agrees = entry["difference"] <= case.tolerance[entry["precision"] == 32]
            if case.timed:
                entry["device"], entry["peak_bytes"] = answer(pair[0].submit(_warm_call, case))
                entry["cpu"], _ = answer(pair[1].submit(_warm_call, case))
            entry["outcome"] = "agrees" if agrees else "DIFFERS"
        except Exception as error:  # The other cases are still worth running.
            entry["outcome"], entry["error"] = type(error).__name__, "".join(traceback.format_exception(error))
            for worker in pair:
                worker.stop()
    return entries


def disagreement(ours: list[np.ndarray], theirs: list[np.ndarray]) -> float:
    """The largest relative difference, or infinity where a pole or a NaN has moved.

    Entries below a hundredth of their array's ninth decile are measured against that, since a zero is only rounding.
    """
    worst = 0.0
    for one, other in zip(ours, theirs, strict=True):
        finite = np.isfinite(one) & np.isfinite(other)
        if not np.array_equal(one[~finite], other[~finite], equal_nan=True):
            return np.inf
        size = np.maximum(abs(one[finite]), abs(other[finite]))
        if size.any():
            floor = max(np.quantile(size, 0.9, method="higher") / 100, np.finfo(float).tiny)
            worst = max(worst, float(np.max(abs(one[finite] - other[finite]) / np.maximum(size, floor))))
    return worst


def _configure(platform: str | None, bits: int) -> int:
    jax.config.update("jax_enable_x64", bits == 64)
    if platform:
        jax.config.update("jax_platforms", platform)
    return os.getpid()


_built: dict[str, Call] = {}


def _first_call(case: Case) -> tuple[float, list[np.ndarray]]:
    if case.name not in _built:
        _built[case.name] = case.build()
    seconds, result = timed(_built[case.name])
    return seconds, [np.asarray(leaf, float) for leaf in jax.tree.leaves(result)]


def _warm_call(case: Case) -> tuple[float, int | None]:
    (seconds,) = race(_built[case.name], rounds=1, seconds=0.5)
    peaks = [(device.memory_stats() or {}).get("peak_bytes_in_use", 0) for device in jax.local_devices()]
    return seconds, max(peaks) or None


def _table_row(entry: dict[str, Any]) -> str:
    device, cpu, peak = entry.get("device"), entry.get("cpu"), entry.get("peak_bytes")
    cells = (
        entry["case"],
        str(entry["precision"]),
        entry["outcome"],
        f"{entry['difference']:.0e}" if "difference" in entry else "",
        f"{entry['first_call']:.1f} s" if "first_call" in entry else "",
        quantity(device, "s") if device else "",
        quantity(cpu, "s") if cpu else "",
        f"{cpu / device:.3g}" if cpu and device else "",
        f"{entry['count'] / device:.2e}" if device else "",
        f"{peak / 1e6:,.0f} MB" if peak else "",
    )
    return f"| {' | '.join(cells)} |"
