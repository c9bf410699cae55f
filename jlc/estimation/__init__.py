"""From rows to plain arrays of eigenvalues, power and noise."""
