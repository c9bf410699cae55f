"""From a broadcast task, model and sample counts to batches of padded setups.

One trial gives a whole curve: along the sample counts for a converged fit, and along the clock for a training.
The other axes make a grid of setups. Setups whose matrices have the same shapes run as one experiment.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import numpy as np
from numpy.typing import ArrayLike

from jlc.numerics.arrays import Floats, is_concrete, namespace, precision
from jlc.numerics.records import Record, broadcasting, core_ndims, rules
from jlc.problem.activations import as_program
from jlc.problem.checks import counts, numbers
from jlc.problem.losses import pointwise
from jlc.problem.models import Model, is_least_squares, problem_shape
from jlc.problem.spectra import Isotropic
from jlc.problem.sphere import Sphere
from jlc.problem.tasks import Task
from jlc.problem.training import Training
from jlc.runtime.hardware import device_memory, require_memory
from jlc.simulation.cholesky_fits import largest_condition
from jlc.simulation.drawing import count_test_rows
from jlc.simulation.fitting import fit_methods
from jlc.simulation.grids import Grid
from jlc.simulation.jobs import MOST_STEPS, Experiment, Method
from jlc.simulation.listing import Level, list_data, list_distinct_units, list_teacher, list_units, list_variances
from jlc.simulation.losses import TEST_ROWS, loss_trial
from jlc.simulation.network import Units, nonlinear_depth
from jlc.simulation.optimisers import traits_of
from jlc.simulation.reduction import BLOCK, is_reducible
from jlc.simulation.scale_prior import scale_prior
from jlc.simulation.setups import FitLayout, FitSetup, Layout, LossLayout, LossSetup, RunLayout, RunSetup, Setup
from jlc.simulation.sphere import SphereLayout, SphereSetup, sphere_trial
from jlc.simulation.training import flow_trial, stepped_trial

Tree = TypeVar("Tree")

_MOST_DRIFT = 1e-3
"""If rounding every step the same way could move a readout by more than this share, its sum is compensated."""


class Plan(NamedTuple):
    """The experiments, and where each requested point lies among their flattened results."""

    groups: list[Experiment]
    positions: np.ndarray


class _Readouts(NamedTuple):
    """How some setups find their readouts."""

    methods: tuple[Method, ...]
    setups: FitSetup | LossSetup | RunSetup
    layout: FitLayout | LossLayout | RunLayout


def plan(task: Task, model: Model, n_samples: ArrayLike) -> Plan:
    """The experiments that `simulate` runs."""
    training = model.training
    n_samples = counts("n_samples", n_samples) if training is None else _whole_or_infinite(n_samples)
    shape = problem_shape(task, model, n_samples=n_samples)
    if math.prod(shape) == 0:
        return Plan([], np.zeros(shape, int))
    if task.sphere is not None:
        return _plan_sphere(task, task.sphere, model, n_samples)
    if task.spectrum._max_dof() is not None:
        raise ValueError("an infinite task cannot be simulated: give Task.from_power_law a finite dim")

    runs = None
    convex_fits = None
    if not is_least_squares(task, model):
        grid, convex_fits = _convex_fits(task, model, n_samples)
        samples = convex_fits.n_samples
    elif training is None:
        grid = Grid.of(shape, problem_shape(task, model))
        samples = grid.curves(n_samples)
    else:
        grid, runs = _runs(task, model, training._traced(), n_samples)
        samples = runs.n_samples[:, None]
    is_infinite = np.asarray(samples[:, 0] == np.inf)
    rows = np.where(is_infinite, 0, samples.max(1)).astype(int)

    sizes, depths = _sizes_and_depths(task, model)
    batch = 0 if runs is None or runs.batch_size is None else int(runs.batch_size.max())
    trial_bytes = _trial_bytes(task, model, sizes, depths, int(rows.max()), batch, grid.is_point().size)
    require_memory(trial_bytes, device_memory(), "one trial", "use smaller sizes in the same ratios, or predict")
    if _is_shifted(task):
        needed = 24.0 * len(rows) * float(sizes[0].max()) ** 2
        require_memory(needed, device_memory(), "the shift", "use a smaller dim or grid, or predict")

    levels, can_be_drawn = _levels(task, model, sizes, depths, grid)
    teacher = grid.rows(list_teacher(task, sizes[0]), 1)
    noise, ridge, prior = map(grid.rows, (task.noise_variance, model.ridge, model.prior_variance))
    can_be_drawn = can_be_drawn & namespace(teacher).isfinite(teacher).all(1)
    wanted = grid.curves(_within_rules(task) & _within_rules(model)) & can_be_drawn[:, None] & grid.is_point()

    def experiment(members: np.ndarray) -> Experiment:
        def of_members(tree: Tree) -> Tree:
            return jax.tree.map(lambda leaf: leaf[members], tree)

        inputs, *hidden = of_members(levels)
        data = list_data(task, inputs, of_members(teacher), of_members(noise))
        outliers, classes = of_members(jax.tree.map(grid.rows, (task.outliers, task.classes)))
        data = data._replace(outliers=outliers, classes=classes)
        present = [(level, layer) for level, layer in zip(hidden, model.layers, strict=True) if level.depth[0] > 0]
        fixed = [] if model._learns_layers else present
        # A rotation of the readout, which merging equal units is, changes no converged fit.
        rotates = training is None or traits_of(training).commutes_with_rotations
        to_units = list_distinct_units if rotates else list_units
        layers = tuple(to_units(level, layer.activation) for level, layer in fixed)

        if convex_fits is not None:
            readouts = _Readouts((loss_trial,), of_members(convex_fits), LossLayout(model.intercept))
        elif runs is None:
            learned = [level for level, _ in present] if model._learns_layers else []
            drawn = [inputs, *(level for level, _ in fixed)]
            readouts = _plan_fits(*of_members((samples, ridge, prior)), drawn, layers, learned)
        else:
            readouts = _plan_runs(of_members(runs), layers)
        setups = Setup(data, layers, readouts.setups, valid=of_members(wanted).any(1))
        greatest_depths = tuple(int(level.depth.max()) for level, _ in fixed)
        layout = Layout(int(rows[members].max()), greatest_depths, task.teacher is None, readouts.layout)
        return Experiment(readouts.methods, setups, of_members(wanted), layout, trial_bytes)

    # A depth of 0 changes the shapes of the matrices, and so do infinite samples.
    patterns = [is_infinite, *(level.depth > 0 for level in levels)]
    _, pattern = np.unique(patterns, axis=1, return_inverse=True)
    groups = [np.flatnonzero(pattern == index) for index in range(pattern.max() + 1)]
    return Plan([experiment(members) for members in groups], grid.positions(np.concatenate(groups)))


def _plan_sphere(task: Task, sphere: Sphere, model: Model, n_samples: np.ndarray) -> Plan:
    if model.layers or model.training or task.link or task.outliers or not is_least_squares(task, model):
        raise ValueError(
            "simulate fits a task from from_sphere by kernel ridge regression only: use Linear(ridge), with no "
            "training, loss, link or outliers"
        )
    grid = Grid.of(problem_shape(task, model, n_samples=n_samples), problem_shape(task, model))
    layout = SphereLayout(sphere.dim, int(n_samples.max()))
    points = layout.rows + count_test_rows(layout.rows)
    trial_bytes = points * (4 * layout.rows + 2 * sphere.dim + 3 * grid.is_point().size) * precision().bits // 8
    require_memory(trial_bytes, device_memory(), "one trial", "use fewer samples, or predict")

    shared = (as_program(sphere.kernel), sphere.target_power, sphere.unlearnable)
    setups = SphereSetup(
        *jax.tree.map(lambda leaf: grid.rows(leaf, leaf.ndim), shared),
        *map(grid.rows, (task.noise_variance, model.ridge, model.prior_variance)),
        n_samples=grid.curves(n_samples),
    )
    wanted = grid.curves(_within_rules(task) & _within_rules(model)) & grid.is_point()
    return Plan(
        [Experiment((sphere_trial,), setups, wanted, layout, trial_bytes)], grid.positions(np.arange(len(wanted)))
    )


def _within_rules(record: Record) -> Floats:
    """Where each traced number is in the range that its field declares. The constructors checked the concrete ones."""
    allowed = np.ones((), bool)
    if is_concrete(record):
        return allowed
    for name, rule in rules(type(record)).items():
        if not is_concrete(value := getattr(record, name)):
            allowed = allowed & rule.holds(value)
    for part in jax.tree.leaves(vars(record), is_leaf=lambda node: isinstance(node, Record)):
        if isinstance(part, Record):
            allowed = allowed & _within_rules(part)
    return allowed


def _is_shifted(task: Task) -> bool:
    return task.test is not None and task.test._moves_inputs_or_teacher()


def _sizes_and_depths(task: Task, model: Model) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Of the input, and then of each layer."""
    sizes = [counts("dim", task.dim)]
    depths = [np.ones((), int)]
    for number, layer in enumerate(model.layers, 1):
        sizes.append(counts(f"width of layer {number}", layer.width))
        depths.append(counts(f"depth of layer {number}", layer.depth, least=0))
    return sizes, depths


