"""What a feature map is, and what it may use."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from offjax.agents.networks import Network
from offjax.data.transitions import Transitions
from offjax.policy import Policy
from offjax.spaces import Array

# A feature map with its parameters bound: (obs, action) -> (rows, size).
Features = Callable[[Array, Array], Array]


class FitInputs(NamedTuple):
    """What is known of one seed before its data is summed."""

    sample: Transitions  # of the target, or of the first log
    target: Policy
    critic: Network | None  # if the target was trained


class FeatureMap(Protocol):
    """`fit` runs once for each seed. `apply` takes NumPy rows on the host and traced ones alike."""

    @property
    def size(self) -> int: ...

    def fit(self, rng: np.random.Generator, inputs: FitInputs) -> Any:
        """The parameters, as a pytree of arrays."""

    def apply(self, params: Any, obs: Array, action: Array) -> Array: ...
