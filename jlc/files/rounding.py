"""Tell zero eigenvalues from small ones, when an eigensolver or the digits of a file have blurred them."""

import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np

from jlc.numerics.rounding import given_epsilon, without_rounding

_COARSEST = 1e-2
"""A larger share of the largest eigenvalue is no rounding, however few digits the file has."""
_SOLVER_NOISE = 1e-13


def settle_list(path: Path, values: np.ndarray) -> np.ndarray:
    """The list with zeros for an eigensolver's rounding, and a warning if that changes it."""
    if values.dtype.kind != "f" or not values.size or not np.isfinite(values).all():
        return values
    given = values.astype(np.float64)
    settled = np.asarray(without_rounding(given, given_epsilon(values)))
    changed = settled != given
    if not changed.any():
        return values
    _report(path, given[changed], rank=int(np.count_nonzero(settled)))
    return settled


def settle_matrix(path: Path, matrix: np.ndarray) -> np.ndarray:
    """The matrix without its eigenvalues of rounding size, if the digits of the entries explain negative ones."""
    if not np.isfinite(matrix).all() or np.abs(matrix - matrix.T).max() > 1e-4 * np.abs(matrix).max():
        return matrix
    # In these units all columns are rounded alike: those of the correlations, unless the text fixed the decimals.
    rounding = _rounding(matrix)
    scales = np.sqrt(rounding.diagonal())
    units = scales[:, None] * scales
    scaled = matrix / units
    rounding = rounding / units
    values, vectors = np.linalg.eigh(scaled)
    if values[-1] <= 0 or -values[0] > min(np.linalg.norm(rounding), _COARSEST * values[-1]):
        return matrix

    # The standard deviation of each eigenvalue, for rounding errors that are uniform and independent.
    deviation = np.sqrt(2 / 3 * (vectors**2 * (rounding**2 @ vectors**2)).sum(0))
    negligible = np.abs(values) <= _SOLVER_NOISE * values[-1]
    scores = np.divide(values, deviation, out=np.zeros_like(values), where=~negligible)
    if scores.min() < 0:
        is_rounding = scores <= -2 * scores.min()
        # Each of those, as an eigenvalue of the matrix itself.
        dropped = values[is_rounding] / ((vectors[:, is_rounding] / scales[:, None]) ** 2).sum(0)
        _report(path, dropped, rank=int(np.count_nonzero(~is_rounding)))
        return (vectors * np.where(is_rounding, 0, values)) @ vectors.T * units

    doubtful = ~negligible & (scores < 3) & (values < _COARSEST * values[-1])
    # Entries of a digit or two were more likely typed exactly than rounded.
    if doubtful.any() and rounding.max() < _COARSEST * np.abs(scaled).max():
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


def _report(path: Path, dropped: np.ndarray, rank: int) -> None:
    warnings.warn(
        f"{path}: {dropped.size} eigenvalues, from {dropped.min():.2g} to {dropped.max():.2g}, are rounding errors. "
        f"They count as zero, which leaves rank {rank}",
        stacklevel=2,
    )
