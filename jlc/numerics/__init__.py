"""Roots, spectral averages and batching. Nothing here knows about learning."""
