"""Split delimited text into cells."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from jlc.files.table_layout import Line


def split_text(content: bytes) -> tuple[list[Line], str]:
    """The lines, and the separator that gives most of them the same number of cells."""
    text = decode(content).replace("\0", "").rstrip("\x1a")
    if len(re.findall(r"[\x01-\x08\x0e-\x1a]", text[:10_000])) > 0.02 * len(text[:10_000]):
        raise ValueError("the file is not a table in a known format: save it as .csv, .xlsx, .parquet or .npz")
    separator = max(("\t", ";", "|", ",", " "), key=lambda candidate: _regularity(text[:1_000_000], candidate))
    return list(_lines(text, separator)), separator


def decode(content: bytes) -> str:
    """Text in the encoding that its byte-order mark names, or else in UTF-8 if it can be."""
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return content.decode("utf-32")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        # Windows' Western code page. Any other legacy one still gives the right numbers and distinct labels.
        return content.decode("cp1252", "backslashreplace")


def _lines(text: str, separator: str) -> Iterator[Line]:
    source = io.StringIO(text, newline=None)
    lines = (line.strip() + "\n" for line in source) if separator == " " else source
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            # A quote that is never closed swallows the rows after it into one cell.
            if reader.line_num > start and any(
                "\n" in cell and cell.count(separator) >= max(len(cells), 3) * cell.count("\n") / 2 > 3
                for cell in cells
            ):
                raise csv.Error("rows run together")
            yield Line(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {start} has a quote that is not closed, or the file is not a table ({error})") from None


def _regularity(text: str, separator: str) -> float:
    """The share of lines with the usual count of cells. Spaces occur inside cells too, so they are a last resort."""
    counts: list[int] = []
    try:
        counts.extend(len(line.cells) for line in itertools.islice(_lines(text, separator), 200) if line.cells)
    except ValueError:
        return 0.4 * (separator != " " and max(counts, default=0) > 1)
    usual, lines = Counter(counts).most_common(1)[0] if counts else (1, 0)
    if usual == 1:
        return 0
    # Decimal commas can make commas as regular as the true separator.
    return lines / len(counts) * {" ": 0.3, ",": 0.7}.get(separator, 1)
