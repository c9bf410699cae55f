"""The theory's equations in their textbook form, solved with mpmath at 60 digits. Shares no code with jlc.

A spectrum is ("list", values, weights) or ("power", decay, scale). A layer is (size, spectrum, depth).
"""

from .linear import fixed, learned
from .nonlinear import nonlinear
from .problems import solve
from .shift import shifted
from .spectra import FLAT
from .training import trained

__all__ = ["FLAT", "fixed", "learned", "nonlinear", "shifted", "solve", "trained"]
