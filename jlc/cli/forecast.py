"""`jlc forecast`: what more rows of a user's own table would give."""

from pathlib import Path
from typing import Annotated, Literal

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
    categorical: Annotated[
        Names, typer.Option(help="A column whose numbers are categories. Repeatable.", metavar="COLUMN")
    ] = None,
    group: Annotated[
        str | None, typer.Option(help="The column that says which rows belong together.", metavar="COLUMN")
    ] = None,
    time: Annotated[str | None, typer.Option(help="The column that orders the rows in time.", metavar="COLUMN")] = None,
    independent: Annotated[bool, typer.Option("--independent", help="New rows will be like these.")] = False,
    standardize: Annotated[
        bool | None,
        typer.Option(help="Scale each column to variance 1.", show_default="if that lowers the error"),
    ] = None,
    kernel: Annotated[
        Literal["rbf", "laplacian", "precomputed"] | None, typer.Option(help="Forecast kernel ridge regression.")
    ] = None,
    gamma: Annotated[float | None, typer.Option(help="The kernel's scale.", show_default="the best")] = None,
    compare: Annotated[bool, typer.Option(help="Also try other models on the table.")] = True,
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
    from jlc.cli.forecast_outlook import Outlook, as_dict
    from jlc.cli.forecast_report import print_report
    from jlc.forecasting.comparison import RBF
    from jlc.forecasting.forecast import SIZES
    from jlc.forecasting.pilot import ACCURACY
    from jlc.problem.checks import NON_NEGATIVE, POSITIVE, numbers

    check_destination("--plot", plot, PICTURES, file)
    sizes = None if samples is None else numbers("--samples", number_range("--samples", samples, 8).round(), SIZES)
    for flag, value, rule in (
        ("--wanted-error", wanted_error, POSITIVE),
        ("--wanted-accuracy", wanted_accuracy, ACCURACY),
        ("--ridge", ridge, NON_NEGATIVE),
        ("--gamma", gamma, POSITIVE),
    ):
        if value is not None:
            numbers(flag, value, rule)
    if wanted_accuracy is not None and width is not None:
        raise ValueError("accuracy is not forecast for random features: leave out --width, or use --wanted-error")

    if standardize is None and (ridge is not None or gamma is not None):
        # Those are in the units of the columns.
        standardize = False
    pilot = jlc.Pilot.from_table(
        file,
        target or (),
        drop=drop or (),
        keep=keep or (),
        header=header,
        missing=missing or (),
        classes=classes,
        standardize=standardize,
        kernel=kernel,
        gamma=gamma,
        categorical=categorical or (),
        group=group,
        time=time,
        independent=independent,
    )
    if wanted_accuracy is not None and pilot.class_shares is None:
        raise ValueError("--wanted-accuracy needs one target of classes: if its numbers code classes, add --classes")
    model = jlc.Linear(ridge or 0) if width is None else jlc.RandomFeatures([width], ridge or 0)
    questions = (None if sizes is None else np.asarray(sizes), wanted_error, wanted_accuracy)
    outlook = Outlook(pilot, model, ridge is None, *questions)
    comparison = pilot.compare() if compare else None
    of_kernel = None
    if comparison is not None and comparison.is_clearly_better(RBF):
        of_kernel = Outlook(pilot._with_rbf(), jlc.Linear(), True, *questions)
    if as_json:
        print(to_json(as_dict(outlook, comparison, of_kernel)))
    else:
        print_report(outlook, file.name, comparison, of_kernel)
    if plot:
        from jlc.cli.forecast_plot import save_plot

        save_plot(outlook, plot)
