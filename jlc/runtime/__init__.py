"""Batching, padding and compiling; devices, memory and progress."""
