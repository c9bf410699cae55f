"""Which lines of a sheet are the data: under its titles and header, and above its totals."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jlc.files.cells import is_number, is_word, tidy
from jlc.files.header import Typical, first_row, is_rule
from jlc.files.tables import Table, loosely
from jlc.files.text import Line, Sheet, limit_numbers

SUMMARY = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|trace|mean|average)\W*", re.IGNORECASE)


def find_table(sheet: Sheet, targets: Sequence[str] = (), header: bool | None = None) -> Table:
    """The columns, with a note on each line that is not data. The names of the `targets` help to find the header."""
    lines, notes = [line for line in sheet.lines if line.filled], list(sheet.notes)
    if not lines:
        raise ValueError("the file is empty, so it holds no numbers")
    typical = Typical(lines)
    start = first_row(lines, typical, targets, header)
    above, names = lines[:start], lines[start - 1].cells if start and header is not False else []
    if sheet.separator == " " and names[:1] == ["#"]:
        names = names[1:]
    if not (body := _data_lines(names, lines[start:], typical, notes)):
        raise ValueError(f"there are no rows of data: line {lines[-1].number} is the last, got {lines[-1].cells[0]!r}")

    # Under a single name, two cells are more likely one with a decimal comma.
    if len(names) == typical.width - 1 > (sheet.separator == ",") and _has_row_names(body, typical.width):
        names = ["", *names]
        notes.append("The header is one name short, so the first column is taken for row names.")
    if len(names) != typical.width and not set(map(loosely, names)) & set(map(loosely, targets)):
        names = []
    if titles := len(above) - bool(names):
        notes.insert(0, f"Skipped {titles} line(s) above the table, first {' '.join(above[0].cells).strip()!r:.60}.")
    if not names:
        names = [str(number) for number in range(1, typical.width + 1)]
        if targets:
            notes.append("The file has no header, so its columns are named 1, 2, and so on.")
    elif not any(map(is_word, names)):
        notes.append(f"Took line {above[-1].number} as the header.")

    columns = zip(names, _rectangle(names, body, sheet.separator, notes).T, strict=True)
    present = [(tidy(name), cells) for name, cells in columns if any(cells) or (name and above)]
    table = replace(Table.of(present, [line.number for line in body], notes), separator=sheet.separator, above=above)
    if table.marks == ",":
        notes.append("Read commas as decimal marks.")
    return table


def _has_row_names(body: list[Line], width: int) -> bool:
    """R gives them no heading. A first column that could be data is not taken for them."""
    first = {line.cells[0] for line in body}
    are_names = len(first) == len(body) > 1 and all(cell.isdigit() or not is_number(cell) for cell in first)
    if are_names and all(map(str.isdigit, first)):
        # R numbers its rows from 1, and a subset of them stays of that order.
        are_names = max(map(int, first)) < 50 * len(body)
    return are_names and any(any(line.cells[width - 1 :]) for line in body)


def _data_lines(header: list[str], body: list[Line], typical: Typical, notes: list[str]) -> list[Line]:
    skipped, width = dict[int, str](), typical.width
    labels = Counter(next(filter(None, line.cells)) for line in body)
    for index, line in enumerate(body):
        label = next(filter(None, line.cells))
        if line.cells == header and any(map(is_word, header)) and (typical.numeric or labels[label] < 3):
            skipped[line.number] = "a repeated header"
        elif width == 1 or label[0].isdigit():
            continue
        elif SUMMARY.fullmatch(label) and label not in header:
            if labels[label] == 1 or line.cells.index(label) in typical.numeric:
                skipped[line.number] = "a row of totals"
        elif label == "#" or label[:2] == "# " or is_rule(line):
            skipped[line.number] = "a remark"
        elif not any(map(is_number, reversed(line.cells))) and any(map(is_word, line.cells)):
            alone = line.filled == 1 and (labels[label] == 1 or len(line.cells) == 1) and (width > 2 or " " in label)
            if index == 0 and len(body) > 3 and header and typical.count_words(line):
                skipped[line.number] = "a row of units"
            elif alone or typical.count_words(line) > (len(line.cells) == width):
                skipped[line.number] = "a remark"
    body = [line for line in body if line.number not in skipped]
    if len(body) > 10 and width > 1 and _sums_up(body[-1], body[:-1]):
        skipped[body.pop().number] = "a row of totals"
    for kind, count in Counter(skipped.values()).items():
        first = min(number for number, own in skipped.items() if own == kind)
        notes.append(f"Skipped line {first}{f' and {count - 1} more' * (count > 1)}: {kind}.")
    return body


def _sums_up(last: Line, others: list[Line]) -> bool:
    """Whether each number on the line is the sum of its column, for totals that have no label."""
    totals = [(i, cell) for i, cell in enumerate(last.cells) if is_number(cell)]
    try:
        for index, total in totals:
            values = [float(line.cells[index].replace(",", ".") or 0) for line in others]
            if np.count_nonzero(values) < 5 or not np.isclose(sum(values), float(total.replace(",", ".")), 1e-4, 0):
                return False
    except (ValueError, IndexError):
        return False
    return bool(totals)


def _rectangle(names: list[str], body: list[Line], separator: str, notes: list[str]) -> np.ndarray:
    width = len(names)
    limit_numbers(width * len(body), "the table")
    if long := next((line for line in body if any(line.cells[width:])), None):
        raise ValueError(
            f"line {long.number} has {len(long.cells)} cells, but the table has {width} columns: "
            f"put quotes around cells that hold {separator!r}"
        )
    named = max((index for index, name in enumerate(names, 1) if name), default=width)
    if separator and (short := [line for line in body if len(line.cells) < named]):
        if separator == " " and (uneven := [line for line in short if any(map(is_number, line.cells[:2]))]):
            full = next((line for line in body if len(line.cells) >= named), body[0])
            raise ValueError(
                f"line {uneven[0].number} has {len(uneven[0].cells)} entries, but line {full.number} has {width}, and "
                "spaces do not show which is absent: give rows of one length, with NA in the gaps"
            )
        notes.append(f"{len(short)} row(s) end early, first on line {short[0].number}: the rest counts as missing.")
    return np.array([line.cells[:width] + [""] * (width - len(line.cells)) for line in body], dtype=object)
