"""From a solved chain to errors. Every solver ends here.

With B the bias, F the scatter that random layers give the teacher's fit, and S/p the share of the labels' residual
variance that a fit passes on to new inputs, the two-point function is

    E + η² = (B + F + η²)/(1 − S/p)        Ẽ = B̃ + F̃ + (S̃/p)·(E + η²)        train = (1−ζ)(1−ζ′)(E + η²)

where a tilde marks the test distribution. A converged fit has one ridge, and these are its errors. A trained readout
is a weighted sum of fits, and its errors are their mean over pairs. For linear layers, with the loads
t = depth·(1−μ)/μ and T their sum, this is paper B's

    ε = ((T−t₀)·R + B/μ₀ + Tζη²) / (1 + T(1−ζ))
"""

from typing import NamedTuple

from jax import Array

from jlc.numerics.fusion import computed_once
from jlc.numerics.measures import Usage
from jlc.theory.chain.arithmetic import reciprocal
from jlc.theory.chain.two_point import Scatter


class Variances(NamedTuple):
    """The parts of the excess error beside its bias, by their source."""

    samples: Array
    features: Array
    samples_features: Array
    noise: Array
    noise_features: Array


class Terms(NamedTuple):
    """The ingredients for one pair of ridges. In arrays, the first entry is training's and the last the test's."""

    bias: Array
    """Training's B, with what no model can learn."""
    features: Array
    """F"""
    of_input: Array
    of_layers: Array
    """The parts of S/p from the input, and from the layers."""
    margin: Array
    """1 − S/p, as a sum of positive terms."""
    slack: Array
    """(1−ζ)(1−ζ′)"""

    @staticmethod
    def of(scatter: Scatter, bias: Array, samples: Usage, second_samples: Usage) -> "Terms":
        """`samples` is ζ and 1 − ζ."""
        return Terms(
            bias=bias,
            features=scatter.from_features,
            of_input=samples.df * scatter.of_input,
            of_layers=samples.df * scatter.of_layers,
            margin=second_samples.one_minus_df + second_samples.df * scatter.mu,
            slack=samples.one_minus_df * second_samples.one_minus_df,
        )

    def residual(self, noise: Array) -> Array:
        """E + η²"""
        return (self.bias + self.features[0] + noise) / self.margin

    def variance(self, noise: Array) -> Array:
        """The excess error less its bias."""
        return computed_once(self.features[-1] + (self.of_input[-1] + self.of_layers[-1]) * self.residual(noise))

    def train_error(self, noise: Array) -> Array:
        return self.slack * self.residual(noise)

    def variances(self, noise: Array) -> Variances:
        """Averaged over networks, only the input's part of S is left.

        The parts are differences in the papers. Here each is a sum of positive terms, so a small one keeps its digits.
        """
        of_input = self.of_input[-1]
        of_layers = self.of_layers[-1]
        inverse = reciprocal(self.margin)
        ensemble = of_input * reciprocal(self.margin + self.of_layers[0])
        further = (of_layers + ensemble * self.of_layers[0]) * inverse
        return Variances(
            samples=ensemble * self.bias,
            features=self.features[-1],
            samples_features=(of_input + of_layers) * inverse * self.features[0] + further * self.bias,
            noise=ensemble * noise,
            noise_features=further * noise,
        )
