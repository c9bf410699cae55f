"""From the sides of a model with nonlinear layers to the setups of its trials."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import jax
import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, namespace, precision
from jlc.problem.activations import Activation, as_program
from jlc.problem.checks import FINITE, POSITIVE
from jlc.runtime.hardware import device_memory, require_memory
from jlc.runtime.programs import Program
from jlc.simulation.experiment import Layout, Setup, Side
from jlc.simulation.jobs import Experiment
from jlc.simulation.networks import METHODS, Hidden, NetworkLayout, NetworkSetup

_FEWEST_TEST_ROWS = 512


def network_experiment(
    curves: np.ndarray,
    sides: list[Side],
    teacher: Numbers,
    scalars: list[Numbers],
    activations: Sequence[Activation | None],
    plan_readout: Callable[..., tuple[Setup, Layout]],
    wanted: np.ndarray,
) -> Experiment:
    """`sides` are the input and then a layer for each activation. `plan_readout` plans a linear model's fits."""
    (inputs, *others), count = sides, len(teacher)
    programs = [None if activation is None else as_program(activation) for activation in activations]
    layers = tuple(_hidden(side, program, count) for side, program in zip(others, programs, strict=True))
    last = max(index for index, program in enumerate(programs) if program is not None)

    # The readout is a linear model on the last nonlinear layer. Its variance is a guess, which only picks a method.
    below, valid = sides[: last + 2], FINITE.holds(teacher).all(1)
    for side in below:
        valid = valid & side.valid
    live = _live(layers[last], programs[last])
    guess = np.prod([side.variances.sum(1) ** side.depth for side in below], 0) if is_concrete(below) else np.inf
    variances = live * (np.clip(guess, 1e-20, 1e20) / live.sum(1))[:, None]
    features = Side(live.sum(1), np.ones(count, int), variances, valid)
    readout, fits = plan_readout(curves, [features, *others[last + 1 :]], np.ones(live.shape), scalars)

    depths = tuple(int(side.depth.max()) for side in others)
    layout = NetworkLayout(fits, depths, last, max(fits.rows, _FEWEST_TEST_ROWS))
    needed = _trial_bytes(layout, [side.variances.shape[1] for side in sides], wanted.size)
    require_memory(needed, device_memory(), "one trial", "use smaller sizes in the same ratios, or predict")
    setups = NetworkSetup(readout._replace(teacher=teacher), _root(inputs.variances), layers)
    return Experiment(METHODS, setups, readout.valid[:, None] & wanted, layout, needed)


def _root(variances: Numbers) -> Numbers:
    xp, usable = namespace(variances), POSITIVE.holds(variances)
    return xp.where(usable, xp.sqrt(xp.where(usable, variances, 1)), 0)


def _hidden(side: Side, program: Program | None, count: int) -> Hidden:
    xp, size, index = namespace(side.variances), side.size[:, None], np.arange(side.variances.shape[1])
    variances = -xp.sort(-side.variances, axis=1) * size
    weighted = (variances > 0).sum(1, keepdims=True) if xp is np else size
    units = np.where(index < weighted, 1, np.where(index == weighted, size - weighted, 0))
    program = jax.tree.map(lambda leaf: namespace(leaf).broadcast_to(leaf, (count, *np.shape(leaf))), program)
    return Hidden(_root(variances), np.sqrt(units / size), side.depth.astype(np.int32), program)


def _live(layer: Hidden, program: Program | None) -> np.ndarray:
    """Which outputs are not known to be zero."""
    present = layer.amplitudes > 0
    if program is None or not is_concrete(layer) or (layer.deviations > 0)[present].all():
        return present
    with jax.ensure_compile_time_eval():
        constant = bool(program(np.zeros((), precision().dtype)) != 0)
    return present & ((layer.deviations > 0) | constant)


def _trial_bytes(layout: NetworkLayout, sizes: list[int], points: int) -> int:
    """An estimate, from the input's size and then each layer's."""
    squares = [n * n for n, depth in zip(sizes[1:], layout.depths, strict=True) if depth > 1]
    weights, rows = max([*squares, *(m * n for m, n in pairwise(sizes))]), layout.readout.rows + layout.test_rows
    width = sizes[layout.last_nonlinear + 1]
    entries = 3 * weights + 4 * rows * max(sizes) + 8 * layout.readout.rank * width + 3 * points * (rows + width)
    return entries * precision().bits // 8
