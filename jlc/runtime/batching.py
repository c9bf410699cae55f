"""Run a function that is written for one point at every point of its broadcast arguments.

The points of an eager call are flattened and padded to one of a few sizes, so that new lengths
and new patterns of broadcasting share compiled code. They travel as one vector each way, since
every further array would cost as much time as hundreds of solves.
"""

import math
import os
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, Tree, Treedef, is_concrete, on_host, precision
from jlc.numerics.records import Unplaced, core_ndims, pytree, static
from jlc.runtime.calls import run
from jlc.runtime.chunks import Runner
from jlc.runtime.compiling import compiled, is_eager

CPU_BATCH = 256
_MOST_PACKED = 4096
_LONGEST_RUN = 8
_KINDS = {float: "f", np.float64: "f", np.dtype(float): "f", np.int32: "i", np.dtype(np.int32): "i"}
Shape = tuple[int, ...]
Result = TypeVar("Result")
Values = TypeVar("Values", Array, np.ndarray)


class Batching(NamedTuple):
    """How a function's points are grouped. The defaults suit one that takes about a microsecond."""

    least: int = 256
    """The points in the smallest eager call. Each further size is 64 times the last."""
    cpu_batch: int = CPU_BATCH
    """The points in one vectorised batch on a CPU, where more would spill out of the cache."""
    first_level: int = 1
    """How hard the compiler works on the smallest call."""
    grows: bool = True
    """Whether many points are worth the wait for a larger call to compile."""

    is_slow: bool = False
    """Whether a call takes long enough to be worth a thread of its own."""

    def call_size(self, count: int) -> int:
        size, largest = self.least, self.least * (64 if jax.default_backend() == "cpu" else 4096)
        while self.grows and size < largest and count > 32 * size:
            size *= 64
        return size


def over_points(
    function: Callable[..., Result], tree: object, batching: Batching = Batching(), **options: Hashable
) -> Result:
    """`function(point, **options)` at each point of the fields of `tree` that are declared to `broadcast`.

    `function` must be the same object in every call. An eager call returns `Unplaced` arrays.
    """
    leaves, structure = jax.tree.flatten(tree)
    mapped = _Mapped(function, tuple(options.items()), structure, batching.cpu_batch)
    if not (is_eager() and is_concrete(leaves)):
        return cast(Result, run(_traced, on_host(leaves), mapped=mapped))

    layout, shape, loose = _plan(structure, tuple(map(_signature, leaves)))
    count = math.prod(shape)
    ndims = _core_ndims(structure)
    size = batching.call_size(count)
    level = batching.first_level if size == batching.least else 2
    rows = _rows([(leaf, ndim) for leaf, ndim in zip(leaves, ndims, strict=True) if ndim is not None], shape, size)
    shared = [leaf for i, leaf in enumerate(leaves) if ndims[i] is None and i not in loose]
    # A new view, since JAX remembers how it converted a NumPy array, even after the precision has changed.
    others = {i: leaves[i].view() if type(leaves[i]) is np.ndarray else leaves[i] for i in loose}
    program = compiled(_packed, others, mapped=mapped, layout=layout, size=size, optimization_level=level)

    def vector(start: int) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.concatenate([rows[:, start : start + size], *shared], axis=None, dtype=precision().dtype)

    starts = range(0, rows.shape[1], size)
    if batching.is_slow and len(starts) > 1 and jax.default_backend() == "cpu":
        code = program.prepare(vector(0), others)
        results = _on_all_cores(lambda start: code(vector(start), others), starts)
    else:
        results = [program(vector(start), others) for start in starts]
    solved = np.concatenate([np.asarray(part.rows) for part in results], 1)[:, :count]
    return cast(Result, results[0].layout.unpack(solved, shape))


