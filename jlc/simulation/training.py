"""The trials of training: the exact flow, or real steps of optax, with the errors along the way.

The readout v starts at 0, and descends ½·mean(φ·v − y)² with the weight decay δ = ridge/n_samples.
"""

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Floats, divide, matmul, precision
from jlc.numerics.marks import mark
from jlc.simulation.drawing import Trial
from jlc.simulation.jobs import Outcome, Stepwise
from jlc.simulation.learners import Learner, Rows, draw_learner, mean_of_first, sample
from jlc.simulation.setups import Errors, Layout, RunLayout, RunSetup, Setup
from jlc.simulation.svd_fits import is_accurate, least_singular_value, singular_value_error, truncated_svd

if TYPE_CHECKING:
    from optax import OptState

DIVERGED = 1000
"""A run has diverged once its training error is this many times what it was at the start."""
_DIVERGED_FROM_DESCENT = 1.001
"""A stable step of plain descent on all the samples never raises the loss."""
_LEAST_ROUNDING = 16
"""In units of ε, the relative error that rounding leaves in any readout's predictions."""

# Batches are drawn a block of steps at a time, since a step costs less than a call of the generator.
_MOST_STEPS_IN_BLOCK = 64
_ENTRIES_IN_BLOCK = 1 << 14
FRESH_ROWS_IN_BLOCK = 512
"""For a nonlinear network, whose weights are drawn again for each block."""


def flow_trial(key: Array, setup: Setup[RunSetup], wanted: Array, layout: Layout[RunLayout]) -> Outcome:
    """The errors at each time t. With weighted features U·diag(σ)·Vᵀ and the rates r = σ² + δ,

    v(t) = V·diag((1 − exp(−r·t))·σ/r)·Uᵀ·y.
    """
    trial = Trial.draw(key, setup, layout)
    run = setup.readout
    learner = draw_learner(trial, run.n_samples, layout)
    rows = learner.training
    if rows.features.ndim == 1:
        singular = rows.features
        projections = rows.labels
        right = None
    else:
        root = jnp.sqrt(rows.weights)
        left, singular, right = truncated_svd(root[:, None] * rows.features)
        projections = matmul(root * rows.labels, left)

    def learned(rates: Floats) -> Array:
        """(1 − exp(−r·t))/r, with a row for each time."""
        is_infinite = jnp.isinf(run.stops)[:, None]
        progress = -jnp.expm1(-rates * jnp.where(is_infinite, 0, run.stops[:, None]))
        return divide(jnp.where(is_infinite, 1, progress), rates, rates > 0)

    decay = _weight_decay(setup)
    gains = singular * learned(jnp.where(singular > 0, singular**2 + decay, 1))
    readouts = gains * projections if right is None else matmul(gains * projections, right)

    rounding = jnp.zeros(run.stops.shape)
    if trial.layers or right is not None:
        rounding = singular_value_error(singular) * gains.max(1)
    if learner.linear is not None:
        # Here the rank is known. A singular value that was taken for zero would by now have learned up to this share.
        floor = least_singular_value(singular, rows.features.shape)
        is_lost = (singular > 0).sum() < jnp.minimum(trial.rank(), run.n_samples)
        rounding += jnp.where(is_lost, floor**2 * learned(floor**2 + decay)[:, 0], 0)

    errors = _errors(learner, readouts, rounding)
    return Outcome(jnp.stack(errors), is_accurate(rounding) & jnp.isfinite(errors.excess + errors.train))


def _weight_decay(setup: Setup[RunSetup]) -> Array:
    # A traced ridge that is not valid becomes harmless, with NaN derivatives.
    return mark(setup.readout.ridge, setup.valid, 1.0) / setup.readout.n_samples


def _errors(learner: Learner, readouts: Floats, relative_rounding: Floats) -> Errors:
    origin = jnp.zeros(readouts.shape[1])
    label_variance = jnp.maximum(learner.test.error(origin), learner.training.error(origin))
    rounding = label_variance * (relative_rounding + _LEAST_ROUNDING * precision().eps) ** 2
    excess = learner.test.error(readouts)
    # There is no posterior, so the Gibbs error is never read.
    return Errors(excess, excess, learner.training.error(readouts), jax.lax.stop_gradient(rounding))


class _Iterate(NamedTuple):
    """What one step hands to the next."""

    readout: Array
    optimiser_state: "OptState"
    lost: Array | None
    """What rounding has taken from the updates so far, if it is to be given back."""


class _Progress(NamedTuple):
    """A run between two stretches."""

    steps: Array
    iterate: _Iterate
    at_stops: Array
    """The readout at each stop that has been reached."""


