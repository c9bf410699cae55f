"""The same jobs in NumPy and SciPy, in float64, as a careful user would write them."""

import numpy as np
from scipy.optimize import brentq
from scipy.optimize.elementwise import find_root

import jlc

NOISE, RIDGE = 0.1, 1e-3


class Kernel:
    """Eigenvalues j^−1.5 and target power j^−2."""

    def __init__(self, count: int) -> None:
        j = np.arange(1.0, count + 1)
        self.values, self.power = j**-1.5, j**-2

    def task(self) -> jlc.Task:
        return jlc.Task.from_kernel(self.values, self.power, NOISE).compress()

    def linear_kappa(self, sizes: np.ndarray) -> np.ndarray:
        """κ of a linear model at all sizes at once. The error is not computed."""

        def residual(log_kappa: np.ndarray, p: np.ndarray) -> np.ndarray:
            kappa = np.exp(log_kappa)
            return (self.values / (self.values + kappa[..., None])).sum(-1) + RIDGE / kappa - p

        bracket = np.log(RIDGE / sizes), np.log((self.values.sum() + RIDGE) / sizes)
        return np.exp(find_root(residual, bracket, args=(sizes,)).x)

    def kappa(self, p: float, widths: list[float]) -> float:
        """κ of a random-feature model at one point, by Brent's method in log κ."""

        def residual(log_kappa: float) -> float:
            kappa = np.exp(log_kappa)
            used = (self.values / (self.values + kappa)).sum()
            product = max(p - used, 0)
            for width in widths:
                product *= max(1 - used / width, 0)
            return product - RIDGE / kappa

        return float(np.exp(brentq(residual, np.log(RIDGE / p), np.log(10.0), xtol=1e-12)))

    def errors(self, p: float, widths: list[float], prior: float = 1) -> tuple[float, float]:
        """The excess and Gibbs errors at one point."""
        kappa = self.kappa(p, widths)
        learned = self.values / (self.values + kappa)
        used, missed = learned.sum(), 1 - learned
        mu, zeta = learned @ missed / used, used / p
        of_layers = sum(used / (width - used) for width in widths)
        load = of_layers + 1 / mu - 1
        signal = of_layers * (self.power @ missed) + self.power @ missed**2 / mu
        excess = (signal + load * zeta * NOISE) / (1 + load * (1 - zeta))
        return excess, excess + prior * RIDGE * zeta / (1 - zeta)
