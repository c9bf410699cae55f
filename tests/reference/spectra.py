"""Averages over a spectrum, and their inverse."""

import functools

import mpmath as mp

mp.mp.dps = 60
NO_RIDGE = mp.mpf("1e-38")  # stands for the limit λ → 0
FLAT = ("list", [1], [1])
hypergeometric = functools.cache(mp.hyp2f1)  # bisections revisit the same points


def bracket(function, low, high):
    """The zero of an increasing function."""
    low, high = mp.mpf(low), mp.mpf(high)
    while high - low > 0.25:
        middle = (low + high) / 2
        low, high = (low, middle) if function(middle) > 0 else (middle, high)
    return mp.findroot(function, (low, high), solver="anderson", tol=1e-100, maxsteps=60, verify=False)


def mean(spectrum, kappa, power, teacher=None):
    """E[w²(s/(s+κ))^power]."""
    kind, first, second = spectrum
    if kind == "power":
        b = 1 / mp.mpf(first)
        return hypergeometric(power, b, 1 + b, -kappa / second)
    terms = zip(first, second, teacher or [1] * len(first), strict=True)
    return mp.fsum(w * mp.mpf(t) ** 2 * (s / (s + kappa)) ** power for s, w, t in terms) / mp.fsum(second)


def means(spectrum, kappa, teacher=None):
    return mean(spectrum, kappa, 1, teacher), mean(spectrum, kappa, 2, teacher)


def rank(spectrum):
    kind, values, weights = spectrum
    return 1 if kind == "power" else mp.fsum(w for s, w in zip(values, weights, strict=True) if s) / mp.fsum(weights)


def solve_kappa(spectrum, df):
    if spectrum[0] == "list" and len(spectrum[1]) == 1:
        return spectrum[1][0] * (1 / df - 1)
    return mp.exp(bracket(lambda x: mp.log(df / mean(spectrum, mp.exp(x), 1)), -128, 128))
