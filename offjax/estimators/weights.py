"""Weights on a log's rows that bring their distribution nearer to the target's, with no propensities."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from offjax.data.distinct import index_in
from offjax.estimators.problem import Problem
from offjax.policy import Choices

FLOOR = 0.02  # share of the weight left to other rows, so that no logged region is forgotten
NARROWEST_MATCH = 0.02  # between continuous actions, in standard deviations
MIN_FOLLOWERS = 10  # below this, a step's rows no longer stand for all of the target's paths
NEVER = -20.0  # log_ratio below this rules the target out
STRETCH_ROWS = 64
FEW_ROWS = 8192  # not worth thinning


class Sample(NamedTuple):
    rows: np.ndarray
    weight: np.ndarray

    def where(self, mask: np.ndarray) -> "Sample":
        """The rows that a mask over the whole log selects."""
        return Sample(self.rows[mask[self.rows]], self.weight[mask[self.rows]])


def log_likelihood_ratio(action: np.ndarray, choices: Choices, levels: np.ndarray | None) -> np.ndarray:
    """The log of how much likelier the target makes each logged action than the log at large does."""
    if levels is not None:
        taken, likelihood = index_in(levels, action), np.zeros(len(action))
        for option, probability in zip(choices.actions.swapaxes(0, 1), choices.probabilities.T, strict=True):
            likelihood += probability * (index_in(levels, option) == taken)
        return discrete_log_ratio(taken, likelihood)
    action = action.reshape(len(action), -1).astype(float)
    drawn = choices.actions.reshape(len(action), -1, action.shape[1]).astype(float)
    unit = np.where(action.std(0) > 0, action.std(0), 1)
    gap = np.square((action - drawn.mean(1)) / unit).mean(1)
    draws = drawn.shape[1]
    own = (drawn / unit).var(1).mean() * (draws + 1) / max(draws - 1, 1)
    narrow = max(NARROWEST_MATCH**2, own, np.quantile(gap, 0.25))
    wide = max(1, 4 * narrow, gap.mean())
    return action.shape[1] / 2 * (np.log(wide / narrow) - gap / narrow + gap / wide)


def discrete_log_ratio(taken: np.ndarray, likelihood: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(likelihood, 1e-300) * len(taken) / np.bincount(taken)[taken])


def matching_weights(log_ratio: np.ndarray) -> np.ndarray:
    """High where the target would take the logged action."""
    return _normalised(expit(log_ratio)) + FLOOR


def path_weights(problem: Problem, log_ratio: np.ndarray) -> np.ndarray:
    """Under these the TD errors of a path telescope, so LSTD is nearly right even on poor features."""
    return _normalised(path_mass(problem, log_ratio)) + FLOOR * matching_weights(log_ratio)


def path_mass(problem: Problem, log_ratio: np.ndarray) -> np.ndarray:
    """High while an episode has followed the target from its start, and summing at each step to the
    discounted share of the target's paths that last so long."""
    log = problem.log

    def so_far(values: np.ndarray) -> np.ndarray:
        total = values.cumsum()
        return total - (total - values)[log.step == 0][log.episode]

    # An action that the target would never take ends the stretch, however long it was.
    follows = expit(so_far(np.maximum(log_ratio, NEVER))) * (so_far(log_ratio < NEVER) == 0)
    follows /= np.maximum(np.bincount(log.step, follows), MIN_FOLLOWERS)[log.step]
    ending = np.bincount(log.step, follows * log.terminated)
    mass = np.cumprod(np.append(1, problem.gamma * np.maximum(1 - ending[:-1], 0)))
    mass[problem.horizon or len(mass) :] = 0
    return follows * mass[log.step]


def _normalised(weight: np.ndarray) -> np.ndarray:
    return weight / max(weight.mean(), 1e-300)


def level_for(weight: np.ndarray, rows: int) -> float:
    """The level at which `thin` keeps about so many rows."""
    if np.count_nonzero(weight) <= rows:
        return 0.0
    level = weight.sum() / rows
    for _ in range(8):
        light = weight < level
        level = weight.sum(where=light) / max(rows - (~light).sum(), 1)
    return float(level)


def thin(weight: np.ndarray, level: float, seed: int) -> Sample:
    """Rows with the same weighted sums on average: all above `level`, and stretches of the lighter ones."""
    if len(weight) <= FEW_ROWS:
        level = 0.0
    draw = np.random.default_rng(seed).random(len(weight) // STRETCH_ROWS + 1).repeat(STRETCH_ROWS)
    kept = np.flatnonzero(draw[: len(weight)] * level < weight)
    return Sample(kept, np.maximum(weight[kept], level))
