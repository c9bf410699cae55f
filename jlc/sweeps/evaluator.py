"""One compiled loop that evaluates a program at any run of a grid's points, on every local device."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jlc.runtime.chunks import Runner
from jlc.runtime.compiling import compiled
from jlc.runtime.options import FULL_LEVEL
from jlc.runtime.programs import Program
from jlc.sweeps import sizing
from jlc.sweeps.findings import Findings, combined
from jlc.sweeps.grid import Grid
from jlc.sweeps.pacing import split
from jlc.sweeps.watching import FLAGS, Signs, watched

_SHORTEST_AXIS = 1 << 14
"""Axes are padded to this length, or to a higher power of two, so that their lengths seldom compile again."""


class Evaluator:
    """Holds the axes on the devices, so that a call uploads only where it starts and how far it goes."""

    def __init__(self, program: Program, grid: Grid, runner: Runner) -> None:
        devices = jax.local_devices()
        choose = sizing.for_cpu if devices[0].platform == "cpu" else sizing.for_accelerator
        self.sizes = choose(program, math.ceil(grid.size / jax.process_count()), len(devices))
        self.stride = len(devices) * self.sizes.batch
        """Points in one turn of the loop."""
        self.capacity = self.sizes.batches * self.stride
        """The most points in one call."""

        mesh = Mesh(np.array(devices), ("devices",))
        self._grid = grid
        self._runner = runner
        self._everywhere = NamedSharding(mesh, PartitionSpec())
        self._program = jax.device_put(program, self._everywhere)
        self._axes = self._upload(grid.values)
        arguments = (self._program, self._axes, self._cursor(0, 0, zipped=False))
        self._loop = compiled(_loop, *arguments, optimization_level=FULL_LEVEL, mesh=mesh, sizes=self.sizes)

    def fill(self, results: list[np.ndarray], start: int, stop: int) -> Findings:
        """Compute the points from `start` up to `stop`, into those rows of the results."""

        def compute(piece: tuple[int, int]) -> Findings:
            first, last = piece
            parts, findings = self._run(self._axes, first, last - first, zipped=False)
            for result, part in zip(results, parts, strict=True):
                result[first:last] = part
            return findings

        threads = self.sizes.calls
        calls = threads * max(1, math.ceil((stop - start) / (threads * self.capacity)))
        pieces = [(first, last) for first, last in split(start, stop, calls, self.stride) if first < last]
        return combined(list(self._runner.map(compute, pieces, threads)))

    def at(self, points: np.ndarray) -> tuple[list[np.ndarray], Findings]:
        """The results and findings at scattered points."""

        def compute(piece: np.ndarray) -> tuple[list[np.ndarray], Findings]:
            return self._run(self._upload(self._grid.at(piece)), 0, piece.size, zipped=True)

        pieces = np.array_split(points, math.ceil(points.size / min(self.capacity, _SHORTEST_AXIS)))
        results, findings = zip(*self._runner.map(compute, pieces, self.sizes.calls), strict=True)
        return [np.concatenate(columns) for columns in zip(*results, strict=True)], combined(list(findings))

    def _run(self, axes: list[Array], start: int, count: int, *, zipped: bool) -> tuple[list[np.ndarray], Findings]:
        cursor = self._cursor(start, count, zipped=zipped)
        computed, _ = self._runner.call(self._loop, self._program, axes, cursor)
        *results, counts, ratios = jax.device_get(computed)
        findings = Findings.of(counts.sum(1).tolist(), float(ratios.max()))
        return [result.reshape(self.capacity, *result.shape[3:])[:count] for result in results], findings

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


class _State(NamedTuple):
    """Of the loop on one device."""

    buffers: list[Array]
    counts: Array
    ratios: Array


def _loop(program: Program, axes: list[Array], cursor: Array, *, mesh: Mesh, sizes: sizing.Sizes) -> list[Array]:
    """Each result by batch, device and place; then, for each device, the points with each flag and the highest ratio.

    The loop's length is traced, so that any count shares the code.
    """
    stride = mesh.size * sizes.batch

    def on_device(program: Program, axes: list[Array], cursor: Array) -> list[Array]:
        count = cursor[0]
        places = jax.lax.axis_index("devices") * sizes.batch + jnp.arange(sizes.batch, dtype=np.int32)

        def turn(index: Array, state: _State) -> _State:
            offsets = index * stride + places
            results, signs = _batch(program, _coordinates(axes, cursor, offsets))
            buffers = [
                jax.lax.dynamic_update_index_in_dim(buffer, result[None], index, 0)
                for buffer, result in zip(state.buffers, results, strict=True)
            ]
            if signs is None:
                return state._replace(buffers=buffers)
            counts = _counted(state.counts, jnp.where(offsets < count, signs.flags, 0))
            return _State(buffers, counts, jnp.maximum(state.ratios, signs.ratio))

        types = jax.tree.leaves(program.result_types())
        empty = [jnp.zeros((sizes.batches, 1, sizes.batch, *leaf.shape), leaf.dtype) for leaf in types]
        first = _State(empty, jnp.zeros(FLAGS, np.int32), jnp.zeros(sizes.batch))
        last = jax.lax.fori_loop(np.int32(0), (count + stride - 1) // stride, turn, first)
        return [*last.buffers, last.counts[:, None], last.ratios.max().reshape(1, 1)]

    by_device = PartitionSpec(None, "devices")
    sharded = jax.shard_map(on_device, mesh=mesh, in_specs=PartitionSpec(), out_specs=by_device, check_vma=False)
    return sharded(program, axes, cursor)


def _counted(counts: Array, flags: Array) -> Array:
    """The counts, with those of a batch added. Most batches have no flag, and skip the work."""
    bits = np.arange(FLAGS, dtype=np.int32)[:, None]
    return jax.lax.cond(flags.any(), lambda: counts + ((flags >> bits) & 1).sum(1, np.int32), lambda: counts)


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


def _batch(program: Program, columns: list[Array]) -> tuple[list[Array], Signs | None]:
    if len(columns[0]) > 1:
        return jax.vmap(lambda point: watched(program, point))(columns)
    # Without vmap, a conditional runs only the branch that it takes.
    return jax.tree.map(lambda leaf: leaf[None], watched(program, [column[0] for column in columns]))
