"""Versioned .npz files that appear whole or not at all."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jlc.runtime.drafts import replacing

FORMAT_VERSION = 1


def write_archive(path: Path, arrays: Mapping[str, ArrayLike]) -> None:
    """Save the arrays, with the format's version."""
    try:
        with replacing(path) as draft:
            np.savez(draft, allow_pickle=False, format_version=FORMAT_VERSION, **arrays)
    except OSError as error:
        raise OSError(
            error.errno,
            f"cannot write the checkpoint in {path.parent}: {error.strerror or error}. The chunks saved so far "
            "are intact: make room or move the folder, then run the sweep again to resume",
        ) from error


def read_archive(path: Path) -> dict[str, np.ndarray] | None:
    """The arrays, or `None` if the file is damaged. A zip file has a checksum for each member."""
    content = io.BytesIO(path.read_bytes())
    try:
        # NumPy reads only as far as an array's header says, and a checksum is compared only at the member's end.
        if zipfile.ZipFile(content).testzip() is not None:
            return None
        content.seek(0)
        with np.load(content, allow_pickle=False) as archive:
            arrays = dict(archive)
        version = int(arrays.pop("format_version"))
    except Exception:  # Damaged bytes can fail in any layer of the reader.
        return None
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path} has checkpoint format {version}, but this jlc reads format {FORMAT_VERSION}: "
            "upgrade jlc, or name another folder"
        )
    return arrays
