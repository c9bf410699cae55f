"""Compile little, quickly, and keep a bounded amount of it.

Every program of jlc comes from the one cache here. A `Recipe` finds it without tracing, and a `Compiled` builds it.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.core
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jlc.numerics.arrays import is_concrete, precision
from jlc.runtime.programs import Program, trace

Result = TypeVar("Result")
_Static = tuple[tuple[str, Any], ...]

MOST_PROGRAMS = 48
"""Each holds up to a thousand memory mappings, and at Linux's limit of 65,530 LLVM aborts the process."""
FULL_LEVEL = 3
"""XLA's own level, with none of the options that shorten the wait. Those make a warm sweep up to twice as slow."""
_NAME_PREFIX = "jlc_program_"
_LEVEL = "xla_backend_optimization_level"
_ALWAYS_ON_CPU = {
    # With AVX-512, XLA would use half of each vector.
    "xla_cpu_prefer_vector_width": 512,
    # YNNPACK may multiply matrices, but not fuse. In jaxlib 0.10.2 its fusion of a small product with a sum is wrong
    # past 16,384 rows (jax-ml/jax 39103).
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}

_LOOKING_UP = threading.Lock()

with jax.core.eval_context():
    _UNTRANSFORMED = jax.extend.core.get_opaque_trace_state()


class Recipe(NamedTuple):
    """All that jlc decides about a program. The arguments' dtypes, JAX's settings and the machine decide the rest."""

    function: Callable[..., Any]
    static: _Static
    level: int | None
    """Of optimisation. `None` inside a caller's transformation, where JAX refuses a compiler's options."""
    structure: Hashable
    shapes: tuple[tuple[int, ...], ...]
    """Those two are of the arguments."""
    bits: int
    """Of a float."""


class Compiled(Generic[Result]):
    """A recipe's program. Its code is freed with this object."""

    def __init__(self, recipe: Recipe) -> None:
        # JAX keeps compiled code for as long as its function lives, so each entry gets a function of its own.
        def program(*arrays: object) -> Result:
            return recipe.function(*arrays, **dict(recipe.static))

        program.__name__ = _NAME_PREFIX + getattr(recipe.function, "__name__", "").lstrip("_")
        self._jitted = jax.jit(program, compiler_options=None if recipe.level is None else _options(recipe.level))
        self._compiling = threading.Lock()
        self._is_prepared = False

    def __call__(self, *arrays: object) -> Result:
        return self._jitted(*arrays)

    def prepare(self, *arrays: object) -> None:
        """Compile for these concrete arguments now. Threads that simply called would each compile for themselves."""
        with self._compiling:
            if not self._is_prepared:
                self._jitted.lower(*arrays).compile()
                self._is_prepared = True


_cached = lru_cache(maxsize=MOST_PROGRAMS)(Compiled)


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
) -> Compiled[Result]:
    """What `run` calls: a jitted function of `arrays`, or of any others of their shapes.

    On a CPU, level 1 compiles in half the time of XLA's defaults and runs a quarter slower than
    level 2. Level 0 halves the wait again, and runs four times slower. Only an outermost `jit` can choose.
    """
    leaves, structure = jax.tree.flatten(arrays)
    shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
    level = optimization_level if is_eager() else None
    recipe = Recipe(function, tuple(static.items()), level, structure, shapes, precision().bits)
    with _LOOKING_UP:
        return _cached(recipe)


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


def is_own_program(equation: jax.extend.core.JaxprEqn) -> bool:
    """Whether the equation calls a program of `run` or `compiled`, or a transformation of one."""
    return equation.primitive.name == "jit" and _NAME_PREFIX in equation.params["name"]


def _options(level: int) -> dict[str, Any]:
    if level == FULL_LEVEL:
        return _cpu_options()
    # One level stands for all in the probe, which takes 10 ms.
    options = _cpu_options(xla_cpu_parallel_codegen_split_count=4, xla_cpu_use_fusion_emitters=False, **{_LEVEL: 1})
    has_levels = options.pop(_LEVEL, None) is not None
    # A level that the user has given XLA stands.
    if has_levels and _LEVEL not in os.environ.get("XLA_FLAGS", ""):
        options[_LEVEL] = level
    return options


def _cpu_options(**options: Any) -> dict[str, Any]:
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
