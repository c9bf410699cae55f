"""Traced numbers cannot be refused, so a bad one marks its own point and leaves the others alone."""

from dataclasses import replace
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.marks import mark
from jlc.problem.checks import FINITE, NON_NEGATIVE, POSITIVE
from jlc.theory.status import Status
from jlc.theory.system import Stack, System

_RULES = {
    "n_samples": POSITIVE,
    "dim": POSITIVE,
    "teacher": FINITE,
    "noise_variance": NON_NEGATIVE,
    "ridge": NON_NEGATIVE,
    "prior_variance": POSITIVE,
    "widths": POSITIVE,
    "depths": NON_NEGATIVE,
}


def sanitise(system: System) -> tuple[System, Array]:
    """At one point: the system with harmless numbers in place of bad ones, and its `Status`."""
    verdicts: list[Array] = []

    def require(value: Array, holds: Array) -> Array:
        verdicts.append(holds.all())
        return mark(value.astype(float), holds, 1.0)

    def validated(stack: Stack) -> Stack:
        return Stack(stack.measure.validated(require), require(stack.rank, stack.rank > 0))

    numbers = {name: require(getattr(system, name), rule.holds(getattr(system, name))) for name, rule in _RULES.items()}
    clean = replace(system, data=validated(system.data), stacks=tuple(map(validated, system.stacks)), **numbers)
    if system.learned:
        verdicts += [(leaf == 1).all() for leaf in jax.tree.leaves(system.stacks)]
    too_wide = reduce(jnp.logical_or, [stack.measure.too_wide() for stack in (system.data, *system.stacks)])
    status = jnp.where(reduce(jnp.logical_and, verdicts), Status.OK, Status.INVALID_INPUT)
    return clean, jnp.where(too_wide, Status.SPECTRUM_TOO_WIDE, status).astype(jnp.int32)


def conclude(status: Array, converged: Array) -> Array:
    """The status after a solve."""
    return jnp.where((status == Status.OK) & ~converged, Status.NOT_CONVERGED, status).astype(jnp.int32)
