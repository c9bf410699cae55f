"""The half of the equations that knows the loss, after Loureiro and others (2021).

The fit is the ridge regression of `ridge_half` for the teacher a·w, at the test error τ². With r the step of `steps`,
and averages over the `margins`:

    V = q/λ        ζ = E[r′]        a = E[pull·r]/ζ        τ² = E[r²]/ζ²        E[y·r] = 0 fixes an intercept

We solve for t = log y of the chain, and for the logarithms of the score's two deviations: a·√(N + M²/ρ) from the
teacher, and τ·√γ from the samples. Each residual is the logarithm of a new value over the old one.

Without a ridge there are three cases:

    separable classes, with a one-sided loss    V = ∞: the largest margin
    fewer samples than features, otherwise      V = ∞ and y = 0: the interpolation of least norm
    more samples than that                      y = 0, and t is log V instead
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide, precision
from jlc.numerics.tolerances import last_step, least_accuracy
from jlc.theory.chain.arithmetic import weighted_sums
from jlc.theory.chain.levels import Chain
from jlc.theory.chain.roots import GivenY, with_derivatives
from jlc.theory.losses.margins import Margins, Noise, Score, panel_order
from jlc.theory.losses.problem import LossProblem
from jlc.theory.losses.ridge_half import RidgeHalf
from jlc.theory.losses.separability import mean_eigenvalue
from jlc.theory.losses.steps import Response
from jlc.theory.system import System


class Equations(NamedTuple):
    """Their unknowns are t, the two log deviations, and the intercept b."""

    system: System
    chain: Chain
    noise: Noise
    """With what no model can learn of the teacher."""
    fits_exactly: Array
    """Whether V = ∞."""

    @property
    def problem(self) -> LossProblem:
        assert self.system.loss is not None
        return self.system.loss

    @property
    def has_intercept(self) -> bool:
        """Whether b is an unknown. A mean of the top features acts as an intercept."""
        return not self.problem.is_symmetric and (self.problem.intercept or self.chain.units is not None)

    def given(self, t: Array) -> GivenY:
        """What fixes the chain. Where y = 0, the regression's ridge λ·V·(1−ζ)/ζ gives y its derivative."""
        V = jnp.exp(jnp.where(self.chain.closed, t, 0))
        factor = jnp.where(self.fits_exactly, self.chain.samples.fill, V * self.chain.samples.spare)
        return GivenY(log_y=t, z_capacity=jnp.where(self.chain.closed, self.system.ridge * factor, 0))

    def ridge_half(self, t: Array, chain_root: Array) -> RidgeHalf:
        """With derivatives, from the chain's root at t."""
        return RidgeHalf.of(self.system, self.chain, with_derivatives(self.chain, chain_root, self.given(t)))

    def response(self, half: RidgeHalf, t: Array) -> Response:
        is_unknown = self.chain.closed & ~self.fits_exactly
        # Far from the root, q can underflow.
        by_ridge = self.system.ridge * jnp.exp(jnp.minimum(-half.log_q, 0.98 * jnp.log(precision().max)))
        inverse_V = jnp.where(is_unknown, jnp.exp(-jnp.where(is_unknown, t, 0)), by_ridge)
        return Response(self.problem.loss, inverse_V, self.fits_exactly)

    def score(self, half: RidgeHalf, unknowns: Array) -> Score:
        _, log_signal, log_scatter, b = unknowns
        scatter = jnp.exp(2 * log_scatter)
        if not self.problem.has_classes:
            return Score(b, jnp.zeros(()), half.bias + scatter, jnp.zeros(()))
        signal = jnp.exp(log_signal)
        N, K = self._signal_variances(half)
        variance = signal**2 + scatter
        return Score(b, signal * half.M / jnp.sqrt(K), variance, half.rho * (signal**2 * N / K + scatter) / variance)

    def margins(self, half: RidgeHalf, unknowns: Array) -> Margins:
        # For real labels, `half.bias` already holds what cannot be learned.
        noise = self.noise if self.problem.has_classes else Noise.of(self.problem).plus(least_variance())
        return Margins.of(self.problem, self.score(half, unknowns), noise)

    def first_deviations(self, half: RidgeHalf) -> Array:
        """Their logarithms for the squared loss, roughly."""
        if not self.problem.has_classes:
            test_error = (half.bias + self.system.noise_variance + least_variance()) / half.one_minus_gamma
            return jnp.stack([jnp.zeros(()), jnp.log(half.gamma * test_error) / 2])
        gain = 1 / (1 + half.M) if self.problem.threshold is None else self._label_variance(half) ** -0.5
        K = self._signal_variances(half)[1]
        return jnp.log(jnp.stack([gain**2 * K, half.gamma / half.one_minus_gamma])) / 2

    def residuals(self, half: RidgeHalf, unknowns: Array) -> Array:
        t, log_signal, log_scatter, b = unknowns
        margins = self.margins(half, unknowns)
        response = self.response(half, t)
        rule = margins.rule(margins.z_of_shortfall(response.edges(margins.deviation[0])), panel_order())
        r, slope, one_minus_slope = response.step(rule.shortfall)
        sums = weighted_sums(rule.weights, slope, one_minus_slope, r * r, r)
        zeta, one_minus_zeta, squares, _ = (of_components.sum() for of_components in sums)

        # The hinge can make either share exponentially small, and then only its being small counts.
        floor = precision().eps ** 1.5
        zeta_floor = jnp.where(self.problem.loss.has_corner, precision().eps, floor) * self.chain.samples.fill
        odds = (zeta + zeta_floor) / (one_minus_zeta + floor)
        is_idle = self.chain.closed & self.fits_exactly
        of_t = jnp.where(
            is_idle, -t, jnp.log(jnp.where(is_idle, 1, half.zeta / odds / (half.one_minus_zeta + is_idle)))
        )
        of_scatter = (jnp.log(half.gamma / half.zeta) + jnp.log(squares / half.zeta)) / 2 - log_scatter

        of_signal = -log_signal
        if self.problem.has_classes:
            # As a ratio of positive terms, since a two-sided loss can pull either way.
            a_zeta = jnp.exp(log_signal) * half.zeta / jnp.sqrt(self._signal_variances(half)[1])
            if self.problem.loss.is_one_sided:
                of_signal = jnp.log((rule.pull * r).sum() / a_zeta)
            else:
                up, down = weighted_sums(rule.pull, jnp.where(r > 0, r, 0), jnp.where(r > 0, 0, -r))
                of_signal = jnp.log(up.sum() / (a_zeta + down.sum()))
        of_intercept = self._imbalance(half, b, (margins.sign * sums[3]).sum()) if self.has_intercept else -b
        return jnp.stack([of_t, of_signal, of_scatter, of_intercept])

    def intercept_equation(self, half: RidgeHalf, unknowns: Array) -> tuple[Array, Array]:
        """The last of the residuals alone, and its derivative in b."""
        margins = self.margins(half, unknowns)
        response = self.response(half, unknowns[0])
        rule = margins.rule(margins.z_of_shortfall(response.edges(margins.deviation[0])), panel_order())
        r, slope, _ = response.step(rule.shortfall)
        push, zeta = weighted_sums(rule.weights, r, slope)
        value = self._imbalance(half, unknowns[3], (margins.sign * push).sum())
        return value, self._imbalance(half, jnp.ones(()), -zeta.sum() - precision().eps * half.zeta)

    def intercept_unit(self, half: RidgeHalf, unknowns: Array) -> Array:
        """The score's deviation, or more if rounding could not resolve b on that scale."""
        return jnp.sqrt(self.score(half, unknowns).variance) + 64 * precision().eps / last_step()

    def has_collapsed(self, half: RidgeHalf, unknowns: Array) -> Array:
        """For unequal classes and a weak signal, the hinge's best fit is v = 0 and b = ±1, which is no root."""
        if not self.has_intercept:
            return jnp.array(False)
        is_constant = self.score(half, unknowns).variance < least_accuracy() ** 2
        return is_constant & self.problem.loss.has_corner & (jnp.abs(unknowns[3]) > 0.5)

    def _imbalance(self, half: RidgeHalf, b: Array, push: Array) -> Array:
        """Along the features' mean, with the eigenvalue ρ, the ridge holds b back: E[y·r] = b·q/(p·ρ)."""
        if self.problem.intercept:
            return push / half.zeta
        mean = mean_eigenvalue(self.chain)
        vanishes = self.chain.closed & ~self.fits_exactly
        penalty = jnp.where(vanishes, 0, jnp.exp(half.log_q) / (self.system.n_samples * half.zeta))
        learned = divide(mean, mean + penalty, mean > 0)
        return learned * push / half.zeta - (1 - learned) * b

    def _signal_variances(self, half: RidgeHalf) -> tuple[Array, Array]:
        """N and N + M²/ρ, with a floor that keeps a silent teacher within the range of logarithms."""
        unit = 1.0 if self.problem.threshold is None else self._label_variance(half)
        N = half.N + precision().eps ** 2 * jax.lax.stop_gradient(half.gamma * unit)
        return N, N + half.M * divide(half.M, half.rho, half.rho > 0)

    def _label_variance(self, half: RidgeHalf) -> Array:
        return half.rho + self.system.noise_variance


def least_variance() -> float:
    """A noise that keeps a perfect fit of real labels within the range of logarithms."""
    return float(precision().tiny) ** 0.4
