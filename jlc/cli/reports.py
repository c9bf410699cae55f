"""Results on the terminal and in pictures."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, SupportsFloat

from jlc.runtime.drafts import replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PICTURES = (".png", ".pdf", ".svg")


@contextmanager
def picture(path: Path, title: str) -> Iterator["Axes"]:
    """Axes to draw on, which are then saved."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4), dpi=130, layout="constrained")
    ax = figure.add_subplot()
    yield ax
    ax.set_title(title, fontsize="medium", parse_math=False, wrap=True)
    with replacing(path) as draft:
        figure.savefig(draft)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str | SupportsFloat]]) -> None:
    """Numbers get five digits. A narrow terminal wraps lines, and never cuts a number short."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    for heading, cell in zip(headings, rows[0], strict=True):
        table.add_column(heading, justify="left" if isinstance(cell, str) and cell[:1].isalpha() else "right")
    for row in rows:
        table.add_row(*map(show, row))
    # A console of its own would write past the spinner, which watches `print`.
    console = Console(markup=False, highlight=False, width=1000)
    with console.capture() as captured:
        console.print(table)
    print(captured.get(), end="")


def show(cell: str | SupportsFloat) -> str:
    """Whole numbers in full, and others to five digits."""
    if isinstance(cell, str):
        return cell
    number = float(cell)
    return f"{number:.0f}" if number.is_integer() and abs(number) < 1e12 else f"{number:.5g}"
