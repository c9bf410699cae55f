"""Match the target's power to the leave-one-out errors.

The likelihood of the power fits, in effect, the error of generalised cross-validation (GCV). Where rows
cluster or differ in leverage that error is too low, and noise would pass for signal.
"""

import numpy as np
from scipy import optimize

from jlc.estimation.cliffs import cliff_depths
from jlc.estimation.components import Components

_KNOTS = 6
_RIDGES = 16
_STIFFNESS = 0.03


def match_leave_one_out(sample: Components) -> Components:
    """Move power smoothly between the eigenvectors, until the GCV error that it implies is the leave-one-out error."""
    values = sample.left_out.eigenvalues
    # Ridges and knots are even in log λ with the cliffs taken out, so that none is spent where there are no modes.
    depths = cliff_depths(values, np.log1p(np.arange(len(values))))[::-1]
    levels = np.log(values[::-1]) + depths
    even = np.linspace(max(levels[0], levels[-1] - np.log(1e6)) - np.log(3), levels[-1], _RIDGES)
    ridges = np.append(np.exp(even - np.interp(even, levels, depths)), sample.best_ridge)
    errors, gcv_errors = np.transpose([sample.left_out.with_gcv(ridge) for ridge in ridges])
    # Under too small a ridge one row of high leverage can make any error, which says nothing of the rest.
    weights = np.where(ridges < sample.best_ridge, (errors.min() / errors) ** 2, 1)

    knots = np.linspace(levels[0], levels[-1], _KNOTS)
    hats = np.array([np.interp(levels[::-1], knots, unit) for unit in np.eye(_KNOTS)]).T
    # The null space comes last, with a knot of its own below the others.
    hats, power = (
        np.vstack([np.pad(hats, ((0, 0), (1, 0))), np.eye(_KNOTS + 1)[0]]),
        np.append(sample.power, sample.remainder),
    )
    shares = power * (ridges[:, None] / (np.append(values, 0) + ridges[:, None])) ** 2
    shares /= shares.sum(1, keepdims=True)

    def factors(steps: np.ndarray) -> np.ndarray:
        """They keep the target's variance."""
        factor = np.exp(hats @ np.append(0, np.cumsum(steps)))
        return factor / np.average(factor, weights=power)

    def misfit(steps: np.ndarray) -> np.ndarray:
        return np.append(weights * np.log(shares @ factors(steps) * gcv_errors / errors), _STIFFNESS * steps)

    power = power * factors(optimize.least_squares(misfit, np.zeros(_KNOTS)).x)
    return sample._replace(power=power[:-1], remainder=float(power[-1]))
