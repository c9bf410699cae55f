"""The half of the equations that does not know the loss: a ridge regression with given degrees of freedom.

With k = s/(s+κ₀) for each mode, and the teacher's variance ρ = E[w²s], its score has

    the covariance M = E[w²s·k] with the teacher's output
    and beside that the variance N + γ·τ²        N = E[w²s·(k − M/ρ)²] + F

where τ² is its test error, and F and γ = S/p are those of `theory.errors`. No term is found by subtraction.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide
from jlc.theory.chain.levels import Chain
from jlc.theory.chain.overlaps import Eigenvalues, Share, overlap
from jlc.theory.chain.roots import vanishing_order
from jlc.theory.chain.shares import State
from jlc.theory.nonlinear.solver import chain_fit
from jlc.theory.status import Status
from jlc.theory.system import System
from jlc.theory.target import Target


class RidgeHalf(NamedTuple):
    """Everything that the loss sees of the features."""

    zeta: Array
    one_minus_zeta: Array
    log_q: Array
    """If y is 0, without the factors that then vanish."""
    rho: Array
    M: Array
    N: Array
    bias: Array
    """B + F: the excess error without any variance from the samples."""
    gamma: Array
    one_minus_gamma: Array

    @staticmethod
    def of(system: System, chain: Chain, unknowns: Array) -> "RidgeHalf":
        """At a root of the chain."""
        state = State.of(chain, unknowns)
        fit = chain_fit(system, chain, state, jnp.array(Status.OK))
        terms = fit.terms
        rho, M, _ = teacher_shares(chain, fit.target, state)

        def centred(level: Eigenvalues, s: Array) -> Array:
            return _learned(level, s) - divide(M, rho, rho > 0)

        log_y = unknowns[state.y.size - 1]
        vanishing = jnp.where(chain.closed, 0, vanishing_order(chain) * (log_y - jnp.log1p(state.y[-1])))
        zeta, one_minus_zeta = chain.samples.usage(state.y[-1])
        return RidgeHalf(
            zeta=zeta,
            one_minus_zeta=one_minus_zeta,
            log_q=state.log_q[-1] + vanishing,
            rho=rho,
            M=M,
            N=_teacher_mean(chain, fit.target, state, centred, centred) + terms.features[0],
            bias=terms.bias + terms.features[0],
            gamma=terms.of_input[0] + terms.of_layers[0],
            one_minus_gamma=terms.margin,
        )


def teacher_shares(chain: Chain, target: Target, state: State) -> tuple[Array, Array, Array]:
    """ρ, its part M that is learned, and the rest."""
    rho, M, R = (_teacher_mean(chain, target, state, share, _one) for share in (_one, _learned, _unlearned))
    return rho, M, R


def _teacher_mean(chain: Chain, target: Target, state: State, left: Share, right: Share) -> Array:
    """E[w²s·left·right]"""
    data = Eigenvalues.of(state, slice(1))
    return target.teacher**2 * chain.rank[0] * overlap(chain.stacks[0], data, left, data, right, power=True)[0]


def _one(level: Eigenvalues, s: Array) -> Array:
    return jnp.ones(jnp.broadcast_shapes(s.shape, level.h.shape))


def _learned(level: Eigenvalues, s: Array) -> Array:
    return level.df * level.X(s)


def _unlearned(level: Eigenvalues, s: Array) -> Array:
    return level.one_minus_df * level.H(s)
