"""How each column of an observation enters a model, and how a simulated one is kept valid."""

from typing import NamedTuple

import numpy as np

from offjax.data.distinct import distinct
from offjax.estimators.clock import fixed_length, is_timed
from offjax.estimators.coding import ActionCode, Standardiser, action_code, scale_of
from offjax.estimators.problem import Problem

MAX_LEVELS = 16  # of a column that is treated as a category
MAX_PATTERNS = 256
MAX_ROWS = 200_000
MARGIN = 0.25  # of a column's range: how far a path may pass a logged extreme that is not a wall


class Inputs(NamedTuple):
    obs: Standardiser
    action: ActionCode
    longest: int = 0  # episode, if the step is part of the state

    def states(self, obs: np.ndarray, step: np.ndarray) -> np.ndarray:
        standard = self.obs.standard(obs)
        if not self.longest:
            return standard
        # The last step has a flag of its own, since what happens there can differ sharply.
        clock = np.stack([4 * step / self.longest - 2, step >= self.longest - 1], 1)
        return np.hstack([standard, clock], dtype=np.float32)

    def __call__(self, obs: np.ndarray, action: np.ndarray, step: np.ndarray) -> np.ndarray:
        return np.hstack([self.states(obs, step), self.action(action)])


class Outputs(NamedTuple):
    """Columns that never change are copied, categories are drawn together, and numbers move by a step."""

    numbers: np.ndarray  # places in the observation
    categories: np.ndarray
    patterns: np.ndarray  # the logged joint values of the categories
    whole: np.ndarray  # which numbers are integers
    low: np.ndarray
    high: np.ndarray
    scale: Standardiser  # of each number's change, then of the reward on going on, and on ending
    blanks: np.ndarray  # rows of (the place of a number, the place of the flag that says it is missing)
    fills: np.ndarray  # what each of those numbers then is
    length: int = 0  # at which every episode ends, if any


def inputs_of(problem: Problem, discrete: bool) -> Inputs:
    longest = int(problem.log.step.max()) + 1 if is_timed(problem, discrete) else 0
    return Inputs(scale_of(problem.log.obs), action_code(problem, discrete), longest)


def outputs_of(problem: Problem, timed: bool) -> Outputs:
    log = problem.log
    rows = np.flatnonzero(~log.terminated)
    rows = rows[:: 1 + len(rows) // MAX_ROWS]
    obs, after = log.obs[rows].astype(float), log.next_obs[rows].astype(float)
    moving = (obs != after).any(0)
    levels = np.array([len(np.unique(column)) for column in after.T])
    # Where there are too many patterns, only text stays a category, and failing that nothing.
    for chosen in (moving & (levels <= MAX_LEVELS), moving & log.categorical, moving & False):
        patterns = distinct(after[:, chosen]) if chosen.any() else np.zeros((1, 0))
        if len(patterns) <= MAX_PATTERNS:
            break
    numbers = np.flatnonzero(moving & ~chosen)
    seen = np.concatenate([log.obs[:1], obs, after])[:, numbers]
    parts = (after - obs)[:, numbers], log.reward[~log.terminated, None], log.reward[log.terminated, None]
    return Outputs(
        numbers,
        np.flatnonzero(chosen),
        patterns,
        (seen == np.rint(seen)).all(0),
        -_limit(-seen),
        _limit(seen),
        Standardiser(*map(np.concatenate, zip(*map(scale_of, parts), strict=True))),
        *_blanks(problem),
        (fixed_length(problem) or 0) if timed else 0,
    )


def _blanks(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    places: list[tuple[int, int]] = []
    fills: list[float] = []
    first = 0
    for field in problem.log.obs_coding.fields:
        if field.labels is None:
            places += [(first + place, first + flag) for flag, place in enumerate(field.fills, field.size)]
            fills += field.fills.values()
        first += field.width
    return np.array(places, int).reshape(-1, 2), np.array(fills)


def _limit(seen: np.ndarray) -> np.ndarray:
    """A maximum that recurs is a wall. Any other may be passed, though not across zero."""
    top = seen.max(0)
    wall = ((seen == top).sum(0) > 3) | (seen == np.rint(seen)).all(0)
    beyond = top + MARGIN * np.ptp(seen, axis=0)
    return np.where(wall, top, np.where(top < 0, np.minimum(beyond, top / 2), beyond))
