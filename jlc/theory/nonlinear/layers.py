"""A model's nonlinear layers as links of the chain, one for each repeat."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jlc.numerics.arrays import Floats, is_concrete, namespace, on_host, side_by_side
from jlc.numerics.marks import mark
from jlc.numerics.memory import remembered
from jlc.numerics.nodes import Nodes
from jlc.numerics.records import broadcast, pytree, static
from jlc.problem.activations import as_program, greatest_depth
from jlc.problem.labels import Clusters
from jlc.problem.models import Layer, Model
from jlc.problem.shifts import ShiftWeights
from jlc.problem.spectra import Isotropic, PowerLaw, Spectrum
from jlc.problem.tasks import Task
from jlc.runtime.batching import Batching, over_points
from jlc.theory.nonlinear.units import Block, Network, Units, VaryingUnits, propagate
from jlc.theory.status import Status

_ODD = ("tanh", "erf")
_TAIL = 40
"""A power law's rule ends at the quantile exp(−_TAIL)."""


class Spreads(NamedTuple):
    """Of the input and of each layer."""

    concentration: Floats
    """E[s²]/E[s]², or 1 for a `PowerLaw`."""
    decay: Floats | None
    """Of a `PowerLaw`, whose concentration grows with its size, or else 0. `None` if there is none."""


@pytree
class NonlinearLayers:
    """What a `System` knows of its nonlinear layers."""

    units: Units
    spreads: Spreads = broadcast(1)
    test_concentration: Floats | float = broadcast()
    """That of test inputs, over training's."""
    links: tuple[int, ...] = static()
    """How many each layer takes up: 0 for a linear one."""
    saturates: bool = static()

    def layers(self) -> np.ndarray:
        """The layer of each link."""
        return np.repeat(np.arange(len(self.links)), self.links)

    def repeats(self) -> np.ndarray:
        """Which repeat of its layer each link is."""
        return np.concatenate([np.arange(count) for count in self.links])

    def last_stages(self, depths: Array) -> Array:
        """The stage of each linear layer, and that of the last repeat of each nonlinear one."""
        links = np.array(self.links)
        return jnp.asarray(np.cumsum(links)) - jnp.where(links == 0, 0, links - depths)

    def last_layer(self, depths: Floats) -> Floats:
        """The index of the last nonlinear layer that is present, or −1."""
        present = (depths > 0) & (np.array(self.links) > 0)
        return namespace(depths).where(present, np.arange(len(self.links)), -1).max(-1)

    def inverse_dimensions(self, dim: Floats, widths: Floats) -> tuple[Floats, Floats]:
        """1/d = Σs²/(Σs)², of the input and of one repeat of each layer."""
        concentration, decay = self.spreads
        if decay is None:
            return concentration[..., 0] / dim, concentration[..., 1:] / widths
        of_input = concentration[..., 0] * _power_law_participation(decay[..., 0], dim)
        return of_input, concentration[..., 1:] * _power_law_participation(decay[..., 1:], widths)


def _power_law_participation(decay: Floats, size: Floats) -> Floats:
    """Σs²/(Σs)² for s = j^−decay with j = 1 … size, by the Euler–Maclaurin formula. It is 1/size at a decay of 0."""
    xp = namespace(decay, size)
    finite = size < np.inf
    log_size = xp.log(xp.where(finite, size, 1))

    def total(exponent: Floats) -> Floats:
        x = (1 - exponent) * log_size
        small = abs(x) < 1e-4
        integral = log_size * xp.where(small, 1 + x / 2, xp.expm1(x) / xp.where(small, 1, x))
        last = xp.exp(-exponent * log_size)
        return integral + (1 + last) / 2 + exponent * (1 - last * xp.exp(-log_size)) / 12

    return xp.where(finite, total(2 * decay) / total(decay) / total(decay), 0)


