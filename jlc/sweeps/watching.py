"""Evaluate a program at one point, and watch for what its results may not show.

jlc's public calls leave notices of their status and equivalence ratio, so these are in the program even if `fn` returns
one bare field. And integers wrap round in silence, so signed arithmetic is repeated in floats. Neither can
be seen from Python, since it may lie inside `grad`, `vmap` or a `jit` that was traced long ago.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params
from jax.typing import ArrayLike

from jlc.runtime.compiling import is_own_program
from jlc.runtime.equations import apply, read, type_of
from jlc.runtime.notices import FAILED_TRIALS_NAME, NAMES, RATIO_NAME, STATUS_NAME
from jlc.runtime.programs import Program
from jlc.theory.status import Status, doubtful

OVERFLOW = len(Status)
FAILED_TRIALS = OVERFLOW + 1
FLAGS = FAILED_TRIALS + 1
"""A point has a flag for each `Status` but `OK`, and then these."""

_ENTRYWISE = {"add", "sub", "mul", "square", "integer_pow", "shift_left"}
_SUMMING = {"reduce_sum", "reduce_prod", "cumsum", "cumprod", "dot_general"}
"""Those two kinds of operation can give integers that outgrow their operands."""
_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
"""Equations that only call a jaxpr once nothing is left to differentiate, and the parameter that holds it."""


class Signs(NamedTuple):
    """What has been seen at one point."""

    flags: Array
    """A bit for each flag."""
    ratio: Array
    """The highest equivalence ratio that deserves a warning, or 0."""


_State = tuple[Signs, list[ArrayLike]]


class _Value(NamedTuple):
    array: ArrayLike
    wrapped: ArrayLike | None = None
    """For a signed integer from an axis or from arithmetic, which entries have overflowed. Otherwise `None`.

    An overflow counts only once it is used, since `where` may discard it, as `2 ** k` itself does.
    """


def watched(program: Program, point: list[Array]) -> tuple[list[Array], Signs | None]:
    """The leaves of the program's result, and the signs, or `None` if the program has nothing to watch."""
    unseen = Signs(jnp.zeros((), np.int32), jnp.zeros(()))
    watcher = _Watcher(unseen)
    inputs = [*map(_Value, program.constants), *map(_followed, point)]
    results = watcher.used(watcher.evaluate(program.computation.jaxpr, inputs))
    return list(map(jnp.asarray, results)), None if watcher.signs is unseen else watcher.signs


class _Watcher:
    """An interpreter that gathers signs. Each branch and loop body has one of its own."""

    def __init__(self, signs: Signs) -> None:
        self.signs = signs

    def evaluate(self, called: ClosedJaxpr | Jaxpr, inputs: Sequence[_Value]) -> list[_Value]:
        jaxpr, constants = (called.jaxpr, called.consts) if isinstance(called, ClosedJaxpr) else (called, [])
        values: dict[Var, _Value] = dict(zip(jaxpr.constvars, map(_Value, constants), strict=True))
        values.update(zip(jaxpr.invars, inputs, strict=True))

        def value_of(atom: Var | Literal) -> _Value:
            return _Value(read(atom, {})) if isinstance(atom, Literal) else values[atom]

        for equation in jaxpr.eqns:
            results = self._equation(equation, list(map(value_of, equation.invars)))
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(value_of, jaxpr.outvars))

    def used(self, values: Sequence[_Value]) -> list[ArrayLike]:
        """The bare arrays, whose overflows now count."""
        for value in values:
            if value.wrapped is not None and value.wrapped is not False:
                self._flag(OVERFLOW, value.wrapped)
        return [value.array for value in values]

    def _flag(self, flags: ArrayLike, where: ArrayLike) -> None:
        bits = jnp.left_shift(jnp.asarray(where, np.int32), jnp.asarray(flags, np.int32))
        self.signs = self.signs._replace(flags=self.signs.flags | jnp.bitwise_or.reduce(bits.ravel()))

    def _equation(self, equation: JaxprEqn, operands: list[_Value]) -> list[_Value]:
        name = equation.primitive.name
        follows = any(operand.wrapped is not None for operand in operands)
        if name == "name":
            self._note(equation.params["name"], jnp.asarray(operands[0].array))
        can_enter = name in (*_CALLS, "cond", "scan", "while") and not is_own_program(equation)
        if can_enter and (follows or _has_names(equation)):
            return self._inside(equation, operands)
        if name in _ENTRYWISE or name in _SUMMING:
            return [self._arithmetic(equation, operands)]
        if not follows:
            return list(map(_Value, apply(equation, [operand.array for operand in operands])))
        if name == "select_n" and _is_signed(operands[1].array):
            (which,) = self.used(operands[:1])
            (result,) = apply(equation, [operand.array for operand in operands])
            return [_Value(result, jax.lax.select_n(which, *map(_wrapped_entries, operands[1:])))]
        return list(map(_followed, apply(equation, self.used(operands))))

    def _note(self, name: str, array: Array) -> None:
        if name == STATUS_NAME:
            self._flag(array, array != Status.OK)
        if name == FAILED_TRIALS_NAME:
            self._flag(FAILED_TRIALS, array > 0)
        if name == RATIO_NAME:
            ratio = jnp.max(array, initial=0, where=doubtful(array)).astype(float)
            self.signs = self.signs._replace(ratio=jnp.maximum(self.signs.ratio, ratio))

    def _arithmetic(self, equation: JaxprEqn, operands: list[_Value]) -> _Value:
        (result,) = apply(equation, [operand.array for operand in operands])
        if not _is_signed(result):
            self.used(operands)
            return _Value(result)
        floats = [jnp.asarray(operand.array).astype(float) for operand in operands]
        if equation.primitive.name == "shift_left":
            unwrapped = floats[0] * 2 ** floats[1]
        else:
            untyped = {label: None for label in ("preferred_element_type", "out_dtype") if label in equation.params}
            (unwrapped,) = apply(equation.replace(params=equation.params | untyped), floats)
        # Wrapping moves a result by a multiple of 2ᵇⁱᵗˢ, which is far more than a float's rounding.
        wrapped = jnp.abs(unwrapped - result.astype(float)) > float(jnp.iinfo(result.dtype).max)
        if equation.primitive.name in _SUMMING:
            self.used(operands)
            return _Value(result, wrapped)
        return _Value(result, reduce(jnp.logical_or, map(_wrapped_entries, operands), wrapped))

    def _inside(self, equation: JaxprEqn, operands: list[_Value]) -> list[_Value]:
        """The results of an equation that holds jaxprs, with those watched too."""
        if equation.primitive.name in _CALLS:
            return self.evaluate(equation.params[_CALLS[equation.primitive.name]], operands)
        control_flow = {"cond": _cond, "scan": _scan, "while": _while}[equation.primitive.name]
        arrays = self.used(operands)
        self.signs, results = control_flow(equation, self.signs, arrays)
        return list(map(_followed, results))


