"""SGD: gradient descent, with the noise that batches of B samples add.

That noise is in proportion to the training error, which so obeys a renewal equation. We solve it by its generating
function P(ω). With the rate γ, d = γδ and β = 1 + 1/B, a step multiplies a mode's second moment by a quadratic in its
eigenvalue h, which is 1 + ω at h = −z₊ and h = −z₋. Let z₁ = δ + ω/γ, k = q/D, and brackets be divided differences:

    G = (R + η²)/k        G̃ = (R̃ − η²·q̃/(pz))/k        R̃ = A²·(fw)ᵀΣ̃w/n₀
    Φ(G) = {(1 − 2d − d²/ω)·G[z₊,z₋] − 2d(1 + d/ω)(1 + ω)·G[z₁,z₊,z₋]/γ}/(βγ²)
    P = Φ(G)/(1 + (zD)[z₊,z₋]/(B+1))        train = Σ c·P
    excess = descent's + Σ c·{Φ(G̃) − Φ(G̃) at B = ∞ − P·q̃[z₊,z₋]/(B+1)}

The features' mean is one more mode. For one pass on normal features this is exact, but for a test covariance that is
not diagonal. For many passes it takes all samples to have equal leverage, as they do at large sizes.
"""

import operator
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, divide, dot, is_concrete
from jlc.numerics.vmapping import over_rows
from jlc.problem.models import Model
from jlc.problem.training import SGD
from jlc.theory.chain import overlaps
from jlc.theory.chain.levels import Chain
from jlc.theory.chain.shares import State
from jlc.theory.shift import constant_row, teacher_product
from jlc.theory.solver import Feature, Fit
from jlc.theory.system import System
from jlc.theory.target import Mean, Target
from jlc.theory.training import contours
from jlc.theory.training.contours import Clock, Contour
from jlc.theory.training.descent import ARC_POINTS, DescentSolver
from jlc.theory.training.readout import Readout, TrainedFit, are_trusted
from jlc.theory.training.solver import ANY_CHAIN, clock_of, fits_at, weight_decay
from jlc.theory.training.sums import Sum
from jlc.theory.validity import conclude

_SETTLED = 1e4
"""After this many times 1/d steps the noise has settled, even near the largest rate. Later, Φ would cancel."""


@dataclass(frozen=True)
class BatchSolver(DescentSolver):
    """Its two promises each save some of the ridges."""

    requires: ClassVar[frozenset[str]] = frozenset({SGD.__name__, Feature.BATCHES})
    supports: ClassVar[frozenset[str]] = ANY_CHAIN | {Feature.STABILITY}

    one_pass: bool = False
    """Whether `n_samples` is known to be infinite."""
    ridgeless: bool = False

    @classmethod
    def prepare(cls, model: Model, n_samples: Floats) -> Self:
        solver = super().prepare(model, n_samples)
        return replace(solver, one_pass=_is_always(n_samples, np.inf), ridgeless=_is_always(model.ridge, 0))

    def varying(self, names: Collection[str]) -> Self:
        one_pass = self.one_pass and "n_samples" not in names
        return replace(self, one_pass=one_pass, ridgeless=self.ridgeless and "ridge" not in names)

    def solve(self, system: System, status: Array) -> Fit:
        assert isinstance(system.training, SGD)
        assert system.training.batch_size is not None
        steps = clock_of(system)
        chain = Chain.of(system, converged=False)
        target = Target.of(system, chain)
        rate, status = self.stable_rate(system, status)
        decay = None if self.one_pass or self.ridgeless else weight_decay(system)
        noise = _Noise.of(steps, rate, decay, 1 / jnp.asarray(system.training.batch_size), target.mean)
        full_batch = noise._replace(inverse_batch=jnp.zeros(()))
        descent = contours.power(steps)

        # Without a shift, Φ(G̃) at B = ∞ is descent's training error less the noise: for one pass, its excess error.
        paths = {"noise": _Path(noise.ridges(), noise.contour)}
        if system.shift is not None:
            paths["full_batch"] = _Path(full_batch.ridges(), noise.contour)
        if system.shift is not None or not self.one_pass:
            paths["descent"] = _Path(weight_decay(system) + descent.nodes / rate, descent)
        states, found = _states_on(system, chain, paths)

        def transforms(name: str) -> _Transforms:
            return over_rows(partial(_transforms, system, chain, target), paths[name].z.ravel(), states[name])

        train, added = noise.errors(transforms("noise"), target.mean)
        excess = added + Sum.exact(target.test_unlearnable)
        if "descent" in paths:
            readout = Readout.of(system, chain, target, descent, paths["descent"].z, states["descent"])
            if system.shift is None:
                without_noise = _train_less_noise(readout)
            else:
                without_noise = noise.contour.sum(full_batch.forcing(transforms("full_batch").test_resolvent))
            if target.mean is not None:
                without_noise += Sum.exact(target.mean.test_gain**2 * readout.train_of_mean().value)
            excess = readout.excess() + added - without_noise
        return TrainedFit(system, chain, excess, train, conclude(status, found & are_trusted(excess, train)))


