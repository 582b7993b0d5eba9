"""A log, a target and a feature map, reduced to moments and solved with the public kernels."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from offjax.estimators.problem import Problem
from offjax.estimators.target import Target
from offjax.estimators.weights import Sample
from offjax.features.feature_map import Features
from offjax.features.reducer import bootstrap_obs, expected_features, padded_batches, reduce_on_host
from offjax.linear.estimators import fqi, lstd
from offjax.linear.moments import Moments


class Solution(NamedTuple):
    theta: np.ndarray  # (ridges, d)
    status: np.ndarray


@dataclasses.dataclass(frozen=True)
class Regression:
    problem: Problem
    features: Features
    target: Target

    def current(self, rows: np.ndarray) -> np.ndarray:
        return self.features(self.problem.log.obs[rows], self.problem.log.action[rows])

    def following(self, rows: np.ndarray) -> np.ndarray:
        """Zero after a termination."""
        picked = self.problem.transitions.at(rows)
        expected = expected_features(self.features, bootstrap_obs(picked), self.target.following.at(rows))
        return ~picked.terminated[:, None] * expected

    def starting(self, rows: np.ndarray) -> np.ndarray:
        return expected_features(self.features, self.problem.starts[rows], self.target.at_starts.at(rows))

    def predict(
        self, side: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, theta: np.ndarray
    ) -> np.ndarray:
        """`side(rows) @ theta.T`, a batch at a time."""
        parts = [(side(part) @ theta.T)[real] for part, real in padded_batches(rows)]
        return np.concatenate([np.zeros((0, *theta.shape[:-1])), *parts])

    def start_features(self, subsets: np.ndarray, at_most: int | None = None) -> np.ndarray:
        """The mean features of the starts, or of a sample of them, for each subset of the blocks."""
        chosen = np.random.default_rng(self.problem.seed).permutation(len(self.problem.starts))[:at_most]
        total, count = np.zeros(1), np.zeros(1)
        for rows, real in padded_batches(chosen):
            weights = np.stack([self.problem.start_weights(subset, rows) * real for subset in subsets])
            total, count = total + weights @ self.starting(rows), count + weights.sum(1, keepdims=True)
        return total / count

    def moments(self, sample: Sample) -> Moments:
        transitions, choices = self.problem.transitions, self.target.following
        return reduce_on_host(self.features, transitions, choices, *sample, next_cov=False)

    def solve(self, m: Moments, ridges: np.ndarray, shorter: int = 0) -> Solution:
        """LSTD, or with a horizon one round of FQI for each of its steps, less `shorter`."""
        gamma, horizon = self.problem.gamma, self.problem.horizon
        with jax.enable_x64(True):
            fit = fqi(m, gamma, ridges, max(horizon - shorter, 1)) if horizon else lstd(m, gamma, ridges)
        return Solution(np.asarray(fit.theta) * (horizon != shorter), np.asarray(fit.status))

    def occupancy(self, m: Moments, start: np.ndarray, ridges: np.ndarray) -> np.ndarray:
        """Coefficients u for which the estimate is the weighted mean of (phi @ u) * reward.

        They solve the transposed system. The weights that they give the rows are the fit's own picture of
        the target's path, and are negative where it extrapolates.
        """
        transposed: dict[str, Any] = {"cross": np.asarray(m.cross).T, "reward": start * float(m.count)}
        return self.solve(dataclasses.replace(m, **transposed), ridges).theta
