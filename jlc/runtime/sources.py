"""Which code of jlc this process runs. `import jlc` loads this module, and so notes the state of every source file."""

import hashlib
import os
from functools import cache

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_Stamps = dict[str, tuple[int, int, int]]


def _stamps() -> _Stamps:
    stamps = {}
    for folder, subfolders, names in os.walk(_PACKAGE):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        for path in (os.path.join(folder, name) for name in names if name.endswith(".py")):
            status = os.stat(path)
            stamps[path] = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return stamps


_AT_IMPORT = _stamps()


def source_digest() -> str | None:
    """A hash of all the source, or `None` if there is none to read or the modules in memory may differ from it."""
    digest = _digest()
    return digest if _AT_IMPORT and _stamps() == _AT_IMPORT else None


@cache
def _digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(_AT_IMPORT):
        with open(path, "rb") as file:
            digest.update(path.removeprefix(_PACKAGE).encode() + hashlib.sha256(file.read()).digest())
    return digest.hexdigest()
