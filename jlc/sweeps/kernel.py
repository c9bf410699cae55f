"""One compiled loop that evaluates a program at any run of a grid's points, on every local device."""

import functools
import math
from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jlc.runtime.compiling import cpu_options
from jlc.runtime.programs import Program
from jlc.sweeps import sizing
from jlc.sweeps.grid import Grid

MOST_KERNELS = 12
"""Kept compiled, beside the programs of `compiling`, whose options make a warm sweep up to twice as slow."""
_SHORTEST_AXIS = 1 << 14
"""Axes are padded to this length, or to a higher power of two, so that their lengths seldom compile again."""


class Kernel:
    """Holds the axes on the devices, so that a call uploads only where it starts and how far it goes."""

    def __init__(self, program: Program, grid: Grid) -> None:
        devices = jax.local_devices()
        choose = sizing.for_cpu if devices[0].platform == "cpu" else sizing.for_accelerator
        self.sizes = choose(program, math.ceil(grid.size / jax.process_count()), len(devices))
        self.stride = len(devices) * self.sizes.batch
        """Points in one turn of the loop."""
        self.capacity = self.sizes.batches * self.stride
        """The most points in one call."""

        mesh = Mesh(np.array(devices), ("devices",))
        self._grid = grid
        self._everywhere = NamedSharding(mesh, PartitionSpec())
        self._program = jax.device_put(program, self._everywhere)
        self._axes = self._upload(grid.values)
        self._loop = _loop(mesh, self.sizes, (program.computation, *map(len, self._axes)))
        # Compile now, before threads race to do so.
        self._loop(self._program, self._axes, self._cursor(0, 0, zipped=False))

    def between(self, start: int, stop: int) -> list[np.ndarray]:
        """The results at up to `capacity` consecutive points."""
        return self._run(self._axes, start, stop - start, zipped=False)

    def at(self, points: np.ndarray) -> list[np.ndarray]:
        """The results at scattered points."""
        pieces = np.array_split(points, math.ceil(points.size / min(self.capacity, _SHORTEST_AXIS)))
        parts = [self._run(self._upload(self._grid.at(piece)), 0, piece.size, zipped=True) for piece in pieces]
        return [np.concatenate(columns) for columns in zip(*parts, strict=True)]

    def _run(self, axes: list[Array], start: int, count: int, *, zipped: bool) -> list[np.ndarray]:
        results = jax.device_get(self._loop(self._program, axes, self._cursor(start, count, zipped=zipped)))
        return [result.reshape(self.capacity, *result.shape[3:])[:count] for result in results]

    def _cursor(self, start: int, count: int, *, zipped: bool) -> np.ndarray:
        """The start is an index into each axis, since the number of a point may not fit in 32 bits."""
        lengths = [_SHORTEST_AXIS] * len(self._grid.shape) if zipped else self._grid.shape
        return np.array([count, zipped, *np.unravel_index(start, self._grid.shape), *lengths], np.int32)

    def _upload(self, columns: list[np.ndarray]) -> list[Array]:
        padded = []
        for column, length in zip(columns, self._grid.shape, strict=True):
            padded.append(np.zeros(max(_SHORTEST_AXIS, 1 << (length - 1).bit_length()), column.dtype))
            padded[-1][: column.size] = column
        return jax.device_put(padded, self._everywhere)


@functools.lru_cache(maxsize=MOST_KERNELS)
def _loop(mesh: Mesh, sizes: sizing.Sizes, _: Hashable) -> Callable[[Program, list[Array], np.ndarray], list[Array]]:
    """Gives each result by batch, device and place. Its length is traced, so that any count shares the code.

    The last argument keeps each entry of the cache to one executable.
    """
    stride = mesh.size * sizes.batch

    def on_device(program: Program, axes: list[Array], cursor: Array) -> list[Array]:
        places = jax.lax.axis_index("devices") * sizes.batch + jnp.arange(sizes.batch, dtype=np.int32)

        def turn(index: Array, buffers: list[Array]) -> list[Array]:
            results = _batch(program, _coordinates(axes, cursor, index * stride + places))
            return [
                jax.lax.dynamic_update_index_in_dim(buffer, result[None], index, 0)
                for buffer, result in zip(buffers, results, strict=True)
            ]

        types = jax.tree.leaves(program.result_types())
        empty = [jnp.zeros((sizes.batches, 1, sizes.batch, *leaf.shape), leaf.dtype) for leaf in types]
        return jax.lax.fori_loop(np.int32(0), (cursor[0] + stride - 1) // stride, turn, empty)

    by_device = PartitionSpec(None, "devices")
    sharded = jax.shard_map(on_device, mesh=mesh, in_specs=PartitionSpec(), out_specs=by_device, check_vma=False)
    return jax.jit(sharded, compiler_options=cpu_options())


def _coordinates(axes: list[Array], cursor: Array, offsets: Array) -> list[Array]:
    """Add the offsets to the start as to a number in mixed radix, or if `zipped` to each of its digits.

    Offsets past the count repeat the last point.
    """
    count, zipped, (starts, lengths) = cursor[0], cursor[1] == 1, cursor[2:].reshape(2, -1)
    carry = offsets = jnp.minimum(offsets, count - 1)
    columns = []
    for axis in reversed(range(len(axes))):
        total = starts[axis] + jnp.where(zipped, offsets, carry)
        carry = jax.lax.div(total, lengths[axis]) if axis else 0
        indices = total - carry * lengths[axis]
        columns.insert(0, axes[axis].at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False))
    return columns


def _batch(program: Program, columns: list[Array]) -> list[Array]:
    if len(columns[0]) > 1:
        return jax.tree.leaves(jax.vmap(program)(columns))
    # Without vmap, a conditional runs only the branch that it takes.
    return [result[None] for result in jax.tree.leaves(program([column[0] for column in columns]))]