def _start(key: Array, setup: Setup[RunSetup], wanted: Array, layout: Layout[RunLayout]) -> tuple[Learner, _Progress]:
    run = setup.readout
    learner = draw_learner(Trial.draw(key, setup, layout), run.n_samples, layout)
    origin = jnp.zeros(learner.training.features.shape[-1])
    optimiser = run.training.optax(_weight_decay(setup))
    assert optimiser is not None
    first = _Iterate(origin, optimiser.init(origin), lost=origin if layout.readout.compensated else None)
    return learner, _Progress(jnp.zeros((), jnp.int32), first, jnp.zeros((run.stops.size, origin.size)))


def _advance(
    key: Array,
    setup: Setup[RunSetup],
    wanted: Array,
    layout: Layout[RunLayout],
    learner: Learner,
    progress: _Progress,
    until: Array,
) -> _Progress:
    """Take the steps up to number `until`, and note the readout at each stop on the way."""
    trial = Trial.draw(key, setup, layout)

    def to_stop(state: tuple[Array, _Iterate], stop: tuple[Array, Array]) -> tuple[tuple[Array, _Iterate], Array]:
        number, noted = stop
        was_passed = state[0] > number
        end = jnp.minimum(number, until)
        state = jax.lax.while_loop(
            lambda state: state[0] < end,
            lambda state: _through_block(trial, learner, setup, layout, *state, end),
            state,
        )
        return state, jnp.where(was_passed, noted, state[1].readout)

    stops = (jnp.asarray(setup.readout.stops), progress.at_stops)
    (steps, iterate), at_stops = jax.lax.scan(to_stop, (progress.steps, progress.iterate), stops)
    return _Progress(steps, iterate, at_stops)


def _through_block(
    trial: Trial,
    learner: Learner,
    setup: Setup[RunSetup],
    layout: Layout[RunLayout],
    steps: Array,
    iterate: _Iterate,
    end: Array,
) -> tuple[Array, _Iterate]:
    """Take steps up to `end`, or to the end of one block of batches. A batch depends on its step's number alone."""
    run = setup.readout
    batch = layout.readout.batch
    if batch is None or run.batch_size is None:
        return end, jax.lax.fori_loop(steps, end, lambda _, before: _step(setup, before, learner.training), iterate)

    if layout.rows == 0 and learner.linear is None:
        length = max(FRESH_ROWS_IN_BLOCK // batch, 1)
    else:
        length = min(max(_ENTRIES_IN_BLOCK // (batch * iterate.readout.size), 1), _MOST_STEPS_IN_BLOCK)
    block = steps // length
    key = jax.random.fold_in(trial.keys.batches, block)
    if layout.rows == 0:
        features, labels = sample(trial, learner.linear, key, length * batch)
        features = features.reshape(length, batch, -1)
        labels = labels.reshape(length, batch)
    else:
        chosen = jax.random.randint(key, (length, batch), 0, run.n_samples.astype(jnp.int32), jnp.int32)
        features = learner.training.features[chosen]
        labels = learner.training.labels[chosen]
    weights = mean_of_first(run.batch_size, features[0], labels[0]).weights

    def step(number: Array, before: _Iterate) -> _Iterate:
        return _step(setup, before, Rows(features[number % length], labels[number % length], weights))

    end = jnp.minimum(end, (block + 1) * length)
    return end, jax.lax.fori_loop(steps, end, step, iterate)


def _step(setup: Setup[RunSetup], before: _Iterate, rows: Rows) -> _Iterate:
    optimiser = setup.readout.training.optax(_weight_decay(setup))
    assert optimiser is not None
    update, state = optimiser.update(rows.gradient(before.readout), before.optimiser_state, before.readout)
    update = jnp.asarray(update)
    if before.lost is None:
        return _Iterate(before.readout + update, state, None)
    # Kahan's summation. An update below the readout's last digit would otherwise vanish, and the run would stall.
    update += before.lost
    readout = before.readout + update
    return _Iterate(readout, state, lost=update - (readout - before.readout))


def _finish(
    key: Array, setup: Setup[RunSetup], wanted: Array, layout: Layout[RunLayout], learner: Learner, progress: _Progress
) -> Outcome:
    stops = setup.readout.stops
    rounding = jnp.zeros(stops.shape) if layout.readout.compensated else precision().eps * stops / 2
    errors = _errors(learner, progress.at_stops, rounding)

    has_memory = bool(jax.tree.leaves(progress.iterate.optimiser_state))
    is_plain_descent = layout.readout.batch is None and layout.readout.rotates and not has_memory
    growth = _DIVERGED_FROM_DESCENT if is_plain_descent else DIVERGED
    at_start = learner.training.error(jnp.zeros_like(progress.iterate.readout))
    diverged = ~jnp.isfinite(errors.excess + errors.train) | (errors.train > growth * at_start)
    return Outcome(jnp.stack(errors), jnp.cumsum(diverged) == 0)


def _most_steps(setups: Setup[RunSetup]) -> int:
    return int(setups.readout.stops.max())


stepped_trial = Stepwise(_start, _advance, _finish, _most_steps)
