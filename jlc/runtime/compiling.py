"""Compile little, quickly, and keep a bounded amount of it."""

import contextlib
import os
from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial
from typing import Any, TypeVar

import jax
import jax.core
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jlc.numerics.arrays import is_concrete
from jlc.runtime.programs import Program, trace

Result = TypeVar("Result")
_Static = tuple[tuple[str, Any], ...]

MOST_PROGRAMS = 48
"""Each holds up to a thousand memory mappings, and at Linux's limit of 65,530 LLVM aborts the process."""
_LEVEL = "xla_backend_optimization_level"
_ALWAYS_ON_CPU = {
    # With AVX-512, XLA would use half of each vector.
    "xla_cpu_prefer_vector_width": 512,
    # YNNPACK may multiply matrices, but not fuse. In jaxlib 0.10.2 its fusion of a small product with a sum is wrong
    # past 16,384 rows (jax-ml/jax 39103).
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}

with jax.core.eval_context():
    _UNTRANSFORMED = jax.extend.core.get_opaque_trace_state()


def is_eager() -> bool:
    """Whether no `jit`, `grad` or `vmap` encloses this call. Inside one, even constants give traced results."""
    return jax.extend.core.get_opaque_trace_state() == _UNTRANSFORMED


def run(function: Callable[..., Result], *arrays: Any, **static: Any) -> Result:
    """`jax.jit(function)(*arrays, **static)`, from a cache that drops the least recently used program.

    `function` must be the same object in every call, as one at a module's top level is.
    """
    traced = [leaf for leaf in jax.tree.leaves(arrays) if not is_concrete(leaf)]
    if traced and is_concrete(jax.lax.stop_gradient(traced)):
        return _differentiated(function, tuple(static.items()), arrays)
    return compiled(function, *arrays, **static)(*arrays)


def compiled(
    function: Callable[..., Result], *arrays: Any, optimization_level: int = 1, **static: Hashable
) -> Callable[..., Result]:
    """What `run` calls: a jitted function of `arrays`, or of any others of their shapes.

    On a CPU, level 1 compiles in half the time of XLA's defaults and runs a quarter slower than
    level 2. Level 0 halves the wait again, and runs four times slower. Only an outermost `jit` can choose.
    """
    leaves, structure = jax.tree.flatten(arrays)
    shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
    return _jit(function, tuple(static.items()), optimization_level if is_eager() else None, (structure, shapes))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _differentiated(function: Callable[..., Result], static: _Static, arrays: tuple[Any, ...]) -> Result:
    """Under a `grad` without a `jit`, JAX would refuse our options. So we linearize in a call of our own."""
    return compiled(function, *arrays, **dict(static))(*arrays)


@partial(_differentiated.defjvp, symbolic_zeros=True)
def _differentiated_jvp(function: Callable[..., Any], static: _Static, primals: Any, tangents: Any) -> tuple[Any, Any]:
    moving = {i: leaf for i, leaf in enumerate(jax.tree.leaves(tangents)) if not isinstance(leaf, SymbolicZero)}
    with jax.core.eval_context() if is_concrete(primals) else contextlib.nullcontext():
        linearize = compiled(_linearize, primals[0], target=function, static=static, moving=tuple(moving))
        result, linear = linearize(primals[0])
    moved = iter(compiled(Program.__call__, linear, *moving.values())(linear, *moving.values()))
    return result, jax.tree.map(lambda x: next(moved) if _is_float(x) else np.zeros(x.shape, jax.dtypes.float0), result)


def _linearize(arrays: Any, target: Callable[..., Any], static: _Static, moving: tuple[int, ...]) -> tuple[Any, Any]:
    leaves, structure = jax.tree.flatten(arrays)

    def moved(*values: jax.Array) -> Any:
        changed = dict(enumerate(leaves)) | dict(zip(moving, values, strict=True))
        return target(*structure.unflatten(changed.values()), **dict(static))

    values = [leaves[index] for index in moving]
    result, linear = jax.linearize(moved, *values)
    return result, trace(lambda *tangents: list(filter(_is_float, jax.tree.leaves(linear(*tangents)))), *values)


def _is_float(array: jax.Array) -> bool:
    return jnp.issubdtype(array.dtype, np.inexact)


@lru_cache(maxsize=MOST_PROGRAMS)
def _jit(function: Callable[..., Any], static: _Static, level: int | None, _: Hashable) -> Any:
    # JAX keeps compiled code for as long as its function lives, so each entry gets a function of its own.
    return jax.jit(partial(function, **dict(static)), compiler_options=None if level is None else _options(level))


def _options(level: int) -> dict[str, Any]:
    # One level stands for all in the probe, which takes 10 ms.
    options = cpu_options(xla_cpu_parallel_codegen_split_count=4, xla_cpu_use_fusion_emitters=False, **{_LEVEL: 1})
    has_levels = options.pop(_LEVEL, None) is not None
    # A level that the user has given XLA stands.
    if has_levels and _LEVEL not in os.environ.get("XLA_FLAGS", ""):
        options[_LEVEL] = level
    return options


def cpu_options(**options: Any) -> dict[str, Any]:
    """Of these options and those that every program needs, the ones that this backend and this XLA take."""
    if jax.default_backend() != "cpu":
        return {}
    return dict(_known(*(_ALWAYS_ON_CPU | options).items()))


@cache
def _known(*options: tuple[str, Any]) -> _Static:
    """XLA's options come and go between releases, and it refuses one that it does not know."""
    try:
        jax.jit(lambda x: x, compiler_options=dict(options)).lower(np.float32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return tuple(option for option in options if len(options) > 1 and _known(option))
    return options
