"""Which lines of a sheet are the data: under its titles and header, and above its totals."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from jlc.files.cells import is_number, is_word, tidy
from jlc.files.formats import limit_numbers
from jlc.files.tables import Table, loosely
from jlc.files.text import Line, Sheet, usual_width

SUMMARY = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|trace|mean|average)\W*", re.IGNORECASE)
_RULE = re.compile(r"[-=_:+| ]{3,}|```\w*")
_SAMPLE = 200


def find_table(sheet: Sheet, targets: Sequence[str] = (), header: bool | None = None) -> Table:
    """The columns, with a note on each line that is not data. The names of the `targets` help to find the header."""
    lines, notes = [line for line in sheet.lines if line.filled], list(sheet.notes)
    if not lines:
        raise ValueError("the file is empty, so it holds no numbers")
    sample = lines[:: 1 + len(lines) // _SAMPLE]
    width = usual_width(sample)
    rows = [line for line in sample if len(line.cells) == width]
    numeric = [i for i in range(width) if 2 * sum(is_number(row.cells[i]) for row in rows[-9:]) >= len(rows[-9:])]
    start = _first_row(lines, rows, numeric, targets, header)
    above, body = lines[:start], lines[start:]
    names = above[-1].cells if above and header is not False else []
    if sheet.separator == " " and names[:1] == ["#"]:
        names = names[1:]
    body = _data_lines(names, body, width, numeric, notes)
    if not body:
        raise ValueError(f"there are no rows of data: line {lines[-1].number} is the last, got {lines[-1].cells[0]!r}")

    shifted = names and len(names) == width - 1 and any(line.cells[width - 1 :] > [""] for line in body)
    if shifted and (width, sheet.separator) != (2, ","):
        # R gives no heading to its row names. A first column that could be data is not taken for them.
        first = {line.cells[0] for line in body}
        if len(first) == len(body) > 1 and all(cell.isdigit() or not is_number(cell) for cell in first):
            names = ["", *names]
            notes.append("The header is one name short, so the first column is taken for row names.")
    named = {loosely(name) for name in names} & {loosely(name) for name in targets}
    if not named and (len(names) != width if sheet.separator == " " else len(names) < min(2, width) or not targets):
        names = names * (len(names) == width)
    if titles := len(above) - bool(names):
        notes.insert(0, f"Skipped {titles} line(s) above the table, first {' '.join(above[0].cells).strip()!r:.60}.")
    if not names:
        names = [str(number) for number in range(1, width + 1)]
        notes += ["The file has no header, so its columns are named 1, 2, and so on."] * bool(targets)
    elif not any(map(is_word, names)):
        notes.append(f"Took line {above[-1].number} as the header.")

    table = Table(np.array([line.number for line in body]), notes, sheet.separator, above)
    for name, cells in zip(names, _rectangle(names, body, sheet.separator, notes).T, strict=True):
        if any(cells) or (name and above):
            table.add(tidy(name), cells)
    notes += ["Read commas as decimal marks."] * (table.marks == ",")
    return table


def counts_up(cells: Sequence[str]) -> bool:
    """Whether the cells are 0, 1, 2, … or 1, 2, 3, …"""
    return any(list(cells) == [str(first + i) for i in range(len(cells))] for first in (0, 1))


def _first_row(
    lines: list[Line], rows: list[Line], numeric: list[int], targets: Sequence[str], header: bool | None
) -> int:
    """The index of the line below the header, or of the first row if there is none. `rows` are typical lines."""
    width, usual = len(rows[0].cells), Counter(row.filled for row in rows).most_common(1)[0][0]
    seen = Counter(place for row in rows for place in enumerate(row.cells[:_SAMPLE]))

    def is_full(line: Line) -> bool:
        return line.filled >= max(0.6 * usual, min(usual, 2)) and not _is_rule(line)

    def is_heading(line: Line) -> bool:
        cells = [cell for cell in line.cells if cell]
        if not any(map(is_word, cells)):
            beside_row_names = len(cells) == width - 1 and line.cells[-1] and line is not lines[-1]
            return _is_rule(line) or bool(beside_row_names and counts_up(cells) and lines[-1].cells[0])
        if not numeric:
            return not is_full(line) or 2 * sum(seen[place] > 2 for place in enumerate(line.cells)) < width
        words, numbers = _tally(line, numeric)
        return words > numbers or not numbers or (len(line.cells) != width and words > 0)

    if header is False:
        return next(index for index, line in enumerate(lines) if is_full(line) or line is lines[-1])
    # A title may be a number, such as a year, if the header follows it.
    pairs = enumerate(zip(lines, [*lines[1:], lines[-1]], strict=True))
    starts = (i for i, (line, below) in pairs if not is_heading(line) and (is_full(line) or not is_heading(below)))
    start, words = next(starts, len(lines)), {loosely(name) for name in targets if not name.isdigit()}
    naming = [
        index
        for index, line in enumerate(lines[: min(start + 30, 5 * _SAMPLE)] if words else [])
        if is_full(line)
        and any(loosely(cell) in words and (seen[i, cell] < 3 or not numeric) for i, cell in enumerate(line.cells))
        and (index <= start or is_heading(line) or _tally(line, numeric)[0])
    ]
    if naming:
        # A comment may mention the target too, but a header has the table's width and is nearer to it.
        return 1 + min(naming, key=lambda i: (len(lines[i].cells) != width, i >= start, abs(i - start) * bool(numeric)))
    if start == len(lines) or any(is_full(line) and 0 <= width - len(line.cells) <= 1 for line in lines[:start]):
        return start - (start > 1 and _is_rule(lines[start - 1]))
    return start + bool(header or (targets and _is_header(lines[start], rows, numeric, targets)))


def _is_header(line: Line, rows: list[Line], numeric: list[int], targets: Sequence[str]) -> bool:
    """Whether a first line of numbers names the columns, as pandas's 0, 1, 2, …, years and wavelengths do."""
    numbers = [cell for cell in line.cells if is_number(cell)]
    counts, has_others = len(numbers) > 2 and counts_up(numbers), numbers != line.cells
    fractions = any("." in cell for row in rows for cell in row.cells)
    if counts and (has_others or (numbers[0] == "0" and (fractions or len(numbers) > 5))):
        return True
    steps = set(np.diff([float(cell) for cell in numbers if cell.isdecimal()]))
    even = len(numbers) > 3 and all(map(str.isdecimal, numbers)) and len(steps) == 1 and steps != {0}
    by_name = all(name in numbers and not (name.isdecimal() and 0 < int(name) <= len(line.cells)) for name in targets)
    if by_name and (counts or even or any(map(is_word, line.cells))):
        return True
    if counts or even or _tally(line, numeric)[0]:
        raise ValueError(
            f"line {line.number} ({', '.join(line.cells):.60}) may be a header or a row of data: "
            "add --header or --no-header"
        )
    return False


