"""Results as CSV or JSON, and the trial of a destination before the work begins."""

import csv
import json
import math
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jlc.runtime.drafts import UNFINISHED, replacing, resolved


def check_destination(flag: str, path: Path | None, suffixes: tuple[str, ...], *sources: Path | None) -> None:
    """Refuse a file that could not be written, or that is one of the `sources`."""
    if path is None:
        return
    place = resolved(path)
    if path.suffix.lower() not in suffixes or (place.exists() and not place.is_file()):
        raise ValueError(f"{flag} must be a file ending in {' or '.join(suffixes)}, got {str(path)!r}")
    if place.exists():
        for source in sources:
            if source is not None and source.exists() and place.samefile(source):
                raise ValueError(f"{flag} would overwrite the input {source}: choose another name")
        if not os.access(place, os.W_OK):
            raise ValueError(f"{flag} cannot be written: {path} is read-only")
    folder = next(parent for parent in place.parents if parent.exists())
    # Only a real attempt knows the file system's rules for names, and who may write.
    try:
        with tempfile.TemporaryDirectory(dir=folder, prefix=UNFINISHED) as scratch:
            trial = Path(scratch, place.relative_to(folder))
            trial.parent.mkdir(parents=True, exist_ok=True)
            trial.write_bytes(b"\n")
    except OSError as error:
        raise ValueError(
            f"{flag} cannot be written: {folder} is not a writable folder for it ({error.strerror})"
        ) from None


def save_columns(path: Path, columns: Mapping[str, ArrayLike]) -> None:
    """Write CSV, or JSON with an object for each row, at full precision."""
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        if path.suffix.lower() == ".csv":
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(columns)
            writer.writerows(rows)
        else:
            print(to_json([dict(zip(columns, row, strict=True)) for row in rows]), file=file)


def to_json(value: object) -> str:
    """Strict JSON, which has no number for NaN or a pole: they become null and "Infinity". Arrays become lists."""
    return json.dumps(_plain(value), indent=1, allow_nan=False)


def _plain(value: object) -> object:
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value
