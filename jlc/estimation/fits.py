"""Real ridge fits with an intercept, on some rows and for others."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from jlc.estimation.kernels import centred
from jlc.estimation.rows import Rows

_FEW_RIDGES = 8
_LEAST_SHARE = 1e-11
"""Of the trace. Above it, a ridge makes Cholesky factors accurate."""


def predictions(rows: Rows, train: np.ndarray, test: np.ndarray, ridges: Sequence[float]) -> np.ndarray:
    """Indexed by ridge, test row and target."""
    if rows.kernel is None:
        return from_features(rows.X[train], rows.y[train], rows.X[test], ridges)
    gram = rows.gram(train, train)
    test_gram = centred(rows.gram(test, train), gram)
    offset = rows.y[train].mean(0)
    return np.array([test_gram @ dual + offset for dual in _duals(centred(gram, gram), rows.y[train] - offset, ridges)])


def from_features(train: np.ndarray, targets: np.ndarray, test: np.ndarray, ridges: Sequence[float]) -> np.ndarray:
    """The same, from the features of both sets."""
    # Subtracting one row first makes constant columns exactly zero.
    features = train - train[0]
    mean = features.mean(0)
    features -= mean
    test = test - train[0] - mean
    offset = targets.mean(0)
    return np.array([test @ readout + offset for readout in _readouts(features, targets - offset, ridges)])


def _readouts(features: np.ndarray, targets: np.ndarray, ridges: Sequence[float]) -> list[np.ndarray]:
    if _suit_cholesky(ridges, (features**2).sum()):
        if features.shape[1] > len(features):
            return [features.T @ dual for dual in _duals(features @ features.T, targets, ridges)]
        return _duals(features.T @ features, features.T @ targets, ridges)
    left, singular, right = np.linalg.svd(features, full_matrices=False)
    rank = int((singular > singular[0] * max(features.shape) * np.finfo(float).eps).sum())
    singular = singular[:rank, None]
    projections = left[:, :rank].T @ targets
    return [right[:rank].T @ (projections * singular / (singular**2 + ridge)) for ridge in ridges]


def _duals(gram: np.ndarray, right: np.ndarray, ridges: Sequence[float]) -> list[np.ndarray]:
    """(gram + ridge)⁻¹·right, without the directions in which the Gram matrix is only rounding."""
    if _suit_cholesky(ridges, np.trace(gram)):
        try:
            return [linalg.cho_solve(linalg.cho_factor(gram + ridge * np.eye(len(gram))), right) for ridge in ridges]
        except linalg.LinAlgError:
            pass
    values, vectors = np.linalg.eigh(gram)
    kept = values > max(1e-13 * values[-1], -2 * values[0])
    projections = vectors[:, kept].T @ right
    return [vectors[:, kept] @ (projections / (values[kept, None] + ridge)) for ridge in ridges]


def _suit_cholesky(ridges: Sequence[float], trace: float) -> bool:
    return len(ridges) <= _FEW_RIDGES and min(ridges) > _LEAST_SHARE * trace


def held_out_losses(rows: Rows, folds: Sequence[tuple[np.ndarray, np.ndarray]], ridges: Sequence[float]) -> np.ndarray:
    """The squared error of each test row of each fold, with a row for each ridge."""
    return np.hstack([((predictions(rows, *fold, ridges) - rows.y[fold[1]]) ** 2).mean(2) for fold in folds])
