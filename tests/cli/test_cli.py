"""`jlc curve`, `optimize` and `phase`, against paper A's closed forms."""

import json
import os
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import jlc
from jlc.cli.app import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        assert main(command.split()) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


def random_features(p, width, dim=100, noise=0.25):
    """Paper A's eq. 20 for one layer, without the prior's term."""
    rank = np.minimum(width, dim)
    with np.errstate(divide="ignore", invalid="ignore"):
        below = (1 - p / dim) * width / (width - p) + noise * (p / (dim - p) + p / (width - p))
        return np.where(p < rank, below, (p * (1 - rank / dim) + rank * noise) / (p - rank))


def test_curve_prints_a_table_and_saves_json_that_keeps_a_pole(run):
    printed = run("curve --noise-variance 0.25 --samples 50,100,200 --output new/curve.json").out
    assert [line.split()[:2] for line in printed.splitlines()[-3:]] == [["50", "0.75"], ["100", "inf"], ["200", "0.25"]]
    rows = json.loads(Path("new/curve.json").read_text(), parse_constant=pytest.fail)
    assert_allclose([float(row["gibbs_error"]) for row in rows], [1.25, np.inf, 0.25])
    assert [rows[0]["phase"], rows[2]["phase"]] == ["overparameterized", "overdetermined"]


def test_curve_reads_a_singular_covariance(run):
    np.savetxt("covariance.txt", np.diag([2] * 100 + [0] * 100))
    run("curve --spectrum covariance.txt --width 150 --noise-variance 0.25 --output curve.csv --plot curve.png")
    table = pd.read_csv("curve.csv")
    assert_allclose(table.excess_error, random_features(table.n_samples, 150), rtol=1e-9)
    assert matplotlib.image.imread("curve.png").std() > 0.05


def test_curve_takes_a_named_column_and_says_so(run):
    pd.DataFrame({"share": np.full(100, 0.01), "variance": [2] * 50 + [0] * 50}).to_csv("modes.csv")
    printed = run("curve --spectrum modes.csv --column variance --samples 10,20,40 --output curve.csv")
    assert printed.err == "note: modes.csv: Read only the column 'variance'.\n"
    assert_allclose(pd.read_csv("curve.csv").excess_error, [0.8, 0.6, 0.2])


@pytest.mark.slow
def test_curve_simulates(run):
    printed = run("curve --dim 20 --samples 2:15:4 --simulate 400 --output curve.csv --plot curve.svg").out
    table = pd.read_csv("curve.csv")
    assert table.n_samples.tolist() == [2, 6, 11, 15]
    assert (abs(table.simulated_excess_error - (1 - table.n_samples / 20)) < 4 * table.simulated_excess_error_se).all()
    assert "simulated" in printed
    assert "400 trials" in Path("curve.svg").read_text()


@pytest.mark.slow
def test_curve_passes_on_every_flag(run):
    flags = "--dim 80 --decay 1.5 --noise-variance 0.1 --depth 2 --layer-decay 1.2 --ridge 0.01 --prior-variance 3"
    run(f"curve {flags} --width 90,70 --width 200 --samples 10:1000:3:log --output curve.csv --plot curve.pdf")
    model = jlc.RandomFeatures([jlc.Layer(width, jlc.PowerLaw(1.2), 2) for width in (90, 70, 200)], 0.01, 3)
    expected = jlc.predict(jlc.Task(80, jlc.PowerLaw(1.5), None, 0.1), model, [10, 100, 1000])
    assert_allclose(pd.read_csv("curve.csv").gibbs_error, expected.gibbs_error, rtol=1e-9)


@pytest.mark.slow
def test_optimize_finds_equation_25_and_says_when_wider_is_better(run):
    command = "optimize --samples 50 --width 500 --over width=51:5000 --metric gibbs_error"
    assert "as allowed" not in run(f"{command} --prior-variance 4 --output best.csv").out
    table = pd.read_csv("best.csv", index_col="name")
    assert_allclose(table.best[["width1", "gibbs_error"]], [100, 2], rtol=1e-6)
    assert_allclose(table.start["gibbs_error"], 0.5 * 500 / 450 + 2 * 0.9)
    assert "as wide as allowed" in run(f"{command} --prior-variance 0.5").out


