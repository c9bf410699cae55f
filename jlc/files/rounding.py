"""Tell zero eigenvalues from small ones, when an eigensolver or the digits of a file have blurred them."""

import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np

_SINGLE_NOISE, _DOUBLE_NOISE = 1e-5, 1e-12
"""How far from zero an eigensolver may leave an eigenvalue in each precision, as a share of the largest."""
_COARSEST = 1e-2
"""A larger share is no rounding, however few digits the file has."""


def settle_list(path: Path, values: np.ndarray) -> np.ndarray:
    """A negative eigenvalue of rounding size shows which positive ones are rounding too."""
    if values.dtype.kind != "f" or not values.size or not np.isfinite(values).all():
        return values
    below, top = -min(float(values.min()), 0), float(values.max())
    if below > _SINGLE_NOISE * top:
        return values
    kept = np.sort(values[values > 2 * below]).astype(float)
    gaps = np.flatnonzero((kept[1:] > 1e4 * kept[:-1]) & (kept[:-1] < top * (1e-6 if below else _DOUBLE_NOISE)))
    if gaps.size and gaps[-1] > 0:
        warnings.warn(
            f"{path}: {gaps[-1] + 1} eigenvalues, from {kept[0]:.2g} to {kept[gaps[-1]]:.2g}, lie far below the rest "
            "and may be an eigensolver's rounding. They are kept: write 0 for them if so, or give the covariance",
            stacklevel=2,
        )
    return _zeroed(path, values, values <= 2 * below) if below else values


def settle_matrix(path: Path, matrix: np.ndarray) -> np.ndarray:
    """The eigenvalues, if the digits of the entries explain negative ones. Otherwise the matrix as it is."""
    if not np.isfinite(matrix).all() or np.abs(matrix - matrix.T).max() > 1e-4 * np.abs(matrix).max():
        return matrix
    (values, vectors), rounding = np.linalg.eigh(matrix), _rounding(matrix)
    negligible = np.abs(values) <= 1e-13 * values[-1]
    if values[-1] <= 0 or -values[0] > min(np.linalg.norm(rounding), _COARSEST * values[-1]):
        return matrix
    # The standard deviation of each eigenvalue, for rounding errors that are uniform and independent.
    deviation = values[-1] * np.sqrt(2 / 3 * (vectors**2 * ((rounding / values[-1]) ** 2 @ vectors**2)).sum(0))
    scores = np.divide(values, deviation, out=np.zeros_like(values), where=~negligible)
    if scores.min() < 0:
        return _zeroed(path, values, scores <= -2 * scores.min())[::-1]
    doubtful = ~negligible & (scores < 3) & (values < _COARSEST * values[-1])
    # Entries of a digit or two were more likely typed exactly than rounded.
    if doubtful.any() and rounding.max() < _COARSEST * np.abs(matrix).max():
        warnings.warn(
            f"{path}: with so few digits, {doubtful.sum()} small eigenvalues cannot be told from zero. "
            "They are kept: save the matrix as .npy to settle its rank",
            stacklevel=2,
        )
    return matrix


def _rounding(matrix: np.ndarray) -> np.ndarray:
    """Half a unit in the last place, whether the text fixed the decimals or the significant digits."""
    sample = np.append(matrix[:: 1 + len(matrix) // 16], matrix.diagonal())
    written = [Decimal(f"{number:.15g}").as_tuple() for number in sample if number]
    last_place = min((int(number.exponent) for number in written), default=0)
    digits = max((len(number.digits) for number in written), default=1)
    with np.errstate(divide="ignore"):
        return 0.5 * 10 ** np.maximum(last_place, np.floor(np.log10(np.abs(matrix))) + 1 - digits)


def _zeroed(path: Path, values: np.ndarray, noise: np.ndarray) -> np.ndarray:
    warnings.warn(
        f"{path}: rounding has made an eigenvalue negative ({values.min():.2g}), so the {noise.sum()} "
        f"of that size count as zero, which leaves rank {(~noise).sum()}",
        stacklevel=2,
    )
    return np.where(noise, 0, values)
