"""How close forecasts come to real fits.

    python benchmarks/forecast_accuracy.py optdigits.npz dna_splice.npz

Each file holds `X` and `y`. A `y` of whole numbers is taken as class codes, and made one-hot.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
from scipy import optimize

import jlc

RIDGES = np.array([[1], [0.03]])
"""As shares of the total feature variance."""
KEY = jax.random.key(0)


def load(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with np.load(path) as file:
        X, y = file["X"].astype(float), file["y"]
    if y.dtype.kind in "iu" and y.ndim == 1:
        y = (y[:, None] == np.unique(y)).astype(float)
    return X, y


def from_all_rows(X: np.ndarray, y: np.ndarray, trials: int) -> None:
    """The worst relative gap, from 100 samples to half the rows."""
    ridges, sizes = RIDGES * X.var(0).sum(), np.geomspace(100, len(X) // 2, 6).round()
    for model in jlc.Linear(ridges), jlc.RandomFeatures([X.shape[1] // 2], ridges):
        forecast = jlc.forecast(KEY, X, y, model, sizes)
        gaps = np.abs(forecast.test_error / jlc.measure(KEY, X, y, model, sizes, trials=trials).test_error - 1).max(1)
        warned = any(note.startswith("Warning") for note in forecast.notes)
        print(f"  all rows, {type(model).__name__}: worst gap {gaps[0]:.1%} and {gaps[1]:.1%}", "(warned)" * warned)


def power_law(sizes: np.ndarray, errors: np.ndarray, size: int) -> float:
    """The least-squares fit of a·p⁻ᵇ + c, with a, b and c not negative, at `size`."""
    fits = []
    for b in np.geomspace(0.02, 4, 200):
        (a, c), misfit = optimize.nnls(np.column_stack([(sizes / sizes[0]) ** -b, np.ones(len(sizes))]), errors)
        fits.append((misfit, a * (size / sizes[0]) ** -b + c))
    return min(fits)[1]


def from_pilots(X: np.ndarray, y: np.ndarray, pilots: int, rows: int, size: int) -> list[bool]:
    """Print the median errors over pilots, and return whether each interval held the truth."""
    model = jlc.Linear(RIDGES * X.var(0).sum())
    # Near the whole table few rows are left to test on, so the truth needs many trials.
    truth = jlc.measure(KEY, X, y, model, [size], trials=200 if len(X) - size < 1000 else 40).test_error[:, 0]
    inside, results = np.linspace(0.1 * rows, 0.8 * rows, 8).round(), []
    for seed in range(pilots):
        pilot = np.random.default_rng(seed).choice(len(X), rows, replace=False)
        forecast = jlc.forecast(KEY, X[pilot], y[pilot], model, [size])
        curves = jlc.measure(KEY, X[pilot], y[pilot], model, inside).test_error
        baseline = [power_law(inside, curve, size) for curve in curves]
        results.append([forecast.test_error[:, 0], forecast.lower[:, 0], forecast.upper[:, 0], baseline] / truth)
    point, lower, upper, baseline = np.transpose(results, (1, 2, 0))
    held = (lower <= 1) & (upper >= 1)
    for i, share in enumerate(RIDGES[:, 0]):
        print(
            f"  {rows} to {size} rows, ridge {share:g}: median error {np.median(abs(point[i] - 1)):.1%} "
            f"(bias {np.median(point[i] - 1):+.1%}), power law {np.median(abs(baseline[i] - 1)):.1%}, "
            f"intervals of ±{np.median(upper[i] - lower[i]) / 2:.0%} hold {held[i].mean():.0%}"
        )
    return held.ravel().tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--pilots", type=int, default=40)
    parser.add_argument("--trials", type=int, default=100, help="fits for each point of a curve; 0 skips the curves")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    held = []
    for path in options.files:
        X, y = load(path)
        print(f"{path.stem}: {X.shape[0]} × {X.shape[1]}", flush=True)
        if options.trials:
            from_all_rows(X, y, options.trials)
        if options.pilots:
            size = min(3000, round(0.95 * len(X)))
            held += from_pilots(X, y, options.pilots, size // 10, size)
    if held:
        print(f"Intervals held the truth in {np.mean(held):.0%} of {len(held)} forecasts.")


if __name__ == "__main__":
    main()
