"""Exact leave-one-out errors of ridge regression with an intercept, from one factorisation."""

from typing import NamedTuple

import numpy as np


class LeaveOneOut(NamedTuple):
    """The fits to all rows but one, at any ridge. In a long table only some rows, evenly spaced, are left out."""

    n_rows: int
    indices: np.ndarray
    """The rows that are left out in turn."""
    eigenvalues: np.ndarray
    """The nonzero ones of the centred K = XXᵀ, largest first."""
    vectors: np.ndarray
    """The entries of K's eigenvectors at those rows."""
    projections: np.ndarray
    """Of the centred targets, on each eigenvector."""
    targets: np.ndarray
    """The centred targets of those rows."""

    def kept(self, ridge: float) -> np.ndarray:
        """The share of each projection that the fit keeps."""
        return self.eigenvalues / (self.eigenvalues + ridge)

    def freedom(self, ridge: float) -> np.ndarray:
        """1 − each row's leverage. It is NaN so close to interpolation that it would be rounding error."""
        free = 1 - 1 / self.n_rows - np.einsum("ik,ik,k->i", self.vectors, self.vectors, self.kept(ridge))
        return np.where(free > 1e-8, free, np.nan)

    def residuals(self, ridge: float) -> np.ndarray:
        fitted = self.vectors @ (self.kept(ridge)[:, None] * self.projections)
        return (self.targets - fitted) / self.freedom(ridge)[:, None]

    def losses(self, ridge: float) -> np.ndarray:
        """Each row's squared error, averaged over targets."""
        return (self.residuals(ridge) ** 2).mean(1)

    def with_gcv(self, ridge: float) -> tuple[float, float]:
        """The error, and that of generalised cross-validation, which gives all rows the mean leverage."""
        losses, free = self.losses(ridge), self.freedom(ridge)
        return float(losses.mean()), float((losses * free**2).mean() / free.mean() ** 2)

    def leverage_excess(self, ridge: float) -> float:
        """By what share the error exceeds that of rows whose leverages say nothing of their errors.

        Rows of high leverage are often the worst fitted. That excess shrinks with the leverages, as rows are added.
        """
        losses = self.losses(ridge)
        free = self.freedom(ridge)
        # Only a scatter of the leverages beyond that of Gaussian rows counts.
        gaussian = 2 * (self.kept(ridge) ** 2).sum() / self.n_rows**2
        if free.var() <= 1.5 * gaussian or not losses.any():
            return 0.0
        return float((losses.mean() * free.mean() / (losses * free).mean() - 1) * (1 - 1.5 * gaussian / free.var()))

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Rising ridges, four to a decade, and the error at each."""
        low, high = self.eigenvalues[-1] / 10, self.eigenvalues[0] * 100
        # The tiny ridge is for an exact relation.
        ridges = np.append(low * 1e-5, np.geomspace(low, high, int(4 * np.log10(high / low))))
        errors = np.array([self.losses(ridge).mean() for ridge in ridges])
        return ridges[np.isfinite(errors)], errors[np.isfinite(errors)]
