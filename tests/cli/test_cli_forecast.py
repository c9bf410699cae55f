"""`jlc forecast`, on tables whose answer is known."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special

import jlc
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
        assert main(["forecast", "--no-compare", *map(str, arguments)]) == 0
        return capsys.readouterr().out

    return run


def test_json_holds_the_known_answer_on_every_run(run, table):
    arguments = table, "--target", TARGET, "--wanted-error", 20, "--samples", "200,30000", "--json"
    result = json.loads(printed := run(*arguments))
    assert run(*arguments) == printed
    assert (result["rows"], result["columns"], result["n_samples"]) == (3000, 40, [200, 30000])
    assert [note.partition(":")[0] for note in result["notes"]] == ["Kept the columns in their own units"]
    result = result["forecast"]
    assert result["ridge"] == pytest.approx([16, 16], rel=0.3)
    # Least squares with an intercept has error η²(1 + 1/p)(p − 2)/(p − d − 2), and the best ridge gains a little.
    assert result["test_error"] == pytest.approx([20.1, 16.02], rel=0.06)
    assert result["lower"][1] < 16.02 < result["upper"][1]
    needed = result["samples_for_error"]
    assert needed["lower"] < needed["estimate"] < needed["upper"]
    assert needed["estimate"] == pytest.approx(200, rel=0.3)


def test_report_and_plot_keep_names_as_text(run, table, tmp_path):
    printed = run(table, "--target", TARGET, "--wanted-error", 10, "--plot", tmp_path / "forecast.svg")
    assert f"predicting {TARGET} from 40 columns, with 3,000 rows" in printed
    assert "An error of 10 is out of reach" in printed
    assert "or an RMSE of 3.162" in " ".join(printed.split())
    assert "agree with the forecast" in printed
    assert TARGET in (tmp_path / "forecast.svg").read_text()


def test_the_json_is_the_pilots_forecast(run, table):
    result = json.loads(run(table, "--target", TARGET, "--samples", "40,30000", "--wanted-error", 20, "--json"))
    pilot = jlc.Pilot.from_table(table, TARGET)
    assert result["forecast"]["test_error"] == pilot.forecast([40, 30000]).test_error.tolist()
    assert result["forecast"]["samples_for_error"] == pilot.samples_needed(error=20)._asdict()
    assert (result["classes"], result["forecast"]["accuracy"], result["check"]["agrees"]) == (None, None, True)


@pytest.mark.parametrize(
    ("wanted", "answer"),
    [(100, "needs no model: predicting the mean gives"), (16, "cannot tell yet"), (30, "is reached already")],
)
def test_a_wanted_error_gets_a_plain_answer(run, table, wanted, answer):
    printed = " ".join(run(table, "--target", TARGET, "--wanted-error", wanted).split())
    assert answer in printed
    assert "RMSE" in printed and "flat curve speaks only of ridge regression" in printed


@pytest.mark.slow
def test_classes_get_an_accuracy(run, tmp_path):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(600, 30)), random.integers(2, size=600)
    X[:, 0] += 2 * y
    np.savez(file := tmp_path / "classes.npz", X=X, y=np.array(["cat", "dog"])[y])
    result = json.loads(run(file, "--wanted-accuracy", 0.75, "--samples", 100_000, "--json"))["forecast"]
    # The best rule errs when the noise exceeds half the distance between the classes.
    assert result["accuracy_lower"][0] < special.ndtr(1) < result["accuracy_upper"][0]
    assert 30 < result["samples_for_accuracy"]["estimate"] < 150
    printed = " ".join(run(file, "--wanted-accuracy", 0.95, "--plot", tmp_path / "plot.svg").split())
    assert "An accuracy of 95% is out of reach" in printed and "Other losses can do better" in printed
    assert all(label in (tmp_path / "plot.svg").read_text() for label in ("commonest class", "wanted"))


def test_agreement_is_not_claimed_without_a_comparison(run, tmp_path):
    X = np.random.default_rng(0).normal(size=(20, 9))
    np.savez(tmp_path / "peak.npz", X=X, y=X.sum(1))
    printed = run(tmp_path / "peak.npz", "--ridge", 0)
    assert "Not checked" in printed and "agree" not in printed
    assert "give the target exactly" in printed and "removes" not in printed


def test_flags_settle_how_the_table_is_read(run, tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 2))
    cells = np.column_stack([np.arange(40), X, np.where(np.arange(40) < 3, -999, X[:, 0] + X[:, 1] ** 2)])
    np.savetxt(file := tmp_path / "bare.csv", cells, delimiter=",", fmt="%.6g")
    result = json.loads(run(file, "--no-header", "--target", 4, "--keep", 1, "--missing", -999, "--json"))
    assert (result["rows"], result["columns"]) == (37, 3)


@pytest.mark.slow
def test_a_projection_to_half_the_columns_loses_half_the_signal(run, table):
    result = json.loads(run(table, "--target", TARGET, "--width", 20, "--ridge", 1, "--standardize", "--json"))
    assert result["forecast"]["test_error"][-1] == pytest.approx(16 + 20, rel=0.06)


def test_a_pole_is_valid_json(run, table):
    printed = run(table, "--target", TARGET, "--ridge", 0, "--samples", 41, "--json")
    assert json.loads(printed, parse_constant=pytest.fail)["forecast"]["test_error"] == ["Infinity"]


@pytest.mark.slow
def test_a_better_model_comes_first_and_a_better_kernel_gets_a_forecast(run, tmp_path):
    """Least squares masks the middle one of three ordered classes."""
    X = np.random.default_rng(0).uniform(-1, 1, size=(200, 2))
    np.savez(file := tmp_path / "ordered.npz", X=X, y=np.array(list("abcd"))[(2 * X[:, 0] + 2).astype(int)])
    printed = run(file, "--compare", "--wanted-accuracy", 0.9)
    assert printed.split("\n\n")[1].startswith("Another model already does clearly better")
    assert "out of reach for ridge regression on these columns" in " ".join(printed.split())
    result = json.loads(run(file, "--compare", "--json"))
    assert result["forecast"]["accuracy"][-1] < 0.75
    assert result["kernel_forecast"]["accuracy"][-1] > 0.9


def test_dependent_rows_are_refused_with_the_flags_that_settle_it(run, tmp_path, capsys):
    random = np.random.default_rng(0)
    patient = random.permutation(np.repeat(np.arange(30), 6))
    y = random.normal(size=30)[patient] + 0.2 * random.normal(size=180)
    frame = pd.DataFrame({"patient_id": [f"P{i}" for i in patient], "x": random.normal(size=180), "y": y})
    frame.to_csv(file := tmp_path / "patients.csv", index=False)
    assert main(["forecast", str(file), "--target", "y"]) == 1
    assert "--group=patient_id" in capsys.readouterr().err
    for flags, expected in (["--group", "patient_id"], y.var()), (["--independent"], 0.05):
        result = json.loads(run(file, "--target", "y", "--json", *flags))
        assert result["forecast"]["test_error"][0] == pytest.approx(expected, rel=0.25)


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
        (["--target", "x1", "--wanted-accuracy", "90"], "--wanted-accuracy must be a share between 0 and 1"),
        (["--target", "x1", "--wanted-accuracy", "0.9"], "add --classes"),
        (["--target", "x1", "--wanted-accuracy", "0.9", "--width", "5"], "not forecast for random features"),
        (["--target", "x1", "--classes"], "3000 classes in 3000 rows"),
        (["--target", "x1", "--plot", "a.txt"], "--plot must be a file ending in"),
    ],
)
def test_mistakes_get_one_line(table, capsys, flags, message):
    assert main(["forecast", str(table), *flags, "--json"]) == 1
    printed = capsys.readouterr()
    assert message in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)
