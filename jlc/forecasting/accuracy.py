"""The accuracy of the ridge classifier, which picks the class of the highest one-hot score.

A row's scores are the class shares, plus a slope times its centred label, plus scatter. The pilot's
leave-one-out scores are split in that way, and the theory says how the slope and the size of the scatter
change with the samples and the ridge. So the real confusions and tails are kept.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import special

from jlc.estimation.leave_one_out import LeaveOneOut
from jlc.estimation.population import Modes
from jlc.forecasting.curves import ridge_solution, squared_errors
from jlc.forecasting.estimate import Estimate
from jlc.problem.models import Linear

_DRAWS = slice(33)
_RIVALS = 12
"""The wrong classes of highest score that are followed for each row."""
_LARGEST_ERROR = 1.5
"""Over the target's variance. Nearer to a peak of error the scatter is unlike the pilot's."""
_ROW_SPREAD = 1.2
"""How much more the forecast varies between pilots than a binomial rate does."""
_FASTEST_FALL = 0.8
"""An error rate falls no faster than this power of the rows, where there are many more features than rows.

Falling scatter would promise to class every row rightly there, but in real fits it gathers on the hardest rows.
"""
_METHOD_ERROR = 0.2
"""The method's own standard error, as a share of the change that it forecasts."""


class _Scores(NamedTuple):
    """Leave-one-out scores, split. Each row's own class comes first on the first axis, then its strongest rivals."""

    shares: np.ndarray
    scatter: np.ndarray
    slope: float

    def hits(self, slopes: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        """Whether each row is classed rightly, smoothed by a kernel, for each pair of factors on slope and scatter."""
        slope = self.slope * slopes[:, None]
        own, *rivals = ((1 - slope) * a + spreads[:, None] * b for a, b in zip(self.shares, self.scatter, strict=True))
        margins = slope + own - functools.reduce(np.maximum, rivals)
        bandwidth = 0.7 * margins.shape[1] ** (-1 / 3) * margins.std(1, keepdims=True)
        return special.ndtr(margins / np.maximum(bandwidth, 1e-12))


def accuracies(estimate: Estimate, labels: np.ndarray, ridges: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The accuracy and the balanced accuracy, each with the ends of its 90% interval: shape (2, 3, *points)."""
    shape = np.broadcast_shapes(ridges.shape, sizes.shape)
    ridges, sizes = (np.broadcast_to(part, shape).ravel() for part in (ridges, sizes))
    kappa, slopes, spreads = _slope_and_spread(estimate.modes, ridges, sizes)
    sources = _source_ridges(estimate, kappa)
    _, source_slopes, source_spreads = _slope_and_spread(
        estimate.modes.in_rows(), sources, np.array(float(len(estimate.rows.y)))
    )
    factors = np.array([slopes / source_slopes, spreads / source_spreads])
    # Factors of 1 come first, for the scores as they are.
    factors = np.pad(factors, ((0, 0), (1, 0), (0, 0)), constant_values=1)
    scores_at = functools.lru_cache(1)(functools.partial(_split_scores, estimate, labels))
    weights = _row_weights(labels, estimate.sample.left_out)
    growth = sizes * estimate.modes.rows_per_size / len(estimate.rows.y)
    least_shares = estimate.sample.unseen() * np.maximum(growth, 1) ** -_FASTEST_FALL

    results = np.full((2, 3, len(sizes)), np.nan)
    points = np.flatnonzero((1 - slopes[0]) ** 2 + spreads[0] ** 2 < _LARGEST_ERROR * (1 + 1 / sizes))
    for point in points[sources[points].argsort()]:
        hits = scores_at(float(sources[point])).hits(*factors[..., point])
        # The arcsine gives a binomial rate a constant variance.
        angles = np.arcsin(np.sqrt(np.clip(hits @ weights, 0, 1)))
        start, centre = angles[:2]
        draws = angles[2:]
        # The error rate is the angle's squared cosine.
        best = np.minimum(centre, np.arccos(np.sqrt(least_shares[point]) * np.cos(start)))
        variance = _ROW_SPREAD**2 * (weights**2).sum(0) / 4 + ((draws - centre) ** 2).mean(0)
        half = special.ndtri(0.95) * np.sqrt(variance + (_METHOD_ERROR * (centre - start)) ** 2)
        results[..., point] = np.sin(np.clip([best, best - half, best + half], 0, np.pi / 2)).T ** 2
    return results.reshape(2, 3, *shape)


def left_out_accuracy(estimate: Estimate) -> float:
    """The share of the pilot's rows that the others class rightly, at its best ridge."""
    left_out = estimate.sample.left_out
    labels = np.asarray(estimate.labels)
    return float((_left_out_scores(estimate, estimate.sample.best_ridge).argmax(1) == labels[left_out.indices]).mean())


def _slope_and_spread(modes: Modes, ridges: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, ...]:
    """κ, and for the estimate and each draw the slope a and the spread b, where error/variance = (1 − a)² + b²."""
    model = Linear(ridges)
    power, noise = (part[_DRAWS] for part in modes.with_draws())
    variance = (power @ modes.multiplicities + noise)[:, None]
    kappa = ridge_solution(modes, model, sizes)[0]
    slope = power * modes.multiplicities @ (modes.eigenvalues / (modes.eigenvalues + kappa[:, None])).T / variance
    # Unequal leverage puts large errors on a few rows, each of which can be only one mistake.
    error = squared_errors(modes._replace(leverage=None), model, sizes, _DRAWS) / variance
    return kappa, slope, np.sqrt(np.maximum(error - (1 - slope) ** 2, 1e-12))


def _source_ridges(estimate: Estimate, kappa: np.ndarray) -> np.ndarray:
    """The ridge at which the pilot has the same κ, so that it has learned the same modes, but no less than its best."""
    modes, best = estimate.modes, estimate.sample.best_ridge
    learned = modes.eigenvalues / (modes.eigenvalues + kappa[:, None]) @ modes.multiplicities
    # Under a larger ridge the scores are mostly the intercept's, which leaving a row out turns against that row.
    largest = 100 * modes.eigenvalues @ modes.multiplicities
    ridges = np.clip(kappa * (len(estimate.rows.y) - 1 - learned), best, max(largest, best))
    # On a ladder of ridges, many points share one set of scores.
    return best * 1.1 ** np.round(np.log(ridges / best) / np.log(1.1))


def _left_out_scores(estimate: Estimate, ridge: float) -> np.ndarray:
    left_out, y = estimate.sample.left_out, estimate.rows.y
    scores = y[left_out.indices] - left_out.residuals(ridge)
    if y.shape[1] == 1:
        return np.hstack([y.max() - scores, scores - y.min()]) / np.ptp(y)
    return scores[:, y.any(0)]


def _split_scores(estimate: Estimate, labels: np.ndarray, ridge: float) -> _Scores:
    scores, shares = _left_out_scores(estimate, ridge), np.bincount(labels) / len(labels)
    own = labels[estimate.sample.left_out.indices, None] == np.arange(len(shares))
    centred, signal = scores - scores.mean(0), own - shares
    slope = float((centred * signal).sum() / (signal**2).sum())
    order = np.argsort(np.where(own, -np.inf, -scores), axis=1)[:, : 1 + _RIVALS]
    return _Scores(shares[order.T], np.take_along_axis(centred - slope * signal, order, axis=1).T.copy(), slope)


def _row_weights(labels: np.ndarray, left_out: LeaveOneOut) -> np.ndarray:
    """A column for the accuracy, and one for the balanced accuracy."""
    counts = np.bincount(labels)
    # A class may be rare by luck, so counts shrink to their mean by the share of their scatter that is chance.
    chance = counts.mean() * (len(counts) - 1) / max(((counts - counts.mean()) ** 2).sum(), 1e-9)
    balanced = 1 / (counts + min(chance, 1) * (counts.mean() - counts))[labels[left_out.indices]]
    return np.column_stack([np.full(len(balanced), 1 / len(balanced)), balanced / balanced.sum()])
