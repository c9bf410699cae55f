"""`jlc forecast`, on tables whose answer is known."""

import json

import numpy as np
import pandas as pd
import pytest

from jlc.cli.app import main

TARGET = r"=cost [red] in $\x$"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Forty unit weights on white columns with noise variance 16, for which the best ridge is 16."""
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 40))
    frame = pd.DataFrame(X).add_prefix("x").assign(**{TARGET: X.sum(1) + 4 * random.normal(size=3000)})
    frame.to_csv(path := tmp_path_factory.mktemp("forecast") / "table.csv", index=False)
    return path


@pytest.fixture
def run(capsys):
    def run(*arguments):
        assert main(["forecast", *map(str, arguments)]) == 0
        return capsys.readouterr().out

    return run


def test_json_holds_the_known_answer_on_every_run(run, table):
    arguments = table, "--target", TARGET, "--wanted-error", 20, "--samples", "200,30000", "--json"
    result = json.loads(printed := run(*arguments))
    assert run(*arguments) == printed
    assert (result["rows"], result["columns"], result["n_samples"], result["notes"]) == (3000, 40, [200, 30000], [])
    assert result["ridge"] == pytest.approx(16, rel=0.3)
    # Least squares with an intercept has error η²(1 + 1/p)(p − 2)/(p − d − 2), and the best ridge gains a little.
    assert result["test_error"] == pytest.approx([20.1, 16.02], rel=0.06)
    assert result["lower"][1] < 16.02 < result["upper"][1]
    needed = result["samples_needed"]
    assert needed["lower"] < needed["estimate"] < needed["upper"]
    assert needed["estimate"] == pytest.approx(200, rel=0.3)


def test_report_and_plot_keep_names_as_text(run, table, tmp_path):
    printed = run(table, "--target", TARGET, "--wanted-error", 10, "--plot", tmp_path / "forecast.svg")
    assert f"predicting {TARGET} from 40 columns, with 3,000 rows" in printed
    assert "An error of 10 is out of reach" in printed
    assert "agree with the forecast" in printed
    assert TARGET in (tmp_path / "forecast.svg").read_text()


def test_a_projection_to_half_the_columns_loses_half_the_signal(run, table):
    result = json.loads(run(table, "--target", TARGET, "--width", 20, "--ridge", 1, "--standardize", "--json"))
    assert result["test_error"][-1] == pytest.approx(16 + 20, rel=0.06)


def test_a_pole_is_valid_json(run, table):
    printed = run(table, "--target", TARGET, "--ridge", 0, "--samples", 41, "--json")
    assert json.loads(printed, parse_constant=pytest.fail)["test_error"] == ["Infinity"]


def test_heavy_tails_get_the_warning(run, tmp_path):
    X = np.random.default_rng(0).lognormal(sigma=2, size=(1000, 10))
    np.savez(tmp_path / "tails.npz", X=X, y=(X[:, :3].sum(1) > 10).astype(int))
    assert "Warning: the columns are heavy-tailed" in run(tmp_path / "tails.npz", "--classes")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "name the column to predict with --target"),
        (["--target", "x99"], "closest names are 'x9'"),
        (["--target", "x1", "--samples", "1"], "--samples must be at least 2"),
        (["--target", "x1", "--ridge", "-1"], "--ridge must be zero or positive"),
        (["--target", "x1", "--wanted-error", "nan"], "--wanted-error must be positive"),
        (["--target", "x1", "--classes"], "3000 classes in 3000 rows"),
        (["--target", "x1", "--plot", "a.txt"], "--plot must be a file ending in"),
    ],
)
def test_mistakes_get_one_line(table, capsys, flags, message):
    assert main(["forecast", str(table), *flags, "--json"]) == 1
    printed = capsys.readouterr()
    assert message in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)
