"""How far real nonlinear networks lie from `predict`: `python -m benchmarks.nonlinear_accuracy`.

The labels have no noise and the measure is `excess_error`, so nothing hides a gap. Finite widths come from `simulate`.
An infinite width is kernel regression with the network's exact kernel, fitted here in NumPy.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator

import jax
import numpy as np
import pandas as pd
from scipy import linalg, special

import jlc

DIM = 100
_RANKS = np.arange(1.0, DIM + 1)
SPREAD_OUT = {f"decay {decay:g}": (_RANKS**-decay, np.ones(DIM)) for decay in (0, 0.5, 0.75, 1)}
"""The inputs' eigenvalues, which are to be scaled to a mean of 1, and the teacher."""
SPIKED = {"spike": (np.where(_RANKS == 1, (DIM - 1) / 9, 1), np.where(_RANKS == 1, 10**0.5, 0))}
"""One direction holds a tenth of the variance and all of the teacher, so a row's norm depends on its label."""
DEPTHS = np.array([1, 2, 3])
RIDGES = np.array([0, 0.01])
SAMPLES = np.array([30, 60, 100, 300, 500])
TRIALS = {170: 60, 800: 12, np.inf: 8}
"""For each width."""
ACTIVATIONS = {"relu": (lambda y: np.maximum(y, 0), 2), "tanh": (np.tanh, 1), "erf": (special.erf, 1)}
"""Each with the variance of its weights."""
RATIOS = {"below 0.1": 0.1, "0.1 to 0.3": 0.3, "0.3 to 1": 1}

_TEST_ROWS = 300
_ORDERS = 32
_GRID = np.linspace(-9, 9, 721)
_WEIGHTS = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()
_HERMITE = np.polynomial.hermite_e.hermevander(_GRID, _ORDERS) / np.sqrt(special.factorial(np.arange(_ORDERS + 1)))


def next_kernel(activation: Callable[[np.ndarray], np.ndarray], covariance: np.ndarray) -> np.ndarray:
    """E[φ(y)·φ(y′)] = Σₖ cₖ·cₖ′·correlationᵏ (Mehler's formula), for each row's Hermite coefficients cₖ."""
    deviations = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(deviations, deviations)
    values = activation(np.outer(deviations, _GRID))
    kernel = np.zeros_like(covariance)
    for coefficients in ((values * _WEIGHTS) @ _HERMITE).T[::-1]:
        kernel *= correlation
        if np.abs(coefficients).max() > 1e-12:
            kernel += np.outer(coefficients, coefficients)
    np.fill_diagonal(kernel, values**2 @ _WEIGHTS)
    return kernel


def kernel_trial(random: np.random.Generator, eigenvalues: np.ndarray, teacher: np.ndarray, name: str) -> np.ndarray:
    """The excess errors at infinite width, by depth, ridge and sample count."""
    activation, scale = ACTIVATIONS[name]
    inputs = random.standard_normal((SAMPLES.max() + _TEST_ROWS, DIM)) * np.sqrt(eigenvalues / DIM)
    labels = inputs @ teacher
    kernel = inputs @ inputs.T
    errors = np.empty((DEPTHS.max(), RIDGES.size, SAMPLES.size))
    for depth, ridge, size in np.ndindex(errors.shape):
        if ridge == size == 0:
            kernel = next_kernel(activation, scale * kernel)
        p = SAMPLES[size]
        dual = linalg.solve(kernel[:p, :p] + RIDGES[ridge] * np.eye(p), labels[:p], assume_a="pos")
        errors[depth, ridge, size] = np.mean((kernel[-_TEST_ROWS:, :p] @ dual - labels[-_TEST_ROWS:]) ** 2)
    return errors[DEPTHS - 1]


def compare(name: str, inputs: str, width: float) -> pd.DataFrame:
    """A row for each depth, ridge and sample count."""
    eigenvalues, teacher = (SPREAD_OUT | SPIKED)[inputs]
    eigenvalues = eigenvalues / eigenvalues.mean()
    task = jlc.Task(DIM, jlc.Empirical(eigenvalues), teacher)
    layer = jlc.Layer(width, jlc.Isotropic(ACTIVATIONS[name][1]), DEPTHS[:, None, None], name)
    model = jlc.RandomFeatures([layer], RIDGES[:, None])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        theory = jlc.predict(task, model, SAMPLES)

    trials = TRIALS[width]
    if width < np.inf:
        result = jlc.simulate(jax.random.key(0), task, model, SAMPLES, trials=trials)
        mean = np.asarray(result.excess_error)
        standard_error = np.asarray(result.excess_error_se)
    else:
        random = np.random.default_rng(0)
        errors = np.array([kernel_trial(random, eigenvalues, teacher, name) for _ in range(trials)])
        mean = errors.mean(0)
        standard_error = errors.std(0, ddof=1) / np.sqrt(trials)

    predicted = np.asarray(theory.excess_error)
    columns = {"ratio": theory.equivalence_ratio, "gap": mean / predicted - 1, "se": standard_error / predicted}
    index = pd.MultiIndex.from_product([DEPTHS, RIDGES, SAMPLES], names=["depth", "ridge", "samples"])
    frame = pd.DataFrame({label: np.ravel(column) for label, column in columns.items()}, index).reset_index()
    return frame.assign(activation=name, inputs=inputs, width=width)


def table(cases: pd.DataFrame) -> Iterator[str]:
    """The least and the greatest gap in each range of the ratio, as Markdown."""
    yield f"| Activation | Ridge | {' | '.join(RATIOS)} |"
    yield "|---" * (2 + len(RATIOS)) + "|"
    cases = cases.assign(range=pd.cut(cases["ratio"], [0, *RATIOS.values()], labels=list(RATIOS)))
    for name in ACTIVATIONS:
        for ridge in RIDGES:
            gaps = cases[(cases["activation"] == name) & (cases["ridge"] == ridge)].groupby("range", observed=False)
            cells = [f"{100 * gap.min():+.0f} to {gap.max():+.0%}" if len(gap) else "" for _, gap in gaps["gap"]]
            yield f"| {name} | {ridge:g} | {' | '.join(cells)} |".replace("-", "−")


def report(title: str, family: Iterable[str]) -> None:
    cases = pd.concat(compare(name, inputs, width) for name in ACTIVATIONS for width in TRIALS for inputs in family)
    print(f"## {title}\n", *table(cases), sep="\n")
    trusted = cases[cases["ratio"] < 0.1]
    missed = trusted[~(trusted["gap"].abs() <= 0.15)]
    print(f"\nOf {len(trusted)} cases with a ratio below 0.1, {len(missed)} are more than 15% off.")
    print(f"Their median standard error is {trusted['se'].median():.1%}.\n")
    if len(missed):
        print(missed.round(3).to_string(index=False), end="\n\n")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    report("White and power-law inputs", SPREAD_OUT)
    report("A teacher along a spike", SPIKED)
