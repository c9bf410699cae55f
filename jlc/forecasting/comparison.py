"""Other models on the pilot's own rows. A forecast speaks of ridge regression alone, which may be the wrong model."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from jlc.estimation.choices import prepared
from jlc.estimation.components import principal_components
from jlc.estimation.dependence import Fold, Structure
from jlc.estimation.fits import held_out_losses, predictions
from jlc.estimation.kernels import PRECOMPUTED, Kernel
from jlc.estimation.rows import Rows

if TYPE_CHECKING:
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression

RBF = "an RBF kernel"
_FOLDS = 4
_MOST_ROWS = 1000
_MOST_COLUMNS = 40
"""Boosting sees only so many principal components of a wider table."""
_MOST_TREES = 100
_CLEAR_GAIN = 0.1
"""A smaller share of the error says little of which model would win with more rows."""

Predictor = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From training and test rows to scores, with a column for each target or class."""


class Score(NamedTuple):
    """One model's cross-validated score."""

    model: str
    on_half: float
    on_all: float
    is_clearly_better: bool
    """Whether it removes a tenth of the forecast model's error, and by more than two standard errors."""


class Comparison(NamedTuple):
    """What `Pilot.compare` measured."""

    metric: str
    """One of "squared error", "accuracy", and for unequal classes "balanced accuracy"."""
    rows: int
    """How many rows were used. Each fit leaves some of them out."""
    scores: tuple[Score, ...]
    """The first is that of the forecast's own model."""
    better: str | None
    """The best of the models that are clearly better, if there is one."""

    def is_clearly_better(self, model: str) -> bool:
        return any(score.is_clearly_better for score in self.scores if score.model == model)


def compare(rows: Rows, labels: np.ndarray | None, structure: Structure | None) -> Comparison:
    """Of distinct rows."""
    kept = rows.subset(_MOST_ROWS)
    rows = rows.take(kept)
    labels = None if labels is None else np.unique(labels[kept], return_inverse=True)[1]
    are_independent = structure is None
    if structure is None:
        folds, halves = _stratified(np.zeros(kept.size) if labels is None else labels)
    else:
        structure = structure.take(kept)
        folds = structure.folds(_FOLDS)
        halves = [(structure.half_of(train), test) for train, test in folds]
    tested = np.concatenate([test for _, test in folds])

    metric = "squared error"
    weights = np.ones(kept.size)
    if labels is not None:
        rows = rows._replace(y=np.eye(labels.max() + 1)[labels])
        counts = np.bincount(labels)
        is_unequal = counts.max() > 1.5 * counts.min() + 4 * np.sqrt(counts.mean())
        metric = "balanced accuracy" if is_unequal else "accuracy"
        if is_unequal:
            weights = 1 / counts[labels]
    weights = weights[tested] / weights[tested].sum()

    def losses(predictor: Predictor, folds: list[Fold]) -> np.ndarray:
        scores = np.vstack([predictor(train, test) for train, test in folds])
        if labels is None:
            return ((scores - rows.y[tested]) ** 2).mean(1)
        return (scores.argmax(1) != labels[tested]).astype(float)

    def as_score(losses: np.ndarray) -> float:
        return float(weights @ losses if labels is None else 1 - weights @ losses)

    # Its thread pools can be limited only once they are loaded.
    import sklearn.ensemble  # noqa: F401

    # Small fits only lose time to threads, and a solver that stops early has still made a fit.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        predictors = _predictors(rows, labels, metric == "balanced accuracy", None if are_independent else folds)
        found = {name: (losses(fit, halves), losses(fit, folds)) for name, fit in predictors.items()}

    _, own = next(iter(found.values()))
    scores = []
    for name, (on_half, on_all) in found.items():
        gain = weights @ (own - on_all)
        chance = np.sqrt(weights**2 @ (own - on_all - gain) ** 2)
        is_better = gain > max(2 * chance, _CLEAR_GAIN * (weights @ own), 1e-9 * rows.y.var(0).mean())
        scores.append(Score(name, as_score(on_half), as_score(on_all), bool(is_better)))
    better = (score.model for score in scores if score.is_clearly_better)
    return Comparison(
        metric, kept.size, tuple(scores), min(better, key=lambda name: weights @ found[name][1], default=None)
    )


