"""P, Q and H of `levels` for each unit, at trial values of the unknowns."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import precision
from jlc.numerics.fusion import computed_once
from jlc.numerics.measures import Usage
from jlc.theory.chain.arithmetic import log, reciprocal, scaled
from jlc.theory.chain.levels import Chain


class State(NamedTuple):
    """The chain at one ridge."""

    y: Array
    """Of each stage."""
    usage: Usage
    h: Array
    """Of each level. A link's is divided by the mean of its x."""
    log_gain: Array
    """log(κD/n) of each level, with that h."""
    log_q: Array
    """What each stage hands on. In a real chain, this and `log_gain` leave out the factors that vanish with y."""
    gain_share: Array
    noise_share: Array
    """The shares of a and of b/q in the mean x of each link."""

    @staticmethod
    def of(chain: Chain, unknowns: Array) -> "State":
        """The unknowns are log y for each stage, or y itself where that is 0, and then log h for each level."""
        log_y, log_h = jnp.split(unknowns, [chain.stages.flat.size])
        is_zero = chain.closed & chain.stages.top
        y = computed_once(jnp.where(is_zero, log_y, jnp.exp(log_y)))
        usage = chain.usage(y)
        one_minus_df = usage.one_minus_df if jnp.iscomplexobj(y) else jnp.where(vanishes(chain), 1, usage.one_minus_df)
        log_gain = log_h + log(chain.rank * one_minus_df)
        log_q, gain_share, noise_share = _hand_on(chain, chain.by_stage(chain.depth * log_gain))
        return State(y, usage, computed_once(jnp.exp(log_h)), log_gain, log_q, gain_share, noise_share)


def vanishes(chain: Chain) -> Array:
    """Which levels have 1 − df = y/(1+y) with the top's y."""
    return chain.gap.pinned & chain.at_levels(chain.stages.top)


def _hand_on(chain: Chain, log_gains: Array) -> tuple[Array, Array, Array]:
    """q ← gain·(E[a]·q + E[b]), from the input up."""
    if chain.units is None:
        return log_gains, jnp.zeros(0), jnp.zeros(0)

    def link(log_q: Array, numbers: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array, Array]]:
        log_gain, mean_a, mean_b, flat = numbers
        passed = log_q + jnp.log(mean_a)
        added = jnp.where(flat, passed, jnp.log(jnp.where(flat, 1, mean_b)))
        larger = jax.lax.stop_gradient(jnp.maximum(passed.real, added.real))
        gain = jnp.exp(passed - larger)
        noise = jnp.where(flat, 0, jnp.exp(added - larger))
        log_q = log_gain + jnp.where(flat, passed, larger + log(gain + noise))
        return log_q, (log_q, gain / (gain + noise), noise / (gain + noise))

    links = chain.units.links
    numbers = (log_gains[1:], links.mean_a, links.mean_b, chain.stages.flat[1:])
    _, (log_q, gain_share, noise_share) = jax.lax.scan(link, log_gains[0], numbers)
    return jnp.append(log_gains[0], log_q), gain_share, noise_share


class LinkShares(NamedTuple):
    """Indexed by link, and then by kind of unit."""

    P: Array
    Q: Array
    H: Array


def link_shares(chain: Chain, state: State) -> LinkShares:
    """For every link."""
    assert chain.units is not None
    df, one_minus_df, h = (numbers[chain.links, None] for numbers in (*state.usage, state.h))
    gain = scaled(chain.units.kinds.a, state.gain_share[:, None])
    noise = scaled(chain.units.kinds.b, state.noise_share[:, None])
    inverse = reciprocal((gain + noise) * df + h * one_minus_df)
    return LinkShares(gain * inverse, noise * inverse, h * inverse)


@jax.custom_jvp
def eigenvalue_shares(s: Array, df: Array, kappa_df: Array) -> tuple[Array, Array]:
    """P + Q and H/h, for an eigenvalue of the input or of a linear layer."""
    inverse = reciprocal(scaled(s, computed_once(df)) + computed_once(kappa_df))
    return scaled(s, inverse), inverse


@eigenvalue_shares.defjvp
def _eigenvalue_shares_jvp(
    primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """By the product rule, the first's derivative in s would cancel for a mode that is learned."""
    _, df, kappa_df = primals
    d_s, d_used, d_h_free = tangents
    share, inverse = eigenvalue_shares(*primals)
    by_s = inverse * d_s
    by_usage = share * d_used + inverse * d_h_free
    return (share, inverse), (kappa_df * inverse * by_s - share * by_usage, -inverse * (df * by_s + by_usage))


def taylor_terms(function: Callable[[Array], list[Array]]) -> list[list[Array]]:
    """g(0), g′(0) and g″(0)/2 for each g of a list. They give the derivatives in eigenvalues that are zero."""
    zero = jnp.zeros(())
    one = jnp.ones(())
    (values, slopes), (_, bends) = jax.jvp(lambda s: jax.jvp(function, (s,), (one,)), (zero,), (one,))
    return [[value, slope, bend / 2] for value, slope, bend in zip(values, slopes, bends, strict=True)]


def has_ridge(one_minus_df: Array) -> Array:
    """Whether κ is far enough from 0 for the powers of 1/κ that a zero eigenvalue brings."""
    return jnp.abs(one_minus_df) > float(precision().tiny) ** 0.125
