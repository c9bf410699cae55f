"""`sweep`: any JAX function on a grid, as labelled data."""

import contextlib
import hashlib
import math
import os
import socket
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import jax
import jax.core
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from jlc.numerics.arrays import is_concrete
from jlc.problem.checks import instance
from jlc.runtime.chunks import Runner
from jlc.runtime.hardware import host_memory, require_memory
from jlc.runtime.programs import Program, trace
from jlc.sweeps import hosts
from jlc.sweeps.checkpoints import Checkpoint
from jlc.sweeps.evaluator import Evaluator
from jlc.sweeps.findings import Findings, combined, require_no_overflow
from jlc.sweeps.grid import Grid
from jlc.sweeps.identity import Origin
from jlc.sweeps.labels import Variable, label, name_variables
from jlc.sweeps.pacing import gaps, paced_chunks, split
from jlc.theory.status import warn_of_counts

_CHUNK_BYTES = 1 << 26
"""Bounds the copies that are made to restore a chunk, or to send it to other hosts."""
_PROBES = (4, 512)
"""A checkpoint is recognised by two batches of points, within these bounds."""


def sweep(
    fn: Callable[..., object],
    axes: Mapping[str, ArrayLike],
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    trust_checkpoint: bool = False,
) -> xr.Dataset:
    """Evaluate `fn` at every combination of the values in `axes`, on all devices and hosts.

    Args:
        fn: A JAX function of one point, which takes each axis as a keyword. It returns an array,
            or a pytree of them such as a dict or a `Prediction`.
        axes: Each name's values. Integers reach `fn` as integers.
        checkpoint: A folder in which to save finished chunks, and from which to resume.
        trust_checkpoint: Resume although `fn` has changed, if it still agrees at the checkpoint's probe points.

    Returns:
        A dataset with a variable for each field or key of the result. A bare array is `value`.

    If a call of jlc inside `fn` fails or has a high `equivalence_ratio` at any point, the sweep warns once.

    >>> def error(n_samples, noise):
    ...     return jlc.predict(jlc.Task(dim=100, noise_variance=noise), jlc.Linear(), n_samples)
    >>> sweep(error, {"n_samples": [50, 200], "noise": [0.0, 0.25]}).excess_error.values.tolist()
    [[0.5, 0.75], [0.0, 0.25]]
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function that takes the axes as keywords, got {fn!r:.80}")
    if not isinstance(checkpoint, str | os.PathLike | None) or checkpoint == "":
        raise TypeError(f"checkpoint must be the path of a folder, or None, got {checkpoint!r:.80}")
    instance("trust_checkpoint", trust_checkpoint, bool, "True or False")
    grid = Grid(axes)
    # Inside a `jit`, even a constant is traced.
    inside_jit = not is_concrete(jax.device_put(0))
    # The sweep has a mesh of its own, whichever the caller has set.
    with jax.core.eval_context(), jax.set_mesh(None):
        program = trace(lambda point: fn(**dict(zip(grid.axes, point, strict=True))), grid.point(), orders=0)
        if inside_jit or not is_concrete(program):
            raise TypeError("sweep cannot be traced: put jit, grad or vmap inside fn, not around sweep")
        variables = name_variables(program.result_types(), grid)
        _require_one_sweep(grid, variables, checkpoint is None)
        results = _allocate(grid, variables)
        store = None
        if checkpoint is not None:
            folder = Path(checkpoint).expanduser()
            store = Checkpoint(folder, variables, results, Origin.of(program), trusted=trust_checkpoint)
        findings = _fill(results, program, grid, store)
    if jax.process_index() == 0:
        warn_of_counts(findings.failures, grid.size, findings.ratio, findings.failed_simulations)
    return label(grid, variables, results)


def _require_one_sweep(grid: Grid, variables: list[Variable], unsaved: bool) -> None:
    if jax.process_count() > 1:
        axes = [(name, hashlib.sha256(values.tobytes()).hexdigest()) for name, values in grid.axes.items()]
        first, *others = hosts.gather([axes, repr(variables), unsaved])
        if any(other != first for other in others):
            raise ValueError("every process must call sweep with the same axes, results, precision and checkpoint")


def _allocate(grid: Grid, variables: list[Variable]) -> list[np.ndarray]:
    """Every process holds the whole result, so those on one machine share its memory. All refuse, or none."""
    machines = hosts.gather((socket.gethostname(), host_memory()))
    processes = Counter(name for name, _ in machines)
    available = min(memory / processes[name] for name, memory in machines)
    needed = grid.size * sum(math.prod(v.shape) * v.dtype.itemsize for v in variables)
    require_memory(needed, available, "the result", "return fewer fields, or split the grid")
    return [np.empty((grid.size, *variable.shape), variable.dtype) for variable in variables]


def _fill(results: list[np.ndarray], program: Program, grid: Grid, store: Checkpoint | None) -> Findings:
    """Restore or compute every row of the results."""
    point_bytes = max(1, sum(result[0].nbytes for result in results))
    most = max(1, _CHUNK_BYTES // point_bytes) if store or jax.process_count() > 1 else grid.size
    with contextlib.ExitStack() as stack:
        if store:
            hosts.on_leader(lambda: stack.enter_context(store.locked()))
        runner = stack.enter_context(Runner("sweep", grid.size))
        evaluator = Evaluator(program, grid, runner)
        finished = _resume(store, evaluator, grid, results, most) if store else []
        findings = Findings(*hosts.on_leader(lambda: _restored_findings(store, evaluator, results, finished)))
        missing = gaps(finished, grid.size)
        unit = hosts.on_leader(lambda: evaluator.stride * evaluator.sizes.calls * jax.process_count())
        runner.advance(grid.size - sum(stop - start for start, stop in missing))
        for start, stop in paced_chunks(missing, unit, most):
            owned = split(start, stop, jax.process_count(), 1)
            mine = evaluator.fill(results, *owned[jax.process_index()])
            found = combined([Findings(*part) for part in hosts.gather(mine)])
            require_no_overflow(found, grid)
            hosts.share(results, owned)
            if store:
                hosts.on_leader(partial(store.save, start, stop, found))
            findings = combined([findings, found])
            runner.advance(stop - start)
    return findings


def _resume(
    store: Checkpoint, evaluator: Evaluator, grid: Grid, results: list[np.ndarray], most: int
) -> list[tuple[int, int]]:
    """Process 0 alone reads the folder, so the hosts need no shared file system."""

    def probe(points: np.ndarray) -> list[np.ndarray]:
        values, findings = evaluator.at(points)
        require_no_overflow(findings, grid)
        return values

    probes = min(max(2 * evaluator.sizes.batch, _PROBES[0]), _PROBES[1])
    finished = hosts.on_leader(lambda: store.restore(grid, probe, probes))
    for start, stop in gaps(gaps(finished, grid.size), grid.size):
        for first in range(start, stop, most):
            hosts.share(results, [(first, min(first + most, stop))] + [(0, 0)] * (jax.process_count() - 1))
    return finished


def _restored_findings(
    store: Checkpoint | None, evaluator: Evaluator, results: list[np.ndarray], finished: list[tuple[int, int]]
) -> Findings:
    """Where a chunk records none, its ends and its points with a NaN are computed again."""
    parts = []
    for start, stop in finished:
        if store and (start, stop) in store.findings:
            parts.append(store.findings[start, stop])
            continue
        suspect = np.any([np.isnan(result[start:stop]).reshape(stop - start, -1).any(1) for result in results], 0)
        suspect[[0, -1]] = True
        parts.append(evaluator.at(start + np.flatnonzero(suspect))[1])
    return combined(parts)
