"""How close forecasts come to real fits.

    python -m benchmarks.forecast_accuracy optdigits.npz dna_splice.npz

Each file holds `X` and `y`. A `y` of text or whole numbers is taken as classes.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import jax
import joblib
import numpy as np
from scipy import optimize

import jlc

SHARES = 10 ** np.arange(-7, 3.01, 0.2)
"""The ridges of the real fits, as shares of the total feature variance."""
KINDS = ("squared error", "error rate", "balanced error rate", "gain")


def load(path: Path, relu: int) -> tuple[np.ndarray, np.ndarray]:
    with np.load(path) as file:
        X, y = file["X"].astype(float), file["y"]
    if relu:
        X = np.maximum((X - X.mean(0)) @ np.random.default_rng(0).normal(size=(X.shape[1], relu)), 0)
    return X, (y[:, None] if y.dtype.kind == "f" else y[:, None] == np.unique(y)).astype(float)


def real_fits(X: np.ndarray, y: np.ndarray, size: int, trials: int) -> np.ndarray:
    """The mean squared error, error rate and balanced error rate on unseen rows, at each ridge. It uses none of jlc."""
    ridges, copies = SHARES * X.var(0).sum(), np.unique(X, axis=0, return_inverse=True)[1].ravel()
    losses, tested = np.zeros((2, len(ridges), y.shape[1])), np.zeros(y.shape[1])
    for trial in range(trials):
        train, test = np.split(np.random.default_rng(trial).permutation(len(X)), [size])
        test = test[~np.isin(copies[test], copies[train])][:2000]
        mean, offset, labels = X[train].mean(0), y[train].mean(0), y[test].argmax(1)
        left, singular, right = np.linalg.svd(X[train] - mean, full_matrices=False)
        inputs, projections = (X[test] - mean) @ right.T, left.T @ (y[train] - offset)
        tested += np.bincount(labels, minlength=y.shape[1])
        for i, ridge in enumerate(ridges):
            scores = inputs @ (projections * (singular / (singular**2 + ridge))[:, None]) + offset
            for kind, loss in enumerate([((scores - y[test]) ** 2).mean(1), scores.argmax(1) != labels]):
                losses[kind, i] += np.bincount(labels, loss, y.shape[1])
    return np.vstack([losses.sum(2) / tested.sum(), (losses[1][:, tested > 0] / tested[tested > 0]).mean(1)])


def power_law(sizes: np.ndarray, errors: np.ndarray, size: int) -> float:
    """The fit of a·n⁻ᵇ + c by least squares with weights n², and with no negative constant, at `size`."""
    fits = []
    for b in np.geomspace(0.02, 4, 200):
        terms = np.column_stack([(sizes / sizes[0]) ** -b, np.ones(len(sizes))])
        (a, c), misfit = optimize.nnls(terms * sizes[:, None], errors * sizes)
        fits.append((misfit, a * (size / sizes[0]) ** -b + c))
    return min(fits)[1]


def rival(X: np.ndarray, y: np.ndarray, size: int) -> np.ndarray:
    """Each kind of error, by a power law through the pilot's own curve with the ridge tuned at each size."""
    sizes = np.linspace(0.1 * len(X), 0.8 * len(X), 8).round().astype(int)
    curves = np.array([real_fits(X, y, n, 10).min(1) for n in sizes]).T
    errors = [power_law(sizes, curve, size) for curve in curves]
    return np.array([*errors, 1 - errors[0] / power_law(sizes, curves[0], len(X))])


