"""What the machine offers: cores, threads and memory."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import psutil

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

_LIMITING = threading.Lock()
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


@contextmanager
def serial_blas() -> Iterator[None]:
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
def _thread_pools() -> "ThreadpoolController":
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


@cache
def host_memory() -> float:
    """Bytes of main memory, within the limits of a container or a job, which psutil does not report."""
    return float(min(psutil.virtual_memory().total, *_cgroup_limits(), _slurm_limit()))


def _cgroup_limits() -> Iterator[int]:
    """A process is held to the limit of its own control group, and to that of every group above it."""
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount, name = _CGROUPS, "memory.max"  # Version 2.
        elif "memory" in controllers.split(","):
            mount, name = _CGROUPS / controllers, "memory.limit_in_bytes"  # Version 1.
        else:
            continue
        group = Path(path.lstrip("/"))
        # A container may see its own group as the root, and none of the path.
        for folder in (group, *group.parents):
            limit = _read(mount / folder / name).strip()
            if limit.isdecimal():
                yield int(limit)


def _slurm_limit() -> float:
    """The job's memory on this node. Some clusters enforce it by polling, with no control group."""

    def number(name: str) -> int:
        value = os.environ.get(f"SLURM_{name}", "")
        return int(value) if value.isdecimal() else 0

    mebibytes = (
        number("MEM_PER_NODE")
        or number("MEM_PER_CPU") * number("CPUS_ON_NODE")
        or number("MEM_PER_GPU") * number("GPUS_ON_NODE")
    )
    # To Slurm, 0 means all of it.
    return mebibytes * 2**20 or math.inf


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def device_memory() -> float:
    """Bytes of memory on the default device."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or host_memory()


def require_memory(needed: float, available: float, what: str, remedy: str) -> None:
    """Refuse work that cannot fit, before any of it is allocated."""
    if needed > available:
        raise ValueError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, but there are {available / 1e9:,.1f} GB: {remedy}"
        )