def _on_all_cores(call: Callable[[int], "_Packed"], starts: range) -> list["_Packed"]:
    """Each core takes a run of calls."""
    # `cpu_cores` would know a container's quota too, but its import takes longer than most such work.
    cores = min(os.cpu_count() or 1, len(starts))
    length = min(math.ceil(len(starts) / cores), _LONGEST_RUN)
    runs = [starts[first : first + length] for first in range(0, len(starts), length)]
    with Runner("solving", len(runs), quiet_seconds=math.inf) as runner:
        parts = runner.map(lambda run: jax.block_until_ready([call(start) for start in run]), runs, cores, lapack=False)
        return [result for part in parts for result in part]


def points_shape(tree: object) -> Shape:
    """The shape that the fields of `tree` broadcast to."""
    leaves, structure = jax.tree.flatten(tree)
    return _shapes([np.shape(leaf) for leaf in leaves], structure)[0]


def take_points(tree: Tree, shape: Shape, indices: np.ndarray) -> Tree:
    """A concrete tree of points of this `shape`, at some flat indices of that."""
    leaves, structure = jax.tree.flatten(tree)
    _, cores = _shapes([np.shape(leaf) for leaf in leaves], structure)

    def take(leaf: Floats, core: Shape) -> Floats:
        if np.shape(leaf) == core:
            return leaf
        return np.broadcast_to(leaf, shape + core).reshape(math.prod(shape), *core)[indices]

    return structure.unflatten(map(take, leaves, cores))


class _Mapped(NamedTuple):
    """A function of one point, for a batch of them."""

    function: Callable[..., object]
    options: tuple[tuple[str, Hashable], ...]
    structure: Treedef
    cpu_batch: int

    def __call__(self, leaves: list[Array], batched: list[int]) -> object:
        """The results along the first axis of the leaves at the indices `batched`."""

        def at_point(row: dict[int, Array]) -> object:
            point = self.structure.unflatten([row.get(index, leaf) for index, leaf in enumerate(leaves)])
            return self.function(point, **dict(self.options))

        rows = {index: leaves[index] for index in batched}
        return _map(at_point, rows, self.cpu_batch) if rows else at_point(rows)


class _Layout(NamedTuple):
    """The shape at one point, and the kind of dtype, of each leaf of a tree."""

    leaves: tuple[tuple[Shape, str], ...]
    structure: Treedef

    def unpack(self, rows: np.ndarray, shape: Shape) -> object:
        leaves, start = [], 0
        for core, kind in self.leaves:
            stop = start + math.prod(core)
            leaves.append(_as_kind(rows[start:stop].T.reshape(shape + core), kind).view(Unplaced))
            start = stop
        return self.structure.unflatten(leaves)


@pytree
class _Packed:
    rows: Array
    layout: _Layout = static()


def _as_kind(floats: Values, kind: str) -> Values:
    return floats if kind == "f" else floats.astype(bool if kind == "b" else np.int32)


@lru_cache(maxsize=256)
def _core_ndims(structure: Treedef) -> list[int | None]:
    return core_ndims(structure.unflatten(range(structure.num_leaves)))


def _shapes(shapes: list[Shape], structure: Treedef) -> tuple[Shape, list[Shape]]:
    """The shape of the points, and each leaf's shape at one of them."""
    splits = [0 if ndim is None else len(own) - ndim for own, ndim in zip(shapes, _core_ndims(structure), strict=True)]
    cores = [own[split:] for own, split in zip(shapes, splits, strict=True)]
    return np.broadcast_shapes(*(own[:split] for own, split in zip(shapes, splits, strict=True))), cores


def _signature(leaf: object) -> tuple[Shape, type | np.dtype]:
    return getattr(leaf, "shape", ()), leaf.dtype if type(leaf) is np.ndarray else type(leaf)


