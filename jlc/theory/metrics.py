"""The names of the errors. This module loads no JAX, since the command's help lists them."""

from typing import Literal, get_args

MetricName = Literal[
    "excess_error",
    "gibbs_error",
    "test_error",
    "train_error",
    "error_rate",
    "train_error_rate",
    "bayes_error_rate",
    "test_loss",
    "train_loss",
]
METRICS: tuple[MetricName, ...] = get_args(MetricName)
