"""The report of `jlc forecast`, for someone who must decide how many rows to label."""

import sys
import textwrap
from collections.abc import Callable

import numpy as np

from jlc.cli.forecast_outlook import Outlook
from jlc.cli.reports import print_table
from jlc.forecasting.checking import EXACT
from jlc.forecasting.comparison import Comparison
from jlc.forecasting.pilot import SamplesNeeded

_FLAT = 0.05
"""A curve is flat if more rows remove less than this share of the error."""


def print_report(outlook: Outlook, source: str, comparison: Comparison | None, of_kernel: Outlook | None) -> None:
    """`of_kernel` is the RBF kernel's forecast, if that model is clearly better."""
    pilot = outlook.pilot
    _say(f"{source}: predicting {pilot.target} from {pilot.shape[1]:,} columns, with {pilot.shape[0]:,} rows")
    if comparison is not None and comparison.better is not None:
        _paragraph(_better_model(comparison, of_kernel is not None))
        print()
    for note in pilot.notes:
        _say(note, "- ")
    _print_forecast(outlook)
    if of_kernel is not None:
        _print_forecast(of_kernel)
    if comparison is not None:
        _print_comparison(comparison)


def _print_forecast(outlook: Outlook) -> None:
    _paragraph(_setting(outlook))
    _table(_columns(outlook))
    # A warning comes before the conclusions that it undermines.
    warnings = [note for note in outlook.forecast.notes if note.startswith("Warning")]
    for paragraph in *warnings, *_conclusions(outlook), *_targets(outlook), _assurance(outlook, bool(warnings)):
        _paragraph(paragraph)


def _better_model(comparison: Comparison, has_kernel_forecast: bool) -> str:
    own = comparison.scores[0]
    better = next(score for score in comparison.scores if score.model == comparison.better)
    forecasts = f"The forecast below speaks only of {own.model}"
    if has_kernel_forecast:
        forecasts = f"Below is the forecast for {own.model}, and then that for an RBF kernel"
    return (
        f"Another model already does clearly better on these rows: {better.model} has a cross-validated "
        f"{comparison.metric} of {_score(comparison, better.on_all)}. That of {own.model} is "
        f"{_score(comparison, own.on_all)}. {forecasts}."
    )


def _print_comparison(comparison: Comparison) -> None:
    _paragraph(
        f"The cross-validated {comparison.metric} of some models, on {comparison.rows:,} of these rows and on half as "
        "many. They are measurements with little tuning, and not forecasts."
    )
    _table(
        {
            "model": [score.model for score in comparison.scores],
            "half": [_score(comparison, score.on_half) for score in comparison.scores],
            "all": [_score(comparison, score.on_all) for score in comparison.scores],
        }
    )


def _score(comparison: Comparison, value: float) -> str:
    return _digits(value) if comparison.metric == "squared error" else f"{value:.1%}"


def _model_name(outlook: Outlook) -> str:
    layers = outlook.model.layers
    name = "ridge regression"
    if outlook.pilot.kernel is not None:
        kernel = {"rbf": "an RBF", "laplacian": "a Laplacian"}.get(outlook.pilot.kernel, "the given")
        name += f" with {kernel} kernel"
    return f"{name} on {layers[0].width:,.0f} random features" if layers else name


def _table(columns: dict[str, list[str]]) -> None:
    print()
    print_table(list(columns), list(zip(*columns.values(), strict=True)))


def _paragraph(text: str) -> None:
    if text:
        print()
        _say(text)


