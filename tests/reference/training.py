"""Errors during training above linear layers, as contour integrals of the converged fit over a complex ridge.

Nothing is capped or compressed, and the learning rate is taken to be stable.
"""

from typing import NamedTuple

import mpmath as mp

from .spectra import mean, means, rank, solve_kappa

NODES = 24  # for each half of a contour, which gives over 20 digits


class Fit(NamedTuple):
    """The converged fit at z = λ/p: D = pζ, k = z/(1−ζ), and R = E[w²sκ₀/(s+κ₀)]."""

    z: mp.mpc
    df: mp.mpc
    zeta: mp.mpc
    k: mp.mpc
    residual: mp.mpc


class Fits:
    """Solves n·df(κ) = D in every factor, and zD = (1−ζ)·∏(κ·df)^m, on the branch that is positive for z > 0.

    The unknowns are each log κ, and u with D = sigmoid(u) times the least capacity.
    """

    def __init__(self, p, factors, teacher):
        self.p = p
        self.factors = factors
        self.teacher = teacher
        self.least = min([p] + [mp.mpf(size) * rank(spectrum) for size, spectrum, _ in factors])

        # At u = 0 the equations give z.
        df = self.least / 2
        kappas = [solve_kappa(spectrum, df / size) for size, spectrum, _ in factors]
        q = mp.fprod((kappa * df / size) ** depth for kappa, (size, _, depth) in zip(kappas, factors, strict=True))
        self.roots = {mp.log(q * (1 - df / p) / df): (0, [mp.log(kappa) for kappa in kappas])}

    def newton_step(self, z, u, log_kappas):
        """The changes of u and of each log κ. Each factor's equation compares the log odds of its two sides."""
        df = self.least / (1 + mp.exp(-u))
        df_slope = 1 - df / self.least  # d log D/du
        mismatch = mp.log(z * df) - mp.log(1 - df / self.p)
        slope = df_slope / (1 - df / self.p)
        responses = []
        for log_kappa, (size, spectrum, depth) in zip(log_kappas, self.factors, strict=True):
            first, second = means(spectrum, mp.exp(log_kappa))
            mu = 1 - second / first
            filled = first / rank(spectrum)
            wanted = df / (mp.mpf(size) * rank(spectrum))
            # To first order this factor's log κ moves by offset − rate·du.
            offset = mp.log(filled / (1 - filled) * (1 - wanted) / wanted) * (1 - filled) / mu
            rate = df_slope / (1 - wanted) * (1 - filled) / mu
            responses.append((offset, rate))
            mismatch -= depth * (mp.log(mp.exp(log_kappa) * first) + (1 - mu) * offset)
            slope += depth * (1 - mu) * rate
        du = -mismatch / slope
        return du, [offset - rate * du for offset, rate in responses]

    def newton(self, log_z, u, log_kappas):
        """The root near a start, or None if the start is too far to be sure of its branch."""
        allowed = 0.5
        while allowed > 1e-25:
            du, steps = self.newton_step(mp.exp(log_z), u, log_kappas)
            size = max(abs(step) for step in [du, *steps])
            if size > allowed:
                return None
            u += du
            log_kappas = [log_kappa + step for log_kappa, step in zip(log_kappas, steps, strict=True)]
            allowed = size / 2
        return u, log_kappas

    def root(self, log_z):
        """Follow the root from the nearest one known, halving the distance where need be."""
        known = min(self.roots, key=lambda other: abs(complex(other) - complex(log_z)))
        while (found := self.newton(log_z, *self.roots[known])) is None:
            assert abs(log_z - known) > 1e-15, "the path met a branch point"
            known = (known + log_z) / 2
            self.root(known)
        self.roots[log_z] = found
        return found

    def at(self, z):
        if z.imag < 0:
            return conjugate(self.at(mp.conj(z)))
        u, log_kappas = self.root(mp.log(z))
        assert all(0 < log_kappa.imag < mp.arg(z) + 1e-20 for log_kappa in log_kappas)
        df = self.least / (1 + mp.exp(-u))
        zeta = df / self.p
        kappa = mp.exp(log_kappas[0])
        _, spectrum, _ = self.factors[0]
        return Fit(z, df, zeta, z / (1 - zeta), kappa * mean(spectrum, kappa, 1, self.teacher))


def conjugate(fit):
    return Fit(*map(mp.conj, fit))


def talbot(n):
    """The upper half of Talbot's contour with Weideman's constants: each σ, and its weight ω·e^σ."""

    def contour(theta):
        return 2 * n * (-0.6122 + 0.5017 * theta * mp.cot(0.6407 * theta) + 0.2645j * theta)

    angles = [mp.pi * (j + 0.5) / n for j in range(n)]
    return [(contour(theta), mp.exp(contour(theta)) * mp.diff(contour, theta) / (2j * n)) for theta in angles]


