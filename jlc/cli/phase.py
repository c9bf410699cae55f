"""`jlc phase`: the error over any two parameters."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

import jlc
from jlc.cli.flags import Problem, number_range, with_problem
from jlc.cli.losses import FOR_CLASSES, default_metric
from jlc.cli.losses import NAMES as LOSS
from jlc.cli.reports import PICTURES, picture, show
from jlc.cli.titles import title
from jlc.cli.training import NAMES as TRAINING
from jlc.files.writing import check_destination, save_columns
from jlc.runtime.drafts import replacing
from jlc.theory.metrics import METRICS, MetricName

if TYPE_CHECKING:
    import xarray as xr
    from jax import Array

_NAMES = (
    "samples",
    "dim",
    "decay",
    "target_decay",
    "noise_variance",
    "width",
    "depth",
    "layer_decay",
    "layer_scale",
    "ridge",
    "prior_variance",
)
_POINTS = 200


@with_problem
def phase(
    problem: Problem,
    x: Annotated[str, typer.Argument(help="The horizontal axis, as NAME=LOW:HIGH:COUNT, such as samples=10:300.")],
    y: Annotated[str, typer.Argument(help="The vertical axis, such as width=10:1000:200:log.")],
    samples: Annotated[float | None, typer.Option(help="The number of samples, unless it is an axis.")] = None,
    metric: Annotated[
        MetricName | None, typer.Option(help="The error to plot.", show_default="excess_error, or error_rate")
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Save every error, as netCDF (.nc) or .csv.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Save a picture, as .png, .pdf or .svg.")] = None,
    checkpoint: Annotated[Path | None, typer.Option(help="A folder in which to save progress, and resume.")] = None,
    distributed: Annotated[bool, typer.Option("--distributed", help="Share the work among a cluster's hosts.")] = False,
    trust_checkpoint: Annotated[
        bool, typer.Option("--trust-checkpoint", help="Resume although the problem has changed.")
    ] = False,
) -> None:
    """Map the error and its phases over two parameters: samples, or any number of the task, model or training."""
    from jlc.problem.checks import POSITIVE, WIDTH, numbers
    from jlc.sweeps.hosts import on_leader
    from jlc.theory.prediction import require_metric

    if output is None and plot is None:
        raise ValueError("the diagram needs somewhere to go: add --plot FILE.png, --output FILE.nc, or both")
    check_destination("--output", output, (".nc", ".csv"), *problem.files)
    check_destination("--plot", plot, PICTURES, *problem.files)
    axes = _read_axes(problem, x, y, samples)
    # Inside the sweep the axes are traced, where a bad value would only give NaN.
    corners = [problem.build(**{name: end(values) for name, values in axes.items()}) for end in (np.min, np.max)]
    metric = metric or default_metric(corners[0][0])
    if "depth" in axes:
        corners[0][1]._require_linear("an axis of depths", "give --depth, and vary something else")
    trained = any(name in axes or getattr(problem, name) is not None for name in TRAINING)
    counts = numbers("samples", axes.get("samples", samples), WIDTH if trained else POSITIVE)
    for task, model in corners:
        require_metric(metric, task, model, counts.min())

    def point(**values: "Array") -> "dict[str, Array]":
        task, model = problem.build(**values)
        prediction = jlc.predict(task, model, values["samples"] if samples is None else samples)
        names = (*METRICS, "phase", "status", "equivalence_ratio")
        return {name: value for name in names if (value := getattr(prediction, name)) is not None}

    data = jlc.sweep(point, axes, checkpoint=checkpoint, trust_checkpoint=trust_checkpoint)
    record = " ".join([problem.as_flags(*axes), *([] if samples is None else [f"--samples {show(samples)}"])]).strip()
    data.attrs["problem"] = record

    def report() -> None:
        print(_summary(data, metric))
        if output:
            _save(output, data)
        if plot:
            heading = title(*corners[1], samples, axes)
            if problem.loss in FOR_CLASSES:
                heading += "\nThe classes are separable where the model is overparameterized"
            _draw(plot, data, axes, metric, heading)

    # If the other processes left first, JAX would abort this one once they had waited five minutes.
    on_leader(report)


def _draw(path: Path, data: "xr.Dataset", axes: dict[str, np.ndarray], metric: str, heading: str) -> None:
    from jlc.plot import phase_diagram

    xlabel, ylabel, label = (name.replace("_", " ") for name in (*axes, metric))
    across, up = axes.values()
    with picture(path, heading) as ax:
        phase_diagram(
            across, up, data[metric].T, phase=data["phase"].T, label=label, xlabel=xlabel, ylabel=ylabel, ax=ax
        )


def _read_axes(problem: Problem, x: str, y: str, samples: float | None) -> dict[str, np.ndarray]:
    axes = {}
    for text in (x, y):
        name, values = problem.assignment(text, (*_NAMES, *LOSS, *TRAINING))
        if name in axes:
            raise ValueError(f"the two axes must differ, but both are {name}")
        axes[name] = np.unique(number_range(name, values, _POINTS))
        if axes[name].size < 2:
            raise ValueError(f"an axis needs at least two values, got {text!r}")
    if ("samples" in axes) == (samples is not None):
        raise ValueError("give the number of samples once: either --samples, or an axis such as samples=10:300")
    return axes


def _phase_names() -> np.ndarray:
    return np.array([member.name.lower() for member in jlc.Phase])


def _summary(data: "xr.Dataset", metric: str) -> str:
    errors = data[metric]
    shares = np.bincount(data["phase"].values.ravel(), minlength=len(jlc.Phase)) / errors.size
    phases = ", ".join(f"{share:.0%} {name}" for name, share in zip(_phase_names(), shares, strict=True) if share)
    least = errors[errors.fillna(np.inf).argmin(...)]
    where = ", ".join(f"{name} {show(least[name].item())}" for name in errors.dims)
    return f"{errors.size:,} points: {phases}\nleast {metric} {show(least.item())}, at {where}".replace("_", " ")


def _save(path: Path, data: "xr.Dataset") -> None:
    if path.suffix.lower() == ".csv":
        table = data.to_dataframe().reset_index()
        problem = np.full(len(table), f"jlc phase {data.attrs['problem']}".strip(), object)
        columns = {str(name): column for name, column in table.items()}
        save_columns(path, columns | {"phase": _phase_names()[table["phase"]], "problem": problem})
        return
    from jlc.sweeps.netcdf import save_netcdf

    with replacing(path) as draft:
        save_netcdf(data, draft)
