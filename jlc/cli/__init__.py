"""The commands. They import JAX only once they run, so that help and mistakes are answered at once."""