def _levels(
    task: Task, model: Model, sizes: list[np.ndarray], depths: list[np.ndarray], grid: Grid
) -> tuple[list[Level], Floats]:
    """The input and each layer, and the setups in which all of them can be drawn."""
    levels = []
    all_valid = grid.rows(np.ones((), bool))
    spectra = [task.spectrum, *(layer.spectrum for layer in model.layers)]
    for index, (spectrum, size, depth) in enumerate(zip(spectra, sizes, depths, strict=True)):
        is_learned = index > 0 and model._learns_layers
        if depth.any() and not is_learned:
            variances, valid = list_variances(spectrum, size)
        else:
            # Such a layer is not drawn, and may be too wide to list.
            variances = np.ones(1)
            valid = spectrum.scale == 1 if is_learned and isinstance(spectrum, Isotropic) else np.ones((), bool)
        levels.append(Level(np.asarray(grid.rows(size)), np.asarray(grid.rows(depth)), grid.rows(variances, 1)))
        all_valid = all_valid & grid.rows(valid)
    return levels, all_valid


def _plan_fits(
    n_samples: Floats,
    ridge: Floats,
    prior_variance: Floats,
    drawn: list[Level],
    layers: Sequence[Units],
    learned: list[Level],
) -> _Readouts:
    """`drawn` has the input and then each of the fixed `layers`."""
    # The regression's inputs are the task's, or the outputs of the last nonlinear layer.
    lowest = nonlinear_depth(layers)
    ranks = [level.rank() for level in drawn[lowest:]]
    if lowest:
        ranks[0] = np.asarray(layers[lowest - 1].rank())
    rank = np.min(ranks, axis=0)

    longest = np.asarray(n_samples.max(1))
    turning_point = rank
    if is_concrete(ridge, drawn):
        # With enough ridge, adding rows stays accurate to the end of the curve. Activations are left out of this
        # variance of the features, since it only picks a method.
        variance = np.prod([level.variances.sum(1) ** level.depth for level in drawn], axis=0)
        is_stable = 4 * variance * longest < ridge * largest_condition()
        turning_point = np.where(is_stable, longest + 1, rank)

    rows = int(longest.max())
    is_added = n_samples < turning_point[:, None]
    most_added = int(np.max(n_samples, where=is_added, initial=0))
    most_removed = int(np.max(longest[:, None] - n_samples, where=~is_added, initial=0))
    layout = FitLayout(
        rank=min(rows, int(rank.max())),
        full_rank=bool((rank == ranks[0]).all()),
        rows_added=_rounded_up(most_added, min(rows, int(turning_point.max()) - 1)),
        rows_removed=None if is_added.all() else _rounded_up(most_removed, rows - int(turning_point.min())),
        tempered=bool(learned) and not (is_concrete(ridge) and (ridge == 0).all()),
    )

    priors = None
    if learned:
        widths = np.transpose([level.size for level in learned]).tolist()
        depths = np.transpose([level.depth for level in learned]).tolist()
        tables = [scale_prior(tuple(n), tuple(m)) for n, m in zip(widths, depths, strict=True)]
        priors = jax.tree.map(lambda *leaves: np.stack(leaves), *tables)
    setups = FitSetup(n_samples, turning_point, ridge, prior_variance, priors)
    return _Readouts(fit_methods(layout, is_nonlinear=lowest > 0), setups, layout)


