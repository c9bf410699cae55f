"""Finite-size experiments. They draw matrices and fit, and know nothing of the theory."""
