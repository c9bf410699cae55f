"""The figures of both papers, computed by the engine."""
