"""The flags of classes and losses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr

from jlc.cli.app import main


@pytest.mark.exhaustive
def test_a_curve_for_clusters(tmp_path, capsys):
    """At a large ridge the fit is the mean of the samples, whose squared norm is ‖μ‖² + dim/p."""
    np.savetxt(tmp_path / "mean.txt", np.full(50, 0.2))
    flags = f"--cluster-mean {tmp_path}/mean.txt --loss logistic --ridge 1e9 --samples 25,100 --simulate 20"
    assert main(["curve", *flags.split(), "--output", str(tmp_path / "a.csv"), "--plot", str(tmp_path / "a.png")]) == 0
    assert "logistic loss" in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "a.csv")
    expected = ndtr(-2 / np.sqrt([4, 2.5]))
    assert_allclose(table["error_rate"], expected, rtol=1e-6)
    assert_allclose(table["simulated_error_rate"], expected, atol=0.02)


@pytest.mark.slow
def test_a_diagram_of_nearly_random_labels_changes_phase_at_twice_the_width(tmp_path):
    flags = f"samples=39,41,79,81 width=20,40 --loss hinge --noise-variance 1e6 --output {tmp_path}/a.csv"
    assert main(["phase", *flags.split()]) == 0
    table = pd.read_csv(tmp_path / "a.csv")
    assert ((table["phase"] == "overparameterized") == (table["samples"] < 2 * table["width"])).all()
    assert_allclose(table["error_rate"], 0.5, atol=1e-3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--loss huber", "--loss huber and --delta go together"),
        ("--outlier-share 0.1", "both --outlier-share and --outlier-variance"),
        ("--class-share 0.1", "add --cluster-mean"),
        ("--binary --decay 1.5", "add --teacher 0"),
        ("--binary --metric excess_error", "choose error_rate"),
        ("--binary --time 5", "GradientFlow does not cover classes"),
    ],
)
def test_refusals(flags, message, capsys):
    assert main(["curve", *flags.split()]) == 1
    assert message in capsys.readouterr().err