def _tally(line: Line, numeric: list[int]) -> tuple[int, int]:
    """How many words, and how many numbers, a line has in the columns of numbers."""
    cells = [line.cells[i] for i in numeric if i < len(line.cells)]
    return sum(map(is_word, cells)), sum(map(is_number, cells))


def _is_rule(line: Line) -> bool:
    return bool(_RULE.fullmatch("".join(line.cells))) and any(len(cell) > 2 for cell in line.cells)


def _data_lines(header: list[str], body: list[Line], width: int, numeric: list[int], notes: list[str]) -> list[Line]:
    skipped: dict[int, str] = {}
    labels = Counter(next(filter(None, line.cells)) for line in body)
    for index, line in enumerate(body):
        label = next(filter(None, line.cells))
        if line.cells == header and any(map(is_word, header)) and (numeric or labels[label] < 3):
            skipped[line.number] = "a repeated header"
        elif width == 1 or label[0].isdigit() or label[1:2].isdigit():
            continue
        elif (
            SUMMARY.fullmatch(label)
            and label not in header
            and (labels[label] == 1 or line.cells.index(label) in numeric)
        ):
            skipped[line.number] = "a row of totals"
        elif label == "#" or label[:2] == "# " or _is_rule(line):
            skipped[line.number] = "a remark"
        elif not any(map(is_number, reversed(line.cells))) and any(map(is_word, line.cells)):
            alone = line.filled == 1 and (labels[label] == 1 or len(line.cells) == 1) and (width > 2 or " " in label)
            if index == 0 and len(body) > 3 and header and _tally(line, numeric)[0]:
                skipped[line.number] = "a row of units"
            elif alone or _tally(line, numeric)[0] > (len(line.cells) == width):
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
