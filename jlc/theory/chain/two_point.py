"""The two-point function E(z, z′): the mean product of the test residuals of the fits at two ridges.

A prime marks the second ridge. Three numbers drive the error of a unit: the size n of the fit below it, the scatter
α = (E + η²)/p from the samples, and the scatter ω from the layers above, which is 0 at the top. The unit takes
the mixture e = t′·n₋ + y′·α + f′·ω of them. With sums over a level's units:

    D₋·ω₋ = Σ t·e        D′·n = Σ f·(t′·n₋ + y′·α) + ω·Σ (t+y)(t′+y′)        E = B + Σ_levels Σ y·e

B = E[w²s·f·f′] is the bias, and the input's n has the source E[w²s·f·y′]/D′ too. Under a shift only the last equation
changes, to the test's bias and noises. Nothing divides by z − z′, so the converged fit is the case z′ = z.

Each equation is a weighted mean. So going up, what lies below a stage always takes the form

    n = μ·(σ + α) + (1−μ)·ω

and E stays affine in σ, α and ω with positive terms only. At the top, α = (E at α = 0, plus η²)/(p·(1−ζ′) + μ·D′).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import select
from jlc.theory.chain.arithmetic import reciprocal


class Mixture(NamedTuple):
    """The weights of n₋, α and ω in a sum over a level's units, divided by its D."""

    size: Array
    samples: Array
    layers: Array


class Input(NamedTuple):
    """The input level."""

    mu: Array
    """μ/(1−df) = [HQ′]"""
    source: Array
    """D·σ"""
    samples: Array
    layers: Array
    """The weights of α and ω in Σ y·e/D, with an entry for training and, under a shift, one for the test."""
    unseen: Array | float = 0.0
    """`one_minus_df` times the further weight of ω, from test directions that have no training variance."""


class Link(NamedTuple):
    """A link, or with a first axis all of them."""

    passed: Mixture
    """Σ t·e"""
    added: Mixture
    """Σ y·e"""
    keeps_size: Array
    keeps_samples: Array
    """[HP′] and [HQ′]"""
    gain: Array
    noise: Array
    """For each entry of `Input.samples`: the factors χ² on the error from below, and on the link's own."""
    flat: Array


class Run(NamedTuple):
    """The linear layers of a stage, which act as one. With z′ = z their load is T = Σ depth·(1−μ)/μ.

    T diverges where a layer's gap closes. So `unit` is then y, or `one_minus_df` is divided by y, and `load` is T·y.
    """

    load: Array
    unit: Array
    one_minus_df: Array
    """Of the input or link below it, scaled as above."""
    unscaled_one_minus_df: Array
    ratio: Array
    """The product of κD/(κ′D′) over its layers."""


class Scatter(NamedTuple):
    """E = B + from_features + D·α·(of_input + of_layers), with an entry for each distribution."""

    from_features: Array
    of_input: Array
    of_layers: Array
    mu: Array


class _Below(NamedTuple):
    """All that lies below some point of the chain."""

    mu: Array
    source: Array
    from_features: Array
    of_input: Array
    of_layers: Array
    per_scatter: Array
    """The weight of D·ω in E."""


def scatter(data: Input, first_run: Run, links: tuple[Link, Run] | None) -> Scatter:
    """Eliminate from the input up. `links` has every link with the run above it."""
    nothing = jnp.zeros_like(data.samples)
    below = _Below(data.mu, data.source, nothing, data.samples, nothing, data.layers)
    below = _through_run(below, first_run, data.unseen)

    def stage(below: _Below, parts: tuple[Link, Run]) -> tuple[_Below, None]:
        link, run = parts
        # The layers above a flat link belong to the run below it.
        harmless = below._replace(mu=jnp.where(link.flat, 1, below.mu))
        return select(link.flat, _rescaled(below, link.gain), _through_run(_through_link(harmless, link), run)), None

    if links is not None:
        below, _ = jax.lax.scan(stage, below, links)
    return Scatter(below.from_features, below.of_input, below.of_layers, below.mu)


def _rescaled(below: _Below, gain: Array) -> _Below:
    return _Below(below.mu, below.source, *(gain * term for term in below[2:]))


def _through_run(below: _Below, run: Run, unseen: Array | float = 0.0) -> _Below:
    """With u = T·μ:  ω₋ = (u·(σ + α) + ω)/(1 + u), and μ ← ratio·μ/(1 + u). `below.mu` lacks its factor 1 − df."""
    load = run.load * below.mu
    inverse = reciprocal(run.unit + load * run.one_minus_df)
    passed = run.unit * inverse
    reflected = (below.per_scatter * run.one_minus_df + unseen) * load * inverse
    has_room = run.unscaled_one_minus_df != 0
    unseen_above = jnp.where(has_room, unseen * reciprocal(jnp.where(has_room, run.unscaled_one_minus_df, 1)), 0)
    return _Below(
        mu=run.ratio * run.unscaled_one_minus_df * below.mu * passed,
        source=below.source,
        from_features=below.from_features + reflected * below.source,
        of_input=below.of_input,
        of_layers=below.of_layers + reflected,
        per_scatter=(below.per_scatter + unseen_above) * passed,
    )


def _through_link(below: _Below, link: Link) -> _Below:
    """Solve for ω₋ and n₋, and add the link's own error. The new `mu` lacks its factor `one_minus_df`."""
    mu = below.mu
    passed, added = link.passed, link.added
    inverse = reciprocal(passed.size * mu + passed.samples + passed.layers)
    # D·n₋ = size_source + D·(size_samples·α + size_layers·ω)
    size_source = mu * below.source * inverse
    size_samples = (passed.samples + mu * (passed.size + passed.layers)) * inverse
    size_layers = (1 - mu) * passed.layers * inverse

    # D₋/D, and the error from below once ω₋ is replaced.
    share = (passed.size + passed.samples + passed.layers) * link.gain
    from_features = below.from_features + below.per_scatter * passed.size * size_source
    of_layers = below.of_layers + below.per_scatter * (passed.size * mu + passed.samples) * inverse
    per_scatter = below.per_scatter * passed.layers * inverse

    new_mu = link.keeps_samples + link.keeps_size * size_samples
    return _Below(
        mu=new_mu,
        source=link.keeps_size * size_source * reciprocal(new_mu),
        from_features=link.gain * from_features + link.noise * added.size * size_source,
        of_input=share * below.of_input,
        of_layers=share * of_layers + link.noise * (added.size * size_samples + added.samples),
        per_scatter=share * per_scatter + link.noise * (added.size * size_layers + added.layers),
    )
