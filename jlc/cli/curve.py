"""`jlc curve`: error against the number of samples, or against the time or steps of training."""

import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

import jlc
from jlc.cli.flags import Problem, number, number_range, with_problem
from jlc.cli.losses import default_metric
from jlc.cli.reports import PICTURES, picture, print_table, show
from jlc.cli.titles import title
from jlc.files.writing import check_destination, save_columns
from jlc.theory.metrics import METRICS, MetricName

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROWS = 24
_LINE_POINTS = 600


@with_problem
def curve(
    problem: Problem,
    samples: Annotated[
        str | None,
        typer.Option(
            help="Sample counts: 10,20,50 or LOW:HIGH:COUNT, with :log for even ratios. For a curve of "
            "training, one number, or inf for fresh samples in every step.",
            metavar="RANGE",
            show_default="up to three times the least size",
        ),
    ] = None,
    metric: Annotated[
        MetricName | None,
        typer.Option(
            help="The error to plot, and to show beside simulation.", show_default="excess_error, or error_rate"
        ),
    ] = None,
    simulate: Annotated[int | None, typer.Option(help="Also run real fits.", metavar="TRIALS", min=2)] = None,
    largest_rate: Annotated[
        bool, typer.Option("--max-learning-rate", help="Also print the largest rate at which SGD is stable.")
    ] = False,
    seed: Annotated[int, typer.Option(help="Seed of the simulation.", min=0, max=2**32 - 1)] = 0,
    output: Annotated[Path | None, typer.Option(help="Save every number, as .csv or .json.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Save a picture, as .png, .pdf or .svg.")] = None,
) -> None:
    """Predict a learning curve, and optionally check it by simulation."""
    import jax

    from jlc.theory.prediction import require_metric
    from jlc.theory.status import warn_of

    check_destination("--output", output, (".csv", ".json"), *problem.files)
    check_destination("--plot", plot, PICTURES, *problem.files)
    axis, text = _axis(problem, samples)
    given = None if text is None else number_range(f"--{axis}", text, _ROWS)
    if axis == "steps" and given is not None and problem.schedule is not None and problem.total_steps is None:
        # A curve of steps is that of one run.
        problem = replace(problem, total_steps=float(np.rint(given.max())))
    task, model = problem.build() if axis == "samples" else problem.build(**{axis: given})
    metric = metric or default_metric(task)
    require_metric(metric, task, model, 1 if axis == "samples" else _one_count(samples))
    sizes = _default_sizes(task, model) if given is None else given
    if axis == "samples" and sizes.min() <= 0:
        raise ValueError(f"--samples must be positive, got {sizes.min():g}")
    if (text is None or ":" in text) and (axis == "steps" or (simulate and axis == "samples")):
        sizes = np.unique(np.rint(sizes).clip(axis == "samples"))
    logarithmic = sizes.max() > 1e3 * sizes.min() if text is None else text.strip().endswith(":log")

    def at(x: np.ndarray) -> "tuple[jlc.Model, np.ndarray | float]":
        return (model, x) if axis == "samples" else (problem.build(**{axis: x})[1], _one_count(samples))

    # One call serves the table and the plot's smooth line, so that it compiles once.
    line = (np.geomspace if logarithmic else np.linspace)(sizes.min() or logarithmic, sizes.max(), _LINE_POINTS)
    everywhere = np.concatenate([sizes, line])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        prediction = jax.device_get(jlc.predict(task, *at(everywhere)))
    # The warning counts only the points that were asked for.
    warn_of(*jax.tree.map(lambda field: field[: sizes.size], (prediction.status, prediction.equivalence_ratio)))
    if model.training is None:
        _warn_of_the_limit(task, model, sizes, prediction)
    if largest_rate or (prediction.status == jlc.Status.UNSTABLE).any():
        limit = jlc.max_learning_rate(task, model, at(sizes)[1]).min()
        print(f"note: the largest stable --learning-rate is {show(limit)}", file=sys.stderr)
    columns: dict[str, np.ndarray] = {"n_samples" if axis == "samples" else axis: sizes}
    columns |= {name: errors[: sizes.size] for name in METRICS if (errors := getattr(prediction, name)) is not None}
    if prediction.equivalence_ratio is not None:
        columns["equivalence_ratio"] = prediction.equivalence_ratio[: sizes.size]
    columns["phase"] = np.array([jlc.Phase(phase).name.lower() for phase in prediction.phase[: sizes.size]])
    if simulate:
        simulation = jax.device_get(jlc.simulate(jax.random.key(seed), task, *at(sizes), trials=simulate))
        columns |= {f"simulated_{name}": values for name, values in vars(simulation).items() if values is not None}

    heading = title(task, model, None if axis == "samples" else _one_count(samples), {axis: sizes})
    print(heading)
    _print_curve(columns, metric)
    if output:
        save_columns(output, columns)
    if plot:
        with picture(plot, heading) as ax:
            _draw(ax, everywhere, getattr(prediction, metric), columns, metric, simulate, logarithmic)


