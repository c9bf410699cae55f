"""One trial of training: real steps of optax, or the exact flow, with the errors along the way.

Gradient descent commutes with rotations of the readout, and Gaussian inputs keep their law under rotation. So a trial
draws the network and then trains along its singular vectors, where a step costs one width and not width × dim.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Numbers, divide, matmul, precision
from jlc.numerics.factorisations import thin_svd
from jlc.numerics.marks import mark
from jlc.simulation.jobs import Outcome, Stepwise
from jlc.simulation.regression import squared_norms
from jlc.simulation.variates import normal

DIVERGED = 1000
"""A run with batches has diverged once its training error is this many times what it was at the start."""
_DRAWN_AT_ONCE = 1 << 14


class Run(NamedTuple):
    """The numbers of one setup. Sizes that differ between setups are padded with zeros."""

    stops: Numbers
    """The times or steps at which to measure, in order."""
    scales: tuple[Numbers, ...]
    """√(eigenvalue/size) for the input and each layer."""
    teacher: Numbers
    noise_variance: Numbers
    n_samples: Numbers
    ridge: Numbers
    learning_rate: Numbers | None
    batch_size: Numbers | None


class RunLayout(NamedTuple):
    """What the runs of one compiled kernel have in common."""

    rows: int | None
    """The largest sample count, or `None` for endless samples."""
    batch: int | None
    depths: tuple[int, ...]
    random_teacher: bool


class _Rows(NamedTuple):
    features: Array
    labels: Array
    weights: Array

    def error(self, readout: Array) -> Array:
        return matmul((matmul(readout, self.features.T) - self.labels) ** 2, self.weights)


class _Drawn(NamedTuple):
    gains: Array
    target: Array
    unreachable: Array
    spread: Array
    data: _Rows | None

    def rows(self, key: Array, count: int) -> tuple[Array, Array]:
        table = normal(key, count, self.gains.size + 1)
        return table[:, 1:] * self.gains, matmul(table[:, 1:], self.target) + self.spread * table[:, 0]


def _draw(key: Array, run: Run, layout: RunLayout) -> _Drawn:
    network_key, data_key, _ = jax.random.split(key, 3)
    gains, target, unreachable = _network(network_key, run, layout)
    unexplained = unreachable + run.noise_variance
    # As in the converged fit, one trial's error has no derivative in a noise variance of 0.
    spread = mark(jnp.sqrt(unexplained + (unexplained == 0)), unexplained > 0, 0.0)
    drawn = _Drawn(gains, target, unreachable, spread, None)
    if layout.rows is None:
        # These rows have the second moments of endless samples.
        features = jnp.eye(gains.size + 1, gains.size) * gains
        return drawn._replace(data=_Rows(features, jnp.append(target, spread), jnp.ones(gains.size + 1)))
    return drawn._replace(data=_Rows(*drawn.rows(data_key, layout.rows), _first(run.n_samples, layout.rows)))


def _measure(drawn: _Drawn, readouts: Array, most: float) -> Outcome:
    data = drawn.data
    excess = squared_norms(readouts * drawn.gains - drawn.target) + drawn.unreachable
    fitted = data.error(readouts)
    diverged = ~jnp.isfinite(excess + fitted) | (fitted > most * data.error(jnp.zeros_like(drawn.gains)))
    return Outcome(jnp.stack([excess, excess, fitted, jnp.zeros_like(excess)]), jnp.cumsum(diverged) == 0)


def flow(key: Array, run: Run, wanted: Array, layout: RunLayout) -> Outcome:
    """The errors at each time."""
    drawn = _draw(key, run, layout)
    return _measure(drawn, _flow(drawn.data, run), jnp.inf)


def _optimiser(run: Run) -> Any:
    # Slow to import, and nothing else needs it.
    import optax

    return optax.chain(optax.add_decayed_weights(run.ridge / run.n_samples), optax.sgd(run.learning_rate))


def _start(key: Array, run: Run, wanted: Array, layout: RunLayout) -> tuple[_Drawn, Any]:
    drawn = _draw(key, run, layout)
    start = jnp.zeros(drawn.gains.size)
    progress = jnp.zeros((), jnp.int32), (start, _optimiser(run).init(start))
    return drawn, (progress, jnp.zeros((run.stops.size, start.size)))


def _advance(key: Array, run: Run, wanted: Array, layout: RunLayout, drawn: _Drawn, state: Any, until: Array) -> Any:
    def batches(block: Array, length: int) -> tuple[Array, Array]:
        own, shape = jax.random.fold_in(jax.random.split(key, 3)[2], block), (length, layout.batch or 0)
        if layout.rows is None:
            features, labels = drawn.rows(own, shape[0] * shape[1])
            return features.reshape(*shape, -1), labels.reshape(shape)
        chosen = jax.random.randint(own, shape, 0, run.n_samples.astype(jnp.int32), jnp.int32)
        return drawn.data.features[chosen], drawn.data.labels[chosen]

    return _descend(drawn.data, batches, run, layout, state, until)


def _finish(key: Array, run: Run, wanted: Array, layout: RunLayout, drawn: _Drawn, state: Any) -> Outcome:
    # A stable step on all the samples never raises the loss.
    return _measure(drawn, state[1], DIVERGED if layout.batch else 1.001)


steps = Stepwise(_start, _advance, _finish, lambda runs: int(runs.stops.max()))


def _first(count: Array, padded: int) -> Array:
    """Weights for the mean of the first rows."""
    return (jnp.arange(padded) < count) / count


def _network(key: Array, run: Run, layout: RunLayout) -> tuple[Array, Array, Array]:
    """The singular values of the map from white inputs to features, the target along them, and its power elsewhere."""
    keys, mixing = jax.random.split(key, 1 + len(layout.depths)), run.scales[0]
    target = mixing * run.teacher * (normal(keys[0], 1, mixing.size)[0] if layout.random_teacher else 1)
    for key, scale, depth in zip(keys[1:], run.scales[1:], layout.depths, strict=True):

        def layer(inputs: Array, level: Numbers, key: Array = key, scale: Array = scale) -> tuple[Array, None]:
            weights = normal(jax.random.fold_in(key, level), inputs.shape[-1], scale.size) * scale
            return inputs[:, None] * weights if inputs.ndim == 1 else matmul(inputs, weights), None

        if depth:
            mixing = jax.lax.scan(layer, layer(mixing, 0)[0], jnp.arange(1, depth))[0]
    if mixing.ndim == 1:
        return mixing, target, jnp.zeros(())
    left, gains, _ = thin_svd(mixing)
    along = matmul(target, left)
    return _without_rounding(gains, mixing), along, ((target - matmul(left, along)) ** 2).sum()


def _without_rounding(singular_values: Array, matrix: Array) -> Array:
    """Long enough training would learn along the rounding errors that stand for zeros."""
    floor = 4 * precision().eps * max(matrix.shape) ** 0.5 * singular_values.max()
    return jnp.where(singular_values > floor, singular_values, 0)


def _flow(data: _Rows, run: Run) -> Array:
    root = jnp.sqrt(data.weights)
    features = root[:, None] * data.features
    left, values, right = thin_svd(features)
    values = _without_rounding(values, features)
    rates = jnp.where(values > 0, values**2 + run.ridge / run.n_samples, 1)
    endless = jnp.isinf(run.stops)[:, None]
    progress = jnp.where(endless, 1, -jnp.expm1(-rates * jnp.where(endless, 0, run.stops[:, None])))
    return matmul(progress * divide(values * matmul(root * data.labels, left), rates, rates > 0), right)


def _descend(
    data: _Rows,
    batches: Callable[[Array, int], tuple[Array, Array]],
    run: Run,
    layout: RunLayout,
    state: Any,
    until: Array,
) -> Any:
    # Slow to import, and nothing else needs it.
    import optax

    optimiser = _optimiser(run)
    start = jnp.zeros(data.features.shape[1])
    # Batches are drawn a block of steps at a time, since a step costs less than a call of the generator.
    length = max(1, min(64, _DRAWN_AT_ONCE // (layout.batch * start.size))) if layout.batch else 1 << 30

    def loss(readout: Array, rows: _Rows) -> Array:
        return (rows.weights * optax.l2_loss(matmul(rows.features, readout), rows.labels)).sum()

    def to_stop(progress: tuple[Array, Any], point: Any) -> tuple[tuple[Array, Any], Array]:
        stop, passed = jnp.minimum(point[0], until), progress[0] > point[0]

        def through_block(progress: tuple[Array, Any]) -> tuple[Array, Any]:
            block = progress[0] // length
            drawn, end = batches(block, length) if layout.batch else None, jnp.minimum(stop, (block + 1) * length)

            def step(number: Array, state: Any) -> Any:
                rows = data
                if drawn and layout.batch and run.batch_size is not None:
                    features, labels = (part[number % length] for part in drawn)
                    rows = _Rows(features, labels, _first(run.batch_size, layout.batch))
                updates, memory = optimiser.update(jax.grad(loss)(state[0], rows), state[1], state[0])
                return optax.apply_updates(state[0], updates), memory

            return end, jax.lax.fori_loop(progress[0], end, step, progress[1])

        progress = jax.lax.while_loop(lambda progress: progress[0] < stop, through_block, progress)
        return progress, jnp.where(passed, point[1], progress[1][0])

    return jax.lax.scan(to_stop, state[0], (run.stops, state[1]))
