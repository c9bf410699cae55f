"""The one way to write a file: it appears whole or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

UNFINISHED = ".jlc-"
"""How the name of a draft begins."""


@contextlib.contextmanager
def replacing(path: Path, new_mode: int = 0o666) -> Iterator[Path]:
    """A draft that takes the place of `path` once it is complete, with the mode and owner of the file there."""
    place = resolved(path)
    place.parent.mkdir(parents=True, exist_ok=True)
    # Beside its place, so that it inherits that folder's rights. On Windows a temporary folder's are the owner's alone.
    draft = place.with_name(f"{UNFINISHED}{secrets.token_hex(8)}{path.suffix}")
    try:
        # Nobody may read the draft who may not read the file that it replaces.
        draft.touch(place.stat().st_mode & 0o666 | 0o600 if place.exists() else new_mode, exist_ok=False)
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


def resolved(path: Path) -> Path:
    """Through links, and through `..` after a folder that does not exist yet."""
    return Path(os.path.realpath(path))
