"""Traced numbers cannot be refused, so a bad one marks its own point and leaves the others alone."""

from dataclasses import replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Floats, is_concrete
from jlc.numerics.marks import mark
from jlc.problem.checks import FINITE, NON_NEGATIVE, POSITIVE, SAMPLES, WIDTH
from jlc.problem.training import RULES as TRAINING_RULES
from jlc.theory.status import GREATEST_RATIO, Status
from jlc.theory.system import Stack, System

_RULES = {
    "n_samples": SAMPLES,
    "dim": POSITIVE,
    "teacher": FINITE,
    "noise_variance": NON_NEGATIVE,
    "ridge": NON_NEGATIVE,
    "prior_variance": POSITIVE,
    "widths": WIDTH,
    "depths": NON_NEGATIVE,
    "test_noise": NON_NEGATIVE,
}


def sanitise(system: System) -> tuple[System, Array]:
    """At one point: the system with harmless numbers in place of bad ones, and its `Status`."""
    verdicts: list[Array] = []

    def require(value: Array, holds: Array) -> Array:
        verdicts.append(holds.all())
        return mark(value.astype(float), holds, 1.0)

    def validated(stack: Stack) -> Stack:
        return Stack(stack.measure.validated(require), require(stack.rank, stack.rank > 0))

    given = {name: value for name in _RULES if (value := getattr(system, name)) is not None}
    numbers: dict[str, Any] = {name: require(value, _RULES[name].holds(value)) for name, value in given.items()}
    if system.shift is not None:
        numbers["shift"] = jax.tree.map(lambda leaf: require(leaf, jnp.isfinite(leaf)), system.shift)
    if system.training is not None:
        own = system.training._numbers()
        numbers["training"] = system.training._with(
            **{n: require(v, TRAINING_RULES[n].holds(v)) for n, v in own.items()}
        )
        numbers["n_samples"] = require(numbers["n_samples"], numbers["n_samples"] > 0)
    # A power law's tail leaves the error no finite slope at zero samples.
    tails = [stack.measure.tail_decay() for stack in (system.data, *system.stacks)]
    if not is_concrete(tails):
        numbers["n_samples"] = mark(numbers["n_samples"], numbers["n_samples"] > 0, 0.0)
        layers = zip(tails[1:], system.split(system.widths), system.split(system.depths), strict=True)
        verdicts += [((decay < 1) | (width < jnp.inf) | (depth == 0)).all() for decay, width, depth in layers]
    clean = replace(system, data=validated(system.data), stacks=tuple(map(validated, system.stacks)), **numbers)
    if system.solver.learns_layers:
        verdicts += [(leaf == 1).all() for leaf in jax.tree.leaves(system.stacks)]
    too_wide = reduce(jnp.logical_or, [stack.measure.too_wide() for stack in (system.data, *system.stacks)])
    status = jnp.where(reduce(jnp.logical_and, verdicts), Status.OK, Status.INVALID_INPUT)
    if system.nonlinear is not None:
        status = jnp.where(status == Status.OK, system.nonlinear.units.outputs.status, status)
    return clean, jnp.where(too_wide, Status.SPECTRUM_TOO_WIDE, status).astype(jnp.int32)


def within_range(status: Array, equivalence_ratio: Floats | None) -> Array:
    """The status, given that the theory of nonlinear layers fails at a high ratio."""
    if equivalence_ratio is None:
        return status
    beyond = (status == Status.OK) & (equivalence_ratio > GREATEST_RATIO)
    return jnp.where(beyond, Status.OUT_OF_RANGE, status).astype(jnp.int32)


def conclude(status: Array, converged: Array) -> Array:
    """The status after a solve."""
    return jnp.where((status == Status.OK) & ~converged, Status.NOT_CONVERGED, status).astype(jnp.int32)
