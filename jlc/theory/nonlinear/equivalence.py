"""Whether Gaussian equivalence can be trusted: a network learns squares of its inputs once it has about d² samples."""

import warnings

import jax
import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, namespace, on_host
from jlc.theory.system import System

TRUSTED_RATIO = 0.1


def equivalence_ratio(system: System) -> Numbers:
    """X = min(p, top width)/d², where 1/d sums E[s²]/(n·E[s]²) over all that lies below the last nonlinear layer."""
    assert system.chain is not None
    numbers = on_host((system.n_samples, system.dim, system.widths, system.depths, system.chain.concentrations))
    xp = namespace(numbers)
    p, dim, widths, depths, concentrations = numbers if xp is np else jax.lax.stop_gradient(numbers)
    index = np.arange(depths.shape[-1])
    last = xp.where((depths > 0) & (np.array(system.chain.links) > 0), index, -1).max(-1, keepdims=True)
    top = index == xp.where(depths > 0, index, 0).max(-1, keepdims=True)
    below = xp.where(index <= last, depths, 0) - (index == last)
    layers = xp.where((below > 0) & (widths < np.inf), concentrations[..., 1:], 0) * below / widths
    inverse = concentrations[..., 0] / dim + layers.sum(-1)
    size = xp.where(last[..., 0] >= 0, xp.minimum(p, xp.where(top, widths, 0).sum(-1)), 0)
    return size * xp.where(size > 0, inverse, 0) ** 2


def warn_if_untrusted(system: System) -> None:
    """Warn the caller of a public function, if the sizes and spectra are concrete."""
    if system.chain is not None:
        warn_of_ratio(equivalence_ratio(system))


def warn_of_ratio(ratio: Numbers) -> None:
    """Say what to do about a concrete ratio that is too high."""
    if is_concrete(ratio) and (high := np.asarray(ratio)[np.asarray(ratio) > TRUSTED_RATIO]).size:
        warnings.warn(
            f"equivalence_ratio reaches {high.max():.3g}, above {TRUSTED_RATIO}: the inputs of a nonlinear layer span "
            "too few directions for so many samples and units, so the prediction can be off by 20% or more. Check it "
            "with simulate, or with measure on real rows",
            RuntimeWarning,
            stacklevel=4,
        )
