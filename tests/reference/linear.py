"""The converged fit above linear layers, fixed or learned."""

import mpmath as mp

from .spectra import NO_RIDGE, bracket, means, rank, solve_kappa


def fixed(p, dim, spectrum, layers=(), ridge=0, noise=0, prior=1, teacher=None):
    """The errors of fixed random features, and their parts."""
    p = mp.mpf(p)
    ridge = mp.mpf(ridge) or NO_RIDGE
    factors = [(dim, spectrum, 1), *layers]
    ceiling = min([1] + [n * rank(s) / p for n, s, _ in factors])

    def state(u):
        zeta = ceiling / (1 + mp.exp(u))
        kappas = [solve_kappa(s, zeta * p / n) for n, s, _ in factors]
        return zeta, kappas, mp.fprod((zeta * k * p / n) ** m for k, (n, _, m) in zip(kappas, factors, strict=True))

    def residual(u):
        zeta, _, q = state(u)
        return mp.log(q * (1 - zeta) / zeta / ridge)

    zeta, kappas, q = state(bracket(residual, -100, 28))
    mus = [1 - mp.fdiv(*means(s, k)[::-1]) for k, (_, s, _) in zip(kappas, factors, strict=True)]
    loads = [m * (1 - mu) / mu for mu, (_, _, m) in zip(mus, factors, strict=True)]
    kappa, load, (first, second) = kappas[0], sum(loads), means(spectrum, kappas[0], teacher)
    bias = kappa * (first - second)
    signal = (load - loads[0]) * kappa * first + bias / mus[0]
    error = (signal + load * zeta * noise) / (1 + load * (1 - zeta))

    g = zeta * (1 - mus[0])
    parts = {"bias": bias, "samples": bias * g / (1 - g), "features": signal / (1 + load) - bias}
    parts["samples_features"] = signal / (1 + load * (1 - zeta)) - sum(parts.values())
    parts["noise"] = noise * g / (1 - g)
    parts["noise_features"] = error - sum(parts.values())
    return parts | {
        "excess_error": error,
        "gibbs_error": error + prior * q,
        "train_error": (1 - zeta) ** 2 * (error + noise),
        "zeta": zeta,
        "kappa": kappas,
        "mu": mus,
        "norm": dim * (second + dim / p * (error + noise) * mp.fsub(*means(spectrum, kappa)) / kappa),
    }


def learned(p, dim, spectrum, layers, near, ridge=0, noise=0, prior=1, teacher=None):
    """The solution whose C lies near `near`."""

    def linear(c):
        return fixed(p, dim, spectrum, (), ridge / mp.exp(c), noise, prior * mp.exp(c), teacher)

    def factors(c):
        fit = linear(c)
        return [1 + (fit["norm"] / (prior * mp.exp(c)) - p * fit["zeta"]) / n for n, _, _ in layers]

    def residual(c):
        return mp.exp(c) - mp.fprod(f**m for f, (_, _, m) in zip(factors(c), layers, strict=True))

    c = mp.findroot(residual, (mp.log(near), mp.log(near) + 1e-6), tol=1e-70)
    assert all(f > 0 for f in factors(c))
    return linear(c) | {"prior_scale": mp.exp(c)}
