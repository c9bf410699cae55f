"""The papers' series and closed forms, all for ridge 0. `predict` and `optimize` are exact and general.

A concrete case outside a formula raises `ValueError`. A traced one is NaN, in that element alone.
"""

from collections.abc import Callable
from types import UnionType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jlc.numerics.arrays import Floats, divide, is_concrete, precision
from jlc.numerics.marks import mark
from jlc.numerics.pareto import Pareto, ParetoTable
from jlc.numerics.records import Record, placed
from jlc.problem.checks import POSITIVE, count
from jlc.problem.models import Layer, LearnedFeatures, Model, RandomFeatures, problem_shape
from jlc.problem.spectra import Isotropic, PowerLaw, Spectrum
from jlc.problem.tasks import Task
from jlc.runtime.batching import over_points
from jlc.theory.assembly import assemble
from jlc.theory.prediction import predict
from jlc.theory.solver import Feature, require_plain
from jlc.theory.status import Status
from jlc.theory.system import System
from jlc.theory.validity import sanitise

__all__ = ["large_width", "optimal_depth", "optimal_width", "power_law"]


class Series(Record):
    """The errors of `Prediction`, cut off at some power of n_samples/width."""

    excess_error: Array
    gibbs_error: Array


def large_width(task: Task, model: Model, n_samples: ArrayLike, order: int = 1) -> Series:
    """The errors around infinite width, up to (n_samples/width)^`order`.

    Fixed features have every order for isotropic spectra (paper A's eq. 21, 24 and 34) and order 1 for
    others (paper B's eq. 28 and D.16). Learned features have order 2, on isotropic data (A's eq. 32 and 33).

    >>> large_width(Task(dim=100), jlc.RandomFeatures([1000]), 50).excess_error.round(6).item()
    0.525
    """
    (system, scope), order = _problem("large_width", task, model, n_samples), count("order", order, least=0)
    p, spectra = system.n_samples, [task.spectrum, *(layer.spectrum for layer in model.layers)]
    scope.require(model.ridge == 0, "ridge 0", model.ridge)
    if system.solver.learns_layers:
        scope.require(order <= 2, "order 2 or less for learned features", order)
    if system.solver.learns_layers or order > 1:
        scope.require_kind(spectra, Isotropic, "Isotropic spectra for learned features or an order above 1")

    # An isotropic layer of width 2p adds exactly R(κ₀) + η² to the linear model's error.
    linear, probe = (
        predict(task, RandomFeatures((Layer(2 * p, depth=m),), 0, model.prior_variance), p) for m in (0, 1)
    )
    assert linear.gibbs_error is not None and linear.zeta is not None
    assert linear.excess_error is not None and probe.excess_error is not None
    pole = jnp.isinf(linear.excess_error)
    base = jnp.where(pole, 0, linear.excess_error)
    load, spread = (jnp.where(pole, 0, error) - base for error in (probe.excess_error, linear.gibbs_error))

    sums: list[Array | float] = [0.0] * (order + 1)  # sums[j] is Σ depth·(n_samples/width)^j
    for layer in model.layers:
        mean, concentration, rank = layer.spectrum._moments()
        finite = concentration < np.inf
        scope.require(finite, "layers of finite variance, so a decay below 0.5", getattr(layer.spectrum, "decay", 0))
        mean, concentration = jnp.where(finite, mean, 1), jnp.where(finite, concentration, 1)
        wide = (layer.width * rank > p * linear.zeta) | (layer.depth == 0)
        scope.require(wide, "every width above n_samples or dim, counting nonzero eigenvalues only", layer.width)
        ratio = divide(concentration * p, layer.width, wide)
        sums = [total + ratio**j * layer.depth for j, total in enumerate(sums)]
        spread = spread * jnp.where(mean > 0, mean, 1) ** layer.depth

    if system.solver.learns_layers:
        excess, spread = base, _learned_spread(load, spread, sums)
    else:
        excess, spread = base + load * sum(sums[1:]), spread * _shrinkage(sums)
    scope.holds &= _evaluate(_zero, system) == 0
    return Series(*(scope.finish(jnp.where(pole, jnp.inf, error)) for error in (excess, excess + spread)))


