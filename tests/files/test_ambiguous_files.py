"""Files that invite a wrong guess: each is read rightly, reported, or refused with the flag that settles it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jlc.files.datasets import read_dataset
from jlc.files.spectra import read_spectrum

pytestmark = pytest.mark.filterwarnings("error")

FRAME = pd.DataFrame(np.random.default_rng(1).normal(9, size=(24, 4)).round(2), columns=["a", "b", "c", "y"])
X, Y, BODY = FRAME.values[:, :3], FRAME.values[:, 3:], FRAME.to_csv(index=False, header=False)
WHOLE = np.random.default_rng(1).permutation(900)[:24] + 10


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


@pytest.fixture
def read(path):
    def read(content, target="y", **options):
        path.write_text(content if isinstance(content, str) else content.to_csv(index=False), encoding="utf-8")
        return read_dataset(path, [target], **options)

    return read


def test_a_gap_in_the_first_row_does_not_make_it_a_header(read):
    data = read("4,?,7,8.5\n" + BODY, "4")
    assert_array_equal(data.y, Y)
    assert "Dropped 1 row(s) with a missing value, first on line 1, in '2'." in data.notes


def test_labels_do_not_make_the_first_row_a_header(read):
    rows = FRAME.assign(y=["Iris-one", "Iris-two"] * 12).to_csv(index=False, header=False)
    data = read(rows, "4")
    assert data.classes and data.names == ["1", "2", "3"]
    assert_array_equal(data.X, X)
    with pytest.raises(ValueError, match="'Iris-one' is not a column"):
        read(rows, "Iris-one")
    assert read("p,x,s\ne,x,y\ne,b,s\n" * 8, "1").X.shape == (24, 4)


@pytest.mark.parametrize("first", ["4,oops,7,8", "1,2,3,4", "10,8,6,4"])
def test_a_first_row_that_may_be_either_needs_a_flag(read, first):
    with pytest.raises(ValueError, match=r"line 1 .* header=True or header=False"):
        read(f"{first}\n{BODY}", "4")
    assert_array_equal(read(f"{first}\n{BODY}", "4", header=False, drop=["2"]).y[1:], Y)
    assert_array_equal(read(f"{first}\n{BODY}", first[-1], header=True).y, Y)


@pytest.mark.parametrize(("first", "target"), [("0,1,2,3", "3"), ("age,2019,2020,2021", "2021"), ("1,2,3,y", "y")])
def test_a_header_of_numbers(read, first, target):
    assert_array_equal(read(f"{first}\n{BODY}", target).y, Y)


CLUTTERED = {
    "rownames": FRAME.set_axis(np.sort(WHOLE)).to_csv(index_label="rownames"),
    "write.table": FRAME.set_axis(WHOLE).to_csv(sep=" ", index_label=False),
    "savetxt": "# a b c y\n" + BODY.replace(",", " "),
    "a comment on the target": "# y is in cm\na b c y\n" + BODY.replace(",", " "),
    "Fortran": "a b c y\n" + FRAME.to_csv(index=False, header=False, sep=" ", float_format="%.4E").replace("E", "D"),
    "spaces and a tab": "a  b  c  y  car\n"
    + "".join(f'{row.replace(",", "  ")}\t"car {i}"\n' for i, row in enumerate(BODY.split())),
    "Markdown": "| a | b | c | y |\n|---|---|---|---|\n" + "".join(f"|{r.replace(',', '|')}|\n" for r in BODY.split()),
    "subtotal and footer": "a,b,c,y\n" + BODY.replace("\n", "\nSubtotal,1,2,3\n", 2) + "Source: a survey,,,\n",
    "lists": FRAME.assign(a=[str(row) for row in X.tolist()])[["a", "y"]],
    "lists of NumPy's floats": FRAME.assign(a=[str(list(row)) for row in X])[["a", "y"]],
    "a long preamble": "# a comment, of many\n" * 250 + "a,b,c,y\n" + BODY,
    "semicolons in cells": FRAME.assign(tags=[f"one;{i};three" for i in range(24)]),
    "printed arrays": FRAME.assign(a=[str(row) for row in X])[["a", "y"]],
}


@pytest.mark.parametrize("form", CLUTTERED)
def test_clutter_is_left_out(read, form):
    data = read(CLUTTERED[form])
    assert_array_equal(np.hstack([data.X, data.y]), FRAME.values)


@pytest.mark.parametrize("as_text", [False, True])
def test_a_row_without_its_vector_is_dropped(read, as_text):
    frame = pd.DataFrame({"v": [None, *X[1:].tolist()], "y": Y.ravel()})
    data = read(frame) if as_text else read_dataset(frame, ["y"])
    assert_allclose(data.X, X[1:])
    assert data.notes == [
        "Read the vectors in 'v' as 3 columns.",
        f"Dropped 1 row(s) with a missing value, first on line {1 + as_text}, in 'v1', 'v2', 'v3'.",
    ]


def test_a_column_of_vectors_goes_by_its_name_and_a_shortened_one_is_reported(read):
    frame = FRAME.assign(v=X.tolist(), short=[f"[{a} ... {b}]" for a, b, _ in X])
    assert "Dropped as lists that are uneven, shortened or not numbers: 'short'." in read(frame).notes
    assert read(frame, drop=["v"]).names == ["a", "b", "c"]
    assert_array_equal(read(frame, "v").y, X)


def test_a_quantity_is_no_identifier_and_keep_saves_what_looks_like_one(read):
    frame = FRAME.assign(**{"Reynolds number": WHOLE, "Sample Number": WHOLE, "dose": np.arange(24)})
    assert "Dropped as identifiers: 'Sample Number', 'dose'." in read(frame).notes
    assert_array_equal(read(frame, keep=["dose"]).X[:, 3:], np.c_[WHOLE, np.arange(24)])


@pytest.mark.parametrize("labels", [["[0, 10]", "[10, 20]"], ["1B", "2"], ["y", "n"]])
def test_labels_that_look_like_something_else(read, labels):
    assert_array_equal(read(FRAME.assign(y=labels * 12)).y.sum(0), [12, 12])
    assert read(pd.DataFrame({"a": ["a", "b", "c"] * 8, "y": labels * 12})).y.shape == (24, 2)


def test_a_minus_beside_a_plus_is_a_label(read):
    assert_array_equal(read(FRAME.assign(y=["+", "-"] * 12)).y, np.tile(np.eye(2), (12, 1)))
    assert len(read(FRAME.assign(y=["yes", "no", "-"] * 8)).y) == 16


def test_a_code_for_missing_values_is_refused_and_can_be_named(read):
    frame = FRAME.assign(a=[-999.0, -999.0, *X[2:, 0]], kind=["x", "z", "refused"] * 8)
    with pytest.raises(ValueError, match=r"'a' holds -999 in 2 row.*missing='-999'.*keep='a'"):
        read(frame)
    assert_array_equal(read(frame, keep=["a"]).X[:, 0], frame["a"])
    data = read(frame, missing=["-999", "refused"])
    assert_allclose(data.X[:, 0], X[2:, 0])
    assert data.names[3:] == ["kind=x", "kind=z"]
    assert "In 'a', 2 cell(s) hold a code of missing=." in data.notes


def test_reinterpreted_numbers_are_reported(read):
    assert read(FRAME.assign(a=[f"{n},500" for n in WHOLE])).notes == [
        f"In 'a', read '{WHOLE[0]},500' on line 2 as {WHOLE[0]}500, and the others alike."
    ]


@pytest.mark.parametrize("cell", ["1.2K", "3M", "15%", "1.5*^-6", "2×10^3", "<0.55", "3+"])
@pytest.mark.parametrize("count", [1, 14])
def test_a_multiplier_or_a_censored_cell_is_refused(read, cell, count):
    with pytest.raises(ValueError, match=r"'a' holds numbers.*, but also .* on line 2.* drop='a'"):
        read(FRAME.assign(a=[cell] * count + list(WHOLE[count:])))


def test_a_gap_between_spaces_is_refused(read):
    with pytest.raises(ValueError, match="line 2 has 3 entries"):
        read("y a b c\n1.5    2.5 3.5\n" + BODY.replace(",", " "))


def test_a_data_frame_is_cleaned_as_a_file_is():
    frame = FRAME.assign(day=pd.date_range("2024-01-01", periods=24), y=pd.Categorical([3, 5] * 12)).set_index("a")
    data = read_dataset(frame, ["y"])
    assert (data.names, data.classes) == (["a", "b", "c", "day"], True)
    assert_allclose(data.X[:, 3], np.arange(24) / 23)


@pytest.mark.parametrize("layout", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y", "%Y%m%d", "%Y-%m-%dT%H:%M:%S"])
def test_dates_become_numbers(read, layout):
    days = np.random.default_rng(0).permutation(24) * 11
    dates = pd.Timestamp("2023-12-05") + pd.to_timedelta(days, "D")
    assert_allclose(read(FRAME.assign(date=dates.strftime(layout))).X[:, 3], days / 253)


@pytest.mark.parametrize("layout", ["%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%d-%b-%y"])
def test_dotted_dates_and_those_that_start_in_may(read, layout):
    dates = pd.date_range("2023-05-01", periods=24, freq="11D")
    assert_allclose(read(FRAME.assign(sold=dates.strftime(layout))).X[:, 3], np.arange(24) / 23)


def test_a_date_that_may_have_the_day_first_is_refused(read):
    with pytest.raises(ValueError, match="'01/02/2024' on line 3 may have the day or the month first"):
        read(FRAME.assign(day=[f"01/{1 + i % 12:02}/2024" for i in range(24)]))


def test_common_gaps_get_an_indicator(read):
    data = read(FRAME.assign(a=[np.nan] * 8 + list(X[8:, 0])))
    assert data.names == ["a", "b", "c", "a is missing"]
    assert_allclose(data.X[:8, 0], X[8:, 0].mean())
    assert_array_equal(data.X[:, 3], np.arange(24) < 8)


@pytest.mark.parametrize("column", ["a", "y"])
def test_a_repeated_number_that_stands_apart_is_refused(read, column):
    with pytest.raises(ValueError, match=f"'{column}' holds -200 in 4 row"):
        read(FRAME.assign(**{column: [-200] * 4 + list(FRAME[column][4:])}))


def test_categories_that_are_numbers(read):
    codes = [10115, 20095, 80331] * 8
    expected = np.tile(np.eye(3), (8, 1))
    assert_array_equal(read(FRAME.assign(zip=codes), categorical=["zip"]).X[:, 3:], expected)
    assert_array_equal(read_dataset(FRAME.assign(zip=pd.Categorical(codes)), ["y"]).X[:, 3:], expected)


def test_a_class_named_na_needs_a_word(read):
    frame = FRAME.assign(y=["EU", "NA", "AS"] * 8)
    with pytest.raises(ValueError, match="'NA' on line 3 may be a class or a gap"):
        read(frame)
    assert read(frame, keep=["y"]).y.shape == (24, 3)
    assert read(frame, missing=["NA"]).y.shape == (16, 2)


def test_true_and_1_are_one_class(read):
    assert_array_equal(read(FRAME.assign(y=["True", "0", "1", "False"] * 6)).y[:, 1], [1, 0] * 12)


def test_nitric_oxide_is_no_identifier(read):
    assert read(FRAME.assign(NO=WHOLE)).names == ["a", "b", "c", "NO"]


def test_a_short_header_above_large_numbers_is_refused(read):
    with pytest.raises(ValueError, match="line 2 has 5 cells"):
        read(FRAME.set_axis(20_000 + WHOLE).to_csv(index_label=False))


VALUES = [0.6, 0.3, 0.1, 0.05]
LISTS = {
    '"","V1","V2","V3","V4"\n"1",0.6,0.3,0.1,0.05': "first column",
    "0,1,2,3\n0.6,0.3,0.1,0.05": "as the header",
    "part,variance\nPC1,0.6\nPC2,0.3\nPC3,0.1\nPC4,0.05\nTotal,1.05": "totals",
    "part,variance\nPC1,0.6\nPC2,0.3\nPC3,0.1\nPC4,0.05\nAll parts,1.05": "'All parts': a total",
    "PC1,PC2,PC3,PC4,Sum\n0.6,0.3,0.1,0.05,1.05": "'Sum': a total",
    "eigenvalue,mode\n0.6,1\n0.3,2\n0.1,3\n0.05,4": "only the column 'eigenvalue'",
    ",0\n7,0.6\n2,0.3\n5,0.1\n1,0.05": "first column",
    "1.0e+00 0.6\n2.0e+00 0.3\n3.0e+00 0.1\n4.0e+00 0.05": "first column",
    "id value\n0 0,60000\n1 0,30000\n2 0,10000\n3 0,05000": "decimal marks",
    "[0.6 0.3\n 0.1 0.05]": "",
    "6.0D-01\n3.0D-01\n1.0D-01\n5.0D-02": "",
}


@pytest.mark.parametrize("text", LISTS)
def test_only_eigenvalues_enter_a_list(path, text):
    path.write_text(text)
    values, notes = read_spectrum(path)
    assert_array_equal(values, VALUES)
    assert LISTS[text] in " ".join(notes)


NOT_LISTS = {
    "[1] 0.6 0.3 0.1": r"got '\[1\]'",
    "{0.6, 0.3, 1.*^-1}": r"got '\{0.6'",
    "array([0.6, 0.3, 0.1])": "got 'array",
    "values = 0.6, 0.3, 0.1": "got 'values = 0.6'",
    "ans =\n\n 1.0e-03 *\n\n 600\n 300": r"got '1.0e-03 \*'",
    "(0.6+0j)\n(0.3+0j)": r"got '\(0.6\+0j\)'",
    ",value\n0,about 0.6\n1,0.3\n2,0.1": "line 2 .* got 'about 0.6'",
    "value\nabout 0.6\n0.3\n0.1": "line 2 .* got 'about 0.6'",
    "part,value\nPC1,\nPC2,0.3\nPC3,0.1": "line 2 .* got 'PC1'",
    "mode,value\n1,\n2,\n3,": "line 2 .* got ''",
    "variance,share\n0.6,0.6\n0.3,0.3\n0.1,0.1": "column=",
    "0.6 0.3 0.1 0.05 1.05": "sum of the others",
    "sdev\n0.6\n0.3": "square them",
    "singular_values\n0.6\n0.3": "square them",
    "cumulative_variance\n0.6\n0.9\n1": "take their differences",
    "V1 V2 V3\n1 0.6 0.3 0.1": "may be a row's name",
    "PC1,0.6\nPC2,0.3\nPC3,0.1\nPC4,0.05\nMedian,0.2": "'Median' is labelled unlike",
    "part,eigenvalue\nPC1,0.6\nPC2,0.3\nPC3,0.1\nPC4,0.05\nMedian,0.2": "'Median' is labelled unlike",
    "value\n3,341.5\n1,250.5\n1,100.5": "two numbers or a decimal comma",
}


@pytest.mark.parametrize("text", NOT_LISTS)
def test_a_doubtful_entry_is_named(path, text):
    path.write_text(text)
    with pytest.raises(ValueError, match=NOT_LISTS[text]):
        read_spectrum(path)


def test_an_eigensolvers_rounding_comes_with_a_warning(path):
    path.write_text("900 2e-11 3e-12 5e-13")
    with pytest.warns(UserWarning, match="3 eigenvalues, from 5e-13 to 2e-11"):
        assert_array_equal(read_spectrum(path)[0], [900, 0, 0, 0])


def test_the_rounding_of_float32_counts_as_zero(path):
    with path.open("wb") as file:
        np.save(file, np.float32([0.5, 0.25, -1e-6]))
    with pytest.warns(UserWarning, match="leaves rank 2"):
        assert_array_equal(read_spectrum(path)[0], [0.5, 0.25, 0])
