"""Spectra and teachers as finite lists, padded with zeros to the largest size asked for."""

import numpy as np

from jlc.numerics.arrays import Numbers, namespace
from jlc.problem.checks import NON_NEGATIVE, POSITIVE
from jlc.problem.spectra import PowerLaw, Spectrum
from jlc.problem.tasks import Task


def list_variances(spectrum: Spectrum, sizes: np.ndarray) -> tuple[Numbers, Numbers]:
    """Each eigenvalue over the size, along a last axis, and whether the list is valid."""
    listed = _padded(sizes, {n: spectrum.eigenvalues(n) / n for n in np.unique(sizes).tolist()})
    valid = NON_NEGATIVE.holds(listed).all(-1) & (listed > 0).any(-1)
    return listed, valid & POSITIVE.holds(spectrum.decay) if isinstance(spectrum, PowerLaw) else valid


def list_teacher(task: Task, dims: np.ndarray) -> Numbers:
    """The teacher's coordinate along each of the input's eigenvalues."""
    if (listed := task._listed_teacher()) is not None:
        return _padded(dims, {n: task.spectrum._listed_teacher(listed, n) for n in np.unique(dims).tolist()})
    return (1 if task.teacher is None else task.teacher) * np.ones(dims.max())


def _padded(sizes: np.ndarray, lists: dict[int, Numbers]) -> Numbers:
    xp, longest = namespace(lists), max(lists)
    padded = 0.0
    for size, values in lists.items():
        filled = xp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, longest - size)])
        padded = xp.where(sizes[..., None] == size, filled, padded)
    return padded
