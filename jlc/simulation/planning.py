"""From a broadcast task, model and sample counts to batches of padded setups."""

import math
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, namespace, precision
from jlc.problem.checks import FINITE, NON_NEGATIVE, POSITIVE, counts
from jlc.problem.models import Model, problem_shape
from jlc.problem.spectra import Isotropic
from jlc.problem.tasks import Task
from jlc.runtime.hardware import device_memory, require_memory
from jlc.simulation.cholesky_fits import largest_condition
from jlc.simulation.experiment import Layout, Setup, Side
from jlc.simulation.fitting import methods
from jlc.simulation.jobs import Experiment
from jlc.simulation.listing import list_teacher, list_variances
from jlc.simulation.network_planning import network_experiment
from jlc.simulation.reduction import BLOCK, is_reducible
from jlc.simulation.scale_prior import scale_prior
from jlc.simulation.shifted import list_test


class Plan(NamedTuple):
    """The setups that share each kernel, and where each requested point lies among their flattened results."""

    groups: list[Experiment]
    positions: np.ndarray


def plan(task: Task, model: Model, n_samples: Any) -> Plan:
    """Axes along which only the sample count changes make curves, which share their draws."""
    n_samples = counts("n_samples", n_samples)
    shape, grid = problem_shape(task, model, n_samples=n_samples), problem_shape(task, model)
    grid = (1,) * (len(shape) - len(grid)) + grid
    points = np.arange(math.prod(shape)).reshape(shape)
    if points.size == 0:
        return Plan([], points)
    points = points.transpose(np.argsort([size == 1 for size in grid], kind="stable")).reshape(math.prod(grid), -1)
    # The first count is repeated up to one of a few lengths, so that curves of other lengths share compiled code.
    length = points.shape[1]
    columns = np.arange(8 if length <= 8 else 32 * math.ceil(length / 32))
    curves = np.broadcast_to(n_samples, shape).ravel()[points[:, np.where(columns < length, columns, 0)]]

    def flat(value: Numbers, core: int = 0) -> Numbers:
        trailing = np.shape(value)[np.ndim(value) - core :]
        return namespace(value).broadcast_to(value, grid + trailing).reshape(len(curves), *trailing)

    if task.spectrum._reach() is not None:
        raise ValueError("an endless task cannot be simulated: give Task.from_power_law a finite dim")
    learned = model._learns_layers
    sizes, depths = [counts("dim", task.dim)], [np.ones((), int)]
    for number, layer in enumerate(model.layers, 1):
        sizes.append(counts(f"width of layer {number}", layer.width))
        depths.append(counts(f"depth of layer {number}", layer.depth, least=0))
    drawn = [0] if learned else [index for index, depth in enumerate(depths) if depth.any()]
    needed = _trial_bytes(curves, [int(sizes[i].max()) for i in drawn], [int(depths[i].max()) for i in drawn])
    require_memory(needed, device_memory(), "one trial", "use smaller sizes in the same ratios, or predict")

    sides = []
    for index, spectrum in enumerate([task.spectrum, *(layer.spectrum for layer in model.layers)]):
        size, depth = sizes[index], depths[index]
        variances, valid = list_variances(spectrum, size) if index in drawn else (np.ones(1), np.True_)
        if learned and index and isinstance(spectrum, Isotropic):
            valid = spectrum.scale == 1
        sides.append(Side(flat(size), flat(depth), flat(variances, 1), flat(valid)))
    teacher = flat(list_teacher(task, sizes[0]), 1)
    test = list_test(task, sides[0].size, sides[0].variances, teacher)
    scalars = [flat(value) for value in (task.noise_variance, model.ridge, model.prior_variance)]

    # A depth of 0 changes the shapes of the matrices, so each pattern of absent layers has its own kernel.
    patterns, membership = np.unique([side.depth > 0 for side in sides], axis=1, return_inverse=True)
    groups, members = [], [np.flatnonzero(membership == index) for index in range(patterns.shape[1])]
    for present, rows in zip(patterns.T, members, strict=True):
        chosen = [side for side, kept in zip(sides, present, strict=True) if kept]
        own = jax.tree.map(lambda leaf, rows=rows: leaf[rows], (curves, chosen, teacher, scalars))
        setups_of = partial(_setups, learned=learned, random_teacher=task.teacher is None)
        activations = [layer.activation for layer, kept in zip(model.layers, present[1:], strict=True) if kept]
        if any(activation is not None for activation in activations):
            groups.append(
                network_experiment(*own, activations=activations, plan_readout=setups_of, wanted=columns < length)
            )
            continue
        setups, layout = setups_of(*own)
        setups = setups._replace(test=jax.tree.map(lambda leaf, rows=rows: leaf[rows], test))
        wanted = setups.valid[:, None] & (columns < length)
        groups.append(Experiment(methods(layout), setups, wanted, layout, needed))
    setup, column = np.divmod(np.argsort(points[np.concatenate(members)].ravel()), length)
    return Plan(groups, (setup * columns.size + column).reshape(shape))


