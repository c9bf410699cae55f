"""Evaluate a function on a grid: in chunks, over devices and hosts, with checkpoints."""
