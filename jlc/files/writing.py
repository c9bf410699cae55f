"""The one writer: a destination is tried before the work, and replaced only by a complete file."""

import contextlib
import csv
import json
import math
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

UNFINISHED = ".jlc-"
"""How the name of a draft begins."""


def check_destination(flag: str, path: Path | None, suffixes: tuple[str, ...], *sources: Path | None) -> None:
    """Refuse a file that could not be written, or that is one of the `sources`."""
    if path is None:
        return
    place = _resolved(path)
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


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path` once it is complete, with the mode and owner of the file there."""
    place = _resolved(path)
    place.parent.mkdir(parents=True, exist_ok=True)
    # Beside its place, so that it inherits that folder's rights. On Windows a temporary folder's are the owner's alone.
    draft = place.with_name(f"{UNFINISHED}{secrets.token_hex(8)}{path.suffix}")
    try:
        # Nobody may read the draft who may not read the file that it replaces.
        draft.touch(place.stat().st_mode & 0o666 | 0o600 if place.exists() else 0o666, exist_ok=False)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file)
        if place.exists():
            # Only some systems, and only some users, may give a file away.
            with contextlib.suppress(OSError, AttributeError):
                os.chown(draft, -1, place.stat().st_gid)
                os.chown(draft, place.stat().st_uid, -1)
            shutil.copymode(place, draft)
        draft.replace(place)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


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


def _resolved(path: Path) -> Path:
    """Through links, and through `..` after a folder that does not exist yet."""
    return Path(os.path.realpath(path))
