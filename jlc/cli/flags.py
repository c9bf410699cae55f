"""The flags that describe a problem, which `curve`, `optimize` and `phase` share."""

import functools
import inspect
import itertools
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
import typer
from numpy.typing import ArrayLike

import jlc
from jlc.cli.losses import build_loss, check_clusters, with_labels
from jlc.cli.tasks import TaskFlags
from jlc.cli.training import build_training, check_bounded

T = TypeVar("T")


def _flag(panel: str, description: str, *names: str, **settings: Any) -> object:
    return typer.Option(*names, help=description, rich_help_panel=panel, **settings)


@dataclass(frozen=True)
class Problem:
    """Each field is a flag."""

    dim: Annotated[float | None, _flag("Task", "Input dimension.", show_default="the file's size, or 100")] = None
    spectrum: Annotated[Path | None, _flag("Task", "File of eigenvalues or a covariance: text, .npy and more.")] = None
    column: Annotated[str | None, _flag("Task", "The column or array of that file to take.", metavar="NAME")] = None
    decay: Annotated[float | None, _flag("Task", "Eigenvalues (dim/j)^DECAY, instead of all 1.")] = None
    target_decay: Annotated[
        float | None, _flag("Task", "With --decay: a kernel's modes j^-DECAY, with the target's power j^-TARGET_DECAY.")
    ] = None
    target_power: Annotated[
        str | None,
        _flag("Task", "Each mode's share of the target's variance: j^-EXPONENT, or a list.", metavar="EXPONENT|FILE"),
    ] = None
    teacher: Annotated[
        str | None,
        _flag("Task", "A fixed teacher: j^-EXPONENT, or a list.", metavar="EXPONENT|FILE", show_default="the average"),
    ] = None
    link: Annotated[
        str | None, _flag("Task", "Pass the teacher's output through relu, tanh, erf or gelu.", metavar="NAME")
    ] = None
    test_spectrum: Annotated[Path | None, _flag("Task", "File of test variances or a test covariance.")] = None
    noise_variance: Annotated[float, _flag("Task", "Variance of the label noise.")] = 0
    binary: Annotated[bool, _flag("Labels", "Two classes: the sign of the noisy label.", "--binary")] = False
    threshold: Annotated[float | None, _flag("Labels", "Where the classes split.", show_default="0")] = None
    outlier_share: Annotated[float | None, _flag("Labels", "The share of samples with other noise.")] = None
    outlier_variance: Annotated[float | None, _flag("Labels", "The variance of that noise.")] = None
    cluster_mean: Annotated[Path | None, _flag("Labels", "File of a mean. The classes are clusters at ± it.")] = None
    class_share: Annotated[float | None, _flag("Labels", "The positive cluster's share.", show_default="0.5")] = None
    model: Annotated[
        Literal["linear", "random", "learned"] | None,
        _flag("Model", "The kind of features.", show_default="random with a width, else linear"),
    ] = None
    width: Annotated[list[str] | None, _flag("Model", "Hidden widths, such as 200,150.", metavar="LIST")] = None
    depth: Annotated[float | None, _flag("Model", "How many layers each width stands for.", show_default="1")] = None
    layer_decay: Annotated[float | None, _flag("Model", "The same as --decay, for every layer's weights.")] = None
    layer_scale: Annotated[
        float | None, _flag("Model", "Each weight's variance times the fan-in. He's scale is 2.", show_default="1")
    ] = None
    activation: Annotated[
        str | None,
        _flag("Model", "relu, tanh, erf or gelu: one for all widths, or a list with linear allowed.", metavar="LIST"),
    ] = None
    ridge: Annotated[float, _flag("Model", "Ridge penalty.")] = 0
    prior_variance: Annotated[float, _flag("Model", "Variance of the prior.")] = 1
    loss: Annotated[
        Literal["squared", "logistic", "hinge", "squared_hinge", "huber"], _flag("Model", "What the fit minimises.")
    ] = "squared"
    delta: Annotated[float | None, _flag("Model", "The residual at which the Huber loss turns linear.")] = None
    intercept: Annotated[bool, _flag("Model", "Fit an intercept, without a penalty.", "--intercept")] = False
    time: Annotated[
        str | None, _flag("Training", "Gradient flow for this long. A range makes a curve.", metavar="RANGE")
    ] = None
    steps: Annotated[
        str | None, _flag("Training", "Steps of gradient descent. A range makes a curve.", metavar="RANGE")
    ] = None
    learning_rate: Annotated[float | None, _flag("Training", "The size of each step.")] = None
    batch_size: Annotated[float | None, _flag("Training", "Samples in each step.", show_default="all")] = None
    momentum: Annotated[float | None, _flag("Training", "As in optax.sgd.", show_default="0")] = None
    schedule: Annotated[
        Literal["constant", "linear", "cosine", "trapezoid"] | None, _flag("Training", "A factor on the learning rate.")
    ] = None
    total_steps: Annotated[float | None, _flag("Training", "The length of the schedule.", show_default="--steps")] = (
        None
    )

    @functools.cached_property
    def widths(self) -> list[float]:
        return [number("--width", part) for text in self.width or [] for part in _split("--width", text)]

    @functools.cached_property
    def task_flags(self) -> TaskFlags:
        return TaskFlags(
            self.spectrum, self.column, self.target_power, self.teacher, self.test_spectrum, self.cluster_mean
        )

    @property
    def files(self) -> list[Path]:
        """The inputs, which no output may replace."""
        names = (self.spectrum, self.target_power, self.teacher, self.test_spectrum, self.cluster_mean)
        return [Path(name) for name in names if name]

    def build(self, **changes: object) -> "tuple[jlc.Task, jlc.Model]":
        """The task and the model. `changes` replace flags, and `width2` is the second layer's width."""
        values = {name: getattr(self, name) for name in self.__dataclass_fields__}
        values.update({"width": None} | changes)
        check_clusters(values)
        if self.cluster_mean is not None:
            task = self.task_flags.clusters(values["decay"], _or(values["class_share"], 0.5))
        elif values["target_decay"] is not None:
            law = values["decay"], values["target_decay"], values["noise_variance"], _or(values["dim"], np.inf)
            task = with_labels(self.task_flags.power_law(*law), values)
        else:
            task = with_labels(self.task_flags.build(values["dim"], values["decay"], values["noise_variance"]), values)
        if self.link is not None:
            task = task.with_link(self.link.strip().lower())
        model = self._model(values)
        check_bounded(task, model)
        return task, model

    def as_flags(self, *varied: str) -> str:
        """The flags that were given, less those that are `varied`."""
        words = []
        for field in fields(self):
            value = getattr(self, field.name)
            if value != field.default and (field.name not in varied or field.name == "width"):
                words.append("--" + field.name.replace("_", "-"))
                text = ",".join(value) if isinstance(value, list) else str(value)
                if value is not True:
                    words.append(text.removesuffix(".0") if isinstance(value, float) else text)
        return shlex.join(words)

    def _model(self, values: dict[str, Any]) -> "jlc.Model":
        for name in "time", "steps":
            if isinstance(values[name], str):
                values[name] = number(f"--{name}", values[name], "one finite number here")
        training = build_training(values)
        readout = (values["ridge"], values["prior_variance"], training, build_loss(values), self.intercept)
        shared = values["width"]
        widths = self.widths if shared is None else [shared] * max(1, len(self.widths))
        widths = [values.get(f"width{index}", width) for index, width in enumerate(widths, 1)]
        if not widths:
            described = any(values[name] is not None for name in ("depth", "layer_decay", "layer_scale", "activation"))
            if self.model in ("random", "learned") or described:
                raise ValueError("hidden layers need a width: add --width, such as --width 200")
            return jlc.Linear(*readout)
        if self.model == "linear":
            raise ValueError("--model linear has no hidden layers, so no width: choose random or learned")
        names = [name.strip().lower() for name in _or(self.activation, "linear").split(",")]
        if len(names) not in (1, len(widths)):
            raise ValueError(f"--activation needs one name, or one for each of {len(widths)} widths, got {len(names)}")
        spectrum = _spectrum(values["layer_decay"], _or(values["layer_scale"], 1))
        depth = _or(values["depth"], 1)
        layers = tuple(
            jlc.Layer(width, spectrum, depth, None if name == "linear" else name)
            for width, name in zip(widths, itertools.cycle(names))
        )
        kind = jlc.LearnedFeatures if self.model == "learned" else jlc.RandomFeatures
        return kind(layers, *readout)

    def assignment(self, text: str, allowed: tuple[str, ...]) -> tuple[str, str]:
        """Split NAME=VALUES. A name is that of a flag, or a width with its layer's number."""
        name, equals, values = text.partition("=")
        name = name.strip().replace("-", "_")
        allowed = (*allowed, *(f"width{index + 1}" for index in range(len(self.widths))))
        if not equals:
            raise ValueError(f"expected NAME=LOW:HIGH, such as width=10:1000, got {text!r}")
        if name not in allowed:
            raise ValueError(f"cannot vary {name!r}: choose from {', '.join(allowed).replace('_', '-')}")
        return name, values


