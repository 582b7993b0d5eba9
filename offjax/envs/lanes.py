"""Many copies of a task, each running episode after episode."""

import dataclasses
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from offjax.data.transitions import Transitions
from offjax.envs.contract import Env
from offjax.spaces import Box, Discrete


class Lanes(NamedTuple):
    state: Any
    obs: jax.Array
    episode_step: jax.Array


class Simulator(Protocol):
    """What training and rollouts need. Both methods are traced, and take a key for each lane.

    One that keeps its copies on the host calls them through `io_callback`, and resets only those that end.
    Its randomness must come from the keys, since the truth replays episodes and never copies a state.
    """

    @property
    def actions(self) -> Discrete | Box: ...

    @property
    def limit(self) -> int:
        """The length of an episode in training and scoring."""

    @property
    def deterministic(self) -> bool: ...

    def start(self, keys: jax.Array) -> Lanes: ...

    def step(
        self, keys: jax.Array, lanes: Lanes, action: jax.Array, cut_at: Any
    ) -> tuple[Lanes, Transitions]:
        """Lanes whose episode ends, or reaches `cut_at` steps, start again."""


@dataclasses.dataclass(frozen=True)
class Stepper:
    """The simulator of a pure `Env`."""

    env: Env

    @property
    def actions(self) -> Discrete | Box:
        return self.env.actions

    @property
    def limit(self) -> int:
        return self.env.limit

    @property
    def deterministic(self) -> bool:
        return self.env.deterministic

    def start(self, keys: jax.Array) -> Lanes:
        state, obs = jax.vmap(self.env.reset)(keys)
        # A weakly typed leaf would change type on its first step, and recompile whatever carries it.
        state = jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), state)
        return Lanes(state, obs.astype(jnp.float32), jnp.zeros(len(keys), jnp.int32))

    def step(
        self, keys: jax.Array, lanes: Lanes, action: jax.Array, cut_at: Any
    ) -> tuple[Lanes, Transitions]:
        step_keys, reset_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        state, obs, reward, terminated = jax.vmap(self.env.step)(step_keys, lanes.state, action)
        moved = Lanes(state, obs.astype(jnp.float32), lanes.episode_step + 1)
        if self.env.observes_clock:
            terminated = terminated.astype(bool) | (moved.episode_step >= self.limit)
        rows = transitions(lanes, action, reward, moved, terminated, cut_at)
        return select(rows.ended, self.start(reset_keys), moved), rows


def transitions(
    before: Lanes, action: jax.Array, reward: jax.Array, after: Lanes, terminated: jax.Array, cut_at: Any
) -> Transitions:
    """The rows of one step, before any reset."""
    reward, terminated = reward.astype(jnp.float32), terminated.astype(bool)
    numbers = jnp.column_stack([before.obs, action, reward, after.obs])
    nonfinite = ~jnp.isfinite(numbers).all(1)
    truncated = (after.episode_step >= cut_at) & ~terminated
    rows = Transitions(before.obs, action, reward, after.obs, terminated, truncated, nonfinite)
    return select(nonfinite, jax.tree.map(jnp.zeros_like, rows), rows)._replace(nonfinite=nonfinite)


def obs_size(simulator: Simulator) -> int:
    return jax.eval_shape(simulator.start, jax.random.split(jax.random.key(0), 1)).obs.shape[1]


def select(where: jax.Array, chosen: Any, otherwise: Any) -> Any:
    """Lane by lane, `chosen` or `otherwise`."""

    def pick(first: jax.Array, second: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(where, range(1, first.ndim)), first, second)

    return jax.tree.map(pick, chosen, otherwise)


def epsilon_greedy(
    actions: Discrete | Box, key: jax.Array, action: jax.Array, epsilon: jax.Array
) -> jax.Array:
    """Replace each lane's action by a uniform one with probability `epsilon`."""
    coin_key, action_key = jax.random.split(key)
    replaced = jax.random.uniform(coin_key, (len(action),), jnp.float32) < epsilon
    return select(replaced, actions.sample(action_key, len(action)), action)
