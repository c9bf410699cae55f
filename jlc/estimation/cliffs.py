"""Cliffs in a spectrum. They come from the units of columns, and so say nothing of where the target's power lies."""

import numpy as np

_STEEPEST_DECAY = 2
_LARGEST_RATIO = 3
"""Between neighbours, beyond that of the steepest power law."""


def cliff_depths(eigenvalues: np.ndarray, log_rank: np.ndarray) -> np.ndarray:
    """How much of the fall in log eigenvalue, from the first to each, is owed to cliffs.

    A step counts only past a limit, and a far larger step counts almost whole.
    """
    steps = -np.diff(np.log(eigenvalues))
    limit = np.log(_LARGEST_RATIO) + _STEEPEST_DECAY * np.diff(log_rank)
    return np.append(0, np.cumsum(np.maximum(steps - limit**2 / np.maximum(steps, limit), 0)))
