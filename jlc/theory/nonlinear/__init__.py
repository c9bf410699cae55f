"""Random features with nonlinear layers, by Gaussian equivalence."""
