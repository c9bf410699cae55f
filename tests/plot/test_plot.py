"""What `jlc.plot` puts on the axes."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from jlc.plot import curve, phase_diagram

X = np.arange(1.0, 201)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def test_a_pole_is_marked_and_does_not_flatten_the_curve(ax):
    with np.errstate(divide="ignore"):
        assert curve(X, 1 + 100 / (X - 100) ** 2, ax=ax) is ax
    assert 2 < ax.get_ylim()[1] < 6
    assert ax.lines[1].get_xdata()[0] == 100
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("samples", "error")


def test_a_steep_curve_and_its_error_bars_stay_in_view(ax):
    curve(X, X**-2, points=[1, np.inf], errors=[0.5, np.nan], points_x=[1, 100], ax=ax)
    curve(X, X**-2 / 10, ax=ax)
    assert ax.get_ylim()[1] > 1.5
    assert ax.lines[0].get_color() == ax.lines[1].get_color() != ax.lines[-1].get_color()


@pytest.mark.parametrize("text", [r"$\nonsense{$", "_cost in $ or $", "[red]=x"])
def test_labels_stay_text(ax, text):
    curve(X, X, label=text, xlabel=text, ylabel=text, ax=ax)
    phase_diagram([1, 2], [1, 2], np.eye(2), label=text, xlabel=text, ylabel=text, ax=ax)
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_texts()[0].get_text().replace(r"\$", "$").endswith(text)


def test_phase_diagram_draws_the_boundary_and_colours_the_pole(ax):
    y = np.geomspace(10, 1000, 30)
    with np.errstate(divide="ignore"):
        values = np.tile(1 / abs(X - 100), (30, 1))
    phase_diagram(X, y, values, phase=np.tile(2 * (X > 100), (30, 1)), ax=ax)
    mesh, boundary = ax.collections[:2]
    assert (ax.get_xscale(), ax.get_yscale()) == ("linear", "log")
    assert_allclose(mesh.to_rgba(mesh.get_array())[0, 99], mesh.cmap(1.0))
    assert isinstance(boundary, ContourSet)
    assert_allclose(boundary.get_paths()[0].vertices[:, 0], 100.5)
    assert [text.get_text() for text in ax.texts] == ["overparameterized", "overdetermined"]


@pytest.mark.parametrize("value", [0, 1, -1, np.inf, np.nan])
def test_constant_values_can_be_drawn(ax, value):
    phase_diagram([1, 2], [1, 2, 3], np.full((3, 2), value), phase=np.zeros((3, 2)), ax=ax)
    assert (ax.get_xlim(), ax.get_ylim()) == ((1, 2), (1, 3))
    curve([1, 2], [value, value], ax=ax)
    ax.figure.draw_without_rendering()


@pytest.mark.parametrize("order", [("n_samples", "noise_variance"), ("noise_variance", "n_samples")])
def test_labelled_values_orient_and_name_themselves(ax, order):
    grid = xr.Dataset(coords={"n_samples": [1, 2], "noise_variance": [10, 20]})
    values = (grid.n_samples + grid.noise_variance).transpose(*order).rename("test_error")
    phase_diagram(grid.noise_variance, grid.n_samples, values, ax=ax)
    assert ax.collections[0].get_array().tolist() == [[11, 21], [12, 22]]
    assert [ax.get_xlabel(), ax.get_ylabel(), ax.figure.axes[1].get_ylabel()] == [
        "noise variance",
        "samples",
        "test error",
    ]


def test_a_sweeps_variable_alone_is_drawn_over_its_sorted_axes(ax):
    grid = xr.Dataset(coords={"width": [20, 10, 30], "ridge": [0.1], "n_samples": [1, 2]})
    values = (grid.width + 0 * grid.ridge + grid.n_samples).rename("test_error")
    for phase in ((values > 25).T, values.values > 25):
        phase_diagram(values, phase=phase, ax=ax)
        mesh, boundary = ax.collections[-3:-1]
        assert mesh.get_array().tolist() == [[11, 12], [21, 22], [31, 32]]
        assert_allclose(boundary.get_paths()[0].vertices[:, 1], 25)
    assert [ax.get_xlabel(), ax.get_ylabel(), ax.figure.axes[1].get_ylabel()] == ["samples", "width", "test error"]
    with pytest.raises(ValueError, match=r"needs two axes.*'width': 3"):
        phase_diagram(values.isel(n_samples=0), ax=ax)
    for wrong in ([values.to_dataset()], [np.eye(2)], [X, X]):
        with pytest.raises(TypeError, match="takes x, y and values, or else"):
            phase_diagram(*wrong, ax=ax)


def test_flags_are_named_on_the_colour_bar(ax):
    flags = xr.DataArray([[0, 2], [0, 0]], attrs={"flag_values": np.arange(3), "flag_meanings": "ok bad_input worse"})
    phase_diagram(flags, ax=ax)
    assert [label.get_text() for label in ax.figure.axes[1].get_yticklabels()] == ["ok", "bad input", "worse"]
    assert len({tuple(colour) for colour in ax.collections[0].to_rgba(np.arange(3))}) == 3


def test_short_names_of_line_properties(ax):
    (line,) = curve(X, X, lw=3, c="red", ax=ax).lines
    assert (line.get_linewidth(), line.get_color()) == (3, "red")


def test_wrong_shapes_are_refused(ax):
    with pytest.raises(ValueError, match="theory must be a flat list of 200"):
        curve(X, X[1:], ax=ax)
    with pytest.raises(ValueError, match=r"\(3, 2\), got \(2, 3\)"):
        phase_diagram([1, 2], [1, 2, 3], np.ones((2, 3)), ax=ax)
    with pytest.raises(TypeError, match=r"theory must hold numbers.*got dict"):
        curve(X, {}, ax=ax)
    with pytest.raises(ValueError, match="rise or fall"):
        phase_diagram([1, 3, 2], [1, 2], np.ones((2, 3)), ax=ax)


def test_new_axes_are_logarithmic_for_sizes_that_span_decades(ax):
    sizes = np.geomspace(2, 2e4, 50)
    assert curve(sizes, 1 / sizes).get_xscale() == "log"
    assert curve(X, 1 / X).get_xscale() == curve(sizes, 1 / sizes, ax=ax).get_xscale() == "linear"


def test_the_colours_reach_the_top_of_a_gentle_slope(ax):
    values = X + X[:, None] + 100
    assert phase_diagram(X, X, values, ax=ax).collections[0].norm.vmax == values.max()
