"""The errors of a fit at one real ridge, whichever solver found it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide, select
from jlc.numerics.marks import mark, saturate
from jlc.numerics.measures import Usage
from jlc.theory.chain.two_point import Scatter
from jlc.theory.errors import Terms
from jlc.theory.shift import TestInput, shifted_bias
from jlc.theory.solver import Details, Fit, phase_of
from jlc.theory.status import Status
from jlc.theory.system import System
from jlc.theory.target import Target
from jlc.theory.threshold import Threshold


class Tails(NamedTuple):
    """Whether, with no samples, the input's infinite variance shows, and whether any level's does."""

    of_input: Array
    of_any: Array


class Shifted(NamedTuple):
    """What a test distribution needs besides its entries in `Scatter`."""

    data: TestInput
    spread: Array
    """q̃/q, without the directions that training lacks."""
    unseen_spread: Array
    """What those add, times the input's `one_minus_df`."""
    unseen_pole: Array
    """Whether a layer ties with the input, so that errors along those directions diverge."""


@dataclass(frozen=True)
class ConvergedFit(Fit):
    """A solver fills in the fields, and gives `ridges`."""

    system: System
    target: Target
    threshold: Threshold
    terms: Terms
    has_signal: Array
    """Whether some of the teacher is left unlearned."""
    tails: Tails
    shifted: Shifted | None
    status: Array

    def ridges(self) -> tuple[Array, Array]:
        """κ and μ of the input and of each fixed layer."""
        raise NotImplementedError

    def prior_scale(self) -> tuple[Array, Array | bool]:
        """The factor on the prior variance, and whether it is infinite."""
        return jnp.ones(()), False

    @property
    def phase(self) -> Array:  # pyright: ignore[reportIncompatibleVariableOverride]
        return phase_of(self.threshold.by_input & (self.system.max_dof is None), self.threshold.by_layer)

    def error(self, metric: str) -> Array:
        noise = self.system.noise_variance
        if metric == "train_error":
            train = jnp.where(self.threshold.pole, 0, self.terms.train_error(noise))
            return self._report(train if self.target.mean is None else train + self.target.mean.train(self._learned()))
        excess = self.excess()
        if metric == "gibbs_error":
            spread = self.system.prior_variance * self.prior_scale()[0] * self._posterior_variance()
            return self._report(excess + spread, self.diverges() | self.tails.of_any)
        return self._report(excess + self.system.noise_floor if metric == "test_error" else excess, self.diverges())

    def excess(self) -> Array:
        """At a pole it is a large finite stand-in."""
        return self._bias() + self.terms.variance(self.system.noise_variance)

    def diverges(self) -> Array:
        noisy = self.threshold.pole & (self.system.noise_variance + self.target.unlearnable > 0)
        return noisy | self._signal_diverges() | self._unseen_diverges() | (self.tails.of_input & self.has_signal)

    def parts(self) -> tuple[Array, ...]:
        threshold = self.threshold
        variances = self.terms.variances(self.system.noise_variance)
        noisy = self.system.noise_variance > 0
        unlearnable = self.target.unlearnable > 0
        unseen = self._unseen_diverges()
        infinite = variances._replace(
            samples=threshold.input_pole & unlearnable,
            features=unseen,
            samples_features=self._signal_diverges() | ((threshold.layer_pole | unseen) & unlearnable),
            noise=threshold.input_pole & noisy,
            noise_features=(threshold.layer_pole | unseen) & noisy,
        )
        bias = self._report(self._bias(), self.tails.of_input & self.has_signal)
        return bias, *map(self._report, variances, infinite)

    def details(self) -> Details:
        kappa, mu = self.ridges()
        if self.system.max_dof is not None:
            kappa = kappa.at[0].divide(self.system.dim)
        return Details(
            gibbs_error=self.error("gibbs_error"),
            zeta=self._report(self.threshold.samples.usage(self.threshold.y).df),
            kappa=self._report(kappa),
            mu=self._report(mu),
            prior_scale=self._report(*self.prior_scale()),
        )

    def _bias(self) -> Array:
        target = self.target
        bias = self.terms.bias
        if self.shifted is not None:
            data = self.shifted.data
            bias = (
                shifted_bias(data.weights, data.unlearned(), target.gain, target.test_slope) + target.test_unlearnable
            )
        return bias if target.mean is None else bias + target.mean.excess(self._learned())

    def _learned(self) -> Array:
        assert self.target.mean is not None
        return self.target.mean.learned(divide(self.system.ridge, self.system.n_samples, self.system.n_samples > 0))

    def _signal_diverges(self) -> Array:
        return self.threshold.layer_pole & ~self.threshold.input_pole & self.has_signal

    def _unseen_diverges(self) -> Array:
        if self.shifted is None:
            return jnp.array(False)
        fits_something = (self.terms.residual(self.system.noise_variance) > 0) | self.has_signal
        return self.shifted.unseen_pole & (self.shifted.unseen_spread > 0) & fits_something

    def _posterior_variance(self) -> Array:
        threshold = self.threshold
        q = threshold.posterior_variance()
        if self.shifted is None:
            return q
        # Where the input's `one_minus_df` is what makes q vanish, their ratio is the rest of the product.
        one_minus_df = self.shifted.data.one_minus_df
        vanishes = threshold.by_input & (threshold.y == 0)
        rest = jnp.where(threshold.order == 1, jnp.exp(jnp.where(vanishes, threshold.log_q, 0)), 0)
        q_over_one_minus_df = jnp.where(vanishes, rest, divide(q, one_minus_df, ~vanishes))
        return q * self.shifted.spread + q_over_one_minus_df * self.shifted.unseen_spread

    def _report(self, value: Array, infinite: Array | bool = False) -> Array:
        """Put in the infinities and NaNs that were kept out of the arithmetic."""
        value = saturate(value, self.threshold.is_steep, output=True)
        return mark(
            value if infinite is False else jnp.where(infinite, jnp.inf, value), self.status == Status.OK, jnp.nan
        )


def diagonal_terms(scatter: Scatter, bias: Array, target: Target, threshold: Threshold) -> Terms:
    """`Terms` at z′ = z. At the input's own threshold the whole teacher is learned, however the noise diverges."""
    samples = threshold.samples.usage(threshold.y + threshold.offset)
    complete = threshold.input_pole & ~threshold.layer_pole
    features = jnp.where(complete & (jnp.arange(scatter.from_features.size) == 0), 0, scatter.from_features)
    bias = jnp.where(complete, 0, bias) + target.unlearnable
    return Terms.of(scatter._replace(from_features=features), bias, samples, samples)


def ridge_and_mu(usage: Usage, h: Array, overlap: Array, counts: Array) -> tuple[Array, Array]:
    """κ = h·(1−df)/df and μ = (1−df)·[XH], or zeros for a layer that has none."""
    kappa = divide(h * usage.one_minus_df, usage.df, usage.df > 0, jnp.inf)
    return select(counts, (kappa, overlap * usage.one_minus_df), (0.0, 0.0))


def with_steep_ridge(system: System) -> System:
    """Let a reverse pass find an infinite derivative in a ridge of 0. `ConvergedFit` does so for a forward pass."""
    return replace(system, ridge=saturate(system.ridge, system.ridge == 0, output=False))