def power_rule(steps, n):
    """Nodes x and weights c with m^K = 2 Re Σ c/(x − m) on [−1, 1], for a whole number of steps K."""
    if steps < 2 * NODES:
        circle = [2 * mp.expjpi(mp.mpf(j + 0.5) / (2 * n)) for j in range(2 * n)]
        return [(x, x ** (steps + 1) / (4 * n)) for x in circle]
    right = [(mp.exp(sigma / steps), weight * mp.exp(sigma / steps) / steps) for sigma, weight in talbot(n)]
    left = [(-x, -mp.cospi(steps) * c) for x, c in right]
    return right + left


def mixture_errors(fits, rule, noise):
    """The excess and training errors of Σ W·(the ridge fit at z), over the nodes of `rule(n)` and their conjugates.

        E(z,z′) = [k′R − kR′ + η²(k′ζ′ − kζ)]/(z′ − z)
        error = ΣΣ WW′·E        train_error = ΣΣ WW′·(1−ζ)(1−ζ′)(E + η²)

    The two sums use different rules, so that z′ is never z.
    """
    outer = [(fits.at(z), weight) for z, weight in rule(NODES)]
    inner = [(fits.at(z), weight) for z, weight in rule(NODES + 1)]
    inner += [(conjugate(fit), mp.conj(weight)) for fit, weight in inner]
    error = 0
    train_error = 0
    for one, weight in outer:
        for other, other_weight in inner:
            signal = other.k * one.residual - one.k * other.residual
            product = (signal + noise * (other.k * other.zeta - one.k * one.zeta)) / (other.z - one.z)
            error += weight * other_weight * product
            train_error += weight * other_weight * (1 - one.zeta) * (1 - other.zeta) * (product + noise)
    return 2 * error.real, 2 * train_error.real


def divided(function, *fits):
    """The divided difference in z."""
    if len(fits) == 1:
        return function(fits[0])
    return (divided(function, *fits[1:]) - divided(function, *fits[:-1])) / (fits[-1].z - fits[0].z)


def batch_sums(fits, steps, rate, batch, decay, noise):
    """The training error with batches of b, which is 2 Re Σ cP, and 2 Re Σ cP·(kDζ)[z₊,z₋]/(b+1).

    With d = γδ, β = 1 + 1/b, G = (R + η²)/k, and square brackets for divided differences:

        F = {(1 − 2d − d²/(x−1))·G[z₊,z₋] − 2d(1 + d/(x−1))·x·G[z₁,z₊,z₋]/γ}/(βγ²)
        P = F/(1 + (zD)[z₊,z₋]/(b+1))
    """
    d = rate * decay
    beta = 1 + 1 / mp.mpf(batch)

    def g(fit):
        return (fit.residual + noise) / fit.k

    train_error = 0
    correction = 0
    for x, c in power_rule(steps, NODES):
        offset = x - 1 + 2 * d - d**2
        r = (1 - d + mp.sqrt((1 - d) ** 2 + beta * offset)) / beta
        pair = fits.at(offset / (beta * rate * r)), fits.at(-r / rate)
        forcing = (1 - 2 * d - d**2 / (x - 1)) * divided(g, *pair)
        if d:
            forcing -= 2 * d * (1 + d / (x - 1)) * x * divided(g, fits.at(decay + (x - 1) / rate), *pair) / rate
        feedback = divided(lambda fit: fit.z * fit.df, *pair) / (batch + 1)
        term = c * forcing / (beta * rate**2) / (1 + feedback)
        train_error += term
        correction += term * divided(lambda fit: fit.k * fit.df * fit.zeta, *pair) / (batch + 1)
    return 2 * train_error.real, 2 * correction.real


def trained(
    p, dim, spectrum, layers=(), ridge=0, noise=0, teacher=None, *, time=None, steps=None, rate=None, batch=None
):
    """The errors after a `time` of gradient flow, or after `steps` of descent. An infinite `p` is one pass."""
    p = mp.mpf(p)
    decay = ridge / p
    fits = Fits(p, [(dim, spectrum, 1), *layers], teacher)

    def rule(n):
        if time is not None:
            return [(decay + sigma / time, weight / sigma) for sigma, weight in talbot(n)]
        return [(decay + (x - 1) / rate, c / (x - 1)) for x, c in power_rule(steps, n)]

    error, train_error = mixture_errors(fits, rule, noise)
    if batch is not None:
        generalisation_gap = error - train_error
        train_error, correction = batch_sums(fits, steps, mp.mpf(rate), batch, decay, noise)
        error = train_error + generalisation_gap - correction
    return {"excess_error": error, "train_error": train_error}
