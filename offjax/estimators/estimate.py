"""What an estimator answers: a value, and each way in which it may be wrong."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from offjax.estimators.q_functions import QFunction
from offjax.linear.intervals import interval_from

MAX_GAPS = 5
BEYOND_CHANCE = 1.5  # times a 95% half-width, which chance passes about once in 200 times


class Gap(NamedTuple):
    """A place where the target leaves the log, and the discounted share of its paths that do so there."""

    obs: np.ndarray
    action: np.ndarray | None  # None if it is any action that the log lacks here
    share: float
    column: int | None = None  # of the observation: the one farthest from the log


class Coverage(NamedTuple):
    """The discounted chance that the target leaves the log, and how far that could move its value."""

    uncovered: float = 0.0
    at_stake: float = 0.0
    gaps: tuple[Gap, ...] = ()


class Baseline(NamedTuple):
    """At some rows, values from fits that never saw them. V is the target's mean of Q."""

    v: np.ndarray
    q: np.ndarray
    next_v: np.ndarray


@dataclasses.dataclass(frozen=True)
class Estimate:
    description: str
    values: np.ndarray  # on each of the problem's subsets
    q: QFunction | None = None
    start_q: Callable[[], float] | None = None  # the target's mean of that Q at the starts, which can be slow
    fit_error: float = 0.0  # a 95% bound on the error from the fit itself, rather than from sampling
    rare_error: float = 0.0  # see `rare_outcomes`
    coverage: Coverage = dataclasses.field(default_factory=Coverage)
    exact: bool = False  # nothing is approximated, so no other estimator needs to confirm it
    linear: bool = False  # such fits share their bias, so they cannot confirm each other
    failure: str | None = None  # why there is no value
    doubts: tuple[str, ...] = ()
    baseline: Callable[[np.ndarray], Baseline] | None = None

    @property
    def value(self) -> float:
        return float(self.values[0])

    @property
    def noise(self) -> float:
        return max(half_width(self.values), self.rare_error)

    @property
    def error(self) -> float:
        """The half-width of its own 95% interval."""
        return math.hypot(self.noise, self.fit_error) + self.coverage.at_stake


def failed(description: str, failure: str) -> Estimate:
    return Estimate(description, np.array([np.nan]), failure=failure)


def half_width(values: np.ndarray) -> float:
    """Of the jackknife interval, from the value on the whole log followed by its replicates."""
    if len(values) < 3 or not np.isfinite(values).all():
        return math.inf
    return float(interval_from(values[0], values[1:]).high - values[0])  # type: ignore[arg-type]


def stake(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """How wrong each value could be, if off the log a path may be worth any known value, or end at once."""
    return np.maximum(values - min(known.min(), 0), max(known.max(), 0) - values)


def rare_outcomes(squared_weight: float, steps: float, residuals: np.ndarray) -> float:
    """A floor on the noise of a weighted sum of rewards, whose weights add up to `steps`.

    The rows that count may have missed a rare outcome that others show. Its effect is bounded both by the
    pooled variance of the rewards' `residuals` and, by the rule of three, by the largest of them.
    """
    pooled = 2 * math.sqrt(squared_weight * np.square(residuals).mean())
    return float(min(pooled, 3 * squared_weight / max(steps, 1) * abs(residuals).max()))
