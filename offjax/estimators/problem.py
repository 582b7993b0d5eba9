"""What every estimator of a log is asked, and what it answers."""

import dataclasses
import functools

import numpy as np

from offjax.data.log import Log
from offjax.data.transitions import Transitions
from offjax.estimators.fitted_q import FittedQ
from offjax.features.feature_map import Features
from offjax.features.reducer import logged_transitions
from offjax.linear.intervals import leave_one_out

TOLERANCE = 0.05  # `ok` claims an error within this share of the value
BLOCKS = 20
MIN_EPISODES = 5  # for an interval


@dataclasses.dataclass(frozen=True)
class Problem:
    log: Log
    gamma: float
    horizon: int | None
    given_starts: np.ndarray | None
    seed: int
    features: Features | str = "auto"
    ridge: float | None = None

    @functools.cached_property
    def transitions(self) -> Transitions:
        return logged_transitions(self.log)

    @property
    def starts(self) -> np.ndarray:
        return self.log.start_obs if self.given_starts is None else self.given_starts

    @functools.cached_property
    def episode_block(self) -> np.ndarray:
        """Episodes are dealt to blocks at random, since their order in a file is rarely random."""
        episodes = len(self.log.start_obs)
        return np.random.default_rng(self.seed).permutation(episodes) % (
            BLOCKS if episodes >= MIN_EPISODES else 1
        )

    @functools.cached_property
    def block(self) -> np.ndarray:
        return self.episode_block[self.log.episode]

    @functools.cached_property
    def subsets(self) -> np.ndarray:
        """Weights over blocks: the whole log, then the jackknife's replicates if there are any."""
        blocks = self.episode_block.max() + 1
        return leave_one_out(blocks) if blocks > 1 else np.ones((1, 1))

    def start_weights(self, subset: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The log's own starts are left out with their episodes. Given starts count as exact."""
        return (
            subset[self.episode_block[rows]] if self.given_starts is None else np.ones(len(self.starts[rows]))
        )

    def discounted_steps(self, skipped: np.ndarray | int = 0) -> np.ndarray:
        """The sum of gamma^t over the steps that the horizon leaves after `skipped`."""
        left = np.maximum((np.inf if self.horizon is None else self.horizon) - np.asarray(skipped), 0.0)
        return left if self.gamma == 1 else (1 - self.gamma**left) / (1 - self.gamma)

    @functools.cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and greatest value that the logged rewards allow, for paths of any length."""
        low, high, steps = self.log.reward.min(), self.log.reward.max(), float(self.discounted_steps())
        return float(low * steps if low < 0 else low), float(high * steps if high > 0 else high)

    def allows(self, value: float) -> bool:
        """A fit of a policy that does as well as possible may overshoot a little."""
        low, high = self.bounds
        return bool(low - 0.02 * abs(low) - 1e-9 <= value <= high + 0.02 * abs(high) + 1e-9)


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A fit's answer, and the evidence on which it is judged."""

    method: str
    values: np.ndarray  # on each of the problem's subsets
    q: FittedQ | None
    final_values: np.ndarray  # of the state in which each episode stops
    uncovered: float = 0.0  # share of the target's path
    disagreement: float = 0.0  # distance to the farthest fit that is about as good
    shifted: bool = False  # whether the fit rests on rows that are not the target's own path
    failure: str | None = None  # why there is no value
    doubts: tuple[str, ...] = ()
    candidates: tuple[dict[str, object], ...] = ()
