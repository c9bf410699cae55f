"""`jlc figures`: reproduce the papers' figures."""

from pathlib import Path
from typing import Annotated

import typer


def figures(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Any of A1 to A7, B1, B2 and BC1. By default, all.")
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")] = Path("out/figures"),
    quick: Annotated[bool, typer.Option("--quick", help="Fewer trials, coarser grids and smaller matrices.")] = False,
) -> None:
    """Reproduce the figures of both papers, and save their numbers beside them."""
    from jlc.figures.catalogue import write_figures
    from jlc.figures.study import FULL, QUICK

    for line in write_figures(names or [], output, QUICK if quick else FULL):
        print(line, flush=True)
