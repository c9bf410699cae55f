"""`measure`: real ridge fits on random subsets of the rows. It knows nothing of the theory."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import jax
import numpy as np
from numpy.typing import ArrayLike

from jlc.estimation.choices import prepared
from jlc.estimation.dependence import Fold, Structure
from jlc.estimation.fits import from_features, predictions
from jlc.estimation.kernels import checked_kernel
from jlc.estimation.rows import Rows, checked_rows
from jlc.numerics.arrays import Floats, in_float64, is_concrete
from jlc.numerics.records import Record, core_ndims
from jlc.problem.activations import ScalarFunction, as_program, elementwise
from jlc.problem.checks import count, counts, random_key
from jlc.problem.models import Layer, LearnedFeatures, Model, problem_shape
from jlc.problem.tasks import Task
from jlc.runtime.calls import run
from jlc.runtime.hardware import host_memory, require_memory
from jlc.simulation.network import Units

_MOST_TEST_ROWS = 10_000
_BLOCK = 1 << 16
FeatureMap = Callable[[np.ndarray], np.ndarray]


class Measurement(Record):
    """The mean squared error on rows that a fit did not see, averaged over trials and targets."""

    test_error: np.ndarray
    test_error_se: np.ndarray
    """The standard error over trials. It leaves out the luck of the table itself."""


def measure(
    key: jax.Array,
    X: ArrayLike,
    y: ArrayLike,
    model: Model,
    n_samples: ArrayLike,
    *,
    trials: int = 20,
    kernel: str | None = None,
    gamma: float | None = None,
) -> Measurement:
    """Fit `model`, with an intercept, to `trials` random subsets of `n_samples` rows, and test on the others.

    `ridge` is scikit-learn's `alpha`, and random layers are drawn anew in each trial. Sizes and the
    model's numbers broadcast, and must be concrete. A copy of a training row is never a test row.
    A unit of a first nonlinear layer computes φ(x·u), for a centred row x and weights u of the layer's variance.
    `kernel` and `gamma` are as for `Pilot`, and go with a `Linear` model.

    >>> X = np.random.default_rng(0).normal(size=(50, 3))
    >>> bool(measure(jax.random.key(0), X, X @ [1, 2, 3] + 7, jlc.Linear(), 10).test_error < 1e-20)
    True
    """
    seed = seed_of(key)
    given = checked_rows(X, y)
    rows, _ = prepared(given, checked_kernel(kernel, gamma, given.X), standardize=False)
    return measure_rows(seed, rows, model, n_samples, trials)


def seed_of(key: jax.Array) -> list[int]:
    """A seed for NumPy, which draws the subsets and the layers."""
    key = random_key(key)
    if not is_concrete(key):
        raise TypeError("real fits run on the host, so key cannot be traced: call this outside jit and vmap")
    return np.asarray(jax.random.key_data(key)).tolist()


def measure_rows(
    seed: list[int], rows: Rows, model: Model, n_samples: ArrayLike, trials: int, structure: Structure | None = None
) -> Measurement:
    """`measure`, for rows that have been checked."""
    sizes = counts("n_samples", n_samples)
    trials = count("trials", trials)
    shape = problem_shape(Task(1), model, n_samples=sizes)
    model._require_converged("measure")
    if not is_concrete(model):
        raise TypeError("measure makes real fits, so model cannot be traced: call it outside jit and vmap")
    if isinstance(model, LearnedFeatures) and np.any(model.ridge > 0):
        raise ValueError(
            f"measure fits LearnedFeatures at ridge 0 only, got ridge {np.max(model.ridge):g}: "
            "use Linear or RandomFeatures, or predict with Task.from_data"
        )
    if rows.kernel is not None:
        if model.layers:
            raise ValueError(f"measure fits a kernel with Linear only, got {type(model).__name__}")
        largest = float(sizes.max(initial=0))
        needed = 24 * largest * (largest + _MOST_TEST_ROWS)
        require_memory(needed, host_memory(), "a kernel fit", "use fewer samples, or a forecast")
    if (sizes >= len(rows.X)).any():
        raise ValueError(
            f"n_samples must be below the {len(rows.X)} rows of X, to leave some for testing, got {sizes.max()}: "
            "use forecast for larger sizes"
        )

    # Points with the same layers share their features, and those of the same size share a Gram matrix too.
    stacks: dict[bytes, list[Units]] = {}
    points: dict[bytes, dict[int, list[tuple[int, ...]]]] = defaultdict(lambda: defaultdict(list))
    for index in np.ndindex(shape):
        # Without a ridge, the posterior mean of learned features is the linear model's fit.
        layers = [] if isinstance(model, LearnedFeatures) else list(model_at(model, shape, index).layers)
        label = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(layers))
        if label not in stacks:
            stacks[label] = _listed_layers(rows.X.shape[1], layers)
        points[label][int(np.broadcast_to(sizes, shape)[index])].append(index)

    errors = np.empty((trials, *shape))
    ridges = np.broadcast_to(model.ridge, shape)
    for trial in range(trials):
        order = np.random.default_rng([*seed, trial, 0]).permutation(len(rows.X))
        for label, layers in stacks.items():
            features = (
                _feature_map(np.random.default_rng([*seed, trial, 1]), rows.X.shape[1], layers) if layers else None
            )
            for size, indices in points[label].items():
                if structure is None:
                    fold = _split(rows, order, size)
                else:
                    fold = structure.draw(size, np.random.default_rng([*seed, trial, 0]))
                found = _test_errors(rows, fold, features, [ridges[index] for index in indices])
                for index, error in zip(indices, found, strict=True):
                    errors[trial, *index] = error
    spread = errors.std(0, ddof=1) if trials > 1 else np.full(shape, np.nan)
    return Measurement(np.asarray(errors.mean(0)), np.asarray(spread / np.sqrt(trials)))


def model_at(model: Model, shape: tuple[int, ...], index: tuple[int | np.ndarray, ...]) -> Model:
    """The model at an index into the shape that its numbers broadcast to."""
    leaves, structure = jax.tree.flatten(model)
    picked = [
        leaf if ndim is None else np.broadcast_to(leaf, shape)[index]
        for leaf, ndim in zip(leaves, core_ndims(model), strict=True)
    ]
    return structure.unflatten(picked)


def _feature_map(random: np.random.Generator, columns: int, layers: Sequence[Units]) -> FeatureMap:
    """From centred rows to the last layer's outputs. Linear layers are multiplied out, as there may be many rows."""
    nonlinear: list[tuple[np.ndarray, Units]] = []
    product = None
    for units in layers:
        width = units.deviations.size
        for _ in range(units.depth):
            inputs = columns if product is None else product.shape[1]
            weights = np.asarray(units.weights(random.standard_normal((width, inputs)).T))
            if width > inputs and units.activation is None:
                # Only weights·weightsᵀ matters to what follows, so a wide matrix can be cut down to a square.
                weights = np.asarray(np.linalg.qr(weights.T, mode="r")).T
            product = weights if product is None else product @ weights
            if units.activation is not None:
                nonlinear.append((product, units))
                product = None
                columns = width

    def features(X: np.ndarray) -> np.ndarray:
        for weights, units in nonlinear:
            X = np.asarray(units.outputs(X @ weights, _activate))
        return X if product is None else X @ product

    return features


