"""Decisions from a forecast. They search the forecast itself, so that they include its intercept and interval."""

from collections.abc import Callable

import numpy as np

from jlc.forecasting.estimation import Estimate
from jlc.forecasting.forecasting import extrapolate
from jlc.problem.models import Model

_FARTHEST = 1e12
"""An error that needs more samples than this is out of reach."""


def best_ridge(fitted: Estimate, with_ridge: Callable[[np.ndarray], Model], n_samples: float) -> float:
    """To two digits, as the error is flat near its least value."""
    eigenvalues = fitted.eigenvalues
    ridges = np.geomspace(1e-4 * eigenvalues.min(), 1e3 * n_samples * eigenvalues.max(), 48)
    for _ in range(2):
        best = int(np.nanargmin(extrapolate(fitted, with_ridge(ridges), n_samples)[0]))
        ridges = np.geomspace(ridges[max(best - 1, 0)], ridges[min(best + 1, len(ridges) - 1)], 16)
    return float(f"{np.median(ridges):.2g}")


def samples_for(fitted: Estimate, model: Model, wanted: float) -> dict[str, int | None]:
    """Where the forecast, and each end of its interval, gets to the `wanted` error for good. `None` is never."""
    needed: dict[str, int | None] = {}
    for curve, name in enumerate(("estimate", "lower", "upper")):
        sizes = np.geomspace(2, _FARTHEST, 64)
        for _ in range(4):
            reached = extrapolate(fitted, model, sizes)[curve] <= wanted
            last = np.flatnonzero(~reached).max(initial=0)
            sizes = np.geomspace(sizes[last], sizes[min(last + 1, len(sizes) - 1)], 16)
        needed[name] = None if sizes[-1] >= _FARTHEST else int(np.ceil(sizes[-1]))
    return needed
