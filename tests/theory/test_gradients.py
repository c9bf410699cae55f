"""`jax.grad` against finite differences, in every number that any constructor takes.

A case is a tree of calls. Each seed scales all its numbers at random, and leaves zeros as they are.
"""

import inspect
from dataclasses import dataclass, field
from functools import cache, partial, update_wrapper

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiers import exhaustive_except

import jlc
from jlc import (
    SGD,
    Empirical,
    GradientFlow,
    Huber,
    Isotropic,
    Layer,
    LearnedFeatures,
    Linear,
    PowerLaw,
    RandomFeatures,
    Shift,
    Task,
)

SEEDS = range(4)
STEP = 1e-3
"""Relative to each number, or to `SMALL` if that is more. So even the least eigenvalue moves the error."""
SMALL = 1e-3
ONE_SIDED = np.array([-25, 48, -36, 16, -3]) / 12
"""The weights of a fourth-order forward difference, which is valid at a zero too."""


@jax.tree_util.register_dataclass
@dataclass
class Call:
    """A call to be made, with its numbers as leaves."""

    function: object = field(metadata={"static": True})
    arguments: dict


def call(function, /, **arguments):
    return Call(function, arguments)


def is_call(node):
    return isinstance(node, Call)


def evaluate(tree):
    def make(node):
        return node.function(**evaluate(node.arguments)) if is_call(node) else node

    return jax.tree.map(make, tree, is_leaf=is_call)


class Leaky(eqx.Module):
    slope: jax.Array

    def __call__(self, x):
        return jnp.where(x > 0, x, self.slope * x)


class Exponential(eqx.Module):
    """A kernel, or a schedule."""

    rate: jax.Array

    def __call__(self, t):
        return jnp.exp(self.rate * t)


def covariance(seed, size=3):
    factor = np.random.default_rng(seed).normal(size=(size, 3 * size))
    return factor @ factor.T / (3 * size) + np.eye(size)


STEEP = np.array([1, 1e-2, 1e-5, 1e-9, 1e-13, 0])
FALLING = np.array([1.0, 0.8, 0.6, 0.5, 0.4, 0.3])
COUNTS = np.array([10.0, 20, 30, 10, 20, 10])


def case(task, model, n_samples):
    if n_samples == np.inf:
        return call(update_wrapper(partial(jlc.predict, n_samples=np.inf), jlc.predict), task=task, model=model)
    return call(jlc.predict, task=task, model=model, n_samples=n_samples)


