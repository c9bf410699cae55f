"""A test distribution that differs from the training one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jlc.numerics.arrays import Floats, is_concrete, namespace, on_host, padded_size
from jlc.numerics.compression import compress
from jlc.numerics.marks import mark, truncation
from jlc.numerics.records import Record, broadcast, rules
from jlc.problem.checks import FINITE, NON_NEGATIVE, checked_length, numbers
from jlc.problem.covariance import checked_covariance
from jlc.problem.modes import Directions, TargetPower, coordinates

_FEWEST_NODES = 14
"""With the two entries for s = 0, a row then has 16."""


class Shift(Record):
    """The test distribution, as `test=` of a `Task`. What is left out is as in training.

    Each number is in the coordinates and units of the call that takes the shift. For `Task` those
    are the listed eigenvalues, and where each is repeated, an entry stands for that multiple of an
    identity block. For `Task.from_kernel`, `teacher` is a list like its `target_power`, and each
    mode's coefficient keeps the sign that it has in training.

    Args:
        covariance: The covariance of test inputs, as a matrix or its diagonal.
        teacher: The teacher that labels them.
        noise_variance: The variance of the noise on their labels.

    >>> task = jlc.Task(100, jlc.Empirical([1, 1]), test=Shift(covariance=[1, 3]))
    >>> jlc.predict(task, jlc.Linear(), 50).excess_error.round(6).item()
    1.0
    """

    covariance: Floats | None
    teacher: Floats | None
    noise_variance: Floats | None = broadcast(rule=NON_NEGATIVE, default=None)

    def __init__(
        self,
        covariance: ArrayLike | None = None,
        teacher: ArrayLike | None = None,
        noise_variance: ArrayLike | None = None,
    ) -> None:
        if teacher is not None:
            teacher = numbers("the test teacher", teacher, FINITE)
            if teacher.ndim:
                teacher = checked_length("the test teacher", teacher)
        if noise_variance is not None:
            noise_variance = numbers("the test noise_variance", noise_variance, rules(Shift)["noise_variance"])
        self.covariance = None if covariance is None else checked_covariance("the test covariance", covariance)
        self.teacher = teacher
        self.noise_variance = noise_variance

    def _moves_inputs_or_teacher(self) -> bool:
        return self.covariance is not None or self.teacher is not None

    def _listed(self) -> int | None:
        """How many directions it lists, or `None` if it has one number for all."""
        return max(self._lengths().values(), default=None)

    def _check_length(self, count: int) -> None:
        for name, length in self._lengths().items():
            if length != count:
                raise ValueError(f"the test {name} must have size {count}, as training has, got {length}")

    def _lengths(self) -> dict[str, int]:
        parts = {"covariance": self.covariance, "teacher": self.teacher}
        return {name: len(part) for name, part in parts.items() if part is not None and np.ndim(part)}


class ShiftWeights(Record):
    """A shift as rows of weights, for averages of smooth functions of the training eigenvalue s.

    Each row has a weight for every node, then one for the value at s = 0, and one for the slope there.
    That last is zero, with derivatives. With f = κ/(s+κ), Δ = w′ − w, and s′ the diagonal of Σ′:

        (fw+Δ)ᵀΣ′(fw+Δ)/n₀ = squares·f² + 2·cross·f + constant,    or fᵀ·squares·f for a full Σ′
    """

    nodes: Floats
    variances: Floats
    """For E[s′·g(s)]."""
    squares: Floats
    cross: Floats
    constant: Floats
    per_scale: Floats | float
    """1 if Σ′ is the training covariance, and so is multiplied by `scale` too. Otherwise 0."""
    scale: Floats | float = broadcast()
    """A factor on the nodes."""
    concentration: Floats | None = broadcast(default=None)
    """E[s′²]/E[s′]² over the eigenvalues of Σ′, or `None` if that is the training covariance."""

    def __setstate__(self, state: dict[str, object]) -> None:
        """Version 0.2 kept no `concentration`. Only the estimates of finite-size effects need its value."""
        super().__setstate__({"concentration": None if state["per_scale"] else 1.0} | state)

    def _factor(self) -> Floats | float:
        """On all the weights. Where the test inputs are training's, their variances follow its scale."""
        return 1 + self.per_scale * (self.scale - 1)

    def _input_variance(self) -> Floats:
        """E[s′]"""
        return self._factor() * self.variances[..., :-1].sum(-1)

    def _signal_variance(self) -> Floats:
        """w′ᵀΣ′w′/n₀, which is the form above at f = 1."""
        is_matrix = self.squares.ndim > self.cross.ndim
        squares = self.squares[:-1, :-1].sum() if is_matrix else self.squares[..., :-1].sum(-1)
        return self._factor() * (squares + 2 * self.cross[..., :-1].sum(-1) + self.constant)


class ShiftWeightsAtEachPoint(ShiftWeights):
    """For eigenvalues that differ from point to point, and a diagonal Σ′."""

    nodes: Floats = broadcast(1)
    variances: Floats = broadcast(1)
    squares: Floats = broadcast(1)
    cross: Floats = broadcast(1)
    constant: Floats = broadcast()


class CompressedShift(Shift):
    """The shift of a compressed task."""

    weights: ShiftWeights  # pyright: ignore[reportGeneralTypeIssues]

    def __init__(self, weights: ShiftWeights, noise_variance: Floats | None) -> None:
        super().__init__(noise_variance=noise_variance)
        self.weights = weights

    def _moves_inputs_or_teacher(self) -> bool:
        return True


