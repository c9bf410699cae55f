"""What a fit minimises: Σℓ + ridge·‖v‖²/2.

A loss is a function of the shortfall d of a score f. That is 1 − y·f for classes y = ±1, and y − f for real labels.
"""

from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from jlc.numerics.arrays import Floats, divide, precision
from jlc.numerics.records import Record, broadcast, pytree, static
from jlc.problem.checks import POSITIVE, set_numbers

Number: TypeAlias = Floats | float
NAMES = ("squared", "logistic", "hinge", "squared_hinge")


@jax.tree_util.register_static
class LossName(str):
    """One of `NAMES`: a string that is part of a pytree's structure, and not a leaf."""


class Huber(Record):
    """The loss d²/2 for a residual d up to `delta`, and linear beyond it. It is robust to outliers."""

    delta: Floats = broadcast(rule=POSITIVE)

    def __init__(self, delta: ArrayLike) -> None:
        set_numbers(self, delta=delta)


Loss: TypeAlias = LossName | Huber
SQUARED = LossName("squared")


def checked_loss(loss: object) -> Loss:
    """The loss as a pytree."""
    if isinstance(loss, Huber):
        return loss
    if isinstance(loss, str) and loss in NAMES:
        return LossName(loss)
    kind = ValueError if isinstance(loss, str) else TypeError
    raise kind(f"loss must be {', '.join(map(repr, NAMES))} or Huber(delta), got {loss!r:.80}")


@pytree
class Piecewise:
    """ℓ(d) is the maximum of g·d − e·g²/2 over an interval of slopes g, which ends at `steepest`.

    squared: e = 1, any g        Huber: e = 1, |g| ≤ δ        hinge: e = 0, 0 ≤ g ≤ 1        squared hinge: e = 1, g ≥ 0
    """

    e: Number = broadcast()
    steepest: Number = broadcast(rule=POSITIVE)
    is_one_sided: bool = static()  # pyright: ignore[reportGeneralTypeIssues]
    """Whether the interval starts at 0, so that a score beyond its margin costs nothing."""

    @property
    def has_corner(self) -> Floats | bool:
        return self.e == 0

    @property
    def least(self) -> Number:
        return 0.0 if self.is_one_sided else -self.steepest

    def value(self, d: Array, smoothing: Number = 0.0) -> Array:
        """ℓ(d), for the loss whose e is greater by `smoothing`."""
        g = self.slope(d, smoothing)
        return g * (d - (self.e + smoothing) * g / 2)

    def slope(self, d: Array, smoothing: Number = 0.0) -> Array:
        """ℓ′(d), for the same."""
        e = self.e + smoothing
        inside = divide(d, e, e > 0)
        return jnp.where(d > e * self.steepest, self.steepest, jnp.where(d <= e * self.least, self.least, inside))


@pytree
class Logistic:
    """ℓ = log(1 + exp(−y·f)), which has no corner to smooth."""

    is_one_sided = True
    has_corner = False

    def value(self, d: Array, smoothing: Number = 0.0) -> Array:
        return jax.nn.softplus(d - 1)

    def slope(self, d: Array, smoothing: Number = 0.0) -> Array:
        return jax.nn.sigmoid(d - 1)


Pointwise: TypeAlias = Piecewise | Logistic


def pointwise(loss: Loss) -> Pointwise:
    """The function that a model's loss stands for."""
    if isinstance(loss, Huber):
        return Piecewise(1.0, loss.delta, is_one_sided=False)
    if loss == "logistic":
        return Logistic()
    if loss == "hinge":
        return Piecewise(0.0, 1.0, is_one_sided=True)
    return Piecewise(1.0, unbounded(), is_one_sided=loss == "squared_hinge")


def unbounded() -> float:
    """A finite stand-in for infinity, whose products do not overflow."""
    return float(precision().max) ** 0.25
