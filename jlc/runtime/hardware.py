"""What the machine offers: cores, threads and memory."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import jax
import psutil

from jlc.numerics.arrays import precision

_LIMITING = threading.Lock()


def in_parallel(function: Callable[[Any], Any], jobs: Iterable[Any], workers: int) -> Iterator[Any]:
    """The results in order, computed by threads with only a few in flight.

    XLA runs one small program on one core, but programs from different threads side by side.
    joblib's threads would do, but it polls for results, which adds 10 ms or more to every call.
    """
    if workers == 1:
        yield from map(function, jobs)
        return
    jobs = iter(jobs)
    # JAX's context managers are local to a thread.
    x64, device = precision().bits == 64, jax.config.values["jax_default_device"]

    def run(job: Any) -> Any:
        with jax.enable_x64(x64), jax.default_device(device):
            return function(job)

    with _serial_blas(), ThreadPoolExecutor(workers) as pool:
        pending = deque(pool.submit(run, job) for job in itertools.islice(jobs, 2 * workers))
        try:
            while pending:
                result = pending.popleft().result()
                pending.extend(pool.submit(run, job) for job in itertools.islice(jobs, 1))
                yield result
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _serial_blas() -> Iterator[None]:
    """LAPACK's own threads spin between calls, on the cores that the workers need."""
    # Only the first of several overlapping callers limits them, so that the true count is put back.
    if not _LIMITING.acquire(blocking=False):
        yield
        return
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        _LIMITING.release()


@cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401 (loads the LAPACK that JAX calls)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def cpu_cores() -> int:
    """How many programs to run side by side: one on an accelerator."""
    return _usable_cores() if jax.default_backend() == "cpu" else 1


@cache
def _usable_cores() -> int:
    # Slow to import, and only parallel work needs it.
    import joblib

    return joblib.cpu_count()


def host_memory() -> float:
    """Bytes of main memory, within a container's limit, which psutil does not report."""
    total = float(psutil.virtual_memory().total)
    try:
        return min(total, float(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return total


def device_memory() -> float:
    """Bytes of memory on the default device."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or host_memory()


def require_memory(needed: float, available: float, what: str, remedy: str) -> None:
    """Refuse work that cannot fit, before any of it is allocated."""
    if needed > available:
        raise ValueError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, but there are {available / 1e9:,.1f} GB: {remedy}"
        )
