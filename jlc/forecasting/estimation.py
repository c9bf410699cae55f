"""`Task.from_data`: a task that has the same learning curves as the population behind some rows."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from jlc.estimation.components import principal_components
from jlc.estimation.eigenvalues import NODES, Groups, population_eigenvalues
from jlc.estimation.power import infer_powers
from jlc.estimation.rows import FEWEST_ROWS, Rows, checked_rows
from jlc.problem.tasks import Task


class Estimate(NamedTuple):
    """A task, and what is uncertain about it."""

    task: Task
    eigenvalues: np.ndarray
    teachers: np.ndarray
    """Draws from the posterior, to stand in for the task's teacher."""
    noise_variances: np.ndarray
    excess_variance: float
    """The relative variance of an error that the draws leave out, as they take residuals to be Gaussian."""
    rows: Rows
    """The rows that were used."""
    notes: tuple[str, ...]


def estimate_task(X: Any, y: Any) -> Task:
    """The task behind rows `X` and targets `y`, in the convention of `Task.from_kernel`."""
    rows = checked_rows(X, y)
    for note in _on_copies(rows):
        warnings.warn(note, stacklevel=3)
    return estimate(rows).task


def _on_copies(rows: Rows) -> list[str]:
    copies = np.count_nonzero(rows.original != np.arange(len(rows.X)))
    return [f"Left out {copies} of {len(rows.X)} rows as duplicates: they repeat other rows exactly."] * bool(copies)


def estimate(given: Rows) -> Estimate:
    """Estimate the spectrum, and then the target's power and the noise."""
    rows, notes = given.distinct(), _on_copies(given)
    if len(rows.X) < FEWEST_ROWS:
        raise ValueError(f"an estimate needs at least {FEWEST_ROWS} distinct rows, got {len(rows.X)}")
    sample = principal_components(rows.X, rows.y)
    groups = Groups.covering(sample.dim)
    eigenvalues = population_eigenvalues(sample, groups)
    powers = infer_powers(sample, eigenvalues, groups)
    if not powers.has_signal:
        notes.append(
            "These rows show no linear relation between the features and the target, so the forecast takes the "
            "target as noise. The interval allows for a relation too weak to see yet."
        )
    elif sample.dim >= sample.samples:
        notes.append(
            "With no more rows than columns, noise cannot be told from signal that is not learned yet. "
            "Far forecasts assume that the trend of the leading components goes on."
        )

    # Empty groups pad every task to one shape, so that `predict` compiles once.
    index = np.minimum(np.arange(NODES), len(eigenvalues) - 1)
    sizes = np.pad(groups.sizes, (0, NODES - len(eigenvalues)))
    task = Task.from_kernel(eigenvalues[index], powers.estimate[index], powers.estimate[-1], sizes)
    teachers = np.sqrt(powers.draws[:, index] / eigenvalues[index])
    return Estimate(task, eigenvalues, teachers, powers.draws[:, -1], sample.excess_variance, rows, tuple(notes))
