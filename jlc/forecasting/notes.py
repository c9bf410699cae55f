"""What a pilot says of its target and of its estimate."""

import numpy as np

from jlc.estimation.rows import may_code_classes
from jlc.forecasting.estimate import Estimate
from jlc.runtime.wording import argument

_ROWS_FOR_A_CLASS = 10


def notes_on_codes(y: np.ndarray) -> list[str]:
    """For a numeric target that may hold class codes."""
    if y.shape[1] > 1 or not may_code_classes(y):
        return []
    return [
        f"The target holds {len(np.unique(y))} whole numbers, and is taken as a number. If they code classes, "
        f"pass {argument('classes', True)} to Pilot, or pass them as text."
    ]


def notes_on_signal(estimate: Estimate) -> list[str]:
    if not estimate.modes.has_signal:
        relation = "linear relation" if estimate.rows.kernel is None else "relation that this kernel can learn"
        accuracy = "" if estimate.labels is None else " and gives no accuracy"
        return [
            f"These rows show no {relation} between the features and the target, so the forecast takes the "
            f"target as noise{accuracy}. The interval allows for a relation too weak to see yet."
        ]
    if estimate.sample.dim < estimate.sample.samples:
        return []
    cause = "With no more rows than columns" if estimate.rows.kernel is None else "With a kernel"
    return [
        f"{cause}, noise cannot be told from signal that is not learned yet. Far forecasts assume that the trend of "
        "the leading components goes on, and their intervals are wide."
    ]


def notes_on_classes(labels: np.ndarray | None) -> list[str]:
    if labels is None:
        return []
    counts = np.bincount(labels)
    if counts.mean() >= _ROWS_FOR_A_CLASS:
        return []
    # Good and Turing's estimate.
    unseen = (counts == 1).sum() / labels.size
    missing = f", and about {unseen:.0%} of new rows may be of classes that are not here" if unseen >= 0.01 else ""
    return [
        f"{labels.size:,} rows are few for {len(counts)} classes: the accuracy is rough{missing}. Forecast again "
        f"from {_ROWS_FOR_A_CLASS * len(counts):,} rows or more."
    ]
