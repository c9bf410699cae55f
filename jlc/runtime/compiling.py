"""Compile little, quickly, and keep a bounded amount of it."""

from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial
from typing import Any, TypeVar

import jax
import jax.extend.core
import numpy as np

Result = TypeVar("Result")

MOST_PROGRAMS = 48
"""Each holds up to a thousand memory mappings, and at Linux's limit of 65,530 LLVM aborts the process."""
_SHORT_WAIT = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}
"""On a CPU these halve the time to compile, at about the same time to run."""

with jax.core.eval_context():
    _UNTRANSFORMED = jax.extend.core.get_opaque_trace_state()


def is_eager() -> bool:
    """Whether no `jit`, `grad` or `vmap` encloses this call. Inside one, even constants give traced results."""
    return jax.extend.core.get_opaque_trace_state() == _UNTRANSFORMED


def run(function: Callable[..., Result], *arrays: Any, **static: Hashable) -> Result:
    """`jax.jit(function)(*arrays, **static)`, from a cache that drops the least recently used program.

    `function` must be the same object in every call, as one at a module's top level is.
    """
    return compiled(function, *arrays, **static)(*arrays)


def compiled(function: Callable[..., Result], *arrays: Any, **static: Hashable) -> Callable[..., Result]:
    """What `run` calls: a jitted function of `arrays`, or of any others of their shapes."""
    leaves, structure = jax.tree.flatten(arrays)
    shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
    return _jit(function, tuple(static.items()), is_eager(), (structure, shapes))


@lru_cache(maxsize=MOST_PROGRAMS)
def _jit(function: Callable[..., Any], static: tuple[tuple[str, Hashable], ...], outermost: bool, _: Hashable) -> Any:
    # JAX keeps compiled code for as long as its function lives, so each entry gets a function of its own.
    return jax.jit(partial(function, **dict(static)), compiler_options=_options() if outermost else None)


@cache
def _options() -> dict[str, Any]:
    """XLA's options come and go between releases, and it refuses one that it does not know."""
    if jax.default_backend() != "cpu":
        return {}
    nothing = jax.jit(lambda x: x).lower(np.float32(0))

    def known(name: str) -> bool:
        try:
            nothing.compile({name: _SHORT_WAIT[name]})
        except jax.errors.JaxRuntimeError:
            return False
        return True

    return {name: value for name, value in _SHORT_WAIT.items() if known(name)}
