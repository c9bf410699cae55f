"""`jlc forecast`: what more rows of a user's own table would give."""

import sys
import textwrap
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import jlc
from jlc.cli.flags import number_range
from jlc.cli.reports import PICTURES, picture, print_table
from jlc.files.writing import check_destination, to_json


def forecast(
    file: Annotated[Path, typer.Argument(help="CSV, TSV, Excel, Parquet, .npy, or .npz with arrays X and y.")],
    target: Annotated[
        list[str] | None, typer.Option(help="The column to predict. Repeat it for several.", metavar="COLUMN")
    ] = None,
    drop: Annotated[list[str] | None, typer.Option(help="A column to leave out. Repeatable.", metavar="COLUMN")] = None,
    classes: Annotated[bool, typer.Option("--classes", help="Treat a numeric target as class labels.")] = False,
    standardize: Annotated[bool, typer.Option("--standardize", help="Scale each column to variance 1.")] = False,
    samples: Annotated[
        str | None,
        typer.Option(
            help="Sample counts: 1000,5000 or LOW:HIGH:COUNT, with :log for even ratios.",
            metavar="RANGE",
            show_default="1, 2, 5 and 10 times the rows",
        ),
    ] = None,
    wanted_error: Annotated[float | None, typer.Option(help="Say how many samples this test error needs.")] = None,
    ridge: Annotated[
        float | None, typer.Option(help="scikit-learn's alpha.", show_default="the best at the largest count")
    ] = None,
    width: Annotated[int | None, typer.Option(help="Project to this many random features first.", min=1)] = None,
    plot: Annotated[Path | None, typer.Option(help="Save a picture, as .png, .pdf or .svg.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead of the report.")] = False,
) -> None:
    """Forecast the test error of ridge regression on more rows like those of a table."""
    import jax

    from jlc.estimation.rows import checked_rows
    from jlc.files.datasets import read_dataset
    from jlc.forecasting.estimation import estimate
    from jlc.forecasting.forecasting import SIZES, check, extrapolate
    from jlc.forecasting.planning import best_ridge, samples_for
    from jlc.problem.checks import NON_NEGATIVE, POSITIVE, numbers

    check_destination("--plot", plot, PICTURES, file if file.exists() else None)
    sizes = None if samples is None else numbers("--samples", number_range("--samples", samples, 8).round(), SIZES)
    if wanted_error is not None:
        numbers("--wanted-error", wanted_error, POSITIVE)
    if ridge is not None:
        numbers("--ridge", ridge, NON_NEGATIVE)
    data = read_dataset(file, target or [], drop=drop or [], classes=classes, standardize=standardize)
    fitted = estimate(checked_rows(data.X, data.y))
    if sizes is None:
        sizes = len(fitted.rows.X) * np.array([1, 2, 5, 10])

    def with_ridge(ridge: Any) -> "jlc.Model":
        return jlc.Linear(ridge) if width is None else jlc.RandomFeatures((jlc.Layer(width),), ridge, 1)

    origin = "as given"
    if ridge is None:
        ridge, origin = best_ridge(fitted, with_ridge, sizes.max()), f"the best at {sizes.max():,.0f} samples"
    model = with_ridge(ridge)
    error, lower, upper = extrapolate(fitted, model, sizes)
    checked = check(jax.random.key(0), fitted, model)
    result: dict[str, Any] = {
        "rows": len(data.X),
        "columns": data.X.shape[1],
        "target_variance": float(fitted.rows.y.var(0).mean()),
        "ridge": ridge,
        "n_samples": [int(size) for size in sizes],
        "test_error": error.tolist(),
        "lower": lower.tolist(),
        "upper": upper.tolist(),
        "measured": {
            "n_samples": checked.n_samples.tolist(),
            "test_error": checked.measured.test_error[0].tolist(),
            "test_error_se": checked.measured.test_error_se[0].tolist(),
        },
        "notes": [*data.notes, *fitted.notes, *checked.notes],
    }
    if wanted_error is not None:
        result["samples_needed"] = samples_for(fitted, model, wanted_error)

    if as_json:
        print(to_json(result))
    else:
        _report(result, f"{file.name}: predicting {data.target}", origin, wanted_error)
    if plot:
        line = np.geomspace(min(checked.n_samples[0], sizes.min()), max(checked.n_samples[-1], sizes.max()), 96)
        with picture(plot, f"{result['columns']:,} columns, ridge {ridge:g}") as ax:
            _draw(ax, line, extrapolate(fitted, model, line), result, data.target, len(fitted.rows.X))


def _report(result: dict[str, Any], title: str, origin: str, wanted: float | None) -> None:
    def say(text: str, indent: str = "") -> None:
        # The terminal may not have every character of a column's name, and must not obey any of them.
        encoding = sys.stdout.encoding or "utf-8"
        text = "".join(char if char.isprintable() else " " for char in text)
        text = text.encode(encoding, "backslashreplace").decode(encoding)
        print(textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=" " * len(indent)))

    warnings = [note for note in result["notes"] if note.startswith("Warning")]
    say(f"{title} from {result['columns']:,} columns, with {result['rows']:,} rows")
    for note in result["notes"]:
        if note not in warnings:
            say(note, "- ")
    print(f"\nRidge {result['ridge']:g} ({origin}). The target's variance is {_digits(result['target_variance'])}.\n")
    rows = zip(result["n_samples"], result["test_error"], result["lower"], result["upper"], strict=True)
    print_table(
        ["samples", "test error", "90% interval"],
        [(f"{size:,}", _digits(error), f"{_digits(lower)} to {_digits(upper)}") for size, error, lower, upper in rows],
    )
    print()
    if wanted is not None:
        say(_reach(wanted, **result["samples_needed"]))
    measured = result["measured"]["n_samples"]
    say(warnings[0] if warnings else f"Real fits of up to {measured[-1]:,} of these rows agree with the forecast.")


def _digits(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e9 else f"{value:#.4g}"


def _reach(wanted: float, estimate: int | None, lower: int | None, upper: int | None) -> str:
    if estimate is None:
        hope = f", though the interval allows it from {lower:,} samples on" if lower else ""
        return f"An error of {wanted:g} is out of reach with these features{hope}."
    interval = f"{lower:,} to {upper:,}" if upper else f"from {lower:,} to out of reach"
    return f"An error of {wanted:g} needs about {estimate:,} samples (90% interval: {interval})."


def _draw(
    ax: Any, sizes: np.ndarray, curves: tuple[np.ndarray, ...], result: dict[str, Any], target: str, rows: int
) -> None:
    from jlc import plot

    measured = result["measured"]
    ax.set_xscale("log")
    points = {"points_x": measured["n_samples"], "points": measured["test_error"]}
    errors = 2 * np.array(measured["test_error_se"])
    plot.curve(
        sizes,
        curves[0],
        band=(curves[1], curves[2]),
        errors=errors,
        ylabel=f"test error of {target:.40}",
        ax=ax,
        **points,
    )
    available = ax.axvline(rows, color="0.6", linewidth=0.8, linestyle="--")
    labels = ["forecast, with 90% interval", "measured, ± 2 SE", "distinct rows in the table"]
    ax.legend([ax.lines[0], ax.containers[0], available], labels, frameon=False)