CASES = {
    "power laws and a shift": case(
        call(
            Task,
            dim=100.0,
            spectrum=call(Isotropic, scale=1.5),
            teacher=0.8,
            noise_variance=0.2,
            test=call(Shift, covariance=2.0, teacher=1.1, noise_variance=0.3),
        ),
        call(
            RandomFeatures,
            layers=[call(Layer, width=150.0, spectrum=call(PowerLaw, decay=2.5, scale=0.5), depth=1.5)],
            ridge=0.1,
            prior_variance=2.0,
        ),
        60.0,
    ),
    "a steep list with a zero": case(
        call(
            Task,
            dim=100.0,
            spectrum=call(Empirical, values=STEEP, multiplicities=COUNTS),
            teacher=FALLING,
            noise_variance=0.1,
            test=call(Shift, covariance=FALLING, teacher=FALLING[::-1]),
        ),
        call(
            RandomFeatures,
            layers=[call(Layer, width=300.0, spectrum=call(Empirical, values=STEEP, multiplicities=COUNTS))],
            ridge=0.01,
        ),
        40.0,
    ),
    "a steep kernel with power on a zero": case(
        call(
            Task.from_kernel,
            eigenvalues=STEEP,
            target_power=FALLING / 100,
            noise_variance=0.1,
            multiplicities=COUNTS,
            test=call(Shift, teacher=FALLING[::-1] / 100, noise_variance=0.2),
        ),
        call(Linear, ridge=0.1, prior_variance=2.0),
        40.0,
    ),
    "matrices": case(
        call(
            Task.from_covariance,
            covariance=covariance(0),
            teacher=FALLING[:3],
            noise_variance=0.1,
            weight_covariance=covariance(1),
            test=call(Shift, covariance=covariance(2), teacher=FALLING[3:]),
        ),
        call(
            RandomFeatures,
            layers=[
                call(
                    Layer,
                    width=5.0,
                    spectrum=call(
                        Empirical.from_covariance, covariance=covariance(3), next_input_covariance=covariance(4)
                    ),
                )
            ],
            ridge=0.1,
        ),
        2.0,
    ),
    "learned features and a link": case(
        call(Task.with_link, self=call(Task, dim=100.0, teacher=1.0), function=call(Leaky, slope=0.3)),
        call(LearnedFeatures, layers=[call(Layer, width=80.0, depth=1.5), 120.0], ridge=0.1, prior_variance=2.0),
        50.0,
    ),
    "a nonlinear layer": case(
        call(Task, dim=1000.0, spectrum=call(Isotropic, scale=1.2), teacher=0.9, noise_variance=0.1),
        call(
            RandomFeatures,
            layers=[call(Layer, width=800.0, spectrum=call(Isotropic, scale=1.3), activation=call(Leaky, slope=0.3))],
            ridge=0.05,
            prior_variance=2.0,
        ),
        500.0,
    ),
    "flow on a steep power law": case(
        call(
            Task.from_power_law,
            decay=4.0,
            target_decay=2.0,
            noise_variance=0.01,
            dim=1000.5,
            test=call(Shift, noise_variance=0.1),
        ),
        call(Linear, ridge=0.01, training=call(GradientFlow, time=300.0)),
        50.0,
    ),
    "batches on a steep kernel with power on a zero": case(
        call(Task.from_kernel, eigenvalues=STEEP, target_power=FALLING / 100, multiplicities=COUNTS),
        call(
            RandomFeatures,
            layers=[60.0],
            ridge=0.1,
            training=call(SGD, steps=200.0, learning_rate=0.05, batch_size=4.0),
        ),
        40.0,
    ),
    "Huber's loss, classes and outliers": case(
        call(
            Task.binary,
            self=call(
                Task.with_outliers,
                self=call(Task, dim=100.0, teacher=1.0, noise_variance=0.1),
                share=0.1,
                variance=5.0,
            ),
            threshold=0.3,
        ),
        call(RandomFeatures, layers=[150.0], ridge=0.1, loss=call(Huber, delta=0.5)),
        200.0,
    ),
    "clusters": case(
        call(Task.from_clusters, covariance=FALLING, mean=FALLING / 2, share=0.3),
        call(Linear, ridge=1.0, loss=call(Huber, delta=0.5)),
        20.0,
    ),
    "a kernel on the sphere": case(
        call(
            update_wrapper(partial(Task.from_sphere, dim=20), Task.from_sphere),
            kernel=call(Exponential, rate=0.7),
            target_power=FALLING[:3],
            noise_variance=0.1,
        ),
        call(Linear, ridge=0.1),
        100.0,
    ),
    "momentum and a schedule": case(
        call(Task, dim=100.0, teacher=1.0, noise_variance=0.1),
        call(
            Linear,
            training=call(
                SGD,
                steps=2000.0,
                learning_rate=0.05,
                batch_size=4.0,
                momentum=0.7,
                schedule=call(Exponential, rate=-2.0),
                total_steps=4000.0,
            ),
        ),
        np.inf,
    ),
}
ACCURACY = {"momentum and a schedule": 1e-2}
"""Of the solvers that do not aim for full precision."""
WITHOUT_DERIVATIVES = {
    # It is estimated on the host.
    ("Task.from_data", "X"),
    ("Task.from_data", "y"),
    ("Task.from_data", "kernel"),
    ("Task.from_data", "gamma"),
    # It is refused.
    ("LearnedFeatures", "training"),
    ("LearnedFeatures", "loss"),
    ("LearnedFeatures", "intercept"),
    # It is true or false, or a whole number.
    ("Linear", "intercept"),
    ("RandomFeatures", "intercept"),
    ("Task.from_sphere", "dim"),
    # It only copies a task.
    ("Task.compress", "self"),
}
BASE_CLASSES = ("Model", "Spectrum")


