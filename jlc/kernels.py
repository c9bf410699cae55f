"""Kernels of infinitely wide networks, as functions of the cosine between two inputs, for `Task.from_sphere`."""

from jlc.problem.checks import count
from jlc.problem.sphere import ReluKernel

__all__ = ["relu_nngp", "relu_ntk"]


def relu_ntk(depth: int) -> ReluKernel:
    """The neural tangent kernel of `depth` hidden ReLU layers, with He's scale and no biases.

    >>> round(float(relu_ntk(3)(1.0)), 6)
    4.0
    """
    return ReluKernel(count("depth", depth, least=0), is_tangent=True)


def relu_nngp(depth: int) -> ReluKernel:
    """The covariance of the same network's outputs: the kernel of a readout on its infinitely wide last layer."""
    return ReluKernel(count("depth", depth, least=0), is_tangent=False)
