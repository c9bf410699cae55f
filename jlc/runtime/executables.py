"""Compiled programs on disk, found without tracing.

A program's name is a hash of all that its trace and its machine code could depend on: the pickle of its recipe, the
source of jlc, the libraries, their settings, and the hardware. The pickle knows a function or a class by its name
alone, which is enough only for jlc's and its libraries'. So a program that holds any other code has no name.
"""

import contextlib
import copyreg
import hashlib
import importlib.metadata
import io
import itertools
import os
import pickle
import platform
import sys
import types
from functools import cache
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import jaxlib.version
import numpy as np
from jax.experimental import serialize_executable
from jax.experimental.layout import Layout

from jlc.runtime import shelf
from jlc.runtime.programs import Computation
from jlc.runtime.sources import source_digest

_KNOWN_PACKAGES = ("jlc", "jax", "jaxlib", "equinox", "numpy", "builtins", "functools", "copyreg")
_COMPILER_VARIABLES = ("XLA_FLAGS", "TF_XLA_FLAGS", "LIBTPU_INIT_ARGS")
_CPU_FIELDS = ("vendor_id", "model", "flags", "CPU implementer", "CPU part", "Features", "cpu\t", "isa")

# JAX 0.12 compares this object by identity in the type of every result, and its own pickler would make a second one.
copyreg.pickle(type(Layout.AUTO), lambda _: (getattr, (Layout, "AUTO")))


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:  # noqa: ANN401 (as in the base class)
        if isinstance(obj, jax.tree_util.PyTreeDef):
            # Equinox's structures hold an object that is compared by identity, so they are rebuilt from an example.
            return jax.tree.structure, (obj.unflatten(range(obj.num_leaves)),)
        is_code = isinstance(obj, type | types.FunctionType | types.BuiltinFunctionType)
        if isinstance(obj, Computation) or (is_code and str(obj.__module__).split(".")[0] not in _KNOWN_PACKAGES):
            raise pickle.PicklingError("the caller's own code")
        return NotImplemented


def _pickled(value: object) -> bytes:
    buffer = io.BytesIO()
    pickler = _Pickler(buffer)
    # Otherwise equal values would give other bytes, depending on which of their parts are the same object.
    pickler.fast = True
    pickler.dump(value)
    return buffer.getvalue()


def path_of(description: object) -> Path | None:
    """Where the program with this description is kept, or `None` if it cannot be."""
    folder = shelf.folder()
    if folder is None:
        return None
    try:
        pickled = _pickled(description)
        source = source_digest()
    except Exception:  # A caller's object may raise anything when it is pickled.
        return None
    if source is None:
        return None
    flags = [os.environ.get(name) for name in _COMPILER_VARIABLES]
    return folder / hashlib.sha256(f"{source} {_environment()} {flags}".encode() + pickled).hexdigest()


def load(path: Path) -> jax.stages.Compiled | None:
    """The program, if it is there and sound."""
    content = shelf.read(path)
    if content is None:
        return None
    with contextlib.suppress(Exception):  # Whatever JAX cannot load is compiled again.
        device_id, serialized = pickle.loads(content)
        if b"lapack_" in content:
            _load_lapack()
        (device,) = (device for device in jax.local_devices() if device.id == device_id)
        return serialize_executable.deserialize_and_load(*serialized, execution_devices=[device])
    return None


def save(path: Path, program: jax.stages.Compiled) -> None:
    """Keep a program that runs on one device."""
    # A program that JAX has read from a cache of its own lacks the code to be written again.
    if jax.config.values["jax_compilation_cache_dir"] and jax.config.values["jax_enable_compilation_cache"]:
        return
    with contextlib.suppress(Exception):  # Not every backend or program can be serialised.
        (device,) = set().union(*(sharding.device_set for sharding in jax.tree.leaves(program.output_shardings)))
        # Tracing imports modules, so only now is it known that all of them were the source that the name stands for.
        if source_digest() is not None:
            shelf.write(path, _pickled((device.id, serialize_executable.serialize(program))))


@cache
def _load_lapack() -> None:
    """jaxlib finds LAPACK's routines when it first lowers a call to one. Without them the program would crash."""
    with jax.core.eval_context():
        jax.jit(jnp.linalg.cholesky).lower(np.ones((1, 1), np.float32))


@cache
def _environment() -> str:
    versions = [sys.version, jax.__version__, jaxlib.version.__version__, np.__version__, eqx.__version__]
    # These two are slow to import.
    versions += map(importlib.metadata.version, ["optax", "scipy"])
    devices = [(device.id, device.device_kind, device.client.platform_version) for device in jax.local_devices()]
    return repr((versions, devices, _processor()))


def _processor() -> list[str]:
    """What decides its instructions. Where that cannot be read, the machine's name stands for it."""
    fields = []
    with contextlib.suppress(OSError), open("/proc/cpuinfo", encoding="utf-8") as lines:
        fields = [line for line in itertools.takewhile(str.strip, lines) if line.startswith(_CPU_FIELDS)]
    return [platform.machine(), *(fields or [platform.node()])]
