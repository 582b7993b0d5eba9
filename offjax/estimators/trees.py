"""Gradient-boosted trees, cross-fitted: each half of the episodes is predicted from the other half."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from offjax.estimators.problem import Problem

MAX_ROWS = 40_000  # of one fit
MIN_ROWS = 40
STOPPING_ROWS = 4_000
BATCH_ROWS = 1 << 16
SETTINGS = {"learning_rate": 0.2, "max_leaf_nodes": 12, "max_bins": 63, "l2_regularization": 1.0}

# The inputs at some rows of the log.
Inputs = Callable[[np.ndarray], np.ndarray]


def halves(problem: Problem, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Places among `rows`: those to learn from, in random order, and those to predict."""
    odd = problem.fold[rows] % 2 == 1
    for half in (odd, ~odd):
        yield problem.rng("trees").permutation(np.flatnonzero(~half))[:MAX_ROWS], np.flatnonzero(half)


def regression(x: np.ndarray, y: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    from sklearn.ensemble import HistGradientBoostingRegressor

    if len(y) < MIN_ROWS:
        return lambda x: np.full(len(x), y.mean() if len(y) else 0.0)
    return _on_one_thread(_fitted(HistGradientBoostingRegressor, x, y).predict)


def class_probabilities(problem: Problem, inputs: Inputs, rows: np.ndarray, label: np.ndarray) -> np.ndarray:
    """The chance of each row's own label, which is at least that of one row among those learned from."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    chance = np.empty(len(rows))
    for learn, predict in halves(problem, rows):
        counts = np.bincount(label[learn], minlength=label.max() + 1)
        chance[predict] = (counts[label[predict]] + 1) / (len(learn) + 1)
        # A rare label keeps its plain frequency.
        common = counts >= MIN_ROWS / 2
        if common.sum() < 2:
            continue
        learn, predict = learn[common[label[learn]]], predict[common[label[predict]]]
        trees = _fitted(HistGradientBoostingClassifier, inputs(rows[learn]), label[learn])
        for part in np.split(predict, range(BATCH_ROWS, len(predict), BATCH_ROWS)) if len(predict) else ():
            shares = _on_one_thread(trees.predict_proba)(inputs(rows[part]))
            own = shares[np.arange(len(part)), np.searchsorted(trees.classes_, label[part])]
            chance[part] = np.maximum(own * len(learn) / counts.sum(), 1 / counts.sum())
    return chance


def _fitted(kind: Any, x: np.ndarray, y: np.ndarray) -> Any:
    aside = min(0.2, STOPPING_ROWS / len(y))
    trees = kind(
        **SETTINGS, early_stopping=True, validation_fraction=aside, n_iter_no_change=3, random_state=0
    )
    return _on_one_thread(trees.fit)(x, y)


def _on_one_thread(function: Callable[..., Any]) -> Callable[..., Any]:
    """OpenMP's threads spin while they wait, which on a busy machine makes such small fits far slower."""

    def limited(*arguments: Any) -> Any:
        with threadpool_limits(1, "openmp"):
            return function(*arguments)

    return limited
