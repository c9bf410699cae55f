"""Names for the leaves of a function's result, and the labelled dataset made of them."""

import enum
from collections import Counter, defaultdict
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from jlc.numerics.arrays import precision
from jlc.sweeps.grid import Grid
from jlc.theory.status import Phase, Status

_DATASET_VERSION = 1
_FLAGS = {"phase": Phase, "status": Status}


class Variable(NamedTuple):
    """One array of the result, at one point."""

    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    flags: type[enum.IntEnum] | None
    """What its values stand for, going by the name of its field or key."""


def name_variables(result: object, grid: Grid) -> list[Variable]:
    """A variable for each leaf, named by the fields, keys and positions that lead to it."""
    variables = []
    for path, leaf in jax.tree.leaves_with_path(result):
        parts = [jax.tree_util.keystr((key,), simple=True) for key in path]
        name = "_".join(parts if parts and not parts[0].isdigit() else ["value", *parts])
        if jnp.issubdtype(leaf.dtype, jax.dtypes.extended) or leaf.dtype == jax.dtypes.float0:
            raise TypeError(f"fn must return arrays of numbers, but {name} has dtype {leaf.dtype}")
        dims = [f"dim_{axis}" for axis in range(leaf.ndim)]
        if dims and parts[-1:] in (["kappa"], ["mu"]):
            dims[-1] = "layer"
        flags = _FLAGS.get(parts[-1]) if parts and leaf.dtype.kind in "iu" else None
        variables.append(Variable(name + "_result" * (name in grid.axes), tuple(dims), leaf.shape, leaf.dtype, flags))
    if not variables:
        raise ValueError(f"fn must return at least one array, got {result!r:.80}")
    name, uses = Counter([*grid.axes, *(variable.name for variable in variables)]).most_common(1)[0]
    if uses > 1:
        raise ValueError(f"the axes and results must have distinct names, but {uses} would be called {name!r}")
    return _separate_dims(variables, grid)


def _separate_dims(variables: list[Variable], grid: Grid) -> list[Variable]:
    """Variables share a dimension only where they agree on its length and nothing else has its name."""
    lengths = defaultdict(set, {name: {None} for name in [*grid.axes, *(v.name for v in variables)]})
    for variable in variables:
        for dim, length in zip(variable.dims, variable.shape, strict=True):
            lengths[dim].add(length)  # pyright: ignore
    return [v._replace(dims=tuple(d if len(lengths[d]) == 1 else f"{v.name}_{d}" for d in v.dims)) for v in variables]


def label(grid: Grid, variables: list[Variable], results: list[np.ndarray]) -> xr.Dataset:
    """The flat results on their grid, without a copy."""
    dataset = xr.Dataset(
        {
            v.name: ((*grid.axes, *v.dims), result.reshape(grid.shape + v.shape), _flag_attributes(v.flags, result))
            for v, result in zip(variables, results, strict=True)
        },
        coords=grid.axes,
        attrs={"format_version": _DATASET_VERSION, "precision": precision().dtype.name},
    )
    for array in dataset.variables.values():
        # netCDF 3 has no integer wider than int32. Those that a double would round need netCDF 4.
        wide = array.dtype.kind in "iu" and not np.can_cast(array.dtype, np.int32)
        if wide and _within(array.values, 2**53) and not _within(array.values, 2**31):
            array.encoding["dtype"] = "float64"
    return dataset


def _within(integers: np.ndarray, limit: int) -> bool:
    return -limit <= int(integers.min(initial=0)) and int(integers.max(initial=0)) < limit


def _flag_attributes(flags: type[enum.IntEnum] | None, values: np.ndarray) -> dict[str, np.ndarray | str]:
    """As in the CF conventions, §3.5. Values beyond the members show that the caller meant something else."""
    if flags is None or values.min(initial=0) < min(flags) or values.max(initial=0) > max(flags):
        return {}
    meanings = " ".join(member.name.lower() for member in flags)
    return {"flag_values": np.array(list(flags), values.dtype), "flag_meanings": meanings}
