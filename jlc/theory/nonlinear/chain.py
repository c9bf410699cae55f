"""A model's nonlinear layers as a chain of links, one for each repeat."""

import numpy as np

from jlc.numerics.arrays import Numbers, is_concrete, namespace, on_host, side_by_side
from jlc.numerics.nodes import Nodes
from jlc.numerics.records import broadcast, pytree, static
from jlc.problem.activations import as_program, greatest_depth
from jlc.problem.models import Layer, Model
from jlc.problem.spectra import Isotropic, PowerLaw, Spectrum
from jlc.problem.tasks import Task
from jlc.runtime.batching import Batching, over_points
from jlc.theory.nonlinear.units import Block, Units, VaryingUnits, propagate
from jlc.theory.status import Status

_ODD = ("tanh", "erf")
_TAIL = 40
"""A power law's rule ends at the quantile exp(−_TAIL)."""


@pytree
class Chain:
    """What a `System` knows of its nonlinear layers."""

    units: Units
    concentrations: Numbers = broadcast(1)
    """E[s²]/E[s]², of the input and of each layer."""
    links: tuple[int, ...] = static()
    """How many each layer takes up: 0 for a linear one."""

    def layers(self) -> np.ndarray:
        """The layer of each link."""
        return np.repeat(np.arange(len(self.links)), self.links)

    def repeats(self) -> np.ndarray:
        """Which repeat of its layer each link is."""
        return np.concatenate([np.arange(count) for count in self.links])


def chain_of(task: Task, model: Model, n_samples: Numbers) -> Chain:
    """Pass the inputs' variance up through the layers."""
    task, model = on_host((task, model))
    layers: tuple[Layer, ...] = model.layers
    links = tuple(map(_links, layers))
    last = max(index for index, count in enumerate(links) if count)
    sizes = [n_samples, *(layer.width for layer in layers[last:])]
    if is_concrete(sizes) and np.isinf(side_by_side(sizes)).all(-1).any():
        raise ValueError("n_samples and the width of the last nonlinear layer cannot both be infinite: make one finite")
    moments = [_moments(spectrum) for spectrum in (task.spectrum, *(layer.spectrum for layer in layers))]
    for index, (mean, _) in enumerate(moments[: last + 2]):
        if is_concrete(mean) and np.isinf(mean).any():
            raise ValueError(
                f"a nonlinear layer needs inputs of finite variance, but the PowerLaw of "
                f"{f'layer {index}' if index else 'the task'} has a decay of 1 or more, and so an infinite variance: "
                "list its eigenvalues with Empirical, or use Task.from_power_law"
            )

    blocks, gain, centred = [], moments[0][0], True
    for index, layer in enumerate(layers[: last + 1]):
        count, reach = links[index], sum(links[: index + 1])
        if layer.activation is None:
            gain = gain * moments[index + 1][0] ** layer.depth
            continue
        odd = layer.activation in _ODD
        biases = 1 if centred and (odd or count == 1) else 97 if reach <= 4 else 193
        variances, weights, rank = _variances(layer.spectrum)
        program = None if layer.activation == "relu" else as_program(layer.activation)
        blocks.append(Block(program, weights, rank, variances, gain, layer.depth, count, biases))
        gain, centred = 1.0, centred and odd

    fields = vars(over_points(propagate, tuple(blocks), Batching(least=1, cpu_batch=16)))
    fields = {name: np.asarray(field) if is_concrete(field) else field for name, field in fields.items()}
    if is_concrete(status := fields["status"]) and (status == Status.NOT_CONVERGED).any():
        raise ValueError(
            "the variance of an activation could not be found: it must be finite, not constant, and smooth but for a "
            "few kinks or steps. In a deep network, choose scales at which it neither vanishes nor overflows"
        )
    concentrations = side_by_side([ratio for _, ratio in moments])
    return Chain((VaryingUnits if status.ndim else Units)(**fields), concentrations, links)


def _links(layer: Layer) -> int:
    if layer.activation is None:
        return 0
    return max(greatest_depth(layer.depth) if is_concrete(layer.depth) else layer._greatest_depth or 0, 1)


def _moments(spectrum: Spectrum) -> tuple[Numbers, Numbers]:
    """E[s] and E[s²]/E[s]². The weights of a compressed list may be negative."""
    if isinstance(spectrum, Isotropic | PowerLaw):
        mean, ratio, _ = spectrum._moments()
        return mean, ratio * namespace(ratio).ones(())
    values, weights = spectrum.quadrature()
    xp = namespace(values, weights)
    values, weights = xp.asarray(values), xp.asarray(weights)
    weights = weights / weights.sum(-1, keepdims=True)
    mean = (weights * values).sum(-1, keepdims=True)
    return mean[..., 0], (weights * (values / mean) ** 2).sum(-1)


def _variances(spectrum: Spectrum) -> tuple[Numbers, Numbers, Numbers]:
    """A layer's positive weight variances, their weights, and their share of all."""
    if isinstance(spectrum, Isotropic):
        return spectrum.eigenvalues(1), np.ones(1), 1.0
    if isinstance(spectrum, PowerLaw):
        points, weights = np.polynomial.legendre.leggauss(8)
        share = np.exp(-(np.arange(1, _TAIL, 2)[:, None] + points))
        # The last node has the mass and the mean of all that lies beyond it.
        variances = spectrum._at(np.append(share, np.exp(-_TAIL)))
        variances = variances / (1 - spectrum.decay[..., None] * (np.arange(share.size + 1) == share.size))
        return variances, np.append(share * weights, np.exp(-_TAIL)), 1.0
    nodes, rank = spectrum._measure()
    assert isinstance(nodes, Nodes)
    return nodes.nodes, nodes.weights, rank