def _body(closed: ClosedJaxpr, signs: Signs, arrays: Sequence[ArrayLike]) -> _State:
    watcher = _Watcher(signs)
    results = watcher.used(watcher.evaluate(closed, list(map(_followed, arrays))))
    return watcher.signs, results


def _cond(equation: JaxprEqn, signs: Signs, arrays: list[ArrayLike]) -> _State:
    if equation.params.get("branches_platforms") is not None:
        # `platform_dependent`, whose branches only the compiler may choose between.
        return signs, list(apply(equation, arrays))
    branches = [lambda closed=closed: _body(closed, signs, arrays[1:]) for closed in equation.params["branches"]]
    return jax.lax.switch(arrays[0], branches)


def _scan(equation: JaxprEqn, signs: Signs, arrays: list[ArrayLike]) -> _State:
    """The operands are constants, carries and rows; the results are carries and rows. Rows have an axis more."""
    body = equation.params["jaxpr"]

    def unstacked(outer: Sequence[Var | Literal], inner: Sequence[Var | Literal]) -> int:
        return sum(type_of(one).ndim == type_of(other).ndim for one, other in zip(outer, inner, strict=True))

    first_row = unstacked(equation.invars, body.jaxpr.invars)
    carries = unstacked(equation.outvars, body.jaxpr.outvars)
    first_carry = first_row - carries

    def step(state: _State, row: list[ArrayLike]) -> tuple[_State, list[ArrayLike]]:
        signs, results = _body(body, state[0], [*arrays[:first_carry], *state[1], *row])
        return (signs, results[:carries]), results[carries:]

    start = (signs, arrays[first_carry:first_row])
    options = {label: equation.params[label] for label in ("length", "reverse", "unroll")}
    (signs, carry), rows = jax.lax.scan(step, start, arrays[first_row:], **options)
    return signs, [*carry, *rows]


def _while(equation: JaxprEqn, signs: Signs, arrays: list[ArrayLike]) -> _State:
    """The operands are the test's constants, the body's, and the carries."""
    first_of_body = equation.params["cond_nconsts"]
    first_carry = first_of_body + equation.params["body_nconsts"]
    test = equation.params["cond_jaxpr"]
    if type_of(test.jaxpr.outvars[0]).ndim:
        # Under `vmap` each element ends by itself, which `while_loop` cannot be told.
        return signs, list(apply(equation, arrays))

    def tested(signs: Signs, carry: list[ArrayLike]) -> tuple[Signs, list[ArrayLike], ArrayLike]:
        signs, (unfinished,) = _body(test, signs, [*arrays[:first_of_body], *carry])
        return signs, carry, unfinished

    def step(state: tuple[Signs, list[ArrayLike], ArrayLike]) -> tuple[Signs, list[ArrayLike], ArrayLike]:
        operands = [*arrays[first_of_body:first_carry], *state[1]]
        return tested(*_body(equation.params["body_jaxpr"], state[0], operands))

    signs, carry, _ = jax.lax.while_loop(lambda state: state[2], step, tested(signs, arrays[first_carry:]))
    return signs, carry


def _has_names(equation: JaxprEqn) -> bool:
    """jlc's own programs do not count: a search may well try points that fail."""
    if equation.primitive.name == "name":
        return equation.params["name"] in NAMES
    inner: list[Jaxpr] = [] if is_own_program(equation) else list(jaxprs_in_params(equation.params))
    return any(_has_names(equation) for jaxpr in inner for equation in jaxpr.eqns)


def _is_signed(array: ArrayLike) -> bool:
    return jnp.issubdtype(jax.typeof(array).dtype, np.signedinteger)


def _followed(array: ArrayLike) -> _Value:
    return _Value(array, False if _is_signed(array) else None)


def _wrapped_entries(value: _Value) -> Array:
    return jnp.broadcast_to(False if value.wrapped is None else value.wrapped, jnp.shape(value.array))
