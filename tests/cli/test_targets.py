"""The flags for a target and a test spectrum."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from jlc.cli.app import main


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, values in {
        "s": [1, 4, 2, 0.5],
        "w": [3, -1e-9, -2, 1],
        "power": [0.5, 0.25, 1, 2],
        "test": [2, 8, 4, 1],
    }.items():
        np.savetxt(f"{name}.txt", values)


@pytest.mark.parametrize(
    ("flags", "variance"),
    [
        ("--spectrum s.txt --target-power power.txt", 3.75),
        ("--spectrum s.txt --target-power 2", 1 + 1 / 4 + 1 / 9 + 1 / 16),
        ("--spectrum s.txt --teacher w.txt", (9 + 8 + 0.5) / 4),
        ("--spectrum s.txt --teacher 1", (4 + 2 / 4 + 1 / 9 + 0.5 / 16) / 4),
        ("--decay 1 --dim 3 --teacher 0", (3 + 1.5 + 1) / 3),
        ("--spectrum s.txt --teacher w.txt --test-spectrum test.txt", (9 + 8 + 0.5) / 2),
    ],
)
def test_next_to_no_samples_leave_the_targets_variance(flags, variance):
    assert main(f"curve {flags} --samples 1e-9 --output curve.csv".split()) == 0
    assert_allclose(pd.read_csv("curve.csv").excess_error, variance, rtol=1e-7)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--teacher 1 --target-power 2", "give one of them"),
        ("--teacher w.txt --dim 5", "the files' length, 4"),
        ("--teacher absent.txt", "absent.txt"),
        ("--test-spectrum w.txt", "w.txt: the test covariance must be zero or positive"),
    ],
)
def test_refusals(capsys, flags, message):
    assert main(["curve", *flags.split()]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.filterwarnings("default")
def test_a_power_law_that_overshoots_its_list_says_so(capsys):
    assert main(["curve", "--dim", "200", "--decay", "1.5", "--samples", "1,100"]) == 0
    assert "is 50" in (warning := capsys.readouterr().err) and "eigenvalues 29" in warning
    assert main(["curve", "--dim", "200", "--decay", "1.5", "--samples", "50,100"]) == 0
    assert not capsys.readouterr().err


@pytest.mark.slow
def test_a_diagram_records_its_problem():
    command = ["phase", "samples=1,2", "decay=1,2", "--dim", "4", "--teacher", "w.txt", "--ridge", "0.5", "--output"]
    assert main([*command, "grid.nc", "--plot", "grid.png"]) == main([*command, "grid.csv"]) == 0
    assert xr.load_dataset("grid.nc").problem == "--dim 4 --teacher w.txt --ridge 0.5"
    assert set(pd.read_csv("grid.csv").problem) == {"jlc phase --dim 4 --teacher w.txt --ridge 0.5"}


def test_the_source_and_capacity_task_has_a_kernels_units(tmp_path):
    """With almost no samples the error is Σ j⁻² = π²/6."""
    assert main(["curve", *f"--decay 1.5 --target-decay 2 --samples 1e-9 --output {tmp_path}/a.csv".split()]) == 0
    assert_allclose(pd.read_csv(tmp_path / "a.csv")["excess_error"], np.pi**2 / 6, rtol=1e-6)


def test_a_layers_scale_multiplies_the_prior_variance(tmp_path):
    """At p = dim/2 = width/4, the posterior adds scale·(1 − p/dim)·(1 − p/width)."""
    assert main(["curve", *f"--width 200 --layer-scale 2 --samples 50 --output {tmp_path}/a.csv".split()]) == 0
    table = pd.read_csv(tmp_path / "a.csv")
    assert_allclose(table["gibbs_error"] - table["excess_error"], 0.75)
