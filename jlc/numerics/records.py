"""Pytrees: the base of the public ones, which of their leaves broadcast, and the values that those may take."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, cast, dataclass_transform

import equinox as eqx
import jax
import jax.core
import numpy as np

from jlc.numerics.arrays import Floats
from jlc.numerics.printing import describe

T = TypeVar("T")
U = TypeVar("U")


class Unplaced(np.ndarray):
    """A result that is still on the host. Reading it from an `Outcome` gives a JAX array.

    Placing an array on a device takes a tenth as long as a whole curve, and most fields are never read.
    """


def placed(array: np.ndarray | jax.Array) -> jax.Array:
    """A JAX array in the same precision, concrete even inside a `jit`. `jnp.asarray` would compile for each shape."""
    if isinstance(array, jax.Array):
        return array
    with jax.core.eval_context(), jax.enable_x64(True):
        return jax.device_put(np.asarray(array), may_alias=True)


class Rule(NamedTuple):
    """A range of allowed values. `holds` works on traced values too."""

    wording: str
    holds: Callable[[Floats], Floats]


# A field stands where its value will, so these three have the type `Any`, as `dataclasses.field` has.
def broadcast(core_ndim: int = 0, *, rule: Rule | None = None, **options: Any) -> Any:  # noqa: ANN401
    """A field that can differ from point to point, along all but its last `core_ndim` axes.

    Concrete numbers that break its `rule` are refused, and traced ones mark their point as `INVALID_INPUT`.
    """
    return dataclasses.field(metadata={"core_ndim": core_ndim, "rule": rule}, **options)


@cache
def rules(cls: type) -> dict[str, Rule]:
    """The rule of each field that has one."""
    return {field.name: field.metadata["rule"] for field in dataclasses.fields(cls) if field.metadata.get("rule")}


def apply_rules(cls: type, values: Mapping[str, T | None], check: Callable[[str, T, Rule], U]) -> dict[str, U]:
    """`check(name, value, rule)` for each of `values` whose field has a rule. A field may keep a default of `None`."""
    checked = {}
    for name, rule in rules(cls).items():
        is_left_out = name not in values or (values[name] is None and getattr(cls, name, True) is None)
        if not is_left_out:
            checked[name] = check(name, cast(T, values[name]), rule)
    return checked


def stacked() -> Any:  # noqa: ANN401
    """A field whose `broadcast` leaves each have one more last axis, over the things that are stacked."""
    return dataclasses.field(metadata={"stacked": True})


def static(**options: Any) -> Any:  # noqa: ANN401
    """A field that is part of the structure."""
    return dataclasses.field(metadata={"static": True}, **options)


class Record(eqx.Module):
    """A module that prints its numbers, where Equinox would print only their shapes.

    A field with an enum as the `names` in its metadata is printed by those names.
    """

    def __repr__(self) -> str:
        return describe(self)

    @classmethod
    def _unchecked(cls, **fields: object) -> Self:
        """From fields that are known to be good, in a hundredth of the time that Equinox takes."""
        record = object.__new__(cls)
        vars(record).update(fields)
        return record

    def __setstate__(self, state: dict[str, object]) -> None:
        """A pickle from an earlier release lacks the fields that were added since."""
        fields = dataclasses.fields(self)
        vars(self).update({f.name: f.default for f in fields if f.default is not dataclasses.MISSING} | state)

    # A type checker that saw these look-ups would accept any misspelt field.
    if not TYPE_CHECKING:
        # Equinox would make a pytree of each method that is looked up, which doubles the time of a short call.
        __getattribute__ = object.__getattribute__


class Outcome(Record):
    """What a public function returns. An `Unplaced` field becomes a JAX array when it is first read."""

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> object:
            value = eqx.Module.__getattribute__(self, name)
            if type(value) is Unplaced:
                value = vars(self)[name] = placed(value)
            return value


@dataclass_transform(frozen_default=True, field_specifiers=(broadcast, stacked, static))
def pytree(cls: type[T]) -> type[T]:
    """A frozen dataclass that JAX can see into, and that is far quicker to build than a `Record`."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


def broadcasting(record: object, suffix: str = "") -> dict[str, Floats]:
    """A dataclass's own fields that `broadcast`, by name."""
    fields = vars(record)
    return {name + suffix: fields[name] for name in _broadcast_names(type(record))}


@cache
def _broadcast_names(cls: type) -> list[str]:
    return [field.name for field in dataclasses.fields(cls) if "core_ndim" in field.metadata]


def core_ndims(tree: object, declared: int | None = None, extra: int = 0) -> list[int | None]:
    """For each leaf, how many last axes belong to one point. `None` is a leaf that all points share."""
    if dataclasses.is_dataclass(tree):
        return [
            ndim
            for field in dataclasses.fields(tree)
            if not field.metadata.get("static")
            for ndim in core_ndims(
                getattr(tree, field.name), field.metadata.get("core_ndim"), extra + field.metadata.get("stacked", 0)
            )
        ]
    if isinstance(tree, tuple | list):
        return [ndim for item in tree for ndim in core_ndims(item, declared, extra)]
    return [None if declared is None else declared + extra] * len(jax.tree.leaves(tree))
