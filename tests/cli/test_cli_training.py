"""The flags of training."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jlc.cli.app import main


@pytest.mark.slow
def test_a_curve_of_steps_with_real_runs(tmp_path, capsys):
    flags = (
        "--dim 20 --samples inf --steps 0:40:3 --learning-rate 0.5 --batch-size 2 --simulate 200 --max-learning-rate"
    )
    assert main(["curve", *flags.split(), "--output", str(tmp_path / "a.csv"), "--plot", str(tmp_path / "a.png")]) == 0
    printed = capsys.readouterr()
    assert "SGD in batches of 2" in printed.out
    assert f"largest stable --learning-rate is {20 * 2 / (1 + 21 / 2):.5g}" in printed.err
    table, rate = pd.read_csv(tmp_path / "a.csv"), 0.5 / 20
    expected = (1 - 2 * rate + (1 + 21 / 2) * rate**2) ** np.array([0, 20, 40])
    assert table["steps"].tolist() == [0, 20, 40]
    assert_allclose(table["excess_error"], expected, rtol=1e-8)
    assert (abs(table["simulated_excess_error"] - expected) < 4 * table["simulated_excess_error_se"]).all()


@pytest.mark.exhaustive
def test_a_range_of_steps_follows_one_scheduled_run(tmp_path, capsys):
    flags = "--dim 20 --samples inf --steps 0:40:3 --learning-rate 0.5 --batch-size 2 --schedule linear"
    assert main(["curve", *flags.split(), "--output", str(tmp_path / "a.csv")]) == 0
    assert "linear schedule over 40 steps" in capsys.readouterr().out
    rates = 0.5 / 20 * (1 - np.arange(40) / 40)
    expected = np.cumprod(np.append(1, 1 - 2 * rates + (1 + 21 / 2) * rates**2))
    assert_allclose(pd.read_csv(tmp_path / "a.csv")["excess_error"], expected[::20], rtol=1e-5)


@pytest.mark.exhaustive
def test_early_stopping_of_white_data_is_near_the_best_ridge(tmp_path):
    flags = "--samples 100 --noise-variance 0.25 --over time=1:1e6 --metric excess_error"
    assert main(["optimize", *flags.split(), "--output", str(tmp_path / "a.csv")]) == 0
    # The best ridge gives the Bayes error, which solves e² + η²·e = η² at p = dim.
    bayes = (np.sqrt(0.25**2 + 1) - 0.25) / 2
    assert bayes < pd.read_csv(tmp_path / "a.csv", index_col="name")["best"]["excess_error"] < 1.03 * bayes


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("curve --steps 5", "needs both --steps and --learning-rate"),
        ("curve --time 5 --batch-size 2", "--time is gradient flow"),
        ("curve --time 1:9", "needs one number of --samples"),
        ("curve --time 5 --metric gibbs_error", "needs a posterior"),
        ("curve --steps 5 --learning-rate 1 --decay 1", "add --teacher 0"),
        ("curve --width 9 --activation relu --decay 1", "add --teacher 0"),
        ("optimize --time 1:5 --over ridge=0:1 --samples 5 --metric test_error", "one finite number"),
        ("phase samples=1:9 steps=-1:9 --learning-rate 1 --plot a.png", "steps must be zero or positive"),
    ],
)
def test_flags_that_do_not_fit_are_refused(command, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 1
    assert message in capsys.readouterr().err


@pytest.mark.exhaustive
def test_sgd_on_relu_features_with_a_link_and_a_shift_agrees_with_real_runs(tmp_path):
    np.savetxt(tmp_path / "test.txt", np.linspace(0.5, 2, 100))
    flags = f"--width 150 --activation relu --link tanh --teacher 0 --test-spectrum {tmp_path / 'test.txt'} "
    flags += "--samples 300 --steps 100,400 --learning-rate 2 --batch-size 8 --simulate 20"
    assert main(["curve", *flags.split(), "--output", str(tmp_path / "a.csv")]) == 0
    table = pd.read_csv(tmp_path / "a.csv")
    assert_allclose(table["excess_error"], table["simulated_excess_error"], rtol=0.05)
