"""The converged fit above nonlinear layers, for sizes so large that every input has the same norm.

Here a layer is (size, spectrum, depth, activation), and every spectrum is a list. A unit acts as a linear one of
gain a, plus noise of variance b. The derivatives along the chain are taken from their definitions, by differences.
"""

from typing import NamedTuple

import mpmath as mp

from .spectra import NO_RIDGE, mean, means

SMOOTH = {"tanh": mp.tanh, "erf": mp.erf}
# Without a ridge a bottleneck's gap is about 1e-38. A difference must stay inside it, and the root be finer still.
DIGITS = 100
DIFFERENCE_STEP = mp.mpf("1e-56")
ROOT_TOLERANCE = mp.mpf("1e-60")


class Unit(NamedTuple):
    share: mp.mpf
    gain: mp.mpf
    noise: mp.mpf


class Level(NamedTuple):
    size: mp.mpf
    units: list[Unit]
    depth: float


def shares(spectrum):
    """Each positive eigenvalue, and its share of the spectrum."""
    _, values, weights = spectrum
    return [(mp.mpf(s), w / mp.fsum(weights)) for s, w in zip(values, weights, strict=True) if s]


def normal_rule(step):
    """Points and weights of the trapezoid rule for a standard normal. The steps used below give over 20 digits."""
    count = int(10 / step) + 1
    return [(j * step, step * mp.npdf(j * step)) for j in range(-count, count + 1)]


def moments(activation, bias, deviation):
    """E[φ], E[φ′] and E[φ²] at y ~ N(bias, deviation²)."""
    if activation == "relu":
        t = bias / deviation
        cdf = mp.ncdf(t)
        pdf = mp.npdf(t)
        return deviation * (t * cdf + pdf), cdf, deviation**2 * ((1 + t**2) * cdf + t * pdf)

    rule = normal_rule(min(mp.mpf(0.2), 0.1 / deviation))
    outputs = [(x, weight, SMOOTH[activation](bias + deviation * x)) for x, weight in rule]
    average = mp.fsum(weight * output for _, weight, output in outputs)
    slope = mp.fsum(weight * x * output for x, weight, output in outputs) / deviation  # Stein's lemma
    square = mp.fsum(weight * output**2 for _, weight, output in outputs)
    return average, slope, square


def activate(activation, spectrum, r, rho):
    """A layer's units, and the variance r and squared mean ρ of its outputs, from those of its inputs.

    A unit whose weights have the variance s sees y ~ N(β, sr), and its bias is β ~ N(0, sρ).
    """
    # An odd activation leaves a mean of the size of rounding.
    centred = rho < r * NO_RIDGE
    biases = [(0, 1)] if centred else normal_rule(min(mp.mpf(0.2), 0.08 * mp.sqrt(r / rho)))
    units = []
    r_above = 0
    rho_above = 0
    for s, share in shares(spectrum):
        for x, weight in biases:
            average, slope, square = moments(activation, x * mp.sqrt(s * rho), mp.sqrt(s * r))
            variance = square - average**2
            gain = s * slope**2
            units.append(Unit(share * weight, gain, variance - gain * r))
            r_above += share * weight * variance
            rho_above += share * weight * average**2
    return units, r_above, rho_above


def levels_of(spectrum, layers):
    """One level for a linear layer of any depth, and one for each repeat of a nonlinear layer."""
    r = mp.fdot(shares(spectrum))
    rho = 0
    levels = []
    for size, weights, depth, activation in layers:
        if activation is None:
            levels.append(Level(size, [Unit(share, s, 0) for s, share in shares(weights)], depth))
            growth = mp.fdot(shares(weights)) ** depth
            r *= growth
            rho *= growth
        else:
            for _ in range(depth):
                units, r, rho = activate(activation, weights, r, rho)
                levels.append(Level(size, units, 1))
    return levels


def level_kappa(units, values, target):
    """The κ with E[a/(x+κ)] = target, or None if it is not positive.

    The reciprocal of the left side is concave, so Newton's method climbs to the root from 0.
    """
    kappa = 0
    while True:
        terms = [unit.share * unit.gain / (x + kappa) for unit, x in zip(units, values, strict=True)]
        total = mp.fsum(terms)
        if kappa == 0 and total <= target:
            return None
        slope = mp.fsum(term / (x + kappa) for term, x in zip(terms, values, strict=True))
        step = (total / target - 1) * total / slope
        kappa += step
        # Convergence is quadratic, so the last step doubles these digits.
        if abs(step) < kappa * mp.mpf("1e-35"):
            return kappa


def climb(p, dim, spectrum, levels, kappa):
    """ζ and q at the top, from the input's κ. None if some level cannot hold that many degrees of freedom.

    At each level x = a + b/q, E[a/(x+κ)] = ζ/α, ζ′ = α·df(κ) and q′ = q·(κ·df)^m.
    """
    df = mean(spectrum, kappa, 1)
    zeta = dim / p * df
    q = kappa * df
    for size, units, depth in levels:
        values = [unit.gain + unit.noise / q for unit in units]
        kappa = level_kappa(units, values, zeta * p / size)
        if kappa is None:
            return None
        df = mp.fsum(unit.share * x / (x + kappa) for unit, x in zip(units, values, strict=True))
        zeta = size / p * df
        q *= (kappa * df) ** depth
    return zeta, q


@mp.workdps(DIGITS)
def nonlinear(p, dim, spectrum, layers, ridge=0, noise=0, prior=1, teacher=None):
    """The errors and their parts."""
    p = mp.mpf(p)
    ridge = mp.mpf(ridge) or NO_RIDGE
    levels = levels_of(spectrum, layers)

    def top(log_kappa):
        return climb(p, dim, spectrum, levels, mp.exp(log_kappa))

    def implied_ridge(zeta, q):
        return q * (1 - zeta) / zeta

    low = mp.mpf(-128)
    high = mp.mpf(128)
    while high - low > ROOT_TOLERANCE:
        middle = (low + high) / 2
        state = top(middle)
        if state is None or implied_ridge(*state) < ridge:
            low = middle
        else:
            high = middle

    # u = d log(q/ζ)/d log κ₀ − 1,  z = −dζ/d log κ₀,  v = ζ(1+u) − z
    zeta, q = top(high)
    zeta_above, q_above = top(high + DIFFERENCE_STEP)
    zeta_below, q_below = top(high - DIFFERENCE_STEP)
    u = mp.log(q_above / zeta_above * zeta_below / q_below) / (2 * DIFFERENCE_STEP) - 1
    z = (zeta_below - zeta_above) / (2 * DIFFERENCE_STEP)
    v = zeta * (1 + u) - z

    kappa = mp.exp(high)
    first, second = means(spectrum, kappa, teacher)
    residual = kappa * first
    bias = kappa * (first - second)
    denominator = (1 - zeta) * (1 + u) + z
    signal = (u * residual + bias) / denominator
    error = signal + v * noise / denominator

    g = dim / p * mean(spectrum, kappa, 2)
    parts = {"bias": bias, "samples": bias * g / (1 - g), "features": (residual - bias) * u / (1 + u)}
    parts["samples_features"] = signal - sum(parts.values())
    parts["noise"] = noise * g / (1 - g)
    parts["noise_features"] = error - sum(parts.values())
    return parts | {
        "excess_error": error,
        "gibbs_error": error + prior * q,
        "train_error": (1 - zeta) ** 2 * (error + noise),
        "zeta": zeta,
    }