def _trial_bytes(curves: np.ndarray, sizes: list[int], depths: list[int]) -> int:
    """An estimate, from the input's size and then each drawn layer's."""
    rows, dim, *widths = int(curves.max()), *sizes
    span = widths[0] if widths else rows
    entries = 8 * dim
    if is_reducible(dim, span):
        entries, dim = entries + 3 * BLOCK * (rows + span), 3 * span + 1
        widths = widths or [dim]
    squares = [n * n for n, depth in zip(widths, depths[1:], strict=False) if depth > 1]
    entries += 3 * max([0, *squares, *(n * max(before, dim) for before, n in pairwise([dim, *widths]))])
    rank = min([rows, dim, *widths])
    entries += rows * (4 * dim + 3 * rank) + 8 * rank * dim + 3 * curves.shape[1] * (rows + dim)
    return entries * precision().bits // 8


def _rounded_up(count: int, bound: int) -> int:
    """To a whole quarter of its bound, so that other sample counts share compiled code."""
    return count and math.ceil(math.ceil(4 * count / bound) * bound / 4)


def _setups(
    curves: np.ndarray,
    sides: list[Side],
    teacher: Numbers,
    scalars: list[Numbers],
    *,
    learned: bool,
    random_teacher: bool,
) -> tuple[Setup, Layout]:
    noise, ridge, prior = scalars
    valid = NON_NEGATIVE.holds(noise) & NON_NEGATIVE.holds(ridge) & POSITIVE.holds(prior) & FINITE.holds(teacher).all(1)
    for side in sides:
        valid = valid & side.valid

    priors = None
    if learned and len(sides) > 1:
        widths = np.transpose([side.size for side in sides[1:]]).tolist()
        depths = np.transpose([side.depth for side in sides[1:]]).tolist()
        tables = [scale_prior(tuple(n), tuple(m)) for n, m in zip(widths, depths, strict=True)]
        priors, sides = jax.tree.map(lambda *leaves: np.stack(leaves), *tables), sides[:1]

    scales, ranks = [], []
    for side in sides:
        xp = namespace(side.variances)
        # Traced eigenvalues are planned for as if none were zero. If one is, QR factors take over.
        ranks.append((side.variances > 0).sum(1) if xp is np else side.size)
        order = xp.argsort(-side.variances, axis=1, stable=True)[:, : ranks[-1].max()]
        variances = xp.take_along_axis(side.variances, order, axis=1)
        usable = POSITIVE.holds(variances)
        scales.append(xp.where(usable, xp.sqrt(xp.where(usable, variances, 1)), 0))
        if side is sides[0]:
            teacher = namespace(teacher, order).take_along_axis(teacher, order, axis=1)
    rank = np.min(ranks, axis=0)
    turning_point = rank
    if is_concrete(ridge, sides):
        # With enough ridge, adding rows stays accurate to the end of the curve.
        variance = np.prod([side.variances.sum(1) ** side.depth for side in sides], axis=0)
        stable = 4 * variance * curves.max(1) < ridge * largest_condition()
        turning_point = np.where(stable, curves.max(1) + 1, rank)
    rows, added = int(curves.max()), curves < turning_point[:, None]
    removed = (curves.max(1, keepdims=True) - curves)[~added]

    depths = np.array([side.depth for side in sides[1:]], np.int32).reshape(-1, len(curves)).T
    layout = Layout(
        rows=rows,
        rank=min(rows, int(rank.max())),
        full_rank=bool((rank == ranks[0]).all()),
        rows_added=_rounded_up(int(curves[added].max(initial=0)), min(rows, int(turning_point.max()) - 1)),
        rows_removed=_rounded_up(int(removed.max()), rows - int(turning_point.min())) if removed.size else None,
        depths=tuple(depths.max(0).tolist()),
        random_teacher=random_teacher,
        tempered=priors is not None and not (is_concrete(ridge) and (ridge == 0).all()),
    )
    return Setup(curves, turning_point, tuple(scales), depths, teacher, noise, ridge, prior, valid, priors), layout
