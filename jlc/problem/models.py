"""The three models, and their hidden layers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import equinox as eqx
import numpy as np
from numpy.typing import ArrayLike

from jlc.numerics.arrays import Floats, is_concrete
from jlc.numerics.records import Record, broadcast, broadcasting, static
from jlc.problem.activations import Activation, checked_activation, greatest_depth
from jlc.problem.checks import NON_NEGATIVE, POSITIVE, WIDTH, common_shape, instance, numbers, set_numbers
from jlc.problem.losses import SQUARED, Huber, Loss, checked_loss
from jlc.problem.modes import Spectrum
from jlc.problem.spectra import Isotropic
from jlc.problem.tasks import Task
from jlc.problem.training import Training


class Layer(Record):
    """`depth` hidden layers in a row, each of this `width` and with weights of this `spectrum`.

    The depth may be fractional, and 0 removes the layer. A width of `inf` is the kernel limit.

    An `activation` is "relu", "tanh", "erf", "gelu" or an elementwise JAX function. With one, the
    spectrum is the variance of each unit's incoming weights, and the depth is whole and concrete.
    """

    width: Floats = broadcast(rule=WIDTH)
    spectrum: Spectrum  # pyright: ignore[reportGeneralTypeIssues]
    depth: Floats = broadcast(rule=NON_NEGATIVE)
    activation: Activation | None = None
    _greatest_depth: int | None = static(default=None)
    """Of a nonlinear layer. It sets the shape of arrays where a transformation traces the whole layer."""

    def __init__(
        self,
        width: ArrayLike,
        spectrum: Spectrum = Isotropic(),
        depth: ArrayLike = 1,
        activation: str | Activation | None = None,
    ) -> None:
        instance("spectrum", spectrum, Spectrum, "a Spectrum, such as Empirical(values) or PowerLaw(decay)")
        set_numbers(self, width=width, depth=depth)
        infinite = is_concrete(self.width, spectrum) and self.width == np.inf
        if np.any(infinite) and np.any(infinite & (spectrum._moments().mean == np.inf)):
            raise ValueError("width must be finite where the weights have infinite variance, as from decay 1 on")
        self.spectrum = spectrum
        self.activation = None if activation is None else checked_activation(activation)
        self._greatest_depth = None if activation is None else greatest_depth(self.depth)


class Model(Record):
    """What the models share. The likelihood's variance is `ridge * prior_variance`."""

    layers: tuple[Layer, ...]
    ridge: Floats = broadcast(rule=NON_NEGATIVE)
    prior_variance: Floats = broadcast(rule=POSITIVE)
    training: Training | None = None
    loss: Loss = SQUARED
    intercept: bool = static(default=False)
    _learns_layers: ClassVar[bool] = False

    def __init__(
        self,
        layers: Sequence[Layer | ArrayLike],
        ridge: ArrayLike = 0,
        prior_variance: ArrayLike = 1,
        training: Training | None = None,
        loss: str | Huber = "squared",
        intercept: bool = False,
    ) -> None:
        if not isinstance(layers, list | tuple):
            raise TypeError(
                f"layers must be a list or tuple, got {layers!r:.80}: write [width] for one layer, "
                "also when width is an array to broadcast over"
            )
        layers = tuple(_layer(entry, number) for number, entry in enumerate(layers, 1))
        if training is not None:
            instance("training", training, Training, "GradientFlow(time), SGD(steps, learning_rate) or None")
        if not isinstance(intercept, bool | np.bool_):
            raise TypeError(f"intercept must be True or False, got {intercept!r:.80}")
        vars(self).update(layers=layers, training=training, loss=checked_loss(loss), intercept=bool(intercept))
        set_numbers(self, ridge=ridge, prior_variance=prior_variance)
        self._check_training()

    if not TYPE_CHECKING:

        def __new__(cls, *_: object, **keywords: object) -> Self:
            """Python's own error for a layer's argument would not say where it belongs."""
            for name in keywords.keys() & {"width", "spectrum", "depth", "activation"}:
                example = "Layer(200)" if name == "width" else f"Layer(200, {name}={keywords[name]!r:.40})"
                raise TypeError(
                    f"{name} is an argument of Layer, and not of {cls.__name__}: write RandomFeatures([{example}])"
                )
            return super().__new__(cls)

    def _trained(self, training: Training | None) -> Self:
        """The same model with another training."""
        return eqx.tree_at(lambda model: model.training, self, training, is_leaf=lambda node: node is None)

    def _check_training(self) -> None:
        if self.training is not None and self._learns_layers:
            raise ValueError("training covers fixed features only, got LearnedFeatures: use RandomFeatures")

    def _require_converged(self, what: str) -> None:
        """Refuse a training or a loss where only the converged least-squares fit is covered."""
        if not self._is_least_squares():
            raise ValueError(f"{what} covers the squared loss only, and takes no intercept=: leave out both")
        if self.training is not None:
            raise ValueError(
                f"{what} covers the converged fit only, got training={type(self.training).__name__}: "
                "leave out training, or use predict"
            )

    def _is_least_squares(self) -> bool:
        return isinstance(self.loss, str) and self.loss == SQUARED and not self.intercept

    def _is_nonlinear(self) -> bool:
        return any(layer.activation is not None for layer in self.layers)

    def _require_linear(self, user: str, advice: str) -> None:
        if self._is_nonlinear():
            raise ValueError(f"{user} does not cover nonlinear layers, which have an activation: {advice}")


