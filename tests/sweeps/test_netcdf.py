from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import jlc
from jlc.sweeps import netcdf
from jlc.sweeps.netcdf import check_netcdf, save_netcdf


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


@pytest.mark.parametrize(("name", "largest"), [("λ", 1000), ("x", 16)])
def test_what_netcdf_3_cannot_hold_is_saved_as_netcdf_4(name, largest, tmp_path, monkeypatch):
    pytest.importorskip("h5netcdf")
    monkeypatch.setattr(netcdf, "_LARGEST_VARIABLE", largest)
    result = jlc.sweep(lambda **point: {"status": point[name]}, {name: [0, 1, 2]})
    check_netcdf({name: [0, 1, 2]})
    save_netcdf(result, tmp_path / "result.nc")
    assert (tmp_path / "result.nc").read_bytes()[1:4] == b"HDF"
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "result.nc"), result)


def test_without_netcdf_4_it_is_refused_before_computing(monkeypatch):
    monkeypatch.setattr(netcdf, "find_spec", lambda name: None)
    check_netcdf({"x": range(2**14), "y": range(2**14 - 1)})
    with pytest.raises(ValueError, match=r"a variable of 2\.0 GiB.*install h5netcdf"):
        check_netcdf({"x": range(2**14), "y": range(2**14)})
    with pytest.raises(ValueError, match="the name 'λ'"):
        check_netcdf({"λ": [1.0]})


def test_a_file_of_the_first_release_opens_and_is_drawn():
    old = xr.load_dataset(Path(__file__).parent / "fixtures" / "phase-v1.nc")
    p = old.samples
    np.testing.assert_allclose(old.excess_error, 1 - p / 100 + p / (100 - p) * old.noise_variance, rtol=1e-12)
    assert jlc.plot.phase_diagram(old.excess_error.T, phase=old.phase).get_xlabel() == "samples"
