"""The report of `jlc forecast`, for someone who must decide how many rows to label."""

import sys
import textwrap
from collections.abc import Callable

import numpy as np

from jlc.cli.forecast_outlook import Outlook
from jlc.cli.reports import print_table
from jlc.forecasting.checking import EXACT
from jlc.forecasting.pilot import SamplesNeeded

_FLAT = 0.05
"""A curve is flat if more rows remove less than this share of the error."""


def print_report(outlook: Outlook, source: str) -> None:
    pilot, notes = outlook.pilot, outlook.forecast.notes
    warnings = [note for note in notes if note.startswith("Warning")]
    _say(f"{source}: predicting {pilot.target} from {pilot.shape[1]:,} columns, with {pilot.shape[0]:,} rows")
    for note in pilot.notes:
        _say(note, "- ")
    print()
    _say(_setting(outlook))
    print()
    columns = _columns(outlook)
    print_table(list(columns), list(zip(*columns.values(), strict=True)))
    # A warning comes before the conclusions that it undermines.
    paragraphs = [*warnings, *_conclusions(outlook), *_targets(outlook), _assurance(outlook, bool(warnings))]
    for paragraph in filter(None, paragraphs):
        print()
        _say(paragraph)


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
        f"Going from {pilot.n_samples:,} to {outlook.sizes[last]:,.0f} rows {accuracy}removes {_percent(gain)} of the "
        f"squared error ({_percent(lower)} to {_percent(upper)})"
    )


def _is_exact(outlook: Outlook) -> bool:
    return EXACT in outlook.check.notes


def _setting(outlook: Outlook) -> str:
    pilot, layers = outlook.pilot, outlook.model.layers
    model = "Ridge regression" + (f" on {layers[0].width:,.0f} random features" if layers else "")
    ridge = "the best ridge at each size" if outlook.tune else f"ridge {outlook.model.ridge:g}"
    baseline = f"Predicting the mean has a squared error of {_digits(pilot.target_variance)}"
    if pilot.class_shares is None:
        baseline += f" (RMSE {_digits(pilot.target_variance**0.5)})"
    else:
        baseline += f", and the commonest class an accuracy of {pilot.class_shares.max():.1%}"
    return f"{model}, with {ridge}. Brackets hold 90% intervals. {baseline}."


def _columns(outlook: Outlook) -> dict[str, list[str]]:
    result = outlook.forecast

    def cells(show: Callable[[float], str], *parts: np.ndarray | None) -> list[str]:
        return [
            f"{show(x)} ({show(low)} to {show(high)})" if np.isfinite(x) else "-" for x, low, high in np.array(parts).T
        ]

    columns = {"rows": [f"{size:,.0f}" for size in outlook.sizes]}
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
            sentences.append("So these rows cannot tell yet whether more would help.")
        if is_flat:
            sentences.append(
                "A flat curve speaks only of linear models on these columns: a nonlinear model, or better "
                "features, may still gain from more rows."
            )
    if result.accuracy is not None:
        sentences.append(
            "The accuracy is the ridge classifier's, and not a logistic probe's, which has been up to 5 points better."
        )
    elif outlook.pilot.class_shares is not None and outlook.model.layers:
        sentences.append("Accuracy is not forecast for random features.")
    return [" ".join(sentences)]


def _targets(outlook: Outlook) -> list[str]:
    pilot, paragraphs = outlook.pilot, []
    if outlook.wanted_accuracy is not None and outlook.for_accuracy is not None:
        goal, commonest = f"accuracy of {100 * outlook.wanted_accuracy:g}%", np.max(np.asarray(pilot.class_shares))
        trivial = f"An {goal} needs no model: always answering the commonest class gives {commonest:.1%}."
        reach = _reach(goal, outlook.for_accuracy, pilot.n_samples)
        paragraphs.append(trivial if outlook.wanted_accuracy <= commonest else reach)
    if outlook.wanted_error is not None and outlook.for_error is not None:
        goal = f"error of {outlook.wanted_error:g}"
        other = "an RMSE" if pilot.class_shares is None else "an error rate, for which there is --wanted-accuracy"
        trivial = (
            f"An {goal} needs no model: predicting the mean gives {_digits(pilot.target_variance)}. "
            f"--wanted-error is a mean squared error, and not {other}."
        )
        reach = _reach(goal, outlook.for_error, pilot.n_samples)
        if pilot.class_shares is None:
            reach += f" That is a squared error, or an RMSE of {_digits(outlook.wanted_error**0.5)}."
        paragraphs.append(trivial if outlook.wanted_error >= pilot.target_variance else reach)
    return paragraphs


def _reach(goal: str, needed: SamplesNeeded, rows: int) -> str:
    estimate, lower, upper = (f"{size:,.0f}" for size in needed)
    if needed.upper <= rows:
        return f"An {goal} is reached already: it needs about {estimate} rows ({lower} to {upper})."
    if needed.upper < np.inf:
        more = f", which is {needed.estimate - rows:,.0f} more" * (needed.estimate > rows)
        return f"An {goal} needs about {estimate} rows ({lower} to {upper}){more}."
    if needed.lower == np.inf:
        return f"An {goal} is out of reach for a linear model of these columns, however many rows it has."
    guess = f"reaches it at about {estimate} rows" if needed.estimate < np.inf else "never reaches it"
    return (
        f"An {goal}: cannot tell yet. The forecast {guess}, but the interval runs from {lower} rows to never. "
        "A larger pilot would narrow it."
    )


def _assurance(outlook: Outlook, has_warning: bool) -> str:
    check = outlook.check
    if check.agrees is None:
        return check.notes[-1]
    if has_warning or _is_exact(outlook):
        return ""
    accuracy = "" if check.left_out_accuracy is None else f" (an accuracy of {check.left_out_accuracy:.1%})"
    return (
        f"Real fits of up to {check.n_samples[-1]:,} of these rows agree with the forecast. So does the "
        f"leave-one-out error of {_digits(check.left_out_error)}{accuracy}."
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