def _listed_layers(columns: int, layers: Sequence[Layer]) -> list[Units]:
    """The simulator's units for each layer that is present, if their matrices fit in memory."""
    listed = []
    kept_bytes = 0.0
    for layer in layers:
        width = int(counts("width", layer.width))
        depth = int(counts("depth", layer.depth, least=0))
        if depth == 0:
            continue
        if layer.activation is not None:
            kept_bytes += 8.0 * width * (columns + (depth - 1) * width + 3 * _MOST_TEST_ROWS)
        advice = "use a narrower one" if kept_bytes else "use forecast instead"
        require_memory(24.0 * columns * width + kept_bytes, host_memory(), f"a layer of width {width}", advice)
        if layer.activation is None:
            program = None
        else:
            with in_float64():
                program = as_program(layer.activation)
            columns = width
        variances = np.asarray(layer.spectrum.eigenvalues(width), dtype=float) / width
        listed.append(Units.of(variances, np.array(width), np.array(depth), program))
    return listed


def _activate(program: ScalarFunction, fields: Floats) -> np.ndarray:
    """In blocks of one size, which compile once."""
    blocks = np.pad(fields.ravel(), (0, -fields.size % _BLOCK), mode="edge").reshape(-1, _BLOCK)
    with in_float64():
        values = np.concatenate([np.asarray(run(elementwise, program, block)) for block in blocks])
    if not np.isfinite(values).all():
        raise ValueError("the activation is not finite on these rows: rescale X, or lower the layer's scale")
    return values[: fields.size].reshape(fields.shape)


def _split(rows: Rows, order: np.ndarray, size: int) -> Fold:
    train = order[:size]
    rest = order[size:]
    test = rest[~np.isin(rows.original[rest], rows.original[train])]
    if len(test):
        return train, test
    # Hold out one row with all of its copies, as otherwise every row would have been seen.
    held = rows.original[order] == rows.original[order[-1]]
    return order[~held][:size], order[held]


def _test_errors(rows: Rows, fold: Fold, features: FeatureMap | None, ridges: list[float]) -> np.ndarray:
    train, test = fold
    test = test[:_MOST_TEST_ROWS]
    if features is None:
        found = predictions(rows, train, test, ridges)
    else:
        # Subtracting one row first makes constant columns exactly zero.
        first = rows.X[train[0]]
        inputs = rows.X[train] - first
        mean = inputs.mean(0)
        found = from_features(features(inputs - mean), rows.y[train], features(rows.X[test] - first - mean), ridges)
    return ((found - rows.y[test]) ** 2).mean((1, 2))
