"""The self-consistent equations, and what follows from their solution."""
