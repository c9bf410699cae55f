"""The errors on another test distribution, from the solution for the training one.

With E = excess + η², the layers' load h = T − t₀, f = κ₀/(s+κ₀) and N = ‖ŵ‖²/n₀:

    excess′ = (fw+Δ)ᵀΣ′(fw+Δ)/n₀ + α₀E·E[s′s/(s+κ₀)²] + N·E[s′f²]/(df₀·(μ₀ + 1/h))
    q′      = E[s′f]·∏ (κ·df)^m, over the layers alone

These are the bias, the scatter from the samples, and the scatter from the layers. Where s = 0, f is 1.
"""

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import divide, dot, matmul, precision
from jlc.problem.shifts import ShiftWeights
from jlc.theory.capacities import total
from jlc.theory.equation import Solution
from jlc.theory.errors import Errors, loads, norm_per_freedom
from jlc.theory.limits import BELOW_ROUNDING
from jlc.theory.system import System


def shifted(system: System, weights: ShiftWeights, solution: Solution, training: Errors) -> Errors:
    """The errors of the same fit on the test distribution."""
    equation, moments = solution.equation, solution.moments[0]
    data, *layers = equation.factors
    bottlenecked = total(layer.gap.least for layer in layers) > 0
    # Where a layer ties with the input, both gaps close together.
    tied = (solution.y == 0) & bottlenecked & (data.gap.least | equation.samples.least)
    y = solution.y + jnp.where(tied, BELOW_ROUNDING * precision().eps, 0)
    (used, free), zeta = data.gap.usage(y), equation.samples.usage(y).used

    s = weights.nodes * (weights.scale / moments.h)
    b = 1 / (s * used + free)
    inverse_kappa = divide(used, moments.h * free, free > float(precision().tiny) ** 0.125) * weights.scale

    def row(at_nodes: Array, at_zero: float, slope: Array | float) -> Array:
        return jnp.concatenate([at_nodes, jnp.stack([jnp.asarray(at_zero), jnp.asarray(slope)])])

    f, f_squared = row(free * b, 1.0, -inverse_kappa), row((free * b) ** 2, 1.0, -2 * inverse_kappa)
    squares = dot(weights.squares, f_squared) if weights.squares.ndim == 1 else dot(matmul(weights.squares, f), f)
    bias = jnp.maximum(squares + 2 * dot(weights.cross, f) + weights.constant, 0)

    per_variance = row(used * s * b * b / moments.h, 0.0, divide(inverse_kappa, moments.h * free, free > 0))
    of_samples = (training.excess + system.noise_variance) * zeta / data.rank * dot(weights.variances, per_variance)

    unit, (_, *layer_loads) = loads(solution, y, scaled=bottlenecked)
    layer_load, norm = total(layer_loads), norm_per_freedom(system, solution, training.excess)
    of_layers = norm * dot(weights.variances, f_squared) * layer_load / (free * moments.ab * layer_load + unit)

    # The posterior's spread: along directions that training sees, and along those that it does not.
    seen, unseen = dot(weights.variances[:-2], b), dot(weights.variances[-2:], f[-2:])
    per_free = training.spread / (data.rank * moments.h)
    of_layers_alone = equation._replace(factors=layers).log_q(y, [own.h for own in solution.moments[1:]])
    direct = jnp.where(tied, 0, jnp.exp(jnp.where(data.gap.least, of_layers_alone, 0)))
    spread = per_free * seen + unseen * jnp.where(data.gap.least, direct, divide(per_free, free, ~data.gap.least))

    factor = 1 + weights.per_scale * (weights.scale - 1)
    diverges = training.diverges | (tied & data.gap.least & (weights.variances[-2] * norm > 0))
    return Errors(factor * (bias + of_samples + of_layers), training.train, factor * spread, diverges)
