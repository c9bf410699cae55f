"""The converged fit of a model with nonlinear layers: the chain at one real ridge, which may be 0."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.tolerances import last_step
from jlc.theory.chain import overlaps
from jlc.theory.chain.arithmetic import weighted_products
from jlc.theory.chain.levels import Chain
from jlc.theory.chain.roots import first_guess, newton, vanishing_order, with_derivatives
from jlc.theory.chain.shares import State, link_shares
from jlc.theory.chain.solver import ChainSolver, is_resolved
from jlc.theory.chain.two_point import scatter
from jlc.theory.converged import ConvergedFit, Shifted, Tails, diagonal_terms, ridge_and_mu, with_steep_ridge
from jlc.theory.solver import Feature
from jlc.theory.system import System
from jlc.theory.target import Target
from jlc.theory.threshold import Threshold
from jlc.theory.validity import conclude


@dataclass(frozen=True)
class NonlinearSolver(ChainSolver):
    """It solves linear layers too, more slowly than `LinearSolver`."""

    requires: ClassVar[frozenset[str]] = frozenset({Feature.NONLINEAR})
    supports: ClassVar[frozenset[str]] = frozenset({Feature.SHIFT, Feature.LINK, Feature.POSTERIOR, Feature.PARTS})

    def solve(self, system: System, status: Array) -> ConvergedFit:
        system = with_steep_ridge(system)
        chain = Chain.of(system, converged=True)
        z_capacity = system.ridge * chain.samples.fill
        frozen, fixed = jax.lax.stop_gradient((chain, z_capacity))
        root = newton(frozen, first_guess(frozen, fixed), fixed, last_step())
        state = State.of(chain, with_derivatives(chain, root.unknowns, z_capacity))
        return chain_fit(system, chain, state, conclude(status, root.converged & is_resolved(system, chain, state)))


@dataclass(frozen=True)
class ChainFit(ConvergedFit):
    """With the solved chain."""

    chain: Chain
    state: State

    def ridges(self) -> tuple[Array, Array]:
        """A repeated nonlinear layer gives those of its last repeat."""
        chain, state = self.chain, self.state
        assert chain.units is not None
        assert self.system.nonlinear is not None
        P, Q, H = link_shares(chain, state)
        (of_links,) = weighted_products(chain.units.kinds.weights, (P + Q, H))
        XH = jnp.append(overlaps.eigenvalue_overlaps(chain, state), of_links)
        h = state.h.at[chain.links].multiply(chain.units.links.mean_a / state.gain_share)
        is_last = self.system.nonlinear.repeats() + 1 == self.system.depths[self.system.nonlinear.layers()]
        counts = ((chain.depth > 0) | (chain.gap.fill > 0)).at[chain.links].set(is_last)
        is_owner = np.array(chain.owner) == np.arange(max(chain.owner) + 1)[:, None]
        kappa, mu = (jnp.where(is_owner, row, 0).sum(1) for row in ridge_and_mu(state.usage, h, XH, counts))
        return kappa, mu


def chain_fit(system: System, chain: Chain, state: State, status: Array) -> ChainFit:
    """Collect what the errors need."""
    target = Target.of(system, chain)
    threshold = Threshold(
        state.y[-1], chain.samples, *chain.limits(), vanishing_order(chain), state.log_q[-1], system.ridge
    )
    y = state.y + jnp.where(chain.stages.top, threshold.offset, 0)
    usage = chain.usage(y)

    data, bias = overlaps.input_overlaps(chain, target.teacher, state, state, [usage, usage])
    links = None
    if chain.units is not None:
        links = overlaps.link_overlaps(chain, state, state, usage, shifted=system.shift is not None)
    runs, closes = overlaps.diagonal_runs(chain, state, y, links)
    shifted = None
    if system.shift is not None:
        test = overlaps.test_input(system.shift, chain, state, usage)
        data = overlaps.with_test(data, test, test)
        input_gap = jax.tree.map(lambda field: field[0], chain.gap)
        data = data._replace(unseen=data.unseen * overlaps.unseen_factor(input_gap, y[0], closes[0]))
        seen, unseen = test.spread()
        spread, gain = overlaps.test_spread(chain, state, seen)
        shifted = Shifted(test, spread, gain * unseen, (threshold.y == 0) & threshold.by_layer & threshold.by_input)
    terms = diagonal_terms(scatter(data, *overlaps.split_runs(runs, links)), bias, target, threshold)

    shows = (chain.gap.fill == 0) & (chain.depth > 0) & (chain.tail_decay >= 1)
    return ChainFit(
        system=system,
        target=target,
        threshold=threshold,
        terms=terms,
        has_signal=target.teacher**2 * chain.stacks[0].power.sum() > 0,
        tails=Tails(shows[0], shows.any()),
        shifted=shifted,
        status=conclude(status, jnp.isfinite(terms.bias + terms.variance(system.noise_variance))),
        chain=chain,
        state=state,
    )