def _is_always(number: Floats, value: float) -> bool:
    return is_concrete(number) and bool(np.all(np.asarray(number) == value))


class _Path(NamedTuple):
    """Rows of ridges: one or more for each row of a contour."""

    z: Array
    contour: Contour

    def importance(self) -> Array:
        return jnp.broadcast_to(self.contour.importance, self.z.shape)


def _states_on(system: System, chain: Chain, paths: dict[str, _Path]) -> tuple[dict[str, State], Array]:
    """All the paths are solved together, so that the solver is compiled once."""
    z = jnp.concatenate([path.z for path in paths.values()])
    importance = jnp.concatenate([path.importance() for path in paths.values()])
    states, found, resolved = fits_at(system, chain, z, importance, ARC_POINTS)
    parts = {}
    start = 0
    for name, path in paths.items():
        rows = slice(start, start + path.z.size)
        parts[name] = jax.tree.map(operator.itemgetter(rows), states)
        start = rows.stop
    return parts, found & resolved


class _Transforms(NamedTuple):
    """At each ridge."""

    resolvent: Array
    """G"""
    test_resolvent: Array
    """G̃"""
    z_freedom: Array
    """z·D"""
    test_q: Array


def _transforms(system: System, chain: Chain, target: Target, z: Array, state: State) -> _Transforms:
    zeta, slack = chain.samples.usage(state.y[-1])
    z_freedom = z * chain.stages.capacity[-1] / (1 + state.y[-1])
    noise = system.noise_variance + target.unlearnable
    remainder = test_remainder = target.teacher**2 * overlaps.remainder(chain, state)
    spread = jnp.ones(())
    if system.shift is not None:
        test = overlaps.test_input(system.shift, chain, state, state.usage)
        test_remainder = target.gain**2 * teacher_product(system.shift, test.unlearned(), constant_row(system.shift))
        seen, unseen = test.spread()
        spread, _ = overlaps.test_spread(chain, state, seen + unseen / test.one_minus_df)
    # k = z/(1−ζ), and q/(pz) = ζ/(1−ζ).
    resolvent = (remainder + noise) * slack / z
    test_resolvent = (test_remainder * slack - noise * spread * zeta) / z
    return _Transforms(resolvent, test_resolvent, z_freedom, spread * z_freedom / slack)


def _train_less_noise(readout: Readout) -> Sum:
    """Descent's training error within the chain, less the labels' noise. As ΣW = 1, that needs no subtraction."""
    noise = readout.system.noise_variance + readout.target.unlearnable
    terms = readout.terms
    learnable = terms.bias - readout.target.unlearnable + terms.variance(readout.system.noise_variance)
    fitted = readout.combine(readout.chain.samples.usage(readout.states.y[:, -1]).df)
    fitted_noise = Sum.exact(noise * dot(readout.shares, fitted * (2 - fitted)))
    return readout.average(terms.slack * learnable) - fitted_noise


