"""Simulated trials in NumPy, in float64, as a careful user would write them."""

import numpy as np


def refit(problem: list[np.ndarray], ridge: float, sizes: np.ndarray, *, gibbs: bool) -> np.ndarray:
    """The excess error, or the Gibbs error, from a new fit at each size through the smaller Gram matrix."""
    inputs, mixing, target, labels = problem
    features, prior, errors = inputs @ mixing, np.sum(mixing**2), []
    outputs = mixing.T if gibbs else mixing.T[:, :0]
    projected = features @ outputs
    for p in sizes:
        rows, wanted = features[:p], labels[:p]
        if ridge == 0 and p >= len(mixing):
            readout, spread = np.linalg.lstsq(rows, wanted)[0], 0.0
        elif p <= rows.shape[1]:
            solved = np.linalg.solve(rows @ rows.T + ridge * np.eye(p), np.column_stack([wanted, projected[:p]]))
            readout, spread = solved[:, 0] @ rows, prior - np.sum(projected[:p] * solved[:, 1:])
        else:
            gram = rows.T @ rows + ridge * np.eye(rows.shape[1])
            solved = np.linalg.solve(gram, np.column_stack([wanted @ rows, outputs]))
            readout, spread = solved[:, 0], ridge * np.sum(outputs * solved[:, 1:])
        errors.append(np.sum((mixing @ readout - target) ** 2) + gibbs * spread)
    return np.array(errors)


def kernel_trial(
    rng: np.random.Generator, task: list[np.ndarray], width: int | None, ridge: float, sizes: np.ndarray, *, gibbs: bool
) -> np.ndarray:
    """Draw a trial of many modes, given their variances, target and noise, and fit anew at each size."""
    variances, target, noise = task
    scale, inputs = np.sqrt(variances), rng.standard_normal((sizes.max(), variances.size))
    labels = inputs @ target + np.sqrt(noise) * rng.standard_normal(len(inputs))
    if width is None:
        features = np.multiply(inputs, scale, out=inputs)
        prior, outputs = variances.sum(), features * scale if gibbs else None
    else:
        mixing = rng.standard_normal((variances.size, width))
        mixing *= scale[:, None] / np.sqrt(width)
        features, metric = inputs @ mixing, mixing.T @ mixing if gibbs else np.zeros((width, width))
        prior = np.trace(metric)
    errors = []
    for p in sizes:
        rows = features[:p]
        inverse = np.linalg.inv(rows @ rows.T + ridge * np.eye(p))
        readout = inverse @ labels[:p] @ rows
        errors.append(np.sum(((scale * readout if width is None else mixing @ readout) - target) ** 2))
        if gibbs:
            explained = outputs[:p] @ outputs[:p].T if width is None else rows @ metric @ rows.T
            errors[-1] += prior - np.sum(inverse * explained)
    return np.array(errors)
