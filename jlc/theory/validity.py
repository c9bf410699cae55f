"""Traced numbers cannot be refused, so a bad one marks its own point and leaves the others alone."""

from dataclasses import replace
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Floats, is_concrete
from jlc.numerics.fusion import computed_once
from jlc.numerics.marks import mark
from jlc.numerics.records import apply_rules
from jlc.theory.status import GREATEST_RATIO, Status
from jlc.theory.system import Stack, System


def sanitise(system: System) -> tuple[System, Array]:
    """At one point: the system with harmless numbers in place of bad ones, and its `Status`."""
    verdicts: list[Array] = []

    def require(value: Array, holds: Floats) -> Array:
        verdicts.append(jnp.all(holds))
        return mark(value.astype(float), jnp.asarray(holds), 1.0)

    def finite(value: Array) -> Array:
        return require(value, jnp.isfinite(value))

    def within_rules(record: object) -> dict[str, Array]:
        return apply_rules(type(record), vars(record), lambda _, value, rule: require(value, rule.holds(value)))

    def validated(stack: Stack) -> Stack:
        return Stack(stack.measure.validated(require), require(stack.rank, stack.rank > 0))

    clean = replace(
        system,
        teacher=finite(system.teacher),
        data=validated(system.data),
        stacks=tuple(map(validated, system.stacks)),
        shift=jax.tree.map(finite, system.shift),
        **within_rules(system),
    )
    if system.training is not None:
        training = system.training._with(**within_rules(system.training))
        clean = replace(clean, training=training, n_samples=require(clean.n_samples, clean.n_samples > 0))

    if system.loss is not None:
        loss = replace(system.loss.loss, **within_rules(system.loss.loss))
        clean = replace(clean, loss=replace(system.loss, loss=loss, **within_rules(system.loss)))

    levels = (system.data, *system.stacks)
    tails = [stack.measure.tail_decay() for stack in levels]
    if not is_concrete(tails):
        # A power law's tail leaves the error no finite slope at zero samples, and an infinite layer no variance.
        clean = replace(clean, n_samples=mark(clean.n_samples, clean.n_samples > 0, 0.0))
        layers = zip(tails[1:], system.split(system.widths), system.split(system.depths), strict=True)
        verdicts += [((depth == 0) | (width < jnp.inf) | (decay < 1)).all() for decay, width, depth in layers]
    if system.solver.learns_layers:
        verdicts += [(leaf == 1).all() for leaf in jax.tree.leaves(system.stacks)]

    status = jnp.where(reduce(jnp.logical_and, verdicts), Status.OK, Status.INVALID_INPUT)
    if system.nonlinear is not None:
        status = jnp.where(status == Status.OK, system.nonlinear.units.outputs.status, status)
    too_wide = reduce(jnp.logical_or, [stack.measure.too_wide() for stack in levels])
    return clean, jnp.where(too_wide, Status.SPECTRUM_TOO_WIDE, status).astype(jnp.int32)


def within_range(status: Array, equivalence_ratio: Floats | None) -> Array:
    """The status, given that the theory of nonlinear layers fails at a high ratio."""
    if equivalence_ratio is None:
        return status
    beyond = (status == Status.OK) & (equivalence_ratio > GREATEST_RATIO)
    return jnp.where(beyond, Status.OUT_OF_RANGE, status).astype(jnp.int32)


def conclude(status: Array, converged: Array) -> Array:
    """The status after a solve."""
    failed = (status == Status.OK) & ~converged
    return computed_once(jnp.where(failed, Status.NOT_CONVERGED, status).astype(jnp.int32))
