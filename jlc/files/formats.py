"""Tell a file's format from its content, and hand it to the library that reads it. Nothing is ever unpickled."""

import bz2
import gzip
import io
import json
import lzma
import math
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
import pandas as pd

from jlc.files.text import SMALLER, Line, Refusal, Sheet, decode, limit_numbers

MOST_BYTES = 100_000_000

Arrays: TypeAlias = dict[str, Callable[[], np.ndarray]]
"""Each is loaded only when called."""
Content: TypeAlias = str | Sheet | Arrays | pd.DataFrame

_UNPACKERS = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY": bz2.open, rb"\xfd7zXZ": lzma.open}
_NOT_READ = {
    rb"\x80[\2-\5]": "a pickle, which could run code: load it yourself if you trust it",
    rb"PK.{28}[^/]*/data\.pkl": "a PyTorch pickle, which could run code: load it with torch.load",
    rb"\xd0\xcf\x11\xe0": "an old Excel workbook: open it in a spreadsheet",
    rb"PK.{28}mimetype": "an OpenDocument file: open it in a spreadsheet",
    rb"\x89HDF|CDF[\1\2]|MATLAB 7\.3": "HDF5, netCDF or MATLAB 7.3: load it with h5py or xarray",
    rb"(ARROW1|FEA1)\0|\xff{4}": "Arrow or Feather: load it with pyarrow",
    rb'.{5}\0{3}\{"': "safetensors: load it with safetensors.numpy.load_file",
    rb"SQLite format": "an SQLite database: load it with pandas.read_sql",
    rb"RD[AX]\d\n|X\n\0\0": "R data: load it in R",
    rb"<stata_dta|\$FL[23]|HEADER RECORD\*": "a Stata, SPSS or SAS file: load it with pandas",
    rb".{257}ustar|7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd": "a tar, 7z, RAR or Zstandard archive: unpack it",
    rb"(?i)\s*<(\?xml|!doctype|html|table)": "HTML or XML: load it with pandas.read_html or read_xml",
    rb"[-+\d.,e]+( +(\d+|qid):[-+\d.e]+){2}": "LIBSVM text: load it with sklearn.datasets.load_svmlight_file",
}


@contextmanager
def opened(path: Path) -> Iterator[Content]:
    """The text, cells, arrays or data frame that a file or a pipe holds."""
    with path.open("rb") as file:
        with _library_errors():
            content = _content(file if path.is_file() else _bounded(file), path.name.lower())
        yield content


def _limit_bytes(size: int, kind: str, limit: int) -> None:
    if size > limit:
        raise Refusal(
            f"{kind} is at least {size / 1e6:,.0f} MB, past the limit of {limit / 1e6:,.0f} MB: "
            f"save it as .npz or .parquet, or {SMALLER}"
        )


def _bounded(stream: IO[bytes]) -> IO[bytes]:
    _limit_bytes(len(content := stream.read(MOST_BYTES + 1)), "the content", MOST_BYTES)
    return io.BytesIO(content)


@contextmanager
def _library_errors() -> Iterator[None]:
    """Each library has errors of its own for a damaged file."""
    try:
        yield
    except ImportError as error:
        raise Refusal(f"this format needs {error.name or 'an extra'}: pip install openpyxl pyarrow") from None
    except Exception as error:
        if isinstance(error, MemoryError | Refusal):
            raise
        raise Refusal(f"the file is damaged or cut short ({error!s:.200}): save it again, or as .csv") from error


def _content(file: IO[bytes], name: str, packed: bool = False) -> Content:
    start, size = file.read(512), file.seek(0, io.SEEK_END)
    file.seek(0)
    for signature, advice in _NOT_READ.items():
        if re.match(signature, start, re.DOTALL):
            raise Refusal(f"the file is {advice}, then save the data as .csv, .xlsx, .parquet or .npz")
    for signature, unpack in _UNPACKERS.items():
        if re.match(signature, start) and not packed:
            return _content(_bounded(unpack(file)), Path(name).stem, packed=True)
    if start.startswith(b"PK\3\4") and not packed:
        return _archive(file)
    if start.startswith(b"\x93NUMPY"):
        return {"the array": partial(_npy, lambda: file, "the array")}
    # Version 4 starts with a small number, and has no signature.
    if start.startswith(b"MATLAB 5") or (name.endswith(".mat") and b"\0" in start[:4]):
        return _matlab(file)
    if start.startswith(b"PAR1\x15"):
        return _parquet(file)
    _limit_bytes(size, "the text", MOST_BYTES)
    text = decode(file.read())
    if re.search(r"\.(json|jsonl|ndjson)$", name) or re.match(r'\s*(\[\s*)?\{\s*"', text):
        return _json(text)
    return _arff(text) if re.search(r"^@relation\s", text[:100_000], re.IGNORECASE | re.MULTILINE) else text


def _archive(file: IO[bytes]) -> Content:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|\.DS_Store$", name)]
    if "xl/workbook.xml" in names:
        _limit_bytes(sum(member.file_size for member in archive.infolist()), "the unpacked workbook", MOST_BYTES)
        return _workbook(file)
    if arrays := [name for name in names if name.endswith(".npy")]:
        return {name[:-4]: partial(_npy, partial(archive.open, name), name[:-4]) for name in arrays}
    if len(names) != 1:
        raise Refusal(f"the archive holds {len(names)} files ({', '.join(names):.200}): unpack it and name one")
    return _content(_bounded(archive.open(names[0])), names[0].lower(), packed=True)


