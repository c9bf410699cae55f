"""Files of eigenvalues and covariances, as people and their programs save them."""

import pathlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jlc.cli.flags import Problem

pytestmark = pytest.mark.filterwarnings("error")

MATRIX = np.array([[2.5, -0.5, 0], [-0.5, 2.5, 0], [0, 0, 0.25]])
EIGENVALUES = [3, 2, 0.25]


def read_spectrum(path, column=None):
    return Problem(spectrum=path, column=column).build()[0].spectrum


def read(tmp_path, content):
    path = tmp_path / "spectrum.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_spectrum(path).values


@pytest.mark.parametrize(
    "content",
    [
        "3\n2\n0.25",
        "3, 2, 0.25,\n",
        "[3.   2.   0.25]",
        "3 2,0 0,25",
        "# made by hand\n\n3e0\r\n2 # second\r\n.25\r\n\r\n",
        "```\n3\n2\n0.25\n```",
        "Spectre mesuré\n\nvaleur\n3\n2\n0.25".encode("cp1252"),
        "3\n2\n0.25".encode("utf-8-sig"),
        '"","x"\n"1",3\n"2",2\n"3",0.25',
        "mode;value\nfirst;3\nsecond;2\nthird;0,25",
        pd.Series(EIGENVALUES).to_csv(),
        "2.5 -0.5  0\n-0.5 2.5 0\n  0 0 0.25",
        "2,5;−0,5;0\n;;\n−0,5;2,5;0\n0;0;0,25",
        "2.5\t-0.5\t0\n-0.5\t2.5\t0\n0\t0\t0.25".encode("utf-16"),
        "Covariance, run 7\n,a,b,c\n,2.5,-0.5,0\n,-0.5,2.5,0\n,0,0,0.25",
        pd.DataFrame(MATRIX).to_csv(),
        pd.DataFrame(MATRIX).to_csv(index=False),
        pd.DataFrame(MATRIX).to_csv(header=False),
        pd.DataFrame(MATRIX, list("abc"), list("abc")).to_csv(),
        pd.DataFrame(MATRIX, list("abc"), list("abc")).to_string(),
    ],
)
def test_untidy_text_gives_the_same_eigenvalues(tmp_path, content):
    assert_allclose(read(tmp_path, content), EIGENVALUES, rtol=1e-14)


@pytest.mark.parametrize("array", [MATRIX, MATRIX.astype(np.float32), EIGENVALUES, [EIGENVALUES], np.c_[EIGENVALUES]])
def test_npy(tmp_path, array):
    np.save(tmp_path / "spectrum.npy", array)
    assert_allclose(read_spectrum(tmp_path / "spectrum.npy").values, EIGENVALUES, rtol=1e-14)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no numbers"),
        ("value\n", "line 1 .* got 'value'"),
        ("1\n0.5\n-0.2", r"-0.2 at values\[2\]"),
        ("1\nnan\n", r"nan at values\[1\]"),
        ("0\n0\n", "positive eigenvalue"),
        ("NA\n1\n2", "line 1 .* got 'NA'"),
        ("1\n#DIV/0!\n2", "line 2"),
        ('value\n""\n1\n2', "line 2"),
        ("1.5x\n1\n2", "line 1 .* got '1.5x'"),
        ("1 0\n0", "line 2 has 1 entries, but line 1 has 2"),
        ("0,5\n1,5\n2,5", "decimal comma"),
        ("1,234;5\n5;2,500", "decimals or thousands"),
        (pd.Series(EIGENVALUES).to_csv(index=False), "heading from pandas"),
        ("1 2\n2 1", "semidefinite"),
        ("2 1\n0 2", "symmetric"),
        ("5 1 2\n4 2 3", r"shape \(2, 3\)"),
        (b"\0\1\2", "neither text nor"),
        (b"\x93NUMPY\1\0\x76\0{'descr'", "damaged"),
    ],
)
def test_bad_and_ambiguous_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"spectrum.csv: .*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize("content", ["about 7\n3\n2\n0.25", "a,\nb,3\nc,2\nd,0.25"])
def test_a_heading_that_may_be_an_entry_is_refused(tmp_path, content):
    with pytest.raises(ValueError, match=r"line 1, .* may be a heading or an entry"):
        read(tmp_path, content)


