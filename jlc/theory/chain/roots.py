"""The chain at one ridge z = λ/p, by Newton's method on all its levels together.

    textbook    Σt = D₋ at each link        Σ(t+y) = D at each level        z = q·(1−ζ)/D
    solved      log(asked/given) = 0        log(E[P+Q]/E[H]) = 0            log q + log(1−ζ) − log(zD) = 0

A link asks for (1+y)·E[Q]/E[P] + y, and the stage below gives (1+y₋)·headroom + y₋. Both are Z/D₋ − 1, and
nothing cancels in either. In logarithms every residual is close to piecewise linear, and joins neighbouring stages
only. So a step costs one sweep up the chain and one down, and few are needed.

We write [XY] for E[XY] over a level's units, and X for P + Q.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide, precision, select
from jlc.numerics.nodes import Nodes
from jlc.numerics.roots import MAX_STEPS
from jlc.numerics.vmapping import batched_like, iterate
from jlc.theory.capacities import Gap
from jlc.theory.chain.arithmetic import log, reciprocal, size, weighted_sums
from jlc.theory.chain.levels import Chain
from jlc.theory.chain.shares import State, eigenvalue_shares, has_ridge, link_shares, taylor_terms, vanishes
from jlc.theory.threshold import first_log_y, ridge_residual

_LONGEST_STEP = 12.0


class Residuals(NamedTuple):
    """All are zero at the root."""

    links: Array
    levels: Array
    ridge: Array


class GivenY(NamedTuple):
    """In place of a ridge: the top's y. If the chain is `closed`, that is 0, and a ridge gives it a derivative."""

    log_y: Array
    z_capacity: Array


Given = Array | GivenY
"""What fixes the chain. An array is z·Z at the top, which is finite for any number of samples."""


class _Means(NamedTuple):
    """Over the units of each level."""

    X: Array
    H: Array
    XH: Array
    HH: Array


class _LinkMeans(NamedTuple):
    P: Array
    Q: Array
    PH: Array
    QH: Array
    PQ: Array


