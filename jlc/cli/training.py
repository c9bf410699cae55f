"""The training that the flags describe."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import jlc

NAMES = ("time", "steps", "learning_rate", "batch_size", "momentum", "total_steps")
"""The numbers among the flags."""


def build_training(flags: Mapping[str, Any]) -> "jlc.GradientFlow | jlc.SGD | None":
    """`None` if no flag asks for one."""
    of_steps = {name: flags[name] for name in (*NAMES[1:], "schedule") if flags[name] is not None}
    if flags["time"] is not None and of_steps:
        raise ValueError(f"--time is gradient flow, which has no --{next(iter(of_steps)).replace('_', '-')}")
    if not of_steps:
        return None if flags["time"] is None else jlc.GradientFlow(flags["time"])
    if not {"steps", "learning_rate"} <= of_steps.keys():
        raise ValueError("gradient descent needs both --steps and --learning-rate")
    return jlc.SGD(**of_steps)


def check_bounded(task: "jlc.Task", model: "jlc.Model") -> None:
    """Refuse what an unbounded power law rules out, with a remedy in the terms of the flags."""
    decay = task.spectrum.decay if isinstance(task.spectrum, jlc.PowerLaw) else None
    users = {
        "--link": task.link is not None,
        "--activation": model._is_nonlinear(),
        "--binary": task.classes is not None,
    }
    for flag, is_given in users.items():
        if is_given and isinstance(decay, np.ndarray) and decay >= 1:
            raise ValueError(f"{flag} needs a finite variance, which --decay lacks from 1 on: add --teacher 0")
    if not isinstance(model.training, jlc.SGD):
        return
    if isinstance(task.spectrum, jlc.PowerLaw):
        raise ValueError("--decay alone is unbounded, so no rate is stable: add --teacher 0 to list its eigenvalues")
    if any(isinstance(layer.spectrum, jlc.PowerLaw) for layer in model.layers):
        raise ValueError("--layer-decay is unbounded, so no rate is stable: use --time for gradient flow")
