"""A task and its layers as finite lists, padded with zeros to the largest size asked for."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, for_kernel, is_concrete, matmul, namespace, precision
from jlc.numerics.factorisations import symmetric_eigenvectors
from jlc.problem.activations import Activation, ScalarFunction, as_program
from jlc.problem.shifts import Shift
from jlc.problem.spectra import Empirical, Isotropic, Spectrum, listed_indices
from jlc.problem.tasks import Task
from jlc.simulation.network import Units, standard_deviations
from jlc.simulation.setups import Data, TestDistribution


class Level(NamedTuple):
    """The input or a layer, with a row for each setup."""

    size: np.ndarray
    depth: np.ndarray
    variances: Floats
    """Each eigenvalue over the size."""

    def rank(self) -> np.ndarray:
        """Traced eigenvalues are planned for as if none were zero. If one is, QR factors take over."""
        return np.asarray((self.variances > 0).sum(1)) if is_concrete(self.variances) else self.size

    def largest_first(self) -> Floats:
        """The order of the variances in each row."""
        return namespace(self.variances).argsort(-self.variances, axis=1, stable=True)


def list_variances(spectrum: Spectrum, sizes: np.ndarray) -> tuple[Floats, Floats]:
    """Each eigenvalue over the size, along a last axis, and whether normal variates can have these variances."""
    variances = _padded(sizes, {n: spectrum.eigenvalues(n) / n for n in np.unique(sizes).tolist()})
    xp = namespace(variances)
    has_root = (variances >= 0) & xp.isfinite(variances)
    return variances, xp.all(has_root, axis=-1) & xp.any(variances > 0, axis=-1)


def list_teacher(task: Task, dims: np.ndarray) -> Floats:
    """The teacher's coordinate along each of the input's eigenvalues. Those of a random teacher are to be scaled."""
    if (listed := task._listed_teacher()) is not None:
        return _padded(dims, {n: task.spectrum._listed_teacher(listed, n) for n in np.unique(dims).tolist()})
    return np.ones(dims.max()) * task._teacher_scale()


def _padded(sizes: np.ndarray, lists: dict[int, Floats]) -> Floats:
    xp = namespace(lists)
    longest = max(lists)
    padded = np.zeros(())
    for size, values in lists.items():
        filled = xp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, longest - size)])
        padded = xp.where(sizes[..., None] == size, filled, padded)
    return padded


def list_data(task: Task, inputs: Level, teacher: Floats, noise_variance: Floats) -> Data:
    """The data of some setups, with the directions in order of falling variance."""
    order = inputs.largest_first()
    seen = order[:, : inputs.rank().max()]
    scale = standard_deviations(_along(inputs.variances, seen))
    link = _for_each(len(teacher), task.link)
    if task.test is None or not task.test._moves_inputs_or_teacher():
        return Data(scale, _along(teacher, seen), noise_variance, link, test=None)

    root, teacher_change = _list_shift(task.test, task.spectrum, inputs, teacher)
    test = TestDistribution(_along(root, order[:, None]), _along(teacher_change, order))
    return Data(scale, _along(teacher, order), noise_variance, link, test)


def list_units(level: Level, activation: Activation | None) -> Units:
    """A layer's units in some setups, in their listed order."""
    return Units.of(level.variances, level.size, level.depth, _for_each(len(level.size), activation))


def list_distinct_units(level: Level, activation: Activation | None) -> Units:
    """`list_units` with the largest variances first, and in a rotated basis that leaves out what no readout can use.

    Units without weights all give the constant φ(0). So one stands for them all, or none if that is 0.
    """
    units = list_units(level._replace(variances=_along(level.variances, level.largest_first())), activation)
    weighted = level.rank()[:, None]
    if activation is None or units.amplitudes is None:
        return units._replace(deviations=units.deviations[:, : weighted.max()])

    width = level.size[:, None]
    index = np.arange(level.variances.shape[1])
    copies = np.where(index < weighted, 1, np.where(index == weighted, width - weighted, 0))
    if (weighted < width).any() and _vanishes_at_zero(as_program(activation)):
        copies = index < weighted
    kept = np.count_nonzero(copies, axis=1).max()
    return units._replace(deviations=units.deviations[:, :kept], amplitudes=np.sqrt(copies / width)[:, :kept])