def constructors():
    """Each public class of `jlc.problem` that can be built, and its methods that give another."""
    for name in jlc.__all__:
        kind = getattr(jlc, name)
        if not inspect.isclass(kind) or not kind.__module__.startswith("jlc.problem") or name in BASE_CLASSES:
            continue
        yield kind
        for method_name, method in vars(kind).items():
            function = getattr(method, "__func__", method)
            is_public = inspect.isfunction(function) and not method_name.startswith("_")
            if is_public and inspect.signature(function).return_annotation == name:
                yield function


def varied_arguments(tree):
    for node in filter(is_call, jax.tree.leaves(tree, is_leaf=is_call)):
        yield from ((node.function.__qualname__, name) for name in node.arguments)
        yield from varied_arguments(node.arguments)


def test_every_argument_of_every_constructor_is_varied():
    arguments = set()
    for function in constructors():
        names = inspect.signature(function.__init__ if inspect.isclass(function) else function).parameters
        arguments |= {
            (function.__qualname__, name) for name in names if name != "self" or not inspect.isclass(function)
        }
    assert {("Task.from_kernel", "target_power"), ("SGD", "batch_size")} <= arguments
    assert arguments - set(varied_arguments(CASES)) == WITHOUT_DERIVATIVES


@cache
def program(name):
    """The names of a case's numbers, their values, and a function that gives a mix of its errors with the gradient."""
    labels = [
        jax.tree_util.keystr(path).replace(".arguments", "") + str(list(index))
        for path, leaf in jax.tree.leaves_with_path(CASES[name])
        for index in np.ndindex(np.shape(leaf))
    ]
    leaves, structure = jax.tree.flatten(CASES[name])
    ends = np.cumsum([np.size(leaf) for leaf in leaves])

    def error(x):
        parts = [part.reshape(np.shape(leaf)) for part, leaf in zip(jnp.split(x, ends[:-1]), leaves, strict=True)]
        result = evaluate(structure.unflatten(parts))
        if result.error_rate is not None:
            return result.error_rate + 0.7 * result.test_loss
        # The excess error itself jumps as an eigenvalue with power leaves 0, where that power counts as noise.
        posterior = 0 if result.gibbs_error is None else result.gibbs_error - result.excess_error
        return result.test_error + 0.7 * result.train_error + 0.3 * posterior

    return labels, np.concatenate(leaves, axis=None), jax.jit(jax.value_and_grad(error))


@cache
def differences(name, seed):
    """A random point, the scale of each of its numbers, and the error's slopes in float64."""
    _, start, differentiate = program(name)
    point = start * np.random.default_rng(seed).uniform(0.85, 1.15, start.size)
    scales = np.maximum(np.abs(point), SMALL)
    slopes = [
        ONE_SIDED @ [differentiate(point + k * move)[0] for k in range(ONE_SIDED.size)] / move.sum()
        for move in np.diag(STEP * scales)
    ]
    return point, scales, np.array(slopes)


@pytest.mark.slow
@pytest.mark.parametrize(("x64", "tolerance"), [(True, 1e-6), (False, 1e-2)], ids=["float64", "float32"])
@pytest.mark.parametrize("name", exhaustive_except(CASES, "power laws and a shift"))
def test_gradients_match_finite_differences(name, x64, tolerance):
    labels, _, differentiate = program(name)
    wrong = []
    for seed in SEEDS:
        point, scales, expected = differences(name, seed)
        with jax.enable_x64(x64):
            value, found = map(np.asarray, differentiate(point))
        # A slope may be off by the tolerance's share of itself, or of one that moves the error by 1%.
        allowed = max(tolerance, ACCURACY.get(name, 0)) * (np.abs(expected) + 0.01 * value / scales)
        for index in np.flatnonzero(~(np.abs(found - expected) <= allowed)):
            wrong.append(f"seed {seed}, {labels[index]}: {found[index]:.8g}, not {expected[index]:.8g}")
    assert not wrong, "\n".join(wrong)
