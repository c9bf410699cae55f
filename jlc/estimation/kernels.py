"""Kernels between real rows, as scikit-learn defines them."""

from typing import NamedTuple

import numpy as np

from jlc.runtime.wording import argument

PRECOMPUTED = "precomputed"
DISTANCES = {"rbf": "sqeuclidean", "laplacian": "cityblock"}
"""Each of these kernels is exp(−gamma·distance)."""
MOST_ROWS = 2000
"""An estimate for a kernel uses no more, since its work is their cube."""
_ROUNDING = 1e-5
"""Of a Gram matrix, which may have been computed in float32."""


class Kernel(NamedTuple):
    """`gamma` is `None` for a precomputed one, and until it has been chosen."""

    name: str
    gamma: float | None

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        # It takes most of a second to import.
        from sklearn.metrics.pairwise import pairwise_kernels

        # scikit-learn expands ‖x − x′‖², which cancels far from the origin.
        centre = right.mean(0)
        return pairwise_kernels(left - centre, right - centre, metric=self.name, gamma=self.gamma)


def checked_kernel(name: object, gamma: object, X: np.ndarray) -> Kernel | None:
    """From the arguments `kernel` and `gamma`."""
    if name is not None and (not isinstance(name, str) or name not in (*DISTANCES, PRECOMPUTED)):
        raise ValueError(f"kernel must be None, 'rbf', 'laplacian' or 'precomputed', got {name!r:.80}")
    if gamma is not None and name not in DISTANCES:
        raise ValueError(f"gamma is the scale of a kernel, so it needs {argument('kernel', 'rbf')} or 'laplacian'")
    if name == PRECOMPUTED:
        _check_gram(X)
    if gamma is None:
        return None if name is None else Kernel(name, None)
    value = np.asarray(gamma)
    if value.shape or value.dtype.kind not in "iuf" or not 0 < value < np.inf:
        raise ValueError(f"gamma must be one positive number, got {gamma!r:.80}")
    return Kernel(str(name), float(value))


def _check_gram(gram: np.ndarray) -> None:
    if gram.shape[0] != gram.shape[1]:
        raise ValueError(f"a precomputed kernel needs the square Gram matrix as X, got shape {gram.shape}")
    asymmetry = np.abs(gram - gram.T)
    if asymmetry.max() > _ROUNDING * np.abs(gram).max():
        i, j = np.unravel_index(asymmetry.argmax(), gram.shape)
        raise ValueError(
            f"a precomputed kernel must be symmetric, but X[{i}, {j}] is {gram[i, j]:g} and X[{j}, {i}] is "
            f"{gram[j, i]:g}"
        )
    try:
        np.linalg.cholesky(gram + _ROUNDING * np.abs(gram).max() * len(gram) ** 0.5 * np.eye(len(gram)))
    except np.linalg.LinAlgError:
        raise ValueError(
            "a precomputed kernel must be positive semi-definite, but X has a clearly negative eigenvalue: "
            "pass similarities, and not distances"
        ) from None


def centred(gram: np.ndarray, training: np.ndarray) -> np.ndarray:
    """The kernel between some rows and the training rows, less the training rows' mean feature."""
    means = training.mean(0)
    return gram - gram.mean(1, keepdims=True) - means + means.mean()