def nonlinear_layers(task: Task, model: Model, n_samples: Floats, shift: ShiftWeights | None) -> NonlinearLayers:
    """Pass the inputs' variance up through the layers."""
    task, model, shift = on_host((task, model, shift))
    links = tuple(map(_links, model.layers))
    last = max(index for index, count in enumerate(links) if count)
    sizes = [n_samples, *(layer.width for layer in model.layers[last:])]
    if is_concrete(sizes) and np.isinf(side_by_side(sizes)).all(-1).any():
        raise ValueError("n_samples and the width of the last nonlinear layer cannot both be infinite: make one finite")
    spectra = [task.spectrum, *(layer.spectrum for layer in model.layers)]
    means, concentrations, _ = zip(*(spectrum._moments() for spectrum in spectra), strict=True)
    _require_finite_variances(means[: last + 2])

    test_ratio = None
    test_concentration = 1.0
    if shift is not None and shift.concentration is not None:
        test_ratio = shift._input_variance() / means[0]
        # A power law's own concentration depends on its size, and its shifts are taken to keep it.
        test_concentration = 1.0 if isinstance(task.spectrum, PowerLaw) else shift.concentration / concentrations[0]
    network = Network(_blocks(model.layers[: last + 1], links, means), test_ratio)

    if isinstance(task.classes, Clusters):
        # The class means add one eigenvalue ‖mean‖² to the inputs, which the theory takes to be small.
        values, _, power = task.spectrum._modes(task._listed_teacher())
        spike = (power * values).sum(-1) / means[0]
        concentrations = (concentrations[0] + spike**2 / task.dim, *concentrations[1:])

    decays = [spectrum.decay if isinstance(spectrum, PowerLaw) else None for spectrum in spectra]
    has_decay = any(decay is not None for decay in decays)
    spreads = Spreads(
        side_by_side([own if decay is None else 1.0 for own, decay in zip(concentrations, decays, strict=True)]),
        side_by_side([0.0 if decay is None else decay for decay in decays]) if has_decay else None,
    )
    return NonlinearLayers(_units(network), spreads, test_concentration, links, network.saturates())


def _links(layer: Layer) -> int:
    if layer.activation is None:
        return 0
    return max(greatest_depth(layer.depth) if is_concrete(layer.depth) else layer._greatest_depth or 0, 1)


def _require_finite_variances(means: tuple[Floats, ...]) -> None:
    for index, mean in enumerate(means):
        if is_concrete(mean) and np.isinf(mean).any():
            raise ValueError(
                f"a nonlinear layer needs inputs of finite variance, but the PowerLaw of "
                f"{f'layer {index}' if index else 'the task'} has a decay of 1 or more, and so an infinite variance: "
                "list its eigenvalues with Empirical, or use Task.from_power_law"
            )


def _blocks(layers: tuple[Layer, ...], links: tuple[int, ...], means: tuple[Floats, ...]) -> tuple[Block, ...]:
    """`means` holds the input's mean eigenvalue, and then each layer's."""
    blocks = []
    gain = means[0]
    centred = True
    for index, layer in enumerate(layers):
        if layer.activation is None:
            gain = gain * means[index + 1] ** layer.depth
            continue
        odd = layer.activation in _ODD
        # The biases spread further, relative to √r, with every layer that has a mean.
        biases = 97 if sum(links[: index + 1]) <= 4 else 193
        if centred and (odd or links[index] == 1):
            biases = 1
        variances, weights, rank = _variances(layer.spectrum)
        program = None if layer.activation == "relu" else as_program(layer.activation)
        blocks.append(Block(program, weights, rank, variances, gain, layer.depth, links[index], biases))
        gain = 1.0
        centred = centred and odd
    return tuple(blocks)


def _variances(spectrum: Spectrum) -> tuple[Floats, Floats, Floats | float]:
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
    if nodes.origin is not None:
        # As a variance leaves zero, its unit's gain and noise follow no one law.
        rank = rank + mark(nodes.origin[0, 0], jnp.array(False), 0.0)
    return nodes.nodes, nodes.weights, rank


@remembered
def _units(network: Network) -> Units:
    # ReLU's closed forms take no time, however little the compiler works on them.
    batching = Batching(least=1, cpu_batch=16, first_level=1 if network.saturates() else 0)
    units = on_host(over_points(propagate, network, batching))
    status = units.outputs.status
    if is_concrete(status) and (status == Status.NOT_CONVERGED).any():
        raise ValueError(
            "the variance of an activation could not be found: it must be finite, not constant, and smooth but for a "
            "few kinks or steps. In a deep network, choose scales at which it neither vanishes nor overflows"
        )
    if is_concrete(status) and network.test_ratio is not None and (status == Status.INVALID_INPUT).any():
        raise ValueError(
            "the theory does not cover a shift that changes the gains or means of a layer's units unequally. It covers "
            "any shift for ReLU layers and for isotropic layers whose inputs have no mean, and otherwise one that "
            "keeps the trace of the covariance: rescale the test covariance, or use simulate"
        )
    return VaryingUnits(units.kinds, units.links, units.outputs) if status.ndim else units