class Jacobian(NamedTuple):
    """How the equations respond to changes dξ in each stage's unknown, and dq₋ in the log q that a level receives.

    a level's equation holds if      d log h = stretch·residual + h_by_y·dξ + h_by_q·dq₋
    a stage hands on                 dq = dq₋ + Σ depth·d log h + q_by_y·dξ
    a link's residual changes by     link_by_h·d log h + link_by_y·dξ + link_by_q·dq₋ − link_by_lower·dξ₋
    the ridge's by                   ridge_by_q·dq + ridge_by_y·dξ
    """

    stretch: Array
    h_by_y: Array
    h_by_q: Array
    q_by_y: Array
    link_by_h: Array
    link_by_y: Array
    link_by_q: Array
    link_by_lower: Array
    ridge_by_q: Array
    ridge_by_y: Array
    noise_share: Array

    def step(self, chain: Chain, residuals: Residuals) -> Array:
        """The change in the unknowns that would bring these residuals to zero."""
        h_offset = self.stretch * residuals.levels
        q_offset = chain.by_stage(chain.depth * h_offset)
        q_by_y = chain.by_stage(chain.depth * self.h_by_y) + self.q_by_y
        if chain.units is None:
            d_y = -(residuals.ridge + self.ridge_by_q * q_offset) / (self.ridge_by_y + self.ridge_by_q * q_by_y)
            return jnp.append(d_y, h_offset + self.h_by_y * d_y)

        # Going up, each stage's dq is written as slope·dξ + offset, and dξ₋ as coupling·dξ + shift.
        q_by_q = 1 + self.h_by_q
        link_by_y = self.link_by_y + self.link_by_h * self.h_by_y[chain.links]
        link_by_q = self.link_by_q + self.link_by_h * self.h_by_q
        link_offset = residuals.links + self.link_by_h * h_offset[chain.links]

        def slope_up(slope: Array, link: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array, Array]]:
            by_y, by_q, by_lower, q_by_y, q_by_q = link
            inverse_pivot = 1 / (by_lower - by_q * slope)
            coupling = by_y * inverse_pivot
            return q_by_y + q_by_q * slope * coupling, (slope, inverse_pivot, coupling)

        def offset_up(offset: Array, link: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
            link_offset, q_offset, by_q, q_by_q, slope, inverse_pivot = link
            shift = (link_offset + by_q * offset) * inverse_pivot
            return q_offset + q_by_q * (slope * shift + offset), (offset, shift)

        def down(d_y: Array, link: tuple[Array, Array]) -> tuple[Array, Array]:
            coupling, shift = link
            lower = coupling * d_y + shift
            return lower, lower

        # The offsets have a sweep of their own, which is linear in the residuals, so that JAX can transpose it.
        links = (link_by_y, link_by_q, self.link_by_lower, q_by_y[1:], q_by_q)
        slope, (slopes, inverse_pivots, couplings) = jax.lax.scan(slope_up, q_by_y[0], links)
        links = (link_offset, q_offset[1:], link_by_q, q_by_q, slopes, inverse_pivots)
        offset, (offsets, shifts) = jax.lax.scan(offset_up, q_offset[0], links)
        top = -(residuals.ridge + self.ridge_by_q * offset) / (self.ridge_by_y + self.ridge_by_q * slope)
        _, lower = jax.lax.scan(down, top, (couplings, shifts), reverse=True)

        # A link's unknown is h over its mean x, which falls as q₋ rises.
        d_y = jnp.append(lower, top)
        by_q = (self.h_by_q + self.noise_share) * (slopes * lower + offsets)
        d_h = h_offset + self.h_by_y * chain.at_levels(d_y) + jnp.pad(by_q, (chain.links.start, 0))
        return jnp.append(d_y, d_h)


def linearise(chain: Chain, unknowns: Array, given: Given) -> tuple[Residuals, Jacobian]:
    """The equations at trial `unknowns`."""
    state = State.of(chain, unknowns)
    means, link_means = _means(chain, state)
    y = state.y
    dy_by_unknown = jnp.where(chain.closed & chain.stages.top, 1, y)
    pace = dy_by_unknown / (1 + y)

    inverse = 1 / means.XH
    h_by_y = (means.X * means.HH - means.H * means.XH) * inverse * chain.at_levels(pace)
    left_out = vanishes(chain) & (not jnp.iscomplexobj(y))
    q_by_y = chain.by_stage(chain.depth * _log_one_minus_df_by_y(chain.gap, chain.at_levels(y), left_out)) * pace
    ridge, ridge_by_q, ridge_by_y = _ridge_equation(chain, state, unknowns[y.size - 1], given)
    residuals = Residuals(jnp.zeros(0), log(means.X / means.H), ridge)
    none = jnp.zeros(0)
    jacobian = Jacobian(
        means.X * means.H * inverse, h_by_y, none, q_by_y, none, none, none, none, ridge_by_q, ridge_by_y, none
    )
    if link_means is None:
        return residuals, jacobian

    # With the odds o = E[Q]/E[P]:  d log o = −odds_by_kappa·(1−df)·d log κ − odds_by_q·dq₋
    P, Q, PH, QH, PQ = link_means
    df, one_minus_df = (share[chain.links] for share in state.usage)
    flat = chain.stages.flat[1:]
    odds_by_kappa = divide(QH, Q, ~flat) - PH / P
    odds_by_q = divide(df * PQ + one_minus_df * QH, Q, ~flat) + df * PQ / P
    added = (1 + y[1:]) * Q / P
    asked = jnp.where(flat, 1, added + y[1:])
    given = jnp.where(flat, 1, (1 + y[:-1]) * chain.stages.headroom[1:] + y[:-1])
    link_by_y = ((1 + y[1:] + added) - added * odds_by_kappa) * pace[1:] / asked
    jacobian = jacobian._replace(
        h_by_q=-QH * inverse[chain.links],
        link_by_h=-added / asked * odds_by_kappa * one_minus_df,
        link_by_y=jnp.where(flat, 1, link_by_y),
        link_by_q=-added / asked * odds_by_q,
        link_by_lower=jnp.where(flat, 1, dy_by_unknown[:-1] * (1 + chain.stages.headroom[1:]) / given),
        noise_share=state.noise_share,
    )
    return residuals._replace(links=jnp.where(flat, jnp.diff(unknowns[: y.size]), log(asked / given))), jacobian


def _log_one_minus_df_by_y(gap: Gap, y: Array, left_out: Array) -> Array:
    """(1+y)·d log(1−df)/dy"""
    return divide(gap.fill, gap.spare + y, ~left_out & (gap.spare + y != 0))


def vanishing_order(chain: Chain) -> Array:
    """The power of y/(1+y) in q."""
    return jnp.where(vanishes(chain), chain.depth, 0).sum()


def _ridge_equation(chain: Chain, state: State, top_unknown: Array, given: Given) -> tuple[Array, Array, Array]:
    """Its residual, and the derivatives of that in log q and in the top's unknown."""
    z_capacity = given.z_capacity if isinstance(given, GivenY) else given
    y = state.y[-1]
    log_q = state.log_q[-1]
    samples = chain.samples
    slack = samples.usage(y).one_minus_df
    if jnp.iscomplexobj(y):
        # In this form no logarithm nears its cut.
        residual = log_q + log(slack) - log(z_capacity * reciprocal(1 + y))
        return residual, jnp.ones(()), y / (samples.spare + y)

    # The factors y/(1+y) are kept apart, since y can underflow or be 0.
    order = vanishing_order(chain) + samples.pinned
    log_rest = log_q + jnp.log(jnp.where(samples.pinned | (slack == 0), 1, slack))
    rest_by_y = (_log_one_minus_df_by_y(samples, y, samples.pinned) + 1) * y / (1 + y)
    at_zero = ridge_residual(y, z_capacity, order, log_rest + (1 - order) * jnp.log1p(y))
    if_closed = (at_zero, y, rest_by_y + 1 / (1 + y))
    if isinstance(given, GivenY):
        return select(chain.closed, if_closed, (top_unknown - given.log_y, 0.0, 1.0))
    log_target = jnp.log(jnp.where(chain.closed, 1, z_capacity))
    residual = log_rest + order * top_unknown - (order - 1) * jnp.log1p(y) - log_target
    return select(chain.closed, if_closed, (residual, 1.0, rest_by_y + order / (1 + y)))


def _means(chain: Chain, state: State) -> tuple[_Means, _LinkMeans | None]:
    is_real = not jnp.iscomplexobj(state.y)

    def of_eigenvalues(stack: Nodes, df: Array, one_minus_df: Array, h: Array) -> list[Array]:
        def terms(s: Array, one_minus_df: Array) -> list[Array]:
            X, inverse = eigenvalue_shares(s, df[:, None], (h * one_minus_df)[:, None])
            return [X, inverse, X * inverse, *([h[:, None] * inverse * inverse] if is_real else [])]

        sums = weighted_sums(stack.weights, *terms(stack.nodes, one_minus_df))
        if stack.origin is not None:
            first, second = jnp.where(has_ridge(one_minus_df), stack.origin[:, 0].T, 0)
            series = taylor_terms(lambda s: terms(s, jnp.where(has_ridge(one_minus_df), one_minus_df, 1)))
            sums = [total + first * g[1][:, 0] + second * g[2][:, 0] for total, g in zip(sums, series, strict=True)]
        return [sums[0], *(h * total for total in sums[1:])]

    sums = chain.each_stack(of_eigenvalues, *state.usage, state.h)
    link_means = None
    if chain.units is not None:
        P, Q, H = link_shares(chain, state)
        terms = [P, Q, P * H, Q * H, P * Q, H, *([H * H] if is_real else [])]
        of_links = weighted_sums(chain.units.kinds.weights, *terms)
        link_means = _LinkMeans(*of_links[:5])
        of_links = [link_means.P + link_means.Q, of_links[5], link_means.PH + link_means.QH, *of_links[6:]]
        sums = [jnp.append(*parts) for parts in zip(sums, of_links, strict=True)]
    if not is_real:
        # df·X + (1−df)·H = 1 at every unit. A complex 1 − df is never 0, so this saves a sum.
        sums.append((sums[1] - state.usage.df * sums[2]) / state.usage.one_minus_df)
    return _Means(*sums), link_means


def first_guess(chain: Chain, z_capacity: Array) -> Array:
    """Each h at the geometric mean of its level, and half of each least capacity in use, or more at the top."""
    (log_h,) = chain.each_stack(lambda stack: [(stack.weights * jnp.log(stack.nodes)).sum(-1)])
    links = chain.stages.flat.size - 1
    top = jnp.where(chain.closed, 0, first_log_y(jnp.log(z_capacity)))
    return jnp.concatenate([jnp.where(chain.stages.top, top, 0), log_h, jnp.zeros(links)])


class Found(NamedTuple):
    """Where Newton's method ended."""

    unknowns: Array
    tangent: Array
    """Their derivative in log z, if they are complex: only those are followed along a path."""
    converged: Array


class _Search(NamedTuple):
    unknowns: Array
    miss: Array
    """The norm of the residuals there."""
    step: Array
    tangent: Array
    fraction: Array
    """How much of the step to try next."""
    converged: Array


def newton(chain: Chain, start: Array, given: Given, tolerance: Array | float) -> Found:
    """Stop after a step no longer than `tolerance`. A step that does not shrink the residuals is halved."""

    def advance(search: _Search) -> _Search:
        trial = search.unknowns + search.fraction * search.step
        residuals, jacobian = linearise(chain, trial, given)
        if jnp.iscomplexobj(trial):
            only_ridge = jax.tree.map(jnp.zeros_like, residuals)._replace(ridge=-jnp.ones_like(residuals.ridge))
            both = jax.tree.map(lambda *rows: jnp.stack(rows), residuals, only_ridge)
            step, tangent = jax.vmap(lambda rows: jacobian.step(chain, rows))(both)
        else:
            step = jacobian.step(chain, residuals)
            tangent = search.tangent
        miss = jnp.sqrt(sum((size(rows) ** 2).sum() for rows in residuals))
        length = size(step).max()
        converged = length <= tolerance
        better = ((miss < search.miss * (1 - search.fraction / 100)) | converged) & jnp.isfinite(length)
        moved = _Search(trial, miss, step, tangent, jnp.minimum(1, _LONGEST_STEP / length), converged)
        return select(better & ~search.converged, moved, search._replace(fraction=search.fraction / 2))

    def unfinished(search: _Search) -> Array:
        return ~search.converged & (search.fraction > precision().eps ** 0.5)

    first = _Search(start, jnp.array(jnp.inf), start * 0, start * 0, jnp.ones(()), jnp.array(False))
    last = iterate(advance, first, unfinished, MAX_STEPS, like=(start, given, chain.gap, chain.stages))
    return Found(last.unknowns + jnp.where(last.converged, last.step, 0), last.tangent, last.converged)


@jax.custom_jvp
def with_derivatives(chain: Chain, root: Array, given: Given) -> Array:
    """Give a root its implicit derivatives. The rule calls itself, so it is right to every order."""
    return batched_like(root, (chain, given))


@with_derivatives.defjvp
def _with_derivatives_jvp(
    primals: tuple[Chain, Array, Given], tangents: tuple[Chain, Array, Given]
) -> tuple[Array, Array]:
    chain, _, given = primals
    root = with_derivatives(*primals)

    def residuals(chain: Chain, given: Given) -> tuple[Residuals, Jacobian]:
        return linearise(chain, root, given)

    _, push, jacobian = jax.jvp(residuals, (chain, given), (tangents[0], tangents[2]), has_aux=True)
    return root, jacobian.step(chain, push)
