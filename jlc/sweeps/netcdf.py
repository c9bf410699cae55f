"""Save a sweep as netCDF 3, which SciPy alone can write and read, or as netCDF 4 where that cannot hold it."""

from pathlib import Path

import numpy as np
import xarray as xr

_LARGEST_VARIABLE = 2**31 - 4
"""SciPy writes a variable's bytes as an int32, rounded up to a multiple of four."""


def save_netcdf(data: xr.Dataset, path: Path) -> None:
    """Write a file that `xarray.open_dataset` reads."""
    sizes = (v.size * np.dtype(v.encoding.get("dtype", v.dtype)).itemsize for v in data.variables.values())
    has_plain_names = all(str(name).isascii() for name in (*data.variables, *data.dims))
    data.to_netcdf(path, engine="scipy" if has_plain_names and max(sizes) <= _LARGEST_VARIABLE else "h5netcdf")
