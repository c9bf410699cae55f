"""The second moments of each mode, through a run of any length in a fixed number of blocks.

A step is u ← m·u + gradient, then v ← v − γ·u. Take a mode of eigenvalue h and count n, with the error δ in its weight,
and u in units of h. Let A, C and U be h times the means of δ², δ·u and u², summed over the count. With g = γ·h, batches
of b, the feature's kurtosis k and the test error L = ΣA + floor, one step gives

    U′ = (1 + (k − 2)/b)·A + 2m·C + m²·U + n·L/b
    C′ = A + m·C − g·U′
    A′ = A − 2g·(A + m·C) + g²·U′

A block of many steps is implicit: the parabola through its end and the two ends before must obey the block's last real
step. We work with a step's change x′ − x, since g can be far below rounding. A block of one step is exact.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import divide
from jlc.numerics.vmapping import any_in_batch, batched_like
from jlc.problem.schedules import Schedule
from jlc.theory.schedules.modes import Modes

CHUNK = 32
MOST_BLOCKS = 128 * CHUNK
_MIDDLE = 24
"""Blocks grow from each end of the run through a factor of steps/this, and the middle counts as this many e-folds."""
_RINGING = 10


class Run(NamedTuple):
    """The numbers of an `SGD`."""

    steps: Array
    total_steps: Array
    rate: Array
    inverse_batch: Array
    momentum: Array
    schedule: Schedule
    noise_variance: Array


class _Moments(NamedTuple):
    A: Array
    C: Array
    U: Array


class _Block(NamedTuple):
    length: Array
    length_before: Array
    rate: Array
    """At its last step."""
    share: Array
    """1, or less for a fraction of a step at the end of a short run, and 0 past the end."""


def excess_error(modes: Modes, run: Run, block_count: Array) -> Array:
    """After the run, in so many blocks, which must be a multiple of `CHUNK`."""
    zero = batched_like(jnp.zeros(modes.power.shape), (modes, run, block_count))
    start = _Moments(modes.power + zero, zero, zero), _Moments(zero, zero, zero)

    def advance(state: tuple[_Moments, _Moments], block: _Block) -> tuple[tuple[_Moments, _Moments], None]:
        return _through_block(modes, run, block, *state), None

    @jax.checkpoint
    def through_chunk(state: tuple[_Moments, _Moments], blocks: _Block) -> tuple[tuple[_Moments, _Moments], None]:
        is_needed = any_in_batch(jax.lax.stop_gradient(blocks.length[0]) > 0)
        return jax.lax.cond(is_needed, lambda: jax.lax.scan(advance, state, blocks)[0], lambda: state), None

    chunks = jax.tree.map(lambda field: field.reshape(-1, CHUNK), _blocks(run, block_count))
    (end, _), _ = jax.lax.scan(through_chunk, start, chunks)
    return end.A.sum() + modes.unlearned


def _blocks(run: Run, count: Array) -> _Block:
    """They are single steps at both ends of the run, where the error changes fastest. Unused ones have the length 0."""
    index = np.arange(MOST_BLOCKS, dtype=float)
    is_used = (index < count) & (index <= run.steps)
    e_folds = jnp.log1p(run.steps / _MIDDLE)
    from_nearer_end = jnp.maximum(jnp.minimum(index, count - 1 - index), 0) / count
    weights = jnp.where(index < count, jax.nn.sigmoid((2 * e_folds + _MIDDLE) * from_nearer_end - e_folds), 0)
    surplus = jnp.where(run.steps < count, 0, run.steps - count)
    length = 1 + surplus * weights / weights.sum()

    last_step = jnp.cumsum(length) - 1
    progress = divide(last_step, run.total_steps, is_used & (run.total_steps > 0))
    rate = run.rate * jax.vmap(run.schedule)(jnp.where(progress < 1, progress, 1))

    # At a whole number of steps, the tie gives the mean of the slopes on both sides.
    left = run.steps - index
    share = jnp.where(run.steps < count, jnp.minimum(jnp.where(index > 0, jnp.maximum(left, 0), left), 1), 1)
    return _Block(jnp.where(is_used, length, 0), jnp.roll(length, 1), rate, jnp.where(is_used, share, 0))


def _through_block(modes: Modes, run: Run, block: _Block, now: _Moments, pace: _Moments) -> tuple[_Moments, _Moments]:
    """The moments at the block's end, and their mean change in a step. `pace` is that of the block before.

    On the parabola, the last step changes the moments by α·(end − now) + bend·pace. Let x be the moments before that
    step, and E·x + push·L its true change. Equating the two gives (α − (1−α)·E)·x = α·now − bend·pace + (1−α)·push·L.
    """
    length = jnp.where(block.length > 0, block.length, 1)
    m = run.momentum
    g = block.rate * modes.eigenvalues
    w = 1 + (modes.kurtosis - 2) * run.inverse_batch

    # A parabola is unstable for modes that ring, so they get a line.
    overdamped = (_RINGING * ((1 - m) / (1 + jnp.sqrt(jax.lax.stop_gradient(m)))) ** 2) ** 2
    bend = overdamped / (overdamped + g * g) * ((1 - length) / (length + block.length_before))
    alpha = (1 - bend) / length
    keep = 1 - alpha

    # Gaussian elimination of U and then of C. Each pivot is a sum of positive terms.
    U_pivot = 1 / (alpha + keep * (1 - m) * (1 + m))
    memory = keep * m * m * U_pivot
    by_A = w * (1 + memory)
    by_C = 2 * m * (1 + memory)
    C_pivot = 1 / (alpha + keep * (1 - m + g * by_C))
    C_by_A = keep * (1 - g * by_A) * C_pivot
    A_by_C = keep * g * (g * by_C - 2 * m)
    A_pivot = 1 / (alpha + keep * g * (2 - g * by_A) - A_by_C * C_by_A)

    def solve(right: _Moments) -> _Moments:
        C = (right.C - g * memory * right.U) * C_pivot
        A = (right.A + g * g * memory * right.U + A_by_C * C) * A_pivot
        C += C_by_A * A
        return _Moments(A, C, (right.U + keep * (w * A + 2 * m * C)) * U_pivot)

    noise = modes.counts * run.inverse_batch
    free = solve(jax.tree.map(lambda now, pace: alpha * now - bend * pace, now, pace))
    forced = solve(_Moments(keep * noise * g * g, -keep * noise * g, keep * noise))
    L = (free.A.sum() + modes.unlearned + run.noise_variance) / (1 - forced.A.sum())
    A, C, U = jax.tree.map(lambda free, forced: free + forced * L, free, forced)

    new_U = w * A + 2 * m * C + m * m * U + noise * L
    drift = A + m * C
    end = _Moments(A + g * (g * new_U - 2 * drift), drift - g * new_U, new_U)
    new_pace = jax.tree.map(lambda end, now: (end - now) * (1 / length), end, now)
    return jax.tree.map(lambda end, now: block.share * end + (1 - block.share) * now, end, now), new_pace
