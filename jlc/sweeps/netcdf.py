"""Save a sweep as netCDF 3, which SciPy alone can write and read, or as netCDF 4 where that cannot hold it."""

import math
from collections.abc import Mapping, Sized
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np
import xarray as xr

from jlc.numerics.arrays import precision

_LARGEST_VARIABLE = 2**31 - 4
"""SciPy writes a variable's bytes as an int32, rounded up to a multiple of four."""


def check_netcdf(axes: Mapping[str, Sized]) -> None:
    """Refuse, before it is computed, a grid of floats that `save_netcdf` could not write."""
    _engine(list(axes), math.prod(map(len, axes.values())) * precision().dtype.itemsize)


def save_netcdf(data: xr.Dataset, path: Path) -> None:
    """Write a file that `xarray.open_dataset` reads."""
    stored = (v.size * np.dtype(v.encoding.get("dtype", v.dtype)).itemsize for v in data.variables.values())
    data.to_netcdf(path, engine=_engine([str(name) for name in (*data.variables, *data.dims)], max(stored)))


def _engine(names: list[str], largest: int) -> Literal["scipy", "h5netcdf"]:
    obstacles = [f"the name {name!r}" for name in names if not name.isascii()]
    if largest > _LARGEST_VARIABLE:
        obstacles.append(f"a variable of {largest / 2**30:.1f} GiB")
    if not obstacles:
        return "scipy"
    if not (find_spec("h5netcdf") and find_spec("h5py")):
        raise ValueError(
            f"netCDF 3 cannot hold {obstacles[0]}: keep to ASCII names and variables under 2 GiB, "
            "or install h5netcdf and h5py, which write netCDF 4"
        )
    return "h5netcdf"
