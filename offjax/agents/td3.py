"""Twin delayed deep deterministic policy gradient (Fujimoto et al., 2018)."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from offjax.agents.learner import TrainState, untrained
from offjax.agents.networks import MLP, Network
from offjax.agents.replay import Batch
from offjax.agents.schedule import Schedule
from offjax.spaces import Box

SATURATED = 2.0  # where tanh is 0.96


class TD3State(NamedTuple):
    actor: TrainState
    critics: TrainState  # a pair


@dataclasses.dataclass(frozen=True)
class TD3:
    actions: Box
    schedule: Schedule

    @property
    def actor(self) -> Any:
        return MLP(self.schedule.hidden, self.actions.n)

    @property
    def critic(self) -> Any:
        return MLP(self.schedule.hidden, 1)

    def init(self, key: jax.Array, obs: jax.Array) -> TD3State:
        actor_key, *critic_keys = jax.random.split(key, 3)
        pair = jnp.zeros((1, obs.shape[1] + self.actions.n), jnp.float32)
        critics = tuple(self.critic.init(critic_key, pair) for critic_key in critic_keys)
        return TD3State(untrained(self.actor.init(actor_key, obs)), untrained(critics))

    def update(
        self, state: TD3State, key: jax.Array, batch: Batch, rate: jax.Array, index: jax.Array
    ) -> TD3State:
        schedule, clip = self.schedule, self.schedule.target_noise_clip
        noise = jnp.clip(schedule.target_noise * jax.random.normal(key, batch.action.shape), -clip, clip)
        next_action = self.actions.nudge(self._policy(state.actor.target, batch.next_obs), noise)
        first, second = (self._q(critic, batch.next_obs, next_action) for critic in state.critics.target)
        next_q = (first + second - schedule.pessimism * jnp.abs(first - second)) / 2
        td_target = batch.reward + batch.discount * next_q

        def critic_loss(critics: Any) -> jax.Array:
            errors = jnp.stack([self._q(critic, batch.obs, batch.action) - td_target for critic in critics])
            return jnp.mean(batch.weight * jnp.sum(errors**2, 0))

        def improve_actor(state: TD3State) -> TD3State:
            def actor_loss(actor: Any) -> jax.Array:
                pre_tanh = self.actor.apply(actor, batch.obs)[1]
                value = self._q(state.critics.weights[0], batch.obs, self._squash(pre_tanh))
                # Far out, tanh passes no gradient, and an actor that gets there early never returns.
                excess = jax.nn.relu(jnp.abs(pre_tanh) - SATURATED)
                penalty = schedule.saturation_penalty * jnp.mean(jnp.sum(excess**2, 1))
                return penalty - value.mean() / schedule.reward_scale

            actor = state.actor.apply_gradients(actor_loss, rate)
            return TD3State(
                actor.soft_update(schedule.target_rate), state.critics.soft_update(schedule.target_rate)
            )

        state = state._replace(critics=state.critics.apply_gradients(critic_loss, rate))
        return jax.lax.cond(index % schedule.policy_delay == 0, improve_actor, lambda same: same, state)

    def explore(self, actor: Network, key: jax.Array, obs: jax.Array, episodes: jax.Array) -> jax.Array:
        action, scale = self.act(actor, obs), jnp.linspace(*self.schedule.exploration, len(obs))
        return self.actions.nudge(action, scale[:, None] * jax.random.normal(key, action.shape))

    def weights(self, state: TD3State) -> tuple[Any, Any]:
        return state.actor.weights, state.critics.weights[0]

    def act(self, actor: Network, obs: jax.Array) -> jax.Array:
        return self._policy(actor.weights, actor.scaler(obs))

    def features(self, critic: Network, obs: jax.Array, action: jax.Array) -> jax.Array:
        """The last hidden layer of the first critic."""
        return self.critic.apply(
            critic.weights, jnp.concatenate([critic.scaler(obs), self.actions.encode(action)], 1)
        )[0]

    def _policy(self, weights: Any, obs: jax.Array) -> jax.Array:
        return self._squash(self.actor.apply(weights, obs)[1])

    def _squash(self, pre_tanh: jax.Array) -> jax.Array:
        return self.actions.stretch(jnp.tanh(pre_tanh))

    def _q(self, weights: Any, obs: jax.Array, action: jax.Array) -> jax.Array:
        return self.critic.apply(weights, jnp.concatenate([obs, action], 1))[1][:, 0]
