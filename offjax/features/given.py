"""A user's own feature function."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from offjax.data.log import Log
from offjax.errors import InputError
from offjax.features.feature_map import FitInputs
from offjax.policy import probe_rows
from offjax.spaces import Array
from offjax.user_function import UserFunction, described


@dataclasses.dataclass(frozen=True)
class GivenMap:
    function: UserFunction

    def __post_init__(self) -> None:
        answers = self.function.answers
        if answers.ndim > 2 or not answers.size:
            raise InputError(
                f"{self.function.name}: expected shape ({len(answers)}, d) for the batch "
                f"{described(self.function.probe)}, but got {described(answers)}"
            )

    @property
    def size(self) -> int:
        return self.function.answers[0].size

    def fit(self, rng: np.random.Generator, inputs: FitInputs) -> tuple[()]:
        return ()

    def apply(self, params: Any, obs: Array, action: Array) -> Array:
        return self.function(None, obs, action).reshape(len(obs), -1).astype(float)


def given_on(log: Log, function: Callable[..., Any], name: str = "the feature function") -> GivenMap:
    """The function sees a log's observations and actions as the file has them."""

    def shown(obs: np.ndarray, action: np.ndarray) -> tuple[Any, Any]:
        return log.shown_obs(obs), log.shown_actions(action)

    rows = probe_rows(log)
    return GivenMap(UserFunction(name, function, (log.obs[rows], log.action[rows]), shown))