_PLAIN = Layer(1)


def _layer(entry: Layer | ArrayLike, number: int) -> Layer:
    if isinstance(entry, Layer):
        return entry
    try:
        width = numbers("width", entry, WIDTH)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{error} in layer {number}") from None
    return Layer._unchecked(**vars(_PLAIN) | {"width": width, "depth": np.ones(())})


class Linear(Model):
    """Ridge regression, or Bayesian linear regression, on the inputs themselves.

    `training` is a `GradientFlow` or an `SGD`, and `None` is the converged fit.
    `loss` is "squared", "logistic", "hinge", "squared_hinge" or a `Huber`. An `intercept` is not penalised.
    """

    def __init__(
        self,
        ridge: ArrayLike = 0,
        prior_variance: ArrayLike = 1,
        training: Training | None = None,
        loss: str | Huber = "squared",
        intercept: bool = False,
    ) -> None:
        super().__init__((), ridge, prior_variance, training, loss, intercept)


class RandomFeatures(Model):
    """A deep network with fixed random hidden layers: only the readout is trained.

    `layers` is a list or tuple of `Layer` objects, in which a bare number or array is a width.
    `training` is a `GradientFlow` or an `SGD`, and `None` is the converged fit.
    `loss` is "squared", "logistic", "hinge", "squared_hinge" or a `Huber`. An `intercept` is not penalised.
    """

    def __init__(
        self,
        layers: Sequence[Layer | ArrayLike],
        ridge: ArrayLike = 0,
        prior_variance: ArrayLike = 1,
        training: Training | None = None,
        loss: str | Huber = "squared",
        intercept: bool = False,
    ) -> None:
        super().__init__(layers, ridge, prior_variance, training, loss, intercept)


class LearnedFeatures(Model):
    """A deep linear Bayesian network in which all layers are inferred.

    `layers` is a list or tuple of widths, or of isotropic layers of scale 1.
    """

    _learns_layers: ClassVar[bool] = True

    def __init__(
        self,
        layers: Sequence[Layer | ArrayLike],
        ridge: ArrayLike = 0,
        prior_variance: ArrayLike = 1,
        training: Training | None = None,
        loss: str | Huber = "squared",
        intercept: bool = False,
    ) -> None:
        super().__init__(layers, ridge, prior_variance, training, loss, intercept)
        self._require_linear("LearnedFeatures", "use RandomFeatures")
        for number, layer in enumerate(self.layers, 1):
            spectrum = layer.spectrum
            if not isinstance(spectrum, Isotropic) or (is_concrete(spectrum) and np.any(spectrum.scale != 1)):
                raise ValueError(
                    f"LearnedFeatures takes isotropic layers of scale 1 only, but layer {number} has another "
                    f"{type(spectrum).__name__} spectrum: set prior_variance instead, or use RandomFeatures"
                )


def is_least_squares(task: Task, model: Model) -> bool:
    """Whether the labels are real, and are fitted by the squared loss with no intercept."""
    return task.classes is None and model._is_least_squares()


def problem_shape(task: Task, model: Model, **others: object) -> tuple[int, ...]:
    """The shape to which every number of a task and a model broadcasts, together with `others`."""
    instance("task", task, Task, "a Task")
    instance("model", model, Model, "a Linear, RandomFeatures or LearnedFeatures model")
    named = others | broadcasting(task) | broadcasting(model) | broadcasting(task.spectrum, " of the task")
    if task.classes is None and isinstance(model.loss, str) and model.loss in ("logistic", "hinge", "squared_hinge"):
        raise ValueError(f"the {model.loss} loss needs classes, but the task's labels are real: use task.binary()")
    parts = {"target": task.teacher, "test": task.test, "classes": task.classes, "outliers": task.outliers}
    for owner, part in (parts | {"loss": model.loss}).items():
        if isinstance(part, Record):
            named |= broadcasting(part, f" of the {owner}")
    for number, layer in enumerate(model.layers, 1):
        named |= broadcasting(layer, f" of layer {number}") | broadcasting(layer.spectrum, f" of layer {number}")
    if model.training is not None:
        model._check_training()
        named |= model.training._numbers()
    return common_shape(named)