@_library_errors()
def _npy(open_file: Callable[[], IO[bytes]], name: str) -> np.ndarray:
    file, npy = open_file(), np.lib.format
    shape, _, dtype = (npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise Refusal(f"{name} holds Python objects, and pickles are never loaded: save it as floats or strings")
    if dtype.kind not in "biufcUS":
        kind = "bfloat16 or raw bytes" if dtype.kind == "V" and not dtype.names else dtype
        raise Refusal(f"{name} must hold numbers or strings, got {kind}: save it with .astype('float32')")
    limit_numbers(math.prod(shape) * math.ceil(dtype.itemsize / 8), name)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _matlab(file: IO[bytes]) -> Arrays:
    import scipy.io

    @_library_errors()
    def load(name: str, shape: tuple[int, ...], kind: str) -> np.ndarray:
        if not re.fullmatch(r"double|single|u?int\d+|logical|sparse", kind):
            raise Refusal(f"{name} is a MATLAB {kind}: save it as a matrix of numbers, or with writetable")
        limit_numbers(math.prod(shape), name)
        array = scipy.io.loadmat(file, variable_names=[name], spmatrix=False)[name]
        return np.squeeze(array.toarray() if hasattr(array, "toarray") else array)

    return {variable[0]: partial(load, *variable) for variable in scipy.io.whosmat(file)}


def _workbook(file: IO[bytes]) -> Sheet:
    import openpyxl

    book, sheets, count = openpyxl.load_workbook(file, read_only=True, data_only=True), {}, 0
    for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
        sheet.reset_dimensions()  # pyright: ignore
        lines = sheets[sheet.title] = []
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            limit_numbers(count := count + len(row), "the workbook")
            if row:
                lines.append(Line(number, list(map(_spelled, row))))
    name = max(sheets, key=lambda name: sum(line.filled for line in sheets[name]))
    note = f"Read {name!r}, the largest visible of {len(book.worksheets)} sheets."
    return Sheet(sheets[name], "", [note] if len(book.worksheets) > 1 else [])


def _spelled(cell: object) -> str:
    """An exponent keeps the number 1.234 from passing for the text of a thousand."""
    text = "" if cell is None else str(cell)
    return f"{text}e0" if isinstance(cell, float) and text[-4:-3] == "." else text


def _parquet(file: IO[bytes]) -> pd.DataFrame:
    from pyarrow import parquet

    layout = parquet.read_metadata(file)
    chunks = [layout.row_group(i).column(j) for i in range(layout.num_row_groups) for j in range(layout.num_columns)]
    limit_numbers(sum(chunk.num_values for chunk in chunks), "the table")
    _limit_bytes(sum(chunk.total_uncompressed_size for chunk in chunks), "the unpacked table", 10 * MOST_BYTES)
    # As dictionaries, repeated strings stay as small as they are in the file. They are not declared categories.
    packed = {chunk.path_in_schema for chunk in chunks} - {
        c.path_in_schema for c in chunks if not c.has_dictionary_page
    }
    frame = parquet.ParquetFile(file, read_dictionary=list(packed)).read().to_pandas()
    described = (layout.schema.to_arrow_schema().pandas_metadata or {}).get("columns", [])
    declared = {column["name"] for column in described if column["pandas_type"] == "categorical"}
    strings = set(frame.select_dtypes("category")) - declared
    return frame.astype(dict.fromkeys(strings, object) | dict.fromkeys(declared & set(frame), "category"))


def _json(text: str) -> Content:
    try:
        value = json.loads(text)
    except json.JSONDecodeError:
        # JSON Lines
        value = [json.loads(line) for line in text.split("\n") if line.strip()]
    if isinstance(value, dict):
        if {"columns", "data"} <= value.keys():
            return pd.DataFrame(value["data"], columns=value["columns"])
        return pd.DataFrame(value if any(isinstance(item, list | dict) for item in value.values()) else [value])
    if value and isinstance(value[0], dict):
        limit_numbers(len(value) * len({key for record in value for key in record}), "the table")
        return pd.json_normalize(value)
    rows = (row if isinstance(row, list) else [row] for row in value)
    return Sheet([Line(number, list(map(_spelled, row))) for number, row in enumerate(rows, 1)], "", [])


def _arff(text: str) -> pd.DataFrame:
    from scipy.io import arff

    try:
        records, about = arff.loadarff(io.StringIO(text, newline=None))
    except (ValueError, NotImplementedError, arff.ArffError) as error:
        raise Refusal(
            f"SciPy reads ARFF that is dense and ASCII, with numeric and nominal attributes and no space or stray "
            f"quote around a label, and this file is not ({error!s:.200}): save it as .csv"
        ) from error
    frame = pd.DataFrame(records)
    for name in about.names():
        if about[name][0] == "nominal":
            frame[name] = frame[name].str.decode("ascii").astype("category")
    return frame
