"""Compile little, quickly, and once for each machine.

Every program of jlc comes from the one cache here. A `Recipe` finds it without tracing, and a `Compiled` reads it from
the disk or builds it.
"""

import contextlib
import gc
import threading
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.core
import jax.extend.core
from jax import Array

from jlc.numerics.arrays import precision
from jlc.runtime import executables
from jlc.runtime.options import compiler_options

Result = TypeVar("Result")
Static = tuple[tuple[str, Hashable], ...]

MOST_PROGRAMS = 48
"""Each holds up to a thousand memory mappings, and at Linux's limit of 65,530 LLVM aborts the process."""
_NAME_PREFIX = "jlc_program_"
_REPORTING = ("jax_log_compiles", "jax_explain_cache_misses", "jax_traceback_filtering", "jax_logging_level")
"""The settings that change no program."""

_LOOKING_UP = threading.Lock()

with jax.core.eval_context():
    _UNTRANSFORMED = jax.extend.core.get_opaque_trace_state()


class Recipe(NamedTuple):
    """All that jlc decides about a program. The arguments' dtypes, JAX's settings and the machine decide the rest."""

    function: Callable[..., Any]
    static: Static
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
        self._recipe = recipe
        self._compiling = threading.Lock()
        self._prepared: dict[Hashable, Callable[..., Result]] = {}

    def __call__(self, *arrays: object) -> Result:
        return self.jitted(*arrays) if self._recipe.level is None else self.prepare(*arrays)(*arrays)

    @cached_property
    def jitted(self) -> jax.stages.Wrapped:
        function, static, level, *_ = self._recipe

        # JAX keeps compiled code for as long as its function lives, so each entry gets a function of its own.
        def program(*arrays: object) -> Result:
            return function(*arrays, **dict(static))

        program.__name__ = _NAME_PREFIX + getattr(function, "__name__", "").lstrip("_")
        return jax.jit(program, compiler_options=None if level is None else compiler_options(level))

    def prepare(self, *arrays: object) -> Callable[..., Result]:
        """The code for these concrete arguments. Of several threads that ask, only one compiles it."""
        circumstances = _circumstances(arrays)
        with self._compiling:
            code = self._prepared.get(circumstances)
            if code is None:
                code = self._prepared[circumstances] = self._find(arrays, circumstances)
            return code

    def _find(self, arrays: tuple[object, ...], circumstances: Hashable) -> Callable[..., Result]:
        if jax.config.values["jax_disable_jit"]:
            return self.jitted
        path = executables.path_of((self._recipe, repr(circumstances)))
        if path and (stored := executables.load(path)):
            return stored
        with _collector_paused():
            lowered = self.jitted.lower(*arrays)
        program = lowered.compile()
        if path is None:
            return self.jitted
        executables.save(path, program)
        return program


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Tracing makes many objects that last, and Python's collector would spend a third of the time on them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _circumstances(arrays: object) -> Hashable:
    """What decides a program besides its recipe: JAX's settings, and each argument's type and place."""
    leaves = jax.tree.leaves(arrays)
    places = tuple((leaf.sharding, leaf.committed) for leaf in leaves if isinstance(leaf, Array))
    types = tuple((getattr(leaf, "dtype", type(leaf)), getattr(leaf, "weak_type", False)) for leaf in leaves)
    return settings(), types, places


def settings() -> Hashable:
    """JAX's, as this thread's context managers have left them."""
    values = jax.config.values
    for name in _REPORTING:
        values.pop(name, None)
    return tuple(values.items()), jax.sharding.get_abstract_mesh()


_cached = lru_cache(maxsize=MOST_PROGRAMS)(Compiled)


def is_eager() -> bool:
    """Whether no `jit`, `grad` or `vmap` encloses this call. Inside one, even constants give traced results."""
    return jax.extend.core.get_opaque_trace_state() == _UNTRANSFORMED


def compiled(
    function: Callable[..., Result], *arrays: object, optimization_level: int = 1, **static: Hashable
) -> Compiled[Result]:
    """`jax.jit` of `function` for `arrays`, or any others of their shapes, from a cache of the programs used last.

    `function` must be the same object in every call, as one at a module's top level is.

    On a CPU, level 1 compiles in half the time of XLA's defaults and runs a quarter slower than
    level 2. Level 0 halves the wait again, and runs four times slower. Only an outermost `jit` can choose.
    """
    leaves, structure = jax.tree.flatten(arrays)
    shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
    level = optimization_level if is_eager() else None
    recipe = Recipe(function, tuple(static.items()), level, structure, shapes, precision().bits)
    with _LOOKING_UP:
        return _cached(recipe)


def is_own_program(equation: jax.extend.core.JaxprEqn) -> bool:
    """Whether the equation calls a program of `compiled`, or a transformation of one."""
    return equation.primitive.name == "jit" and _NAME_PREFIX in equation.params["name"]