def gain_in_words(outlook: Outlook) -> str:
    """At the largest size."""
    result, last = outlook.forecast, outlook.sizes.argmax()
    gain, lower, upper = (np.asarray(part)[last] for part in (result.gain, result.gain_lower, result.gain_upper))
    if outlook.sizes[last] <= outlook.pilot.n_samples or not np.isfinite(gain) or _is_exact(outlook):
        return ""
    pilot, accuracy = outlook.pilot, ""
    if result.accuracy is not None:
        ends = pilot.forecast([pilot.n_samples, outlook.sizes[last]], outlook.model, tune=outlook.tune).accuracy
        if np.isfinite(ends := np.asarray(ends)).all():
            accuracy = f"takes the accuracy from {ends[0]:.1%} to {ends[1]:.1%}, and "
    return (
        f"Going from {pilot.n_samples:,} to {outlook.sizes[last]:,.0f} {pilot.unit} {accuracy}removes "
        f"{_percent(gain)} of the squared error ({_percent(lower)} to {_percent(upper)})"
    )


def _is_exact(outlook: Outlook) -> bool:
    return EXACT in outlook.check.notes


def _setting(outlook: Outlook) -> str:
    pilot = outlook.pilot
    model = "R" + _model_name(outlook)[1:]
    ridge = "the best ridge at each size" if outlook.tune else f"ridge {outlook.model.ridge:g}"
    baseline = f"Predicting the mean has a squared error of {_digits(pilot.target_variance)}"
    if pilot.class_shares is None:
        baseline += f" (RMSE {_digits(pilot.target_variance**0.5)})"
    else:
        baseline += f", and the commonest class an accuracy of {pilot.class_shares.max():.1%}"
    return f"{model}, at {ridge}. Brackets hold 90% intervals. {baseline}."


def _columns(outlook: Outlook) -> dict[str, list[str]]:
    result = outlook.forecast

    def cells(show: Callable[[float], str], *parts: np.ndarray | None) -> list[str]:
        return [
            f"{show(x)} ({show(low)} to {show(high)})" if np.isfinite(x) else "-" for x, low, high in np.array(parts).T
        ]

    columns = {outlook.pilot.unit: [f"{size:,.0f}" for size in outlook.sizes]}
    errors = np.array([result.test_error, result.lower, result.upper])
    if result.accuracy is not None:
        balanced = result.balanced_accuracy, result.balanced_accuracy_lower, result.balanced_accuracy_upper
        columns["accuracy, %"] = cells(_points, result.accuracy, result.accuracy_lower, result.accuracy_upper)
        columns["balanced, %"] = cells(_points, *balanced)
    elif outlook.pilot.class_shares is None:
        columns["RMSE"] = cells(_digits, *np.sqrt(errors))
        columns["R²"] = [f"{round(1 - error / outlook.pilot.target_variance, 3) + 0:.3f}" for error in errors[0]]
    is_alone = len(columns) == 1
    columns["squared error"] = cells(_digits, *errors) if is_alone else [_digits(error) for error in errors[0]]
    columns["removed, %"] = cells(_points, result.gain, result.gain_lower, result.gain_upper)
    columns["removed, %"] = np.where(outlook.sizes == outlook.pilot.n_samples, "0", columns["removed, %"]).tolist()
    if outlook.tune:
        columns["ridge"] = [f"{ridge:g}" for ridge in np.asarray(result.ridge)]
    return {_encodable(heading): column for heading, column in columns.items()}


def _conclusions(outlook: Outlook) -> list[str]:
    result, last, sentences = outlook.forecast, outlook.sizes.argmax(), []
    if _is_exact(outlook):
        sentences.append(EXACT.removesuffix(".") + " with --drop.")
    if gain := gain_in_words(outlook):
        sentences.append(f"{gain}.")
        is_flat = np.asarray(result.gain)[last] < _FLAT
        if is_flat and np.asarray(result.gain_upper)[last] > 2 * _FLAT:
            sentences.append("So these rows cannot tell yet whether more would help this model.")
        if is_flat:
            sentences.append(
                f"A flat curve speaks only of {_model_name(outlook)} on these columns: another model, or "
                "better features, may still gain from more rows."
            )
    if result.accuracy is not None:
        sentences.append("The accuracy is that of a least-squares fit to the classes. Other losses can do better.")
    elif outlook.pilot.class_shares is not None and outlook.model.layers:
        sentences.append("Accuracy is not forecast for random features.")
    return [" ".join(sentences)]


