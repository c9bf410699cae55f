"""The picture of `jlc forecast`: the accuracy or RMSE, and beside it the gain."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from jlc.cli.forecast_outlook import Outlook
from jlc.cli.forecast_report import gain_in_words
from jlc.forecasting.forecast import Forecast
from jlc.plot.curves import curve
from jlc.runtime.drafts import replacing

_TARGET = {"color": "#D55E00", "linewidth": 1.1, "label": "wanted"}
_FORECAST = "forecast, with 90% interval"


def save_plot(outlook: Outlook, path: Path) -> None:
    pilot, sizes = outlook.pilot, _sizes(outlook)
    result = pilot.forecast(sizes, outlook.model, tune=outlook.tune)
    figure = Figure(figsize=(8.6, 3.9), dpi=130, layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    left.set_xscale("log")
    right.set_xscale("log")
    (_draw_error if result.accuracy is None else _draw_accuracy)(left, outlook, sizes, result)
    _draw_gain(right, outlook, sizes, result)
    entries = {}
    for ax in left, right:
        ax.axvline(pilot.n_samples, color="0.6", linewidth=0.8, linestyle="--", label=f"{pilot.unit} so far")
        ax.set_xlabel(f"labelled {pilot.unit}")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3) if sizes[-1] < 300 * sizes[0] else (1,), numticks=6))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda size, _: f"{size:,.0f}" if size < 1e6 else f"{size:.0e}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
        entries |= {label: handle for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
        if legend := ax.get_legend():
            legend.remove()
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=5, frameon=False, fontsize="small")
    warning = "Warning: do not trust this forecast; see the report" * any(n.startswith("Warning") for n in result.notes)
    title = "\n".join(
        filter(None, [f"Predicting {pilot.target:.60}", *textwrap.wrap(gain_in_words(outlook), 125), warning])
    )
    figure.suptitle(title, fontsize=9, parse_math=False)
    with replacing(path) as draft:
        figure.savefig(draft)


def _sizes(outlook: Outlook) -> np.ndarray:
    """From the real fits to the largest size, or to a target that lies not far beyond it."""
    ends = [*outlook.sizes, outlook.check.n_samples[0], 2 * outlook.pilot.n_samples]
    needed = [1.2 * part.estimate for part in (outlook.for_error, outlook.for_accuracy) if part is not None]
    largest = max(size for size in ends + needed if size <= 10 * max(ends))
    return np.union1d(np.geomspace(min(ends), largest, 60), outlook.pilot.n_samples)


def _draw_accuracy(ax: Axes, outlook: Outlook, sizes: np.ndarray, result: Forecast) -> None:
    assert result.accuracy_lower is not None and result.accuracy_upper is not None
    band = result.accuracy_lower, result.accuracy_upper
    curve(sizes, result.accuracy, band=band, label=_FORECAST, ylabel="accuracy of the ridge classifier", ax=ax)
    if outlook.tune and outlook.check.left_out_accuracy is not None:
        size, accuracy = outlook.pilot.n_samples, outlook.check.left_out_accuracy
        curve([size], points=[accuracy], color="black", label="measured", ax=ax)
    if outlook.wanted_accuracy is not None:
        ax.axhline(outlook.wanted_accuracy, **_TARGET)
    commonest = np.max(np.asarray(outlook.pilot.class_shares))
    _draw_baseline(ax, commonest, f"commonest class: {commonest:.0%}")
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.locator_params(axis="y", steps=[1, 2, 5, 10])


def _draw_error(ax: Axes, outlook: Outlook, sizes: np.ndarray, result: Forecast) -> None:
    check, variance = outlook.check, outlook.pilot.target_variance
    error, lower, upper = np.sqrt([result.test_error, result.lower, result.upper])
    curve(sizes, error, band=(lower, upper), label=_FORECAST, ylabel="RMSE", ax=ax)
    measured = np.sqrt(check.test_error)
    bars = check.test_error_se / np.maximum(measured, np.finfo(float).tiny)
    curve(check.n_samples, points=measured, errors=bars, color="black", label="measured, ± 2 SE", ax=ax)
    if outlook.wanted_error is not None:
        ax.axhline(outlook.wanted_error**0.5, **_TARGET)
    _draw_baseline(ax, variance**0.5, f"predicting the mean: {variance**0.5:.3g}")
    ax.set_ylim(bottom=max(ax.get_ylim()[0], 0))
    conversions = (lambda rmse: 1 - np.square(rmse) / variance, lambda r2: np.sqrt(np.abs(1 - r2) * variance))
    twin = ax.secondary_yaxis("right", functions=conversions)
    twin.yaxis.set_major_formatter("{x:.6g}")
    twin.set_ylabel("R²")


def _draw_baseline(ax: Axes, level: float, label: str) -> None:
    """One that is far away would flatten the curve, so it shows only in the legend."""
    low, high = ax.get_ylim()
    line = ax.axhline(level, color="0.35", linewidth=0.9, linestyle=":", label=label)
    if not 2 * low - high < level < 2 * high - low:
        ax.set_ylim(low, high)
        line.set_label(f"{label} (off the axes)")


def _draw_gain(ax: Axes, outlook: Outlook, sizes: np.ndarray, result: Forecast) -> None:
    ahead = sizes >= outlook.pilot.n_samples
    gain, lower, upper = np.array([result.gain, result.gain_lower, result.gain_upper])[:, ahead]
    curve(sizes[ahead], gain, band=(lower, upper), ylabel="share of the squared error removed", ax=ax)
    # Beside the accuracy, a wanted error has no other place.
    if outlook.wanted_error is not None and result.accuracy is not None:
        ax.axhline(max(1 - outlook.wanted_error / result.test_error[ahead][0], 0), **_TARGET)
    # A fixed least height keeps a negligible gain from filling the panel.
    ax.set_ylim(max(ax.get_ylim()[0], -1), max(ax.get_ylim()[1], 0.1))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.locator_params(axis="y", steps=[1, 2, 5, 10])
