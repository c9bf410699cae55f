"""The principal components of centred rows, and the target's power along each: all that the estimate uses."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jlc.runtime.hardware import host_memory, require_memory

_BLOCK = 4096


class Components(NamedTuple):
    """The centred rows in the eigenbasis of K = XXᵀ."""

    samples: int
    """The degrees of freedom of the centred rows, M."""
    dim: int
    """The rank of the population's covariance, as far as the rows show it."""
    eigenvalues: np.ndarray
    """The nonzero ones, largest first."""
    power: np.ndarray
    """The squared projection of the target on each eigenvector, averaged over targets."""
    remainder: float
    """The same, summed over the null space of K."""
    targets: float
    """How many independent targets the columns of y are worth."""
    excess_variance: float
    """What heavy-tailed residuals add to the relative variance of a mean squared error."""
    hidden_noise: float
    """The error that K's eigenbasis misses because unusual rows are both harder to predict and easier to fit."""


def principal_components(X: np.ndarray, y: np.ndarray) -> Components:
    """Factorise in blocks along the longer side, so that time is linear in it and memory does not grow."""
    varying = np.ptp(X, axis=0) > 0
    rows, columns = len(X), int(varying.sum())
    if not columns:
        raise ValueError("every column of X is constant, so there is nothing to learn from")
    needed = 80.0 * min(rows, columns) ** 2
    require_memory(needed, host_memory(), f"X of shape {X.shape}", "pass a random subset of the rows")
    mean, y = X.mean(0), y - y.mean(0)
    probes = np.linspace(0, rows - 1, min(rows, max(_BLOCK, columns))).astype(int)

    if rows > columns:
        factor = _triangle(np.hstack([(X[part] - mean)[:, varying], y[part]]) for part in _blocks(rows, columns))
        left, singular, right = np.linalg.svd(factor[:, :columns], full_matrices=False)
        rank, rotated = _rank(singular, X), factor[:, columns:]
        vectors = (X[probes] - mean)[:, varying] @ right[:rank].T / singular[:rank]
    else:
        factor = _triangle((X[:, part] - mean[part]).T[varying[part]] for part in _blocks(X.shape[1], rows))
        left, singular, _ = np.linalg.svd(factor.T, full_matrices=False)
        rank, rotated = _rank(singular, X), y
        vectors = left[:, :rank]
    eigenvalues, projections = singular[:rank] ** 2, left[:, :rank].T @ rotated
    power = (projections**2).mean(1)
    remainder = float(((rotated - left[:, :rank] @ projections) ** 2).mean(1).sum())

    samples, dim = rows - 1, rank
    if columns >= samples and rank >= 0.9 * samples:
        # The rows limit the rank here. Any small null space comes from rows that coincide, and says nothing new.
        share = rank / samples
        samples, dim, remainder, eigenvalues, power = rank, columns, 0.0, eigenvalues * share, power * share

    left_out, weights = _leave_one_out(eigenvalues, vectors, projections, y[probes], rows)
    # The power counts each row's error with the weight 1 − leverage, which only Gaussian rows all share.
    losses = (left_out**2).mean(1)
    weighted = np.average(losses, weights=weights)
    hidden = float(np.clip(losses.mean() - weighted, 0, weighted / 4))
    return Components(samples, dim, eigenvalues, power, remainder, *_residual_shape(left_out, samples), hidden)


def _blocks(length: int, other_side: int) -> list[slice]:
    step = max(_BLOCK, 2 * other_side)
    return [slice(start, start + step) for start in range(0, length, step)]


def _triangle(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """R of the QR factorisation of the stacked blocks. A Gram matrix would lose the weak directions."""
    factor: list[np.ndarray] = []
    for block in blocks:
        factor = [np.asarray(np.linalg.qr(np.vstack([*factor, block]), mode="r"))]
    return factor[0]


def _rank(singular: np.ndarray, X: np.ndarray) -> int:
    return min(int((singular > singular[0] * max(X.shape) * np.finfo(float).eps).sum()), len(X) - 1)


def _leave_one_out(
    eigenvalues: np.ndarray, vectors: np.ndarray, projections: np.ndarray, y: np.ndarray, rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's residual when it is left out, and 1 − its leverage, at a ridge that makes the residuals small."""
    squares = vectors**2

    def at(ridge: float) -> tuple[np.ndarray, np.ndarray]:
        kept = eigenvalues / (eigenvalues + ridge)
        weights = 1 - 1 / rows - squares @ kept
        # Closer to interpolation, the quotient is rounding error.
        residuals = (y - vectors @ (kept[:, None] * projections)) / np.where(weights > 1e-8, weights, np.nan)[:, None]
        return residuals, weights

    # The tiny ridge is for an exact relation.
    ridges = [eigenvalues[-1] * 1e-6, *np.geomspace(eigenvalues[-1] / 10, eigenvalues[0] * 100, 40)]
    losses = np.array([(at(ridge)[0] ** 2).sum() for ridge in ridges])
    # More rows will reach weaker modes than a wide sample does, so there the smallest good ridge is the nearest guide.
    slack = 1.1 if len(eigenvalues) >= 0.9 * (rows - 1) else 1
    return at(ridges[np.argmax(losses <= slack * np.nanmin(losses))])


def _residual_shape(residuals: np.ndarray, samples: int) -> tuple[float, float]:
    """`Components.targets` and `Components.excess_variance`, from leave-one-out residuals."""
    if not residuals.any():
        return 1.0, 0.0
    residuals = residuals / np.abs(residuals).max()
    moments, losses = residuals.T @ residuals, (residuals**2).sum(1)
    targets = float(np.trace(moments) ** 2 / (moments**2).sum())
    return targets, max(float(losses.var() / losses.mean() ** 2) - 2 / targets, 0) / samples
