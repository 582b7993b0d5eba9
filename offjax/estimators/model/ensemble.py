"""Networks that predict a row's reward, its end and its next observation. Each leaves out some folds."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from offjax.estimators.model import network
from offjax.estimators.model.columns import Inputs, Outputs
from offjax.estimators.problem import Problem
from offjax.spaces import Array

MEMBERS = 4
MIN_DEVIATION = 0.002


class Prediction(NamedTuple):
    reward: np.ndarray  # the mean
    going_on: np.ndarray  # the chance
    mean: np.ndarray  # standardised, as in `Outputs.scale`
    deviation: np.ndarray
    pattern: np.ndarray  # the chance of each, on going on


class Ensemble(NamedTuple):
    inputs: Inputs
    outputs: Outputs
    members: list[network.Params]
    noise: (
        np.ndarray
    )  # real standardised residuals, which keep the skew and correlation that a Gaussian lacks

    def predict(
        self, member: np.ndarray, obs: np.ndarray, action: np.ndarray, step: np.ndarray
    ) -> Prediction:
        """Each row by its own member."""
        x, size = self.inputs(obs, action, step), len(self.outputs.scale.centre)
        out = np.empty((len(x), 2 * size + len(self.outputs.patterns) + 1), np.float32)
        for index, params in enumerate(self.members):
            if (own := member == index).any():
                out[own] = network.predict(params, x[own])
        mean, logits = out[:, :size], out[:, 2 * size :].astype(float)
        going_on = (1 - softmax(logits, 1)[:, -1]) * (step + 1 != self.outputs.length)
        rewards = self.outputs.scale.raw(mean)[:, -2:]
        reward = going_on * rewards[:, 0] + (1 - going_on) * rewards[:, 1]
        deviation = deviation_from(out[:, size : 2 * size])
        return Prediction(reward, going_on, mean, deviation, softmax(logits[:, :-1], 1))

    def draw(
        self, obs: np.ndarray, prediction: Prediction, rng: np.random.Generator, rows: int
    ) -> np.ndarray:
        """The next observations. With `rows` 1, all share one draw of the noise."""
        outputs, after = self.outputs, obs.astype(float)
        standard = (
            prediction.mean + prediction.deviation * self.noise[rng.integers(len(self.noise), size=rows)]
        )
        moved = after[:, outputs.numbers] + outputs.scale.raw(standard)[:, :-2]
        if outputs.whole.any():
            moved[:, outputs.whole] = np.floor(
                moved[:, outputs.whole] + rng.random((rows, outputs.whole.sum()))
            )
        after[:, outputs.numbers] = np.clip(moved, outputs.low, outputs.high)
        picked = (prediction.pattern.cumsum(1)[:, :-1] < rng.random((rows, 1))).sum(1)
        after[:, outputs.categories] = outputs.patterns[picked]
        number, flag = outputs.blanks.T
        after[:, number] = np.where(after[:, flag] > 0.5, outputs.fills, after[:, number])
        return after


def held_out_member(problem: Problem, rows: np.ndarray) -> np.ndarray:
    return problem.fold[rows] % MEMBERS


def deviation_from(raw: Array) -> Array:
    """Positive like an exponential, and cheaper."""
    return MIN_DEVIATION + (raw + (raw**2 + 1) ** 0.5) ** 2 / 2