def _rounded_up(count: int, bound: int) -> int:
    """To a whole quarter of its bound, so that other sample counts share compiled code."""
    if count == 0:
        return 0
    quarters = math.ceil(4 * count / bound)
    return math.ceil(quarters * bound / 4)


def _convex_fits(task: Task, model: Model, n_samples: np.ndarray) -> tuple[Grid, LossSetup]:
    """The grid whose curves run up the sample counts, and the fits of each of its setups."""
    uncovered = {
        "LearnedFeatures": model._learns_layers,
        "a training": model.training is not None,
        "a shifted test covariance or teacher": _is_shifted(task),
        "a link": task.link is not None,
    }
    for name, is_present in uncovered.items():
        if is_present:
            raise ValueError(f"simulate does not cover classes, a loss or an intercept with {name}: leave one out")
    grid = Grid.of(problem_shape(task, model, n_samples=n_samples), problem_shape(task, model)).sorted_by(n_samples)
    ridge, loss, test_noise = jax.tree.map(grid.rows, (model.ridge, pointwise(model.loss), task._test_noise()))
    return grid, LossSetup(grid.curves(n_samples), ridge, loss, test_noise)


def _whole_or_infinite(n_samples: ArrayLike) -> np.ndarray:
    if not is_concrete(n_samples):
        return counts("n_samples", n_samples)
    samples = np.asarray(numbers("n_samples", n_samples, None))
    is_infinite = samples == np.inf
    return np.where(is_infinite, np.inf, counts("n_samples", np.where(is_infinite, 1, samples)))


