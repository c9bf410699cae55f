"""The excess error at one point of the harder diagrams, by Brent's method in float64."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, hyp2f1

from benchmarks.baselines import NOISE, RIDGE, Kernel

DIM, DECAY = 1000, 1.5


def power_law_error(p: float, width: float) -> float:
    """Data and weights both have a `PowerLaw(DECAY)`. Each κ is a root inside the root for ζ."""

    def mean(kappa: float, power: int) -> float:
        return hyp2f1(power, 1 / DECAY, 1 + 1 / DECAY, -kappa)

    def kappas(used: float) -> list[float]:
        return [np.exp(brentq(lambda x, n=n: mean(np.exp(x), 1) - used / n, -60, 60, xtol=1e-12)) for n in (DIM, width)]

    def residual(logit: float) -> float:
        used = min(p, DIM, width) * expit(logit)
        return np.log(np.prod(kappas(used)) * used * (p - used) / (DIM * width * RIDGE))

    used = min(p, DIM, width) * expit(brentq(residual, -20, 25, xtol=1e-12))
    (kappa, of_layer), zeta = kappas(used), used / p
    mu, layer_mu = (1 - mean(k, 2) / mean(k, 1) for k in (kappa, of_layer))
    load = 1 / mu + 1 / layer_mu - 2
    return (kappa * used / DIM / layer_mu + load * zeta * NOISE) / (1 + load * (1 - zeta))


def learned_error(kernel: Kernel, p: float, width: float) -> float:
    """One learned layer. The unknown is the linear model's κ, which gives the prior's scale C."""

    def solve(log_kappa: float) -> tuple[float, float]:
        kappa = np.exp(log_kappa)
        learned = kernel.values / (kernel.values + kappa)
        used, squares, missed = learned.sum(), learned @ learned, 1 - learned
        if used >= p:
            return -1, np.nan
        error = (p * (kernel.power @ missed**2) + squares * NOISE) / (p - squares)
        norm = (kernel.power / kernel.values) @ learned**2 + (error + NOISE) / p * (learned @ missed) / kappa
        scale = RIDGE / (kappa * (p - used))
        return (1 + (norm / scale - used) / width) / scale - 1, error

    return solve(brentq(lambda x: solve(x)[0], -40, 5, xtol=1e-13))[1]
