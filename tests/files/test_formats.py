"""Each format gives the same numbers, or is refused by its name. So is a file past a limit."""

import bz2
import gzip
import io
import json
import lzma
import os
import tarfile
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

from jlc.files import formats, text
from jlc.files.datasets import read_dataset
from jlc.files.spectra import read_spectrum

openpyxl = pytest.importorskip("openpyxl")
pytest.importorskip("pyarrow")

FRAME = pd.DataFrame(np.random.default_rng(0).normal(5, size=(12, 3)).round(3), columns=["a", "b", "y"])
X, Y, TEXT = FRAME.values[:, :2], FRAME.values[:, 2], FRAME.to_csv(index=False).encode()
VALUES = [3, 2, 0.25]


def saved(save, *arguments, **keywords):
    save(file := io.BytesIO(), *arguments, **keywords)
    return file.getvalue()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def with_a_larger_hidden_sheet():
    book = openpyxl.load_workbook(io.BytesIO(saved(FRAME.to_excel, index=False)))
    (hidden := book.create_sheet("lookup", 0)).sheet_state = "hidden"
    for row in [list(FRAME), *np.tile(FRAME.values + 1, (3, 1)).tolist()]:
        hidden.append(row)
    book.active = 1
    return saved(book.save)


@pytest.fixture
def file(tmp_path):
    def file(content, name="file"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return file


TABLES = {
    "gzip": gzip.compress(TEXT),
    "bzip2": bz2.compress(TEXT),
    "xz": lzma.compress(TEXT),
    "zip from macOS": zipped({"data/table.csv": TEXT, "__MACOSX/data/._table.csv": b"\0"}),
    "JSON Lines": FRAME.to_json(orient="records", lines=True),
    "JSON records": FRAME.to_json(orient="records", indent=1),
    "JSON columns": FRAME.to_json(),
    "JSON split": FRAME.to_json(orient="split"),
    "JSON of arrays": json.dumps({"X": X.tolist(), "y": Y.tolist()}),
    "ARFF": "% made up\n@RELATION r\n"
    + "".join(f"@attribute {name} numeric\n" for name in FRAME)
    + "@data\n"
    + FRAME.to_csv(index=False, header=False),
    "MATLAB": saved(scipy.io.savemat, {"X": X, "y": Y, "about": "made up"}, do_compression=True),
    "Parquet, delta-encoded": saved(
        FRAME.astype(str).to_parquet, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY", index=False
    ),
    "a first column named like a signature": TEXT.replace(b"a,", b"PAR1,", 1),
    "GBK": TEXT.decode().replace("a,", "深度,", 1).encode("gbk"),
    "sparse MATLAB": saved(scipy.io.savemat, {"features": scipy.sparse.csc_matrix(X), "y": Y[:, None]}),
    "npz with other names": saved(np.savez, embeddings=X, ids=np.arange(12), y=Y),
    "Parquet with an index": saved(FRAME.set_index("a").to_parquet),
    "Parquet, filtered": saved(FRAME.set_axis(np.arange(12) ** 2).to_parquet),
    "hidden sheet": with_a_larger_hidden_sheet(),
    "workbook with text cells": saved(FRAME.assign(a=[f"{a}".replace(".", ",") for a in FRAME.a]).to_excel),
}


@pytest.mark.parametrize("form", TABLES)
def test_tables(file, form):
    data = read_dataset(file(TABLES[form]), ["y"])
    assert_array_equal(np.hstack([data.X, data.y]), FRAME.values)


def test_the_target_may_be_a_file_of_its_own(file):
    file(saved(np.save, Y), "labels.npy")
    data = read_dataset(file(saved(np.save, X), "X.npy"), ["labels.npy"])
    assert_array_equal(np.hstack([data.X, data.y]), FRAME.values)


def test_old_and_logical_matlab_arrays(file):
    old = file(saved(scipy.io.savemat, {"X": X, "y": Y}, format="4"), "old.mat")
    assert_array_equal(read_dataset(old, ["y"]).X, X)
    logical = file(saved(scipy.io.savemat, {"X": scipy.sparse.csc_matrix(X > 5), "y": Y}))
    assert_array_equal(read_dataset(logical, ["y"]).X, X > 5)


def test_declared_categories_stay_categories(file):
    frame = FRAME.assign(a=pd.Categorical([3, 20, 100] * 4))
    arff = "@relation r\n@attribute a {3,20,100}\n@attribute b real\n@attribute y real\n@data\n"
    for content in saved(frame.to_parquet), arff + frame.to_csv(index=False, header=False):
        assert read_dataset(file(content), ["y"]).names == ["b", "a=100", "a=20", "a=3"]


def test_keep_chooses_between_matrices(file):
    path = file(saved(np.savez, train=X, shifted=X + 1, y=Y))
    with pytest.raises(ValueError, match=r"holds train, shifted, y: .* keep="):
        read_dataset(path, [])
    data = read_dataset(path, [], keep=["train"])
    assert_array_equal(data.X, X)
    assert data.notes == ["Left out the arrays 'shifted'."]


SPECTRA = {
    "list.json": json.dumps(VALUES, indent=1),
    "named.json": json.dumps({"eigenvalues": VALUES, "dim": 3}),
    "complex.npy": saved(np.save, np.array(VALUES, complex)),
    "one.npz": saved(np.savez, VALUES),
    "one.mat": saved(scipy.io.savemat, {"values": VALUES}),
    "list.txt.gz": gzip.compress(b"3\n2\n0.25"),
    "list.xlsx": saved(pd.Series(VALUES, name="variance").to_excel),
    "list.parquet": saved(pd.DataFrame({"variance": VALUES}).to_parquet),
}


@pytest.mark.parametrize("name", SPECTRA)
def test_spectra(file, name):
    assert_array_equal(read_spectrum(file(SPECTRA[name], name))[0], VALUES)


def test_a_pipe():
    source, sink = os.pipe()
    os.write(sink, saved(np.save, VALUES))
    os.close(sink)
    with open(source):
        assert_array_equal(read_spectrum(Path(f"/dev/fd/{source}"))[0], VALUES)


REFUSALS = {
    "LIBSVM .*load_svmlight_file": "1.5 1:0.2 4:7\n0.5 2:1 3:2\n",
    "LIBSVM text": "1 qid:3 1:0.2\n0 qid:3 1:0.7\n",
    "ARFF that is dense and ASCII": "@relation r\n@attribute y {é,b}\n@data\né\nb\n",
    "safetensors.*load_file": (60).to_bytes(8, "little") + b'{"X": {"dtype": "F32"}}',
    "HDF5.*h5py": b"\x89HDF\r\n\x1a\n" + bytes(99),
    "Feather.*pyarrow": saved(FRAME.to_feather),
    "Stata.*pandas": saved(FRAME.to_stata, version=118),
    "HTML.*read_html": FRAME.to_html(),
    "PyTorch": zipped({"archive/data.pkl": b"\x80\2"}),
    "tar.*unpack it": gzip.compress(tarfile.TarInfo("table.csv").tobuf()),
    r"holds 2 files \(a.csv, b.csv\)": zipped({"a.csv": TEXT, "b.csv": TEXT}),
    "X must .* got bfloat16.*astype": saved(np.savez, X=X.astype(ml_dtypes.bfloat16), y=Y),
    "X must hold real numbers, got complex": saved(np.savez, X=X * 1j, y=Y),
    "X is a MATLAB struct": saved(scipy.io.savemat, {"X": {"a": 1}, "y": Y}),
    "neither text nor": gzip.compress(gzip.compress(TEXT)),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_other_formats_are_refused_by_name(file, message):
    with pytest.raises(ValueError, match=message):
        read_dataset(file(REFUSALS[message]), ["y"])


@pytest.mark.parametrize("form", ["gzip", "xz", "JSON records", "Parquet, filtered", "hidden sheet"])
def test_a_file_that_is_cut_short(file, form):
    with pytest.raises(ValueError, match="damaged or cut short"):
        read_dataset(file(TABLES[form][: len(TABLES[form]) // 2]), ["y"])


LARGE = {
    "gzip": lambda: gzip.compress(TEXT * 999),
    "zip": lambda: zipped({"table.csv": TEXT * 999}),
    "workbook": lambda: zipped({"xl/workbook.xml": bytes(10**6)}),
    "MATLAB": lambda: saved(scipy.io.savemat, {"X": scipy.sparse.csc_matrix((10**6, 9)), "y": Y}),
    "Parquet": lambda: saved(pd.DataFrame({"y": np.zeros(2000)}).to_parquet),
    "ragged text": lambda: "y," + "a," * 99 + "\n" + "1,2\n" * 99,
    "ragged JSON": lambda: json.dumps([{f"a{i}": 1} for i in range(99)]),
}


@pytest.mark.parametrize("form", LARGE)
def test_a_small_file_that_unpacks_past_a_limit(file, monkeypatch, form):
    monkeypatch.setattr(formats, "MOST_BYTES", 50_000)
    monkeypatch.setattr(text, "MOST_NUMBERS", 1000)
    path = file(LARGE[form]())
    assert path.stat().st_size < 50_000
    with pytest.raises(ValueError, match="past the limit"):
        read_dataset(path, ["y"])
