"""Keys that are equal only for jaxprs that compute the same, derivatives and batches included.

A key is read from the equations. The printed jaxpr would cost 110 ms for a `predict` and the lowered text
220 ms, as much as a sweep of a million points, and the lowered text has lost `stop_gradient`.

A custom rule is Python, which no equation shows. Inside a `jit` it is known by its identity: JAX keeps that trace,
so the same function brings the same object. Elsewhere it is a new object in every trace, so it is traced too, and
known by what it computes. One that cannot be traced is equal to no other. One that calls itself never ends, so a key
says how many orders of derivative it covers.
"""

import hashlib
import itertools
import re
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var
from jax.typing import ArrayLike

from jlc.numerics.arrays import is_concrete, is_key
from jlc.runtime.equations import apply, type_of

_KNOWN_VMAPS = 2
_MOST_BATCHED_OPERANDS = 3
"""A batching rule is traced for every choice of batched operands."""
_DERIVATIVE_RULES = ("custom_jvp_call", "custom_vjp_call")
_BATCHING_RULE = "custom_vmap_call"

_jitted_keys: weakref.WeakKeyDictionary[Jaxpr, Hashable] = weakref.WeakKeyDictionary()


class Key(NamedTuple):
    """What a jaxpr computes."""

    equations: Hashable
    orders: int | None
    """The highest order of derivative that it vouches for, or `None` if it vouches for all."""


class _Depth(NamedTuple):
    """How much further to follow rules."""

    orders: int
    vmaps: int


def key_of(jaxpr: Jaxpr, orders: int) -> Key:
    """The key of a jaxpr whose constants are its arguments, with rules followed to this order of derivative."""
    reader = _Reader()
    equations = reader.jaxpr(jaxpr, _Depth(orders, _KNOWN_VMAPS))
    return Key(equations, None if reader.all_orders else orders)


class _Reader:
    """Describes the parts of one jaxpr. A `depth` of `None` means inside a `jit`."""

    def __init__(self) -> None:
        self.all_orders = True

    def jaxpr(self, jaxpr: Jaxpr, depth: _Depth | None) -> Hashable:
        """The equations with their variables numbered, in a frozenset, which remembers its hash."""
        if depth is None and jaxpr in _jitted_keys:
            return _jitted_keys[jaxpr]
        numbers: dict[Var, int] = {}

        def names(atoms: Iterable[Var | Literal]) -> Hashable:
            return tuple(
                (atom.aval, _entries(atom.val) if isinstance(atom, Literal) else numbers.setdefault(atom, len(numbers)))
                for atom in atoms
            )

        lines = [names(jaxpr.constvars), names(jaxpr.invars)]
        for equation in jaxpr.eqns:
            settings = self._settings(equation, depth)
            lines.append((equation.primitive, settings, names(equation.invars), names(equation.outvars)))
        key = frozenset(enumerate([*lines, names(jaxpr.outvars)]))
        if depth is None:
            _jitted_keys[jaxpr] = key
        return key

    def _settings(self, equation: JaxprEqn, depth: _Depth | None) -> Hashable:
        name = equation.primitive.name
        if name == "jit":
            depth = None
        settings = sorted(equation.params.items())
        if depth is None or name not in (*_DERIVATIVE_RULES, _BATCHING_RULE):
            return tuple((label, self._setting(value, depth)) for label, value in settings)
        plain = tuple(self._setting(value, depth) for _, value in settings if isinstance(value, ClosedJaxpr | int))
        return plain, self._rule(equation, depth)

    def _setting(self, value: object, depth: _Depth | None) -> Hashable:
        if isinstance(value, ClosedJaxpr):
            constants = tuple(map(_entries, value.consts)) if is_concrete(value.consts) else object()
            return self.jaxpr(value.jaxpr, depth), constants
        if isinstance(value, Jaxpr):
            return self.jaxpr(value, depth)
        if isinstance(value, tuple | list):
            return tuple(self._setting(item, depth) for item in value)
        try:
            hash(value)
        except TypeError:
            # Such as a `custom_vjp`'s backward rule on JAX 0.10.0. The key of the jit around it is remembered.
            return object()
        return value

    def _rule(self, equation: JaxprEqn, depth: _Depth) -> Hashable:
        if equation.primitive.name == _BATCHING_RULE:
            if not depth.vmaps:
                return None
            expand = _batches
            depth = depth._replace(vmaps=depth.vmaps - 1)
        else:
            if not depth.orders:
                self.all_orders = False
                return None
            expand = _derivatives
            depth = depth._replace(orders=depth.orders - 1)
        try:
            traces = expand(equation)
        except Exception:  # A rule may raise anything, and the caller may never need it.
            traces = None
        return object() if traces is None else self._setting(traces, depth)