def power_law(task: Task, model: Model, n_samples: ArrayLike) -> Array:
    """Paper B's eq. 31: the excess error of fixed features on `PowerLaw` data of decay above 1.

    Layers are isotropic, or such power laws. The formula interpolates between limits, so it is not exact.
    """
    system, scope = _problem("power_law", task, model, n_samples)
    spectra = [layer.spectrum for layer in model.layers]
    scope.require(model.ridge == 0, "ridge 0", model.ridge)
    scope.require(not system.solver.learns_layers, "fixed features", LearnedFeatures.__name__)
    scope.require_kind([task.spectrum], PowerLaw, "a PowerLaw spectrum for the task")
    scope.require_kind(spectra, Isotropic | PowerLaw, "Isotropic or PowerLaw layers")
    for spectrum in (task.spectrum, *spectra):
        if isinstance(spectrum, PowerLaw):
            scope.require(spectrum.decay > 1, "a decay above 1", spectrum.decay)
    for layer in model.layers:
        tied = (layer.width == system.dim) & (system.n_samples == system.dim) & (layer.depth > 0)
        scope.require(~tied | (task._noise_variance() > 0), "noise where n_samples, dim and a width are equal", 0)
    return scope.finish(_evaluate(_power_law, system))


def optimal_width(task: Task, model: Model, n_samples: ArrayLike) -> Array:
    """Paper A's eq. 25: the width, above `n_samples`, at which random features have the least Gibbs error.

    All layers share it, and the model's own widths play no part. It is `inf` where wider is always better.

    >>> optimal_width(Task(dim=100), jlc.RandomFeatures([500], prior_variance=4), 50).round(6).item()
    100.0
    """
    system, scope = _isotropic_problem("optimal_width", task, model, n_samples)
    depth = system.depths.sum(-1)
    scope.require(depth > 0, "a positive depth", depth)
    return scope.finish(_evaluate(_optimal_width, system))


def optimal_depth(task: Task, model: Model, n_samples: ArrayLike) -> Array:
    """Paper A's eq. 26: how many random layers of the model's one width give the least Gibbs error.

    The model's own depth plays no part. 0 means the linear model, and a tie goes to the shallower.
    """
    system, scope = _isotropic_problem("optimal_depth", task, model, n_samples)
    for layer in model.layers:
        scope.require(layer.width == model.layers[0].width, "one width for all layers", layer.width)
        scope.require(layer.width > system.n_samples, "a width above n_samples", layer.width)
    return scope.finish(_evaluate(_optimal_depth, system))


class _Scope:
    """Where a formula holds."""

    def __init__(self, name: str) -> None:
        self.name, self.holds = name, np.array(True)

    def require(self, holds: Floats | bool, wanted: str, value: ArrayLike) -> None:
        if is_concrete(holds) and not np.all(holds):
            got = (
                f", got {np.broadcast_to(value, np.shape(holds))[~np.asarray(holds)][0]}" if is_concrete(value) else ""
            )
            raise ValueError(f"{self.name} needs {wanted}{got}: use predict or optimize, which take any case")
        self.holds = self.holds & holds

    def require_kind(self, spectra: list[Spectrum], kind: type | UnionType, wanted: str) -> None:
        for spectrum in spectra:
            self.require(isinstance(spectrum, kind), wanted, type(spectrum).__name__)

    def finish(self, value: Array) -> Array:
        return mark(*jnp.broadcast_arrays(value, self.holds), jnp.nan)


def _problem(name: str, task: Task, model: Model, n_samples: ArrayLike) -> tuple[System, _Scope]:
    problem_shape(task, model)
    require_plain(name, task, model, "use predict", allowed=[Feature.LEARNED])
    system = assemble(task, model, n_samples)
    scope = _Scope(name)
    scope.require(POSITIVE.holds(system.n_samples), "a positive and finite n_samples", system.n_samples)
    return system, scope


def _evaluate(formula: Callable[[System], Array], system: System) -> Array:
    """A formula for one point, at every point. Traced bad input gives NaN."""
    return placed(over_points(_checked, system, formula=formula))


