"""The classes, outliers and loss that the flags describe."""

from collections.abc import Mapping
from typing import Any, Literal

import jlc

NAMES = ("threshold", "outlier_share", "outlier_variance", "class_share", "delta")
"""The numbers among these flags."""
FOR_CLASSES = ("logistic", "hinge", "squared_hinge")


def with_labels(task: "jlc.Task", flags: Mapping[str, Any]) -> "jlc.Task":
    """A threshold, or a loss that needs classes, implies `--binary`."""
    share = flags["outlier_share"]
    variance = flags["outlier_variance"]
    if (share is None) != (variance is None):
        raise ValueError("outliers need both --outlier-share and --outlier-variance")
    if share is not None:
        task = task.with_outliers(share, variance)
    if flags["threshold"] is not None:
        return task.binary(flags["threshold"])
    return task.binary() if flags["binary"] or flags["loss"] in FOR_CLASSES else task


def check_clusters(flags: Mapping[str, Any]) -> None:
    """Clusters have their own labels, and the size of their files."""
    if flags["cluster_mean"] is None:
        if flags["class_share"] is not None:
            raise ValueError("--class-share is for clusters: add --cluster-mean, or use --threshold")
        return
    others = (
        "dim",
        "target_decay",
        "target_power",
        "teacher",
        "link",
        "test_spectrum",
        "threshold",
        "outlier_share",
        "outlier_variance",
    )
    given = [name for name in others if flags[name] is not None]
    if not isinstance(flags["noise_variance"], int | float) or flags["noise_variance"]:
        given.append("noise_variance")
    if given:
        raise ValueError(f"--cluster-mean sets the size and the labels, so leave out --{given[0].replace('_', '-')}")


def build_loss(flags: Mapping[str, Any]) -> "str | jlc.Huber":
    """The `loss` of a model."""
    if (flags["loss"] == "huber") != (flags["delta"] is not None):
        raise ValueError("--loss huber and --delta go together, such as --loss huber --delta 1")
    return jlc.Huber(flags["delta"]) if flags["loss"] == "huber" else flags["loss"]


def default_metric(task: "jlc.Task") -> Literal["excess_error", "error_rate"]:
    """The error to show when `--metric` names none."""
    return "excess_error" if task.classes is None else "error_rate"
