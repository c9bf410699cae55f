"""Write the table of what combines into interface.md, from the solvers' declarations: `python docs/combinations.py`."""

import re
from pathlib import Path

import jlc.theory.assembly  # noqa: F401
from jlc.theory.solver import Feature, solvers

PAGE = Path(__file__).parent / "interface.md"
COLUMNS = {
    Feature.NONLINEAR: "Nonlinear layers",
    Feature.SHIFT: "`Shift`",
    Feature.LINK: "`with_link`",
    Feature.POSTERIOR: "`gibbs_error`",
    Feature.PARTS: "`decompose`",
}


def cells() -> dict[tuple[str, ...], dict[Feature, bool]]:
    """For each method, which is what a solver requires besides the columns, whether it takes each column."""
    methods = sorted({tuple(sorted(solver.requires.difference(COLUMNS))) for solver in solvers()})
    return {
        method: {column: any(solver.covers(frozenset({*method, column})) for solver in solvers()) for column in COLUMNS}
        for method in methods
    }


def table() -> str:
    rows = [["Method", *COLUMNS.values()], ["---"] * (1 + len(COLUMNS))]
    for method, takes in cells().items():
        name = " with ".join(method) or "the converged least-squares fit"
        name = re.sub(r"\b([A-Z]\w+|\w+_\w+)", r"`\1`", name)
        name = name[0].upper() + name[1:]
        rows.append([name, *("Yes" if taken else "Refused" for taken in takes.values())])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    page = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(re.sub(r"^\| Method \|.*\n(\|.*\n)*", table(), page, flags=re.MULTILINE), encoding="utf-8")
