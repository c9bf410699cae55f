"""Turn users' numbers into floats, and refuse concrete ones that make no sense."""

from collections.abc import Mapping
from functools import lru_cache
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from jlc.numerics.arrays import Floats, is_concrete, is_key
from jlc.numerics.records import Record, Rule, apply_rules
from jlc.numerics.rounding import given_epsilon, without_rounding

POSITIVE = Rule("positive and finite", lambda x: (x > 0) & (x < np.inf))
NON_NEGATIVE = Rule("zero or positive, and finite", lambda x: (x >= 0) & (x < np.inf))
WIDTH = Rule("positive", lambda x: x > 0)
SAMPLES = Rule("zero or positive", lambda x: x >= 0)
"""These two may be infinite."""
FINITE = Rule("finite", lambda x: abs(x) < np.inf)


def numbers(name: str, value: object, rule: Rule | None) -> Floats:
    """`value` as floats: a NumPy copy that is checked against any `rule` if it is concrete, else a JAX array."""
    if type(value) in (float, int) and rule is not None and rule.holds(cast(Floats, value)):
        # NumPy would take twenty times as long over one number.
        return np.array(value, np.float64)
    if not is_concrete(value):
        return jnp.asarray(value, dtype=float)
    array = _real_array(name, value)
    if rule is not None:
        _check(name, array, rule)
    return array


def set_numbers(record: Record, **given: object) -> None:
    """In a constructor: set these fields to `numbers`, each under the rule that it declares."""
    vars(record).update(apply_rules(type(record), given, numbers))


def _real_array(name: str, value: object) -> np.ndarray:
    try:
        array = np.asarray(value)
        if array.dtype.kind == "c" and not np.imag(array).any():
            array = np.real(array)
        if value is None or array.dtype.kind in "USbcMm":
            raise TypeError
        return array.astype(np.float64)
    except (TypeError, ValueError):
        is_complex = getattr(getattr(value, "dtype", None), "kind", "") == "c"
        remedy = ": for a symmetric matrix use eigvalsh" if is_complex else ""
        raise TypeError(f"{name} must be a real number or an array of them, got {value!r:.80}{remedy}") from None


def _check(name: str, array: np.ndarray, rule: Rule) -> None:
    allowed = rule.holds(array)
    if allowed.all():
        return
    index = tuple(int(i) for i in np.argwhere(~allowed)[0])
    message = f"{name} must be {rule.wording}, got {array[index]:g}"
    if index:
        message += f" at {name}[{', '.join(map(str, index))}]"
    if index and rule is NON_NEGATIVE and 0 < -array.min() < 1e-4 * array.max():
        message += f": if that is rounding, set every entry up to {-2 * array.min():.2g} to zero"
    raise ValueError(message)


def number_list(name: str, value: object, rule: Rule | None, length: int | None = None) -> Floats:
    """A non-empty list, with one entry for each of `length` eigenvalues if that is given."""
    return checked_length(name, numbers(name, value, rule), length)


def checked_length(name: str, array: Floats, length: int | None = None) -> Floats:
    """`number_list` for an array whose entries are already checked."""
    if array.ndim != 1:
        raise ValueError(f"{name} must be a flat list, got shape {array.shape}; batch lists with jax.vmap")
    if array.size == 0:
        raise ValueError(f"{name} must have at least one entry, got an empty list")
    if length is not None and array.size != length:
        raise ValueError(f"{name} must have one entry for each of the {length} eigenvalues, got {array.size}")
    return array


def eigenvalue_list(name: str, eigenvalues: object, multiplicities: object = None) -> tuple[Floats, Floats | None]:
    """Checked eigenvalues and multiplicities. A list without those may be an eigensolver's, with its rounding."""
    values = number_list(name, eigenvalues, None)
    repeats = None
    if multiplicities is None:
        values = without_rounding(values, given_epsilon(eigenvalues))
    else:
        repeats = number_list("multiplicities", multiplicities, NON_NEGATIVE, values.size)
    if isinstance(values, np.ndarray):
        _check(name, values, NON_NEGATIVE)
    check_some_positive(name, values if repeats is None else (values > 0) & (repeats > 0))
    return values, repeats


def check_some_positive(name: str, values: Floats) -> None:
    """Refuse a concrete spectrum of zeros alone."""
    if is_concrete(values) and not values.max() > 0:
        raise ValueError(f"{name} must include a positive eigenvalue with a positive multiplicity")


def counts(name: str, value: object, least: int = 1) -> np.ndarray:
    """Concrete whole numbers, for the size of something that is really built."""
    if not is_concrete(value):
        raise TypeError(
            f"{name} sets the shape of an array, so it cannot be traced: close over it and pass an "
            "array of sizes in one call, or use predict, which can trace sizes"
        )
    array = np.asarray(numbers(name, value, FINITE))
    whole = np.rint(array)
    wrong = (np.abs(array - whole) > 1e-12 * whole) | (whole < least) | (whole > 2**53)
    if wrong.any():
        raise ValueError(
            f"{name} must be a whole number of at least {least}, got {array[wrong].flat[0]:g}: "
            "round it, or use predict, which takes fractional sizes"
        )
    return whole.astype(np.int64)


def count(name: str, value: object, least: int = 1) -> int:
    """One concrete whole number that is not a size of the problem."""
    if not is_concrete(value) or np.asarray(value).ndim != 0:
        raise TypeError(f"{name} must be one concrete whole number, got {value!r:.80}")
    number = float(numbers(name, value, FINITE))
    if number != round(number) or number < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {number:g}")
    return round(number)


_broadcast_shapes = lru_cache(maxsize=256)(np.broadcast_shapes)


def common_shape(named: Mapping[str, object]) -> tuple[int, ...]:
    """The shape that the values broadcast to."""
    shapes = {name: getattr(value, "shape", ()) for name, value in named.items()}
    try:
        return _broadcast_shapes(*set(shapes.values()))
    except ValueError:
        listed = ", ".join(f"{name} has shape {shape}" for name, shape in shapes.items() if shape)
        raise ValueError(f"the arguments must broadcast against each other, but {listed}") from None


def instance(name: str, value: object, kind: type, example: str) -> None:
    """Refuse a value of another type."""
    if not isinstance(value, kind):
        got = type(value).__name__ if isinstance(value, Record) else f"{value!r:.80}"
        raise TypeError(f"{name} must be {example}, got {got}")


def random_key(key: object) -> jax.Array:
    """One JAX key, of the typed kind."""
    if isinstance(key, jax.Array | np.ndarray) and key.dtype == np.uint32 and key.shape == (2,):
        return jax.random.wrap_key_data(jnp.asarray(key))
    if not isinstance(key, jax.Array) or not is_key(key) or key.shape:
        raise TypeError(f"key must be one JAX key, such as jax.random.key(0), got {key!r:.80}")
    return key
