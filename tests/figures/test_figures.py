from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib import image

from jlc.cli.app import main
from jlc.figures import study
from jlc.figures.catalogue import FIGURES
from jlc.figures.drawing import draw
from jlc.figures.panels import Figure, Points, Section, Series
from jlc.figures.tables import agreement, simulation_table, theory_table
from jlc.simulation.planning import plan


@pytest.mark.slow
def test_the_command_saves_a_picture_and_its_numbers(tmp_path, capsys):
    assert main(["figures", "a2", "--quick", "--output", str(tmp_path)]) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["A2-simulation.csv", "A2-theory.csv", "A2.png"]
    assert image.imread(tmp_path / "A2.png").std() > 0.1
    assert "within 2 SE" in capsys.readouterr().out

    # Paper A's eq. 20 without noise, where α = 1.5 exceeds the input and the narrowest layer.
    surface = pd.read_csv(tmp_path / "A2-theory.csv").query("panel == 'b'")
    narrowest = np.minimum(surface.x, surface.y).clip(upper=1)
    np.testing.assert_allclose(surface.theory, 1.5 * (1 - narrowest) / (1.5 - narrowest), atol=1e-9)
    points = pd.read_csv(tmp_path / "A2-simulation.csv")
    assert points.relative_deviation.abs().median() < 0.1 and not points.failed.any()


@pytest.fixture
def without_trials(monkeypatch):
    """Compiling the simulator is most of a figure's cost, so only its sizes are checked."""

    def simulate(key, task, model, n_samples, trials):
        ones = np.ones(plan(task, model, n_samples).positions.shape)
        fields = [f"{metric}_error{suffix}" for metric in ("excess", "gibbs") for suffix in ("", "_se")]
        return SimpleNamespace(failed=0 * ones, **dict.fromkeys(fields, ones))

    monkeypatch.setattr(study, "simulate", simulate)
    return lambda name: FIGURES[name](study.QUICK)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "panels"), {"A1": 6, "A4": 6, "A7": 8, "B1": 4, "BC1": 2}.items())
def test_figures_have_the_papers_panels(without_trials, name, panels):
    figure = without_trials(name)
    labelled = [ax for ax in draw(figure).axes if ax.get_title("left") and ax.get_xlabel() and ax.get_ylabel()]
    table = theory_table(figure)
    assert len(labelled) == table.panel.nunique() == panels
    assert table["phase" if name == "BC1" else "theory"].notna().all()


@pytest.mark.slow
def test_marked_optima_are_those_of_equations_25_and_26(without_trials):
    panels, alpha = without_trials("A3").panels, np.array([0.3, 0.5, 0.7])
    np.testing.assert_allclose([series.optimum for series in panels[5].series], 2 * alpha, rtol=1e-5)
    assert [series.optimum for series in panels[7].series] == list(np.log(4) // np.log(1.5 / (1.5 - alpha)))


@pytest.mark.slow
def test_the_gap_vanishes_as_the_square_of_the_width(without_trials):
    for series in without_trials("A6").panels[0].series:
        # With σ = 1 and no noise, learned features have the linear model's error, 2(1 − α).
        alpha, gamma = float(series.label.split()[-1]), series.x
        np.testing.assert_allclose(series.theory, (1 - alpha) * alpha**2 / (gamma * (gamma - alpha)), rtol=1e-8)


@pytest.mark.exhaustive
def test_equation_31_follows_the_exact_curves(without_trials):
    for panel in without_trials("B2").panels:
        for series in panel.series:
            finite = np.isfinite(series.theory)
            np.testing.assert_allclose(series.approximation[finite], series.theory[finite], rtol=0.25, atol=1e-9)


def test_deviations_leave_out_zeros_and_poles():
    x, theory = np.arange(4.0), np.array([2, 4, 0, np.inf])
    points = Points(x, theory, np.array([2.2, 2.8, 1e-30, 9]), np.array([0.2, 0.4, 1e-32, 1]), np.array([0, 0, 0, 3]))
    table = simulation_table(Figure("", [Section("", "", "", [Series("", x, theory, points)])]))
    np.testing.assert_allclose(table.deviation_in_se, [1, -3, np.nan, np.nan])
    expected = "2 points lie a median 20.0% from theory, at most 30%; 50% are within 2 SE; failed trials: 3"
    assert agreement(table) == expected


def test_bad_arguments_are_refused_before_any_work(tmp_path, capsys):
    assert main(["figures", "A1", "A9", "--output", str(tmp_path / "new")]) == 1
    assert "no figure 'A9': choose from A1" in capsys.readouterr().err and not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    assert main(["figures", "--output", str(tmp_path / "file")]) == 1
    assert "is a file" in capsys.readouterr().err
    (tmp_path / "B1.png").mkdir()
    assert main(["figures", "A1", "B1", "--output", str(tmp_path)]) == 1
    assert "B1.png" in capsys.readouterr().err and not (tmp_path / "A1.png").exists()
