"""The errors of a readout that is a function of the Hessian, as gradient flow and gradient descent give.

Let training leave the share g(u) of the way to go along a mode of eigenvalue h, with u = −rate·(h + δ). A contour rule
g(u) = Σ c/(ω − u) then writes the readout as the sum Σ W·v(z) of ridge fits, with W = c/ω and z = δ + ω/rate. So

    excess = ΣΣ W·W′·Ẽ(z, z′)        train = ΣΣ W·W′·(1−ζ)(1−ζ′)(E(z, z′) + η²)

The bias is summed over single ridges before it is squared, so it keeps its digits however small it gets.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import dot, matmul
from jlc.numerics.fusion import computed_once
from jlc.numerics.marks import mark
from jlc.theory.chain import overlaps
from jlc.theory.chain.arithmetic import real_product, size
from jlc.theory.chain.levels import Chain
from jlc.theory.chain.overlaps import Eigenvalues, Gains
from jlc.theory.chain.shares import State, taylor_terms
from jlc.theory.chain.two_point import scatter
from jlc.theory.errors import Terms
from jlc.theory.shift import shifted_bias
from jlc.theory.solver import Fit, phase_of
from jlc.theory.status import Status
from jlc.theory.system import System
from jlc.theory.target import Target
from jlc.theory.training.contours import Contour
from jlc.theory.training.sums import Sum, mean_square


class Readout(NamedTuple):
    """Σ W·v(z) for each of a few rules, whose errors are averaged with the `shares`."""

    system: System
    chain: Chain
    target: Target
    z: Array
    states: State
    weights: Array
    """W, with a row for each rule and a column for each ridge. The ridges' conjugates are implied."""
    shares: Array
    terms: Terms
    """Indexed by ridge, and then by the second ridge or its conjugate."""

    @staticmethod
    def of(system: System, chain: Chain, target: Target, contour: Contour, z: Array, states: State) -> "Readout":
        """From the states at the contour's ridges `z`."""
        weights = (contour.weights / contour.nodes).reshape(-1, z.size)
        terms = _all_pairs(system, chain, target, states)
        return Readout(system, chain, target, z.ravel(), states, weights, contour.shares, terms)

    def combine(self, per_ridge: Array) -> Array:
        """Σ W·per_ridge, for each rule."""
        return 2 * real_product(self.weights, per_ridge)

    def average(self, per_pair: Array) -> Sum:
        """ΣΣ W·W′·per_pair"""

        def double_sum(weights: Array, per_pair: Array) -> Array:
            both = jnp.hstack([weights, weights.conj()])
            return 2 * dot(self.shares, dot(matmul(weights, per_pair), both).real)

        magnitudes = jax.lax.stop_gradient((size(self.weights), size(per_pair)))
        return Sum(double_sum(self.weights, per_pair), double_sum(*magnitudes))

    def bias(self) -> Sum:
        """On the test distribution."""
        target = self.target
        if self.system.shift is None:
            biases = self._training_biases()
        else:
            shift = self.system.shift
            rows = jax.vmap(lambda state: overlaps.test_input(shift, self.chain, state, state.usage).unlearned())
            unlearned = self.combine(rows(self.states))
            biases = jax.vmap(lambda f: shifted_bias(shift, f, target.gain, target.test_slope))(unlearned)
        if target.mean is not None:
            biases += target.mean.excess(self.learned_mean())
        bias = mean_square(dot(self.shares, biases), self.average(self.terms.bias).magnitude)
        return bias + Sum.exact(target.test_unlearnable)

    def excess(self) -> Sum:
        return self.bias() + self.average(self.terms.variance(self.system.noise_variance))

    def train(self) -> Sum:
        train = self.average(self.terms.train_error(self.system.noise_variance))
        if self.target.mean is None:
            return train
        return train + self.train_of_mean()

    def train_of_mean(self) -> Sum:
        assert self.target.mean is not None
        return Sum.exact(dot(self.shares, self.target.mean.train(self.learned_mean())))

    def learned_mean(self) -> Array:
        assert self.target.mean is not None
        return self.combine(self.target.mean.learned(self.z))

    def _training_biases(self) -> Array:
        """E[w²s·(Σ W·f)²]"""
        data = self.chain.stacks[0]

        def squared(s: Array) -> list[Array]:
            def unlearned(state: State) -> Array:
                level = Eigenvalues.of(state, slice(1))
                return (level.one_minus_df * level.H(s))[0]

            return [self.combine(jax.vmap(unlearned)(self.states)) ** 2]

        biases = dot(squared(data.nodes)[0], data.power[0])
        if data.origin is not None:
            value, slope, _ = taylor_terms(squared)[0]
            biases += data.origin[0, 1, 0] * value[:, 0] + data.origin[0, 1, 1] * slope[:, 0]
        return self.target.teacher**2 * self.chain.rank[0] * biases


def _all_pairs(system: System, chain: Chain, target: Target, states: State) -> Terms:
    reference = jax.lax.stop_gradient(states.log_gain.real.mean(0))
    ridges = states, jax.vmap(lambda state: Gains.of(chain, state, reference))(states)

    def pair(one: tuple[State, Gains], other: tuple[State, Gains]) -> Terms:
        (first, gains), (second, second_gains) = one, other
        data, bias = overlaps.input_overlaps(chain, target.teacher, first, second, [first.usage, second.usage])
        if system.shift is not None:
            tests = (overlaps.test_input(system.shift, chain, state, state.usage) for state in (first, second))
            data = overlaps.with_test(data, *tests)
        links = None
        if chain.units is not None:
            links = overlaps.link_overlaps(chain, first, second, second.usage, shifted=system.shift is not None)
        runs = overlaps.runs(chain, first, second, gains, second_gains)
        samples = (chain.samples.usage(state.y[-1]) for state in (first, second))
        found = scatter(*computed_once((data, *overlaps.split_runs(runs, links))))
        return Terms.of(computed_once(found), bias + target.unlearnable, *samples)

    with_conjugates = jax.tree.map(lambda leaf: jnp.concatenate([leaf, leaf.conj()]), ridges)
    return jax.vmap(jax.vmap(jax.jit(pair), (None, 0), -1), (0, None), -2)(ridges, with_conjugates)


@dataclass(frozen=True)
class TrainedFit(Fit):
    """The errors at one point of training."""

    system: System
    chain: Chain
    excess: Sum
    train: Sum
    status: Array
    readout: Readout | None = None
    infinite: Array | bool = False
    """Whether the labels have infinite variance, and nothing has been learned."""

    @property
    def phase(self) -> Array:  # pyright: ignore[reportIncompatibleVariableOverride]
        by_input, by_layer = self.chain.limits()
        return phase_of(by_input & (self.system.max_dof is None), by_layer)

    def error(self, metric: str) -> Array:
        error = self._report(self.train if metric == "train_error" else self.excess, self.infinite)
        return error + self.system.noise_floor if metric == "test_error" else error

    def parts(self) -> tuple[Array, ...]:
        assert self.readout is not None
        variances = map(self.readout.average, self.readout.terms.variances(self.system.noise_variance))
        return self._report(self.readout.bias(), self.infinite), *map(self._report, variances)

    def _report(self, error: Sum, infinite: Array | bool = False) -> Array:
        return mark(jnp.where(infinite, jnp.inf, error.cleaned()), self.status == Status.OK, jnp.nan)


def are_trusted(excess: Sum, train: Sum) -> Array:
    """A training error often goes to 0, so only the excess error must stand clear of its rounding."""
    return jnp.isfinite(excess.value + train.value) & excess.is_accurate()
