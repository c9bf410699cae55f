"""The population behind some rows: its spectrum, the target's power along it, and the noise."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jlc.estimation.components import Components, principal_components
from jlc.estimation.eigenvalues import NODES, Groups, population_eigenvalues
from jlc.estimation.matching import match_leave_one_out
from jlc.estimation.power import infer_powers
from jlc.estimation.rows import Rows, checked_rows
from jlc.files.datasets import FEWEST_ROWS


class Modes(NamedTuple):
    """Groups of modes. The first four fields are the arguments of `Task.from_kernel`."""

    eigenvalues: np.ndarray
    target_power: np.ndarray
    noise_variance: float
    multiplicities: np.ndarray
    power_draws: np.ndarray
    """Draws from the posterior, a row each."""
    noise_draws: np.ndarray
    has_signal: bool
    """Whether the rows show a linear relation. If not, the estimate takes the target as noise."""

    def with_draws(self) -> tuple[np.ndarray, np.ndarray]:
        """The power and the noise of the estimate, followed by those of each draw."""
        return np.vstack([self.target_power, self.power_draws]), np.append(self.noise_variance, self.noise_draws)


def estimate_modes(X: ArrayLike, y: ArrayLike) -> Modes:
    """The modes behind rows `X` and targets `y`, with a warning if rows were left out."""
    rows = checked_rows(X, y)
    for note in rows.notes_on_copies():
        warnings.warn(note, stacklevel=3)
    return modes_of(components_of(rows.distinct()))


def components_of(rows: Rows) -> Components:
    """Of rows that are distinct."""
    if len(rows.X) < FEWEST_ROWS:
        raise ValueError(f"an estimate needs at least {FEWEST_ROWS} distinct rows, got {len(rows.X)}")
    return principal_components(rows.X, rows.y)


def modes_of(sample: Components) -> Modes:
    """Estimate the spectrum, and then the target's power and the noise."""
    groups = Groups.covering(sample.dim)
    eigenvalues = population_eigenvalues(sample, groups)
    estimate, draws, has_signal = infer_powers(match_leave_one_out(sample), eigenvalues, groups)
    # Empty groups pad every estimate to one shape, so that what is compiled for one serves all.
    index = np.minimum(np.arange(NODES), len(eigenvalues) - 1)
    sizes = np.pad(groups.sizes, (0, NODES - len(eigenvalues)))
    return Modes(eigenvalues[index], estimate[index], estimate[-1], sizes, draws[:, index], draws[:, -1], has_signal)