class _Noise(NamedTuple):
    """The generating function's contour, and what places its ridges."""

    contour: Contour
    rate: Array
    d: Array | None
    """`None` if it is known to be 0. Then z₁ drops out."""
    inverse_batch: Array

    @staticmethod
    def of(steps: Clock, rate: Array, decay: Array | None, inverse_batch: Array, mean: Mean | None) -> "_Noise":
        """Without weight decay or a mean, no mode of the second moments alternates in sign."""
        if decay is None:
            contour = contours.positive_power(steps) if mean is None else contours.power(steps)
            return _Noise(contour, rate, None, inverse_batch)
        settled = jnp.maximum(_SETTLED / jax.lax.stop_gradient(rate * decay), contours.node_count())
        return _Noise(contours.power(steps.at_most(settled)), rate, rate * decay, inverse_batch)

    def ridges(self) -> Array:
        """The rows for z₊, then those for z₋, and with weight decay those for z₁."""
        omega = self.contour.nodes
        d = 0.0 if self.d is None else self.d
        beta = 1 + self.inverse_batch
        constant = omega + d * (2 - d)
        root = 1 - d + jnp.sqrt((1 - d) ** 2 + beta * constant)
        rows = [constant / root, -root / beta]
        if self.d is not None:
            rows.append(d + omega)
        return jnp.concatenate(rows) / self.rate

    def difference(self, values: Array, one: int = 0, other: int = 1) -> Sum:
        """A divided difference in γz, between two of z₊, z₋ and z₁."""
        values, z = (rows.reshape(-1, *self.contour.nodes.shape) for rows in (values, self.rate * self.ridges()))
        return (Sum.exact(values[one]) - Sum.exact(values[other])) * divide(1, z[one] - z[other], z[one] != z[other])

    def forcing(self, resolvent: Array) -> Sum:
        """Φ"""
        omega = self.contour.nodes
        d = self.d
        first = self.difference(resolvent)
        if d is not None:
            _, far, of_mean = (self.rate * self.ridges()).reshape(3, *omega.shape)
            second = (self.difference(resolvent, 2, 0) - first) * (1 / (of_mean - far))
            first = first * (1 - 2 * d - d * d / omega) - second * (2 * d * (1 + d / omega) * (1 + omega))
        return first * (1 / (self.rate * (1 + self.inverse_batch)))

    def errors(self, at: _Transforms, mean: Mean | None) -> tuple[Sum, Sum]:
        """The training error, and Σ c·{Φ(G̃) − P·q̃[z₊,z₋]/(B+1)} with the whole error of the mean's mode."""
        per_batch = -self.rate * self.inverse_batch / (1 + self.inverse_batch)
        forcing = self.forcing(at.resolvent)
        feedback = per_batch * self.difference(at.z_freedom).value
        test_forcing = self.forcing(at.test_resolvent)
        test_feedback = per_batch * self.difference(at.test_q).value
        if mean is not None:
            mean_forcing, mean_feedback = self._of_mean(mean)
            forcing += Sum.exact(mean_forcing)
            feedback += mean_feedback
            test_forcing += Sum.exact(mean.test_gain**2 * mean_forcing)
            test_feedback += mean.test_gain**2 * mean_feedback
        train = forcing * (1 / (1 - feedback))
        return self.contour.sum(train), self.contour.sum(test_forcing + train * test_feedback)

    def _of_mean(self, mean: Mean) -> tuple[Array, Array]:
        """Its forcing and feedback. A constant feature adds no noise to its own gradient, so with h = γρ the latter is

        J = h²/(B·(1 + ω − (1−d−h)²) + h²)
        """
        omega = self.contour.nodes
        d = 0.0 if self.d is None else self.d
        h = self.rate * mean.eigenvalue
        gap = omega + (d + h) * (2 - d - h) + h * h * self.inverse_batch
        source = 1 + d * d / omega + 2 * d * (1 - d - h) * (1 + d / omega) / (omega + d + h)
        return mean.share * mean.label**2 * source / gap, h * h * self.inverse_batch / gap
