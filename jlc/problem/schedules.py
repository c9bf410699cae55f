"""A factor on the learning rate, as a function of the progress t from 0 to 1."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import is_concrete
from jlc.problem.functions import checked_function, traced_function
from jlc.runtime.programs import Program

Schedule = Callable[[Array], Array]

NAMED: dict[str, Schedule] = {
    "constant": jnp.ones_like,
    "linear": lambda t: 1 - t,
    "cosine": lambda t: jnp.cos(np.pi * t / 2) ** 2,
    "trapezoid": lambda t: jnp.minimum(1, jnp.minimum(t / 0.05, (1 - t) / 0.2)),
}
_SAMPLES = 2001
_LEAST_SHARE = 0.25
"""Of an optax schedule's whole range, which it must cover from 0 to 1."""


@jax.tree_util.register_static
class NamedSchedule(str):
    """One of `NAMED`: a string that is part of a pytree's structure, and not a leaf."""

    def __call__(self, t: Array) -> Array:
        return NAMED[self](t)


def checked_schedule(schedule: object) -> Schedule:
    """The schedule as a pytree."""
    allowed = f"schedule must be None, {', '.join(map(repr, NAMED))} or a JAX function of the progress from 0 to 1"
    if isinstance(schedule, str):
        if schedule not in NAMED:
            raise ValueError(f"{allowed}, got {schedule!r:.80}")
        return NamedSchedule(schedule)
    if not callable(schedule):
        raise TypeError(f"{allowed}, got {schedule!r:.80}. For a table of factors, call jnp.interp in a function")
    function = checked_function(schedule, allowed)
    with jax.ensure_compile_time_eval():
        values = sampled(function)
        if str(getattr(schedule, "__module__", "")).startswith("optax"):
            _require_one_step(function, values)
    if is_concrete(values) and not is_valid(np.asarray(values)):
        raise ValueError(
            "schedule must be finite and not negative, and somewhere positive, "
            f"but from 0 to 1 it ranges from {np.min(values):g} to {np.max(values):g}"
        )
    return function


def _require_one_step(schedule: Schedule, values: Array) -> None:
    """optax's schedules count steps. One that is written for a whole run would give only its first step here."""
    later = jax.vmap(schedule)(jnp.asarray(np.geomspace(1, 1e9, _SAMPLES), float))
    if not is_concrete(values, later):
        return
    whole = np.append(values, later)
    if np.isfinite(whole).all() and np.ptp(np.asarray(values)) < _LEAST_SHARE * np.ptp(whole):
        raise ValueError(
            "schedule takes the progress from 0 to 1, but this optax schedule does most of its change after 1. "
            "If it counts the steps of the run, pass lambda t: schedule(t * steps). If not, pass lambda t: schedule(t)"
        )


def as_program(schedule: Schedule) -> Schedule:
    """The schedule with whatever it closes over as leaves."""
    return schedule if isinstance(schedule, NamedSchedule | Program) else traced_function(schedule)


def sampled(schedule: Schedule) -> Array:
    """Its values on a fine grid."""
    return jax.vmap(schedule)(jnp.asarray(np.linspace(0, 1, _SAMPLES), float))


def is_valid(values: Array | np.ndarray) -> Array | np.bool_:
    """Rounding may leave the end of a decay a little below 0."""
    peak = values.max()
    return (peak > 0) & (peak < np.inf) & (values.min() >= -1e-6 * peak)
