"""Tolerances that follow the caller's precision."""

from jlc.numerics.arrays import precision


def least_accuracy() -> float:
    """The relative error above which a result is not reported: 5e-7 in float64, and 2e-3 in float32."""
    return float(precision().eps) ** 0.4


def last_step() -> float:
    """The Newton step after which the error, its square, is close to rounding."""
    return float(precision().eps) ** 0.42


def below_rounding() -> float:
    """A relative change that alters no digit."""
    return float(precision().eps) * 2.0**-10
