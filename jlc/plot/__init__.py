"""Learning curves and phase diagrams. Labels are drawn as given, never parsed as mathtext."""

from jlc.plot.curves import curve
from jlc.plot.diagrams import phase_diagram

__all__ = ["curve", "phase_diagram"]
