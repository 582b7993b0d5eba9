"""What every estimator of a log is asked."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from offjax.data.log import Log
from offjax.linear.intervals import leave_one_out

JACKKNIFE_GROUPS = 20
MIN_EPISODES = 5  # for an interval

Function = TypeVar("Function", bound=Callable[..., Any])


def once(function: Function) -> Function:
    """Keep the result in the `cache` of the first argument, a problem or a target, for all to share."""

    @functools.wraps(function)
    def cached(owner: Any, *options: Any) -> Any:
        if (function, options) not in owner.cache:
            owner.cache[function, options] = function(owner, *options)
        return owner.cache[function, options]

    return cast(Function, cached)


@dataclasses.dataclass(frozen=True)
class Problem:
    log: Log
    gamma: float
    horizon: int | None
    given_starts: np.ndarray | None
    seed: int
    announce: Callable[[str], None] = lambda stage: None
    cache: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)

    @property
    def starts(self) -> np.ndarray:
        return self.log.start_obs if self.given_starts is None else self.given_starts

    @property
    def one_step(self) -> bool:
        return self.horizon == 1 or self.gamma == 0 or bool(self.log.terminated.all())

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose.encode()])

    @functools.cached_property
    def episode_block(self) -> np.ndarray:
        """Episodes are dealt to blocks at random, since their order in a file is rarely random."""
        episodes = len(self.log.start_obs)
        blocks = JACKKNIFE_GROUPS if episodes >= MIN_EPISODES else 1
        return np.random.default_rng(self.seed).permutation(episodes) % blocks

    @functools.cached_property
    def block(self) -> np.ndarray:
        return self.episode_block[self.log.episode]

    @functools.cached_property
    def fold(self) -> np.ndarray:
        """The parts that are held out of a fit in turn: the blocks or, of few episodes, equal stretches."""
        rows = len(self.block)
        return (
            self.block
            if len(self.episode_block) >= JACKKNIFE_GROUPS
            else np.arange(rows) * JACKKNIFE_GROUPS // rows
        )

    @functools.cached_property
    def subsets(self) -> np.ndarray:
        """Weights over blocks: the whole log, then the jackknife's replicates if there are any."""
        blocks = self.episode_block.max() + 1
        return leave_one_out(blocks) if blocks > 1 else np.ones((1, 1))

    def mean(self, values: np.ndarray, block: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
        """On each subset, of values that belong to the given blocks."""
        weight = np.ones(len(block)) if weight is None else weight
        total, count = (np.bincount(block, part, self.subsets.shape[1]) for part in (weight * values, weight))
        return self.subsets @ total / np.maximum(self.subsets @ count, 1e-300)

    def mean_over_starts(self, values: np.ndarray) -> np.ndarray:
        """The log's own starts are left out with their episodes. Given starts count as exact."""
        if self.given_starts is None:
            return self.mean(values, self.episode_block)
        return np.full(len(self.subsets), values.mean())

    def discount(self, step: np.ndarray) -> np.ndarray:
        return self.gamma**step * (step < (self.horizon or np.inf))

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
