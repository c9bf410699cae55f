"""Errors during training, from the equation of the converged fit at complex ridges."""
