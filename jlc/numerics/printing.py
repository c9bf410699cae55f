"""Records as a few readable lines."""

import dataclasses
import enum
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax.core import Tracer

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_LINE = 100
_MOST_ENTRIES = 6


def describe(record: "DataclassInstance") -> str:
    """On one line if that fits, and otherwise with a line for each field. Fields that are `None` are left out."""
    name = type(record).__name__
    parts = _fields(record)
    line = f"{name}({', '.join(parts)})"
    return line if len(line) <= _LINE else "\n    ".join([f"{name}(", *(part + "," for part in parts)]) + "\n)"


def _fields(record: "DataclassInstance") -> list[str]:
    values = ((field, vars(record).get(field.name)) for field in dataclasses.fields(record) if field.name[0] != "_")
    return [f"{field.name}={_text(value, field.metadata.get('names'))}" for field, value in values if value is not None]


def _text(value: object, names: type[enum.IntEnum] | None = None) -> str:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return f"{type(value).__name__}({', '.join(_fields(value))})"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Tracer) or not isinstance(value, jax.Array | np.ndarray | np.number | float):
        return repr(value)
    array = np.asarray(value)
    if names is not None and array.dtype.kind == "i" and np.isin(array, list(names)).all():
        if array.size == 1:
            return names(array.item()).name
        codes, counts = np.unique(array, return_counts=True)
        if array.ndim > 1 or array.size > _MOST_ENTRIES or len(codes) == 1:
            return " + ".join(f"{names(code).name} ×{n}" for code, n in zip(codes, counts, strict=True))
        return f"[{', '.join(names(code).name for code in array)}]"
    if array.dtype.kind not in "iuf":
        return repr(value)
    if array.size > _MOST_ENTRIES:
        flat = array.ravel()
        return f"[{', '.join(map(_text, flat[:3]))}, …, {_text(flat[-1])}] of shape {array.shape}"
    return f"[{', '.join(map(_text, array))}]" if array.ndim else f"{array.item():.6g}"
