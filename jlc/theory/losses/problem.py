"""What a `System` knows of its loss and its classes."""

import numpy as np

from jlc.numerics.arrays import Floats, is_concrete, on_host
from jlc.numerics.records import broadcast, pytree, rules, static
from jlc.problem.labels import Binary, Clusters, Outliers
from jlc.problem.losses import Pointwise, pointwise
from jlc.problem.models import Model
from jlc.problem.spectra import PowerLaw
from jlc.problem.tasks import Task


@pytree
class LossProblem:
    """With neither a `threshold` nor a `class_share` the labels are real."""

    loss: Pointwise
    noise_variance: Floats = broadcast(rule=rules(Task)["noise_variance"])  # pyright: ignore[reportGeneralTypeIssues]
    """Of the samples that are no outliers."""
    is_symmetric: bool = static()
    """Whether the labels are known to be as often negative as positive, so that any intercept is 0."""
    intercept: bool = static()
    threshold: Floats | None = broadcast(rule=rules(Binary)["threshold"], default=None)
    class_share: Floats | None = broadcast(rule=rules(Clusters)["share"], default=None)
    outlier_share: Floats | None = broadcast(rule=rules(Outliers)["share"], default=None)
    outlier_variance: Floats | None = broadcast(rule=rules(Outliers)["variance"], default=None)

    @property
    def has_classes(self) -> bool:
        return self.threshold is not None or self.class_share is not None


def loss_problem(task: Task, model: Model) -> LossProblem:
    """Gather it from a task and a model."""
    classes, outliers = on_host((task.classes, task.outliers))
    threshold = classes.threshold if isinstance(classes, Binary) else None
    class_share = classes.share if isinstance(classes, Clusters) else None
    spectrum = task.spectrum
    if classes is not None and isinstance(spectrum, PowerLaw) and is_concrete(spectrum) and np.any(spectrum.decay >= 1):
        raise ValueError(
            "classes need a teacher of finite variance, but the task's PowerLaw has a decay of 1 or more: "
            "list its eigenvalues with Empirical, or use Task.from_power_law"
        )
    imbalance = threshold if class_share is None else class_share - 0.5
    return LossProblem(
        loss=pointwise(model.loss),
        noise_variance=task.noise_variance,
        is_symmetric=imbalance is None or (is_concrete(imbalance) and not imbalance.any()),
        intercept=model.intercept,
        threshold=threshold,
        class_share=class_share,
        outlier_share=None if outliers is None else outliers.share,
        outlier_variance=None if outliers is None else outliers.variance,
    )
