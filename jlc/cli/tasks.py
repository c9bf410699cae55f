"""A task from its flags and the files that they name."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

import jlc

if TYPE_CHECKING:
    from jlc.numerics.arrays import Floats

_MOST_LISTED = 10**7


class TaskFlags:
    """The flags that may name files. Each is read once, however many tasks are built."""

    def __init__(
        self,
        spectrum: Path | None,
        column: str | None,
        power: str | None,
        teacher: str | None,
        test: Path | None,
        mean: Path | None,
    ) -> None:
        if spectrum is None and column is not None:
            raise ValueError("--column names a column of the file in --spectrum: give that too")
        if power is not None and teacher is not None:
            raise ValueError("--target-power and --teacher both set the target: give one of them")
        self._path, self._values = spectrum, None if spectrum is None else _read(spectrum, column)
        self._power, self._teacher = _exponent_or_list(power), _exponent_or_list(teacher)
        test_values = None if test is None else _read(test)
        with _naming(test):
            self._shift = None if test is None else jlc.Shift(test_values)
        given = {"--spectrum": self._values, "--target-power": self._power, "--teacher": self._teacher}
        self._mean = None if mean is None else _read(mean, signed=True)
        given |= {"--test-spectrum": test_values, "--cluster-mean": self._mean}
        self._lengths = {flag: len(part) for flag, part in given.items() if isinstance(part, np.ndarray)}
        if len(set(self._lengths.values())) > 1:
            listed = " and ".join(f"{flag} has {length}" for flag, length in self._lengths.items())
            raise ValueError(f"the files must have one entry for each eigenvalue, but {listed}")

    def build(self, dim: ArrayLike | None, decay: ArrayLike | None, noise_variance: ArrayLike) -> "jlc.Task":
        """`dim` and `decay` may be `None`."""
        self._check_decay(decay)
        length = next(iter(self._lengths.values()), None)
        dim = (length or 100) if dim is None else dim
        if self._values is not None:
            task = self._from_file
        else:
            spectrum = jlc.Isotropic() if decay is None else jlc.PowerLaw(decay)
            if self._power is None and self._teacher is None and self._shift is None:
                return jlc.Task(dim, spectrum, noise_variance=noise_variance)
            if not isinstance(dim, int | float) or dim % 1 or not 1 <= dim <= _MOST_LISTED or dim != (length or dim):
                wanted = f"the files' length, {length}" if length else f"one whole number up to {_MOST_LISTED:,}"
                raise ValueError(f"a target or a test spectrum lists every mode, so dim must be {wanted}")
            task = self._diagonalised(spectrum.eigenvalues(int(dim)))

        assert isinstance(task.spectrum, jlc.Empirical)
        eigenvalues = task.spectrum.values
        teacher = task.teacher
        power = self._power
        if isinstance(self._teacher, float):
            teacher = self._ranks(eigenvalues) ** -self._teacher
        if power is not None:
            power = self._ranks(eigenvalues) ** -power if isinstance(power, float) else power
            kernel = jlc.Task.from_kernel(eigenvalues / eigenvalues.size, power, noise_variance)
            teacher, noise_variance = kernel.teacher, kernel.noise_variance
        return jlc.Task(dim, task.spectrum, teacher, noise_variance, task.test)

    def power_law(
        self, decay: ArrayLike | None, target_decay: ArrayLike, noise_variance: ArrayLike, dim: ArrayLike
    ) -> "jlc.Task":
        """The source-and-capacity task, in a kernel's units."""
        if decay is None or any(flag is not None for flag in (self._values, self._power, self._teacher)):
            raise ValueError("--target-decay needs --decay, and takes no --spectrum, --target-power or --teacher")
        return jlc.Task.from_power_law(decay, target_decay, noise_variance, dim, self._shift)

    def clusters(self, decay: ArrayLike | None, share: ArrayLike) -> "jlc.Task":
        """The spectrum is that within a class."""
        assert self._mean is not None
        self._check_decay(decay)
        spectrum = jlc.Isotropic() if decay is None else jlc.PowerLaw(decay)
        covariance = spectrum.eigenvalues(self._mean.size) if self._values is None else self._values
        return jlc.Task.from_clusters(covariance, self._mean, share)

    def _check_decay(self, decay: ArrayLike | None) -> None:
        if self._values is not None and decay is not None:
            raise ValueError("--spectrum and a decay both set the eigenvalues: give one of them")

    @functools.cached_property
    def _from_file(self) -> "jlc.Task":
        with _naming(self._path):
            assert self._values is not None
            if self._values.ndim == 1:
                jlc.Empirical(self._values)
            return self._diagonalised(self._values)

    def _diagonalised(self, covariance: ArrayLike) -> "jlc.Task":
        """A listed teacher and a test covariance are in the coordinates of the training covariance."""
        teacher = self._teacher if isinstance(self._teacher, np.ndarray) else None
        return jlc.Task.from_covariance(covariance, teacher, test=self._shift)

    def _ranks(self, eigenvalues: "Floats") -> np.ndarray:
        """1 for the largest eigenvalue, 2 for the next, and so on. Only a file can list them in another order."""
        order = np.arange(eigenvalues.size) if self._values is None else np.argsort(-eigenvalues, kind="stable")
        return 1.0 + np.argsort(order)


@contextlib.contextmanager
def _naming(path: Path | None) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _read(path: Path, column: str | None = None, *, signed: bool = False) -> np.ndarray:
    """A list or a square matrix, with a note on anything that was left out."""
    from jlc.files.spectra import read_spectrum

    with _naming(path):
        array, notes = read_spectrum(path, column, signed=signed)
        if array.dtype.kind not in "iuf":
            raise ValueError(f"it must hold real numbers, got {array.dtype}")
        if signed and array.ndim > 1:
            raise ValueError(f"it must hold one list, got a matrix of shape {array.shape}")
    for note in notes:
        print(f"note: {path}: {note}", file=sys.stderr)
    return array


def _exponent_or_list(text: str | None) -> np.ndarray | float | None:
    """A number is an exponent, and anything else the name of a file."""
    with contextlib.suppress(ValueError):
        return None if text is None else float(text)
    return _read(Path(str(text)), signed=True)
