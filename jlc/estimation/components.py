"""The principal components of centred rows, and the target's power along each: all that the estimate uses."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jlc.estimation.kernels import centred
from jlc.estimation.leave_one_out import LeaveOneOut
from jlc.estimation.rows import Rows
from jlc.runtime.hardware import host_memory, require_memory

_BLOCK = 4096
KERNEL_DIM = 10**6
"""It stands for a kernel's infinite rank."""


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
    left_out: LeaveOneOut
    best_ridge: float
    """The ridge of the least leave-one-out error."""

    def unseen(self) -> float:
        """From 0 if the rows reach the end of the spectrum, to 1 if they reach no more than half of it."""
        return float(np.clip(2 - 2 * self.samples / self.dim, 0, 1))


class _Factors(NamedTuple):
    left_out: LeaveOneOut
    remainder: float
    columns: int


def principal_components(rows: Rows) -> Components:
    """Of rows that are distinct."""
    y = rows.y - rows.y.mean(0)
    left_out, remainder, columns = _of_columns(rows.X, y) if rows.kernel is None else _of_kernel(rows, y)
    eigenvalues = left_out.eigenvalues
    power = (left_out.projections**2).mean(1)
    samples = len(y) - 1
    dim = rank = len(eigenvalues)
    is_wide = rank >= 0.9 * samples
    if is_wide and columns >= samples:
        # The rows limit the rank here. Any small null space comes from rows that coincide, and says nothing new.
        eigenvalues = eigenvalues * (rank / samples)
        power = power * (rank / samples)
        samples = rank
        dim = columns
        remainder = 0.0

    ridges, errors = left_out.curve()
    # More rows will reach weaker modes than a wide sample does, so there the smallest good ridge is the nearest guide.
    guide = ridges[np.argmax(errors <= (1.1 if is_wide else 1) * errors.min())]
    shape = _residual_shape(left_out.residuals(guide), samples)
    return Components(samples, dim, eigenvalues, power, remainder, *shape, left_out, float(ridges[errors.argmin()]))


def _of_columns(X: np.ndarray, y: np.ndarray) -> _Factors:
    """Factorise in blocks along the longer side, so that time is linear in it and memory does not grow."""
    varying = np.ptp(X, axis=0) > 0
    rows = len(X)
    columns = int(varying.sum())
    if not columns:
        raise ValueError("every column of X is constant, so there is nothing to learn from")
    needed = 80.0 * min(rows, columns) ** 2
    require_memory(needed, host_memory(), f"X of shape {X.shape}", "pass a random subset of the rows")
    mean = X.mean(0)
    probes = np.linspace(0, rows - 1, min(rows, max(_BLOCK, columns))).astype(int)

    if rows > columns:
        factor = _triangle(np.hstack([(X[part] - mean)[:, varying], y[part]]) for part in _blocks(rows, columns))
        left, singular, right = np.linalg.svd(factor[:, :columns], full_matrices=False)
        rank = _rank(singular, X)
        rotated = factor[:, columns:]
        vectors = (X[probes] - mean)[:, varying] @ right[:rank].T / singular[:rank]
    else:
        factor = _triangle((X[:, part] - mean[part]).T[varying[part]] for part in _blocks(X.shape[1], rows))
        left, singular, _ = np.linalg.svd(factor.T, full_matrices=False)
        rank = _rank(singular, X)
        rotated = y
        vectors = left[:, :rank]
    projections = left[:, :rank].T @ rotated
    remainder = float(((rotated - left[:, :rank] @ projections) ** 2).mean(1).sum())
    return _Factors(
        LeaveOneOut(rows, probes, singular[:rank] ** 2, vectors, projections, y[probes]), remainder, columns
    )


def _of_kernel(rows: Rows, y: np.ndarray) -> _Factors:
    """Negative eigenvalues show how large the rounding of the Gram matrix is."""
    indices = np.arange(len(y))
    gram = rows.gram(indices, indices)
    values, vectors = np.linalg.eigh(centred(gram, gram))
    kept = np.flatnonzero(values > max(1e-12 * values[-1], 1e-13 * np.abs(gram).max(), -2 * values[0]))[::-1]
    if not kept.size:
        raise ValueError("the kernel is the same for all rows, so there is nothing to learn from")
    kept = kept[: len(y) - 1]
    projections = vectors[:, kept].T @ y
    remainder = float(((y - vectors[:, kept] @ projections) ** 2).mean(1).sum())
    left_out = LeaveOneOut(len(y), indices, values[kept], vectors[:, kept], projections, y)
    return _Factors(left_out, remainder, KERNEL_DIM)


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


def _residual_shape(residuals: np.ndarray, samples: int) -> tuple[float, float]:
    """`Components.targets` and `Components.excess_variance`, from leave-one-out residuals."""
    if not residuals.any():
        return 1.0, 0.0
    residuals = residuals / np.abs(residuals).max()
    moments, losses = residuals.T @ residuals, (residuals**2).sum(1)
    targets = float(np.trace(moments) ** 2 / (moments**2).sum())
    return targets, max(float(losses.var() / losses.mean() ** 2) - 2 / targets, 0) / samples
