"""A private folder of checked entries, which any number of processes may share.

Its entries are code that will be run, so only what this user wrote is read. Nothing here raises an error: an entry
that cannot be read is missing, and one that cannot be written is dropped.
"""

import contextlib
import hashlib
import os
import stat
from pathlib import Path

import platformdirs

from jlc.runtime.drafts import replacing

MOST_BYTES = 500_000_000
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path | None:
    """Where the entries are, or `None` if the user keeps none."""
    setting = os.environ.get("JLC_CACHE", "")
    if setting.lower() in ("off", "0", "false"):
        return None
    try:
        parent = Path(setting).expanduser() if setting else platformdirs.user_cache_path("jlc", appauthor=False)
    except RuntimeError:  # The user has no home.
        return None
    # The user's own folder may be open to others, and hold other files.
    return parent / "jlc-programs"


def read(path: Path) -> bytes | None:
    """What `write` stored under this name."""
    with contextlib.suppress(OSError):
        if not _is_private(path.parent, path.parent.lstat()):
            return None
        with path.open("rb") as file:
            # The open file is asked, since the folder could have been replaced since.
            if not _is_private(path, os.fstat(file.fileno())):
                return None
            checksum = file.read(_CHECKSUM_BYTES)
            content = file.read()
        if checksum == _checksum(path, content):
            with contextlib.suppress(OSError):
                os.utime(path)
            return content
    return None


def write(path: Path, content: bytes) -> None:
    """Store an entry whole or not at all. Those that were used longest ago make room."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(path.parent, path.parent.lstat()):
            return
        # An entry that was refused must not pass its mode or its link on to the new one.
        path.unlink(missing_ok=True)
        with replacing(path, new_mode=0o600) as draft:
            draft.write_bytes(_checksum(path, content) + content)
        _trim(path.parent)


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _is_private(path: Path, status: os.stat_result) -> bool:
    if stat.S_ISLNK(status.st_mode):
        return False
    if os.name == "nt":
        # Windows has no owner or mode to read here, but it keeps other users out of a home folder.
        return path.resolve().is_relative_to(Path.home())
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)


def _trim(entries: Path) -> None:
    found = []
    for entry in os.scandir(entries):
        # Another process may be trimming too.
        with contextlib.suppress(FileNotFoundError):
            status = entry.stat(follow_symlinks=False)
            found.append((status.st_mtime_ns, status.st_size, Path(entry.path)))
    kept = 0
    for _, size, path in sorted(found, reverse=True):
        kept += size
        if kept > MOST_BYTES:
            path.unlink(missing_ok=True)
