"""The errors of a fit above linear layers, on a test distribution that differs from training's."""

import mpmath as mp

from .spectra import mean


def shifted(fit, p, dim, spectrum, layers, noise, prior, teacher, covariance, test_teacher=None):
    """The excess and Gibbs errors of `fit`, from `fixed`, or from `learned` with no `layers`.

    `covariance` is the test covariance Σ′ over the listed eigenvalues, as a matrix or its diagonal s′. With
    f = κ₀/(s+κ₀), Δ the change of teacher, E the test error in training's distribution, and h the layers' Σ m(1−μ)/μ:

        error′ = (fw+Δ)ᵀΣ′(fw+Δ)/n₀ + α₀E·E[s′s/(s+κ₀)²] + ‖ŵ‖²/n₀ · E[s′f²]/(df₀·(μ₀ + 1/h))
        q′ = E[s′f]·∏(κ·df)^m
    """
    _, values, weights = spectrum
    kappa, *layer_kappas = fit["kappa"]
    mu, *layer_mus = fit["mu"]
    matrix = mp.matrix(covariance) if isinstance(covariance[0], list) else mp.diag(covariance)
    modes = range(len(values))
    shares = [weight / mp.fsum(weights) for weight in weights]
    missed = [kappa / (s + kappa) for s in values]

    def test_mean(terms):
        """E[s′·term]."""
        return mp.fsum(shares[i] * matrix[i, i] * terms[i] for i in modes)

    missed_power = test_mean([f**2 for f in missed])
    if teacher is None:
        bias = missed_power
    else:
        moved = test_teacher or teacher
        residual = mp.matrix([mp.sqrt(shares[i]) * (missed[i] * teacher[i] - teacher[i] + moved[i]) for i in modes])
        bias = mp.fdot(residual, matrix * residual)

    from_samples = dim * (fit["excess_error"] + noise) / p * test_mean([s / (s + kappa) ** 2 for s in values])

    h = 0
    product = fit.get("prior_scale", 1)
    for (size, _, depth), layer_kappa, layer_mu in zip(layers, layer_kappas, layer_mus, strict=True):
        h += depth * (1 - layer_mu) / layer_mu
        product *= (layer_kappa * fit["zeta"] * p / size) ** depth
    from_layers = fit["norm"] / dim * missed_power / mean(spectrum, kappa, 1) * h / (h * mu + 1)

    error = bias + from_samples + from_layers
    return {"excess_error": error, "gibbs_error": error + prior * test_mean(missed) * product}
