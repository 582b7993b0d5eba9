"""A fitted Q function's values along a log."""

from collections.abc import Callable

import numpy as np

from offjax.estimators.estimate import Baseline
from offjax.estimators.target import Target
from offjax.policy import Choices

BATCH_ROWS = 1 << 15

# (rows, obs, action, step) -> Q, by fits that left those rows out
HeldOutQ = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def baseline_from(target: Target, q: HeldOutQ) -> Callable[[np.ndarray], Baseline]:
    log = target.problem.log

    def v(rows: np.ndarray, obs: np.ndarray, choices: Choices, step: np.ndarray) -> np.ndarray:
        total = np.zeros(len(rows))
        for action, share in zip(choices.actions.swapaxes(0, 1), choices.probabilities.T, strict=True):
            if (on := share > 0).any():
                total[on] += share[on] * q(rows[on], obs[on], action[on], step[on])
        return total

    def batch(rows: np.ndarray) -> Baseline:
        obs, step, now = log.obs[rows], log.step[rows], target.now.at(rows)
        here, taken = v(rows, obs, now, step), np.empty(len(rows))
        # A fit may be noisy. Its errors cancel along an episode only if each value is computed once.
        same = target.chance(now, log.action[rows]) == 1
        taken[same] = here[same]
        if not same.all():
            taken[~same] = q(rows[~same], obs[~same], log.action[rows[~same]], step[~same])
        next_v = np.roll(here, -1)
        alone = (np.roll(rows, -1) != rows + 1) | log.last[rows]
        if len(cut := rows[alone & ~log.terminated[rows]]):
            later = v(cut, log.next_obs[cut], target.following.at(cut), log.step[cut] + 1)
            next_v[alone & ~log.terminated[rows]] = later
        return Baseline(here, taken, next_v)

    def baseline(rows: np.ndarray) -> Baseline:
        parts = map(batch, np.split(rows, range(BATCH_ROWS, len(rows), BATCH_ROWS)))
        return Baseline(*map(np.concatenate, zip(*parts, strict=True)))

    return baseline