def _derivatives(equation: JaxprEqn) -> list[ClosedJaxpr] | None:
    """The trace of a derivative rule, or `None` if one trace would not show all that it does."""
    types = [type_of(atom) for atom in equation.invars]
    moving = [index for index in range(equation.params["num_consts"], len(types)) if _is_float(types[index])]
    if not moving:
        return []
    if equation.params["symbolic_zeros"] and max(len(moving), len(equation.outvars)) > 1:
        return None

    def moved(operands: list[Array], *values: Array) -> list[Array]:
        changed = dict(enumerate(operands)) | dict(zip(moving, values, strict=True))
        return list(filter(_is_float, apply(equation, list(changed.values()))))

    def forward(operands: list[Array], tangents: list[Array]) -> object:
        return jax.jvp(partial(moved, operands), [operands[index] for index in moving], tangents)

    def reverse(operands: list[Array], cotangents: list[Array]) -> object:
        results, pull_back = jax.vjp(partial(moved, operands), *(operands[index] for index in moving))
        return results, pull_back(cotangents)

    if equation.primitive.name == "custom_jvp_call":
        return [jax.make_jaxpr(forward)(types, [types[index] for index in moving])]
    return [jax.make_jaxpr(reverse)(types, list(filter(_is_float, map(type_of, equation.outvars))))]


def _batches(equation: JaxprEqn) -> list[ClosedJaxpr] | None:
    """The traces of a batching rule, or `None` if there would be too many."""
    types = [type_of(atom) for atom in equation.invars]
    if len(types) > _MOST_BATCHED_OPERANDS:
        return None
    traces = []
    for axes in itertools.product([0, None], repeat=len(types)):
        if 0 in axes:
            operands = [
                one if axis is None else jax.ShapeDtypeStruct((2, *one.shape), one.dtype)
                for one, axis in zip(types, axes, strict=True)
            ]
            batched: Callable[..., object] = jax.vmap(lambda *row: apply(equation, row), axes)
            traces.append(jax.make_jaxpr(batched)(*operands))
    return traces


def _is_float(array: Array | jax.ShapeDtypeStruct) -> bool:
    return jnp.issubdtype(array.dtype, np.inexact)


def _entries(value: ArrayLike) -> bytes:
    return np.asarray(jax.random.key_data(value) if is_key(value) else value).tobytes()


def digest(key: Key, constants: Sequence[ArrayLike]) -> str:
    """A name for a key and its constants that is the same in every process, under the same JAX."""
    done: dict[int, str] = {}

    def text(part: object) -> str:
        if isinstance(part, frozenset):
            if id(part) not in done:
                done[id(part)] = _hash("\n".join(sorted(map(text, part))).encode())
            return done[id(part)]
        if isinstance(part, tuple):
            return f"({','.join(map(text, part))})"
        if isinstance(part, bytes):
            return _hash(part)
        # A rule or a callback prints its address, and perhaps its file.
        written = repr(part)
        return type(part).__name__ if re.search(r"0x[0-9a-fA-F]{6}", written) else written

    return _hash(text((key.equations, *map(_entries, constants))).encode())


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