def from_pilots(X: np.ndarray, y: np.ndarray, seeds: range, cached: Callable) -> np.ndarray:
    """Print the median misses over pilots, and return which intervals of each kind held the truth."""
    size = min(3000, round(0.95 * len(X)))
    # Near the whole table few rows are left to test on, so the truth needs many trials.
    truth = cached(real_fits)(X, y, size, 200 if len(X) - size < 1000 else 20)
    gain = 1 - truth[0].min() / cached(real_fits)(X, y, size // 10, 40)[0].min()
    best, results, warned = np.append(truth.min(1), gain), [], 0
    for seed in seeds:
        rows = np.random.default_rng(seed).choice(len(X), size // 10, replace=False)
        pilot = X[rows], y[rows][:, y[rows].any(0)]
        # Classes that a pilot lacks still count among the targets that the error is a mean over.
        scale = np.array([pilot[1].shape[1] / y.shape[1], 1, 1, 1])
        f = jlc.Pilot(*pilot).forecast(size)
        accuracies = [
            [f.accuracy, f.accuracy_upper, f.accuracy_lower],
            [f.balanced_accuracy, f.balanced_accuracy_upper, f.balanced_accuracy_lower],
        ]
        rates = 1 - np.array(accuracies, dtype=float)
        said = np.array([[f.test_error, f.lower, f.upper], *rates, [f.gain, f.gain_lower, f.gain_upper]]).T * scale
        true = [np.interp(np.log(f.ridge / X.var(0).sum()), np.log(SHARES), curve) for curve in truth]
        results.append([*(said - [*true, gain]), cached(rival)(*pilot, size) * scale - best])
        warned += any(note.startswith("Warning") for note in f.notes)

    miss, lower, upper, rivals = np.transpose(results, (1, 2, 0))
    held = np.where(np.isnan(miss), np.nan, (lower <= 0) & (upper >= 0))
    print(f"  {size // 10} to {size} rows; {warned} of {len(seeds)} pilots warned")
    for i in np.flatnonzero(~np.isnan(miss).all(1)):
        unit = 100 / (1 if i else best[0])
        print(
            f"    {KINDS[i]}, truly {best[i]:.3g}: median miss {np.nanmedian(abs(miss[i])) * unit:.1f}"
            f"{' points' if i else '%'} (bias {np.nanmedian(miss[i]) * unit:+.1f}), "
            f"power law {np.median(abs(rivals[i])) * unit:.1f}, intervals of "
            f"±{np.nanmedian(upper[i] - lower[i]) / 2 * unit:.1f} hold {np.nansum(held[i]):.0f} "
            f"of {np.isfinite(held[i]).sum()}"
        )
    return held


def from_all_rows(X: np.ndarray, y: np.ndarray, trials: int) -> None:
    """The worst relative gap, from 100 samples to half the rows."""
    pilot, sizes = jlc.Pilot(X, y), np.geomspace(100, len(X) // 2, 6).round()
    ridges = np.array([[1], [0.03]]) * X.var(0).sum()
    for model in jlc.Linear(ridges), jlc.RandomFeatures([X.shape[1] // 2], ridges):
        forecast, real = pilot.forecast(sizes, model), jlc.measure(jax.random.key(0), X, y, model, sizes, trials=trials)
        gaps = np.abs(forecast.test_error / real.test_error - 1).max(1)
        warned = any(note.startswith("Warning") for note in forecast.notes)
        print(f"  all rows, {type(model).__name__}: worst gap {gaps[0]:.1%} and {gaps[1]:.1%}", "(warned)" * warned)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--pilots", type=int, default=20)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first pilot")
    parser.add_argument("--trials", type=int, default=40, help="fits for each point of a curve; 0 skips the curves")
    parser.add_argument("--relu", type=int, default=0, help="replace the columns by this many random ReLU features")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the real fits between runs")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    held, cached = [], joblib.Memory(options.cache, verbose=0).cache
    for path in options.files:
        X, y = load(path, options.relu)
        print(f"{path.stem}: {X.shape[0]} × {X.shape[1]}", flush=True)
        if options.trials:
            from_all_rows(X, y, options.trials)
        if options.pilots:
            held.append(from_pilots(X, y, range(options.first, options.first + options.pilots), cached))
    for kind, outcomes in zip(KINDS, np.hstack(held), strict=True) if held else ():
        print(f"Intervals of the {kind} held the truth in {np.nansum(outcomes):.0f} of {np.isfinite(outcomes).sum()}.")


if __name__ == "__main__":
    main()
