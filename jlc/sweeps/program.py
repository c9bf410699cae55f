"""A function traced at one point, with an identity that says when compiled code can be reused.

The identity of the Python function would not do, since what it closes over can change. So each
sweep runs its Python once. That is cheap: the jitted functions that it calls are not traced again.
"""

import hashlib
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jlc.numerics.arrays import is_concrete

_LARGEST_FOLDED = 16
"""Constants of up to this many entries are compiled in, so that XLA can simplify with them."""
_DERIVATIVE_RULES = ("custom_jvp_call", "custom_vjp_call")
_digests: weakref.WeakKeyDictionary[Jaxpr, str] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Program:
    """Equal programs compute the same results from the same operands and point."""

    digest: str
    jaxpr: Jaxpr = field(compare=False)
    folded: list[Any] = field(compare=False)
    """The jaxpr's first inputs, with `None` where an operand takes the place of one. The point follows them."""

    def types(self) -> tuple[list[Any], list[Any], list[Any]]:
        """The shapes and dtypes of the operands, the point and the results."""
        inputs, outputs = ([atom.aval for atom in atoms] for atoms in (self.jaxpr.invars, self.jaxpr.outvars))
        operands = [aval for aval, value in zip(inputs, self.folded, strict=False) if value is None]
        return operands, inputs[len(self.folded) :], outputs

    def __call__(self, operands: list[Any], point: list[Any]) -> list[Any]:
        remaining = iter(operands)
        constants = [next(remaining) if value is None else value for value in self.folded]
        return jax.core.eval_jaxpr(self.jaxpr, [], *constants, *point)


def trace(fn: Callable[..., Any], point: dict[str, jax.ShapeDtypeStruct]) -> tuple[Program, list[Any], Any]:
    """The program, its operands (the larger arrays that `fn` closes over), and the shapes of its result."""
    closed, result = jax.make_jaxpr(lambda *values: fn(**dict(zip(point, values, strict=True))), return_shape=True)(
        *point.values()
    )
    if not is_concrete(closed.consts, jnp.zeros(()) + 0):
        raise TypeError("sweep cannot be traced: put jit, grad or vmap inside fn, not around sweep")
    folded = [value if np.size(value) <= _LARGEST_FOLDED and not _is_key(value) else None for value in closed.consts]
    operands = [value for value, kept in zip(closed.consts, folded, strict=True) if kept is None]
    jaxpr, folded = _detached(closed.jaxpr), [None if value is None else _copy(value) for value in folded]
    return Program(_digest(jaxpr) + _describe(folded), jaxpr, folded), operands, result


def _detached(jaxpr: Jaxpr) -> Jaxpr:
    """The jaxpr with constants as inputs and literals copied, so that caching it keeps no array of the caller's.

    While JAX's conversion of a NumPy array is alive, JAX reuses it, even after the precision has changed.
    """

    def own(atoms: Any) -> list[Any]:
        return [Literal(_copy(atom.val), atom.aval) if isinstance(atom, Literal) else atom for atom in atoms]

    equations = [equation.replace(invars=own(equation.invars)) for equation in jaxpr.eqns]
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    return jaxpr.replace(constvars=[], invars=inputs, eqns=equations, outvars=own(jaxpr.outvars))


def _copy(value: Any) -> Any:
    return value if jax.typeof(value).weak_type else np.array(value)


def largest_batched_array(jaxpr: Jaxpr, batch: int) -> int:
    """The most entries that any one array with an axis of length `batch` holds for each point."""
    largest, pending, seen = batch, [jaxpr], set()
    while pending:
        for equation in pending.pop().eqns:
            shapes = (getattr(variable.aval, "shape", ()) for variable in equation.outvars)
            largest = max([largest, *(int(np.prod(shape)) for shape in shapes if batch in shape)])
            inner = set(_jaxprs_in(tuple(equation.params.values()))) - seen
            seen |= inner
            pending += inner
    return largest // batch


def _jaxprs_in(value: Any) -> Iterator[Jaxpr]:
    if isinstance(value, ClosedJaxpr | Jaxpr):
        yield _bare(value)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _jaxprs_in(item)


def _bare(jaxpr: Any) -> Jaxpr:
    return getattr(jaxpr, "jaxpr", jaxpr)


def _is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def _digest(jaxpr: Jaxpr) -> str:
    if jaxpr in _digests:
        return _digests[jaxpr]
    numbers: dict[Any, int] = {}

    def names(atoms: Any) -> list[Any]:
        return [
            _describe(np.asarray(atom.val)) if isinstance(atom, Literal) else numbers.setdefault(atom, len(numbers))
            for atom in atoms
        ]

    inputs = [*jaxpr.constvars, *jaxpr.invars]
    lines: list[Any] = [names(inputs), [variable.aval for variable in inputs]]
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        # A rule is a new object in every trace, and no derivative is taken after this one.
        settings = [params["call_jaxpr"]] if name in _DERIVATIVE_RULES else sorted(params.items())
        lines.append((name, _describe(settings), names(equation.invars), names(equation.outvars)))
    _digests[jaxpr] = hashlib.sha256(repr([*lines, names(jaxpr.outvars)]).encode()).hexdigest()
    return _digests[jaxpr]


def _describe(value: Any) -> str:
    if isinstance(value, ClosedJaxpr | Jaxpr):
        return _digest(_bare(value)) + _describe(getattr(value, "consts", []))
    if isinstance(value, tuple | list):
        return f"({','.join(map(_describe, value))})"
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(jax.random.key_data(value) if _is_key(value) else value)  # pyright: ignore
        return f"{array.dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"
    # A cached program keeps its functions alive, so no other can take their addresses.
    return str(id(value)) if callable(value) else repr(value)
