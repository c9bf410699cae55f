"""Classes, and convex losses other than the squared one.

Such a fit is statistically a ridge regression, whose ridge, teacher and noise depend on the loss. So the equations have
two halves: `ridge_half` is the chain, and `equations` closes it with averages over the `margins`.
"""
