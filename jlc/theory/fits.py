"""One point, solved by whichever method its model needs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlc.theory.equation import Equation, Solution, solve
from jlc.theory.errors import Errors, errors
from jlc.theory.learned import solve_learned
from jlc.theory.limits import finish, infinite_variances, is_steep, with_steep_ridge, within_reach
from jlc.theory.nonlinear.equivalence import within_range
from jlc.theory.nonlinear.fit import NonlinearFit, fit_nonlinear
from jlc.theory.shift import shifted
from jlc.theory.status import Status
from jlc.theory.system import System
from jlc.theory.training.errors import training_errors
from jlc.theory.validity import conclude


class Fit(NamedTuple):
    """The solved problem at one point."""

    system: System
    solution: Solution
    scale: Array
    errors: Errors
    status: Array
    nonlinear: NonlinearFit | None = None

    def report(self, value: Array, infinite: Array | bool = False) -> Array:
        return finish(value, is_steep(self.solution), self.status, infinite)

    def metric(self, name: str) -> Array:
        excess, train, spread, diverges = self.errors
        if name == "train_error":
            return self.report(train)
        if name == "gibbs_error":
            infinite = diverges | infinite_variances(self.solution)[1]
            return self.report(excess + self.system.prior_variance * self.scale * spread, infinite)
        return self.report(excess + self.system.noise_floor if name == "test_error" else excess, diverges)


def solve_point(system: System, status: Array) -> Fit:
    """For a converged fit of a sanitised system, which has this `status` so far."""
    if system.chain is not None:
        fit = fit_nonlinear(system)
        return Fit(
            system, fit.solution, jnp.ones(()), fit.errors, conclude(within_range(system, status), fit.converged), fit
        )
    if system.learned:
        solution, scale, found = solve_learned(system)
    else:
        solution, scale, found = solve(Equation.of(system)), jnp.ones(()), jnp.array(True)
    own = errors(system, solution)
    if system.shift is not None:
        own = shifted(system, system.shift, solution, own)
    converged = solution.converged & (found | own.diverges) & jnp.isfinite(own.excess) & within_reach(system, solution)
    return Fit(system, solution, scale, own, conclude(status, converged))


@jax.jit(static_argnums=1)
def metric_point(system: System, name: str) -> tuple[Array, Array]:
    """One error and the `Status`, for a system that is known to be valid. This is half the code of a prediction."""
    if system.training is not None:
        if name == "gibbs_error":
            raise ValueError("gibbs_error needs a posterior, which a model with a training lacks: use excess_error")
        trained = training_errors(system, jnp.array(Status.OK))
        return getattr(trained, name), trained.status
    fit = solve_point(with_steep_ridge(system), jnp.array(Status.OK))
    return fit.metric(name), fit.status
