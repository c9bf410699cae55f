"""The linear teacher that stands for the labels, as the model's features see them.

A link ψ leaves the teacher E[ψ′]·w. The gain of a saturating unit varies with the norm of each row, by the
variance ε of `nonlinear.equivalence`. That leaves w/√(1+ε), and the share ε/(1+ε) of the signal cannot be learned.

The labels' mean is learned along the features' mean: one more eigenvalue ρ of the Hessian, outside the chain.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide
from jlc.theory.chain.levels import Chain
from jlc.theory.nonlinear.equivalence import gain_variance
from jlc.theory.system import System

_APART = 30
"""The features' mean stands clear of their other directions once ρ is this many times the mean of their eigenvalues."""


class Mean(NamedTuple):
    """The direction of the features' mean."""

    eigenvalue: Array
    """ρ"""
    label: Array
    test_label: Array
    test_gain: Array
    """The factor on the features' mean for test inputs."""
    share: Array
    """Of the labels' squared mean. The rest counts as noise, since a weak mean is lost among the other directions."""

    def learned(self, z: Array) -> Array:
        """The share of the labels' mean that the fit at the ridge z learns."""
        return divide(self.eigenvalue, self.eigenvalue + z, self.eigenvalue > 0)

    def excess(self, learned: Array) -> Array:
        return self.share * (self.test_label - learned * self.label * self.test_gain) ** 2

    def train(self, learned: Array) -> Array:
        return self.share * (self.label * (1 - learned)) ** 2


class Target(NamedTuple):
    """What is left for the chain to learn."""

    teacher: Array
    """A factor on all of its coordinates."""
    unlearnable: Array | float = 0.0
    test_unlearnable: Array | float = 0.0
    gain: Array | float = 1.0
    test_slope: Array | float = 1.0
    """A and S of `shift`."""
    mean: Mean | None = None

    @staticmethod
    def of(system: System, chain: Chain | None = None) -> "Target":
        """Without a `chain` the layers are linear."""
        units = None if chain is None else chain.units
        test_gain = 1.0 if units is None else units.links.test_gain.prod()
        if system.labels is None:
            return Target(system.teacher, gain=test_gain, mean=_mean(system, chain, jnp.zeros(1)))

        variance, label_mean, slope, rest = map(jnp.asarray, system.labels.split)
        epsilon = gain_variance(system)[: len(variance)]
        mean = _mean(system, chain, label_mean)
        lost_mean = label_mean**2 if mean is None else label_mean**2 * (1 - mean.share)
        unlearnable = rest + lost_mean + slope**2 * variance * epsilon / (1 + epsilon)
        slope = slope / jnp.sqrt(1 + epsilon)
        return Target(system.teacher * slope[0], unlearnable[0], unlearnable[-1], slope[0] * test_gain, slope[-1], mean)


def _mean(system: System, chain: Chain | None, labels: Array) -> Mean | None:
    """At the prominence x = ρ·Z/r, the best fit of a constant leaves about 1/(1+x) of it."""
    if chain is None or chain.units is None:
        return None
    variance, squared_mean = chain.variances()
    prominence = jnp.minimum(squared_mean / variance * chain.stages.capacity[-1], _APART)
    share = prominence / (1 + prominence) * (1 + 1 / _APART)
    test_gain = jnp.ones(()) if system.shift is None else chain.units.outputs.test_mean
    return Mean(squared_mean, labels[0], labels[-1], test_gain, jnp.where(prominence < _APART, share, 1))
