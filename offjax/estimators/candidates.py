"""The fits that one weighting and one feature map give over a range of ridges, with their scores."""

from typing import NamedTuple

import numpy as np

from offjax.estimators.regression import Regression
from offjax.estimators.weights import Sample
from offjax.linear.estimators import Status

HELD_OUT_EVERY = 5  # blocks
MAX_STARTS = 8192


class Candidate(NamedTuple):
    weighting: str
    bandwidth: float | None  # None for the user's features
    ridge: float
    value: float
    status: Status
    td_error: float  # mean absolute, on held-out episodes
    extrapolation: float  # share of the target's path that the fit reaches only by negative weights on rows

    @property
    def score(self) -> float:
        """Lower is better. TD errors pass into the value more strongly the more the fit extrapolates."""
        return self.td_error * (1 + self.extrapolation / 0.05)


class Trial(NamedTuple):
    """The rows on which candidates are fitted, probed for extrapolation, and scored."""

    weighting: str
    fitted: Sample
    probed: Sample
    scored: Sample


def held_out(block: np.ndarray) -> np.ndarray:
    return block % HELD_OUT_EVERY == HELD_OUT_EVERY - 1


def try_ridges(
    regression: Regression, trial: Trial, bandwidth: float | None, ridges: np.ndarray
) -> list[Candidate]:
    aside = held_out(regression.problem.block)
    training = regression.moments(trial.fitted.where(~aside))
    whole = training + regression.moments(trial.fitted.where(aside))
    start = regression.start_features(regression.problem.subsets[:1], MAX_STARTS)[0]
    fit = regression.solve(whole, ridges)

    theta = regression.solve(training, ridges).theta
    later = theta if regression.problem.horizon is None else regression.solve(training, ridges, 1).theta
    rows, weight = trial.scored
    td = (
        regression.problem.log.reward[rows, None]
        + regression.problem.gamma * regression.predict(regression.following, rows, later)
        - regression.predict(regression.current, rows, theta)
    )
    errors = np.nan_to_num(weight @ abs(td) / weight.sum(), nan=np.inf)

    rows, weight = trial.probed
    shares = regression.predict(regression.current, rows, regression.occupancy(whole, start, ridges))
    below, above = weight @ np.maximum(-shares, 0), weight @ np.maximum(shares, 0)
    extrapolations = np.nan_to_num(np.minimum(below / np.maximum(above, 1e-300), 1), nan=1)
    return [
        Candidate(
            trial.weighting, bandwidth, float(ridge), float(value), Status(status), float(error), float(part)
        )
        for ridge, value, status, error, part in zip(
            ridges, fit.theta @ start, fit.status, errors, extrapolations, strict=True
        )
    ]