def _vanishes_at_zero(program: ScalarFunction) -> bool:
    if not is_concrete(program):
        return False
    with jax.ensure_compile_time_eval():
        return bool(program(for_kernel(np.zeros((), precision().dtype))) == 0)


def _for_each(setups: int, function: Activation | None) -> ScalarFunction | None:
    """The function, with a row of the numbers that it closes over for each setup."""
    if function is None:
        return None
    return jax.tree.map(lambda leaf: namespace(leaf).broadcast_to(leaf, (setups, *leaf.shape)), as_program(function))


def _along(values: Floats, order: Floats) -> Floats:
    return namespace(values, order).take_along_axis(values, order, axis=-1)


def _list_shift(shift: Shift, spectrum: Spectrum, inputs: Level, teacher: Floats) -> TestDistribution:
    """In the listed order of the input's directions."""
    setups, dim = inputs.variances.shape
    if (inputs.size != dim).any():
        raise ValueError("a test covariance or teacher is simulated at one dim at a time, but dim is an array")
    # Which of the shift's entries each direction has.
    entry = np.zeros(dim, int)
    if (listed := shift._listed()) is not None:
        entry = listed_indices(Empirical(np.ones(listed)) if isinstance(spectrum, Isotropic) else spectrum, dim)

    def for_each_direction(entries: Floats) -> Floats:
        return entries[entry] if entries.ndim else entries * np.ones(dim)

    if shift.covariance is None:
        root = _test_deviations(inputs.variances)[:, None] * np.eye(dim)
    elif shift.covariance.ndim < 2:
        root = _test_deviations(for_each_direction(shift.covariance) / dim) * np.eye(dim)
    else:
        # An entry stands for a multiple of the identity, which couples only copies of the same number.
        copy = np.tril(entry[:, None] == entry, -1).sum(1)
        root = _matrix_root(shift.covariance / dim)[entry[:, None], entry] * (copy[:, None] == copy)
    change = np.zeros(teacher.shape) if shift.teacher is None else for_each_direction(shift.teacher) - teacher
    return TestDistribution(namespace(root).broadcast_to(root, (setups, dim, dim)), change)


def _test_deviations(variances: Floats) -> Floats:
    """The floor gives a root a finite slope, so that its square has the true one at a variance of 0."""
    return namespace(variances).sqrt(variances + precision().tiny / precision().eps)


def _matrix_root(covariance: Floats) -> Floats:
    """The symmetric root. A traced matrix that is no covariance gives NaN."""
    if not is_concrete(covariance):
        return _traced_root(covariance)
    values, vectors = np.linalg.eigh(covariance)
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T


@jax.custom_jvp
def _traced_root(covariance: Floats) -> Array:
    roots, vectors = _roots_of_eigenvalues(covariance)
    return matmul(vectors * roots, vectors.T)


@_traced_root.defjvp
def _traced_root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """R·dR + dR·R = dΣ, solved in the eigenbasis. Unlike the eigenvectors' rule, this holds at repeated values."""
    roots, vectors = _roots_of_eigenvalues(*primals)
    symmetric = (tangents[0] + tangents[0].T) / 2
    change = matmul(vectors.T, matmul(symmetric, vectors)) / (roots[:, None] + roots)
    return _traced_root(*primals), matmul(vectors, matmul(change, vectors.T))


def _roots_of_eigenvalues(covariance: Floats) -> tuple[Array, Array]:
    values, vectors = symmetric_eigenvectors(covariance)
    # Zeros come out at rounding size, with either sign. They are raised to it, where the root has a slope.
    rounding = precision().eps * values[-1]
    is_covariance = values[0] >= -jnp.sqrt(precision().eps) * values[-1]
    return jnp.where(is_covariance, _test_deviations(jnp.maximum(values, rounding)), jnp.nan), vectors
