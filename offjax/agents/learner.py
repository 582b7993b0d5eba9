"""What the training loop needs from a learner, and the optimiser step that learners share."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import optax

from offjax.agents.networks import Network
from offjax.agents.replay import Batch

ADAM = optax.scale_by_adam()


class TrainState(NamedTuple):
    """Weights under training, their slowly following copy, and Adam's state."""

    weights: Any
    target: Any
    adam: Any

    def apply_gradients(self, loss: Callable[[Any], jax.Array], learning_rate: jax.Array) -> "TrainState":
        direction, adam = ADAM.update(jax.grad(loss)(self.weights), self.adam)
        weights = jax.tree.map(lambda w, step: w - learning_rate * step, self.weights, direction)
        return TrainState(weights, self.target, adam)

    def soft_update(self, rate: float) -> "TrainState":
        return self._replace(target=optax.incremental_update(self.weights, self.target, rate))


def untrained(weights: Any) -> TrainState:
    return TrainState(weights, weights, ADAM.init(weights))


class Learner(Protocol):
    """`state` is the learner's own pytree. `update` sees observations already standardised."""

    def init(self, key: jax.Array, obs: jax.Array) -> Any: ...

    def update(self, state: Any, key: jax.Array, batch: Batch, rate: jax.Array, index: jax.Array) -> Any: ...

    def explore(self, actor: Network, key: jax.Array, obs: jax.Array, episodes: jax.Array) -> jax.Array: ...

    def weights(self, state: Any) -> tuple[Any, Any]:
        """Those of the actor and of the critic."""

    def act(self, actor: Network, obs: jax.Array) -> jax.Array: ...

    def features(self, critic: Network, obs: jax.Array, action: jax.Array) -> jax.Array:
        """Features in which the critic's own Q is exactly linear."""
