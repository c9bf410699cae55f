"""`jlc forecast`: what more rows of a user's own table would give."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import jlc
from jlc.cli.flags import number_range
from jlc.cli.reports import PICTURES
from jlc.files.writing import check_destination, to_json

Names = list[str] | None


def forecast(
    file: Annotated[Path, typer.Argument(help="CSV, TSV, Excel, Parquet, .npy, or .npz with arrays X and y.")],
    target: Annotated[
        Names, typer.Option(help="The column to predict. Repeat it for several.", metavar="COLUMN")
    ] = None,
    drop: Annotated[Names, typer.Option(help="A column to leave out. Repeatable.", metavar="COLUMN")] = None,
    keep: Annotated[
        Names, typer.Option(help="A column to use, though it looks like an identifier. Repeatable.", metavar="COLUMN")
    ] = None,
    header: Annotated[
        bool | None,
        typer.Option("--header/--no-header", help="Whether the table has a row of names.", show_default="detected"),
    ] = None,
    missing: Annotated[
        Names, typer.Option(help="A value that marks a missing cell, such as -999. Repeatable.", metavar="VALUE")
    ] = None,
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
    wanted_error: Annotated[float | None, typer.Option(help="Say how many samples this squared error needs.")] = None,
    wanted_accuracy: Annotated[
        float | None, typer.Option(help="Say how many samples this accuracy needs, such as 0.9.")
    ] = None,
    ridge: Annotated[
        float | None, typer.Option(help="scikit-learn's alpha.", show_default="the best at each count")
    ] = None,
    width: Annotated[int | None, typer.Option(help="Project to this many random features first.", min=1)] = None,
    plot: Annotated[Path | None, typer.Option(help="Save a picture, as .png, .pdf or .svg.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead of the report.")] = False,
) -> None:
    """Forecast the error and accuracy of ridge regression on more rows like those of a table."""
    from jlc.cli.forecast_outlook import Outlook
    from jlc.cli.forecast_report import print_report
    from jlc.forecasting.forecast import SIZES
    from jlc.forecasting.pilot import ACCURACY
    from jlc.problem.checks import NON_NEGATIVE, POSITIVE, numbers

    check_destination("--plot", plot, PICTURES, file)
    sizes = None if samples is None else numbers("--samples", number_range("--samples", samples, 8).round(), SIZES)
    for flag, value, rule in (
        ("--wanted-error", wanted_error, POSITIVE),
        ("--wanted-accuracy", wanted_accuracy, ACCURACY),
        ("--ridge", ridge, NON_NEGATIVE),
    ):
        if value is not None:
            numbers(flag, value, rule)
    if wanted_accuracy is not None and width is not None:
        raise ValueError("accuracy is not forecast for random features: leave out --width, or use --wanted-error")

    pilot = jlc.Pilot.from_table(
        file,
        target or (),
        drop=drop or (),
        keep=keep or (),
        header=header,
        missing=missing or (),
        classes=classes,
        standardize=standardize,
    )
    if wanted_accuracy is not None and pilot.class_shares is None:
        raise ValueError("--wanted-accuracy needs one target of classes: if its numbers code classes, add --classes")
    model = jlc.Linear(ridge or 0) if width is None else jlc.RandomFeatures([width], ridge or 0)
    outlook = Outlook(
        pilot, model, ridge is None, None if sizes is None else np.asarray(sizes), wanted_error, wanted_accuracy
    )
    if as_json:
        print(to_json(outlook.as_dict()))
    else:
        print_report(outlook, file.name)
    if plot:
        from jlc.cli.forecast_plot import save_plot

        save_plot(outlook, plot)
