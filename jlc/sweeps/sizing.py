"""How many points go into a vectorised batch, and how many batches into a call."""

import functools
import math
from typing import NamedTuple

import jax
from jax.extend.core import subjaxprs

from jlc.runtime.batching import CPU_BATCH
from jlc.runtime.hardware import cpu_cores, device_memory
from jlc.runtime.programs import Computation, Program

_CPU_POINTS = 128
"""In a batch. The solver takes a twentieth longer for each point at 256, and up to half as long again at 512."""
_CPU_ENTRIES = 1 << 17
"""In the largest array of a batch, to stay in the cache."""
_CPU_VECTORISED_ENTRIES = 2048
"""Larger points fill a CPU's vector units alone, and batched factorisations of them can deadlock."""
_CPU_CALL_BATCHES = 2048
_CPU_CALL_BYTES = 1 << 21
_ACCELERATOR_BATCH = 1 << 21
_ACCELERATOR_ARRAYS = 64
"""An accelerator's memory must hold this many of a batch's largest array, in float64."""


class Sizes(NamedTuple):
    """The shape of the work on one device."""

    batch: int
    """Points that are vectorised."""
    batches: int
    """The most in one call."""
    calls: int
    """Calls in flight."""


def for_cpu(program: Program, points: int, devices: int) -> Sizes:
    """A call for each core, with a loop over batches that fit its cache."""
    calls = max(1, cpu_cores() // devices)
    # Powers of eight, so that most grids share a batch size.
    batch = min(_CPU_POINTS, _round_down(points // (calls * devices), 8))
    if batch > 1:
        entries = _entries_per_point(program.computation)
        batch = 1 if entries > _CPU_VECTORISED_ENTRIES else min(batch, _round_down(_CPU_ENTRIES // entries, 2))
    point_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(program.result_types()))
    return Sizes(batch, min(_CPU_CALL_BATCHES, max(1, _CPU_CALL_BYTES // (batch * max(point_bytes, 1)))), calls)


def for_accelerator(program: Program, points: int, devices: int) -> Sizes:
    """One batch to a call, since each turn of a loop waits for the host. One call computes while another downloads."""
    fitting = int(
        min(_ACCELERATOR_BATCH, device_memory() / _ACCELERATOR_ARRAYS / 8 / _entries_per_point(program.computation))
    )
    whole_grid = _round_down(2 * math.ceil(points / devices) - 1, 2)
    return Sizes(min(whole_grid, _round_down(fitting, 2)), 1, 2)


def _round_down(count: int, base: int) -> int:
    """To a power of `base`, itself a power of two."""
    return base ** ((max(1, count).bit_length() - 1) // (base.bit_length() - 1))


@functools.lru_cache(maxsize=32)
def _entries_per_point(computation: Computation) -> int:
    """The most entries that any one array with a batch axis holds for each point, the results included."""
    constants, (point,) = computation.input_types()
    columns = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((CPU_BATCH,), leaf.dtype), point)
    batched = jax.make_jaxpr(jax.vmap(lambda constants, point: Program(constants, computation)(point), (None, 0)))(
        constants, columns
    )
    largest, pending, seen = CPU_BATCH, [batched.jaxpr], set()
    while pending:
        jaxpr = pending.pop()
        shapes = (getattr(variable.aval, "shape", ()) for equation in jaxpr.eqns for variable in equation.outvars)
        largest = max([largest, *(math.prod(shape) for shape in shapes if CPU_BATCH in shape)])
        inner = set(subjaxprs(jaxpr)) - seen
        seen |= inner
        pending += inner
    return largest // CPU_BATCH
