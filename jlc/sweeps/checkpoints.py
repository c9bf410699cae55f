"""A folder with a sweep's identity and its finished chunks. docs/sweeps.md gives the format."""

import contextlib
import os
import re
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path

import filelock
import numpy as np

from jlc.runtime.drafts import UNFINISHED
from jlc.sweeps.archives import read_archive, write_archive
from jlc.sweeps.findings import Findings
from jlc.sweeps.grid import Grid
from jlc.sweeps.identity import Evaluate, Origin, difference, identify
from jlc.sweeps.labels import Variable

_MANIFEST = "manifest.npz"
_LOCK = "sweep.lock"
_CHUNK = re.compile(r"chunk-(\d+)-(\d+)\.npz")
_FINDINGS = ("failures", "ratio", "failed_simulations")
_DRAFTS = (f"{UNFINISHED}*.npz", "manifest.npz.*.partial", "chunk-*.npz.*.partial")


class Checkpoint:
    """Saves and restores ranges of rows of `results`. A range says nothing of the devices that computed it."""

    def __init__(
        self, folder: Path, variables: list[Variable], results: list[np.ndarray], origin: Origin, *, trusted: bool
    ) -> None:
        self._folder = folder
        self._origin = origin
        self._trusted = trusted
        self._variables = variables
        self._results = {f"variable:{v.name}": result for v, result in zip(variables, results, strict=True)}
        self._run = uuid.uuid4().hex
        self.findings: dict[tuple[int, int], Findings] = {}
        """Of the restored ranges whose chunks record them."""

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder, and keep other sweeps out of it. The system frees the lock of a process that dies."""
        if self._folder.exists() and not self._folder.is_dir():
            raise ValueError(f"checkpoint must name a folder, but {self._folder} is a file")
        self._folder.mkdir(parents=True, exist_ok=True)
        if not os.access(self._folder, os.W_OK):
            # A finished checkpoint can still be read, and this sweep can spoil nothing.
            yield
            return
        lock = self._folder / _LOCK
        try:
            held = filelock.FileLock(lock, blocking=False).acquire()
        except filelock.Timeout:
            # Without `flock` the lock is only a file, which outlives a killed process on another host.
            raise ValueError(
                f"another sweep is using the checkpoint in {self._folder}: wait for it to end, or name another "
                f"folder. If none is running, delete {lock}"
            ) from None
        except (OSError, NotImplementedError):
            # Some network file systems refuse all locks. Two sweeps there would repeat work, but spoil no chunk.
            held = contextlib.nullcontext()
        with held:
            try:
                yield
            finally:
                with contextlib.suppress(OSError):
                    lock.unlink()

    def restore(self, grid: Grid, evaluate: Evaluate, probes: int) -> list[tuple[int, int]]:
        """Start a checkpoint, or load this sweep's. Returns the finished ranges."""
        matches = {path: _CHUNK.fullmatch(path.name) for path in self._folder.iterdir()}
        chunks = {(int(match[1]), int(match[2])): path for path, match in matches.items() if match}
        manifest = self._folder / _MANIFEST
        if chunks or manifest.exists():
            self._recognise(manifest, grid, evaluate)
        else:
            write_archive(manifest, {"run": self._run, **identify(grid, self._variables, evaluate, probes)})

        damaged = [span for span, path in sorted(chunks.items()) if not self._load(path, *span)]
        if damaged:
            warnings.warn(
                f"{len(damaged)} of the {len(chunks)} chunks in {self._folder} are damaged or from another run, "
                f"and will be computed again; the first is {chunks[damaged[0]].name}",
                RuntimeWarning,
                stacklevel=2,
            )
        for span in damaged:
            chunks.pop(span).unlink()
        for pattern in _DRAFTS:
            for path in self._folder.glob(pattern):
                path.unlink()
        return sorted(chunks)

    def save(self, start: int, stop: int, findings: Findings) -> None:
        """Keep the rows from `start` up to `stop`."""
        rows = {key: result[start:stop] for key, result in self._results.items()}
        found = {name: getattr(findings, name) for name in _FINDINGS}
        about = {"run": self._run, "range": [start, stop], **self._origin._asdict(), **found}
        write_archive(self._folder / f"chunk-{start}-{stop}.npz", about | rows)

    def _recognise(self, manifest: Path, grid: Grid, evaluate: Evaluate) -> None:
        saved = (read_archive(manifest) if manifest.exists() else None) or {}
        try:
            self._run, reason = str(saved["run"]), difference(saved, grid, self._variables, evaluate)
        except KeyError:
            raise ValueError(
                f"{manifest} is damaged or missing, so nothing says which sweep the checkpoint belongs to: "
                "restore the file, or name another folder"
            ) from None
        if reason:
            raise ValueError(
                f"the checkpoint in {self._folder} is of a different sweep: {reason}. "
                "Name another folder, or delete this one to start again"
            )

    def _load(self, path: Path, start: int, stop: int) -> bool:
        saved = read_archive(path) or {}
        if str(saved.get("run")) != self._run or not np.array_equal(saved.get("range", []), [start, stop]):
            return False
        for key, result in self._results.items():
            if key not in saved or (saved[key].shape, saved[key].dtype) != (result[start:stop].shape, result.dtype):
                return False
            result[start:stop] = saved[key]
        if "program" in saved:
            self._require_same_program(Origin(str(saved["software"]), str(saved["program"])))
            self.findings[start, stop] = Findings(*(saved[name].tolist() for name in _FINDINGS))
        return True

    def _require_same_program(self, saved: Origin) -> None:
        if self._origin.is_edit_of(saved) and not self._trusted:
            raise ValueError(
                f"the checkpoint in {self._folder} is of a different sweep: the function, or a number that it uses, "
                "has changed. Name another folder, or delete this one to start again. If the saved points are still "
                "right, pass trust_checkpoint=True, or --trust-checkpoint on the command line"
            )
