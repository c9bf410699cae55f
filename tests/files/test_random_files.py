"""A random table or spectrum, in a random dialect with random clutter, is read rightly or refused."""

import csv
import gzip
import io
import random
import warnings

import numpy as np
import pytest

from jlc.files.datasets import read_dataset
from jlc.files.spectra import read_spectrum

TITLES = ["Results", "Run 7", "Measured on 2024-03-01, in Zürich", "# made by a script", "Table 2: site; depth", "2024"]
NAMES = ["depth", "größe", "mass (g)", "x1", "Reynolds number", "rate, %", "pH"]
ENCODINGS = ["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"]


def spelled(choose, values):
    """The text of an array's numbers, and the numbers that this text stands for."""
    style = choose.choice(["{:.0f}", "{:.1f}", "{:.2f}", "{:.3f}", "{:.4g}", "{:.3e}", "{:.17g}", "{:,.2f}"])
    cells = [style.format(value) for value in values.ravel()]
    exact = np.array([float(cell.replace(",", "")) for cell in cells]).reshape(values.shape)
    return np.array(cells, object).reshape(values.shape), exact


def written(choose, numbers, header, labels):
    """`numbers` are rows of text with decimal points, and `labels` names them or is empty."""
    separator = choose.choice(",,;\t| ")
    # Between commas, a "1,234" that nothing else settles is a thousand, as docs/files.md says.
    marks = str.maketrans(".,", ",." if choose.random() < {";": 0.5, ",": 0}.get(separator, 0.1) else ".,")
    rows = [[cell.translate(marks) for cell in row] for row in numbers]
    if labels:
        rows = [[label, *row] for label, row in zip(labels, rows, strict=True)]
        header = header and [choose.choice(["", "id"]), *header]
        if choose.random() < 0.3 and len(rows) > 1 and len(rows[0]) > 1:
            totals = np.char.replace(numbers.astype(str), ",", "").astype(float).sum(0)
            rows.append(["Total", *(f"{total:.6g}".translate(marks) for total in totals)])
    if header and len(header) > 1 and choose.random() < 0.1:
        rows.insert(choose.randrange(1, len(rows) + 1), header)
    for _ in range(choose.choice([0, 0, 2])):
        rows.insert(choose.randrange(len(rows)), choose.choice([[], [""] * len(rows[-1]) * (len(rows[-1]) > 1)]))
    rows = [header, *rows] if header else rows
    if separator != " " and choose.random() < 0.1:
        rows = [[*row, ""] if row else row for row in rows]
    ending, quoting = choose.choice(["\n", "\r\n", "\r"]), choose.choice([csv.QUOTE_MINIMAL] * 3 + [csv.QUOTE_ALL])
    file = io.StringIO()
    file.writelines(title + ending for title in choose.sample(TITLES, choose.choice([0, 0, 1, 2]) * bool(header)))
    csv.writer(file, delimiter=separator, lineterminator=ending, quoting=quoting).writerows(rows)
    file.write(choose.choice(["", "", "", ending * 2, "# end of data", "Source: our own survey"]))
    content = file.getvalue().encode(choose.choice(ENCODINGS))
    return gzip.compress(content) if choose.random() < 0.05 else content


def row_labels(choose, count):
    first, stem = choose.choice([0, 1]), choose.choice(["", "", "PC", "row "])
    return [f"{stem}{first + i}" for i in range(count)] * (choose.random() < 0.5)


def random_table(seed):
    choose, draw = random.Random(seed), np.random.default_rng(seed)
    rows, columns = choose.randint(12, 30), choose.randint(3, 6)
    parts = [
        spelled(choose, draw.normal(choose.choice([0, 5]), 1, rows) * 10 ** choose.randint(1, 4))
        for _ in range(columns)
    ]
    cells, exact = (np.stack(part, 1) for part in zip(*parts, strict=True))
    if choose.random() < 0.3:
        row = choose.choice([0, 0, 5])
        cells[row, 1] = choose.choice(["NA", "?", "", "n/a"])
        exact = np.delete(exact, row, axis=0)
    header = [*choose.sample(NAMES, columns - 1), "y"] * (choose.random() < 0.7)
    labels = (
        row_labels(choose, rows) if "" not in cells and "NA" not in cells and not {"?", "n/a"} & set(cells.flat) else []
    )
    return written(choose, cells, header, labels), "y" if header else str(columns + bool(labels)), exact


def random_spectrum(seed):
    choose, draw = random.Random(seed), np.random.default_rng(seed)
    size, form = choose.randint(3, 9), choose.choice(["column", "column", "row", "matrix"])
    factor = draw.normal(size=(size, 5 * size))
    matrix = factor @ factor.T * 10 ** choose.randint(0, 2)
    values = np.linalg.eigvalsh(matrix)[:: choose.choice([1, -1])]
    cells, exact = spelled(choose, {"column": values[:, None], "row": values[None], "matrix": matrix}[form])
    header = [choose.choice(["value", "eigenvalue"])] if form == "column" else [f"V{i}" for i in range(size)]
    header = header * (choose.random() < 0.6)
    labels = row_labels(choose, len(cells)) if header or form != "row" else []
    return written(choose, cells, header, labels), None, exact if form == "matrix" else exact.ravel()


def read_table(path, target):
    data = read_dataset(path, [target])
    return np.hstack([data.X, data.y])


@pytest.mark.parametrize(
    ("make", "read"), [(random_table, read_table), (random_spectrum, lambda path, _: read_spectrum(path)[0])]
)
def test_the_clean_result_or_a_refusal(tmp_path, make, read):
    refused, path = 0, tmp_path / "file"
    for seed in range(150):
        content, target, expected = make(seed)
        path.write_bytes(content)
        try:
            with warnings.catch_warnings(action="ignore"):
                result = read(path, target)
        except ValueError:
            refused += 1
        else:
            np.testing.assert_allclose(result, expected, rtol=1e-12, strict=True, err_msg=f"seed {seed}: {content}")
    assert refused < 150 * 0.25
