"""Action values by look-up, and as a linear function of features."""

import dataclasses
from typing import NamedTuple, Protocol

import numpy as np

from offjax.data.distinct import index_in
from offjax.estimators.counted import with_step
from offjax.features.feature_map import Features
from offjax.features.fourier import FourierMap, FourierParams
from offjax.policy import Choices
from offjax.spaces import Box, Listed

BATCH_ROWS = 1 << 14


class QFunction(Protocol):
    def __call__(self, obs: np.ndarray, action: np.ndarray, step: np.ndarray) -> np.ndarray: ...


class TableQ(NamedTuple):
    """It is NaN for a pair that the log never shows."""

    states: np.ndarray
    actions: np.ndarray
    pairs: np.ndarray  # rows of (place in states, place in actions)
    values: np.ndarray
    timed: bool = False

    def __call__(self, obs: np.ndarray, action: np.ndarray, step: np.ndarray) -> np.ndarray:
        state = index_in(self.states, with_step(obs, step) if self.timed else obs)
        found = index_in(self.pairs, np.stack([state, index_in(self.actions, action)], 1))
        return np.where(found >= 0, self.values[found], np.nan)


@dataclasses.dataclass(frozen=True)
class FourierFeatures:
    """A fitted Fourier map with its linear terms. `levels` is None for continuous actions."""

    params: FourierParams
    levels: np.ndarray | None

    def __call__(self, obs: np.ndarray, action: np.ndarray) -> np.ndarray:
        actions = Box(action[0].size) if self.levels is None else Listed(self.levels)
        fourier = FourierMap(actions, obs[0].size, len(self.params.phases), linear=True)
        return fourier.apply(self.params, obs, action)


class LinearQ(NamedTuple):
    features: Features
    theta: np.ndarray

    def __call__(self, obs: np.ndarray, action: np.ndarray, step: np.ndarray) -> np.ndarray:
        return np.asarray(self.features(obs, action)).reshape(len(obs), -1) @ self.theta


def q_values(q: QFunction, obs: np.ndarray, action: np.ndarray, step: np.ndarray | int) -> np.ndarray:
    steps = np.broadcast_to(step, len(obs))
    parts = (slice(at, at + BATCH_ROWS) for at in range(0, len(obs), BATCH_ROWS))
    return np.concatenate([q(obs[part], action[part], steps[part]) for part in parts])


def mean_at_starts(q: QFunction, starts: np.ndarray, choices: Choices) -> float:
    options = zip(choices.actions.swapaxes(0, 1), choices.probabilities.T, strict=True)
    return float(sum(share @ q_values(q, starts, action, 0) for action, share in options) / len(starts))
