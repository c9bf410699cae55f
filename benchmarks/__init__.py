"""Benchmarks. Each times jlc beside a baseline in the same run, and compares their answers."""
