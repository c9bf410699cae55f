"""The errors of gradient flow, gradient descent and SGD, as sums over fits at complex ridges.

Without batches the readout is a linear combination Σ W·v(z) of ridge fits. With k = z/(1−ζ), the
product of two fits' test residuals has the mean

    E(z, z′) = (k′R − kR′ + η²(k′ζ′ − kζ)) / (z′ − z)

and E(z, z) is the excess error of the fit. Batches add noise in proportion to the training error,
which so obeys a renewal equation: `_batch_noise` solves it by its generating function.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import divide, precision
from jlc.problem.training import SGD
from jlc.theory.capacities import total
from jlc.theory.equation import Equation
from jlc.theory.system import System
from jlc.theory.training import contours
from jlc.theory.training.arithmetic import reciprocal
from jlc.theory.training.contours import Contour
from jlc.theory.training.factors import Factors, at_origin
from jlc.theory.training.ridges import Fit, fit_along


class Trained(NamedTuple):
    """The errors at one point, and whether every root behind them was found."""

    excess: Array
    train: Array
    found: Array


def flow(system: System, equation: Equation, time: Array) -> Trained:
    """Gradient flow. At first, where the contour would lie too far out, the errors follow their tangents."""
    factors, decay, noise = Factors.of(equation), _weight_decay(system), system.noise_variance
    means, data = factors.means() ** factors.depth, factors.stacks[0]
    fastest = jax.lax.stop_gradient(means.prod() * (1 + 1 / system.n_samples) + decay)
    early = (time == 0) | (time * fastest < precision().eps ** 0.5)

    settled = _settling_time(equation, decay)
    nodes, weights = contours.exponential(jnp.where(early, 1, jnp.where(time < settled, time, settled)))
    fit, found = fit_along(system, equation, decay + nodes, arc=False)
    excess, train = _combine(fit, weights / nodes, noise)

    first, second = at_origin(data, tilted=True)
    power, scaled = system.teacher**2 * factors.rank[0], data.power
    signal, elapsed = power * (scaled.sum() + jnp.sum(first)), jnp.where(early, time, 0)
    # The time comes first, since without it a heavy tail's second moment can overflow.
    learned = 2 * power * (((elapsed * scaled) * data.nodes).sum() + elapsed * jnp.sum(second)) * means[1:].prod()
    start = signal - learned / system.dim
    memorised = 2 * elapsed * means.prod() * (signal + noise) / system.n_samples
    return Trained(jnp.where(early, start, excess), jnp.where(early, start + noise - memorised, train), early | found)


def descent(system: System, equation: Equation, sgd: SGD) -> Trained:
    """Discrete steps, with or without batches."""
    rate, decay, noise = sgd.learning_rate, _weight_decay(system), system.noise_variance
    if sgd.batch_size is not None and system.one_pass:
        contour, z = _batch_ridges(system, sgd)
        fit, found = fit_along(system, equation, z, arc=True)
        train, _ = _batch_noise(system, sgd, contour, fit)
        return Trained(train - noise, train, found)

    settled = _settling_time(equation, decay) / jax.lax.stop_gradient(rate)
    (nodes, weights), sign = contours.power(sgd.steps, jnp.where(sgd.steps <= settled, sgd.steps, settled))
    z = decay + nodes / rate
    if sgd.batch_size is None:
        fit, found = fit_along(system, equation, z, arc=True)
        return Trained(*_combine(fit, weights / nodes, noise, sign), found)

    contour, more = _batch_ridges(system, sgd)
    fit, found = fit_along(system, equation, jnp.concatenate([z, more]), arc=True)
    mean_excess, mean_train = _combine(fit.paths(slice(2)), weights / nodes, noise, sign)
    train, unseen = _batch_noise(system, sgd, contour, fit.paths(slice(2, None)))
    return Trained(mean_excess + (train - mean_train) + unseen, train, found)


def _weight_decay(system: System) -> Array:
    return system.ridge / system.n_samples


def _settling_time(equation: Equation, decay: Array) -> Array:
    """A time by which training has converged to rounding, or `inf`. Later, the terms of E(z, z′) would cancel.

    Before the threshold no eigenvalue of the Hessian lies between 0 and q/(4p(1+T)), taken without a ridge.
    """
    equation, decay = jax.lax.stop_gradient((equation, decay))
    before = total(factor.gap.least for factor in equation.factors) == 0
    y, hs, loads = jnp.where(before, 0.0, 1.0), [], []
    for factor in equation.factors:
        usage = factor.usage(y)
        estimate = factor.measure.converge(usage) or factor.measure.improve(None, usage)
        hs.append(estimate.h)
        loads.append(factor.depth * (estimate.stretch / usage.free - 1))
    slowest = jnp.exp(equation.log_q(y, hs)) / (4 * equation.least_capacity * (1 + total(loads)))
    return (40 if precision().bits == 64 else 18) / (decay + jnp.where(before, slowest, 0))


def _combine(fit: Fit, weights: Array, noise: Array, sign: Array | float = 1.0) -> tuple[Array, Array]:
    """The excess error ΣΣ W·W′·E, and the training error ΣΣ W·W′·(1−ζ)(1−ζ′)(E + η²).

    Only terms across paths take the `sign`. Its square would let half a step silence the alternating modes.
    """
    path = np.indices(weights.shape)[0].ravel()
    signs = jnp.where(path[:, None] == np.tile(path, 2), 1, sign)
    fit, weights = jax.tree.map(jnp.ravel, (fit, weights))

    def both(half: Array) -> Array:
        return jnp.concatenate([half, half.conj()])

    k, same = fit.k, np.eye(weights.size, 2 * weights.size, dtype=bool)
    signal = both(k) * fit.remainder[:, None] - k[:, None] * both(fit.remainder)
    gap = jnp.where(same, 1, both(fit.z) - fit.z[:, None])
    apart = (signal + noise * (both(k * fit.zeta) - (k * fit.zeta)[:, None])) * reciprocal(
        gap.real, gap.imag, guard=True
    )
    products, fitted = jnp.where(same, fit.excess[:, None], apart), weights * fit.slack
    excess = (weights[:, None] * products * both(weights)).real
    train = (fitted[:, None] * (products + noise) * both(fitted)).real
    return 2 * (signs * excess).sum(), 2 * (signs * train).sum()


def _batch_ridges(system: System, sgd: SGD) -> tuple[Contour, Array]:
    """A contour for the generating function, and the ridges z₊, z₋ and, with weight decay, z₁ at its nodes.

    A step multiplies a mode's second moment by a quadratic in its eigenvalue h. It is 1 + node at h = −z₊ and h = −z₋.
    """
    assert sgd.batch_size is not None
    rate, beta = sgd.learning_rate, 1 + 1 / sgd.batch_size
    d = rate * _weight_decay(system)
    if system.no_decay:
        contour = contours.positive_power(sgd.steps)
    else:
        # Near the largest rate, the noise settles far later than the mean does.
        settled = jnp.maximum(1e4 / jax.lax.stop_gradient(d), contours.node_count())
        steps = jnp.where(sgd.steps <= settled, sgd.steps, settled)
        contour, sign = contours.power(steps, steps)
        contour = contour._replace(weights=contour.weights * jnp.where(np.c_[[True, False]], 1, sign))
    shifted = contour.nodes + d * (2 - d)
    root = 1 - d + jnp.sqrt((1 - d) ** 2 + beta * shifted)
    return contour, jnp.concatenate([shifted / root, -root / beta] + [d + contour.nodes] * (not system.no_decay)) / rate


def _batch_noise(system: System, sgd: SGD, contour: Contour, fit: Fit) -> tuple[Array, Array]:
    """The training error of SGD, and how much more its noise costs on new samples than on its own."""
    assert sgd.batch_size is not None
    (m, weights), rate, batch = contour, sgd.learning_rate, sgd.batch_size
    d, (near, far, mean) = (
        rate * _weight_decay(system),
        (fit.paths(slice(i * len(m), (i + 1) * len(m))) for i in range(3)),
    )

    def difference(of: Callable[[Fit], Array], one: Fit = near, other: Fit = far) -> Array:
        """A divided difference in γz."""
        return divide(of(one) - of(other), rate * (one.z - other.z), one.z != other.z)

    def resolvent(at: Fit) -> Array:
        return (at.remainder + system.noise_variance) / (rate * at.k)

    forcing = first = difference(resolvent)
    if not system.no_decay:
        second = (difference(resolvent, mean, near) - first) / (rate * (mean.z - far.z))
        forcing = (1 - 2 * d - d * d / m) * first - 2 * d * (1 + d / m) * (1 + m) * second
    terms = 2 * weights * forcing * batch / (batch + 1 + difference(lambda at: rate * at.z * at.freedom))
    unseen = -terms * difference(lambda at: rate * at.k * at.freedom * at.zeta) / (batch + 1)
    return terms.real.sum(), unseen.real.sum()
