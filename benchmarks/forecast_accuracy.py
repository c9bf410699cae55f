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
from sklearn.kernel_approximation import Nystroem

import jlc
from benchmarks.forecast_truth import SHARES, real_fits, ridge_unit, rival

KINDS = ("squared error", "error rate", "balanced error rate", "gain")


def load(path: Path, options: argparse.Namespace) -> tuple[np.ndarray, np.ndarray]:
    with np.load(path) as file:
        X = file["X"].astype(float)
        y = file["y"]
    if options.standardize:
        X = (X - X.mean(0)) / X.std(0)
    if options.relu:
        X = np.maximum((X - X.mean(0)) @ np.random.default_rng(0).normal(size=(X.shape[1], options.relu)), 0)
    if options.nystroem:
        X = Nystroem(gamma=1 / X.var(0).sum(), n_components=options.nystroem, random_state=0).fit_transform(X)
    return X, (y[:, None] if y.dtype.kind == "f" else y[:, None] == np.unique(y)).astype(float)


def from_pilots(X: np.ndarray, y: np.ndarray, seeds: range, kernel: str | None, cached: Callable) -> np.ndarray:
    """Print the median misses over pilots, and return which intervals of each kind held the truth."""
    size = min(3000, round(0.95 * len(X)))
    # Near the whole table few rows are left to test on, so the truth needs many trials.
    trials = 200 if len(X) - size < 500 else 2 if kernel else 20
    results = []
    warned = 0
    for seed in seeds:
        rows = np.random.default_rng(seed).choice(len(X), size // 10, replace=False)
        targets = y[rows][:, y[rows].any(0)]
        pilot = jlc.Pilot(X[rows], targets, kernel=kernel)
        truth = cached(real_fits)(X, y, size, trials, pilot.gamma)
        gain = 1 - truth[0].min() / cached(real_fits)(X, y, size // 10, 40, pilot.gamma)[0].min()
        best = np.append(truth.min(1), gain)

        f = pilot.forecast(size)
        accuracies = [
            [f.accuracy, f.accuracy_upper, f.accuracy_lower],
            [f.balanced_accuracy, f.balanced_accuracy_upper, f.balanced_accuracy_lower],
        ]
        rates = 1 - np.array(accuracies, dtype=float)
        # Classes that a pilot lacks still count among the targets that the error is a mean over.
        scale = np.array([targets.shape[1] / y.shape[1], 1, 1, 1])
        said = np.array([[f.test_error, f.lower, f.upper], *rates, [f.gain, f.gain_lower, f.gain_upper]]).T * scale
        true = [np.interp(np.log(f.ridge / ridge_unit(X, pilot.gamma)), np.log(SHARES), curve) for curve in truth]
        of_rival = cached(rival)(X[rows], targets, size, pilot.gamma) * scale - best
        unit = 100 / np.array([best[0], 1, 1, 1])
        results.append([*(unit * (said - [*true, gain])), unit * of_rival, best])
        warned += any(note.startswith("Warning") for note in f.notes)

    miss, lower, upper, rivals, best = np.transpose(results, (1, 2, 0))
    held = np.where(np.isnan(miss), np.nan, (lower <= 0) & (upper >= 0))
    print(f"  {size // 10} to {size} rows; {warned} of {len(seeds)} pilots warned")
    for i in np.flatnonzero(~np.isnan(miss).all(1)):
        print(
            f"    {KINDS[i]}, truly {np.median(best[i]):.3g}: median miss {np.nanmedian(abs(miss[i])):.1f}"
            f"{' points' if i else '%'} (bias {np.nanmedian(miss[i]):+.1f}, {(miss[i] > 0).sum()} too high), "
            f"power law {np.median(abs(rivals[i])):.1f}, intervals of ±{np.nanmedian(upper[i] - lower[i]) / 2:.1f} "
            f"hold {np.nansum(held[i]):.0f} of {np.isfinite(held[i]).sum()}"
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
    parser.add_argument("--nystroem", type=int, default=0, help="or by this many Nyström features of an RBF kernel")
    parser.add_argument("--kernel", choices=["rbf"], help="forecast kernel ridge regression")
    parser.add_argument("--standardize", action="store_true", help="scale the columns of the whole table first")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the real fits between runs")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    held, cached = [], joblib.Memory(options.cache, verbose=0).cache
    for path in options.files:
        X, y = load(path, options)
        print(f"{path.stem}: {X.shape[0]} × {X.shape[1]}", flush=True)
        if options.trials:
            from_all_rows(X, y, options.trials)
        if options.pilots:
            seeds = range(options.first, options.first + options.pilots)
            held.append(from_pilots(X, y, seeds, options.kernel, cached))
    for kind, outcomes in zip(KINDS, np.hstack(held), strict=True) if held else ():
        if count := np.isfinite(outcomes).sum():
            print(f"Intervals of the {kind} held the truth in {np.nansum(outcomes):.0f} of {count}.")


if __name__ == "__main__":
    main()
