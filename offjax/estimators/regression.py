"""A log, a target and a feature map, reduced to moments and solved with the public kernels."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from offjax.errors import InputError
from offjax.estimators.basis import Basis
from offjax.estimators.fitted_q import Features
from offjax.estimators.policies import Choices, call_user
from offjax.estimators.problem import Problem
from offjax.estimators.weights import Sample
from offjax.linear.estimators import fqi, lstd
from offjax.linear.moments import Moments, moments
from offjax.linear.precision import in_float64

# Every batch is padded to one size, so that each kernel is compiled once.
BATCH_ROWS = 1024
MOST_FEATURES = 2048


class Solution(NamedTuple):
    theta: np.ndarray  # (ridges, d)
    status: np.ndarray


@dataclasses.dataclass(frozen=True)
class Regression:
    problem: Problem
    features: Features
    next_choices: Choices
    start_choices: Choices

    def current(self, rows: np.ndarray) -> np.ndarray:
        return self._phi(self.problem.log.obs[rows], self.problem.log.action[rows])

    def following(self, rows: np.ndarray) -> np.ndarray:
        """Zero after a termination."""
        log = self.problem.log
        ended = log.terminated[rows, None]
        return ~ended * self._expected(
            np.where(ended, log.obs[rows], log.next_obs[rows]), self.next_choices.at(rows)
        )

    def starting(self, rows: np.ndarray) -> np.ndarray:
        return self._expected(self.problem.starts[rows], self.start_choices.at(rows))

    def predict(
        self, side: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, theta: np.ndarray
    ) -> np.ndarray:
        """`side(rows) @ theta.T`, a batch at a time."""
        parts = [(side(part) @ theta.T)[real] for part, real in batches(rows)]
        return np.concatenate([np.zeros((0, *theta.shape[:-1])), *parts])

    def start_features(self, subsets: np.ndarray, at_most: int | None = None) -> np.ndarray:
        """The mean features of the starts, or of a sample of them, for each subset of the blocks."""
        chosen = np.random.default_rng(self.problem.seed).permutation(len(self.problem.starts))[:at_most]
        total, count = np.zeros(1), np.zeros(1)
        for rows, real in batches(chosen):
            weights = np.stack([self.problem.start_weights(subset, rows) * real for subset in subsets])
            total, count = total + weights @ self.starting(rows), count + weights.sum(1, keepdims=True)
        return total / count

    def moments(self, sample: Sample) -> Moments:
        def reduce(places: np.ndarray, real: np.ndarray) -> Moments:
            rows, weight = sample.rows[places], sample.weight[places] * real
            return _sums(self.current(rows), self.following(rows), self.problem.log.reward[rows], weight)

        if not len(sample.rows):
            sample = Sample(np.zeros(1, int), np.zeros(1))
        return functools.reduce(operator.add, itertools.starmap(reduce, batches(np.arange(len(sample.rows)))))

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

    def _expected(self, obs: np.ndarray, choices: Choices) -> np.ndarray:
        if choices.probabilities.shape[1] == 1:
            return self._phi(obs, choices.actions[:, 0])
        options = zip(choices.actions.swapaxes(0, 1), choices.probabilities.T, strict=True)
        return functools.reduce(
            np.add, (share[:, None] * self._phi(obs, action) for action, share in options)
        )

    def _phi(self, obs: np.ndarray, action: np.ndarray) -> np.ndarray:
        if isinstance(self.features, Basis):
            return self.features(obs, action)
        phi = call_user(
            "feature function", self.features, obs.reshape(-1, *self.problem.log.obs_shape), action
        )
        if phi.ndim > 2 or not 1 <= phi[0].size <= MOST_FEATURES:
            raise InputError(
                f"features must have shape (rows, d) with d at most {MOST_FEATURES}, not {phi.shape}"
            )
        return phi.reshape(len(phi), -1).astype(float)


@in_float64(widen=False)
def _sums(phi: jax.Array, next_phi: jax.Array, reward: jax.Array, weight: jax.Array) -> Moments:
    """No fit reads the next features' own moment, and dropping it saves a third of the work."""
    m = moments(phi, next_phi, reward, None, weight)
    return dataclasses.replace(m, next_cov=jnp.zeros_like(m.cov))


def batches(rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows in batches of one size, each with the mask of those that are not padding."""
    for at in range(0, len(rows), BATCH_ROWS):
        part = rows[at : at + BATCH_ROWS]
        yield np.resize(part, BATCH_ROWS), np.arange(BATCH_ROWS) < len(part)
