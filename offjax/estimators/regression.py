"""A log, a target and a feature map, reduced to moments and solved with the public kernels."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from offjax.estimators.target import Target
from offjax.features.feature_map import Features
from offjax.features.reducer import (
    bootstrap_obs,
    expected_features,
    logged_transitions,
    padded_batches,
    reduce_on_host,
)
from offjax.linear.estimators import Status, fqi, lstd
from offjax.linear.moments import Moments


class Sample(NamedTuple):
    rows: np.ndarray
    weight: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Regression:
    target: Target
    features: Features

    def current(self, rows: np.ndarray) -> np.ndarray:
        log = self.target.problem.log
        return self.features(log.obs[rows], log.action[rows])

    def following(self, rows: np.ndarray) -> np.ndarray:
        """Zero after a termination."""
        picked = logged_transitions(self.target.problem.log).at(rows)
        expected = expected_features(self.features, bootstrap_obs(picked), self.target.following.at(rows))
        return ~picked.terminated[:, None] * expected

    def starting(self, rows: np.ndarray) -> np.ndarray:
        return expected_features(
            self.features, self.target.problem.starts[rows], self.target.at_starts.at(rows)
        )

    def moments(self, sample: Sample) -> Moments:
        transitions = logged_transitions(self.target.problem.log)
        return reduce_on_host(self.features, transitions, self.target.following, *sample, next_cov=False)

    def solve(self, m: Moments, ridge: float) -> tuple[np.ndarray, Status]:
        """LSTD, or with a horizon one round of FQI for each of its steps."""
        gamma, horizon = self.target.problem.gamma, self.target.problem.horizon
        with jax.enable_x64(True):
            fit = fqi(m, gamma, ridge, horizon) if horizon else lstd(m, gamma, ridge)
        return np.asarray(fit.theta), Status(int(fit.status))

    def occupancy(self, m: Moments, start: np.ndarray, ridge: float) -> np.ndarray:
        """Coefficients u for which the estimate is the weighted mean of (phi @ u) * reward.

        They solve the transposed system. The weights that they give the rows are the fit's own picture of
        the target's path, and are negative where it extrapolates.
        """
        transposed: dict[str, Any] = {"cross": np.asarray(m.cross).T, "reward": start * float(m.count)}
        return self.solve(dataclasses.replace(m, **transposed), ridge)[0]


def in_batches(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    return np.concatenate([function(part)[real] for part, real in padded_batches(rows)])
