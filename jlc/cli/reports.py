"""Results on the terminal and in pictures."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jlc.files.writing import replacing

PICTURES = (".png", ".pdf", ".svg")


@contextmanager
def picture(path: Path, title: str) -> Iterator[Any]:
    """Axes to draw on, which are then saved."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4), dpi=130, layout="constrained")
    ax = figure.add_subplot()
    yield ax
    ax.set_title(title, fontsize="medium", parse_math=False, wrap=True)
    with replacing(path) as draft:
        figure.savefig(draft)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Numbers get five digits. A narrow terminal wraps lines, and never cuts a number short."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    for heading, cell in zip(headings, rows[0], strict=True):
        table.add_column(heading, justify="left" if isinstance(cell, str) and cell[:1].isalpha() else "right")
    for row in rows:
        table.add_row(*map(show, row))
    Console(markup=False, highlight=False, width=1000).print(table)


def show(cell: Any) -> str:
    """Whole numbers in full, and others to five digits."""
    if isinstance(cell, str):
        return cell
    return f"{float(cell):.0f}" if float(cell).is_integer() and abs(cell) < 1e12 else f"{float(cell):.5g}"
