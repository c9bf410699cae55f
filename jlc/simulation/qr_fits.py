"""Ridge fits to every prefix from QR factors, which never square the features' condition number.

The factors of a matrix's leading columns are the leading parts of its factors. Below the rank the
columns are the samples. From the rank on they are the features, and then an indicator for each of
the last samples: a free coefficient on that indicator takes its sample out of the fit.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Floats, matmul, precision, select
from jlc.numerics.factorisations import solve_lower, thin_qr, triangular_factor
from jlc.numerics.vmapping import any_in_batch
from jlc.simulation.regression import Fits, Regression, prefixes, squared_norms
from jlc.simulation.setups import FitLayout


def fit_by_qr(problem: Regression, ridge: Floats, sizes: Floats, wanted: Array, layout: FitLayout) -> Fits:
    """Fit at the wanted sample counts, and at others that come free."""
    narrow = _narrow(problem, layout.rank)
    below = sizes < problem.rank
    ones = jnp.ones(sizes.size)
    fits = Fits(jnp.zeros((sizes.size, len(problem.mixing))), ones, ones, ones, jnp.zeros(sizes.size, bool))
    # Narrowing is exact only if the rank is among the columns kept.
    same = narrow if layout.rank < len(problem.labels) else problem
    fits = jax.lax.cond(
        any_in_batch(wanted & below),
        lambda: jax.vmap(select)(below, _add_samples(same, ridge, jnp.where(below, sizes, 0), layout.rank), fits),
        lambda: fits,
    )

    # Each window costs about one fit, and serves the counts within `reach` of the largest that is left.
    reach = max(layout.rank // 4, 16)

    def window(state: tuple[Fits, Array], _: None) -> tuple[tuple[Fits, Array], None]:
        def serve(fits: Fits, left: Array) -> tuple[Fits, Array]:
            top = jnp.where(left.any(), jnp.where(left, sizes, 0).max(), len(problem.labels))
            served = left & (top - sizes <= reach)
            new = _remove_samples(narrow, ridge, top, jnp.where(served, top - sizes, 0), reach)
            return jax.vmap(select)(served, new, fits), left & ~served

        return jax.lax.cond(any_in_batch(state[1]), serve, lambda *state: state, *state), None

    windows = min(sizes.size, math.ceil(len(problem.labels) / reach))
    return jax.lax.scan(window, (fits, wanted & ~below), length=windows)[0][0]


def unexplained_variance(problem: Regression, basis: Array) -> Array:
    """The prior variance of a prediction off orthonormal columns, whose first rows are readouts.

    It is summed from what the projection leaves, since a difference of variances would cancel.
    """
    outputs = problem.predictions(problem.mixing_matrix().T).T
    width = outputs.shape[1]
    left = jnp.pad(outputs, ((0, 0), (0, len(basis) - width))) - matmul(matmul(outputs, basis[:width]), basis.T)
    return squared_norms(left).sum() + problem.hidden_variance


def _narrow(problem: Regression, count: int) -> Regression:
    """The same prior in `count` features, if its rank is no more. They are as graded as the rows of `mixing`."""
    leading, is_kept = problem.leading_rows(count)
    if problem.mixing.ndim == 1:
        return problem._replace(mixing=leading.T)
    return problem._replace(mixing=jnp.tril(matmul(problem.mixing, thin_qr(leading.T)[0])) * is_kept)


def _add_samples(problem: Regression, ridge: Floats, sizes: Array, count: int) -> Fits:
    """With Q·R = [Φᵀ; √λ], the kernel ΦΦᵀ + λ is RᵀR, and the readout is the top of Q·R⁻ᵀ·y."""
    taken = prefixes(sizes.max(), count)
    included = prefixes(sizes, count)
    features = problem.features(problem.inputs[:count] * taken[:, None])
    basis, triangle = thin_qr(jnp.vstack([features.T, _root(jnp.where(taken, ridge, 1))]))
    white = _invert(triangle)
    readouts = basis[: features.shape[1]].T
    innovations = matmul(white, problem.labels[:count])
    directions = problem.weights(readouts)

    gains = squared_norms(white)
    feature_variances = squared_norms(features.T) / jnp.maximum(sizes.max(), 1)
    rounding = _rounding(matmul(included, gains * matmul(readouts**2, feature_variances)))
    # Householder's method keeps each feature's own scale only while the samples are independent at this precision.
    independent = matmul(included, gains) * matmul(included, squared_norms(features)) * precision().eps ** 2 < 0.1
    return Fits(
        weights=matmul(included * innovations, directions),
        spread=unexplained_variance(problem, basis) + matmul(1 - included, problem.mean_squares(directions)),
        norms=matmul(included, innovations**2),
        rounding=rounding,
        accurate=_is_accurate(rounding) & independent,
    )


def _remove_samples(problem: Regression, ridge: Floats, top: Array, removals: Array, reach: int) -> Fits:
    """Least squares on [Φ, indicators, y; √penalties], for the first `top` rows. R's last column is then Qᵀy."""
    rows = len(problem.inputs)
    width = problem.mixing.shape[1]
    taken = prefixes(top, rows)[:, None]
    removable = jnp.arange(reach) < removals.max()
    features = problem.features(problem.inputs) * taken
    indicators = (jnp.arange(rows)[:, None] == top - 1 - jnp.arange(reach)) & removable
    # The last penalty gives the labels' column a pivot even if they are fitted exactly.
    penalties = jnp.concatenate([jnp.where(jnp.arange(width) < problem.rank, ridge, 1), ~removable, jnp.ones(1)])
    design = jnp.hstack([features, indicators, problem.labels[:, None] * taken])
    # Square at least: a pivot on a penalty's row would round that row away, and with it the slope at ridge 0.
    design = jnp.pad(design, ((0, max(design.shape[1] - rows, 0)), (0, 0)))
    triangle = triangular_factor(jnp.vstack([design, _root(penalties)]))

    readouts = _invert(triangle[:-1, :-1])[:, :width]
    included = prefixes(width + removals, width + reach)
    directions = problem.weights(readouts)
    rounding = _rounding(matmul(included, matmul(readouts**2, squared_norms(features.T) / top)))
    return Fits(
        weights=matmul(included * triangle[:-1, -1], directions),
        spread=ridge * matmul(included, problem.mean_squares(directions)) + problem.hidden_variance,
        norms=jnp.ones(removals.shape),
        rounding=rounding,
        accurate=_is_accurate(rounding),
    )


def _root(penalties: Array) -> Array:
    """Rows that impose the penalties. The floor gives the root a finite slope, so a fit has its true one at ridge 0."""
    return jnp.diag(jnp.sqrt(penalties + precision().tiny / precision().eps))


def _invert(triangle: Array) -> Array:
    """R⁻ᵀ. A row that overflows is replaced by large numbers, which spoil only the prefixes that hold it."""
    inverse = solve_lower(triangle.T, jnp.eye(len(triangle)))
    limit = precision().max ** 0.4
    return jnp.where(jnp.abs(inverse) < limit, inverse, limit)


def _rounding(amplification: Array) -> Array:
    """Rounding each feature acts as label noise of size ε‖Dv‖, for the features' root mean squares D.

    `amplification` is the variance that unit label noise gives to Dv. Errors were measured at up to
    ten times this estimate.
    """
    return 10 * precision().eps * jnp.sqrt(jax.lax.stop_gradient(amplification) + 1)


def _is_accurate(rounding: Array) -> Array:
    return rounding < (1e-4 if precision().bits == 64 else 1e-3)