def _runs(task: Task, model: Model, training: Training, n_samples: np.ndarray) -> tuple[Grid, RunSetup]:
    """The grid whose curves run along the training's clock, and a run for each of its setups."""
    traits = traits_of(training)
    if traits.is_flow and training.clock != "time":
        raise TypeError(f"{type(training).__name__} counts {training.clock}, so its optax() must give a step, got None")
    stops = getattr(training, training.clock)
    shape = problem_shape(task, model, n_samples=n_samples)
    if not traits.reads_clock:
        training = eqx.tree_at(lambda training: getattr(training, training.clock), training, np.zeros(()))
    grid = Grid.of(shape, problem_shape(task, model._trained(training), n_samples=n_samples))
    if not traits.is_flow:
        stops = _whole_steps(stops)
        grid = grid.sorted_by(stops)

    batch_size = broadcasting(training).get("batch_size")
    if batch_size is not None:
        batch_size = grid.rows(counts("batch_size", batch_size))
    leaves, structure = jax.tree.flatten(training)
    ndims = core_ndims(training)
    rows = [grid.rows(leaf, leaf.ndim if ndim is None else ndim) for leaf, ndim in zip(leaves, ndims, strict=True)]
    runs = RunSetup(
        grid.curves(stops), grid.rows(n_samples), grid.rows(model.ridge), batch_size, structure.unflatten(rows)
    )
    return grid, runs


def _whole_steps(steps: Floats) -> np.ndarray:
    whole = counts("steps", steps, least=0)
    if whole.max() > MOST_STEPS:
        raise ValueError(f"simulate takes every step, so at most {MOST_STEPS:g}, got {whole.max():g}: use predict")
    return whole.astype(np.int32)


def _plan_runs(runs: RunSetup, layers: Sequence[Units]) -> _Readouts:
    if nonlinear_depth(layers) and runs.batch_size is None and runs.n_samples[0] == np.inf:
        raise ValueError(
            "a real nonlinear network cannot take a gradient over infinitely many samples, but n_samples is inf: "
            "give a finite n_samples, or a batch_size for one pass"
        )
    traits = traits_of(jax.tree.map(lambda leaf: leaf[0], runs.training))
    layout = RunLayout(
        batch=None if runs.batch_size is None else int(runs.batch_size.max()),
        rotates=traits.commutes_with_rotations,
        compensated=not traits.is_flow and bool(runs.stops.max() * precision().eps > _MOST_DRIFT),
    )
    return _Readouts((flow_trial if traits.is_flow else stepped_trial,), runs, layout)


def _trial_bytes(
    task: Task, model: Model, sizes: list[np.ndarray], depths: list[np.ndarray], rows: int, batch: int, points: int
) -> int:
    """An estimate for the largest trial: its weights, then its rows and their factors, then its curve."""
    dim = int(sizes[0].max())
    # Two repeats of a layer need as much as any number of them.
    widths = [
        int(size.max()) for size, depth in zip(sizes[1:], depths[1:], strict=True) for _ in range(min(depth.max(), 2))
    ]
    if model._learns_layers:
        widths = []
    entries = 8 * dim + (3 * dim**2 if _is_shifted(task) else 0)

    if not is_least_squares(task, model):
        columns = max([dim, *widths])
        entries += 3 * TEST_ROWS * columns
    elif model._is_nonlinear():
        columns = max([dim, *widths])
        rows += count_test_rows(rows)
    elif model.training is not None:
        ends = [dim, *widths[-1:]]
        columns = min(ends) if traits_of(model.training).commutes_with_rotations else max(ends)
    else:
        span = widths[0] if widths else rows
        if is_reducible(dim, span) and not _is_shifted(task):
            entries += 3 * BLOCK * (rows + span)
            dim = 3 * span + 1
            widths = widths or [dim]
        columns = dim

    entries += 3 * max((width * max(below, dim) for below, width in pairwise([dim, *widths])), default=0)
    entries += 4 * (rows + 4 * batch) * columns
    if model.training is None:
        rank = min(rows, columns) if model._is_nonlinear() else min([rows, dim, *widths])
        entries += rank * (3 * rows + 8 * columns)
    entries += 3 * points * (rows + columns)
    return entries * precision().bits // 8
