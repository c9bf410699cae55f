"""What the solvers that work on the chain share."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jlc.numerics.arrays import Floats, padded_size
from jlc.numerics.measures import Measure
from jlc.numerics.nodes import Nodes
from jlc.numerics.tolerances import least_accuracy
from jlc.problem.lists import without_sharp_top
from jlc.problem.spectra import Compressed, ListedTeacher, Spectrum
from jlc.runtime.compiling import is_eager
from jlc.theory.chain.arithmetic import size
from jlc.theory.chain.levels import Chain
from jlc.theory.chain.shares import State, eigenvalue_shares
from jlc.theory.solver import Solver
from jlc.theory.system import System


@dataclass(frozen=True)
class ChainSolver(Solver):
    """Tables hold real ridges and single levels only, so the chain sums over nodes."""

    sharp_top: ClassVar[bool] = False
    """Whether the method tells the largest eigenvalues apart."""

    def measure(self, spectrum: Spectrum, teacher: ListedTeacher | None = None) -> tuple[Measure, Floats]:
        measure, rank = spectrum._measure(teacher, self.sharp_top)
        if isinstance(spectrum, Compressed) and not self.sharp_top and type(measure) is Nodes:
            measure = without_sharp_top(measure)
        if type(measure) is Nodes and is_eager():
            # Lists of one padded size share compiled code.
            measure = measure._padded(min(padded_size(measure.nodes.size, least) for least in (12, 96)))
        return measure, rank


def is_resolved(system: System, chain: Chain, state: State) -> Array:
    """Whether the fit at one ridge stays clear of what the levels only approximate."""

    def clear_of_tail(stack: Nodes, df: Array, one_minus_df: Array, h: Array) -> list[Array]:
        share, inverse = eigenvalue_shares(stack.nodes[:, -1], df, h * one_minus_df)
        return [(df == 0) | (size(stack.weights[:, -1] * share * inverse * h * one_minus_df) < least_accuracy())]

    resolved = system.resolves(size(chain.stages.capacity[0] / (1 + state.y[0])))
    if chain.has_tails:
        # The last node of a power law stands for its whole tail.
        (clear,) = chain.each_stack(clear_of_tail, *state.usage, state.h)
        resolved &= (clear | (chain.tail_decay[: clear.size] == 0)).all()
    if chain.units is not None:
        # A nonlinearity that is lost in rounding must play no part.
        noise = size(state.noise_share / (state.usage.df + state.h * state.usage.one_minus_df)[chain.links])
        resolved &= (noise * chain.units.links.rounding < least_accuracy()).all()
    return jnp.asarray(resolved)
