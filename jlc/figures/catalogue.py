"""The figures by name, and the files that each one makes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from jlc.figures import paper_a, paper_b
from jlc.figures.drawing import draw
from jlc.figures.panels import Figure
from jlc.figures.study import Effort
from jlc.figures.tables import agreement, simulation_table, theory_table
from jlc.files.writing import check_destination
from jlc.problem.models import LearnedFeatures, RandomFeatures
from jlc.runtime.drafts import replacing

FIGURES: dict[str, Callable[[Effort], Figure]] = {
    "A1": partial(paper_a.double_descent, RandomFeatures),
    "A2": partial(paper_a.bottlenecks, RandomFeatures),
    "A3": partial(paper_a.architecture, RandomFeatures),
    "A4": partial(paper_a.double_descent, LearnedFeatures),
    "A5": partial(paper_a.bottlenecks, LearnedFeatures),
    "A6": paper_a.gap,
    "A7": partial(paper_a.architecture, LearnedFeatures),
    "B1": paper_b.phase_diagrams,
    "B2": paper_b.power_law_curves,
    "BC1": paper_b.parameterizations,
}


def write_figures(names: Sequence[str], folder: Path, effort: Effort) -> Iterator[str]:
    """Save each figure with its numbers, and yield a line about it. No names means all."""
    chosen = {name.upper().replace(".", ""): name for name in names or FIGURES}
    for name, typed in chosen.items():
        if name not in FIGURES:
            raise ValueError(f"there is no figure {typed!r}: choose from {', '.join(FIGURES)}")
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"the output must be a folder, but {folder} is a file")
    for name in chosen:
        for ending in (".png", "-theory.csv", "-simulation.csv"):
            check_destination("--output", folder / f"{name}{ending}", (".png", ".csv"))
    for name in chosen:
        figure, picture = FIGURES[name](effort), folder / f"{name}.png"
        simulations = simulation_table(figure)
        for kind, table in (("theory", theory_table(figure)), ("simulation", simulations)):
            if table is not None:
                with replacing(folder / f"{name}-{kind}.csv") as draft:
                    table.to_csv(draft, index=False, float_format="%.12g")
        with replacing(picture) as draft:
            draw(figure).savefig(draft, dpi=130)
        yield f"{picture}: {'theory only' if simulations is None else agreement(simulations)}"