def _stratified(labels: np.ndarray) -> tuple[list[Fold], list[Fold]]:
    """Random folds that share out each class evenly, and the same with half of their training rows."""
    order = np.random.default_rng(0).permutation(labels.size)
    order = order[np.argsort(labels[order], kind="stable")]
    folds = [(np.delete(order, np.s_[first::_FOLDS]), order[first::_FOLDS]) for first in range(_FOLDS)]
    return folds, [(train[::2], test) for train, test in folds]


def _predictors(
    rows: Rows, labels: np.ndarray | None, is_weighted: bool, folds: list[Fold] | None
) -> dict[str, Predictor]:
    found = {"ridge regression" if rows.kernel is None else "the given kernel": _ridge(rows, folds)}
    if rows.kernel is not None and rows.kernel.name == PRECOMPUTED:
        return found
    columns = rows._replace(kernel=None)
    if rows.kernel is not None:
        found["ridge regression"] = _ridge(columns, folds)
    if labels is not None:
        name = "class-weighted logistic regression" if is_weighted else "logistic regression"
        found[name] = _logistic(columns, labels, is_weighted)
    if rows.kernel is None or rows.kernel.name != "rbf":
        found[RBF] = _ridge(prepared(columns, Kernel("rbf", None), standardize=None)[0], folds)
    return found | {"gradient boosting": _boosting(columns, labels, is_weighted)}


def _ridge(rows: Rows, folds: list[Fold] | None) -> Predictor:
    """For dependent rows the leave-one-out error favours too small a ridge, so their `folds` may raise it."""
    ridge = principal_components(rows).best_ridge
    if folds is not None:
        ridges = (ridge * 10.0 ** np.arange(6)).tolist()
        ridge = ridges[held_out_losses(rows, folds, ridges).mean(1).argmin()]
    return lambda train, test: predictions(rows, train, test, [ridge])[0]


def _logistic(rows: Rows, labels: np.ndarray, is_weighted: bool) -> Predictor:
    """The better of two penalties on standardised columns, by the log loss on a quarter of the rows."""
    from sklearn.linear_model import LogisticRegression

    X = rows.standardized().X

    def probabilities(C: float, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        model = LogisticRegression(C=C, class_weight="balanced" if is_weighted else None, max_iter=100, tol=1e-3)
        return _class_probabilities(model, X, labels, train, test)

    test, train = np.split(np.random.default_rng(0).permutation(len(X)), [len(X) // 4])

    def log_loss(C: float) -> float:
        of_own_class = probabilities(C, train, test)[np.arange(test.size), labels[test]]
        weights = 1 / np.bincount(labels)[labels[test]] if is_weighted else None
        return -np.average(np.log(of_own_class + 1e-3), weights=weights)

    C = min((0.1, 10), key=log_loss)
    return lambda train, test: probabilities(C, train, test)


def _boosting(rows: Rows, labels: np.ndarray | None, is_weighted: bool) -> Predictor:
    """Many classes or targets share one budget of trees."""
    from sklearn.decomposition import PCA
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    X = rows.X
    if X.shape[1] > 2 * _MOST_COLUMNS:
        X = PCA(min(_MOST_COLUMNS, len(X)), random_state=0).fit_transform(X)
    trees = 1 if labels is not None and rows.y.shape[1] == 2 else rows.y.shape[1]
    rounds = max(_MOST_TREES // trees, 3)
    options: dict[str, Any] = {
        "max_iter": rounds,
        "learning_rate": min(8 / rounds, 0.3),
        "max_leaf_nodes": 8,
        "max_bins": 32,
    }
    options |= {"min_samples_leaf": 5, "l2_regularization": 1, "random_state": 0}

    def predict(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        if labels is not None:
            model = HistGradientBoostingClassifier(class_weight="balanced" if is_weighted else None, **options)
            return _class_probabilities(model, X, labels, train, test)
        fits = (HistGradientBoostingRegressor(**options).fit(X[train], target) for target in rows.y[train].T)
        return np.column_stack([fit.predict(X[test]) for fit in fits])

    return predict


def _class_probabilities(
    model: "LogisticRegression | HistGradientBoostingClassifier",
    X: np.ndarray,
    labels: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
) -> np.ndarray:
    """A class that the training rows lack gets 0."""
    seen = np.unique(labels[train])
    probabilities = np.zeros((test.size, labels.max() + 1))
    probabilities[:, seen] = 1 if seen.size == 1 else model.fit(X[train], labels[train]).predict_proba(X[test])
    return probabilities
