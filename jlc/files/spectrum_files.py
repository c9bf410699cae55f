"""A user's file of eigenvalues or of a covariance, as a spectrum."""

import io
import tokenize
import warnings
from pathlib import Path

import numpy as np

from jlc.files.text_arrays import read_text_array
from jlc.problem.spectra import Empirical

_SOLVER_NOISE = 1e-6
"""How far below zero an eigensolver in float32 may leave an eigenvalue, as a share of the largest."""
_COARSEST = 1e-2
"""A larger share is no rounding, however few digits the file has."""


def read_spectrum(path: Path) -> Empirical:
    """Read a list of eigenvalues or a square matrix. Errors name the file."""
    try:
        array, rounding = _load(path)
        if array.ndim < 2 or (array.ndim == 2 and 1 in array.shape):
            return Empirical(_clean_list(path, array.ravel()))
        if array.ndim > 2 or len(array) != array.shape[1]:
            raise ValueError(
                f"expected a list of eigenvalues or a square covariance, got shape {array.shape}. "
                "For rows of data, save numpy.cov(X, rowvar=False) or use jlc forecast"
            )
        return Empirical.from_covariance(array if rounding is None else _clean_matrix(path, array, rounding))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from None


def _load(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """The content decides the format, since a pipe has no suffix."""
    with path.open("rb") as file:
        content = file.read()
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        try:
            return np.load(io.BytesIO(content), allow_pickle=False), None
        except (ValueError, EOFError, SyntaxError, tokenize.TokenError):
            raise ValueError("it is damaged, or needs pickle, which is never used: save an array of floats") from None
    if content.startswith((b"PK\3\4", b"\x80", b"\x1f\x8b")) or path.suffix.lower() == ".npy":
        raise ValueError("it is neither text nor a .npy array: save it with numpy.save or numpy.savetxt")
    return read_text_array(content)


def _clean_list(path: Path, values: np.ndarray) -> np.ndarray:
    """A negative eigenvalue of rounding size shows which positive ones are rounding too."""
    if values.dtype.kind != "f" or values.size == 0 or not 0 < -values.min() <= _SOLVER_NOISE * values.max() < np.inf:
        return values
    return _zeroed(path, values, values <= -2 * values.min())


def _clean_matrix(path: Path, matrix: np.ndarray, rounding: np.ndarray) -> np.ndarray:
    """The eigenvalues, if the text's rounding explains negative ones. Otherwise the matrix as it is."""
    if not np.isfinite(matrix).all() or np.abs(matrix - matrix.T).max() > 1e-4 * np.abs(matrix).max():
        return matrix
    values, vectors = np.linalg.eigh(matrix)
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


def _zeroed(path: Path, values: np.ndarray, noise: np.ndarray) -> np.ndarray:
    warnings.warn(
        f"{path}: rounding has made an eigenvalue negative ({values.min():.2g}), so the {noise.sum()} "
        f"of that size count as zero, which leaves rank {(~noise).sum()}",
        stacklevel=2,
    )
    return np.where(noise, 0, values)
