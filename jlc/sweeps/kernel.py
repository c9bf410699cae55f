"""One compiled loop that evaluates a program at any number of points, on every local device."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jlc.runtime.batching import CPU_BATCH
from jlc.runtime.hardware import cpu_cores
from jlc.sweeps.program import Program, largest_batched_array

_CPU_LIMITS = (CPU_BATCH, 1 << 17, 1 << 21)
_ACCELERATOR_LIMITS = (1 << 18, 1 << 24, 1 << 26)
"""For one device: points in a batch, entries in a batch's largest array, and bytes returned by a call."""
_CPU_VECTORISED_ENTRIES = 2048
"""Larger points fill a CPU's vector units alone, and batched factorisations of them can deadlock."""
_MOST_BATCHES = 32
_BY_DEVICE = PartitionSpec(None, "devices")


class Kernel:
    """Runs vectorised batches in a loop whose length is an argument, so any count shares the code."""

    def __init__(self, program: Program, operands: list[Any], points: int) -> None:
        """`points` is this host's share of the grid. A small share gets small batches."""
        devices = jax.local_devices()
        self.threads = max(1, cpu_cores() // len(devices))
        on_cpu = devices[0].platform == "cpu"
        most_points, most_entries, most_bytes = _CPU_LIMITS if on_cpu else _ACCELERATOR_LIMITS
        # Powers of eight, so that most grids share a batch size.
        batch = min(most_points, 8 ** ((max(1, points // (self.threads * len(devices))).bit_length() - 1) // 3))
        if batch > 1:
            entries = _entries_per_point(program)
            batch = min(batch, 1 << (max(1, most_entries // entries).bit_length() - 1))
            if on_cpu and entries > _CPU_VECTORISED_ENTRIES:
                batch = 1
        _, arguments, outputs = program.types()
        point_bytes = sum(aval.size * aval.dtype.itemsize for aval in outputs)
        batches = min(_MOST_BATCHES, max(1, most_bytes // (batch * max(point_bytes, 1))))

        self.batch = batch
        self.stride = len(devices) * batch
        """Points in one turn of the loop."""
        self.capacity = batches * self.stride
        """The most points in one call."""
        mesh = Mesh(np.array(devices), ("devices",))
        self._shape = (batches, len(devices), batch)
        self._operands = jax.device_put(operands, NamedSharding(mesh, PartitionSpec()))
        self._loop = _loop(program, mesh, batch)
        # Compile now, before threads race to do so.
        self._run([np.zeros(self.capacity, aval.dtype) for aval in arguments], 0)

    def __call__(self, columns: list[np.ndarray]) -> list[np.ndarray]:
        """The results at up to `capacity` points, given each argument's value at each."""
        count = len(columns[0])
        if count < self.capacity:
            columns = [np.concatenate([column, np.full(self.capacity - count, column[-1])]) for column in columns]
        results = self._run(columns, math.ceil(count / self.stride))
        return [np.asarray(result).reshape(self.capacity, *result.shape[3:])[:count] for result in results]

    def _run(self, columns: list[np.ndarray], turns: int) -> list[jax.Array]:
        return self._loop(self._operands, [column.reshape(self._shape) for column in columns], np.int32(turns))


@functools.lru_cache(maxsize=32)
def _entries_per_point(program: Program) -> int:
    operands, arguments, _ = program.types()
    columns = [jax.ShapeDtypeStruct((CPU_BATCH,), aval.dtype) for aval in arguments]
    batched = jax.make_jaxpr(jax.vmap(program, (None, 0)))(operands, columns)
    return largest_batched_array(batched.jaxpr, CPU_BATCH)


@functools.lru_cache(maxsize=32)
def _loop(program: Program, mesh: Mesh, batch: int) -> Callable[..., list[jax.Array]]:
    def evaluate(operands: list[Any], columns: list[jax.Array]) -> list[jax.Array]:
        if batch > 1:
            return jax.vmap(program, (None, 0))(operands, columns)
        # Without vmap, a conditional runs only the branch that it takes.
        return [jnp.asarray(result)[None] for result in program(operands, [column[0] for column in columns])]

    def on_device(operands: list[Any], columns: list[jax.Array], turns: jax.Array) -> list[jax.Array]:
        def turn(index: jax.Array, buffers: list[jax.Array]) -> list[jax.Array]:
            results = evaluate(operands, [column[index, 0] for column in columns])
            return [
                jax.lax.dynamic_update_index_in_dim(buffer, result[None], index, 0)
                for buffer, result in zip(buffers, results, strict=True)
            ]

        empty = [jnp.zeros(columns[0].shape + aval.shape, aval.dtype) for aval in program.types()[2]]
        return jax.lax.fori_loop(np.int32(0), turns, turn, empty)

    specs = (PartitionSpec(), _BY_DEVICE, PartitionSpec())
    return jax.jit(jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=_BY_DEVICE, check_vma=False))
