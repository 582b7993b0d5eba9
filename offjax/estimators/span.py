"""The discounted chance that the target's path steps where a linear fit knows nothing at all."""

import numpy as np

from offjax.data.distinct import distinct, index_in
from offjax.estimators.q_functions import FourierFeatures
from offjax.estimators.regression import Regression, in_batches
from offjax.linear.moments import Moments
from offjax.policy import Choices

UNSEEN_VARIANCE = 1e-12  # of the largest, in a direction that the features never take
MAX_STARTS = 8192


def unspanned(regression: Regression, m: Moments, rows: np.ndarray, path: np.ndarray) -> float:
    """Counts actions that the log never takes or, for a user's features, directions that it never spans.

    `path` is the fit's weight on each of the `rows`.
    """
    target, problem = regression.target, regression.target.problem
    starts = np.arange(len(problem.starts))[:: 1 + len(problem.starts) // MAX_STARTS]
    if isinstance(regression.features, FourierFeatures):
        if not target.discrete:
            return 0.0
        logged = distinct(problem.log.action)
        at_start = _unlogged(target.at_starts.at(starts), logged)
        after = _unlogged(target.following.at(rows), logged) * ~problem.log.terminated[rows]
    else:
        unit = np.sqrt(np.diag(np.asarray(m.cov)))
        unit = np.where(unit > 0, unit, np.sqrt(float(m.count)))
        spectrum, directions = np.linalg.eigh(np.asarray(m.cov) / unit / unit[:, None])
        unseen = directions[:, spectrum <= UNSEEN_VARIANCE * spectrum[-1]]

        def outside(phi: np.ndarray) -> np.ndarray:
            phi = phi / unit
            share = np.linalg.norm(phi @ unseen, axis=1) / np.maximum(np.linalg.norm(phi, axis=1), 1e-300)
            return share * (share > 1e-3)

        at_start = in_batches(lambda rows: outside(regression.starting(rows)), starts)
        after = in_batches(lambda rows: outside(regression.following(rows)), rows)
    return float(np.fmin(at_start.mean() + problem.gamma * np.maximum(path, 0) @ after, 1))


def _unlogged(choices: Choices, logged: np.ndarray) -> np.ndarray:
    found = index_in(logged, choices.actions.reshape(choices.probabilities.size, -1))
    return (choices.probabilities * (found < 0).reshape(choices.probabilities.shape)).sum(1)
