"""The trials of classes, and of losses other than the squared one: draw, fit at each sample count, and measure.

Without a ridge, the fit is the limit of small ridges. If some weights make the loss vanish, that is the one of least
norm among those with no shortfall: the largest margin, or the interpolation. Otherwise it is the unpenalised fit.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import matmul, select
from jlc.numerics.marks import mark
from jlc.numerics.tolerances import least_accuracy
from jlc.problem.losses import Logistic, Piecewise, unbounded
from jlc.simulation.convex import Minimum, Objective, damping, minimise
from jlc.simulation.drawing import Trial
from jlc.simulation.jobs import Outcome
from jlc.simulation.network import propagate
from jlc.simulation.regression import prefixes
from jlc.simulation.setups import Layout, LossErrors, LossLayout, LossSetup, Setup
from jlc.simulation.svd_fits import truncated_svd

TEST_ROWS = 2048


class _Samples(NamedTuple):
    """Their shortfalls are goals − rows·weights. For classes the goal is 1, and a row is its features times y."""

    rows: Array
    goals: Array
    signs: Array


class _Drawn(NamedTuple):
    training: _Samples
    test: _Samples
    truth: Array
    """The teacher's outputs on the test rows."""
    singular_values: Array


def loss_trial(key: Array, setup: Setup[LossSetup], wanted: Array, layout: Layout[LossLayout]) -> Outcome:
    """The fit at each count starts from that at the count before."""
    readout = setup.readout
    drawn = _draw(Trial.draw(key, setup, layout), readout, layout)
    ridge = mark(readout.ridge, setup.valid, 1.0)
    rows, goals, signs = drawn.training
    rank = (drawn.singular_values > 0).sum() + layout.readout.intercept
    top = drawn.singular_values.max() ** 2
    no_shortfall = Piecewise(0.0, unbounded(), readout.loss.is_one_sided)

    def fit(starts: tuple[Minimum, Minimum], point: tuple[Array, Array]) -> tuple[tuple[Minimum, Minimum], Outcome]:
        n_samples, is_wanted = point
        objective = Objective(rows, goals, prefixes(n_samples, len(rows)), readout.loss, ridge)
        start = select(objective.value(starts[0].weights) < objective.value(zero.weights), starts[0], zero)
        is_few = n_samples <= rank
        plain, found = minimise(objective, start, is_wanted & ~(is_few & (ridge == 0)))

        # Under these constraints the ridge changes no fit. It only sets how fast the multipliers converge.
        can_vanish = is_few | objective.separates(plain.weights)
        is_exact = can_vanish & (ridge == 0)
        constrained = objective._replace(loss=no_shortfall, ridge=damping() ** 0.3 * top)
        exact, found_exact = minimise(constrained, starts[1], is_wanted & is_exact)

        has_one_class = jnp.abs(matmul(objective.taken, signs)) == n_samples
        is_unbounded = (is_exact | (has_one_class & layout.readout.intercept)) & isinstance(readout.loss, Logistic)
        errors = _measure(drawn, objective, jnp.where(is_exact, exact.weights, plain.weights), is_unbounded)
        # Among weights that all make the loss vanish, so small a ridge cannot steer the search.
        is_ridge_lost = can_vanish & (ridge > 0) & (ridge < least_accuracy() * damping() * top)
        outcome = Outcome(jnp.stack(errors), found & found_exact & ~is_ridge_lost & jnp.isfinite(sum(errors)))
        return select(outcome.ok, (plain, exact), starts), outcome

    zero = Minimum.zero(rows)
    _, (values, ok) = jax.lax.scan(fit, (zero, zero), (jnp.asarray(readout.n_samples), wanted))
    return Outcome(values.T, ok)


def _draw(trial: Trial, readout: LossSetup, layout: Layout[LossLayout]) -> _Drawn:
    """The features are turned to their singular vectors. That changes no fit, and leaves no more columns than rows."""
    inputs, labels = trial.training_rows(trial.keys.training_rows, layout.rows)
    tested = trial
    if readout.test_noise is not None:
        tested = trial._replace(data=trial.data._replace(noise_variance=readout.test_noise, outliers=None))
    test_inputs, test_labels = tested.training_rows(trial.keys.test_rows, TEST_ROWS)
    features = propagate(trial.layers, jnp.vstack([inputs, test_inputs]))
    _, singular_values, right = truncated_svd(features[: layout.rows])
    features = matmul(features, right.T * (singular_values > 0))
    features = jnp.pad(features, [(0, 0), (0, 1)], constant_values=layout.readout.intercept)

    def samples(features: Array, labels: Array) -> _Samples:
        ones = jnp.ones(len(labels))
        if trial.data.classes is None:
            return _Samples(features, labels, ones)
        return _Samples(features * labels[:, None], ones, labels)

    return _Drawn(
        training=samples(features[: layout.rows], jnp.asarray(labels)),
        test=samples(features[layout.rows :], jnp.asarray(test_labels)),
        truth=matmul(test_inputs, trial.data.teacher),
        singular_values=singular_values,
    )


def _measure(drawn: _Drawn, objective: Objective, weights: Array, is_unbounded: Array) -> LossErrors:
    """A score of 0 counts as half an error."""
    shares = objective.taken / objective.taken.sum()
    training = objective.shortfalls(weights)
    scores = matmul(drawn.test.rows, weights)
    return LossErrors(
        excess=((scores - drawn.truth) ** 2).mean(),
        train=matmul(shares, training**2),
        error_rate=(1 - jnp.sign(scores).mean()) / 2,
        train_error_rate=matmul(shares, 1 + jnp.sign(training - 1)) / 2,
        test_loss=objective.loss.value(drawn.test.goals - scores).mean(),
        train_loss=jnp.where(is_unbounded, 0, matmul(shares, objective.loss.value(training))),
        unbounded=is_unbounded.astype(float),
    )