def _targets(outlook: Outlook) -> list[str]:
    pilot, paragraphs = outlook.pilot, []
    if outlook.wanted_accuracy is not None and outlook.for_accuracy is not None:
        goal, commonest = f"accuracy of {100 * outlook.wanted_accuracy:g}%", np.max(np.asarray(pilot.class_shares))
        trivial = f"An {goal} needs no model: always answering the commonest class gives {commonest:.1%}."
        reach = _reach(goal, outlook.for_accuracy, outlook)
        paragraphs.append(trivial if outlook.wanted_accuracy <= commonest else reach)
    if outlook.wanted_error is not None and outlook.for_error is not None:
        goal = f"error of {outlook.wanted_error:g}"
        other = "an RMSE" if pilot.class_shares is None else "an error rate, for which there is --wanted-accuracy"
        trivial = (
            f"An {goal} needs no model: predicting the mean gives {_digits(pilot.target_variance)}. "
            f"--wanted-error is a mean squared error, and not {other}."
        )
        reach = _reach(goal, outlook.for_error, outlook)
        if pilot.class_shares is None:
            reach += f" That is a squared error, or an RMSE of {_digits(outlook.wanted_error**0.5)}."
        paragraphs.append(trivial if outlook.wanted_error >= pilot.target_variance else reach)
    return paragraphs


def _reach(goal: str, needed: SamplesNeeded, outlook: Outlook) -> str:
    estimate, lower, upper = (f"{size:,.0f}" for size in needed)
    size = outlook.pilot.n_samples
    unit = outlook.pilot.unit
    if needed.upper <= size:
        return f"An {goal} is reached already: it needs about {estimate} {unit} ({lower} to {upper})."
    if needed.upper < np.inf:
        more = f", which is {needed.estimate - size:,.0f} more" if needed.estimate > size else ""
        return f"An {goal} needs about {estimate} {unit} ({lower} to {upper}){more}."
    if needed.lower == np.inf:
        return f"An {goal} is out of reach for {_model_name(outlook)} on these columns, however many {unit} it has."
    guess = f"reaches it at about {estimate} {unit}" if needed.estimate < np.inf else "never reaches it"
    least = f"the {unit} that you have" if needed.lower <= size else f"{lower} {unit}"
    return (
        f"An {goal}: cannot tell yet. The forecast {guess}, but the interval runs from {least} to never. "
        "More labelled rows would narrow it."
    )


def _assurance(outlook: Outlook, has_warning: bool) -> str:
    check = outlook.check
    if check.agrees is None:
        return check.notes[-1]
    if has_warning or _is_exact(outlook):
        return ""
    accuracy = "" if check.left_out_accuracy is None else f" (an accuracy of {check.left_out_accuracy:.1%})"
    fits = f"Real fits of up to {check.n_samples[-1]:,} of these {outlook.pilot.unit}"
    if outlook.pilot._measured.structure is not None:
        tested = "later rows" if outlook.pilot.unit == "rows" else "the others"
        return f"{fits} agree with the forecast, tested on {tested}."
    return (
        f"{fits} agree with the forecast. So does the leave-one-out error of {_digits(check.left_out_error)}{accuracy}."
    )


def _say(text: str, indent: str = "") -> None:
    print(textwrap.fill(_encodable(text), 100, initial_indent=indent, subsequent_indent=" " * len(indent)))


def _encodable(text: str) -> str:
    """The terminal may not have every character of a column's name, and must not obey any of them."""
    encoding = sys.stdout.encoding or "utf-8"
    return (
        "".join(char if char.isprintable() else " " for char in text)
        .encode(encoding, "backslashreplace")
        .decode(encoding)
    )


def _digits(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e9 else f"{value:#.4g}"


def _points(share: float) -> str:
    return f"{round(100 * share, 1) + 0:.1f}"


def _percent(share: float) -> str:
    return f"{_points(share)}%" if abs(share) < 0.1 else f"{share:.0%}"