class _Rows(NamedTuple):
    """The fields of `ShiftWeights`, with an entry for each listed eigenvalue."""

    variances: Floats
    squares: Floats
    cross: Floats
    constant: Floats


def shift_weights(shift: Shift, directions: Directions, teacher: Floats | TargetPower | None) -> ShiftWeights:
    """The weights for a training teacher along these directions. A `teacher` of `None` is averaged over."""
    shift, directions, teacher = on_host((shift, directions, teacher))
    values, shares, scale = directions
    per_scale = float(shift.covariance is None)
    if isinstance(teacher, TargetPower) and teacher.test_power is not None and shift.covariance is None:
        return _between_powers(values, shares, teacher)
    if isinstance(teacher, TargetPower):
        teacher = coordinates(teacher.power, values)

    covariance = values if shift.covariance is None else shift.covariance
    is_matrix = shift.covariance is not None and covariance.ndim == 2
    w = np.ones(values.shape) * (1 if teacher is None else teacher)
    change = 0 * w if shift.teacher is None else shift.teacher - w
    variances = np.ones(values.shape) * shares * (covariance.diagonal() if is_matrix else covariance)
    if not is_concrete(variances, change):
        valid = (variances >= 0).all() & jnp.isfinite(covariance).all() & jnp.isfinite(change).all()
        variances = mark(variances, valid, np.nan)

    concentration = None
    if shift.covariance is not None:
        mean = variances.sum(-1, keepdims=True)
        relative = (covariance / (mean + (mean == 0))) ** 2
        concentration = (shares * (relative.sum(-1) if is_matrix else relative)).sum(-1)

    # An averaged teacher sees only the diagonal.
    if is_matrix and teacher is not None:
        blocks = covariance * _geometric_means(shares)
        pulled = (blocks * change).sum(1)
        rows = _Rows(variances, w[:, None] * blocks * w, w * pulled, (change * pulled).sum())
        return ShiftWeights(*_interpolate_matrix(values, rows), per_scale, scale, concentration)
    pulled = variances * change
    rows = _Rows(variances, variances * w * w, w * pulled, (change * pulled).sum(-1))
    kind = ShiftWeightsAtEachPoint if values.ndim > 1 else ShiftWeights
    return kind(*_interpolate_diagonal(values, rows), per_scale, scale, concentration)


def _between_powers(values: Floats, shares: Floats, teacher: TargetPower) -> ShiftWeights:
    """For a new teacher on the training inputs. In the amplitudes w·√s, no power is divided by an eigenvalue."""
    assert teacher.test_power is not None
    ones = np.ones(values.shape)
    amplitude = coordinates(teacher.power, ones)
    change = coordinates(teacher.test_power, ones) - amplitude
    # Power on a zero eigenvalue counts as noise, so only its slope is left.
    constant = (shares * change**2 * (values > 0)).sum()
    rows = _Rows(shares * values, shares * teacher.power, shares * amplitude * change, constant)
    nodes, variances, squares, cross, constant = _interpolate_diagonal(values, rows)
    counts = np.arange(squares.size) != squares.size - 2
    return ShiftWeights(nodes, variances, squares * counts, cross * counts, constant, 1.0, 1.0)


def _geometric_means(shares: Floats) -> Floats:
    """√(shareᵢ·shareⱼ), with finite derivatives at a share of 0."""
    products = shares[:, None] * shares
    return (products + (products == 0)) ** 0.5 * (products > 0)


def _interpolate_diagonal(values: Floats, rows: _Rows) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """The nodes, and the rows on them."""
    stacked = namespace(rows).stack([rows.variances, rows.squares, rows.cross])
    nodes, (variances, squares, cross) = _interpolate(values, stacked, shorten=values.ndim == 1)
    return nodes, variances, squares, cross, rows.constant


def _interpolate_matrix(values: Floats, rows: _Rows) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """The same along both axes of `squares`. Traced values would need nodes for each of its rows, so they all stay."""
    shorten = is_concrete(values)
    stacked = namespace(rows).vstack([rows.variances, rows.cross, rows.squares])
    nodes, on_nodes = _interpolate(values, stacked, shorten)
    _, squares = _interpolate(values, on_nodes[2:].T, shorten)
    return nodes, on_nodes[0], squares, on_nodes[1], rows.constant


def _interpolate(values: Floats, rows: Floats, shorten: bool) -> tuple[Floats, Floats]:
    """Nodes for the positive values, and each row's weights on them, on the value at zero and on the slope there."""
    xp = namespace(values, rows)
    zero = values == 0
    if is_concrete(values):
        nodes = np.where(zero, values.max(), values)
        at_zero = xp.stack([(rows * zero).sum(-1), np.zeros(rows.shape[:-1])], axis=-1)
    else:
        nodes = jnp.where(zero, jax.lax.stop_gradient(values.max()), values)
        distance = jnp.where(zero, values, 0) + truncation(values, zero, 1)
        at_zero = jnp.stack([(rows * zero).sum(-1), (rows * distance).sum(-1)], axis=-1)
    rows = rows * ~zero
    if shorten:
        nodes, rows = compress(nodes, rows)
    if shorten and xp is np:
        # Lists of one padded size share compiled code.
        extra = padded_size(nodes.size, _FEWEST_NODES) - nodes.size
        nodes = np.pad(nodes, (0, extra), mode="edge")
        rows = np.pad(rows, ((0, 0), (0, extra)))
    return nodes, xp.concatenate([rows, at_zero], axis=-1)
