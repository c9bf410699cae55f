"""`sweep`: any JAX function on a grid, as labelled data."""

import contextlib
import hashlib
import itertools
import math
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from jlc.numerics.arrays import is_concrete
from jlc.runtime.hardware import host_memory, in_parallel, require_memory
from jlc.runtime.programs import trace
from jlc.sweeps import hosts
from jlc.sweeps.checkpoints import Checkpoint
from jlc.sweeps.grid import Grid
from jlc.sweeps.kernel import Kernel
from jlc.sweeps.labels import Variable, label, name_variables
from jlc.sweeps.pacing import gaps, paced_chunks, progress

_CHUNK_BYTES = 1 << 26
"""Bounds the copies that are made to restore a chunk, or to send it to other hosts."""
_PROBES = (4, 512)
"""A checkpoint is recognised by two batches of points, within these bounds."""


def sweep(
    fn: Callable[..., Any], axes: Mapping[str, Any], *, checkpoint: str | os.PathLike[str] | None = None
) -> xr.Dataset:
    """Evaluate `fn` at every combination of the values in `axes`, on all devices and hosts.

    Args:
        fn: A JAX function of one point, which takes each axis as a keyword. It returns an array,
            or a pytree of them such as a dict or a `Prediction`.
        axes: Each name's values. Integers reach `fn` as integers.
        checkpoint: A folder in which to save finished chunks, and from which to resume.

    Returns:
        A dataset with a variable for each field or key of the result. A bare array is `value`.

    >>> def error(n_samples, noise):
    ...     return jlc.predict(jlc.Task(dim=100, noise_variance=noise), jlc.Linear(), n_samples)
    >>> sweep(error, {"n_samples": [50, 200], "noise": [0.0, 0.25]}).excess_error.values.tolist()
    [[0.5, 0.75], [0.0, 0.25]]
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function that takes the axes as keywords, got {fn!r:.80}")
    if not isinstance(checkpoint, str | os.PathLike | None) or checkpoint == "":
        raise TypeError(f"checkpoint must be the path of a folder, or None, got {checkpoint!r:.80}")
    grid = Grid(axes)
    program = trace(lambda point: fn(**dict(zip(grid.axes, point, strict=True))), grid.point(), orders=0)
    # Inside a `jit`, even a constant is traced.
    if not is_concrete(program, jax.device_put(0)):
        raise TypeError("sweep cannot be traced: put jit, grad or vmap inside fn, not around sweep")
    variables = name_variables(program.result_types(), grid)
    _require_one_sweep(grid, variables, checkpoint is None)

    point_bytes = max(1, sum(math.prod(v.shape) * v.dtype.itemsize for v in variables))
    require_memory(grid.size * point_bytes, host_memory(), "the result", "return fewer fields, or split the grid")
    results = [np.empty((grid.size, *variable.shape), variable.dtype) for variable in variables]
    store = None if checkpoint is None else Checkpoint(Path(checkpoint).expanduser(), variables, results)
    most = max(1, _CHUNK_BYTES // point_bytes) if store or jax.process_count() > 1 else grid.size

    with contextlib.ExitStack() as stack:
        if store:
            hosts.on_leader(lambda: stack.enter_context(store.locked()))
        kernel = Kernel(program, grid)
        missing = gaps(_resume(store, kernel, grid, results, most) if store else [], grid.size)
        unit = hosts.on_leader(lambda: kernel.stride * kernel.sizes.calls * jax.process_count())
        advance = stack.enter_context(progress(grid.size, grid.size - sum(stop - start for start, stop in missing)))
        for start, stop in paced_chunks(missing, unit, most):
            owned = _split(start, stop, jax.process_count(), 1)
            _compute(kernel, results, *owned[jax.process_index()])
            hosts.share(results, owned)
            if store:
                hosts.on_leader(partial(store.save, start, stop))
            advance(stop - start)
    return label(grid, variables, results)


def _require_one_sweep(grid: Grid, variables: list[Variable], unsaved: bool) -> None:
    if jax.process_count() > 1:
        axes = [(name, hashlib.sha256(values.tobytes()).hexdigest()) for name, values in grid.axes.items()]
        if not hosts.agree([axes, repr(variables), unsaved]):
            raise ValueError("every process must call sweep with the same axes, results, precision and checkpoint")


def _resume(
    store: Checkpoint, kernel: Kernel, grid: Grid, results: list[np.ndarray], most: int
) -> list[tuple[int, int]]:
    """Process 0 alone reads the folder, so the hosts need no shared file system."""
    probes = min(max(2 * kernel.sizes.batch, _PROBES[0]), _PROBES[1])
    finished = hosts.on_leader(lambda: store.restore(grid, kernel.at, probes))
    for start, stop in gaps(gaps(finished, grid.size), grid.size):
        for first in range(start, stop, most):
            hosts.share(results, [(first, min(first + most, stop))] + [(0, 0)] * (jax.process_count() - 1))
    return finished


def _compute(kernel: Kernel, results: list[np.ndarray], start: int, stop: int) -> None:
    def fill(piece: tuple[int, int]) -> None:
        if piece[0] < piece[1]:
            for result, part in zip(results, kernel.between(*piece), strict=True):
                result[slice(*piece)] = part

    threads = kernel.sizes.calls
    calls = threads * max(1, math.ceil((stop - start) / (threads * kernel.capacity)))
    for _ in in_parallel(fill, _split(start, stop, calls, kernel.stride), threads):
        pass


def _split(start: int, stop: int, parts: int, unit: int) -> list[tuple[int, int]]:
    """Nearly equal ranges, cut at multiples of `unit` from the start. Some may be empty."""
    units = math.ceil((stop - start) / unit)
    return list(itertools.pairwise(min(stop, start + units * part // parts * unit) for part in range(parts + 1)))
