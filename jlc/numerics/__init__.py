"""Roots, spectral averages and compression. Nothing here knows about learning."""
