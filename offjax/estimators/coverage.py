"""The discounted chance that the target's path steps where a linear fit knows nothing at all."""

import numpy as np

from offjax.data.distinct import distinct, index_in
from offjax.estimators.fitted_q import FourierFeatures
from offjax.estimators.regression import Regression
from offjax.estimators.weights import Sample
from offjax.linear.moments import Moments
from offjax.linear.system import RANK_TOLERANCE
from offjax.policy import Choices


def unlogged_share(
    regression: Regression, m: Moments, start: np.ndarray, ridge: float, sample: Sample
) -> float:
    """Counts actions that the log never takes or, for a user's features, directions that it never spans."""
    problem, features = regression.problem, regression.features
    if isinstance(features, FourierFeatures):
        if features.levels is None:
            return 0.0
        logged = distinct(problem.log.action)
        at_start = _unlogged(regression.target.at_starts, logged)
        after = (
            _unlogged(regression.target.following.at(sample.rows), logged)
            * ~problem.log.terminated[sample.rows]
        )
    else:
        spectrum, directions = np.linalg.eigh(np.asarray(m.cov))
        unseen = directions[:, spectrum <= RANK_TOLERANCE * spectrum[-1]]

        def outside(phi: np.ndarray) -> np.ndarray:
            share = np.linalg.norm(phi @ unseen, axis=1) / np.maximum(np.linalg.norm(phi, axis=1), 1e-300)
            return share[:, None] * (share[:, None] > 1e-3)

        one = np.ones(1)
        at_start = regression.predict(
            lambda rows: outside(regression.starting(rows)), np.arange(len(problem.starts)), one
        )
        after = regression.predict(lambda rows: outside(regression.following(rows)), sample.rows, one)
    flow = 0.0
    if after.any():
        coefficients = regression.occupancy(m, start, np.array([ridge]))[0]
        path = (
            np.maximum(regression.predict(regression.current, sample.rows, coefficients), 0) * sample.weight
        )
        flow = problem.gamma * path @ after / sample.weight.sum()
    return float(np.fmin(at_start.mean() + flow, 1))


def _unlogged(choices: Choices, logged: np.ndarray) -> np.ndarray:
    found = index_in(logged, choices.actions.reshape(choices.probabilities.size, -1))
    return (choices.probabilities * (found < 0).reshape(choices.probabilities.shape)).sum(1)
