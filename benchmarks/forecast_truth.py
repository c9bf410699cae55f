"""Real fits, and the power law through them, against which forecasts are measured. They use none of jlc."""

import numpy as np
from scipy import optimize
from sklearn.metrics.pairwise import rbf_kernel

SHARES = 10 ** np.arange(-7, 3.01, 0.2)
"""The ridges of the real fits, as shares of `ridge_unit`."""


def ridge_unit(X: np.ndarray, gamma: float | None) -> float:
    """The total variance of the features."""
    return X.var(0).sum() if gamma is None else 1


def _eigenbasis(train: np.ndarray, test: np.ndarray, gamma: float | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centred Gram matrix's eigenvalues and vectors, and the test rows' kernel along those."""
    if gamma is None:
        left, singular, right = np.linalg.svd(train - train.mean(0), full_matrices=False)
        return singular**2, left, (test - train.mean(0)) @ right.T * singular
    gram = rbf_kernel(np.vstack([train, test]), train, gamma=gamma)
    gram -= gram[: len(train)].mean(0)
    gram -= gram.mean(1, keepdims=True)
    values, vectors = np.linalg.eigh(gram[: len(train)])
    return values.clip(0), vectors, gram[len(train) :] @ vectors


def real_fits(X: np.ndarray, y: np.ndarray, size: int, trials: int, gamma: float | None) -> np.ndarray:
    """The mean squared error, error rate and balanced error rate on unseen rows, at each ridge."""
    ridges = SHARES * ridge_unit(X, gamma)
    copies = np.unique(X, axis=0, return_inverse=True)[1].ravel()
    losses = np.zeros((2, len(ridges), y.shape[1]))
    tested = np.zeros(y.shape[1])
    for trial in range(trials):
        train, test = np.split(np.random.default_rng(trial).permutation(len(X)), [size])
        test = test[~np.isin(copies[test], copies[train])][:2000]
        offset = y[train].mean(0)
        labels = y[test].argmax(1)
        values, vectors, inputs = _eigenbasis(X[train], X[test], gamma)
        projections = vectors.T @ (y[train] - offset)
        tested += np.bincount(labels, minlength=y.shape[1])
        readouts = projections[:, None] / (values[:, None] + ridges)[..., None]
        scores = np.tensordot(inputs, readouts, 1) + offset
        of_class = np.eye(y.shape[1])[labels]
        losses[0] += ((scores - y[test, None]) ** 2).mean(2).T @ of_class
        losses[1] += (scores.argmax(2) != labels[:, None]).T @ of_class
    return np.vstack([losses.sum(2) / tested.sum(), (losses[1][:, tested > 0] / tested[tested > 0]).mean(1)])


def power_law(sizes: np.ndarray, errors: np.ndarray, size: int) -> float:
    """The fit of a·n⁻ᵇ + c by least squares with weights n², and with no negative constant, at `size`."""
    fits = []
    for b in np.geomspace(0.02, 4, 200):
        terms = np.column_stack([(sizes / sizes[0]) ** -b, np.ones(len(sizes))])
        (a, c), misfit = optimize.nnls(terms * sizes[:, None], errors * sizes)
        fits.append((misfit, a * (size / sizes[0]) ** -b + c))
    return min(fits)[1]


def rival(X: np.ndarray, y: np.ndarray, size: int, gamma: float | None) -> np.ndarray:
    """Each kind of error and the gain, by a power law through the pilot's own curve, tuned at each size."""
    sizes = np.linspace(0.1 * len(X), 0.8 * len(X), 8).round().astype(int)
    curves = np.array([real_fits(X, y, n, 10, gamma).min(1) for n in sizes]).T
    errors = [power_law(sizes, curve, size) for curve in curves]
    return np.array([*errors, 1 - errors[0] / power_law(sizes, curves[0], len(X))])
