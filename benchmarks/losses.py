"""A logistic curve of 200 sizes at dim 300, against one real fit and against the same equations in SciPy."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtr
from sklearn.linear_model import LogisticRegression

import jlc
from benchmarks.harness import Row, difference, first_call, race

DIM = 300
NOISE = 0.1
RIDGE = 0.01
ROWS = 400
SIZES = np.geomspace(30, 3000, 200)
VALUES = 1 / np.arange(1, DIM + 1)
VALUES /= VALUES.mean()

_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(12)
_GRID = np.arange(-10, 11, 2.0)
_FAN = np.concatenate([3.0 ** np.arange(9), -(3.0 ** np.arange(9))])


def _density(x: np.ndarray) -> np.ndarray:
    return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


def _ridge_half(t: float, p: float) -> tuple[float, ...]:
    """ζ, q, M, N and γ, where t is the logit of the share of the least capacity that is in use. The teacher is 1."""
    df = min(p, DIM) * expit(t)
    kappa = np.exp(brentq(lambda x: np.sum(VALUES / (VALUES + np.exp(x))) - df, -60, 60, xtol=1e-13))
    learned = VALUES / (VALUES + kappa)
    M = np.mean(VALUES * learned)
    return df / p, kappa * df / DIM, M, np.mean(VALUES * (learned - M) ** 2), np.sum(learned**2) / p


def _training_step(h: np.ndarray, V: float) -> tuple[np.ndarray, np.ndarray]:
    """r and −r′, by Newton's method in log r."""
    mirrored = np.minimum(np.maximum(h, -V - h), 600)
    r = np.minimum(np.logaddexp(0, np.log(V) - mirrored), V / 2)
    for _ in range(7):
        miss = np.log(r / V) + np.logaddexp(0, mirrored + r)
        r *= np.exp(-miss / (1 + r * expit(mirrored + r)))
    curvature = r * expit(mirrored + r)
    return np.where(2 * h < -V, V - r, r), curvature / (1 + curvature)


def _equations(x: np.ndarray, p: float) -> tuple[np.ndarray, float]:
    """The residuals in t, log c and log σ, and the error rate. The two classes are alike, so one stands for both."""
    zeta, q, M, N, gamma = _ridge_half(x[0], p)
    c, sigma = np.exp(x[1:])
    V = q / RIDGE
    deviation = np.hypot(c, sigma)
    blur = np.sqrt((sigma / deviation) ** 2 + NOISE)
    bends = np.concatenate([_FAN, np.log1p(V) + _FAN, _FAN - V - np.log1p(V), [0, -V / 2]])
    edges = np.unique(np.concatenate([_GRID, _GRID * blur * deviation / c, bends / deviation]).clip(-10, 10))
    half_width = np.diff(edges)[:, None] / 2
    z = (edges[:-1, None] + half_width * (1 + _POINTS)).ravel()
    normal = 2 * (half_width * _WEIGHTS).ravel() * _density(z)
    tilt = c * z / (deviation * blur)
    weights = normal * ndtr(tilt)
    r, slope = _training_step(deviation * z, V)
    a = (normal * _density(tilt)) @ r / (blur * zeta)
    new_zeta = weights @ slope
    new_sigma = np.sqrt(a * a * N + gamma * (weights @ r**2) / zeta**2)
    ratios = [new_zeta * (1 - zeta) / (zeta * (1 - new_zeta)), a * M / c, new_sigma / sigma]
    return np.log(ratios), weights @ (z < 0)


def scipy_error_rate(p: float) -> float:
    """Implicit Euler steps with a Jacobian of differences, from the squared loss's ζ."""

    def log_ridge_ratio(t: float) -> float:
        zeta, q, *_ = _ridge_half(t, p)
        return np.log(q * (1 - zeta) / (zeta * RIDGE))

    t = min(brentq(log_ridge_ratio, -20, 20), 2)
    _, _, M, N, gamma = _ridge_half(t, p)
    x = np.array([t, np.log(M), np.log(gamma + N) / 2])
    for _ in range(100):
        residuals, rate = _equations(x, p)
        jacobian = np.column_stack([_equations(x + 1e-6 * unit, p)[0] - residuals for unit in np.eye(3)]) / 1e-6
        damping = 0.1 * min(abs(residuals).max(), 1) + 2 * max(np.linalg.eigvals(jacobian).real.max(), 0)
        step = np.linalg.solve(damping * np.eye(3) - jacobian, residuals)
        if abs(step).max() < 1e-7:
            return rate
        x += step / max(abs(step).max() / 2, 1)
    raise ArithmeticError(f"no root at {p} samples")


def run() -> Iterator[Row]:
    task = jlc.Task(DIM, jlc.Empirical(VALUES), 1, NOISE).binary()
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, DIM)) * np.sqrt(VALUES / DIM)
    y = X.sum(1) + np.sqrt(NOISE) * rng.standard_normal(ROWS) > 0

    def curve() -> np.ndarray:
        return np.asarray(jlc.predict(task, jlc.Linear(RIDGE, loss="logistic"), SIZES).error_rate)

    def scipy_curve() -> list[float]:
        return [scipy_error_rate(p) for p in SIZES]

    def real_fit() -> None:
        LogisticRegression(C=1 / RIDGE, fit_intercept=False).fit(X, y)

    cold, rates = first_call(curve)
    ours, scipy, fit = race(curve, scipy_curve, real_fit, rounds=3)
    case = "Logistic curve of 200 sizes, dim 300"
    yield Row(case, "The same equations in SciPy", ours, scipy, "s", cold, difference(rates, scipy_curve()))
    yield Row("The same, a point", "One scikit-learn fit of 400 rows", ours / SIZES.size, fit)
