"""Curves of ReLU networks, from `predict` and from `simulate`."""

import warnings
from collections.abc import Iterator

import jax
import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

import jlc
from benchmarks.baselines import NOISE, RIDGE
from benchmarks.harness import Row, difference, first_call, race


class ReluNetwork:
    """The same equations in SciPy: Brent's method in log κ₀, and in log κ inside each layer of unequal units."""

    def __init__(self, values: np.ndarray, width: float, depth: int, scale: float = 2) -> None:
        self.values, self.width, self.layers = values, width, []
        variance, squared_mean = values.mean(), 0.0
        for _ in range(depth):
            ratio = np.sqrt(squared_mean / variance)
            z = np.linspace(-8, 8, 1 + 2 * int(np.ceil(8 / min(0.3, 0.2 / ratio)))) if ratio else np.zeros(1)
            weights, t = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum(), z * ratio
            slope, density = ndtr(t), np.exp(-(t**2) / 2) / np.sqrt(2 * np.pi)
            mean = t * slope + density
            spread = slope + t * mean - mean**2
            self.layers.append((weights, scale * slope**2, scale * variance * np.maximum(spread - slope**2, 1e-300)))
            variance, squared_mean = scale * variance * (weights @ spread), scale * variance * (weights @ mean**2)

    def shoot(self, log_kappa: float) -> tuple[float, float, list[tuple[float, float, float]]]:
        """The top's degrees of freedom and q, and each layer's κ with the two numbers that it received."""
        kappa, steps = np.exp(log_kappa), []
        used = (self.values / (self.values + kappa)).sum()
        q = kappa * used / self.values.size
        for weights, a, b in self.layers:
            x, share = a + b / q, used / self.width
            if weights @ (a / x) <= share:
                return np.inf, 0.0, steps
            own = weights @ a / share
            if a.size == 1:
                own -= x[0]
            else:
                own = np.exp(brentq(_unused, -700, np.log(own), (weights * a, x, share), xtol=1e-12))
            steps.append((own, used, q))
            df = weights @ (x / (x + own))
            used, q = self.width * df, q * own * df
        return used, q, steps

    def excess_error(self, p: float) -> float:
        def residual(log_kappa: float) -> float:
            used, q, _ = self.shoot(log_kappa)
            return q * max(p / used - 1, 0) - RIDGE

        log_kappa = brentq(residual, np.log(self.values.min()) - 20, np.log(self.values.sum()) + 20, xtol=1e-12)
        (top, _, steps), kappa = self.shoot(log_kappa), np.exp(log_kappa)
        learned = self.values / (self.values + kappa)
        u, z, v, alpha = 0.0, learned @ (1 - learned) / p, learned @ learned / p, self.width / p
        for (weights, a, b), (own, used, q) in zip(self.layers, steps, strict=True):
            x, zeta = a + b / q, used / p
            squared, pull = weights / (x + own) ** 2, a * z / zeta + (1 + u) * b / q
            gamma = squared @ (a * pull) / (own * (squared @ a))
            u, z = u + gamma, alpha * own * (squared @ (pull + gamma * x))
            v = alpha * (own * (squared @ a) * v / zeta + (1 + u) * (squared @ x**2))
        remainder, bias = kappa * learned.mean(), kappa * (learned * (1 - learned)).mean()
        return (u * remainder + bias + v * NOISE) / ((1 - top / p) * (1 + u) + z)


def _unused(log_kappa: float, weights: np.ndarray, x: np.ndarray, share: float) -> float:
    return weights @ (1 / (x + np.exp(log_kappa))) - share


def run(dim: int = 10_000, points: int = 200) -> Iterator[Row]:
    values, sizes = np.arange(1.0, dim + 1) ** -0.5, np.geomspace(10, dim / 2, points)
    values /= values.mean()
    task, width = jlc.Task(dim, jlc.Empirical(values), noise_variance=NOISE), dim / 5

    def ours(depth: int) -> jax.Array:
        model = jlc.RandomFeatures([jlc.Layer(width, jlc.Isotropic(2), depth, "relu")], RIDGE)
        return jlc.predict(task, model, sizes).excess_error

    def scipy() -> list[float]:
        return list(map(ReluNetwork(values, width, 3).excess_error, sizes))

    cold, result = first_call(lambda: ours(3))
    warm, baseline = race(lambda: ours(3), scipy, rounds=3)
    case = f"Curve of {points} sizes, three ReLU layers, {dim:,} eigenvalues"
    yield Row(case, "nested `brentq`", warm, baseline, "s", cold, difference(result, scipy()))
    # So deep a network is past the theory's reach here, and only its compilation is of interest.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        deep, _ = first_call(lambda: ours(30))
    yield Row("Its first call at depth 30", "depth 3", deep, cold)

    small = jlc.Task(200, noise_variance=NOISE)
    network = jlc.RandomFeatures([jlc.Layer(400, jlc.Isotropic(2), 3, "relu")], 0.1)

    def simulated(counts: np.ndarray) -> jax.Array:
        return jlc.simulate(jax.random.key(0), small, network, counts, trials=10).excess_error

    curve = np.arange(8, 801, 8)
    cold, _ = first_call(lambda: simulated(curve))
    simulated(curve[-1:])
    whole, one = race(lambda: simulated(curve), lambda: simulated(curve[-1:]), rounds=3)
    yield Row("Simulated curve of 100 sizes, three ReLU layers", "its largest size alone", whole, one, "s", cold)
