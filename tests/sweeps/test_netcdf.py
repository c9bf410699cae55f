from pathlib import Path

import numpy as np
import xarray as xr

import jlc
from jlc.sweeps.netcdf import save_netcdf


def test_phase_and_status_name_their_values_in_a_file_that_scipy_reads(tmp_path):
    def fn(x):
        return {"phase": x, "at": {"status": x}, "mine": {"status": 100 * x}, "angle": {"phase": 1.0 * x}}

    result = jlc.sweep(fn, {"x": [0, 1, 2]})
    save_netcdf(result, tmp_path / "result.nc")
    loaded = xr.load_dataset(tmp_path / "result.nc", engine="scipy")
    xr.testing.assert_identical(loaded, result)
    for variable, names in [("phase", ("overparameterized", "bottlenecked")), ("at_status", ("ok", "invalid_input"))]:
        meanings = dict(zip(loaded[variable].flag_values, loaded[variable].flag_meanings.split(), strict=True))
        assert (meanings[0], meanings[1]) == names
    assert loaded.at_status.flag_values.tolist() == list(jlc.Status)
    assert loaded.mine_status.attrs == loaded.angle_phase.attrs == {}


def test_a_name_that_netcdf_3_cannot_hold_is_saved_as_netcdf_4(tmp_path):
    result = jlc.sweep(lambda λ: {"status": λ}, {"λ": [0, 1, 2]})
    save_netcdf(result, tmp_path / "result.nc")
    assert (tmp_path / "result.nc").read_bytes()[1:4] == b"HDF"
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "result.nc"), result)


def test_so_is_a_variable_of_2_gib(monkeypatch, tmp_path):
    engines = []
    monkeypatch.setattr(xr.Dataset, "to_netcdf", lambda data, path, engine: engines.append(engine))
    for columns in 2**14 - 1, 2**14:
        save_netcdf(xr.Dataset({"value": (("x", "y"), np.broadcast_to(0.0, (2**14, columns)))}), tmp_path / "result.nc")
    assert engines == ["scipy", "h5netcdf"]


def test_a_file_of_the_first_release_opens_and_is_drawn():
    old = xr.load_dataset(Path(__file__).parent / "fixtures" / "phase-v1.nc")
    p = old.samples
    np.testing.assert_allclose(old.excess_error, 1 - p / 100 + p / (100 - p) * old.noise_variance, rtol=1e-12)
    assert jlc.plot.phase_diagram(old.excess_error.T, phase=old.phase).get_xlabel() == "samples"
