"""A caller's function as a pytree, so that compiled code is reused by what it computes.

The identity of the Python function would not do: each lambda is new, and what a function closes over
can change. So it is traced on every call, which takes about 5 ms for a `predict`, since the jitted
functions inside are not traced again. The key is read from the equations, and is kept for each of those
functions. The printed jaxpr would cost 110 ms on every call and the lowered text 220 ms, as much as a
sweep of a million points, and the lowered text has lost `stop_gradient`.
"""

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var, jaxpr_as_fun

from jlc.numerics.arrays import is_key

_WITH_RULES = ("custom_jvp_call", "custom_vjp_call", "custom_vmap_call")
_keys: weakref.WeakKeyDictionary[Jaxpr, Hashable] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Computation:
    """Equal computations give the same results from the same constants and arguments."""

    key: Hashable = field(repr=False)
    arguments: Any
    results: Any
    """The structures of the two pytrees."""
    jaxpr: ClosedJaxpr = field(compare=False, repr=False)
    """Takes the constants, then the leaves of the arguments."""

    def input_types(self) -> tuple[list[Any], tuple[Any, ...]]:
        """The constants and the arguments, with a `ShapeDtypeStruct` for each array."""
        types = [_type(aval) for aval in self.jaxpr.in_avals]
        split = len(types) - self.arguments.num_leaves
        return types[:split], self.arguments.unflatten(types[split:])


class Program(eqx.Module):
    """A traced function. Its leaves are the arrays that it closes over; concrete scalars are part of its code."""

    constants: list[jax.Array | np.ndarray]
    computation: Computation = eqx.field(static=True)

    def __call__(self, *arguments: Any) -> Any:
        """The function's result, for arguments with the shapes and dtypes of the examples."""
        leaves = self.computation.arguments.flatten_up_to(arguments)
        results = jaxpr_as_fun(self.computation.jaxpr)(*self.constants, *leaves)
        return self.computation.results.unflatten(map(jnp.asarray, results))

    def result_types(self) -> Any:
        """The result, with a `ShapeDtypeStruct` for each array."""
        return self.computation.results.unflatten(map(_type, self.computation.jaxpr.out_avals))


def trace(fn: Callable[..., Any], *examples: Any) -> Program:
    """Run the Python of `fn` once, on pytrees of arrays or of `ShapeDtypeStruct`s.

    >>> one, other = (trace(lambda x, w=np.full(3, w): w @ x, np.ones(3)) for w in (1.0, 2.0))
    >>> one.computation == other.computation, float(other(np.ones(3)))
    (True, 6.0)
    """
    # JAX remembers the trace of a function that it has seen, and so would miss a change to what it closes over.
    closed, result = jax.make_jaxpr(lambda *arguments: fn(*arguments), return_shape=True)(*examples)
    detached = jax.make_jaxpr(lambda *inputs: _replay(closed.jaxpr, jax.tree.leaves(inputs)))(closed.consts, examples)
    computation = Computation(_key(closed.jaxpr), jax.tree.structure(examples), jax.tree.structure(result), detached)
    return Program(list(closed.consts), computation)


def _type(aval: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


def _replay(jaxpr: Jaxpr, inputs: list[jax.Array]) -> list[jax.Array]:
    """Evaluate with copies of the scalars, so that compiled code keeps nothing of the caller's.

    While JAX's conversion of a NumPy array is alive, JAX reuses it, even after the precision has changed.
    """
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(atom: Var | Literal) -> Any:
        if not isinstance(atom, Literal):
            return values[atom]
        return atom.val if jax.typeof(atom.val).weak_type else np.array(atom.val)

    for equation in jaxpr.eqns:
        primitive = equation.primitive
        with equation.ctx.manager:
            results = primitive.bind(*map(read, equation.invars), **primitive.get_bind_params(equation.params))
        values.update(zip(equation.outvars, results if primitive.multiple_results else [results], strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _key(jaxpr: Jaxpr) -> Hashable:
    """The equations with their variables numbered, in a frozenset, which remembers its hash."""
    if jaxpr in _keys:
        return _keys[jaxpr]
    numbers: dict[Var, int] = {}

    def names(atoms: Any) -> Hashable:
        return tuple(
            (atom.aval, _entries(atom.val) if isinstance(atom, Literal) else numbers.setdefault(atom, len(numbers)))
            for atom in atoms
        )

    lines: list[Hashable] = [names(jaxpr.constvars), names(jaxpr.invars)]
    for equation in jaxpr.eqns:
        describe = _rule if equation.primitive.name in _WITH_RULES else _setting
        settings = tuple((name, describe(value)) for name, value in sorted(equation.params.items()))
        lines.append((equation.primitive, settings, names(equation.invars), names(equation.outvars)))
    _keys[jaxpr] = key = frozenset(enumerate([*lines, names(jaxpr.outvars)]))
    return key


def _setting(value: Any) -> Hashable:
    if isinstance(value, ClosedJaxpr):
        return _key(value.jaxpr), tuple(map(_entries, value.consts))
    if isinstance(value, Jaxpr):
        return _key(value)
    return tuple(map(_setting, value)) if isinstance(value, tuple | list) else value


def _rule(value: Any) -> Hashable:
    """A custom rule is a new object in every trace, so it is known by where it was written."""
    if isinstance(value, ClosedJaxpr | Jaxpr):
        return _setting(value)
    if hasattr(value, "debug_info"):
        return value.debug_info.func_src_info
    return value if isinstance(value, int) else None


def _entries(value: Any) -> Hashable:
    return np.asarray(jax.random.key_data(value) if is_key(value) else value).tobytes()
