"""JAX's settings for a command: the cluster, the precision and the cache of compiled code."""

import contextlib
import os
import re
from pathlib import Path

import platformdirs

CACHE_BYTES = 200_000_000


def start_jax(*, distributed: bool) -> None:
    """Choose float64, except on a TPU, where it has only the range of float32."""
    import jax

    # Asking for the backend starts it, after which no cluster can be joined.
    if distributed:
        try:
            jax.distributed.initialize()
        except (ValueError, RuntimeError) as error:
            raise ValueError(
                f"--distributed could not join a cluster, such as a Slurm job or a TPU pod: {error}"
            ) from None
    if jax.default_backend() != "tpu":
        jax.config.update("jax_enable_x64", True)


def keep_compiled_code() -> None:
    """Let a second run skip compilation. JAX reads these variables on import, and the user's own come first."""
    # JAX's default keeps only programs that took a second to compile, and ours are many and small.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with contextlib.suppress(OSError, RuntimeError):
        folder = _cache_folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))


def discard_damaged_code(warning: str) -> bool:
    """Whether this warning was of a damaged cache, which is now mended. JAX never replaces an entry itself."""
    fault = re.match(r"Error (reading|writing) persistent compilation cache entry for '([\w.-]+)'", warning)
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if not fault or not folder:
        return False
    # Any entry that lacks its time of use stops every write. In a folder of the user's, other programs' entries stay.
    own = Path(folder) == _cache_folder()
    if not own and fault[1] == "writing":
        return False
    try:
        for entry in Path(folder).glob("*" if own else f"{fault[2]}-*"):
            if entry.name.endswith(("-cache", "-atime")):
                entry.unlink(missing_ok=True)
    except OSError:
        return False
    return True


def _cache_folder() -> Path:
    return platformdirs.user_cache_path("jlc", appauthor=False)
