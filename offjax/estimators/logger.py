"""The logger's chance of each logged action, for a log that does not record it."""

import numpy as np

from offjax.data.distinct import index_in, row_ids
from offjax.estimators.clock import is_timed
from offjax.estimators.coding import action_code, state_columns
from offjax.estimators.counted import counted_log, is_countable
from offjax.estimators.target import Target
from offjax.estimators.trees import class_probabilities


def fitted_propensities(target: Target, rows: np.ndarray) -> np.ndarray:
    """Fitted to the given rows alone: those whose episodes could so far be the target's."""
    return _by_counts(target, rows) if is_countable(target) else _by_trees(target, rows)


def _by_counts(target: Target, rows: np.ndarray) -> np.ndarray:
    counted = counted_log(target.problem, is_timed(target.problem, True))
    pair = counted.pair[rows]
    state = counted.pairs[pair, 0]
    return np.bincount(pair)[pair] / np.bincount(state)[state]


def _by_trees(target: Target, rows: np.ndarray) -> np.ndarray:
    """The trees also see what the target would do, since a logger is often a version of it."""
    problem, log, now = target.problem, target.problem.log, target.now
    problem.announce("fitting the logger")
    code = action_code(problem, target.discrete)
    likeliest = now.actions[np.arange(len(log.step)), now.probabilities.argmax(1)]
    top = now.probabilities.max(1)

    def inputs(rows: np.ndarray) -> np.ndarray:
        return np.c_[state_columns(problem, rows), log.step[rows], code(likeliest[rows]), top[rows]]

    if target.few_actions and (top < 1).any():
        return class_probabilities(problem, inputs, rows, row_ids(log.action[rows]))
    # Only the chance of the target's likeliest action is fitted. The rest is shared out by frequency.
    if not target.discrete:
        return class_probabilities(problem, inputs, rows, 1 * (target.likelihood[rows] > 0))
    assert code.levels is not None
    taken, wanted = index_in(code.levels, log.action[rows]), index_in(code.levels, likeliest[rows])
    frequency = np.bincount(taken, minlength=len(code.levels) + 1) / len(rows)

    def with_frequency(at: np.ndarray) -> np.ndarray:
        return np.c_[inputs(at), frequency[wanted[np.searchsorted(rows, at)]]]

    chance = class_probabilities(problem, with_frequency, rows, 1 * (taken == wanted))
    return chance * np.where(taken == wanted, 1, frequency[taken] / np.maximum(1 - frequency[wanted], 1e-12))
