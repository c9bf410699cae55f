"""`jlc optimize`: the best architecture within given ranges."""

import warnings
from pathlib import Path
from typing import Annotated, Literal, SupportsFloat

import typer

import jlc
from jlc.cli.flags import Problem, number, with_problem
from jlc.cli.reports import print_table, show
from jlc.cli.training import NAMES as TRAINING
from jlc.files.writing import check_destination, save_columns
from jlc.theory.metrics import MetricName

_FAILURE = "the result is NaN"
_NAMES = ("width", "depth", "samples", "ridge", "prior_variance", *TRAINING)
_ADJECTIVES = {
    "width": ("narrow", "wide"),
    "depth": ("shallow", "deep"),
    "samples": ("few", "many"),
    "steps": ("few", "many"),
    "time": ("short", "long"),
    "momentum": ("low", "high"),
}
"""Anything else is small or large."""

Range = tuple[float, ...]
Box = dict[str, Range | list[Range | None]]


@with_problem
def optimize(
    problem: Problem,
    over: Annotated[
        list[str],
        typer.Option(
            help=f"What to vary: {', '.join(_NAMES).replace('_', '-')}, or one layer's width, such as width2. "
            "Repeatable.",
            metavar="NAME=LOW:HIGH",
        ),
    ],
    metric: Annotated[MetricName, typer.Option(help="The error to minimise. The answer depends on it.")],
    samples: Annotated[float | None, typer.Option(help="The number of samples, unless --over varies it.")] = None,
    cost: Annotated[
        Literal["parameters", "compute", "training"] | None,
        typer.Option(help="What --budget limits: all weights, those × samples, or trainable weights × samples."),
    ] = None,
    budget: Annotated[float | None, typer.Option(help="The most that --cost may be.")] = None,
    integer: Annotated[bool, typer.Option("--integer", help="Whole sizes, depths and steps.")] = False,
    output: Annotated[Path | None, typer.Option(help="Save the result, as .csv or .json.")] = None,
) -> None:
    """Find the widths, depths, ridge, prior or training with the least error, starting from the model given."""
    from jlc.problem.checks import POSITIVE, WIDTH, numbers

    check_destination("--output", output, (".csv", ".json"), *problem.files)
    box = _read_box(problem, over)
    unset = {name: box[name][0] for name in TRAINING if name in box and getattr(problem, name) is None}
    task, model = problem.build(**unset)
    if not model.layers and box.keys() & {"width", "depth"}:
        raise ValueError("--over varies hidden layers, but the model has none: add --width, such as --width 200")
    if samples is None and "n_samples" not in box:
        raise ValueError("give the number of samples: either --samples, or a range such as --over samples=10:300")
    allowed = POSITIVE if model.training is None else WIDTH
    samples = float(numbers("--samples", box["n_samples"][0] if samples is None else samples, allowed))
    with warnings.catch_warnings():
        # With no result to show, the warning that explains why is the error.
        warnings.filterwarnings("error", _FAILURE, RuntimeWarning)
        try:
            best = jlc.optimize(
                task, model, samples, over=box, metric=metric, cost=cost, budget=budget, integer=integer
            )
        except RuntimeWarning as failure:
            raise ValueError(str(failure)) from None
        # The starting model is shown only for comparison.
        warnings.simplefilter("ignore", RuntimeWarning)
        before = jlc.predict(task, model, samples)

    start = _numbers(model._trained(model.training and model.training._varying(box)), samples)
    start[metric] = float(getattr(before, metric))
    found = _numbers(best.model, best.n_samples) | {metric: float(best.value)}
    notes = dict.fromkeys(start, "") | _notes(best)

    rows = [[name.replace("_", " "), start[name], found[name], notes[name]] for name in start]
    print_table(["", "start", "best", ""], rows)
    if before.status != jlc.Status.OK:
        print(f"The starting model has no prediction ({jlc.Status(int(before.status)).name}).")
    elif found[metric] > start[metric] * (1 + 1e-9):
        reason = "it lies outside the ranges or the budget"
        if "learning_rate" in start:
            reason += ", or where real runs can diverge"
        print(f"The starting model's {show(start[metric])} is lower, but {reason}.")
    if output:
        columns = {"start": start.values(), "best": found.values(), "note": notes.values()}
        save_columns(output, {"name": list(start)} | {heading: list(cells) for heading, cells in columns.items()})


def _read_box(problem: Problem, over: list[str]) -> Box:
    ranges: dict[str, Range] = {}
    for text in over:
        name, bounds = problem.assignment(text, _NAMES)
        if bounds.count(":") != 1:
            raise ValueError(f"--over must be NAME=LOW:HIGH, such as width=10:1000, got {text!r}")
        if name in ranges:
            raise ValueError(f"--over gives {name} twice")
        ranges[name] = tuple(number(f"--over {name}", bound) for bound in bounds.split(":"))
    each = [ranges.pop(f"width{index + 1}", ranges.get("width")) for index in range(len(problem.widths))]
    box: Box = {"n_samples" if name == "samples" else name: bounds for name, bounds in ranges.items()}
    if any(each):
        box["width"] = each
    return box


def _notes(best: "jlc.Optimum") -> dict[str, str]:
    """For each row that ended on a bound."""
    notes = {}
    for name, sides in best.at_bound.items():
        name = name.removeprefix("n_")
        low, high = _ADJECTIVES.get(name, ("small", "large"))
        limit = "is allowed and stable" if name == "learning_rate" else "allowed"
        wording = {-1: f"as {low} as allowed", 0: "", 1: f"as {high} as {limit}"}
        for layer, side in enumerate(sides.ravel().tolist(), 1):
            notes[f"{name}{layer}" if sides.ndim else name] = wording[side]
    return notes


def _numbers(model: "jlc.Model", samples: SupportsFloat) -> dict[str, float]:
    values = {}
    for index, layer in enumerate(model.layers, 1):
        values |= {f"width{index}": layer.width, f"depth{index}": layer.depth}
    values |= {"ridge": model.ridge, "prior_variance": model.prior_variance, "samples": samples}
    values |= {} if model.training is None else model.training._numbers()
    return {name: float(value) for name, value in values.items()}