def test_nothing_is_unpickled(tmp_path):
    marker = tmp_path / "unpickled"

    class Telltale:
        def __reduce__(self):
            return pathlib.Path.touch, (marker,)

    np.save(tmp_path / "objects.npy", np.array([Telltale()], dtype=object))
    with pytest.raises(ValueError, match="pickle"):
        read_spectrum(tmp_path / "objects.npy")
    assert not marker.exists()


@pytest.mark.parametrize("style", ["%.2f", "%.6f", "%.3g", "%.4e"])
def test_a_singular_covariance_saved_with_few_digits_keeps_its_rank(tmp_path, style):
    factor = np.random.default_rng(0).normal(size=(40, 10))
    np.savetxt(tmp_path / "covariance.txt", factor @ factor.T, fmt=style)
    with pytest.warns(UserWarning, match="leaves rank 10"):
        values = read_spectrum(tmp_path / "covariance.txt").values
    assert_allclose(values, [*np.linalg.svdvals(factor) ** 2, *np.zeros(30)], rtol=2e-3)


def test_a_rank_that_the_digits_cannot_settle_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="cannot be told from zero"):
        assert_allclose(read(tmp_path, "0.667 0.666\n0.666 0.666").sum(), 1.333)


def test_a_list_keeps_tiny_values_that_are_not_rounding(tmp_path):
    assert read(tmp_path, "1 1e-30").tolist() == [1, 1e-30]
    with pytest.warns(UserWarning, match="leaves rank 2"):
        assert read(tmp_path, "1 1e-9 3e-16 -2e-16").tolist() == [1, 1e-9, 0, 0]


@pytest.mark.parametrize("treatment", [np.positive, np.abs, lambda values: values.clip(0)])
def test_an_eigensolvers_rounding_counts_as_zero(tmp_path, treatment):
    factor = np.random.default_rng(0).normal(size=(60, 10))
    np.savetxt(tmp_path / "list.txt", treatment(np.linalg.eigvalsh(factor @ factor.T)), fmt="%.6g")
    with pytest.warns(UserWarning, match="leaves rank 10"):
        values = read_spectrum(tmp_path / "list.txt").values
    assert_allclose(values[::-1], [*np.linalg.svdvals(factor) ** 2, *np.zeros(50)], rtol=1e-5)


@pytest.mark.parametrize("style", [np.float32, np.float64, "%.6g"])
@pytest.mark.parametrize("rank", [12, 8])
@pytest.mark.filterwarnings("ignore:.*leaves rank 8")
def test_units_do_not_change_the_rank(tmp_path, style, rank):
    factor = np.random.default_rng(0).normal(size=(12, rank)) * np.geomspace(1e8, 1e-4, 12)[:, None]
    path = tmp_path / "covariance.npy"
    if isinstance(style, str):
        np.savetxt(path, factor @ factor.T, fmt=style)
    else:
        np.save(path, (factor @ factor.T).astype(style))
    expected = np.pad(np.linalg.svdvals(factor) ** 2, (0, 12 - rank))
    assert_allclose(read_spectrum(path).values, expected, rtol=1e-2)


def test_a_rounded_covariance_keeps_the_coordinates_of_its_teacher(tmp_path):
    rng = np.random.default_rng(0)
    factor, teacher = rng.normal(size=(20, 5)), rng.normal(size=20)
    np.savetxt(tmp_path / "covariance.txt", factor @ factor.T, fmt="%.4f")
    np.savetxt(tmp_path / "teacher.txt", teacher)
    with pytest.warns(UserWarning, match="leaves rank 5"):
        task = Problem(spectrum=tmp_path / "covariance.txt", teacher=str(tmp_path / "teacher.txt")).build()[0]
    assert_allclose(task.spectrum.values @ task.teacher**2, np.sum((teacher @ factor) ** 2), rtol=1e-3)
