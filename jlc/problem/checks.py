"""Turn users' numbers into floats, and refuse concrete ones that make no sense."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, is_key
from jlc.numerics.records import Record


class Rule(NamedTuple):
    """A range of allowed values. `holds` works on traced values too."""

    wording: str
    holds: Callable[[Numbers], Numbers]


POSITIVE = Rule("positive and finite", lambda x: (x > 0) & (x < np.inf))
NON_NEGATIVE = Rule("zero or positive, and finite", lambda x: (x >= 0) & (x < np.inf))
WIDTH = Rule("positive", lambda x: x > 0)
SAMPLES = Rule("zero or positive", lambda x: x >= 0)
"""These two may be infinite."""
FINITE = Rule("finite", lambda x: abs(x) < np.inf)


def numbers(name: str, value: Any, rule: Rule) -> Numbers:
    """`value` as floats: a checked NumPy copy if it is concrete, else a JAX array."""
    if not is_concrete(value):
        return jnp.asarray(value, dtype=float)
    try:
        array = np.asarray(value)
        if array.dtype.kind == "c" and not np.imag(array).any():
            array = np.real(array)
        if value is None or array.dtype.kind in "USbcMm":
            raise TypeError
        array = array.astype(np.float64)
    except (TypeError, ValueError):
        remedy = (
            ": for a symmetric matrix use eigvalsh" if getattr(getattr(value, "dtype", None), "kind", "") == "c" else ""
        )
        raise TypeError(f"{name} must be a real number or an array of them, got {value!r:.80}{remedy}") from None
    allowed = rule.holds(array)
    if not allowed.all():
        index = tuple(int(i) for i in np.argwhere(~allowed)[0])
        entry = f" at {name}[{', '.join(map(str, index))}]" if index else ""
        rounding = index and rule is NON_NEGATIVE and 0 < -array.min() < 1e-4 * array.max()
        remedy = f": if that is rounding, pass numpy.maximum({name}, 0)" if rounding else ""
        raise ValueError(f"{name} must be {rule.wording}, got {array[index]:g}{entry}{remedy}")
    return array


def number_list(name: str, value: Any, rule: Rule, length: int | None = None) -> Numbers:
    """A non-empty list, with one entry for each of `length` eigenvalues if that is given."""
    array = numbers(name, value, rule)
    if array.ndim != 1:
        raise ValueError(f"{name} must be a flat list, got shape {array.shape}; batch lists with jax.vmap")
    if array.size == 0:
        raise ValueError(f"{name} must have at least one entry, got an empty list")
    if length is not None and array.size != length:
        raise ValueError(f"{name} must have one entry for each of the {length} eigenvalues, got {array.size}")
    return array


def counts(name: str, value: Any, least: int = 1) -> np.ndarray:
    """Concrete whole numbers, for the size of something that is really built."""
    if not is_concrete(value):
        raise TypeError(
            f"{name} sets the shape of an array, so it cannot be traced: close over it and pass an "
            "array of sizes in one call, or use predict, which can trace sizes"
        )
    array = numbers(name, value, FINITE)
    whole = np.rint(array)
    wrong = (np.abs(array - whole) > 1e-12 * whole) | (whole < least) | (whole > 2**53)
    if wrong.any():
        raise ValueError(
            f"{name} must be a whole number of at least {least}, got {array[wrong].flat[0]:g}: "
            "round it, or use predict, which takes fractional sizes"
        )
    return whole.astype(np.int64)


def count(name: str, value: Any, least: int = 1) -> int:
    """One concrete whole number that is not a size of the problem."""
    if not is_concrete(value) or np.ndim(value) != 0:
        raise TypeError(f"{name} must be one concrete whole number, got {value!r:.80}")
    number = float(numbers(name, value, FINITE))
    if number != round(number) or number < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {number:g}")
    return round(number)


def common_shape(named: dict[str, Any]) -> tuple[int, ...]:
    """The shape that the values broadcast to."""
    shapes = {name: getattr(value, "shape", ()) for name, value in named.items()}
    try:
        return np.broadcast_shapes(*set(shapes.values()))
    except ValueError:
        listed = ", ".join(f"{name} has shape {shape}" for name, shape in shapes.items() if shape)
        raise ValueError(f"the arguments must broadcast against each other, but {listed}") from None


def instance(name: str, value: Any, kind: type, example: str) -> None:
    """Refuse a value of another type."""
    if not isinstance(value, kind):
        got = type(value).__name__ if isinstance(value, Record) else f"{value!r:.80}"
        raise TypeError(f"{name} must be {example}, got {got}")


def random_key(key: Any) -> Any:
    """One JAX key, of the typed kind."""
    if getattr(key, "dtype", None) == np.uint32 and key.shape == (2,):
        return jax.random.wrap_key_data(key)
    if not is_key(key) or key.shape:
        raise TypeError(f"key must be one JAX key, such as jax.random.key(0), got {key!r:.80}")
    return key