def _axis(problem: Problem, samples: str | None) -> tuple[str, str | None]:
    """What the curve runs along, and its range."""

    def several(text: str | None) -> bool:
        return text is None or ":" in text or "," in text

    name, text = ("time", problem.time) if problem.time else ("steps", problem.steps)
    if text is None or (several(samples) and not several(text)):
        return "samples", samples
    if several(samples):
        raise ValueError(f"a range of --{name} needs one number of --samples, or inf for fresh ones in every step")
    return name, text


def _one_count(samples: str | None) -> float:
    return np.inf if str(samples).strip().lower() == "inf" else number("--samples", str(samples))


def _default_sizes(task: "jlc.Task", model: "jlc.Model") -> np.ndarray:
    fixed = () if isinstance(model, jlc.LearnedFeatures) else model.layers
    least = float(task.dim)
    for layer in fixed:
        if layer.depth > 0:
            least = min(least, float(layer.width)) if layer.activation is None else float(layer.width)
    if least == np.inf:
        return np.geomspace(10, 1e6, _ROWS).round()
    sizes = 3 * least * np.arange(1, _ROWS + 1) / _ROWS
    return np.rint(sizes) if sizes[0] >= 1 else sizes


def _warn_of_the_limit(task: "jlc.Task", model: "jlc.Model", sizes: np.ndarray, prediction: "jlc.Prediction") -> None:
    """A power law stands for the limit of its list, which is far from the list while few modes are learned."""
    first, spectrum = int(sizes.argmin()), task.spectrum
    if not isinstance(spectrum, jlc.PowerLaw) or not 1 <= task.dim <= 1e6 or prediction.excess_error is None:
        return
    assert prediction.zeta is not None
    if spectrum.decay < 0.5 or not prediction.zeta[first] * sizes[first] < 10 * spectrum.decay:
        return
    listed = jlc.Task(task.dim, jlc.Empirical(spectrum.eigenvalues(round(float(task.dim)))), None, task.noise_variance)
    if task.outliers is not None:
        listed = listed.with_outliers(task.outliers.share, task.outliers.variance)
    if task.link is not None:
        listed = listed.with_link(task.link)
    limit = float(prediction.excess_error[first])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        finite = np.asarray(jlc.predict(listed, model, sizes[first]).excess_error).item()
    if limit > 1.1 * finite:
        warnings.warn(
            f"--decay is the limit of many modes, which overshoots while few are learned. At {show(sizes[first])} "
            f"samples its excess error is {limit:.3g}, and that of its {show(task.dim)} eigenvalues {finite:.3g}. "
            "For those, add --teacher 0",
            stacklevel=2,
        )


def _print_curve(columns: dict[str, np.ndarray], metric: str) -> None:
    shown = {name.replace("_", " "): columns[name] for name in METRICS if name in columns}
    if f"simulated_{metric}" in columns:
        errors = [f"{error:.2g}" for error in columns[f"simulated_{metric}_se"]]
        shown = {metric.replace("_", " "): columns[metric], "simulated": columns[f"simulated_{metric}"], "± SE": errors}
    axis = next(iter(columns))
    shown = {axis.removeprefix("n_"): columns[axis], **shown, "phase": columns["phase"]}
    print_table(list(shown), list(zip(*shown.values(), strict=True)))


def _draw(
    ax: "Axes",
    x: np.ndarray,
    theory: np.ndarray,
    columns: dict[str, np.ndarray],
    metric: str,
    trials: int | None,
    logarithmic: bool,
) -> None:
    from jlc import plot

    if logarithmic:
        ax.set(xscale="log", yscale="log" if (theory > 0).all() else "linear")
    x, first = np.unique(x, return_index=True)
    axis = next(iter(columns))
    points = columns.get(f"simulated_{metric}")
    plot.curve(
        x,
        theory[first],
        points=points,
        errors=None if points is None else 2 * columns[f"simulated_{metric}_se"],
        points_x=columns[axis],
        xlabel=axis.removeprefix("n_"),
        ylabel=metric.replace("_", " "),
        ax=ax,
        marker="o" if x.size == 1 else "",
    )
    if points is not None:
        ax.legend([ax.lines[0], ax.containers[0]], ["theory", f"{trials} trials, ± 2 SE"], frameon=False)
    if not logarithmic:
        ax.set_ylim(bottom=0)
