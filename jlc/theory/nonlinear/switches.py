"""Where an activation has a kink or a step, and how that place moves with the numbers that it closes over.

Automatic differentiation sees no derivative in `x > c`, though a mean over x has one. It comes out right
if the points of the quadrature move along with the step. So each comparison in the activation's program gives a
*switch*: a smooth function of x whose zero is the place.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun

from jlc.numerics.marks import mark
from jlc.numerics.roots import implicit
from jlc.problem.activations import ScalarFunction

_SWITCHES: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(["lt", "le", "gt", "ge", "max", "min"], jnp.subtract),
    **dict.fromkeys(["abs", "sign"], jnp.positive),
    **dict.fromkeys(["floor", "ceil", "convert_element_type"], lambda x: jnp.sin(np.pi * x)),
    "round": lambda x: jnp.cos(np.pi * x),
    "rem": lambda x, period: jnp.sin(np.pi * x / period),
    "clamp": lambda low, x, high: (x - low) * (high - x),
}
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call")
_SEARCHES = ("scan", "while", "argmax", "argmin")


class _Found(NamedTuple):
    values: Array
    is_switch: bool
    """If not, they are what a search for an index reads, and the steps that it makes cannot be followed."""


def moved_edges(activation: ScalarFunction, edges: Array, firsts: Array, lasts: Array) -> Array:
    """The sorted `edges` of panels, with the derivatives of the kinks and steps that lie beside them.

    `firsts` and `lasts` are points just inside the two ends of each panel.
    """
    frozen = jax.lax.stop_gradient(activation)
    at_edges, at_firsts, at_lasts = (jax.vmap(lambda x: _switches(frozen, x))(x) for x in (edges, firsts, lasts))
    searched = [found.values.sum() for found in _find(activation, edges[0]) if not found.is_switch]
    unknown = sum(mark(total, jnp.array(False), 0.0) for total in searched)
    if not at_edges.size:
        return edges + unknown

    # An edge follows the first switch that changes sign across it, or inside either of its panels.
    inside = jnp.pad(jnp.sign(at_firsts) != jnp.sign(at_lasts), ((1, 1), (0, 0)))
    across = jnp.pad(jnp.sign(at_lasts[:-1]) != jnp.sign(at_firsts[1:]), ((1, 1), (0, 0)))
    crosses = inside[:-1] | across | inside[1:]
    follows = crosses & (jnp.cumsum(crosses, axis=1) == 1)
    return implicit(_departure, edges, (activation, follows, at_edges)) + unknown


def _departure(edges: Array, parameters: tuple[ScalarFunction, Array, Array]) -> Array:
    """Zero while each edge keeps the value of the switch that it follows. One that follows none stays put."""
    activation, follows, before = parameters
    change = jax.vmap(lambda x: _switches(activation, x))(edges) - before
    return jnp.where(follows.any(1), jnp.where(follows, change, 0).sum(1), edges - jax.lax.stop_gradient(edges))


def _switches(activation: ScalarFunction, x: Array) -> Array:
    return jnp.concatenate([jnp.zeros(0), *(found.values.ravel() for found in _find(activation, x) if found.is_switch)])


def _find(activation: ScalarFunction, x: Array) -> Iterator[_Found]:
    return _walk(jax.make_jaxpr(lambda x: activation(x))(x), [x])


def _walk(program: ClosedJaxpr, arguments: list[Array]) -> Iterator[_Found]:
    """Run the program for the operands of the equations that matter, and descend into the functions that it calls."""
    equations = list(filter(_matters, program.jaxpr.eqns))
    wanted = [operand for equation in equations for operand in equation.invars]
    probe = ClosedJaxpr(program.jaxpr.replace(outvars=wanted), program.consts)
    values = iter(jaxpr_as_fun(probe)(*arguments))
    for equation in equations:
        name = equation.primitive.name
        operands = [jnp.asarray(next(values)) for _ in equation.invars]
        if name in _CALLS:
            yield from _walk(equation.params.get("jaxpr") or equation.params["call_jaxpr"], operands)
        elif name in _SWITCHES:
            yield _Found(_SWITCHES[name](*operands), is_switch=True)
        else:
            yield from (_Found(operand, is_switch=False) for operand in operands if operand.dtype.kind == "f")


def _matters(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    reads_floats = any(_is_float(operand.aval) for operand in equation.invars)
    gives_floats = any(_is_float(result.aval) for result in equation.outvars)
    if name in _SEARCHES or name == "convert_element_type":
        return reads_floats and not gives_floats
    return reads_floats and (name in _SWITCHES or name in _CALLS)


def _is_float(array_type: object) -> bool:
    return jnp.issubdtype(getattr(array_type, "dtype", bool), jnp.floating)
