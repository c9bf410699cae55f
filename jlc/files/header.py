"""Where the titles and the header of a sheet end, and its rows begin."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from jlc.files.cells import is_number, is_word
from jlc.files.tables import loosely
from jlc.files.text import Line, usual_width
from jlc.runtime.wording import argument

_SAMPLE = 200


class Typical:
    """What most lines are like, and so which are not rows."""

    def __init__(self, lines: list[Line]) -> None:
        sample = lines[:: 1 + len(lines) // _SAMPLE]
        self.width = usual_width(sample)
        self.rows = [line for line in sample if len(line.cells) == self.width]
        self.filled = Counter(row.filled for row in self.rows).most_common(1)[0][0]
        self.seen = Counter(place for row in self.rows for place in enumerate(row.cells[:_SAMPLE]))
        last = self.rows[-9:]
        self.numeric = [i for i in range(self.width) if 2 * sum(is_number(row.cells[i]) for row in last) >= len(last)]

    def count_words(self, line: Line) -> int:
        """In the columns of numbers."""
        return sum(is_word(line.cells[i]) for i in self.numeric if i < len(line.cells))

    def is_full(self, line: Line) -> bool:
        return line.filled >= max(0.6 * self.filled, min(self.filled, 2)) and not is_rule(line)

    def is_heading(self, line: Line) -> bool:
        if not any(map(is_word, line.cells)):
            # pandas numbers the columns, and leaves a gap above the row names.
            gap = line.filled == self.width - 1 and line.cells[-1] and self.rows[-1].cells[0]
            return is_rule(line) or bool(gap and counts_up([*filter(None, line.cells)]))
        if not self.numeric:
            labels = sum(self.seen[place] > 2 for place in enumerate(line.cells))
            return not self.is_full(line) or 2 * labels < self.width
        numbers = sum(is_number(line.cells[i]) for i in self.numeric if i < len(line.cells))
        return not numbers or self.count_words(line) > (numbers if len(line.cells) == self.width else 0)


def first_row(lines: list[Line], typical: Typical, targets: Sequence[str], header: bool | None) -> int:
    """The index of the line below the header, or of the first row if there is none."""
    if header is False:
        return next((index for index, line in enumerate(lines) if typical.is_full(line)), 0)
    start = len(lines)
    for index, line in enumerate(lines):
        # A title may be a number, such as a year, if a heading follows it.
        is_title = not typical.is_full(line) and any(map(typical.is_heading, lines[index + 1 : index + 2]))
        if not is_title and not typical.is_heading(line):
            start = index
            break
    if (naming := _naming_line(lines, start, typical, targets)) is not None:
        return naming + 1
    headings = [line for line in lines[:start] if typical.is_full(line) and 0 <= typical.width - len(line.cells) <= 1]
    if headings or start == len(lines):
        return start - (start > 1 and is_rule(lines[start - 1]))
    return start + bool(header or (targets and _numbers_are_names(lines[start], typical, targets)))


def counts_up(cells: Sequence[str]) -> bool:
    """Whether the cells are 0, 1, 2, … or 1, 2, 3, …"""
    return any(list(cells) == [str(first + i) for i in range(len(cells))] for first in (0, 1))


def is_rule(line: Line) -> bool:
    """A line of dashes, or Markdown's fence."""
    return bool(re.fullmatch(r"[-=_:+| ]+|```\w*", "".join(line.cells))) and any(len(cell) > 2 for cell in line.cells)


def _naming_line(lines: list[Line], start: int, typical: Typical, targets: Sequence[str]) -> int | None:
    """The line that names a target. A comment may too, but a header has the table's width and is nearer to it."""
    names, numeric = {loosely(name) for name in targets if not name.isdigit()}, bool(typical.numeric)
    found = [
        index
        for index, line in enumerate(lines[: min(start + 30, 5 * _SAMPLE)] if names else [])
        if typical.is_full(line)
        and any(
            loosely(cell) in names and (typical.seen[i, cell] < 3 or not numeric) for i, cell in enumerate(line.cells)
        )
        and (index <= start or typical.is_heading(line) or typical.count_words(line))
    ]
    ranks = {i: (len(lines[i].cells) != typical.width, i >= start, abs(i - start) * numeric) for i in found}
    return min(ranks, key=ranks.__getitem__, default=None)


def _numbers_are_names(line: Line, typical: Typical, targets: Sequence[str]) -> bool:
    """Whether a first line of numbers is a header, as pandas's 0, 1, 2, …, years and wavelengths are."""
    numbers = [cell for cell in line.cells if is_number(cell)]
    counts = len(numbers) > 2 and counts_up(numbers)
    unlike_rows = len(numbers) > 5 or any("." in cell for row in typical.rows for cell in row.cells)
    if counts and (numbers != line.cells or (numbers[0] == "0" and unlike_rows)):
        return True
    steps = set(np.diff([float(cell) for cell in numbers if cell.isdecimal()]))
    even = counts or (len(numbers) > 3 and all(map(str.isdecimal, numbers)) and len(steps) == 1 and steps != {0})
    by_name = all(name in numbers and not (name.isdecimal() and 0 < int(name) <= len(line.cells)) for name in targets)
    if by_name and (even or any(map(is_word, line.cells))):
        return True
    if even or typical.count_words(line):
        raise ValueError(
            f"line {line.number} ({', '.join(line.cells):.60}) may be a header or a row of data: "
            f"add {argument('header', True)} or {argument('header', False)}"
        )
    return False
