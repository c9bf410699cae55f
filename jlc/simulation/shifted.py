"""Trials whose errors are measured on another test distribution."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Numbers, divide, is_concrete, matmul, namespace, precision
from jlc.numerics.factorisations import symmetric_eigenvectors, thin_svd
from jlc.problem.spectra import Empirical, listed_indices
from jlc.problem.tasks import Task
from jlc.runtime.hardware import device_memory, require_memory
from jlc.simulation.drawing import draw
from jlc.simulation.experiment import Layout, Setup, TestSet
from jlc.simulation.regression import Regression, squared_norms


def list_test(task: Task, dims: np.ndarray, variances: Numbers, teacher: Numbers) -> TestSet | None:
    """The test distribution in order of falling training variance, for each setup's listed input."""
    if task.test is None or not task.test._moves_inputs_or_teacher():
        return None
    dim, listed = int(dims.max()), task.test._length()
    if dims.min() != dim:
        raise ValueError("a test covariance or teacher is simulated at one dim at a time, but dim is an array")
    require_memory(24.0 * len(dims) * dim**2, device_memory(), "a shifted trial", "use a smaller dim, or predict")
    entry = listed_indices(task.spectrum if isinstance(task.spectrum, Empirical) else Empirical(np.ones(listed)), dim)
    xp, covariance = namespace(task.test, variances, teacher), task.test.covariance

    if covariance is None:
        root = _roots(variances)[:, None] * np.eye(dim)
    elif covariance.ndim < 2:
        root = xp.diag(_roots((covariance * np.ones(entry.max() + 1 if listed == 1 else listed))[entry] / dim))
    else:
        # An entry stands for a multiple of the identity, which couples only copies of the same number.
        copy = np.arange(dim) - np.searchsorted(entry, entry)
        root = _matrix_root(covariance / dim)[entry[:, None], entry] * (copy[:, None] == copy)
    moved = task.test.teacher
    change = 0 * teacher if moved is None else (moved[entry] if moved.ndim else moved) - teacher
    order = xp.argsort(-variances, axis=1, stable=True)
    root = xp.take_along_axis(xp.broadcast_to(root, (len(dims), dim, dim)), order[:, None], axis=2)
    return TestSet(root, xp.take_along_axis(teacher, order, axis=1), xp.take_along_axis(change, order, axis=1))


def _roots(variances: Numbers) -> Numbers:
    """The floor gives a root a finite slope, so that its square has the true one at a variance of 0."""
    return namespace(variances).sqrt(variances + precision().tiny / precision().eps)


def _matrix_root(covariance: Numbers) -> Numbers:
    """The symmetric root. A traced matrix that is no covariance gives NaN."""
    if not is_concrete(covariance):
        return _traced_root(covariance)
    values, vectors = np.linalg.eigh(covariance)
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T


@jax.custom_jvp
def _traced_root(covariance: Array) -> Array:
    roots, vectors = _roots_of_eigenvalues(covariance)
    return matmul(vectors * roots, vectors.T)


@_traced_root.defjvp
def _traced_root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """R·dR + dR·R = dΣ, solved in the eigenbasis. Unlike the eigenvectors' rule, this holds at repeated values."""
    roots, vectors = _roots_of_eigenvalues(*primals)
    change = matmul(vectors.T, matmul((tangents[0] + tangents[0].T) / 2, vectors)) / (roots[:, None] + roots)
    return _traced_root(*primals), matmul(vectors, matmul(change, vectors.T))


def _roots_of_eigenvalues(covariance: Array) -> tuple[Array, Array]:
    values, vectors = symmetric_eigenvectors(covariance)
    # Zeros come out at rounding size, with either sign. They are raised to it, where the root has a slope.
    rounding = precision().eps * values[-1]
    is_covariance = values[0] >= -jnp.sqrt(precision().eps) * values[-1]
    return jnp.where(is_covariance, _roots(jnp.maximum(values, rounding)), jnp.nan), vectors


def draw_trial(key: Array, setup: Setup, layout: Layout) -> tuple[Regression, Array]:
    """A trial's regression, and the true values at its test rows."""
    if setup.test is None:
        return draw(key, setup, layout)
    # Directions without training variance are drawn too, since a test input can reach them.
    (root, teacher, change), seen = setup.test, setup.scales[0].size
    scale = jnp.pad(setup.scales[0], (0, teacher.size - seen), constant_values=1)
    whole, target = draw(key, setup._replace(scales=(scale, *setup.scales[1:]), teacher=teacher), layout)
    test = root / scale
    truth = matmul(test, target + scale * change)
    if seen == teacher.size:
        return whole._replace(test=test), truth

    labels, rank = whole.labels - matmul(whole.inputs[:, seen:], target[seen:]), jnp.minimum(whole.rank, seen)
    mixing, test, unseen = whole.mixing[:seen], test[:, :seen], test[:, seen:]
    if layout.depths:
        # A fit's readout lies in the span of the seen rows, so their weights fix those of the others.
        left, singular, right = thin_svd(mixing / scale[:seen, None])
        kept, unseen = jnp.arange(singular.size) < rank, matmul(unseen, whole.mixing[seen:])
        along = matmul(unseen, right.T) * kept
        test += matmul(divide(along, singular, kept), left.T) / scale[:seen]
        unseen -= matmul(along, right)
    return Regression(whole.inputs[:, :seen], labels, mixing, rank, test, squared_norms(unseen).sum()), truth
