"""The last hidden layer of the trained critic."""

import dataclasses

import numpy as np

from offjax.agents.learner import Learner
from offjax.agents.networks import Network
from offjax.features.feature_map import FitInputs
from offjax.spaces import Array, namespace


@dataclasses.dataclass(frozen=True)
class NeuralMap:
    learner: Learner
    width: int
    action_blocks: int  # with discrete actions the layer lies in its action's block, and the rest is zero

    @property
    def size(self) -> int:
        return self.action_blocks * self.width

    def fit(self, rng: np.random.Generator, inputs: FitInputs) -> Network | None:
        return inputs.critic

    def apply(self, params: Network, obs: Array, action: Array) -> Array:
        return namespace(obs).asarray(self.learner.features(params, obs, action))