def with_problem(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `Problem`, gathered into its first argument."""
    shared = inspect.signature(Problem).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def gather(**flags: Any) -> None:
        command(Problem(**{name: flags.pop(name) for name in shared}), **flags)

    parameters = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in (*own, *shared.values())]
    gather.__signature__ = inspect.Signature(parameters)  # pyright: ignore
    gather.__annotations__ = {p.name: p.annotation for p in parameters}
    return gather


def number(name: str, text: str, wanted: str = "finite numbers") -> float:
    """One finite number."""
    try:
        if np.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ValueError(f"{name} must hold {wanted}, got {text!r}")


def number_range(name: str, text: str, count: int) -> np.ndarray:
    """The numbers in a list such as 10,20,50, or in LOW:HIGH[:COUNT][:log]. `count` is the default."""
    if ":" not in text:
        return np.array([number(name, part) for part in _split(name, text)])
    match = re.fullmatch(r"([^:]+):([^:]+)(?::(\d{1,7}))?(:log)?", text.strip())
    if not match:
        raise ValueError(f"{name} must be a list or LOW:HIGH[:COUNT][:log], such as 10:1000:50:log, got {text!r}")
    low, high, count = number(name, match[1]), number(name, match[2]), int(match[3] or count)
    if low >= high or count < 2:
        raise ValueError(f"{name} needs LOW below HIGH and a COUNT of at least 2, got {text!r}")
    if match[4] and low <= 0:
        raise ValueError(f"{name} must start above 0 to be spaced by its logarithm, got {text!r}")
    return (np.geomspace if match[4] else np.linspace)(low, high, count)


def _split(name: str, text: str) -> list[str]:
    if re.search(r",0\d\d\b", text):
        raise ValueError(f"commas in {name} separate values, so write each without them, got {text!r}")
    return text.split(",")


def _spectrum(decay: ArrayLike | None, scale: ArrayLike) -> "jlc.Spectrum":
    return jlc.Isotropic(scale) if decay is None else jlc.PowerLaw(decay, scale)


def _or(value: T | None, default: T) -> T:
    return default if value is None else value
