"""Tables as people save them."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest

from jlc.files.datasets import read_dataset

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "größe": RANDOM.normal(size=30).round(2),
        "mass, wet": RANDOM.integers(1000, 9000, 30).astype(float),
        "Price": RANDOM.normal(size=30).round(3),
    }
)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def read(content, target="Price", **options):
        path, targets = tmp_path / "table", [target] if target else []
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_dataset(path, targets, **options)

    return read


def saved(save, *arguments, **keywords):
    save(file := io.BytesIO(), *arguments, **keywords)
    return file.getvalue()


def spelled(mass="{:.0f}".format, size=str, **options):
    frame = FRAME.assign(**{"mass, wet": FRAME["mass, wet"].map(mass), "größe": FRAME["größe"].map(size)})
    return frame.to_csv(index=False, **options)


FORMS = {
    "semicolons and quotes": FRAME.to_csv(index=False, sep=";", quoting=2),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "spaces": FRAME.to_csv(index=False, sep=" "),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands commas": spelled("{:,.0f}".format),
    "thousands points": spelled(lambda x: f"{x / 1000:.3f}", lambda x: str(x).replace(".", ","), sep=";", decimal=","),
    "units": spelled("{:.0f} g".format),
    "accountants": spelled("${:,.2f}".format, lambda x: f"({-x})" if x < 0 else x),
    "trailing minus": spelled(size=lambda x: f"{-x}-" if x < 0 else x),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "utf-16": CLEAN.encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "Prices, 2024\n\nExported today,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n", 3),
    "units row": f"{HEADER}\ncm,g,EUR\n{BODY}",
    "repeated header": CLEAN + HEADER,
    "totals": CLEAN + "Total,1,2\n",
    "unlabelled totals": CLEAN + ",".join(map(str, FRAME.sum())),
    "index": FRAME.to_csv(),
    "filtered index": FRAME.set_axis(np.arange(30) * 3).to_csv(),
    "index saved twice": pd.read_csv(io.StringIO(FRAME.to_csv())).to_csv(),
    "row names from R": FRAME.set_axis(np.arange(1, 31)).to_csv(index_label=False),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "letter case": CLEAN.replace("Price", " PRICE "),
    "excel": saved(FRAME.to_excel, startrow=2),
    "parquet": saved(FRAME.to_parquet),
    "parquet of vectors": saved(pd.DataFrame({"x": list(FRAME.values[:, :2]), "Price": FRAME["Price"]}).to_parquet),
    "npz": saved(np.savez, X=FRAME.values[:, :2], Price=FRAME["Price"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_numbers(read, form):
    data = read(FORMS[form])
    np.testing.assert_array_equal(np.hstack([data.X, data.y]), FRAME.values)


@pytest.mark.parametrize("content", [BODY, saved(np.save, FRAME.values)])
def test_columns_without_names_are_numbered(read, content):
    np.testing.assert_array_equal(read(content, "3").X, FRAME.values[:, :2])


def test_gaps_text_dates_and_identifiers(read):
    frame = FRAME.astype(object).assign(
        colour=["red", "blue", "Red"] * 10,
        seen=pd.date_range("2024-01-30", periods=3).repeat(10),
        name=[f"N{i}" for i in range(30)],
        customer_id=np.arange(30) * 7 + 500,
        remark=["", "", "", "", "", ""] * 4 + list("abcdef"),
        leak=FRAME["Price"],
    )
    frame.loc[0, "Price"], frame.loc[1, "größe"], frame.loc[2, "größe"] = "NA", "n/a", "about 3"
    data = read(frame, drop=["leak"], missing=["about 3"])
    assert data.names == ["größe", "mass, wet", "seen", "colour=blue", "colour=red"]
    np.testing.assert_array_equal(data.X[:, :2], FRAME.values[3:, :2])
    np.testing.assert_array_equal(data.X[:3, 3:], [[0, 1], [1, 0], [0, 1]])
    assert set(data.notes) == {
        "Dropped 1 row(s) without a target, first on line 2.",
        "In 'größe', 1 cell(s) hold a code of missing=.",
        "In 'colour', took 'red' as 'Red'.",
        "Dropped 2 row(s) with a missing value, first on line 3, in 'größe'.",
        "Encoded one-hot: 'colour' (2 categories).",
        "Turned dates into numbers, from 0 at the first to 1 at the last: 'seen'.",
        "Dropped as identifiers or free text: 'name'.",
        "Dropped as identifiers: 'customer_id'.",
        "Dropped as mostly empty: 'remark'.",
        "Dropped as asked: 'leak'.",
    }


def test_a_constant_is_dropped_and_a_tiny_column_kept(read):
    data = read(FRAME.assign(flat=0.1, tiny=FRAME["größe"] * 1e-15))
    assert "Dropped as constant: 'flat'." in data.notes
    np.testing.assert_allclose(data.X[:, 2], FRAME["größe"] * 1e-15)


@pytest.mark.parametrize(("labels", "classes"), [(["None", "a", "b"], False), ([0, 1, 5], True)])
def test_classes_become_one_hot(read, labels, classes):
    y = read(FRAME.assign(Price=labels * 10), classes=classes).y
    np.testing.assert_array_equal(y @ y.T, np.tile(np.eye(3), (10, 10)))


def claims_to_be_huge():
    header = saved(np.lib.format.write_array_header_1_0, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 9)})
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("X.npy", header)
        archive.writestr("Price.npy", header)
    return file.getvalue()


REFUSALS = {
    "closest names are 'Prize'": CLEAN.replace("Price", "Prize"),
    "ambiguous between 'PRICE' .* and 'price'": CLEAN.replace("größe", "PRICE").replace("Price", "price"),
    "'Price' is constant": FRAME.assign(Price=0.1),
    "line 3 has 4 cells": CLEAN.replace("\n" + BODY.split("\n")[1], "\n1,2,3,4"),
    "line 2 has a quote that is not closed": f'{HEADER}\n"{BODY}',
    "'1,234' on line 2 may mark decimals or thousands": "a;Price\n" + "1,234;5\n2,345;6\n" * 9,
    "mixes '1.5' on line 2 with '2,5' on line 3": "a;Price\n" + "1.5;5\n2,5;6\n" * 9,
    "the file is empty": "\n",
    "no rows of data": HEADER,
    "at least 10 rows with a target, got 5": FRAME[:5],
    "no column is left": FRAME[["Price"]].assign(flat=1),
    "not a table in a known format": RANDOM.bytes(5000),
    "must hold arrays named X and Price, but it holds a": saved(np.savez, a=[1]),
    "X holds Python objects": saved(np.savez, X=np.array([[{}]]), Price=[1]),
    "the array holds Python objects": saved(np.save, np.array([[{}]])),
    "is a pickle": saved(FRAME.to_pickle),
    "damaged or cut short": FORMS["npz"][:300],
    "9,000,000,000 entries, past the limit": claims_to_be_huge(),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_cause(read, message):
    with pytest.raises(ValueError, match=message):
        read(REFUSALS[message])


def test_a_large_text_file_is_refused_unread(tmp_path):
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(101_000_000)
    with pytest.raises(ValueError, match="101 MB, past the limit of 100 MB"):
        read_dataset(tmp_path / "large.csv", ["y"])


@pytest.mark.parametrize("symbol", ["\N{MINUS SIGN}", "€"])
def test_utf8_is_read_as_such_however_many_symbols_it_has(read, symbol):
    sizes, others = 1 + np.arange(30) / 4, {"Price": np.arange(30) % 7, "site": ["north", "south"] * 15}
    data = read(pd.DataFrame({"size": [f"{symbol}{size:.2f}" for size in sizes], **others}))
    np.testing.assert_allclose(data.X[:, 0], sizes if symbol == "€" else -sizes)


def test_a_trailing_nul_does_not_make_another_category(read):
    data = read(FRAME.assign(colour=["red\0", "blue", "red"] * 10))
    np.testing.assert_array_equal(data.X[:3, 2:], [[0, 1], [1, 0], [0, 1]])
