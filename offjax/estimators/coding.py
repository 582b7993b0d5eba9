"""Observations and actions as columns of numbers, for trees and networks."""

from typing import NamedTuple

import numpy as np

from offjax.data.distinct import distinct, index_in
from offjax.estimators.problem import Problem, once
from offjax.policy import MAX_EXACT_ACTIONS

MAX_COLUMNS = 512  # of an observation; wider ones, such as images, are beyond these small learners


class Standardiser(NamedTuple):
    """It gives 0 for a constant column, and takes any number back to that constant."""

    centre: np.ndarray
    deviation: np.ndarray

    def standard(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.centre) / np.where(self.deviation > 0, self.deviation, np.inf)).astype(
            np.float32
        )

    def raw(self, standard: np.ndarray) -> np.ndarray:
        return self.centre + self.deviation * standard


def scale_of(values: np.ndarray) -> Standardiser:
    if not len(values):
        return Standardiser(np.zeros(values.shape[1:]), np.zeros(values.shape[1:]))
    values = values[:: 1 + len(values) // 1_000_000].astype(float)
    return Standardiser(values.mean(0), values.std(0) * (np.ptp(values, axis=0) > 0))


class ActionCode(NamedTuple):
    """Continuous actions are standardised. A discrete one takes its row of `codes`, or zeros if unlogged."""

    scale: Standardiser
    levels: np.ndarray | None = None
    codes: np.ndarray | None = None

    def __call__(self, action: np.ndarray) -> np.ndarray:
        if self.levels is None or self.codes is None:
            return self.scale.standard(action.reshape(len(action), -1))
        return self.codes[index_in(self.levels, action)]


@once
def action_code(problem: Problem, discrete: bool) -> ActionCode:
    """One-hot for few actions. Many get random signs, so that memory does not grow with their number."""
    action = problem.log.action
    scale = scale_of(action.reshape(len(action), -1))
    if not discrete:
        return ActionCode(scale)
    levels = distinct(action)
    if len(levels) <= MAX_EXACT_ACTIONS:
        codes = np.eye(len(levels))
    else:
        codes = problem.rng("codes").choice([-0.5, 0.5], (len(levels), MAX_EXACT_ACTIONS))
    return ActionCode(scale, levels, np.vstack([codes, 0 * codes[:1]]).astype(np.float32))


def state_columns(problem: Problem, rows: np.ndarray) -> np.ndarray:
    """Of a very wide observation, an even sample of its columns."""
    return problem.log.obs[rows, :: -(-problem.log.obs.shape[1] // MAX_COLUMNS)]
