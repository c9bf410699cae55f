"""A problem in words, for the top of a table or a picture."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import SupportsFloat

import numpy as np

import jlc
from jlc.cli.reports import show


def title(task: "jlc.Task", model: "jlc.Model", samples: float | None, axes: Mapping[str, np.ndarray]) -> str:
    """A line each for the model, the task and any training. A number that is one of the `axes` reads as its range."""
    words = _Words(axes)
    lines = [words.of_model(model), words.of_task(task), words.of_training(model)]
    lines = [line for line in lines if line]
    if samples is not None:
        lines[-1].append("fresh samples" if samples == np.inf else f"{show(samples)} samples")
    return "\n".join(", ".join(phrases) for phrases in lines)


@dataclass(frozen=True)
class _Words:
    """Each method gives a list of phrases."""

    axes: Mapping[str, np.ndarray]

    def number(self, name: str, value: SupportsFloat) -> str:
        if name not in self.axes:
            return show(value)
        low = show(self.axes[name].min())
        high = show(self.axes[name].max())
        return low if low == high else f"{low} to {high}"

    def named(self, name: str, value: SupportsFloat | None, default: float | None = None) -> list[str]:
        """The name and its number, unless that is absent or the default."""
        if value is None or (name not in self.axes and float(value) == default):
            return []
        return [f"{name.replace('_', ' ')} {self.number(name, value)}"]

    def of_model(self, model: "jlc.Model") -> list[str]:
        phrases = self._of_layers(model) if model.layers else ["Linear model"]
        if isinstance(model.loss, jlc.Huber):
            phrases.append(f"Huber loss at {self.number('delta', model.loss.delta)}")
        elif model.loss != "squared":
            phrases.append(f"{model.loss.replace('_', ' ')} loss")
        if model.intercept:
            phrases.append("intercept")
        return phrases + self.named("ridge", model.ridge) + self.named("prior_variance", model.prior_variance, 1)

    def _of_layers(self, model: "jlc.Model") -> list[str]:
        phrases = []
        for index, layer in enumerate(model.layers, 1):
            phrase = self.number(f"width{index}" if f"width{index}" in self.axes else "width", layer.width)
            phrases.append(phrase if layer.activation is None else f"{phrase} {layer.activation}")
        kind = "Learned" if isinstance(model, jlc.LearnedFeatures) else "Random"
        phrases[0] = f"{kind} features of width {phrases[0]}"

        # The flags give every layer the same depth and spectrum.
        first = model.layers[0]
        phrases += self.named("depth", first.depth, 1)
        phrases += self.named("layer_decay", getattr(first.spectrum, "decay", None))
        return phrases + self.named("layer_scale", getattr(first.spectrum, "scale", None), 1)

    def of_task(self, task: "jlc.Task") -> list[str]:
        from jlc.problem.labels import Binary, Clusters

        phrases = self._of_modes(task)
        if task.link is not None:
            phrases.append(f"{task.link} labels")
        if task.test is not None:
            phrases.append("shifted test inputs")
        if isinstance(task.classes, Binary):
            phrases.append(f"classes split at {self.number('threshold', task.classes.threshold)}")
        if task.outliers is not None:
            phrases += self.named("outlier_share", task.outliers.share)
            phrases += self.named("outlier_variance", task.outliers.variance)
        phrases += self.named("dim", task.dim)
        if isinstance(task.classes, Clusters):
            return [*phrases, "two clusters", *self.named("class_share", task.classes.share)]
        return phrases + self.named("noise_variance", task.noise_variance)

    def _of_modes(self, task: "jlc.Task") -> list[str]:
        from jlc.problem.labels import Clusters
        from jlc.problem.power_laws import PowerLawModes, PowerLawTarget

        spectrum = task.spectrum
        if isinstance(spectrum, PowerLawModes) and isinstance(task.teacher, PowerLawTarget):
            return [
                f"Power law of decay {self.number('decay', spectrum.decay)}",
                *self.named("target_decay", task.teacher.decay),
            ]
        phrase = "Isotropic data"
        if isinstance(spectrum, jlc.PowerLaw):
            phrase = f"Power law of decay {self.number('decay', spectrum.decay)}"
        if isinstance(spectrum, jlc.Empirical):
            rank = np.count_nonzero(spectrum.values)
            phrase = f"{spectrum.values.size} eigenvalues"
            if rank < spectrum.values.size:
                phrase += f" ({rank} nonzero)"
        return [phrase] if task.teacher is None or isinstance(task.classes, Clusters) else [phrase, "fixed target"]

    def of_training(self, model: "jlc.Model") -> list[str]:
        training = model.training
        if isinstance(training, jlc.GradientFlow):
            return ["Gradient flow", *self.named("time", training.time)]
        if not isinstance(training, jlc.SGD):
            return []
        phrases = ["Gradient descent"]
        if training.batch_size is not None:
            phrases = [f"SGD in batches of {self.number('batch_size', training.batch_size)}"]
        phrases += self.named("learning_rate", training.learning_rate)
        phrases += self.named("momentum", training.momentum)
        if training.total_steps is not None:
            phrases.append(
                f"{training.schedule} schedule over {self.number('total_steps', training.total_steps)} steps"
            )
        elif training.schedule is not None:
            phrases.append(f"{training.schedule} schedule")
        return [*phrases, f"{self.number('steps', training.steps)} steps"]