def test_phase_saves_the_grid_and_guards_its_checkpoint(run):
    command = "phase samples=15:195:7 width=20:2000:5:log --checkpoint saved --noise-variance"
    assert "35 points" in run(f"{command} 0.25 --output grid.nc --plot grid.png").out
    data = xr.load_dataset("grid.nc")
    assert_allclose(data.excess_error, random_features(data.samples.values[:, None], data.width.values), rtol=1e-9)
    assert data.phase.flag_meanings.split()[data.phase[-1, 0].item()] == "bottlenecked"

    run(f"{command} 0.25 --output grid.csv")
    table = pd.read_csv("grid.csv")
    assert_allclose(table.excess_error, random_features(table.samples, table.width), rtol=1e-9)
    assert "saved" in run(f"{command} 0.5 --output grid.csv", status=1).err
    assert pd.read_csv("grid.csv").equals(table)


def test_phase_varies_one_layer(run):
    np.save("values.npy", np.ones(100))
    run("phase noise-variance=0,1 width2=30,60 --width 500,500 --samples 80 --spectrum values.npy --output grid.csv")
    table = pd.read_csv("grid.csv")
    assert_allclose(table.excess_error, random_features(80, table.width2, noise=table.noise_variance), rtol=1e-9)


OPTIMIZE = "optimize --samples 50 --metric gibbs_error"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("curv", "No such command"),
        ("curve --ridg 1", "--ridge"),
        ("curve --ridge much", "Invalid value for '--ridge'"),
        ("curve --ridge -1", "ridge must be zero or positive"),
        ("curve --width 1,000", "commas"),
        ("curve --width 10,wide", "'wide'"),
        ("curve --model learned", "--width"),
        ("curve --model linear --width 5", "no hidden layers"),
        ("curve --samples 9:3", "LOW below HIGH"),
        ("curve --samples 0,5", "positive, got 0"),
        ("curve --samples 0:5:log", "above 0"),
        ("curve --spectrum absent.txt", "absent.txt: No such file"),
        ("curve --spectrum values.csv --decay 2", "give one of them"),
        ("curve --spectrum values.csv --output values.csv", "overwrite the input"),
        ("curve --spectrum values.csv --output new/../values.csv", "overwrite the input"),
        ("curve --column a", "--spectrum"),
        ("curve --spectrum values.csv --column a", "'a' is not a column, so it cannot be given as --column"),
        ("curve --output values.csv/curve.csv", "not a writable folder"),
        ("curve --plot curve.doc", ".png or .pdf or .svg"),
        ("curve --samples 2.5,3,4 --simulate 5", "whole number"),
        ("optimize --samples 50 --over ridge=0:1", "--metric"),
        (f"{OPTIMIZE} --over width=1:9", "add --width"),
        ("optimize --metric test_error --over ridge=0:1", "number of samples"),
        ("optimize --metric test_error --over samples=0:9", "samples must be positive"),
        (f"{OPTIMIZE} --over ridge=2:1", "empty"),
        (f"{OPTIMIZE} --over ridge=1", "LOW:HIGH"),
        (f"{OPTIMIZE} --width 9 --over width2=1:9", "cannot vary 'width2'"),
        ("phase samples=1:9 width=1:9", "--plot"),
        ("phase ridge=0:1 width=1:9 --plot a.png", "--samples"),
        ("phase samples=1:9 samples=1:9 --plot a.png", "must differ"),
        ("phase samples=1:9 width=0:9 --plot a.png", "width must be positive"),
        ("phase samples=0:9 width=1:9 --plot a.png", "samples must be positive"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, monkeypatch, capsys, command, message):
    monkeypatch.chdir(tmp_path)
    Path("values.csv").write_text("1\n2\n")
    assert main(command.split()) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert Path("values.csv").read_text() == "1\n2\n"


@pytest.mark.slow
def test_the_process_uses_float64_and_keeps_compiled_code(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "JLC_"))}
    output = tmp_path / "curve.csv"
    command = [sys.executable, "-m", "jlc", "curve", "--dim", "3", "--samples", "1", "--output", output]
    subprocess.run(command, env=environment | {"XDG_CACHE_HOME": str(tmp_path)}, check=True)
    assert_allclose(pd.read_csv(output).excess_error, 2 / 3, rtol=1e-14)
    assert any((tmp_path / "jlc").iterdir())


def test_a_phase_diagrams_title_is_in_words(tmp_path):
    flags = "samples=5:300:3 width=10:1000:3 --noise-variance 0.25 --ridge 0.001 --depth 2 --prior-variance 4"
    assert main(["phase", *flags.split(), "--plot", str(tmp_path / "phases.svg")]) == 0
    # Matplotlib draws text as paths, and names each in a comment.
    picture = (tmp_path / "phases.svg").read_text(encoding="utf-8")
    assert "<!-- Random features of width 10 to 1000, depth 2, ridge 0.001, prior variance 4 -->" in picture
    assert "<!-- Isotropic data, dim 100, noise variance 0.25 -->" in picture
