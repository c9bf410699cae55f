"""Along a training curve, nearby times share one contour, and so all of its roots and overlaps.

A contour that is placed for some time holds from 0.7 to 1.1 times that, and only its weights change. So we sort
the clock into bins, and `vmap` over the members of a bin, which leaves all that the clock does not touch unbatched.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import jax
import numpy as np

from jlc.numerics.arrays import Floats, precision
from jlc.numerics.records import broadcast, pytree
from jlc.numerics.vmapping import over_rows
from jlc.runtime.batching import Batching, over_points, points_shape, take_points
from jlc.theory.system import System
from jlc.theory.training.contours import node_count

Result = TypeVar("Result")

_BIN_RATIO = 1.5
_PLACE_IN_BIN = 1.37
_GROUP = 8
_BATCHING = Batching(least=8, cpu_batch=8, is_slow=True)


@pytree
class _Groups:
    system: System
    clocks: Floats = broadcast(1)


def along_curves(function: Callable[[System], Result], system: System) -> Result | None:
    """`over_points` for a concrete system with a training, or `None` if sharing would not halve the work."""
    assert system.training is not None
    name = system.training.clock
    clock = np.asarray(getattr(system.training, name), precision().dtype)
    if clock.size == 1:
        return None
    others = replace(system, training=system.training._with(**{name: 0.0}))
    others_shape = points_shape(others)
    curve = np.arange(np.prod(others_shape, dtype=int)).reshape(others_shape)
    curve, clock = np.broadcast_arrays(curve, clock)
    shape = clock.shape
    curve = curve.ravel()
    clock = clock.ravel()

    # One edge lies at `node_count`, where the rule for steps changes.
    with np.errstate(divide="ignore"):
        bins = np.floor(np.log(clock / node_count()) / np.log(_BIN_RATIO))
    group, slot = _grouped(curve, bins)
    count = group.max(initial=0) + 1
    if 2 * count > clock.size:
        return None

    member = np.empty(count, int)
    member[group] = np.arange(clock.size)
    clocks = np.repeat(clock[member, None], _GROUP, axis=1)
    clocks[group, slot] = clock
    scale = node_count() * _PLACE_IN_BIN * _BIN_RATIO ** bins[member].astype(float)
    shared = replace(take_points(others, others_shape, curve[member]), clock_scale=scale)
    results = over_points(_over_group, _Groups(shared, clocks), _BATCHING, of_point=function)
    return jax.tree.map(lambda leaf: leaf[group, slot].reshape(shape + leaf.shape[2:]), results)


def _grouped(curve: np.ndarray, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's group, and its place in that. A group is up to `_GROUP` points of one curve and one bin."""
    order = np.lexsort((bins, curve))
    position = np.arange(order.size)
    is_new = (curve[order] != np.roll(curve[order], 1)) | (bins[order] != np.roll(bins[order], 1))
    slot = (position - np.maximum.accumulate(np.where(is_new, position, 0))) % _GROUP
    group = np.cumsum(slot == 0) - 1
    unsorted = np.argsort(order)
    return group[unsorted], slot[unsorted]


def _over_group(groups: _Groups, of_point: Callable[[System], Result]) -> Result:
    training = groups.system.training
    assert training is not None

    def at(clock: Floats) -> Result:
        return of_point(replace(groups.system, training=training._with(**{training.clock: clock})))

    return over_rows(at, groups.clocks)