def _checked(system: System, formula: Callable[[System], Array]) -> Array:
    system, status = sanitise(system)
    return mark(formula(system), status == Status.OK, jnp.nan)


def _zero(system: System) -> Array:
    return jnp.zeros(())


def _shrinkage(sums: list[Array | float]) -> Array | float:
    """The series of ∏(1 − n_samples/width)^depth from its power sums, by Newton's identities."""
    terms: list[Array | float] = [1]
    for k in range(1, len(sums)):
        terms.append(-sum(sums[j] * terms[k - j] for j in range(1, k + 1)) / k)
    return sum(terms)


def _learned_spread(load: Array, spread: Array, sums: list[Array | float]) -> Array | float:
    """The series of z in paper A's eq. 29, for any widths. Its eq. 33 is the case of equal ones."""
    excess = load - spread
    terms = [spread]
    if len(sums) > 1:
        terms.append(excess * sums[1])
    if len(sums) > 2:
        terms.append(-divide(excess * ((load + spread) * sums[1] ** 2 + excess * sums[2]), 2 * spread, spread > 0))
    return sum(terms)


def _power_law(system: System) -> Array:
    p, dim, noise, data = system.n_samples, system.dim, system.noise_variance, system.data.measure
    assert isinstance(data, Pareto | ParetoTable)
    decay, omega = data.tail_decay(), data.tail_decay() - 1
    # NumPy's sinc(x) is the paper's sinc(πx).
    k = jnp.sinc(1 / jnp.where(omega > 0, decay, 2)) ** -decay
    rank = jnp.where(system.depths > 0, system.widths, jnp.inf).min(initial=jnp.inf).clip(max=dim)
    z = dim / jnp.minimum(p, rank)
    chi = system.teacher**2 * data.scale * (k * (z**omega - 1) + (2 + omega * (1 - k)) * (1 - 1 / z))

    omegas = [jnp.where(s.measure.tail_decay() > 0, s.measure.tail_decay() - 1, 0 * s.rank) for s in system.stacks]
    layers = (system.depths * (system.join(omegas) + divide(p, system.widths - p, system.widths > p))).sum()
    below = (1 + layers) * chi + (omega + divide(p, dim - p, p < dim) + layers) * noise
    above = divide(p * chi + rank * noise, p - rank, p > rank)
    return jnp.where((p == rank) & ((noise > 0) | (chi > 0)), jnp.inf, jnp.where(p < rank, below, above))


def _isotropic_problem(name: str, task: Task, model: Model, n_samples: ArrayLike) -> tuple[System, _Scope]:
    system, scope = _problem(name, task, model, n_samples)
    scope.require(isinstance(model, RandomFeatures), "RandomFeatures", type(model).__name__)
    scope.require(len(model.layers) > 0, "a hidden layer", "none")
    scope.require_kind([task.spectrum, *(layer.spectrum for layer in model.layers)], Isotropic, "Isotropic spectra")
    for scale in jax.tree.leaves([layer.spectrum for layer in model.layers]):
        scope.require(scale == 1, "layers of scale 1", scale)
    scope.require(model.ridge == 0, "ridge 0", model.ridge)
    scope.require(system.n_samples < system.dim, "n_samples below dim", system.n_samples)
    return system, scope


def _log_mismatch(system: System) -> Array:
    """log σ̃² of paper A's eq. 23: the prior's variance over the one that would suit the target."""
    (scale,) = jax.tree.leaves(system.data.measure)
    unseen = scale * jnp.where(system.n_samples < system.dim, 1 - system.n_samples / system.dim, 1)
    return jnp.log(system.prior_variance / (system.teacher**2 + system.noise_variance / unseen))


def _optimal_width(system: System) -> Array:
    share = -jnp.expm1(-_log_mismatch(system) / (system.depths.sum() + 1))
    return divide(system.n_samples, share, share > 0, jnp.inf)


def _optimal_depth(system: System) -> Array:
    depth = _log_mismatch(system) / -jnp.log1p(-system.n_samples / system.widths[0])
    return jnp.maximum(jnp.ceil(jax.lax.stop_gradient(depth) * (1 - 16 * precision().eps)) - 1, 0)