@lru_cache(maxsize=256)
def _plan(
    structure: Treedef, signatures: tuple[tuple[Shape, type | np.dtype], ...]
) -> tuple[_Layout, Shape, list[int]]:
    """The vector's layout, the shape of the points, and the shared leaves that travel beside the vector.

    Those are the ones that a float cannot carry, and the tables, which would take longer to copy in and out.
    """
    shape, cores = _shapes([own for own, _ in signatures], structure)
    kinds = [
        "f" if ndim is not None else _KINDS.get(kind, "") if math.prod(own) <= _MOST_PACKED else ""
        for (own, kind), ndim in zip(signatures, _core_ndims(structure), strict=True)
    ]
    leaves = tuple((core if kind else (0,), kind) for core, kind in zip(cores, kinds, strict=True))
    return _Layout(leaves, structure), shape, [index for index, kind in enumerate(kinds) if not kind]


def _rows(leaves: list[tuple[Floats, int]], shape: Shape, size: int) -> np.ndarray:
    """A row for each number of a point, and a column for each point, in a multiple of `size` columns."""
    columns = []
    for leaf, ndim in leaves:
        if ndim:
            leaf = np.asarray(leaf)
            width = math.prod(leaf.shape[-ndim:])
            flat = leaf.reshape(*leaf.shape[:-ndim], width)
            columns += [flat[..., index] for index in range(width)]
        else:
            columns.append(leaf)
    count = math.prod(shape)
    rows = np.ones((len(columns), max(math.ceil(count / size), 1) * size))
    points = rows[:, :count].reshape(len(columns), *shape)
    for index, column in enumerate(columns):
        points[index] = column
    if count:
        # The last point fills the last call, as it takes no more steps to solve than a real one.
        rows[:, count:] = rows[:, count - 1 : count]
    return rows


def _packed(vector: Array, others: dict[int, Array], *, mapped: _Mapped, layout: _Layout, size: int) -> _Packed:
    batched = [index for index, ndim in enumerate(_core_ndims(layout.structure)) if ndim is not None]
    leaves, start = {}, 0
    for index in sorted(range(len(layout.leaves)), key=lambda index: index not in batched):
        core, kind = layout.leaves[index]
        stop = start + math.prod(core) * (size if index in batched else 1)
        part = jax.lax.slice(vector, [start], [stop])
        part = jnp.moveaxis(part.reshape(*core, size), -1, 0) if index in batched else part.reshape(core)
        leaves[index], start = _as_kind(part, kind) if kind else others[index], stop
    results, structure = jax.tree.flatten(mapped([leaves[index] for index in sorted(leaves)], batched))
    rows = jnp.concatenate([result.reshape(size, -1).T.astype(float) for result in results if result.size])
    return _Packed(rows, _Layout(tuple((result.shape[1:], result.dtype.kind) for result in results), structure))


def _traced(leaves: list[Array], *, mapped: _Mapped) -> object:
    shape, cores = _shapes([leaf.shape for leaf in leaves], mapped.structure)
    batched = [index for index, core in enumerate(cores) if leaves[index].ndim > len(core)]
    for index in batched:
        leaves[index] = jnp.broadcast_to(leaves[index], shape + cores[index]).reshape(math.prod(shape), *cores[index])
    results = mapped(leaves, batched)
    return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), results) if batched else results


def _map(function: Callable[[Tree], Result], rows: Tree, cpu_batch: int) -> Result:
    """`vmap`, in cache-sized batches on a CPU. The function is traced once."""
    count = len(jax.tree.leaves(rows)[0])
    if count == 1:
        return jax.tree.map(lambda leaf: leaf[None], function(jax.tree.map(lambda leaf: leaf[0], rows)))
    if count <= cpu_batch or jax.default_backend() != "cpu":
        return jax.vmap(function)(rows)
    batches = math.ceil(count / cpu_batch)
    size = math.ceil(count / batches)

    def fold(leaf: Array) -> Array:
        filler = jnp.broadcast_to(leaf[-1], (batches * size - count, *leaf.shape[1:]))
        return jnp.concatenate([leaf, filler]).reshape(batches, size, *leaf.shape[1:])

    results = jax.lax.map(lambda batch: _map(function, batch, cpu_batch), jax.tree.map(fold, rows))
    return jax.tree.map(lambda leaf: leaf.reshape(batches * size, *leaf.shape[2:])[:count], results)
