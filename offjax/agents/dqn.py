"""Deep Q-learning (Mnih et al., 2015) with a softly updated target network."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from offjax.agents.learner import TrainState, untrained
from offjax.agents.networks import MLP, Network
from offjax.agents.replay import Batch
from offjax.agents.schedule import Schedule
from offjax.envs.lanes import epsilon_greedy
from offjax.spaces import Discrete


@dataclasses.dataclass(frozen=True)
class DQN:
    actions: Discrete
    schedule: Schedule

    @property
    def network(self) -> Any:
        return MLP(self.schedule.hidden, self.actions.n)

    def init(self, key: jax.Array, obs: jax.Array) -> TrainState:
        return untrained(self.network.init(key, obs))

    def update(
        self, state: TrainState, key: jax.Array, batch: Batch, rate: jax.Array, index: jax.Array
    ) -> TrainState:
        td_target = batch.reward + batch.discount * self.network.apply(state.target, batch.next_obs)[1].max(1)

        def loss(weights: Any) -> jax.Array:
            q = jnp.sum(self.network.apply(weights, batch.obs)[1] * self.actions.encode(batch.action), 1)
            return jnp.mean(batch.weight * (q - td_target) ** 2)

        return state.apply_gradients(loss, rate).soft_update(self.schedule.target_rate)

    def explore(self, actor: Network, key: jax.Array, obs: jax.Array, episodes: jax.Array) -> jax.Array:
        epsilon = jnp.maximum(self.schedule.epsilon_floor, 1 - self.schedule.epsilon_decay * episodes)
        return epsilon_greedy(self.actions, key, self.act(actor, obs), epsilon)

    def weights(self, state: TrainState) -> tuple[Any, Any]:
        return state.weights, state.weights

    def act(self, actor: Network, obs: jax.Array) -> jax.Array:
        return self.network.apply(actor.weights, actor.scaler(obs))[1].argmax(1).astype(jnp.int32)

    def features(self, critic: Network, obs: jax.Array, action: jax.Array) -> jax.Array:
        """The last hidden layer, placed in the block of the action."""
        hidden = self.network.apply(critic.weights, critic.scaler(obs))[0]
        return (self.actions.encode(action)[:, :, None] * hidden[:, None, :]).reshape(len(obs), -1)
